"""Arguments, results and errors of a call."""

import inspect
import pickle
import subprocess
import sys

import numpy as np
import pytest
from c_bodies.lowered_gpu import Element

from offload import c_function, offload, to_host
from offload.compiler import toolchain
from offload.compiler.frontends.c.function import translate
from offload.compiler.frontends.c.refusal import Untranslatable
from offload.errors import ClauseError, OffloadError

MIXED = c_function("""
template <class T, int N> void scale(T (*rows)[N], int count, T by) {
#pragma omp parallel for
    for (int i = 0; i < count; i++)
        for (int j = 0; j < N; j++) rows[i][j] = std::min(rows[i][j] * by, T(100));
}
const int WIDTH = 2 + 1;
int mixed(unsigned char n, float rows[][WIDTH], const double *in, double &sum, int &i) {
    if (n == 200) exit(3);
    if (n == 201) return in[1 << 20];
    scale(rows, n, 2.0f);
    if (!in) return -1;
    for (i = 0; i < 3; i++) {
#pragma omp parallel for reduction(+ : sum)
        for (int j = 0; j < n; j++) sum += in[j] * i;
    }
    return n;
}""")


def test_gives_its_value_and_then_its_references(device):
    rows = np.arange(6, dtype="f4").reshape(2, 3) * 20
    assert device.call(MIXED, 2, rows, np.array([1.0, 2.0]), 0.5, np.array(9)) == (2, 9.5, 3)
    assert rows.tolist() == [[0, 40, 80], [100, 100, 100]]
    assert device.call(MIXED, np.int64(1), rows, None, 4, 5.0) == (-1, 4, 5)


def test_a_reduction_into_a_reference_stays_on_the_device(lowered):
    rows, values = lowered.gpu.asarray(np.ones((2, 3), "f4")), lowered.gpu.asarray(np.ones(2))
    lowered.gpu.is_waiting_allowed = False
    with lowered.inside_a_body():
        _, total, _ = MIXED(2, rows, values, 1, 0)
        assert isinstance(total, Element)
        assert (total.get(), lowered.gpu.waits) == (7, 0)
        assert MIXED(2, rows, values, total, 0)[1].get() == 13


def test_takes_keywords_and_read_only_arrays():
    values = np.frombuffer(np.ones(1).tobytes())
    assert str(inspect.signature(MIXED)) == "(n, rows, in_, sum, i)"
    assert MIXED(1, np.ones(3, "f4"), i=0, sum=0, in_=values) == (1, 3, 3)
    fixed = np.ones(3, "f4").tobytes()
    with pytest.raises(ClauseError, match="wrote to it, and the array is read-only"):
        MIXED(1, np.frombuffer(fixed, "f4"), None, 0, 0)
    assert fixed == np.ones(3, "f4").tobytes()
    with pytest.raises(TypeError, match=r"mixed\(n, rows, in_, sum, i\): missing .* 'i'"):
        MIXED(1, None, None, 0)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, 256, "not a whole number in its range"),
        (0, 1.5, "not a whole number"),
        (0, float("nan"), "not a whole number"),
        (0, "1", "Pass a number"),
        (3, np.ones(1), "Pass one value"),
        (1, np.ones((1, 3)), "array of float64. Make it with dtype=np.float32"),
        (1, np.ones((1, 3), ">f4"), "array of >f4"),
        (1, np.ones((3, 2), "f4"), r"rows are not of shape \(3,\)"),
        (1, np.ones((3, 3), "f4").T, "not contiguous"),
        (2, [1.0], "got a builtins.list"),
    ],
)
def test_refuses_arguments_that_c_would_misread(position, value, message):
    arguments = [1, np.ones((1, 3), "f4"), np.ones(1), 0, 0]
    arguments[position] = value
    with pytest.raises(ClauseError, match=message):
        MIXED(*arguments)


@pytest.mark.gpu
def test_refuses_a_host_array_on_a_gpu():
    with pytest.raises(ClauseError, match=r"got a numpy\.ndarray"):
        offload(lambda rows: MIXED(1, to_host(rows), None, 0, 0))(np.ones((1, 3), "f4"))


def test_exit_raises(device):
    with pytest.raises(OffloadError, match=r"called exit\(3\)"):
        device.call(MIXED, 200, None, None, 0, 0)


