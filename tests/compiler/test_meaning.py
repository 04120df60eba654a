"""Compiled code gives what Python and NumPy give."""

import math
import sys
import traceback

import numpy as np
import pytest
from compiler import programs
from compiler.comparing import assert_agrees, spying

from offload import offload, resident

pytestmark = pytest.mark.filterwarnings("error:jit:RuntimeWarning")
SCALE = 2.0


def ramp(*shape, dtype=float):
    return ((np.arange(math.prod(shape)) * 7 % 11) - 5).reshape(shape).astype(dtype)


def promotes(small, single, whole):
    wide = small + whole
    return small * 3, single * 0.1, small / 2, wide, single + whole, small < 300, single * 2j


def divides(a, x):
    return a // 3, a % -3, a // (a - 1), x // 0.75, x % -1.5, a << 2, a >> 70, -a


def has_nans(x):
    x[3] = np.nan
    best = 0.0
    for value in x:
        best = max(best, value)
    return np.maximum(x, 0), x.max(), x.argmin(), best, np.where(x > 0, x, 0), np.clip(x, -1, 1)


def takes_powers(x, exponent):
    x[0] = -np.inf
    return x**exponent, x**0.5, x**2, x**-1, x ** (exponent + 1)


def overlaps(a, b):
    a[1:] = a[:-1]
    a[::-1] += a
    b[:] = b.T
    b /= b[1, 2]


def copies_before_a_write(a):
    old = a + 0
    view = a[1:]
    a *= 2
    return old - a, view, view.sum()


def wraps_round(a):
    out = np.zeros_like(a)
    for i in range(len(a)):
        out[i] = a[i - 1] - a[-i]
    return out, i


def keeps_the_type_of_an_empty_sum(a, n):
    total, largest = 0, 0
    for i in range(n):
        total += a[i]
        if a[i] > largest + 100:
            largest = a[i]
    return total, largest


def swaps(u, steps):
    v = u.copy()
    for _ in range(steps):
        v[1:-1] = 0.5 * (u[2:] + u[:-2])
        before = u
        u, v = v, u
    before[0] = 9
    return u, v * 1, before is v


def escapes(c, limit):
    counts = np.zeros(len(c), np.int32)
    for i, point in enumerate(c):
        z = 0j
        for n in range(limit):
            if abs(z) > 2:
                counts[i] = n
                break
            z = z * z + point
        else:
            counts[i] = -1
    return counts


def searches(a, wanted):
    for i in range(a.shape[0]):
        j = 0
        while j < a.shape[1]:
            if a[i, j] == wanted:
                return i, j
            j += 1
    return None


def finds_or_gives_up(a):
    for i in range(len(a)):
        if a[i] > 3:
            break
    else:
        return -1
    return i, a[i] * 2


def scatters(x, bins):
    counts = np.zeros(bins)
    for value in x:
        counts[int(abs(value)) % bins] += math.sqrt(abs(value)) // 1
    np.add.at(counts, np.abs(x).astype(int) % bins, x)
    return counts


def outgrows_64_bits(a):
    product = 1
    for i in range(len(a)):
        a[i] += 1
        product *= 1000 + i
    return product


def compares_large_integers(a, n):
    for i in range(len(a)):
        a[i] = n + i > 2.0**53
    return a


def calls_libraries(a, x):
    for _ in range(2):
        x = np.linalg.solve(a @ a.T + 50 * np.eye(len(a)), 2 * x)
    return np.round(np.sort(1000 * x)), np.cumsum(a[0] + 1)


def takes_statistics(a):
    scaled = (a - a.mean(axis=0)) / np.std(a, axis=1, keepdims=True)
    return np.round(1000 * scaled), a[a > 0].mean(), np.linalg.norm(a[0]), np.count_nonzero(a)


def makes_grids(x, n):
    rows, columns = np.mgrid[:n, 1 : 2 * n : 2]
    across, down = np.meshgrid(x, np.linspace(0, 1, n))
    return rows * columns, across - down, np.array([[n, 1], [2, x[0]]]), np.arange(n, 0, -2)


def pads(a, width):
    edges = np.pad(a, ((1, 0), (width, 2)), "wrap") + np.pad(a, ((0, 1), (2, width)), "edge")
    return edges, np.pad(a, 1, constant_values=7), np.trace(a), np.diag(a) * 2, np.diag(a[0])


def sums_comprehensions(a, mode):
    out = np.zeros(len(a))
    for i in range(len(a)):
        if mode in ("rows", "both") and i not in (1, 2):
            out[i] = sum(a[i, j] * k for j in range(i) for k in (1, 2) if a[i, j] > -3)
    return out, sum([x * x for x in a[0]]), sum(x for x in range(0))


