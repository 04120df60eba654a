"""Small directives that come again and again, each beside its peer."""

import numpy as np
import pytest

import offload as off
from offload import offload, offload_transfer, resident
from offload.bench.copies import numbers

cupy = pytest.importorskip("cupy")


@offload(in_="a, b", out="c")
def add(a, b, c):
    np.add(a, b, out=c)


def twenty(xp, a, b, c):
    xp.add(a, b, out=c)
    for _ in range(19):
        xp.add(c, b, out=c)


@offload(graph=True)
def replayed(a, b, c):
    twenty(np, a, b, c)


@pytest.fixture
def arrays():
    return np.ones(512), np.ones(512), np.zeros(512)


def beside(ours, theirs, peer="CuPy"):
    return f"{ours * 1e6:.1f} us, {peer} {theirs * 1e6:.1f} us"


def test_call_on_resident_arrays(arrays, in_turns, report):
    (a, b, c), (x, y, z) = arrays, map(cupy.asarray, arrays)
    stream = cupy.cuda.get_current_stream()

    def plain():
        cupy.add(x, y, out=z)
        stream.synchronize()

    with resident(in_=[a, b], out=c):
        ours, theirs = in_turns(lambda: add(a, b, c), plain, turns=25)
    assert (c == 2).all()
    report(f"{beside(ours, theirs)}: {ours / theirs:.2f}x its time (bar 1.3x)")


@pytest.mark.parametrize("jit", [False, True])
def test_twenty_kernels_replayed(jit, arrays, in_turns, report):
    (a, b, c), (x, y, z) = arrays, map(cupy.asarray, arrays)
    stream = cupy.cuda.get_current_stream()

    def plain():
        twenty(cupy, x, y, z)
        stream.synchronize()

    function = replayed.options(jit=jit)
    with resident(in_=[a, b], out=c):
        ours, theirs = in_turns(lambda: function(a, b, c), plain)
    assert (c == 21).all()
    report(f"{beside(ours, theirs)}: {theirs / ours:.1f}x faster (bar 6x)")


@pytest.mark.parametrize("kib", [4, 16, 64, 256, 1024])
@pytest.mark.parametrize("upward", [True, False], ids=["up", "down"])
def test_one_copy(kib, upward, in_turns, report):
    a, expected = numbers(kib << 10), numbers(kib << 10)
    x, stream = cupy.asarray(a), cupy.cuda.get_current_stream()

    def upload():
        x.set(a)
        stream.synchronize()

    with resident(nocopy=a) if upward else resident(in_=a):
        if upward:
            ours, theirs = in_turns(lambda: offload_transfer(in_=a), upload)
            a = off.device_view(a).read()
        else:
            ours, theirs = in_turns(lambda: offload_transfer(out=a), lambda: x.get(out=a))
            a[:] = 0
            offload_transfer(out=a)
    assert np.array_equal(a, expected)
    report(f"{beside(ours, theirs)}: {ours / theirs:.2f}x its time (bar 1.2x)")


def test_round_trip(arrays, in_turns, report):
    torch = pytest.importorskip("torch")
    (a, b, c), theirs = arrays, np.zeros(512)

    def plain():
        x, y = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
        torch.from_numpy(theirs).copy_(torch.add(x, y))

    times = in_turns(lambda: add(a, b, c), plain)
    assert (c == 2).all() and (theirs == 2).all()
    report(f"{beside(*times, 'PyTorch')}: {times[1] / times[0]:.2f}x faster (bar 1x)")
