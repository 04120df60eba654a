"""Random programs, compared with NumPy. `OFFLOAD_TEST_PROGRAMS=1000` tries that many of each."""

import os

import pytest
from compiler import programs, simulated_gpu
from compiler.comparing import assert_agrees

from offload import offload

COUNT = int(os.environ.get("OFFLOAD_TEST_PROGRAMS", 6))
WRITERS = [programs.array_program, programs.loop_program]
pytestmark = pytest.mark.filterwarnings("error:jit:RuntimeWarning")


@pytest.mark.parametrize("seed", range(COUNT))
@pytest.mark.parametrize("write", WRITERS)
def test_other_sizes_and_shared_arguments(write, seed):
    print(text := write(seed))
    function = programs.function_from(text)
    compiled = offload(jit=True)(function)
    assert assert_agrees(function, lambda: programs.inputs(seed), compiled)
    for variation in (1 + seed % 2, 3):
        assert_agrees(function, lambda: programs.inputs(seed, variation), compiled)  # noqa: B023


@pytest.mark.parametrize("seed", range(10_000, 10_000 + COUNT // 2))
@pytest.mark.parametrize("write", WRITERS)
def test_every_way_of_running_a_loop_on_a_gpu(gpu, write, seed):
    print(text := write(seed))
    function = programs.function_from(text)
    compiled = offload(jit=True)(function)
    with simulated_gpu.choosing():
        for os.environ["WAY"] in ("0", "1", "2", "-1"):
            assert assert_agrees(function, lambda: programs.inputs(seed), compiled)
