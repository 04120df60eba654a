"""Triton reads a kernel's source and its module's globals, so the kernel lives here."""

import triton
import triton.language as tl


@triton.jit
def triton_increment(pointer, count):
    index = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(pointer + index, tl.load(pointer + index, index < count) + 1, index < count)