def test_serial_code_that_leaves_its_arrays_raises(lowered):
    with pytest.raises(OffloadError, match="in none of its arrays"):
        lowered.call(MIXED, 201, None, np.ones(1), 0, 0)


STRUCTS = c_function("""
struct Point { char tag; double x[2]; };
typedef struct { struct Point at; float mass; } Particle;
int calls;
int weigh(int n, Particle *all, struct Point shift, Particle &heaviest) {
#pragma omp parallel for
    for (int i = 0; i < n; i++) {
        all[i].at.x[1] += shift.x[1];
        if (all[i].mass == 9) heaviest = all[i];
    }
    printf("%d of %s\\n", n, n > 1 ? "them" : "it");
    return ++calls;
}""")
POINT = np.dtype([("tag", "i1"), ("x", "f8", 2)], align=True)
PARTICLE = np.dtype([("at", POINT), ("mass", "f4")], align=True)


def test_structs_globals_and_printing(device, capfd):
    particles = np.zeros(3, PARTICLE)
    particles["mass"] = 1, 9, 2
    first, _ = device.call(STRUCTS, 3, particles, (0, (0, 5)), particles[0].item())
    second, heaviest = device.call(STRUCTS, 3, particles, (0, (0, 5)), particles[0].item())
    assert second == first + 1
    assert (heaviest["mass"], heaviest["at"]["x"].tolist()) == (9, [0, 10])
    assert particles["at"]["x"][:, 1].tolist() == [10] * 3
    assert capfd.readouterr().out == "3 of them\n" * 2


def test_refuses_records_without_cs_padding():
    packed = np.zeros(1, [("at", [("tag", "i1"), ("x", "f8", 2)]), ("mass", "f4")])
    with pytest.raises(ClauseError, match="align=True"):
        STRUCTS(1, packed, (0, (0, 0)), np.zeros((), PARTICLE))


def test_warns_of_a_loop_left_on_the_host(lowered):
    scan = c_function("""double scan(int n, double *a) { double s = 0;
    #pragma omp parallel for
        for (int i = 0; i < n; i++) a[i] = s += a[i];
        return s;
    }""")
    with pytest.warns(RuntimeWarning, match="line 3 runs on the host, as s carries a value"):
        assert lowered.call(scan, 4, np.ones(4)) == 4


def test_is_lazy_and_pickles():
    broken = pickle.loads(pickle.dumps(c_function("not C", "f")))
    assert broken.__name__ == "f"
    with pytest.raises(Untranslatable) as caught:
        broken()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert pickle.loads(pickle.dumps(MIXED)).__name__ == "mixed"


def test_importing_loads_no_parser():
    code = "import sys, offload; offload.c_function(''); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout
    assert b"offload.compiler.frontends.c" in loaded
    assert b"tree_sitter" not in loaded


def test_builds_are_cached_and_repaired(tmp_path, monkeypatch):
    text = 'extern "C" __attribute__((visibility("default"))) int answer() { return 42; }'
    monkeypatch.setenv("OFFLOAD_CACHE_DIR", str(tmp_path / "first"))
    toolchain.build_library(text, toolchain.CPP)
    (built,) = (tmp_path / "first").iterdir()
    (tmp_path / built.name).write_bytes(b"damaged")
    monkeypatch.setenv("OFFLOAD_CACHE_DIR", str(tmp_path))
    assert toolchain.build_library(text, toolchain.CPP).answer() == 42
    assert (tmp_path / built.name).read_bytes()[:7] != b"damaged"
    monkeypatch.setattr(toolchain.subprocess, "run", None)
    assert toolchain.build_library(text, toolchain.CPP).answer() == 42


def test_says_what_to_install_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(OffloadError, match=r"install g\+\+ or clang\+\+, .* \(no-such-compiler\)"):
        c_function("int one() { return 1; }")()


def test_a_compilers_error_names_the_line():
    with pytest.raises(Untranslatable, match=r"line 3 .*\n +return p \* 2;") as caught:
        c_function("int f(int *p) {\n\n  return p * 2;\n}")(None)
    assert caught.value.reason == "compile error"


def test_a_template_is_instantiated_for_the_gpu():
    assert "float (*)[3]" in translate(MIXED._source, None).gpu.code.cuda
