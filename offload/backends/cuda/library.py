"""What NumPy's and SciPy's modules and functions mean on a GPU: CuPy's of the same name."""

import importlib
import sys
from collections.abc import Collection
from types import ModuleType
from typing import Any

_SCIPY = "fft fftpack interpolate linalg ndimage signal sparse sparse.linalg special stats"
_PUBLIC = (
    *("numpy", "numpy.linalg", "numpy.fft", "numpy.random", "numpy.lib.stride_tricks"),
    *(f"scipy.{name}" for name in _SCIPY.split()),
)


def translate(value: Any, attributes: Collection[str]) -> Any:
    """CuPy's counterpart of `value`, or `value` itself where there is none."""
    if isinstance(value, ModuleType):
        return _module(value, frozenset(attributes))
    name = getattr(value, "__name__", "")
    for home in _PUBLIC:
        if home in sys.modules and vars(sys.modules[home]).get(name) is value:
            return getattr(_counterpart(home), name, value)
    return value


def _counterpart(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(
            "cupyx." + name if name.startswith("scipy") else "cupy" + name.removeprefix("numpy")
        )
    except ImportError:
        return None


def _module(host: ModuleType, attributes: frozenset[str]) -> ModuleType:
    """CuPy's module. If the code may use a name that it lacks, such as `errstate`, a blend."""
    device = _counterpart(host.__name__)
    if device is None:
        return host
    missing = {}
    for name in attributes:
        inner = f"{host.__name__}.{name}"
        # An imported submodule is not always in its parent's `vars`: CuPy 14's `sparse` is not.
        if inner in _PUBLIC and (found := _counterpart(inner)) is not None:
            found = _module(sys.modules[inner], attributes) if inner in sys.modules else found
            if found is not vars(device).get(name):
                missing[name] = found
        elif name in vars(host) and name not in vars(device):
            missing[name] = vars(host)[name]
    if not missing:
        return device
    blend = ModuleType(device.__name__)
    vars(blend).update(missing, __getattr__=lambda name: getattr(device, name))
    return blend