def survives_an_error(a):
    try:
        for i in range(len(a) + 1):
            a[i] = i
    except IndexError:
        a[0] = i
    return a


CASES = {
    promotes: lambda: (ramp(9, dtype="i1"), ramp(9, dtype="f4"), ramp(9, dtype="i8")),
    divides: lambda: (ramp(11, dtype="i4"), ramp(11)),
    has_nans: lambda: (ramp(9),),
    takes_powers: lambda: (ramp(9), 0.5),
    overlaps: lambda: (ramp(300), ramp(20, 20)),
    copies_before_a_write: lambda: (ramp(9),),
    wraps_round: lambda: (ramp(9),),
    keeps_the_type_of_an_empty_sum: lambda: (ramp(9, dtype="f4"), 5),
    swaps: lambda: (ramp(9), 3),
    escapes: lambda: (ramp(9) / 8 + 0.5j, 20),
    searches: lambda: (ramp(4, 4), 3),
    finds_or_gives_up: lambda: (ramp(9),),
    scatters: lambda: (ramp(500), 4),
    outgrows_64_bits: lambda: (ramp(12),),
    compares_large_integers: lambda: (ramp(3), 2**53),
    calls_libraries: lambda: (ramp(5, 5), ramp(5)),
    takes_statistics: lambda: (ramp(6, 7),),
    makes_grids: lambda: (ramp(4), 3),
    pads: lambda: (ramp(3, 4), 3),
    sums_comprehensions: lambda: (ramp(6, 6), "rows"),
    survives_an_error: lambda: (ramp(5),),
}


IN_SEVERAL_REGIONS = {swaps, outgrows_64_bits, survives_an_error}


@pytest.mark.parametrize("function", CASES)
def test_it_agrees_with_numpy(function):
    regions = assert_agrees(function, CASES[function])
    assert regions == 1 or (regions and function in IN_SEVERAL_REGIONS)


@pytest.mark.emulated
def test_a_large_array_is_not_saved_for_the_sake_of_a_few_steps():
    def bins(counts, x):
        for value in x:
            counts[int(value)] += 1

    compiled = offload(jit=True)(bins)
    assert assert_agrees(bins, lambda: (np.zeros(100_000), np.arange(90_000.0)), compiled)
    assert not assert_agrees(bins, lambda: (np.zeros(100_000), np.arange(3.0)), compiled)


@pytest.mark.parametrize("operator", ["*", "/", "<"])
def test_every_pair_of_kinds_of_number(operator):
    numbers = [True, 3, 0.5, 2j, np.True_, np.uint8(3), np.int64(-2), np.float32(2), np.float64(4)]
    numbers.append(np.complex64(1j))
    usable = [n for n, x in enumerate(numbers) if operator != "<" or not np.iscomplexobj(x)]
    results = ", ".join(f"x[{a}] {operator} x[{b}]" for a in usable for b in usable)
    text = f"def program(x):\n    for _ in range(2):\n        y = {results}\n    return y"
    assert assert_agrees(programs.function_from(text), lambda: (numbers,)) == 1


def test_a_tracer_leaves_the_variables_alone():
    def tracer(frame, event, argument):
        return tracer

    def body(a):
        b = 2 * a + 1
        print(end="")
        return a * b + b

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        assert assert_agrees(body, lambda: (ramp(4),)) == 2
    finally:
        sys.settrace(before)


def test_a_loop_that_never_runs_leaves_python_numbers():
    assert assert_agrees(keeps_the_type_of_an_empty_sum, lambda: (ramp(9), 0))


def test_arguments_that_share_memory():
    def shifts(a, b):
        for i in range(1, len(a)):
            a[i] = b[i - 1] + 1

    def twice():
        return [ramp(400)] * 2

    compiled = offload(jit=True)(shifts)
    assert assert_agrees(shifts, lambda: (ramp(400), ramp(400)), compiled)
    assert assert_agrees(shifts, twice, compiled)


def test_a_changed_global_or_helper_is_seen(monkeypatch):
    def helper(x):
        return x * SCALE + 1

    @offload(jit=True)
    def body(x):
        return helper(x) - 1

    with spying("__init__") as builds:
        assert body(np.ones(3)).tolist() == [2, 2, 2]
        monkeypatch.setitem(globals(), "SCALE", 5.0)
        assert body(np.ones(3)).tolist() == [5, 5, 5]
    assert len(builds) == 1

    def helper(x):  # noqa: F811
        return -x * SCALE

    assert body(np.ones(3)).tolist() == [-6, -6, -6]


