"""On the emulated device: finds a body that mixes host arrays with device arrays."""

import linecache
from collections.abc import Collection
from functools import partial
from types import FrameType
from typing import Any, cast

import numpy as np

from offload.backends.emulated.strict import DeviceArray, inside_body, uploading
from offload.backends.protocol import Backend, Work
from offload.errors import CheckError
from offload.layout import Array, Layout, layout_of
from offload.observers.naming import finding
from offload.runtime.rebind import Overlay
from offload.runtime.sites import Site, format_site
from offload.runtime.wants import describe

# CuPy's give a device array, whatever they are given.
_MAKERS = [
    *("array", "asarray", "asanyarray", "ascontiguousarray", "asfortranarray", "require"),
    *("empty", "full", "ones", "zeros", "empty_like", "full_like", "ones_like", "zeros_like"),
    *("arange", "eye", "identity", "linspace", "logspace"),
]
_numpy = Overlay(np)
vars(_numpy).update({name: uploading(getattr(np, name)) for name in _MAKERS})
_REPLACED = {id(np): _numpy} | {id(getattr(np, n)): getattr(_numpy, n) for n in _MAKERS}


class _StrictBackend:
    array_module = _numpy

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)

    def view(self, layout: Layout, owner: object) -> Any:
        return self._backend.view(layout, owner).view(DeviceArray)

    def translate(self, value: Any, attributes: Collection[str]) -> Any:
        value = self._backend.translate(value, attributes)
        return _REPLACED.get(id(value), value)


def strict(backend: Backend) -> Backend:
    """The same backend, whose arrays refuse host arrays."""
    return cast(Backend, _StrictBackend(backend))


def run(call: Site, body: Work) -> None:
    """Runs the body of the directive at `call`."""
    with inside_body(partial(_refusal, call)):
        body()


def _refusal(call: Site, host: Array, device: Array, frame: FrameType) -> CheckError:
    site = frame.f_code, frame.f_lasti
    text = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    names: dict[str, Any] = dict(frame.f_locals)
    for name, value in list(names.items()):
        attributes = getattr(value, "__dict__", {})
        names |= {f"{name}.{key}": item for key, item in attributes.items() if str(key) in text}

    def name_of(array: Array) -> str:
        arrays = ((name, x) for name, x in names.items() if isinstance(x, np.ndarray))
        found = (name for name, x in arrays if np.may_share_memory(x, array))
        return next(found, None) or describe(layout_of(array))

    return finding(
        f"the body called at {format_site(call)} mixes the host array {name_of(host)} with the "
        f"device array {name_of(device)}, at {format_site(site)}. A GPU would refuse that.",
        "Pass the host array as an argument, or copy it in the body with np.asarray().",
        call,
        site,
    )
