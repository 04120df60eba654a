"""What a generated function takes, moves and returns, whatever its body."""

import inspect

import numpy as np
import pytest

import offload
from offload import NotPresentError, SignalError


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_sections_lengths_and_the_one_element_rule(folder):
    module = folder.port("""
        typedef double real;
        enum { FIRST = 2, SECOND };
        void f(real *a, real *b, int start, int bytes) {
        #pragma offload_transfer in(a : length(10) free_if(0))
        #pragma offload_transfer out(a[start:SECOND] : into(b[1:3]) alloc_if(0) free_if(0))
        #pragma offload_transfer out(a : into(b) alloc_if(0) free_if(0))
        #pragma offload_transfer out(a[9] : into(b[8]) alloc_if(0) free_if(0))
        #pragma offload_transfer out(a : length(bytes / sizeof(real)) alloc_if(0))
        }
    """)
    a, b = np.arange(1.0, 13), np.zeros(10)
    module.f_4(a)
    a[:] = 0
    module.f_5(a, b, start=4)
    module.f_6(a, b)
    module.f_7(a, b)
    module.f_8(a, bytes=16)
    assert b.tolist() == [1, 5, 6, 7, 0, 0, 0, 0, 10, 0]
    assert a[:3].tolist() == [1, 2, 0]
    assert not offload.is_present(a[:1])


def test_a_late_section_allocates_from_the_first_element(folder):
    module = folder.port("""
        void f(float *a) {
        #pragma offload_transfer in(a[4:2] : free_if(0))
        #pragma offload_transfer nocopy(a : free_if(1))
        }
    """)
    a = np.zeros(9, np.float32)
    module.f_2(a)
    assert offload.is_present(a[:6])
    module.f_3(a)
    assert not offload.is_present(a[:1])


def test_fortran_bounds_follow_the_declaration(folder):
    folder.write("shapes.f90", "module shapes\ninteger, parameter :: low = -1\nend module")
    text = """
        subroutine s(u, v, first, last)
          use shapes
          integer :: first, last
          real(8) :: u(low:2, first:last), v(4, 3)
          !dir$ offload_transfer in(u : free_if(.false.))
          !dir$ offload_transfer out(U(0:1, last-1:) : into(v(3:4, :2)) alloc_if(.false.))
        end
    """
    module = folder.port(text, "shapes.f90", name="legacy.f90")
    u, v = np.arange(12.0).reshape(4, 3, order="F"), np.zeros((4, 3), order="F")
    module.s_5(u)
    module.s_6(u, v, first=5, last=7)
    np.testing.assert_array_equal(v[2:, :2], u[1:3, 1:])
    assert np.count_nonzero(v) == 4


def test_the_bound_of_an_allocatable_array_is_asked_for(folder):
    text = """
        subroutine s(n)
          real, allocatable :: a(:), b(:)
          allocate(a(0:n), b(n))
          !dir$ offload_transfer in(a(2:n), b(2:n) : alloc_if(.false.))
        end
    """
    module = folder.port(text, name="legacy.f90")
    assert parameters(module.s_4) == ["a", "b", "n", "a_lbound1"]
    assert "b[1:n]" in module.source


def test_wait_blocks_the_host_and_tags_match_across_functions(folder, monkeypatch):
    module = folder.port("""
        void f(float *a, int k, int card, int on) {
            char tags[2], done;
        #pragma offload_transfer target(mic:card) in(a[0:4]) signal(&tags[k])
        #pragma offload_transfer target(mic:card) if(on) wait(&tags[k]) signal(&done)
        #pragma offload_wait target(mic:card) wait(&done)
        }
    """)
    waited = []
    monkeypatch.setattr(
        module, "offload_wait", lambda *tags, target: waited.append(offload.offload_wait(*tags))
    )
    with pytest.raises(SignalError):
        module.f_4(k=101, card=0, on=True)
    upload = module.f_3(np.ones(4, np.float32), k=101, card=0)
    module.f_4(k=101, card=0, on=True)
    assert upload.done()
    module.f_5(card=0)
    module.f_4(k=102, card=0, on=False)
    assert len(waited) == 2


def test_status_and_values_that_python_cannot_compute(folder):
    module = folder.port("""
        void f(float *a, int *card, struct job *job) {
            _Offload_status how;
        #pragma offload_transfer target(mic:*card) in(a : length(size_of(job))) status(how)
        }
    """)
    status = offload.Status()
    module.f_3(np.ones(9, np.float32), a_length=5, target=0, status=status)
    assert status.data_sent == 20
    assert "the value of `size_of(job)`" in " ".join(module.f_3.__doc__.split())


def test_an_empty_region_only_moves_data(folder):
    module = folder.port("""
        void f(float *a, int n) {
        #pragma offload target(mic) nocopy(a : length(n) alloc_if(0) free_if(0))
            { }
        #pragma offload target(mic) in(a : length(n) alloc_if(0)) out(a : length(n) alloc_if(0))
            ;
        }
    """)
    module.f_2()
    assert "inout=" in module.source
    assert "c_function" not in module.source
    with pytest.raises(NotPresentError):
        module.f_4(np.ones(3, np.float32), 3)


def test_names_that_python_reserves(folder):
    module = folder.port("""
        void import(float *from, float *Var, int lambda, int lambda_, int offload) {
        #pragma offload if(offload) in(from : length(lambda)) out(Var : length(lambda_))
            for (int i = 0; i < lambda; i++) Var[i] = from[i];
        }
    """)
    source, copy = np.arange(3, dtype=np.float32), np.zeros(3, np.float32)
    module.import_2(source, copy, 3, 3, True)
    assert copy.tolist() == [0, 1, 2]


def test_a_fortran_stub_knows_included_and_implicit_variables(folder):
    folder.write("sizes.inc", "      parameter (n = 8)\n      real work(0:n)\n      common work\n")
    text = """
              subroutine s(x)
              include 'sizes.inc'
        cdir$ omp offload target(mic) in(work(1:n)) inout(total)
        c$omp parallel do reduction(+:total)
              do 10 i = 1, n
                total = total +
             &    sqrt(x) * work(i)
           10 continue
              print *, total
              end
    """
    module = folder.port(text, name="legacy.f")
    assert sorted(parameters(module.s_3)) == ["n", "total", "work", "x"]
    assert 'in_="work[1:9]"' in module.source
    assert "total = s_3(" in module.__doc__
    assert "10 continue" in module.source
    assert "print" not in module.source


def test_a_clause_with_no_equivalent_is_named_beside_another_problem(folder):
    text = """
        subroutine s(a, x)
          real :: a(4), x
          !dir$ offload target(mic) out(x : into(a(2)))
          call g(x)
        end
    """
    module = folder.port(text, name="legacy.f90")
    assert "into(a(2)) moves a scalar" in module.s_3.__doc__
    assert "into(a(2)) moves a scalar" in (folder.path / "out/PORTING.txt").read_text()