def test_side_effects_keep_their_order():
    def logs(a):
        seen = []
        for step in range(3):
            a[:] = 2 * a + step
            seen.append(float(a[0]))
            a[0] = a[0] - a[1] * 2
        return seen

    assert assert_agrees(logs, lambda: (ramp(4),)) >= 3


def test_methods_and_attributes_are_inlined():
    class Rod:
        def __init__(self):
            self.u, self.rate = ramp(9), 0.25

        @property
        def inner(self):
            return self.u[1:-1]

        def curvature(self):
            return self.u[2:] - 2 * self.inner + self.u[:-2]

        def run(self, steps):
            for _ in range(steps):
                self.u[1:-1] += self.rate * self.curvature()

    plain, rod = Rod(), Rod()
    plain.run(4)
    with spying("run") as runs:
        offload(jit=True)(Rod.run)(rod, 4)
    assert len(runs) == 1 and rod.u.tolist() == plain.u.tolist()


def gathers(a, k):
    for i in range(len(k)):
        a[i] = 1
        a[i] += a[k[i]]


def takes_roots(a, k):
    for i in range(len(a)):
        a[i] = math.sqrt(a[i])


def inverts(a, k):
    for i in range(len(a)):
        a[i] = 1 / (i - 2)


@pytest.mark.parametrize("function", [gathers, takes_roots, inverts])
def test_an_error_is_pythons_and_shows_the_users_line(function):
    with pytest.raises((IndexError, ValueError, ZeroDivisionError)) as plain:
        function(ramp(4), np.array([0, 1, -9]))
    with spying("run") as runs, pytest.raises(plain.type) as raised:
        offload(jit=True)(function)(ramp(4), np.array([0, 1, -9]))
    assert len(runs) == 1 and str(plain.value).startswith(str(raised.value))
    expected, last = (traceback.extract_tb(each.tb)[-1] for each in (plain, raised))
    assert (last.filename, last.lineno, last.name) == (__file__, expected.lineno, expected.name)


def test_errstate_and_read_only_arrays_are_left_to_python():
    table = np.ones(3)

    @offload(jit=True)
    def body(x, writes):
        if writes:
            table[:] = 2 * x + 1
        with np.errstate(divide="raise"):
            return 1 / x + 1

    with pytest.raises(FloatingPointError):
        body(np.zeros(3), False)
    with pytest.raises(ValueError, match="read-only"):
        body(np.ones(3), True)


def test_a_returned_argument_is_the_callers_own():
    @offload(jit=True)
    def step(u):
        u[:] = 2 * u + 1
        return u

    u = np.ones(3)
    with resident(inout=u):
        assert step(u) is u
    assert u.tolist() == [3, 3, 3]


def in_a_loop(*lines, result):
    """A function of `a` and `k` in which some lines are one region, if they can be compiled."""
    body = "".join(f"        {line}\n" for line in lines)
    text = f"def program(a, k):\n    for _ in range(2):\n{body}    return {result}"
    return programs.function_from(text)


def cube(*axes):
    return lambda: (ramp(3, 3, 3).transpose(axes), np.array([2, 0]))


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_a_new_array_has_numpys_order_in_memory(gpu, axes):
    made = "a * 2, a.T + 1, a.copy(), np.copy(a), np.zeros_like(a), a.sum(1), np.roll(a, 1, 0)"
    program = in_a_loop(f"made = {made}, a[0] @ a[1], a - a[0, 0]", result="made")
    with spying("run") as runs:
        offload(jit=True)(program)(*cube(*axes)())
    assert len(runs) == 1
    result = "[(x, x.strides) for x in made]"
    assert assert_agrees(in_a_loop(f"made = {made}", result=result), cube(*axes))


@pytest.mark.parametrize(
    "lines",
    [
        ["x = a[:, k] * 2"],
        ["x = a + a.T"],
        ["x = np.concatenate([a.T, a.T]) * 2"],
        ["x = np.sort(a.T * 2)"],
        ["x = a.T + 1", "x.reshape(-1)[0] = 77"],
        ["x = a.T + 1", "x.T.ravel()[0] = 77"],
        ["x = a = a.T * 2"],
        ["x = a = a[::-1] * 2"],
        ["x = a * 2 if a[0, 0, 0] > 0 else a.T * 2", "x = x + 1"],
    ],
    ids="; ".join,
)
@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 1, 0)])
@pytest.mark.emulated  # On a GPU the lines that are declined run in CuPy, which gives C order.
def test_the_order_in_memory_is_never_another(lines, axes):
    assert_agrees(in_a_loop(*lines, result="x, x.strides"), cube(*axes))


