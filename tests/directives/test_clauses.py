"""What the data keywords and their modifiers do to a call."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import (
    ALLOC,
    FREE,
    RETAIN,
    REUSE,
    ClauseError,
    NotPresentError,
    Var,
    buffer,
    device_view,
    is_present,
    offload,
    offload_transfer,
    present,
    release,
    stats,
)


def bump(a):
    a += 1


def copy_of(a):
    return a.copy()


def shape_of(a, n=0):
    return a.shape


def counts():
    return [entry.count for entry in present()]


def test_each_direction_moves_what_it_says(moved):
    @offload(in_="a", out="b", inout="c")
    def f(a, b, c):
        b[:] = a + c
        a += 100
        c *= 2

    a, b, c = np.arange(4.0), np.zeros(4), np.ones(4, np.float32)
    assert f(a, b, c) is None
    same(a, [0, 1, 2, 3])
    same(b, [1, 2, 3, 4])
    same(c, [2, 2, 2, 2])
    assert moved() == (32 + 16, 32 + 16)
    assert present() == []
    assert stats().bytes_in_use == 0


def test_a_keyword_takes_text_a_var_or_a_list(moved):
    def f(a, b, n):
        return a.shape, b.shape

    for clause in [
        "a, b : length(n)",
        Var("a, b", length="n"),
        Var("a, b", length=3),
        Var("a, b", length=lambda n: n),
        ["a : length(min(n, len(a)))", Var("b", length="b.size - 2 * n - 1")],
        ("a[:n]", "b[0:3]"),
    ]:
        assert offload(in_=clause)(f)(np.zeros(10), np.zeros(10), 3) == ((3,), (3,))
        assert moved() == (48, 0)


def test_flags_may_depend_on_the_arguments(moved):
    def step(a, i, last):
        a += 1

    for keywords in [
        {"inout": "a : alloc_if(i == 0) free_if(i == last)"},
        {"inout": Var("a", alloc_if="not i", free_if=lambda i, last: i == last)},
        {"inout": "a", "alloc_if": lambda i: i == 0, "free_if": "i >= last"},
    ]:
        a, f, seen = np.zeros(4), offload(**keywords)(step), []
        for i in range(3):
            f(a, i, last=2)
            seen.append(counts())
        assert seen == [[1], [1], []]
        same(a, 3)
        assert moved() == (96, 96)


def test_presets_defaults_and_their_precedence():
    for keywords, change in [
        ({"in_": "a"}, 0),
        ({"in_": "a : ALLOC"}, 1),
        ({"in_": Var("a", ALLOC)}, 1),
        ({"in_": "a : REUSE"}, 0),
        ({"in_": "a : FREE"}, -1),
        ({"in_": "a : ALLOC FREE"}, 0),
        ({"in_": Var("a", ALLOC, FREE)}, 0),
        ({"in_": "a : RETAIN"}, 1),
        ({"in_": Var("a", REUSE, RETAIN)}, 0),
        ({"in_": "a : alloc_if(0)"}, -1),
        ({"out": "a : free_if(0)"}, 1),
        ({"nocopy": "a"}, 0),
        ({"nocopy": "a : alloc_if(1)"}, 1),
        ({"nocopy": "a : free_if(1)"}, -1),
        ({"nocopy": "a : RETAIN"}, 0),
        ({"in_": "a : ALLOC free_if(1)"}, 0),
        ({"in_": Var("a", FREE, alloc_if=True)}, 0),
        ({"in_": "a", "free_if": False}, 1),
        ({"in_": "a : FREE", "alloc_if": True, "free_if": False}, -1),
        ({"in_": "a : RETAIN", "alloc_if": False}, 0),
    ]:
        a = np.zeros(4)
        offload_transfer(in_=[Var(a, ALLOC), Var(a, ALLOC)])
        offload(**keywords)(shape_of)(a)
        assert counts() == [2 + change], keywords
        release(a)


def test_the_directives_flags_reach_arrays_that_no_clause_names():
    a = np.zeros(4)
    offload(free_if=False)(bump)(a)
    same(a, 1)
    assert counts() == [1]
    offload(alloc_if=False, free_if=False)(bump)(a)
    same(a, 1)
    offload(alloc_if="False", free_if=lambda a: True)(bump)(a)
    same(a, 3)
    assert counts() == []
    with pytest.raises(NotPresentError):
        offload(alloc_if=False)(bump)(a)


def test_a_transfer_with_neither_flag_only_copies(moved):
    a = np.arange(4.0)
    for direction in ("in_", "out", "inout", "nocopy"):
        with pytest.raises(NotPresentError):
            offload_transfer(**{direction: a})
    offload_transfer(in_=a, alloc_if=True)  # the other flag keeps its own default
    assert counts() == []
    offload_transfer(in_=a, free_if=False)
    a[:] = 7
    offload_transfer(out=a)
    same(a, [0, 1, 2, 3])
    assert (counts(), moved()) == ([1], (64, 32))
    offload_transfer(out=a, alloc_if=False)
    assert counts() == []


def test_a_transfer_takes_lists_and_containers():
    a, b, c = np.zeros(2), np.ones(3), np.ones(4)
    for operands in ([a, b, c], (a, [b, c]), {"a": a, "rest": (b, c), "n": 3}):
        assert offload_transfer(in_=Var(operands, ALLOC)) is None
        assert sorted(entry.nbytes for entry in present()) == [16, 24, 32]
        assert is_present(operands)
        offload_transfer(nocopy=operands, free_if=True)
        assert present() == []
    offload_transfer(in_=[Var(a, RETAIN), Var(b, ALLOC, length=1)], nocopy=Var(c, ALLOC))
    assert sorted(entry.nbytes for entry in present()) == [8, 16, 32]
    offload_transfer()
    offload_transfer(in_=[], out={})
    for nonsense in (3, [1.0, 2.0], object(), {"n": 1}):
        with pytest.raises(ClauseError):
            offload_transfer(in_=nonsense)


def test_a_section_limits_the_copy_and_keeps_its_indices(moved):
    def f(a, lo, hi):
        a[...] = -np.arange(len(a))
        return len(a)

    for text, index, rows in [
        ("a[lo:hi]", np.s_[2:5], 5),
        ("a[lo:]", np.s_[2:], 10),
        ("a[:-hi]", np.s_[:-5], 5),
        ("a[-lo:]", np.s_[-2:], 10),
        ("a[lo:99]", np.s_[2:], 10),
        ("a[1:9:3]", np.s_[1:9:3], 8),
        ("a[7:1:-2]", np.s_[7:1:-2], 8),
        ("a[hi]", np.s_[5:6], 6),
        ("a[hi:lo]", np.s_[0:0], 0),
        ("a[lo:] : length(3)", np.s_[2:5], 5),
    ]:
        a, expected = np.full(10, 9.0), np.full(10, 9.0)
        expected[index] = -np.arange(10)[index]
        assert offload(inout=text)(f)(a, 2, 5) == rows, text
        same(a, expected, text)
        assert moved() == (a[index].nbytes,) * 2, text


def test_sections_of_several_axes(moved):
    @offload(inout="a[1:3, 2:4]")
    def f(a):
        a[1:3, 2:4] += 100
        return a.shape

    for order in "CF":
        a = np.arange(30.0).reshape(5, 6).copy(order)
        expected = a.copy()
        expected[1:3, 2:4] += 100
        assert f(a) == (3, 4)
        same(a, expected)
        assert moved() == (32, 32)


def test_one_parameter_in_several_clauses(moved):
    @offload(in_="a[:4]", out="a[4:8]")
    def halves(a):
        a[4:] = a[:4] * 2
        a[:4] = -1

    @offload(in_="a[:1]", out="a[:, :1]")
    def row_to_column(a):
        a[:, 0] = a[0].copy()

    a = np.arange(10.0)
    halves(a)
    same(a, [0, 1, 2, 3, 0, 2, 4, 6, 8, 9])
    assert moved() == (32, 32)
    grid = np.arange(9.0).reshape(3, 3)
    row_to_column(grid)
    same(grid, [[0, 1, 2], [1, 4, 5], [2, 7, 8]])
    assert moved() == (24, 24)


def test_length_counts_elements_in_memory_order(moved):
    f = offload(in_="a : length(n)")(lambda a, n: a.copy())
    grid = np.arange(24.0).reshape(4, 6)
    same(f(grid, 12), grid[:2])
    same(f(np.asfortranarray(grid), 12), grid[:, :3])
    same(f(grid.T, 6), grid.T[:, :1])
    same(f(grid.ravel()[::2], np.int32(3)), [0, 2, 4])
    same(f(grid, 24.0), grid)
    assert f(grid, 0).size == 0
    moved()
    for bad in (-1, 2.5, 25, 30, 7, "3", None, float("nan"), float("inf")):
        with pytest.raises(ClauseError, match="length"):
            f(grid, bad)
    assert moved() == (0, 0)


def test_length_zero_gives_the_body_all_that_is_present(moved):
    look = offload(in_="a : length(0) REUSE")(copy_of)
    for a, length, rows in [
        (np.arange(10.0), None, np.s_[:]),
        (np.arange(10.0), 6, np.s_[:6]),
        (np.arange(12.0).reshape(4, 3), 6, np.s_[:2]),
        (np.arange(12.0).reshape(4, 3).T, 6, np.s_[:, :2]),
        (np.arange(10.0)[::-1], 4, np.s_[:4]),
        (np.array(5.0), None, ()),
    ]:
        with pytest.raises(NotPresentError):
            look(a)
        offload_transfer(in_=Var(a, ALLOC, length=length))
        expected = a[rows].copy()
        a[...] = -1
        moved()
        same(look(a), expected)
        assert moved()[0] == 0
        offload_transfer(nocopy=Var(a, FREE, length=0))
        assert present() == []


def test_alloc_makes_room_for_its_section_alone(moved):
    def f(a, lo):
        a[1:3] += 100
        return len(a)

    for clause in [
        "a[lo + 1:lo + 3] : alloc(a[lo:lo + 4]) RETAIN",
        Var("a[5:7]", RETAIN, alloc="a[4:8]"),
        Var("a[5:7]", RETAIN, alloc=slice(4, 8)),
    ]:
        a = np.arange(10.0)
        assert offload(inout=clause)(f)(a, 4) == 4
        same(a, [0, 1, 2, 3, 4, 105, 106, 7, 8, 9])
        assert ([entry.nbytes for entry in present()], moved()) == ([32], (16, 16))
        assert is_present(a[4:8]) and not is_present(a[3:8])
        release(a[4:8])
    for section in (np.s_[4:8], a[4:8]):
        offload_transfer(in_=Var(a, ALLOC, alloc=section))
        same(device_view(a[4:8]).read(), a[4:8])
        release(a[4:8])
    for clause in ("a[3:7] : alloc(a[4:8])", "a[4:6] : alloc(a[4:8:2])"):
        with pytest.raises(ClauseError, match="alloc"):
            offload(in_=clause)(f)(a, 4)
    with pytest.raises(ClauseError, match="alloc"):
        offload_transfer(nocopy=Var(a, ALLOC, alloc=np.zeros(4)))


def test_align_is_honoured_for_temporary_and_kept_operands():
    def address(pad, a, n):
        return a.ctypes.data if hasattr(a, "ctypes") else a.data.ptr

    pad, a = np.zeros(3), np.zeros(5)
    offload_transfer(in_=Var(pad, ALLOC))
    for flags in ("", "ALLOC"):
        f = offload(in_=f"a : align(n) {flags}")(address)
        assert f(np.zeros(70), a, 1 << 16) % (1 << 16) == 0
    for bad in (0, 3, -8, 1.5):
        with pytest.raises(ClauseError, match="power of two"):
            f(pad, a, bad)


def test_into_copies_to_another_place(moved):
    host, device, back = np.arange(4.0), np.zeros(6), np.full(8, -1.0)
    offload_transfer(in_=Var(device, ALLOC))
    offload_transfer(in_=Var(host, into=device))
    offload_transfer(in_=Var(host, into=device[4:], length=2))
    offload_transfer(out=Var(device, FREE, into=back))
    same(back, [0, 1, 2, 3, 0, 1, -1, -1])
    same(device, 0)
    assert (present(), moved()) == ([], (48 + 32 + 16, 48))

    offload_transfer(in_=Var(host, ALLOC, into=device))
    assert is_present(device) and not is_present(host)
    for var in [
        Var(np.zeros(7), into=device),
        Var(np.zeros(4, np.float32), into=device),
        Var(np.zeros(4, np.int64), into=device),
        Var(3.0, into=device),
        Var(host, into=np.broadcast_to(device[:1], 4)),
    ]:
        with pytest.raises(ClauseError, match="into"):
            offload_transfer(in_=var)
    for keywords in [
        {"out": Var(device, into=host)},
        {"inout": Var(host, into=device)},
        {"nocopy": Var(host, into=device)},
    ]:
        with pytest.raises(ClauseError, match="into"):
            offload_transfer(**keywords)


def test_into_between_shapes_and_orders():
    grid = np.arange(12.0).reshape(3, 4)
    for source, device, expected in [
        (grid, np.zeros((3, 4), order="F"), lambda d: d),
        (grid, np.zeros((5, 4)), lambda d: d[:3]),
        (grid, np.zeros(14), lambda d: d[:12].reshape(3, 4)),
        (grid.ravel(), np.zeros((4, 4)), lambda d: d.ravel()[:12]),
        (grid[:, 1], np.zeros(9)[::-2], lambda d: d[:3]),
        (grid.astype(">f8"), np.zeros((3, 4)), lambda d: d),
        (np.broadcast_to(2.0, (3, 4)), np.zeros((3, 4)), lambda d: d),
        (np.array(2.0), np.zeros(3), lambda d: d[0]),
    ]:
        offload_transfer(in_=Var(source, ALLOC, into=device))
        offload_transfer(out=Var(device, FREE))
        same(expected(device), source)


def test_into_on_the_decorator_binds_the_host_side_to_the_device_part(moved):
    @offload(in_=Var("a[1:3]", into="b[4:6]"), out=Var("c[2:4]", into="d"))
    def f(a, b, c, d):
        a += 1
        c[2:4] = b[4:6] * 10
        d += 5
        return a.shape, b.shape, c.shape, d.shape

    a, b, c, d = np.arange(8.0), np.zeros(8), np.zeros(8), np.zeros(3)
    assert f(a, b, c, d) == ((2,), (6,), (4,), (2,))
    same(d, [25, 35, 0])
    same(a, np.arange(8.0))
    same([b, c], 0)
    assert moved() == (16, 16)


def test_into_names_a_parameter_or_else_a_buffer():
    keep = offload(in_=Var("a", ALLOC, into="b"))(bump)
    a, back = np.arange(3.0), np.zeros(3)
    keep(a)
    same(buffer("b").read(), [1, 2, 3])
    with pytest.raises(ClauseError, match="already exists"):
        keep(a)

    @offload(out=Var("b", FREE, into="a"))
    def take(a):
        b = a * 2
        a[:] = b

    take(back)
    same(back, [2, 4, 6])
    assert present() == []

    @offload(in_="a : into(b)", out="b")
    def through(a, b):
        b += 1

    through(a, back)
    same(back, [1, 2, 3])
    assert present() == []


def test_an_array_that_no_clause_names(moved):
    a = np.zeros(4)
    offload(bump)(a)
    same(a, 1)
    assert moved() == (32, 32)

    frozen = np.arange(4.0)
    frozen.flags.writeable = False
    assert offload(shape_of)(frozen) == (4,)
    assert moved() == (32, 0)

    offload_transfer(in_=Var(a, ALLOC))
    moved()
    offload(bump)(a)
    offload(bump)(a[1:3])
    assert (moved(), counts()) == ((0, 0), [1])
    same(a, 1)
    same(device_view(a).read(), [2, 3, 3, 2])


def test_other_arguments_pass_as_they_are():
    things = [3, 2.5, "text", b"bytes", None, np.float32(2), [1, 2], {"k": 1}, object(), np.ndarray]
    seen = []
    f = offload(lambda x: seen.append(x))
    for thing in things:
        f(thing)
        assert seen.pop() is thing
    assert offload(in_="n, absent", out="nothing")(lambda n, absent, nothing: n)(3, None, None) == 3


def test_a_number_cannot_receive_a_result():
    for keyword in ("out", "inout"):
        f = offload(**{keyword: "a"})(bump)
        for number in (1, 1.5, True, 2j, np.float64(1), [1.0, 2.0]):
            with pytest.raises(ClauseError, match=r"\(a\)"):
                f(number)


@pytest.mark.gpu
def test_device_arrays_pass_through_uncopied(moved):
    import cupy

    @offload(in_="a", out="b")
    def f(a, b, c):
        b[:] = a + c
        return a.data.ptr

    with cupy.cuda.Stream(non_blocking=True):
        a = cupy.zeros(1 << 24)
        for _ in range(50):
            a += 1
        b, c = cupy.empty_like(a), cupy.ones_like(a)
        assert f(a, b, c) == a.data.ptr
        assert float(b.min()) == float(b.max()) == 51
    assert moved() == (0, 0)
