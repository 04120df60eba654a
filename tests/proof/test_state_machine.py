"""Random directives over overlapping views, signals, streams and devices, against a model.

They go by the general path and, where they repeat, by the prepared one.

`PROOF_DIRECTIVES=100000 pytest --timeout=0 tests/proof/test_state_machine.py` runs it for longer.
"""

import collections
import contextlib
import functools
import gc
import itertools
import os

import hypothesis
import numpy as np
import pytest
from held import Boom
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from sequential import Clause, Model, View, assert_agrees

import offload as ol
from offload.runtime import state

DIRECTIVES = int(os.environ.get("PROOF_DIRECTIVES", "3000"))
ROWS = 16
DIRECTIONS = ("inout", "in_", "out", "nocopy")


def mix(source, destination, overwrite=False, fail=False, flags=None, returns=True):
    if fail:
        raise Boom
    row = source[-1].copy()
    if overwrite:
        destination[:] = row
    else:
        np.subtract(row, destination, out=destination)
    return destination[-1].copy() if returns else None


@functools.cache
def decorated(*directions):
    clauses = {}
    for index, name in enumerate(("source", "destination")):
        text = f"{name} : alloc_if(flags[{index}][0]) free_if(flags[{index}][1])"
        clauses.setdefault(directions[index], []).append(text)
    return ol.offload(**clauses)(mix)


@functools.cache
def with_constant_flags(device, *clauses):
    """A function that can be prepared, since its clauses have nothing to evaluate."""
    keywords = {}
    for name, (direction, alloc, free) in zip(("source", "destination"), clauses, strict=True):
        keywords.setdefault(direction, []).append(f"{name} : alloc_if({alloc}) free_if({free})")
    return ol.offload(**keywords, target=device)(mix)


# Each directive is drawn as a seed: the choices depend on the table, and Hypothesis takes longer
# over a dozen draws than the runtime does over the directive. It still shrinks the sequence.
chances = st.randoms(use_true_random=True)


