"""Small bodies that a latch can hold, for the tests of signals, memory and faults."""

import numpy as np

from offload import allocate, offload

N = 1000


class Boom(Exception):
    pass


@offload
def bump(a, gate=None):
    if gate is not None:
        gate.hold()
    a += 1


@offload(in_="a", out="b")
def double(a, b, gate=None):
    if gate is not None:
        gate.hold()
    np.add(a, a, out=b)


@offload
def total(a, gate=None):
    if gate is not None:
        gate.hold()
    return a.sum()


@offload
def explode(a, gate=None):
    if gate is not None:
        gate.hold()
    a += 1
    raise Boom("in the body")


@offload(inout="a : ALLOC")
def keep_and_explode(a):
    raise Boom("in the body")


def closed(latch):
    """A latch, once the kernels above are loaded and there is memory in the cache."""
    allocate("warm-up", 1 << 20, np.uint8).free()
    a = np.zeros(N)
    bump(a)
    double(a, np.empty(N))
    total(a)
    return latch()
