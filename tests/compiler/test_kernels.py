"""What becomes a kernel, and that it is right. With no GPU, kernels run on a simulated one."""

import os

import numpy as np
import pytest
from compiler import simulated_gpu
from compiler.comparing import assert_agrees, spying

from offload import offload, offload_wait, prange, resident
from offload.compiler.ir import walk
from offload.compiler.schedule import Cheapest, Launch

pytestmark = pytest.mark.filterwarnings("error:jit:RuntimeWarning")


def drawn(*shape):
    return np.random.default_rng(0).integers(-8, 9, shape) / 4


def forms_of(function, make_args):
    """What the driver does for each statement of the one region, with its first way of several."""
    with spying("__init__") as builds:
        assert assert_agrees(function, make_args) == 1
    firsts = (x.options[0][0] if isinstance(x, Cheapest) else x for x in builds[0].plan.body)
    return [each.form for each in firsts if isinstance(each, Launch)]


def softens(x):
    shifted = x - x.max(axis=1, keepdims=True)
    weights = np.where(shifted > -2, shifted + 2, 0)
    return weights / weights.sum(axis=1, keepdims=True)


def multiplies(a, b, c):
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            for k in range(a.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def sweeps(a):
    for j in range(1, a.shape[1]):
        a[:, j] += 0.5 * a[:, j - 1]


def sums(a):
    total, largest = 0, -np.inf
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            total += a[i, j] * j
            largest = max(largest, a[i, j])
    return total, largest


def mirrors(a, flat, n):
    for i in range(n):
        a[i:, i] = a[i, i:] = flat[: n - i] * 2
        for j in range(n):
            flat[n + i * n + j] = i - j


def counts(k, histogram):
    for i in range(len(k)):
        histogram[k[i]] += 1


def attracts(x, force):
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            pull = (x[j] - x[i]) * np.sign(np.sum(x[j] - x[i]))
            force[i] += pull
            force[j] -= pull


def promises(a, k):
    for i in prange(len(k)):
        a[k[i]] = i


ONE_KERNEL = {
    softens: lambda: (drawn(7, 70),),
    multiplies: lambda: (drawn(3, 80), drawn(80, 5), drawn(3, 5)),
    sweeps: lambda: (drawn(40, 9),),
    sums: lambda: (drawn(50, 60),),
    counts: lambda: (np.arange(700) % 7 - 3, np.zeros(7, int)),
    attracts: lambda: (drawn(40, 3), np.zeros((40, 3))),
    promises: lambda: (drawn(9), np.arange(9)[::-1].copy()),
}


@pytest.mark.parametrize("function", ONE_KERNEL)
def test_it_is_one_parallel_kernel(gpu, function):
    assert forms_of(function, ONE_KERNEL[function]) == ["parallel"]


def test_triangles_and_flat_indices_are_proved_independent(gpu):
    assert forms_of(mirrors, lambda: (drawn(6, 6), drawn(42), 6)) == ["parallel"]


def relaxes(u, f):
    change, steps = 1.0, 0
    while change > 0.3 and steps < 20:
        old = u.copy()
        u[1:-1] = (old[2:] + old[:-2] + f[1:-1]) // 4
        u[0] = u[1]
        change = np.abs(u - old).max()
        steps += 1
    return steps, change


def eliminates(a):
    for k in range(len(a) - 1):
        a[k, k] = 2
        for i in range(k + 1, len(a)):
            a[i, k:] -= a[k, k:] * np.sign(a[i, k:] @ a[k, k:])


@pytest.mark.parametrize(
    ("function", "make_args"),
    [(relaxes, lambda: (drawn(1500), drawn(1500))), (eliminates, lambda: (drawn(9, 9),))],
)
def test_an_ordered_loop_runs_in_a_kernel_by_launches_or_on_the_host(gpu, function, make_args):
    compiled = offload(jit=True)(function)
    with simulated_gpu.choosing(), spying("__init__") as builds:
        for os.environ["WAY"] in "012":
            assert assert_agrees(function, make_args, compiled) == 1
    (build,) = builds
    choice = next(each for each in walk(build.plan.body) if isinstance(each, Cheapest))
    assert len(choice.options) == 3


def test_blocks_meet_in_a_time_loop(gpu):
    def diffuses(u, v, steps):
        for _ in range(steps):
            v[1:-1] = (u[2:] + u[:-2]) // 2 + np.sqrt(np.square(u[1:-1]) ** 1.0)
            u[1:-1] = v[1:-1] - v.sum() // 4096

    with simulated_gpu.choosing():
        assert assert_agrees(diffuses, lambda: (drawn(40_000), drawn(40_000), 2)) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("options", [{"graph": True}, {"signal": True}])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_kernel_whose_blocks_meet_can_be_replayed_or_signalled(options):
    def rotates(u, v, k):
        for _ in range(30):
            v[:] = u[k] + 1
            u[:] = v - v.max()

    u, v, k = drawn(200_000), drawn(200_000), np.roll(np.arange(200_000), 5000)
    expected, compiled = u.copy(), offload(jit=True, **options)(rotates)
    with simulated_gpu.choosing(), resident(inout=u, in_=[v, k]):
        for _ in range(3):
            compiled(u, v, k)
            rotates(expected, v.copy(), k)
        offload_wait()
    assert np.array_equal(u, expected)


@pytest.mark.emulated
def test_a_body_that_may_not_wait_reports_a_fault_later(gpu):
    @offload(jit=True)
    def gathers(a, k):
        for i in range(1, len(a)):
            a[i] = a[k[i]] + a[i - 1]

    gpu.waits = False
    gathers(drawn(3), np.array([0, 1, 7]))
    assert gpu.downloads == 0 and [type(each) for each in gpu.late] == [IndexError]
