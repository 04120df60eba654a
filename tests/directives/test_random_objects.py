"""Random bodies on random object graphs must leave them as plain Python does.

Each seed builds one graph twice, and writes the source of a few bodies. One copy gets the plain
functions and the other the offloaded ones. Then both are compared: values, identity, and which
arrays share memory.
"""

import collections
import contextlib
import dataclasses
import itertools
import random
import types

import numpy as np
import pytest

from offload import offload, offload_wait, resident

SIZE = 6
CLASSES = """
import numpy as np

class Base:
    def bump(self, amount):
        self.a += amount
        return self

class Plain(Base):
    def bump(self, amount):
        return super().bump(np.full(len(self.a), 2.0) * amount)

    @property
    def first(self):
        return self.a

class Slots(Base):
    __slots__ = ("a", "b")

@dataclasses.dataclass(eq=False)
class Record(Base):
    a: object = None
"""
Pair = collections.namedtuple("Pair", "a b")


class World:
    """A module of its own, with a graph under `root` and `other`, and a part of it in `G`."""

    def __init__(self, seed):
        self.module = vars(types.ModuleType(f"world_{seed}"))
        self.module.update(dataclasses=dataclasses, types=types, __name__=__name__)
        exec(CLASSES, self.module)
        rng = random.Random(seed)
        arrays = [np.arange(SIZE) + 10.0 * n for n in range(rng.randint(2, 5))]
        wide = np.arange(3.0 * SIZE)
        views = [wide[:SIZE], wide[3 : SIZE + 3], wide[::3], wide[::-1][:SIZE], arrays[0][::-1]]
        arrays += rng.sample(views, rng.randint(0, 3))
        kinds = [self.module[name] for name in ("Plain", "Slots", "Record")]
        objects = [rng.choice(kinds)() for _ in range(rng.randint(2, 4))]
        namespace, items, table = types.SimpleNamespace(), [], {}
        everything = [*objects, namespace, items, table, collections.deque(arrays[:1])]
        everything += [Pair(rng.choice(arrays), rng.choice(objects)), objects[-1].bump]
        everything += [*arrays, 1, 2]
        for each in [*objects, namespace]:
            each.a = rng.choice(arrays)
            for name in "bcd":
                setattr(each, name, rng.choice(everything))
        items += rng.choices(everything, k=3)
        table.update((key, rng.choice(everything)) for key in "xyz")
        self.root, self.other = objects[0], rng.choice([*objects, namespace, items, table])
        self.module.update(G=rng.choice([*objects, table]), COUNT=0)
        self.kept = [*everything, wide]  # the caller has other references to all of it

    def paths(self):
        """Some source text for each value that a body could reach, with the value."""
        found = [("self", self.root), ("other", self.other), ("G", self.module["G"])]
        for text, value in found:  # it grows
            if text.count(".") + text.count("[") < 3:
                found += [(text + step, child) for step, child in children(value)]
                if type(value).__name__ == "Plain":
                    found.append((f"{text}.first", value.first))
        return found


def children(value):
    if isinstance(value, dict):
        return [(f"[{key!r}]", item) for key, item in value.items()]
    if isinstance(value, list | tuple | collections.deque):
        return [(f"[{index}]", item) for index, item in enumerate(value)]
    if isinstance(value, types.MethodType):
        return [(".__self__", value.__self__)]
    names = [name for name in "abcde" if hasattr(value, name)]
    return [(f".{name}", getattr(value, name)) for name in names]


