"""The other libraries, each used in the plain way that its own manual shows."""

import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from offload.layout import Array


class Rival(NamedTuple):
    """`up`, `fill` and `down` return once the data has arrived."""

    name: str
    # It copies to a new device array, and may return before that is filled.
    up: Callable[[Array], Any]
    # It copies to an existing device array if the library can, and gives the filled array.
    fill: Callable[[Any, Array], Any]
    # It copies into the host array if the library can, and gives the host's copy.
    down: Callable[[Any, Array], Any]
    add: Callable[[Any, Any], Any]
    hypot: Callable[[Any, Any], Any]


def cupy() -> Any:
    """The module."""
    return importlib.import_module("cupy")


def installed(names: list[str]) -> tuple[list[Rival], dict[str, str]]:
    """Those that work here, and for each of the others why not."""
    found, missing = [], {}
    for name in names:
        try:
            rival = MAKERS[name]()
            # This is not the jobs' dtype, so their first calls stay cold.
            one = rival.up(np.ones(1, "f4"))
            rival.down(rival.add(one, one), np.zeros(1, "f4"))
            found.append(rival)
        except Exception as error:  # The library is missing, built for the CPU only, or broken.
            missing[name] = f"{type(error).__name__}: {error}".splitlines()[0]
    return found, missing


def _cupy() -> Rival:
    xp = cupy()

    def fill(x: Any, a: Array) -> Any:
        x.set(a)
        xp.cuda.get_current_stream().synchronize()
        return x

    return Rival(
        "CuPy",
        xp.asarray,
        fill,
        lambda x, a: x.get(out=a),
        xp.add,
        lambda x, y: xp.sqrt(x * x + y * y),
    )


def _torch() -> Rival:
    torch = importlib.import_module("torch")
    return Rival(
        "PyTorch",
        lambda a: torch.from_numpy(a).cuda(),
        lambda x, a: x.copy_(torch.from_numpy(a)),
        lambda x, a: (torch.from_numpy(a).copy_(x), a)[1],
        torch.add,
        lambda x, y: torch.sqrt(x * x + y * y),
    )


def _jax() -> Rival:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = importlib.import_module("jax")
    jax.config.update("jax_enable_x64", True)
    gpu = jax.devices("gpu")[0]
    return Rival(
        "JAX",
        lambda a: jax.device_put(a, gpu),
        lambda x, a: jax.device_put(a, gpu).block_until_ready(),
        lambda x, a: np.asarray(x.copy()),  # JAX remembers an array's host copy, so use a new one
        jax.jit(lambda x, y: x + y),
        jax.jit(lambda x, y: jax.numpy.sqrt(x * x + y * y)),
    )


def _numba() -> Rival:
    cuda, math = importlib.import_module("numba.cuda"), importlib.import_module("math")
    importlib.import_module("numba").config.CUDA_LOW_OCCUPANCY_WARNINGS = False

    def elementwise(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        scalar = cuda.jit(device=True)(function)

        def kernel(x: Any, y: Any, z: Any) -> None:
            i = cuda.grid(1)
            if i < z.size:
                z[i] = scalar(x[i], y[i])

        compiled = cuda.jit(kernel)

        def launch(x: Any, y: Any) -> Any:
            z = cuda.device_array_like(x)
            compiled[-(-z.size // 256), 256](x, y, z)
            return z

        return launch

    return Rival(
        "Numba",
        cuda.to_device,
        lambda x, a: (x.copy_to_device(a), cuda.synchronize(), x)[2],
        lambda x, a: x.copy_to_host(a),
        elementwise(lambda x, y: x + y),
        elementwise(lambda x, y: math.sqrt(x * x + y * y)),
    )


MAKERS = {"cupy": _cupy, "torch": _torch, "jax": _jax, "numba": _numba}
