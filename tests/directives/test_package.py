"""The public names, what importing them costs, and what a type checker makes of them."""

import os
import subprocess
import sys

import pytest
from support import ROOT, run_python

import offload

pytestmark = pytest.mark.emulated

PROMISED = """
offload offload_transfer offload_wait signaled pragma resident Var ALLOC REUSE FREE RETAIN
register_type is_present present release device_view allocate buffer Buffer Signal array_module
device_number OffloadError ClauseError OverlapError NotPresentError SignalError CheckError
OutOfDeviceMemoryError DeviceUnavailableError DeviceFaultError Status pinned_empty managed_empty
host_access Pool stats piece devices init shutdown set_default_target
"""

# With --strict an ignore that hides nothing is an error, so each marks a mistake that is caught.
TYPED = """
from typing import assert_type

import numpy as np
import numpy.typing as npt

from offload import ALLOC, Buffer, Signal, Var, allocate, offload, offload_transfer

Array = npt.NDArray[np.float64]
a: Array = np.zeros(3)

@offload
def bare(a: Array, scale: float = 1.0) -> int:
    return 0

@offload(in_=["a", Var("a", ALLOC)], target=lambda a: 0)
def named(a: Array, *, label: str) -> list[str]:
    return [label]

@offload(in_="a", signal="tag")
def signalled(a: Array) -> float:
    return 0.0

@offload(stream=1)
def streamed(a: Array) -> None: ...

class Model:
    @offload(inout="self.u")
    def step(self, dt: float) -> int:
        return 0

    @offload(signal=True)
    def later(self) -> str:
        return ""

def plain(a: Array) -> bytes:
    return b""

assert_type(bare(a, scale=2), int)
assert_type(named(a, label="x"), list[str])
assert_type(signalled(a), Signal[float])
assert_type(signalled(a).result(), float)
assert_type(streamed(a), Signal[None])
assert_type(offload(plain, in_="a")(a), bytes)
assert_type(offload(plain, signal=0)(a), Signal[bytes])
assert_type(offload(signal=False)(plain)(a), bytes)
assert_type(bare.__name__, str)

assert_type(bare.options(target=1)(a), int)
assert_type(bare.options(signal=True)(a), Signal[int])
assert_type(bare.options(signal=a, wait="up")(a), Signal[int])
assert_type(bare.options(stream="s").options(detach=True)(a), Signal[int])
assert_type(signalled.options(signal="other")(a), Signal[float])
assert_type(signalled.options(signal=None)(a), float)

model = Model()
assert_type(model.step(0.1), int)
assert_type(Model.step(model, dt=0.1), int)
assert_type(model.step.options(signal=True)(0.1), Signal[int])
assert_type(model.later(), Signal[str])

assert_type(offload_transfer(in_=a), None)
assert_type(offload_transfer(in_=Var(a, ALLOC), signal="up"), Signal[None])
assert_type(offload_transfer(out=a, stream=2), Signal[None])
assert_type(allocate("x", 3)[1:], Buffer)

async def main() -> None:
    assert_type(await signalled(a), float)

bare("a")  # type: ignore[arg-type]
named(a)  # type: ignore[call-arg]
bare.options(signal=True)(a, scael=2)  # type: ignore[call-arg]
model.step("dt")  # type: ignore[arg-type]
bare.options(in_="a")  # type: ignore[call-overload]
offload(singal=True)  # type: ignore[call-overload]
offload_transfer(inn=a)  # type: ignore[call-overload]
"""


def test_the_public_names():
    assert set(PROMISED.split()) <= set(offload.__all__)
    for name in offload.__all__:
        assert getattr(offload, name).__doc__, name


def test_importing_loads_nothing_heavy_and_starts_nothing():
    done = run_python(
        """
        import sys, threading
        import numpy.typing, sortedcontainers, wrapt
        before = set(sys.modules)
        import offload
        offload.offload(in_="a : length(n)")(lambda a, n: None)
        added = {name.partition(".")[0] for name in set(sys.modules) - before}
        print(*sorted(added - sys.stdlib_module_names), threading.active_count())
        print(*(name for name in sys.modules if name.startswith("offload.backends.cuda")))
        """,
        OFFLOAD_BACKEND="auto",
    )
    assert done.stdout.split() == ["offload", "1"], done.stderr


def test_a_type_checker_sees_the_functions_own_types(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "user.py").write_text(TYPED)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "user.py"],
        cwd=tmp_path,
        env=os.environ | {"MYPYPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
