"""Loops that cannot be compiled, and that go to NumPy on the host because their steps are small."""

import collections
import contextlib
import copy
import itertools
import random
import threading
import weakref
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from compiler.comparing import assert_agrees, assert_same

from offload import OffloadError, array_module, offload, profile, resident, to_host
from offload.backends.body import active
from offload.compiler.frontends.python import loops
from offload.compiler.frontends.python.migration import Migration

pytestmark = pytest.mark.usefixtures("whole_gpu")
STEPS = 40


@pytest.fixture
def migrations(monkeypatch):
    """A list that gains an item for each migration. No loop comes back for being slow."""
    begun, begin = [], Migration.begin
    monkeypatch.setattr(Migration, "begin", lambda *args: begun.append(1) or begin(*args))
    monkeypatch.setattr(loops, "_SHORTEST_TRIAL", float("inf"))
    monkeypatch.setattr(loops, "_MOST_DELAYED", 0)
    yield begun
    assert not active.is_migrated and active.meter is None


def drawn(*shape):
    return np.random.default_rng(sum(shape)).integers(1, 9, shape).astype(float)


def step(x, rng):
    """No region can cover this, and it has enough operations to be worth moving."""
    return np.abs(x - rng.randrange(3)) % 7 + x * 0 + x * 0 + x * 0 + x * 0


def aliases(grid, other):
    rng, visited = random.Random(1), []
    for _ in range(STEPS):
        i, j = rng.randrange(4), rng.randrange(4)
        grid[i, j] += step(other[j, i], rng)
        visited.append(grid[i, j])
    return visited, i


def views_outlive_it(grid, other):
    rng, rows = random.Random(1), []
    for n in range(STEPS):
        grid[:] = step(grid, rng)
        rows.append(grid[n % 4])
        same = grid
    rows[-1] += 100
    grid[2] = -1
    return [each.copy() for each in rows], same is grid


def new_arrays_keep_their_overlap(grid, other):
    rng = random.Random(1)
    for _ in range(STEPS):
        made = step(grid, rng).T.copy("F")
        part, twin = made[1:, ::-1], made
    part[0] = 50
    return made, twin is made, made.flags.f_contiguous, hasattr(made, "get") == hasattr(grid, "get")


def returns_from_inside(grid, other):
    rng = random.Random(1)
    for n in range(STEPS):
        grid[:] = step(grid, rng)
        for k in (0, 1):
            if n == 30 and k:
                return grid[k], grid * 2, n
    return None


def breaks_and_continues(grid, other):
    rng, n = random.Random(1), 0
    while True:
        n += 1
        grid[:] = step(grid, rng)
        if n % 2:
            continue
        if n > STEPS:
            break
    for _ in range(STEPS):
        grid[:] = step(grid, rng)
    else:
        grid += 1
    return n


