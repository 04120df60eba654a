"""Random views of one array, against what NumPy does with the same elements."""

import itertools
import random

import numpy as np
import pytest
from numpy.testing import assert_array_equal as same

from offload import ALLOC, FREE, OverlapError, Var, offload, offload_transfer, present, stats

SHAPE = (3, 4, 6)
ROUNDS = 150


def numbered(dtype="f8"):
    return np.arange(np.prod(SHAPE)).reshape(SHAPE).astype(dtype)


def random_index(rng, shape):
    def item(count):
        if count and rng.random() < 0.15:
            return rng.randrange(count)
        bounds = [rng.choice([None, None, rng.randint(-count, count)]) for _ in range(2)]
        return slice(*bounds, rng.choice([1, 1, 1, 2, 3, -1, -2]))

    return (*map(item, shape), ...)


def random_view(rng):
    shape = rng.choice([SHAPE, (12, 6), (72,), (8, 9)])
    index, turned = random_index(rng, shape), rng.random() < 0.3
    return lambda a: a.reshape(shape)[index].T if turned else a.reshape(shape)[index]


def elements(view):
    return set(view(numbered()).ravel().tolist())


def write_each(*views):
    for number, view in enumerate(views):
        view *= 2
        view += number + 1


def test_operands_alias_as_on_the_host_or_are_refused():
    rng, outcomes = random.Random(1), set()
    for _ in range(4 * ROUNDS):
        views = [random_view(rng) for _ in range(rng.choice([2, 2, 3]))]
        sets = [elements(view) for view in views]
        conflict = any(
            x & y and not any(x | y <= z for z in sets) for x, y in itertools.combinations(sets, 2)
        )
        f = offload(inout=rng.choice([None, "views", "views : ALLOC"]))(write_each)
        a, expected = numbered(rng.choice(["f8", ">i4"])), numbered()
        if conflict:
            with pytest.raises(OverlapError):
                f(*(view(a) for view in views))
        else:
            f(*(view(a) for view in views))
            write_each(*(view(expected) for view in views))
        same(a, expected)
        outcomes.add(conflict)
    assert outcomes == {True, False}


def test_a_section_of_a_view_comes_back_and_nothing_else(moved):
    rng = random.Random(2)
    for _ in range(ROUNDS):
        view, a, expected = random_view(rng), numbered(rng.choice(["f8", ">i4"])), numbered()
        index = random_index(rng, view(a).shape)
        words = [f"{i.start}:{i.stop}:{i.step}" if type(i) is slice else str(i) for i in index[:-1]]
        section = f"[{', '.join(words).replace('None', '')}]" if words else ""
        flags = rng.choice(["", " : ALLOC"])
        offload(inout=f"x{section}{flags}")(lambda x: write_each(x))(view(a))
        write_each(view(expected)[index])
        same(a, expected)
        assert moved() == (view(a)[index].nbytes,) * 2


def test_into_between_any_two_views_of_one_shape():
    rng = random.Random(3)
    for _ in range(ROUNDS):
        view, device, expected = random_view(rng), numbered(), numbered()
        shape = view(device).shape
        source = np.array(-1.0 - view(expected), order=rng.choice("CF"))
        source = np.flip(source) if shape and rng.random() < 0.5 else source
        back = np.zeros((*shape, 2))[..., 1]
        offload_transfer(in_=Var(device, ALLOC))
        offload_transfer(in_=Var(source, into=view(device)))
        offload_transfer(out=Var(view(device), into=back))
        offload_transfer(out=Var(device, FREE))
        view(expected)[...] = source
        same(back, source)
        same(device, expected)
    assert present() == [] and stats().bytes_in_use == 0
