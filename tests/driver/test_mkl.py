"""Programs written for an older MKL, with today's or with none."""

import pytest

from offload.driver import libraries
from offload.errors import OffloadError


@pytest.fixture
def with_mkl():
    if libraries._mkl() is None:
        pytest.skip("needs MKL")


@pytest.fixture
def with_openblas(monkeypatch):
    monkeypatch.setattr(libraries, "_mkl", lambda: None)
    try:
        libraries.mkl_options()
    except OffloadError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize(("header", "name"), [("mkl.h", "a.c"), ("mkl_vsl.h", "a.cpp")])
def test_the_older_names_of_random_methods(workshop, with_mkl, header, name):
    workshop.write(
        name,
        f"""
        #include <{header}>
        #include <stdio.h>
        __attribute__((target(mic))) float draw(int method) {{
            VSLStreamStatePtr stream;
            float x[4];
            vslNewStream(&stream, VSL_BRNG_MT19937, 1);
            return vsRngGaussian(method, stream, 4, x, 100, 1) ? 0 : x[3];
        }}
        int main() {{
            float older;
            #pragma offload target(mic)
            older = draw(VSL_METHOD_SGAUSSIAN_ICDF);
            printf("%d %d", older > 90 && older == draw(VSL_RNG_METHOD_GAUSSIAN_ICDF),
                   older == draw(VSL_METHOD_SGAUSSIAN_BOXMULLER));
        }}""",
    )
    workshop.cc("-mkl", name)
    assert workshop.output("./a.out") == "1 0"


def test_the_older_sparse_products(workshop, with_mkl):
    workshop.write(
        "a.c",
        """
        #include <mkl.h>
        #include <math.h>
        #include <stdio.h>
        int main() {
            int m = 2, rows[] = {0, 2, 3}, columns[] = {0, 1, 1};
            int rows1[] = {1, 3, 4}, columns1[] = {1, 2, 2};
            double a[] = {1, 2, 3}, x[] = {10, 100}, y[] = {NAN, NAN};
            float b[] = {1, 2, 3}, u[] = {10, 100}, v[] = {NAN, NAN};
            #pragma offload target(mic)
            mkl_cspblas_dcsrgemv("n", &m, a, rows, columns, x, y);
            mkl_scsrgemv("T", &m, b, rows1, columns1, u, v);
            printf("%g %g %g %g", y[0], y[1], v[0], v[1]);
        }""",
    )
    workshop.cc("-mkl", "a.c")
    assert workshop.output("./a.out") == "210 300 10 320"


@pytest.mark.emulated
@pytest.mark.parametrize("library", ["with_mkl", "with_openblas"])
def test_automatic_offload_runs_on_the_host(workshop, request, library):
    request.getfixturevalue(library)
    workshop.write(
        "a.c",
        """#include <mkl.h>
        int main() {
            double a = 6, b = 7, c;
            if (mkl_mic_enable() || !mkl_mic_get_device_count()) return 1;
            mkl_mic_set_workdivision(MKL_TARGET_MIC, 0, 0.5);
            cblas_dgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans,
                        1, 1, 1, 1, &a, 1, &b, 1, 0, &c, 1);
            extern double share(void);
            return c * share();
        }""",
    )
    workshop.write(
        "b.cpp",
        """#include <mkl_service.h>
        extern "C" double share() {
            double part;
            return mkl_mic_get_workdivision(MKL_TARGET_MIC, 0, &part) ? 0 : part;
        }""",
    )
    (message,) = workshop.cc("-mkl", "a.c", "b.cpp").splitlines()
    assert message.startswith("a.c:4: note: MKL has no automatic offload")
    assert workshop.run("./a.out").returncode == 21


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("header", "code", "words"),
    [
        ("mkl.h", "VSLStreamStatePtr s; vslDeleteStream(&s);", "a.c:2: error: VSLStreamStatePtr"),
        ("mkl.h", 'puts("vdLn"); vdExp(0, 0, 0);', "a.c:2: error: vdExp"),
        ("mkl.h", "DFTI_DESCRIPTOR_HANDLE h;", "a.c:2: error: DFTI_DESCRIPTOR_HANDLE"),
        ("mkl_vsl.h", "VSLStreamStatePtr s;", "mkl_vsl.h is part of MKL"),
    ],
)
def test_without_mkl_one_message_says_how_to_get_it(workshop, with_openblas, header, code, words):
    workshop.write("a.c", f"#include <{header}>\nint main() {{ {code} }}")
    messages = workshop.cc("-c", "a.c", fails=True)
    assert "pip install mkl-devel" in messages
    assert words in messages and messages.count("error:") == 1


@pytest.mark.parametrize("compiler", ["icc", "icpc"])
def test_clocks_and_fortran_blas_leave_a_region_its_kernels(shared_workshop, compiler):
    try:
        libraries.mkl_options()
    except OffloadError as error:
        pytest.skip(str(error))
    assert shared_workshop.cc(f"--as={compiler}", "-mkl", "-qopenmp", "library_calls.c") == ""
    for kernels in "01":
        done = shared_workshop.run("./a.out", OFFLOAD_KERNELS=kernels)
        assert (done.returncode, done.stderr, done.stdout.count(" ok\n")) == (0, "", 2), done.stdout