def raises_and_goes_on(grid, other):
    rng = random.Random(1)
    try:
        for n in range(STEPS):
            last = grid[:] = step(grid, rng)
            row = grid[n // 8]
    except IndexError:
        row += last[0]
    return n, last


def iterates_over_what_it_writes(grid, other):
    rng, line, seen = random.Random(1), np.concatenate([grid.ravel()] * 3), []
    for n, (x, y) in enumerate(zip(line, line[::-1], strict=True)):
        line[(n + 1) % len(line)] = step(x + y, rng)
        seen.append(x)
    return seen, line


def uses_closures(grid, other):
    rng, total = random.Random(1), grid[0] * 0

    def add(row, scale=other[0]):
        nonlocal total
        total = step(total + row + scale, rng)

    for n in range(STEPS):
        add(grid[n % 4])
        grid[n % 3] = total
        halves = [total[k] / 2 + n for k in range(2)]
    add(grid[0])
    return total, halves


def uses_containers(grid, other):
    rng = random.Random(1)
    state = {"pair": (grid[0], grid[1]), "box": SimpleNamespace(x=grid[2], log=[])}
    for _ in range(STEPS):
        a, b = state["pair"]
        a[:] = step(a + b + state["box"].x, rng)
        state["pair"] = b, a
        state["box"].log.append(a.sum())
    state["pair"][0][0] = 77
    return state["box"].log


def reshapes_in_place(grid, other):
    rng, own = random.Random(1), grid.copy()
    outer = [own]
    for n in range(STEPS):
        own[...] = step(own, rng)
        own.shape = (2, 8) if n % 2 else (16,)
    return outer[0] * 1


def draws_numpys_numbers(grid, other):
    rng, plain = np.random.default_rng(3), random.Random(1)
    for _ in range(STEPS):
        grid[:] = step(grid + rng.integers(0, 5, 4), plain)
    return rng.random()


def holds_a_compiled_loop(grid, other):
    rng = random.Random(1)
    for _ in range(STEPS):
        grid[:] = step(grid, rng)
        for i in range(1, 4):
            for j in range(4):
                grid[i, j] = (grid[i, j] + grid[i - 1, j]) % 5


def raises_an_array(grid, other):
    rng = random.Random(1)
    try:
        for n in range(STEPS):
            grid[:] = step(grid, rng)
            if n == 9:
                raise StopIteration(grid[1])
    except StopIteration as error:
        error.value[0], error.args[0][1] = 70, 71


def keeps_its_tuples(grid, other):
    rng, pairs = random.Random(1), [(grid[n % 4], n) for n in range(STEPS)]
    others = pairs[:]
    for pair in pairs:
        pair[0][:] = step(pair[0], rng)
        last = pair
    return [each is last for each in others]


def runs_inside_loops_over_containers(grid, other):
    rng, rows, keys = random.Random(1), collections.deque(grid), {grid[0, 0] + n for n in range(3)}
    seen = []
    for row, key in zip(rows, keys, strict=False):
        seen.append(key)
        for _ in range(STEPS):
            row[:] = step(row + rows[3] + len(keys), rng)
    return sorted(seen)


class Box:
    pass


def lets_go_of_objects(grid, other):
    rng, boxes, counts = random.Random(1), [Box() for _ in range(STEPS)], []
    alive = weakref.WeakSet(boxes)
    for _ in range(STEPS):
        grid[:] = step(step(grid, rng), rng)
        boxes.pop()
        counts.append(len(alive))
    return counts


def locks_an_array(grid, other):
    rng, own = random.Random(1), grid.copy()
    for n in range(STEPS):
        grid[:] = step(own, rng)
        if n == 9:
            own.flags.writeable = False
    return own.flags.writeable


def only_draws_numbers(grid, other):
    rng, inside = np.random.default_rng(5), 0
    for _ in range(5 * STEPS):
        inside += np.hypot(rng.random(), rng.random()) < 1
    return inside


def only_writes(grid, other):
    rng = random.Random(1)
    for n in range(5 * STEPS):
        grid[n % 4, 1] = rng.random()
        grid += 1


def leaves_by_its_else_clause(grid, other):
    rng, x = random.Random(1), grid * 1
    for _ in range(2):
        for _ in range(STEPS):
            x = step(x, rng)

            def row(first=grid[0]):
                return first
        else:
            continue
        return None
    row()[0] = 55
    return x


def shared():
    grid = drawn(4, 4)
    return grid, grid[::-1]


@pytest.mark.parametrize(
    "function",
    [
        *(aliases, views_outlive_it, new_arrays_keep_their_overlap, returns_from_inside),
        *(breaks_and_continues, raises_and_goes_on, iterates_over_what_it_writes, uses_closures),
        *(uses_containers, reshapes_in_place, draws_numpys_numbers, holds_a_compiled_loop),
        *(raises_an_array, keeps_its_tuples, runs_inside_loops_over_containers),
        *(lets_go_of_objects, locks_an_array, only_draws_numbers, only_writes),
        leaves_by_its_else_clause,
    ],
)
@pytest.mark.parametrize("comes_back", [False, True])
def test_a_loop_migrates_and_gives_numpys_answer(migrations, monkeypatch, function, comes_back):
    if comes_back:
        monkeypatch.setattr(loops.MeasuredRun, "_is_quick_on_host", lambda self: self._done < 9)
    assert_agrees(function, shared, offload(function))
    assert migrations


TABLE = drawn(3, 4)


@dataclass
class Walker:
    position: np.ndarray
    path: list

    def move(self, rng):
        self.position = step(self.position + TABLE[rng.randrange(3)], rng)
        self.path.append(self.position)

    @offload
    def twice(self, rng):
        self.move(rng)
        self.move(rng)

    def walk(self):
        rng = random.Random(1)
        for _ in range(STEPS):
            self.twice(rng)


def test_objects_methods_and_present_globals_go_along(migrations):
    walker = Walker(drawn(4), [])
    expected, before = copy.deepcopy(walker), TABLE.copy()
    with mock.patch.object(Walker, "twice", Walker.twice.__wrapped__):
        expected.walk()
    with resident(in_=TABLE):
        TABLE[:] = -1  # Only the device's copy is right.
        offload(Walker.walk)(walker)
    TABLE[:] = before
    assert migrations and walker.path[-1] is walker.position
    assert_same(walker.path, expected.path)


def test_an_input_is_not_changed_on_the_host_and_a_failure_keeps_resident_writes(migrations):
    def fails(grid, kept):
        rng = random.Random(1)
        for n in range(STEPS):
            grid[:] = step(grid, rng)
            kept[n] = n + 1

    grid, kept = drawn(4, 4), np.zeros(30)
    with resident(inout=kept), pytest.raises(IndexError):
        offload(in_="grid", inout="kept")(fails)(grid, kept)
    assert migrations and np.array_equal(grid, drawn(4, 4)) and kept[-1] == 30


@pytest.mark.parametrize("scale", [1, -1])
@pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning")
def test_a_sparse_matrix_goes_along(migrations, scale):
    sparse = pytest.importorskip("scipy.sparse")

    def iterates(matrix, x):
        rng = random.Random(1)
        for n in range(STEPS):
            x = step(step(matrix @ x, rng), rng)
            if n == 20:
                matrix.data *= scale
            values, turned, matrix.age = matrix.data, matrix.T, n
        values *= 2
        return x, matrix @ x, turned.toarray(), matrix.age

    ours, numpys = (sparse.csr_array(np.triu(drawn(4, 4))) for _ in range(2))
    assert_same(offload(iterates)(ours, drawn(4)), iterates(numpys, drawn(4)))
    assert migrations and np.array_equal(ours.toarray(), numpys.toarray())


def fills(walker, kept, catches):
    rng = random.Random(1)
    with contextlib.suppress(*catches):
        for n in range(STEPS):
            walker.position[:] = step(walker.position, rng)
            kept[n] = 1


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (loops.MeasuredRun, "end"),
        (Migration, "end"),
        (Migration, "_uploads"),
        (Migration, "forget"),
    ],
)
@pytest.mark.parametrize("catches", [(), (MemoryError,)])
def test_a_failure_on_the_way_back_loses_nothing(migrations, monkeypatch, owner, name, catches):
    def fails_once(*args):
        monkeypatch.setattr(owner, name, original)
        raise MemoryError

    original, walker, kept = getattr(owner, name), Walker(drawn(4), []), np.zeros(STEPS)
    position = walker.position
    monkeypatch.setattr(owner, name, fails_once)
    with resident(inout=kept), pytest.raises(OffloadError if catches else MemoryError):
        offload(fills)(walker, kept, catches)
    assert migrations and kept.all() and walker.position is position


