"""Random programs, compared with NumPy. `OFFLOAD_TEST_BATCHES=300` tries many more."""

import functools
import os

import pytest
from compiler import programs, simulated_gpu
from compiler.comparing import assert_agrees

from offload import offload

BATCHES = int(os.environ.get("OFFLOAD_TEST_BATCHES", 1))
WRITERS = [programs.array_program, programs.loop_program, programs.time_loop_program]
pytestmark = pytest.mark.filterwarnings("error:jit:RuntimeWarning")


def checks(write, seeds):
    """For each program, a function that compares it and says how many compiled regions ran."""
    for seed in seeds:
        print(f"seed {seed}", text := write(seed), sep="\n")
        function = programs.function_from(text)
        yield functools.partial(check, function, offload(jit=True)(function), seed)


def check(function, compiled, seed, variation):
    return assert_agrees(function, lambda: programs.inputs(seed, variation), compiled)


@pytest.mark.parametrize("batch", range(2 * BATCHES))
@pytest.mark.parametrize("write", WRITERS)
def test_other_sizes_and_shared_arguments(write, batch):
    found = checks(write, range(3 * batch, 3 * batch + 3))
    assert sum(each(variation) for each in found for variation in (0, 1 + batch % 2, 3)) >= 3


@pytest.mark.parametrize("batch", range(1000, 1000 + BATCHES))
@pytest.mark.parametrize("write", WRITERS)
def test_every_way_of_running_a_loop_on_a_gpu(gpu, write, batch):
    regions = 0
    with simulated_gpu.choosing():
        for each in checks(write, range(3 * batch, 3 * batch + 3)):
            for os.environ["WAY"] in ("0", "1", "2", "-1"):
                regions += each(0)
    assert regions >= 4
