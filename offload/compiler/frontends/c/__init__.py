"""C source as the body of an offloaded function."""

from collections.abc import Callable
from typing import Any

from offload.compiler.frontends.c.function import CFunction, translate
from offload.compiler.frontends.c.refusal import Untranslatable

__all__ = ["Untranslatable", "c_function", "compile_all", "cuda_source", "host_loops", "verify"]


def c_function(source: str, name: str | None = None) -> Callable[..., Any]:
    """A C function, to call from an `@offload` body or to decorate as one.

    `source` is self-contained C with OpenMP pragmas, and `name` its entry, by default the last
    function. On a GPU its parallel loops become kernels; elsewhere the host's compiler builds it.
    Nothing is parsed or compiled until it is needed.

    Pass arrays for pointers and numbers for the rest. The call gives the function's own value, if
    it has one, then the final value of each reference parameter (`double &sum`).
    """
    return CFunction(source, name)


def verify(source: str, name: str | None = None) -> None:
    """Raises `Untranslatable` if `source` cannot become a kernel. Compiles nothing."""
    translate(source, name)


def compile_all(source: str, name: str | None = None) -> None:
    """Compiles `source` for the host and for a GPU, with no device, or raises `Untranslatable`."""
    from offload.compiler.frontends.c.nvrtc import compile_to_ptx

    translation = translate(source, name)
    translation.host()
    compile_to_ptx(translation.gpu.source, source)


def cuda_source(source: str, name: str | None = None) -> str:
    """The CUDA C++ that a GPU would be given for `source`."""
    return translate(source, name).gpu.source


def host_loops(source: str, name: str | None = None) -> list[str]:
    """A note on each OpenMP loop that a GPU cannot run, and that the host runs serially instead."""
    return list(translate(source, name).gpu.plan.notes)