INBOX = []


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: (1, [x])])
def test_what_another_thread_puts_in_a_shared_list_stays_its_own(migrations, monkeypatch, wrap):
    def consumes(grid):
        rng = random.Random(1)
        for _ in range(STEPS):
            grid[:] = step(grid + len(INBOX), rng)

    def end(*args):
        INBOX.append(item)
        return original(*args)

    item, original = wrap(mine := np.ones(3)), Migration.end
    monkeypatch.setitem(globals(), "INBOX", [])
    monkeypatch.setattr(Migration, "end", end)
    offload(consumes)(drawn(4, 4))
    assert migrations and INBOX[0] is item and (item is mine or item[1][0] is mine)


def by_a_generator(grid, other):
    def rows(array):
        yield from itertools.islice(itertools.cycle(array), STEPS)

    rng = random.Random(1)
    for row in rows(grid):
        grid[0] = step(row + other[0], rng)


def by_a_library_iterator(grid, other):
    rng, turns = random.Random(1), itertools.cycle([grid[0], grid[1]])
    next(turns), next(turns), next(turns)
    for _ in range(STEPS):
        grid[0] = step(next(turns) + grid[1], rng)


@pytest.mark.parametrize("function", [by_a_generator, by_a_library_iterator])
def test_arrays_that_iterators_hold_are_not_missed(migrations, function):
    assert_agrees(function, shared, offload(function))


