"""Serves the directives of a program that `offload cc` has built.

The program is native code, and this package runs inside its process:

    native/, include/    the C that is linked into the program, and the headers that it includes
    interface            the one structure through which the two sides call each other
    description          what the compiler wrote down about a directive, and its values in one call
    image                the program's device code and device globals, loaded once for each device
    mirrors              device memory as device code on the CPU sees it
    coprocessor          what one device keeps between directives
    extents, binding     a directive's clauses -> the runtime's operands, and its variables
    frames               the device's copies of those variables during one directive
    bodies, kernels      the two ways to run a region: as machine code, and as a C body
    issuing, prepared    a bound directive -> an operation of the runtime, or a replay
    preallocated         the steps of a directive whose region allocates its own data
    process              the devices, signals and streams, and the functions of offload.h
    program, messages    one program's calls, and its errors

Programs that have been built already call `connect` and `run_program` by name, so these two and
the formats in `interface`, `description` and `kernels` can only be added to.
"""

from offload.embedding.interface import run_program
from offload.embedding.program import connect

__all__ = ["connect", "run_program"]
