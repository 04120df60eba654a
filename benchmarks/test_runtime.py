import os
import threading
import time

import numpy as np
import pytest

import offload as off
from offload import offload, offload_transfer, resident
from offload.bench import copies, rivals
from offload.bench.copies import numbers

cupy = pytest.importorskip("cupy")
GIB = 1 << 30


@pytest.fixture(scope="module")
def big():
    return numbers(GIB)


def rate(seconds):
    return f"{GIB / seconds / 1e9:.1f} GB/s"


def sync():
    cupy.cuda.get_current_stream().synchronize()


def test_upload(big, timed, baseline, report):
    x = cupy.empty_like(big)
    with resident(nocopy=big):
        ours = timed(lambda: offload_transfer(in_=big))
        theirs = baseline(lambda: (x.set(big), sync()))
        assert cupy.array_equal(cupy.asarray(off.device_view(big)), x)
    report(f"{rate(ours)}, CuPy {rate(theirs)}: {theirs / ours:.1f}x (bar 4x)")


def test_download(big, timed, baseline, report):
    x, back = cupy.asarray(big), np.zeros_like(big)
    ours = timed(lambda: offload_transfer(out=off.Var(x, into=back)))
    assert np.array_equal(back, big)
    theirs = baseline(lambda: x.get(out=back))
    report(f"{rate(ours)}, CuPy {rate(theirs)}: {theirs / ours:.1f}x (bar 3x)")


def test_upload_beside_a_python_loop(big, timed, baseline, report):
    def busy():
        signal = offload_transfer(in_=big, signal=True)
        while not signal.done():
            sum(i * i for i in range(2000))

    with resident(nocopy=big):
        beside = timed(busy)
        idle = baseline(lambda: offload_transfer(in_=big, signal=True).wait(), rounds=7)
    assert off.stats().bytes_to_device == 16 * GIB
    report(f"{rate(beside)}, idle {rate(idle)}: {idle / beside:.0%} (bar 80%)")


def test_signalled_upload_holds_the_caller(big, timed, baseline, report):
    x, stream = cupy.empty_like(big), cupy.cuda.Stream(non_blocking=True)
    with resident(nocopy=big):
        ours = timed(lambda: offload_transfer(in_=big, signal=True), setup=off.offload_wait)
        off.offload_wait()
    assert off.stats().bytes_to_device == 8 * GIB
    theirs = baseline(lambda: x.set(big, stream))
    stream.synchronize()
    report(f"{ours * 1e3:.2f} ms (bar 0.4 ms), CuPy {theirs * 1e3:.0f} ms")


def test_signalled_allocation_holds_the_caller(timed, baseline, report):
    def start_cold():
        off.offload_wait()
        if off.is_present("big"):
            off.release("big")
        off.trim()

    ours = timed(lambda: off.allocate("big", GIB, signal=True), setup=start_cold)
    off.offload_wait()
    assert off.stats().driver_allocations == 8
    held = []
    theirs = baseline(lambda: held.append(cupy.cuda.Memory(8 * GIB)), warm_up=0)
    report(f"{ours * 1e3:.3f} ms (bar 0.15 ms), cudaMalloc {theirs * 1e3:.2f} ms")


def test_two_in_one_out(big, timed, baseline, report):
    @offload(in_="a, b", out="c")
    def hypot(a, b, c):
        c[:] = np.sqrt(a * a + b * b)

    def plain():
        x, y = cupy.asarray(big), cupy.asarray(other)
        cupy.sqrt(x * x + y * y).get(out=expected)

    other, result, expected = big + 1, np.zeros_like(big), np.zeros_like(big)
    ours, theirs = timed(lambda: hypot(big, other, result), rounds=5), baseline(plain)
    assert np.array_equal(result, expected)
    report(f"{ours * 1e3:.0f} ms, CuPy {theirs * 1e3:.0f} ms: {theirs / ours:.1f}x (bar 3x)")


def test_host_memory_while_moving_8_gib(timed, report):
    def resident_bytes():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def watch():
        while not finished.is_set():
            samples.append(resident_bytes())
            time.sleep(0.002)

    @offload(inout="a")
    def increment(a):
        a += 1

    increment(np.ones(1))
    off.shutdown()  # so that the staging buffers count
    a, finished = np.ones(GIB), threading.Event()
    samples = [resident_bytes()]
    watcher = threading.Thread(target=watch)
    watcher.start()
    timed(lambda: increment(a), rounds=1, warm_up=0)
    finished.set()
    watcher.join()
    assert a.min() == a.max() == 2
    report(f"{(max(samples) - samples[0]) >> 20} MiB more (bar 512 MiB)")


def test_split_beside_expert_cupy(in_turns, report):
    job = copies.pipeline(GIB, rivals.installed(["cupy"])[0])
    ways = {way.name: way for way in job.ways}
    ours, expert = ways["offload"], ways["expert CuPy"]
    times = in_turns(ours.run, expert.run, turns=3, calls=3)
    assert np.array_equal(ours.result(), job.expected)
    assert np.array_equal(expert.result(), job.expected)
    report(
        f"{times[0] * 1e3:.1f} ms, expert CuPy {times[1] * 1e3:.1f} ms: "
        f"{times[0] / times[1]:.2f}x its time (bar 1.15x)"
    )