class Directives(RuleBasedStateMachine):
    def __init__(self, monkeypatch, seeded, issued):
        super().__init__()
        self.monkeypatch, self.seeded, self.issued = monkeypatch, seeded, issued
        self.jobs = []  # each Signal, with its result or Boom
        self.tags = {}  # the devices that each has been signalled on

    @initialize(seed=st.integers(0, 2**32), limited=st.booleans())
    def start(self, seed, limited):
        on_gpu = os.environ["OFFLOAD_BACKEND"] == "cuda"
        shape = ROWS, 8192 if on_gpu else 2  # there, both sides of the size that goes by a lane
        if not on_gpu:
            ol.shutdown()
            self.monkeypatch.setenv("OFFLOAD_EMULATED_DEVICES", "2")
            self.monkeypatch.setenv("OFFLOAD_EMULATED_SEED", str(seed) * self.seeded)
            # Room for every array and one call, so that calls wait for memory and none is refused.
            self.monkeypatch.setenv("OFFLOAD_MEMORY_LIMIT", str(5 * ROWS * 16) * limited)
        self.values = np.random.default_rng(seed)
        self.arrays = [np.empty(shape), np.empty(shape), ol.pinned_empty(shape)]
        for array in self.arrays:
            array[:] = self.values.random(shape)
        self.model = Model(self.arrays, len(ol.devices()))

    def real(self, view):
        return view.of(self.arrays[view.array])

    def view(self, chance, device, present=0.7):
        array, rows = chance.randrange(len(self.arrays)), range(ROWS)
        if self.model.tables[device] and chance.random() < present:
            entry = chance.choice(self.model.tables[device])
            array, rows = entry.view.array, entry.view.span
        lo, last = sorted(chance.choices(rows, k=2))
        return View(array, range(lo, last + 1)[:: chance.choice((1, 1, 1, 2, -1, -3))])

    def clause(self, chance, device):
        view = self.view(chance, device)
        if self.model.find(device, view):
            flags = chance.choice([(0, 0)] * 5 + [(1, 0), (0, 1), (0, 1), (1, 1)])
        else:
            flags = chance.choice([(1, 0)] * 4 + [(1, 1)] * 4 + [(0, 0), (0, 1)])
        return Clause(chance.choice(DIRECTIONS), view, *flags)

    def issue(self, chance, device, clauses, directive, body=None, fail=False):
        next(self.issued)
        control, doomed = {"target": device, "wait": []}, False
        if self.jobs and chance.random() < 0.2:
            job, outcome = chance.choice(self.jobs)
            control["wait"].append(job)
            doomed = outcome is Boom
        if device in self.tags.get(tag := chance.randrange(12), ()):
            control["wait"].append(tag)
        signalled = chance.random() < 0.9
        if signalled:
            control["signal"] = True if fail or doomed else chance.choice((True, 0, 1, 2))
            control["stream"] = chance.choice((None, None, "a", "b", "c"))
        if errors := self.model.refusals(device, clauses):
            with pytest.raises(errors):
                directive(**control)
            return
        before = list(self.model.tables[device])
        steps = 0 if doomed else 1 if fail else 3
        outcome = self.model.run(device, clauses, body, steps, counts=signalled or steps == 3)
        outcome = outcome if steps == 3 else Boom
        if not signalled:
            self.check(lambda: directive(**control), outcome)
            return
        self.jobs.append((directive(**control), outcome))
        if control["signal"] is not True:
            self.tags.setdefault(control["signal"], set()).add(device)
        for entry in set(self.model.tables[device]) - set(before) if outcome is Boom else ():
            self.release(device, entry)

    def check(self, result, outcome):
        if outcome is Boom:
            with pytest.raises(Boom):
                result()
        elif outcome is None:
            assert result() is None
        else:
            assert_agrees(result(), outcome)

    def release(self, device, entry):
        ol.release(self.real(entry.view), target=device)
        self.model.tables[device].remove(entry)

    def transfer(self, chance, device):
        clause = self.clause(chance, device)
        flags = {"alloc_if": clause.alloc, "free_if": clause.free}
        var = ol.Var(self.real(clause.view), **flags)
        if clause.direction in ("in_", "out") and chance.random() < 0.3:
            count = len(clause.view.rows)
            start = chance.randrange(ROWS - count + 1)
            clause = clause._replace(host=View(chance.randrange(3), range(start, start + count)))
            sides = [self.real(clause.host), self.real(clause.view)]
            source, into = sides if clause.direction == "in_" else sides[::-1]
            var = ol.Var(source, into=into, **flags)
        directive = functools.partial(ol.offload_transfer, **{clause.direction: var})
        self.issue(chance, device, [clause], directive)

    def two_clauses(self, chance, device):
        while True:  # absent operands that overlap have rules, and tests, of their own
            clauses = [self.clause(chance, device) for _ in range(2)]
            views = [clause.view for clause in clauses]
            if not View.meets(*views) or all(self.model.find(device, view) for view in views):
                return clauses, views

    def call(self, chance, device):
        clauses, views = self.two_clauses(chance, device)
        function = decorated(*(clause.direction for clause in clauses))
        overwrite, fail = clauses[1].direction == "out", chance.random() < 0.05
        arguments = *map(self.real, views), overwrite, fail, [(c.alloc, c.free) for c in clauses]

        def directive(**control):
            return function.options(**control, detach=chance.random() < 0.1)(*arguments)

        body = functools.partial(mix, overwrite=overwrite)
        self.issue(chance, device, clauses, directive, body, fail)

    @rule(chance=chances)
    def loop(self, chance):
        """A few synchronous directives come again and again, so that they are replayed."""
        device, model = chance.randrange(len(self.model.tables)), self.model
        turns = []
        while len(turns) < 2:
            clauses, views = self.two_clauses(chance, device)
            clauses = [c._replace(free=c.alloc) for c in clauses]
            if not model.refusals(device, clauses):
                turns.append((clauses, [*map(self.real, views)], chance.random() < 0.3))
        if chance.random() < 0.8:
            with contextlib.suppress(Boom):
                ol.offload_wait()
        for _ in range(chance.randint(3, 8)):
            for clauses, arrays, is_transfer in turns:
                self.synchronous(chance, device, clauses, arrays, is_transfer)
            if chance.random() < 0.15:
                chance.choice((self.transfer, self.call))(chance, device)

    def synchronous(self, chance, device, clauses, arrays, is_transfer):
        next(self.issued)
        overwrite, returns = clauses[1].direction == "out", chance.random() < 0.3
        fail = not is_transfer and chance.random() < 0.05
        if is_transfer:
            clauses, body = [clauses[0]._replace(alloc=0, free=0)], None
            keywords = {clauses[0].direction: arrays[0], "target": device or None}
            directive = functools.partial(ol.offload_transfer, **keywords)
        else:
            body = functools.partial(mix, overwrite=overwrite, returns=returns)
            function = with_constant_flags(
                device, *[(c.direction, c.alloc, c.free) for c in clauses]
            )
            directive = functools.partial(function, *arrays, overwrite, fail, None, returns)
            views = [clause.view for clause in clauses]
            if View.meets(*views) and not all(self.model.find(device, view) for view in views):
                return
        if errors := self.model.refusals(device, clauses):
            with pytest.raises(errors):
                directive()
        else:
            outcome = self.model.run(device, clauses, body, 1 if fail else 3, counts=not fail)
            self.check(directive, Boom if fail else outcome)

    @rule(chance=chances)
    def directives(self, chance):
        for _ in range(chance.randint(1, 12)):
            device = chance.randrange(len(self.model.tables))
            chance.choice((self.transfer, self.call))(chance, device)
        entries = [(e.device, e.nbytes, e.count) for e in ol.present()]
        assert sorted(entries) == sorted(
            (device, len(entry.view.span) * entry.data[0].nbytes, entry.count)
            for device, table in enumerate(self.model.tables)
            for entry in table
        )

    @precondition(lambda self: self.jobs)
    @rule(chance=chances)
    def wait(self, chance):
        job, outcome = self.jobs.pop(chance.randrange(len(self.jobs)))
        self.check(job.result, outcome)
        if (tag := chance.randrange(6)) in self.tags:
            ol.offload_wait(tag)
            assert ol.signaled(tag)

    @rule(chance=chances, mode=st.sampled_from(("rw", "r", "w")))
    def host_access(self, chance, mode):
        view, model = self.view(chance, 0, present=0.4), self.model
        clause, devices = Clause("out", view, False, False), range(len(model.tables))
        if any(ol.OverlapError in model.refusals(device, [clause]) for device in devices):
            return
        holders = [device for device in devices if model.find(device, view)]
        for device in holders[:1] if "r" in mode else ():
            model.run(device, [clause])
        expected = view.of(model.host[view.array])
        with ol.host_access(self.real(view), mode) as actual:
            assert_agrees(actual, expected)
            if "w" in mode:
                actual[:] = expected[:] = self.values.random(actual.shape)
        for device in holders if "w" in mode else ():
            model.run(device, [clause._replace(direction="in_")])

    def teardown(self):
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(ol.shutdown)
            if hasattr(self, "model"):
                self.compare_everything()
            on_failure.pop_all()

    def compare_everything(self):
        for device, table in enumerate(self.model.tables):
            for entry in list(table):
                view = View(entry.view.array, entry.view.span)
                assert_agrees(ol.device_view(self.real(view), device).read(), view.of(entry.data))
                self.release(device, entry)
        for job, outcome in self.jobs:
            self.check(job.result, outcome)
        with contextlib.suppress(Boom):
            ol.offload_wait()
        for actual, expected in zip(self.arrays, self.model.host, strict=True):
            assert_agrees(actual, expected)
        runtime = state.current()
        assert not ol.present() and not runtime.scheduler.operations()
        assert not runtime.scheduler.in_flight.host.conflicts(0, 1 << 64, write=True)
        assert not any(device.memory.charged for device in runtime.devices.values())
        if os.environ["OFFLOAD_BACKEND"] == "emulated":
            gc.collect()  # The traceback of a failed body may hold a view, which pins its block.
            ol.trim()
            assert ol.stats().bytes_reserved == 0


