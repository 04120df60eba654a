"""Seeded random indexing, assignment, broadcasting and promotion, beside NumPy."""

import math
import random

import numpy as np
import pytest
from agreement import disagreement, run_text, unbound

pytestmark = pytest.mark.usefixtures("library")

CASES = 150  # for each seed


def numbered(shape, dtype, start=0):
    return (start + np.arange(math.prod(shape))).reshape(shape).astype(dtype)


class Maker:
    """Writes one program, and collects the arrays that it names."""

    def __init__(self, rng):
        self.rng, self.arrays = rng, {}
        self.has_mask = False  # then NumPy itself reads an overlapping value as it overwrites it

    def named(self, array):
        name = f"a{len(self.arrays)}"
        self.arrays[name] = array
        return name

    def spelled(self, array):
        """As a device array, a list, or a host array that no argument names."""
        way = self.rng.random()
        if way < 0.6 or not array.size:
            return self.named(array)
        text = repr(array.tolist())
        return text if way < 0.8 else f"host.array({text}, {array.dtype.str!r})"

    def shape(self, most=3):
        return tuple(self.rng.choice([1, 2, 3, 4, 5]) for _ in range(self.rng.randint(1, most)))

    def position(self, size):
        return (
            self.rng.randint(-size - 1, size)
            if self.rng.random() < 0.04
            else self.rng.randrange(-size, size)
        )

    def slice(self, size):
        ends = [self.rng.choice(["", self.rng.randint(-size - 1, size + 1)]) for _ in range(2)]
        return "{}:{}:{}".format(*ends, self.rng.choice(["", "", 2, -1, -2]))

    def index(self, shape):
        rng, items, axis = self.rng, [], 0
        common = rng.choice([(3,), (4,), (2, 3), (1,)])
        while axis < len(shape) and (not items or rng.random() < 0.8):
            size, kind = shape[axis], rng.choice("iissaaam.ne")
            width = 1
            if kind == "i":
                items.append(str(self.position(size)))
            elif kind == "e":
                items.append(self.named(np.array([self.position(size)])) + "[0]")
            elif kind == "s":
                items.append(self.slice(size))
            elif kind == "a":
                own = rng.choice([common, common, common[-1:], (*common[:-1], 1)])
                values = [self.position(size) for _ in range(math.prod(own))]
                items.append(self.spelled(np.array(values, rng.choice(["i8", "i4"])).reshape(own)))
            elif kind == "m":
                width = rng.randint(1, len(shape) - axis)
                own, self.has_mask = shape[axis : axis + width], True
                mask = np.array([rng.random() < 0.6 for _ in range(math.prod(own))])
                items.append(self.spelled(mask.reshape(own)))
            else:
                items.append("None" if kind == "n" or "..." in items else "...")
                width = 0 if items[-1] == "None" else rng.randint(0, len(shape) - axis)
            axis += width
        return ", ".join(items)

    def broadcastable(self, shape):
        own = shape[self.rng.randint(0, len(shape)) :]
        return tuple(1 if self.rng.random() < 0.2 else size for size in own)

    def indexing(self):
        rng = self.rng
        array = numbered(self.shape(), rng.choice(["f8", "i8"]))
        target = self.named(array)
        if rng.random() < 0.3:
            target, array = f"{target}.T", array.T
        place = f"{target}[{self.index(array.shape)}]"
        if rng.random() < 0.3:
            return f"x = {place}; {target}[...] += 1; x"  # a view changes, and a copy does not
        try:
            selected = np.shape(run_text(place, self.arrays | {"host": np}))
        except IndexError:
            selected = ()
        way = rng.random()
        if way < 0.15:
            value = rng.choice(["7", "2.5", "True"])
        elif way < 0.4 and math.prod(selected) <= array.size and not self.has_mask:
            value = f"a0.ravel()[::-1][:{math.prod(selected)}].reshape({selected})"  # it overlaps
        else:
            value = self.spelled(numbered(self.broadcastable(selected), array.dtype, 100))
        return f"{place} {rng.choice(['=', '=', '=', '+='])} {value}; a0"

    def operand(self, shape):
        rng = self.rng
        if rng.random() < 0.3:
            return rng.choice(
                ["2", "-3", "300", "1.5", "True", "np.float32(2)", "np.int8(3)", "2j"]
            )
        array = numbered(
            self.broadcastable(shape), rng.choice(["?", "u1", "i4", "i8", "f4", "f8"]), 1
        )
        return self.spelled(array) if array.ndim else self.named(array.reshape(1)) + "[0]"

    def arithmetic(self):
        rng, shape = self.rng, self.shape(2)
        left = self.named(numbered(shape, rng.choice(["u1", "i4", "f4", "f8"]), 1))
        right, symbol = self.operand(shape), rng.choice(["+", "-", "*", "/", "//", "%", "<", "&"])
        if symbol != "<" and rng.random() < 0.25:
            return f"{left} {symbol}= {right}; {left}"
        return f"{left} {symbol} {right}" if rng.random() < 0.6 else f"{right} {symbol} {left}"


def body_of(text):
    return lambda arrays: run_text(text, arrays | {"host": unbound("np")})


@pytest.mark.parametrize("kind", ["indexing", "arithmetic"])
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_agree_with_numpy(kind, seed):
    rng, found = random.Random(seed), []
    for _ in range(CASES):
        maker = Maker(rng)
        text = getattr(maker, kind)()
        if difference := disagreement(body_of(text), maker.arrays):
            found.append(
                (text, {n: (a.dtype.str, a.shape) for n, a in maker.arrays.items()}, difference)
            )
    assert not found, "\n".join(map(str, found))
