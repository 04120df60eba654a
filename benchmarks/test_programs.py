"""Directives from a program that `offload cc` has built."""

import subprocess
import sys
from pathlib import Path

import pytest

from offload.cli import main

pytest.importorskip("tree_sitter_cpp")

# This is what any program must do before its first copy.
START_CUDA = """
import ctypes, time
start, cuda, context = time.perf_counter(), ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert not cuda.cuInit(0) and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
print(time.perf_counter() - start)
"""


def test_warm_directives_and_start_up_from_c(tmp_path, benchmark, report):
    source, program = Path(__file__).parent / "programs" / "latency.c", tmp_path / "latency"
    assert main(["cc", "-qopenmp", str(source), "-o", str(program)]) == 0
    printed = benchmark.pedantic(subprocess.check_output, [program], rounds=1, warmup_rounds=1)
    times = dict(line.split() for line in printed.decode().splitlines())
    cuda = float(subprocess.check_output([sys.executable, "-c", START_CUDA]))
    start_up = times.pop("start-up")
    report(", ".join(f"{name} {time} us" for name, time in times.items()) + " (bar 60 us)")
    report(f"start-up {start_up} s, CUDA's own {cuda:.2f} s (bar 1 s more)")