def test_a_view_is_an_object_of_its_own():
    views = "a[:], a[:], a[...], a[:0], a[:0], a.T.T, a.ravel().reshape(a.shape), x[:], v"
    lines = "x = a * 2", "v = x[...]", f"made = a, np.asarray(a), x, v, {views}"
    program = in_a_loop(*lines, result="[p is q for p in (a, *made) for q in made]")
    assert assert_agrees(program, cube(0, 1, 2)) == 1


@pytest.mark.parametrize(
    "line", ["x = a[:] if k[0] else a", "x = a if k[0] else a[:]", "x = a = a[:]; a = a[:]"]
)
def test_a_view_on_one_path_is_an_object_of_its_own(line):
    assert_agrees(in_a_loop(line, result="x is a"), cube(0, 1, 2))


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_a_power_takes_numpys_shortcuts_and_no_others(gpu, dtype):
    def powers(a, half, minus):
        scalars, calls = np.empty_like(a), np.empty_like(a)
        for i in range(len(a)):
            scalars[i] = a[i] ** 0.5
        for i in range(len(a)):
            calls[i] = np.power(a[i], half)
        return scalars, calls, a**0.5, a**half, np.power(a, 0.5), a[0, ...] ** half, a**minus

    def args():
        return np.array([-np.inf, -0.0, 4, np.inf] * 4, dtype), 0.5, -1

    assert assert_agrees(powers, args) == 1
    if dtype != "c16":
        assert not np.signbit(offload(jit=True)(powers)(*args())[0]).any()


def test_any_byte_but_zero_is_true(gpu):
    def counts(mask):
        return (mask * 1).sum(), (~mask).sum(), mask ^ mask[::-1], np.where(mask == mask[1], 2, 3)

    assert assert_agrees(counts, lambda: (np.array([0, 255, 2, 1] * 9, "u1").view(bool),)) == 1


@pytest.mark.parametrize("size", ["k", "a[0]"])
@pytest.mark.parametrize(
    "made",
    [
        "np.zeros((n, n))",
        "np.empty([n, n])",
        "np.eye(n)",
        "np.arange(n << 29)",
        "np.ones(2).repeat(n << 29)",
    ],
)
def test_an_array_that_is_too_big_is_refused(gpu, made, size):
    program = in_a_loop(f"n = {size}", f"x = {made}", "x[1] += 1", result="x.sum()")
    with pytest.raises(ValueError, match="too big"):
        offload(jit=True)(program)(np.array([2**32]), 2**32)


def test_a_region_that_python_keeps_repeating_is_given_up():
    compiled = offload(jit=True)(outgrows_64_bits)
    runs = [assert_agrees(outgrows_64_bits, lambda: (ramp(12),), compiled) for _ in range(200)]
    assert runs[-1] < runs[0]


def test_a_patched_library_is_seen(monkeypatch):
    def turns(a):
        for i in range(len(a)):
            a[i] = math.pi + math.cos(a[i]) + np.e

    compiled = offload(jit=True)(turns)
    assert assert_agrees(turns, lambda: (ramp(4),), compiled)
    for patch in (math, "pi", 3.0), (math, "cos", math.sin), (np, "e", 2.0):
        monkeypatch.setattr(*patch)
        assert assert_agrees(turns, lambda: (ramp(4),), compiled)


def test_clip_keeps_the_sign_of_zero():
    def clips(a):
        return 1 / np.clip(a, 0, 1), 1 / np.clip(a, -1, 0), np.clip(a, np.nan, 1) * 2

    assert assert_agrees(clips, lambda: (np.array([-0.0, 0.0, np.nan, 2]),)) == 1


def test_numpys_booleans_cannot_be_rounded():
    with pytest.raises(TypeError, match="__round__"):
        offload(jit=True)(in_a_loop("x = round(a[0])", result="x"))(np.array([True]), 0)


def test_a_constant_power_is_folded_as_a_scalars():
    program = in_a_loop("a[0] = np.float64(-np.inf) ** 0.5", result="a")
    assert assert_agrees(program, lambda: (ramp(2), 0))


@pytest.mark.parametrize("count", ["k", "40"])
def test_the_last_of_two_loops_stores_to_an_element_wins(count):
    program = in_a_loop(
        f"for i in range({count}):", f" for j in range({count}): a[i + j] = i", result="a"
    )
    assert assert_agrees(program, lambda: (np.zeros(99, "i4"), 40))