@pytest.mark.parametrize(
    "seeded", [pytest.param(True, marks=pytest.mark.emulated), False], ids=["seeded", "native"]
)
def test_any_legal_order_gives_the_sequential_result(seeded, monkeypatch, replays):
    issued, seeds = itertools.count(), itertools.count()
    settings = hypothesis.settings(
        max_examples=10,
        stateful_step_count=30,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    while next(issued) < DIRECTIVES:
        make = hypothesis.seed(next(seeds))(lambda: Directives(monkeypatch, seeded, issued))
        run_state_machine_as_test(make, settings=settings)
    counts = collections.Counter(replays)
    assert counts["call"] > DIRECTIVES // 50 and counts["transfer"] > 0, counts


@pytest.mark.emulated
def test_a_seed_chooses_one_of_the_legal_orders(monkeypatch):
    def order(seed):
        monkeypatch.setenv("OFFLOAD_EMULATED_SEED", str(seed))
        ran = []
        for n in range(8):
            ol.offload(lambda note, n: note(n)).options(stream=n % 4)(ran.append, n)
        ol.shutdown()
        assert all(ran.index(n) < ran.index(n + 4) for n in range(4))
        return tuple(ran)

    orders = [order(seed) for seed in range(8)]
    assert len(set(orders)) > 4 and orders == [order(seed) for seed in range(8)]
