"""Regions that assign to the attributes of objects."""

import weakref
from dataclasses import dataclass

import numpy as np
import pytest
from compiler.comparing import assert_same, spying

from offload import offload

pytestmark = pytest.mark.filterwarnings("error:jit:RuntimeWarning")


class Wave:
    limit = 5

    def __init__(self):
        self.u, self.before = np.arange(9.0) ** 2, np.zeros(9)
        self.time, self.steps, self._scale = 0, 0, 1.0
        self.me = self

    @property
    def scale(self):
        return self._scale

    @scale.setter
    def scale(self, value):
        self._scale = value / 2
        self.steps += 100

    def tick(self):
        self.steps += 1
        if self.steps > self.limit:
            self.time += 0.25
            return 2
        return 1

    def step(self):
        after = 2 * self.u - self.before
        after[1:-1] += (self.u[2:] + self.u[:-2]) / 4
        self.before, self.u = self.u, after
        self.time += 0.5


def steps(wave, other):
    for _ in range(7):
        wave.step()


def swaps(wave, other):
    for _ in range(5):
        wave.before[1:] = wave.u[:-1] + 1
        wave.u, wave.before = wave.before, wave.u
    return wave.u


def sees_one_object_by_two_paths(wave, other):
    for n in range(4):
        wave.me.u = other.u * 2 + n
        other.steps += wave.steps + 1
    return wave.u is other.u


def keeps_the_order_of_evaluation(wave, other):
    total = 0
    for _ in range(9):
        total += wave.steps * wave.tick() + wave.steps
        wave.steps += wave.tick()
    return total


def uses_a_setter_and_shadows_the_class(wave, other):
    for n in range(3):
        wave.scale += n
        wave.limit -= 1
    return other.limit


def leaves_early(wave, other):
    while True:
        wave.step()
        if wave.u.max() > 900:
            wave.peak = wave.u.argmax()
            return wave.time
        wave.steps += 1


def sums_with_effects(wave, other):
    return sum(wave.tick() * wave.u[k] for k in range(9))


def assigns_on_one_path(wave, other):
    for n in range(9):
        if wave.u[n] > 10:
            wave.time = wave.u[n] * 2
        elif n:
            wave.steps = n


def state_of(wave):
    return [(name, value) for name, value in vars(wave).items() if name != "me"]


@pytest.mark.parametrize(
    "function",
    [
        *(steps, swaps, sees_one_object_by_two_paths, keeps_the_order_of_evaluation),
        *(uses_a_setter_and_shadows_the_class, leaves_early, sums_with_effects),
        assigns_on_one_path,
    ],
)
def test_a_loop_that_assigns_attributes_is_one_region(function):
    compiled = offload(jit=True)(function)
    for is_one_object in (False, True):
        ours, pythons = ([Wave()] * 2 if is_one_object else [Wave(), Wave()] for _ in range(2))
        with spying("run") as runs:
            assert_same(compiled(*ours), function(*pythons))
        assert_same([*map(state_of, ours)], [*map(state_of, pythons)])
        assert len(set(runs)) == len(runs) >= 1


def test_a_time_loop_of_methods_runs_as_kernels(gpu):
    ours, pythons = Wave(), Wave()
    with spying("run") as runs:
        offload(jit=True)(steps)(ours, None)
    steps(pythons, None)
    assert len(runs) == 1
    assert_same(state_of(ours), state_of(pythons))


def test_a_conditional_call_with_effects_is_left_to_python():
    def body(wave):
        for n in range(9):
            wave.u[n] = wave.tick() if wave.u[n] > 10 else 0

    ours, pythons = Wave(), Wave()
    offload(jit=True)(body)(ours)
    body(pythons)
    assert_same(state_of(ours), state_of(pythons))


class Slotted:
    __slots__ = ("steps", "u")


Slotted.count = Slotted.steps


def by_dict(wave, other):
    names = vars(wave)
    for _ in range(5):
        wave.steps += 1
        wave.u += names["steps"]


def by_proxy(wave, other):
    proxy = weakref.proxy(wave)
    for _ in range(5):
        wave.steps += 1
        wave.u += proxy.steps


def by_another_name(wave, other):
    other.steps = 0
    for _ in range(5):
        other.steps += 1
        wave.u += other.count


@pytest.mark.parametrize("function", [by_dict, by_proxy, by_another_name])
def test_an_assignment_is_seen_by_any_way_to_the_attribute(function):
    offload(jit=True)(function)(wave := Wave(), Slotted())
    assert wave.u[0] == 15


class Logged:
    def __init__(self):
        vars(self).update(x=np.ones(3), log=[])

    def __setattr__(self, name, value):
        self.log.append(name)
        vars(self)[name] = value


@dataclass(frozen=True)
class Fixed:
    x: np.ndarray


def doubles(owner):
    for _ in range(3):
        owner.x = owner.x * 2 + 1


def test_a_class_that_watches_assignments_sees_them_all():
    offload(jit=True)(doubles)(owner := Logged())
    assert owner.log == ["x"] * 3 and owner.x.tolist() == [15] * 3
    with pytest.raises(AttributeError):
        offload(jit=True)(doubles)(Fixed(np.ones(3)))
