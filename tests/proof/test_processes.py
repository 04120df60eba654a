"""Exit, fork and a real fault, each in a process of its own."""

import os

import pytest
from support import run_python


def test_exit_finishes_the_work_in_flight_and_prints_lost_failures(tmp_path):
    done = run_python(
        """
        import sys, threading, time
        import numpy as np
        from held import bump, explode
        from offload import offload

        a = np.memmap(sys.argv[1], np.uint8, "w+", shape=1 << 22)
        slow = offload(lambda pause, seconds: pause(seconds))
        slow.options(signal="slow", detach=True)(time.sleep, 0.2)
        for stream in range(12):  # ready all at once, so each would like a thread
            slow.options(wait="slow", stream=stream, signal="crowd")(time.sleep, 0.01)
        for stream in range(5):
            bump.options(wait="crowd", stream=stream)(a)
        explode.options(signal=True)(np.zeros(3))

        def refuse(thread):  # as Python 3.12 does once it has begun to exit
            raise RuntimeError("can't create new thread at interpreter shutdown")

        threading.Thread.start = refuse
        """,
        str(tmp_path / "a"),
    )
    assert done.returncode == 0, done.stderr
    assert set((tmp_path / "a").read_bytes()) == {5}, done.stderr
    assert done.stderr.count("Traceback") == done.stderr.count("Boom: in the body") == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_after_a_fork_the_emulated_device_works_and_cuda_says_why_not(backend):
    done = run_python(
        """
        import os, sys, threading
        import numpy as np
        import offload as ol
        from held import bump, total

        a, go = np.zeros(10), threading.Event()
        ol.offload_transfer(in_=ol.Var(a, ol.ALLOC))
        bump.options(signal=True)(a).wait()
        pending = ol.offload(lambda wait: wait()).options(signal=True, detach=True)(go.wait)
        if (child := os.fork()) == 0:
            for attempt in (pending.wait, lambda: total.options(signal=True)(a).result()):
                try:
                    print("child:", attempt())
                except ol.OffloadError as error:
                    print("child:", type(error).__name__, error)
            sys.exit(0)
        status = os.waitpid(child, 0)[1]
        go.set()
        print("parent:", status, pending.result(), total(a))
        """
    )
    inherited, own, parent = done.stdout.splitlines()
    assert "parent process" in inherited and parent == "parent: 0 True 10.0", done.stderr
    if backend == "cuda":
        assert "DeviceUnavailableError" in own and "spawn" in own
    else:
        assert own == "child: 10.0"


@pytest.mark.gpu
@pytest.mark.parametrize("signal", ["", "t"])
def test_an_illegal_address_is_a_lasting_fault_and_never_a_hang(signal):
    done = run_python(
        """
        import sys
        import cupy
        import numpy as np
        import offload as ol
        from held import bump

        kernel = cupy.RawKernel('extern "C" __global__ void k(int *p) { *p = 1; }', "k")

        @ol.offload(inout="a")
        def crash(a, launch):
            a += 1
            launch((1,), (1,), (np.uint64(8),))

        def first():
            crash.options(signal=sys.argv[1] or None)(a, kernel)
            bump.options(signal=True)(a)
            ol.offload_wait()

        def afresh():
            ol.shutdown()
            bump(np.zeros(3))

        a = np.zeros(1 << 24)
        for attempt in (first, lambda: bump(a), lambda: ol.allocate("b", 3), afresh):
            try:
                attempt()
            except ol.DeviceFaultError as error:
                print(error)
        """,
        signal,
    )
    assert done.stdout.count("ILLEGAL_ADDRESS") == 4, done.stdout + done.stderr
    assert done.returncode == 0, done.stderr