def with_large_steps(grid):
    rng = random.Random(1)
    for _ in range(STEPS):
        grid[0] = step(np.ones(1 << 17), rng)[:4]


def with_growing_steps(grid):
    rng = random.Random(1)
    for n in range(8):
        grid[0] = step(np.ones(4 << (2 * n + 6 * bool(n)) if n < 5 else 4), rng)[:4]


def with_large_updates(grid):
    rng, large = random.Random(1), np.ones(1 << 16)
    for _ in range(5 * STEPS):
        large += rng.random()
        grid += rng.random()


def with_get(grid):
    rng = random.Random(1)
    for _ in range(STEPS):
        total = step(grid, rng).sum()
    return total.get()


def with_to_host(grid):
    rng = random.Random(1)
    for _ in range(STEPS):
        last = to_host(step(grid, rng))
    assert not hasattr(last, "get")


def with_cupy(grid):
    rng = random.Random(1)
    for _ in range(STEPS):
        grid[:] = array_module().sqrt(step(grid, rng))


def with_a_thread(grid):
    rng, other = random.Random(1), threading.Thread(target=int)
    other.start()
    for _ in range(STEPS):
        grid[:] = step(grid, rng)
    other.join()


@pytest.mark.parametrize(
    "function",
    [
        with_large_steps,
        with_growing_steps,
        with_large_updates,
        with_get,
        with_to_host,
        with_cupy,
        with_a_thread,
    ],
)
def test_a_loop_stays_if_it_gains_from_the_device_or_needs_it(migrations, function):
    offload(function)(drawn(4, 4))
    assert not migrations


@pytest.mark.parametrize("options", [{"signal": True}, {"jit": False}])
def test_a_loop_stays_in_a_call_that_may_not_wait_or_is_not_compiled(migrations, options):
    result = offload(**options)(breaks_and_continues)(*shared())
    assert (result.result() if "signal" in options else result) == STEPS + 2
    assert not migrations


@pytest.mark.filterwarnings("error::offload.HostFallbackWarning")
def test_a_profile_shows_the_loop_and_its_bytes(migrations):
    with profile() as seen:
        offload(holds_a_compiled_loop)(drawn(4, 4), None)
    (row,) = [line for line in str(seen).splitlines() if "a loop" in line]
    assert row.count("128 B") == 2


def test_a_long_run_migrates_after_short_ones_that_did_not(migrations, monkeypatch):
    @offload
    def walks(x, steps):
        rng = random.Random(1)
        for _ in range(steps):
            x[:] = step(x, rng)

    monkeypatch.setattr(loops, "_MOST_DELAYED", 64)
    walks(np.ones(1 << 17), 6)
    assert not migrations
    walks(np.ones(4), 100)
    assert migrations


def test_a_loop_comes_back_when_its_steps_slow_down(monkeypatch):
    clock, sides = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(loops, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def slows(grid):
        rng = random.Random(1)
        for n in range(400):
            grid[:] = step(grid, rng)
            sides.append(hasattr(grid, "get"))
            setattr(clock, "now", clock.now + (n > 20))  # noqa: B010

    offload(slows)(drawn(4, 4))
    assert sides[0] and not sides[10] and sides[-1]


@pytest.mark.filterwarnings("ignore::offload.HostFallbackWarning")
def test_a_view_that_stays_on_the_host_follows_the_device_and_refuses_writes(migrations):
    def keeps(grid, writes):
        rng = random.Random(1)
        for n in range(STEPS):
            grid[:] = step(grid, rng)
            if n == STEPS - 1:
                rows = iter(grid)
        grid[0] = 9
        if writes:
            next(rows)[0] = 1
        return next(rows).sum()

    assert offload(keeps)(drawn(4, 4), False) == 36 and migrations
    with pytest.raises(OffloadError, match="cannot reach the device"):
        offload(keeps)(drawn(4, 4), True)