def statement(rng, paths):
    """One line that is valid for the graph as it is now."""

    def pick(test):
        return rng.choice([text for text, value in paths if test(value)] or [None])

    def array():
        return pick(lambda value: isinstance(value, np.ndarray))

    def number():
        return rng.choice([f"int({array()}[{rng.randrange(SIZE)}]) % 5", "3", "COUNT"])

    def new_array():
        return rng.choice(
            [f"{array()} + {array()}", f"{array()}[::-1]", f"{array()}.copy()", "np.ones(6)"]
        )

    def value():
        anything = pick(lambda value: True)
        new = new_array()
        holders = [f"[{new}]", f"({anything}, {new})", f"{{'n': {new}}}", f"Record({new})"]
        holders.append(f"types.SimpleNamespace(a={new}, b={anything})")
        return rng.choice([anything, array(), new, new, f"{array()}.sum()", *holders])

    def owner():
        return pick(lambda value: hasattr(value, "a") and not isinstance(value, tuple))

    def of(cls):
        return pick(lambda value: isinstance(value, cls))

    first, second, items = owner(), owner(), of(list)
    lines = [
        f"{array()}[1:4] = {number()}",
        f"{array()}[...] += {array()}.copy()",
        f"{first}.a = {new_array()}",
        f"{first}.{rng.choice('bcde')} = {value()}",
        f"x, y = {first}, {second}; x.a, y.a = y.a, x.a",
        f"x, y = {first}, np.arange(6.0); x.a = y; x.e = y[::-1]",
        f"vars({of(types.SimpleNamespace)}).pop('e', 0)",
        f"{pick(lambda value: hasattr(value, 'bump'))}.bump({number()})",
        f"{of(types.MethodType)}(1)",
        f"{items}.append({value()})",
        f"{items}.reverse()",
        f"{of(collections.deque)}.appendleft({value()})",
        f"{of(dict)}[{rng.choice('xyw')!r}] = {value()}",
        f"{of(dict)}.pop('x', 0)",
        f"COUNT += ({pick(lambda value: True)} is {pick(lambda value: True)}) + count()",
    ]
    line = rng.choice([line for line in lines if "None" not in line])
    return line, value


def write_body(rng, scout):
    """Each line runs on `scout` as it is written, so that the next can be valid too."""
    lines = []
    scope = {"self": scout.root, "other": scout.other}
    for _ in range(rng.randint(1, 6)):
        line, _ = statement(rng, scout.paths())
        exec(f"global COUNT; {line}", scout.module, scope)
        lines.append(line)
    _, value = statement(rng, scout.paths())
    lines.append(f"return {rng.choice(['None', value(), f'{value()}, {value()}'])}")
    return "def body(self, other):\n    " + "\n    ".join(["global COUNT", *lines])


def describe(roots, identical):
    """Values, and which objects are one. Only under `identical` are arrays told apart by `id`."""
    numbers, arrays, found = {}, [], []
    pending = [(root, root is identical) for root in roots]
    for value, strict in pending:  # it grows
        if isinstance(value, np.ndarray):
            assert type(value) is np.ndarray
            found.append(value.tolist())
            if strict:
                found.append(numbers.setdefault(id(value), len(numbers)))
                arrays.append(value)
        elif isinstance(value, int | float | None):
            found.append((type(value), value))
        elif (id(value), strict) in numbers:
            found.append(numbers[id(value), strict] if strict else "again")
        else:
            if not isinstance(value, tuple | types.MethodType):
                numbers[id(value), strict] = len(numbers) if strict else 0
            found.append((type(value).__name__, [step for step, _ in children(value)]))
            pending += [(child, strict) for _, child in children(value)]
    arrays = list({id(array): array for array in arrays}.values())
    return found, [np.shares_memory(a, b) for a, b in itertools.combinations(arrays, 2)]


@pytest.mark.usefixtures("either")
@pytest.mark.parametrize("mode", ["plain", "signal", "stream", "resident"])
def test_random_bodies_agree_with_plain_python(mode):
    keywords = {"signal": {"signal": True}, "stream": {"stream": "s"}}.get(mode, {})
    for seed in range(60):
        rng = random.Random(f"{mode} {seed}")
        scout, plain, moved = worlds = World(seed), World(seed), World(seed)
        for world in worlds:
            exec("def count():\n    return COUNT % 3", world.module)
        sources = [write_body(rng, scout) for _ in range(3)]
        expected, results = [], []
        region = resident(inout=[moved.kept[-1], moved.root]) if mode == "resident" else None
        with region or contextlib.nullcontext():
            for source in sources:
                exec(source, plain.module), exec(source, moved.module)
                expected.append(plain.module["body"](plain.root, plain.other))
                results.append(offload(moved.module["body"], **keywords)(moved.root, moved.other))
            offload_wait()
        results = [each.result() for each in results] if keywords else results
        # In a region a returned array may be a copy, which later calls then leave as it was.
        if region:
            expected, results = expected[-1:], results[-1:]
        described = []
        for world, returned in ((plain, expected), (moved, results)):
            state = [world.kept, world.module["COUNT"], None if region else returned]
            described.append(describe([state, returned], identical=state))
        assert described[0] == described[1], "\n".join([f"seed {seed}", *sources])
