"""What the modules of NumPy and SciPy, and everything in them, mean in a body on a GPU."""

import enum
import functools
import importlib
import operator
import sys
from types import ModuleType
from typing import Any

import numpy as np

from offload.backends.cuda.arrays import random
from offload.backends.cuda.arrays.classes import Array
from offload.backends.cuda.arrays.compositions import joined_by_index
from offload.backends.cuda.arrays.fallback import Visit, result_makers
from offload.backends.cuda.arrays.routine import Routine, attempt, implementations
from offload.backends.cuda.arrays.run import on_host
from offload.backends.cuda.arrays.ufuncs import ufunc_for

_PACKAGES = ("numpy", "scipy")
# These classes are not translated, because they take no arrays, or because a wrapper could not do
# their job.
_AS_THEY_ARE = (BaseException, np.generic, np.dtype, enum.Enum, tuple, np.finfo, np.iinfo)
_AS_THEY_ARE += (np.errstate, np.ndindex, np.ndarray)  # type: ignore[assignment]
# SciPy's sparse factors, and its BLAS and LAPACK routines, take nothing but a NumPy array.
_COMPILED = frozenset({"SuperLU", "fortran"})
_INDEXED = (np.r_, np.c_, np.mgrid, np.ogrid)


class Namespace(ModuleType):
    """A module whose attributes are translated. Names that only CuPy's module has work too."""

    def __init__(self, host: ModuleType) -> None:
        package, dot, rest = host.__name__.partition(".")
        super().__init__({"numpy": "cupy", "scipy": "cupyx.scipy"}[package] + dot + rest)
        # A `__getattr__` in the class would slow down even the lookups that do not need it.
        vars(self).update(_host=host, __doc__=host.__doc__, __getattr__=self._find)

    @property
    def _offload_host(self) -> ModuleType:
        return vars(self)["_host"]  # type: ignore[no-any-return]

    def _find(self, name: str) -> Any:
        try:
            value = getattr(self._offload_host, name)
            if type(value) is float:  # It is not kept, because a program may change it.
                return value
            value = translate(value)
        except AttributeError as error:
            try:
                value = getattr(importlib.import_module(self.__name__), name)
            except (AttributeError, ImportError):
                raise error from None
        vars(self)[name] = value
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._offload_host, name, value)
        vars(self).pop(name, None)

    def __dir__(self) -> list[str]:
        return dir(self._offload_host)


class HostObject(Routine):
    """A class, or an object such as `scipy.stats.norm`, whose methods take device arrays too."""

    def __getattr__(self, name: str) -> Any:
        value = super().__getattr__(name)
        if name.startswith("_") or not callable(value):
            return value
        return Routine(value, f"{self._name}.{name}")

    def __instancecheck__(self, value: Any) -> bool:
        return isinstance(value, self._host) or isinstance(_counterpart(value), self._host)

    def __subclasscheck__(self, kind: Any) -> bool:
        return issubclass(kind._host if type(kind) is HostObject else kind, self._host)

    def __mro_entries__(self, bases: Any) -> tuple[type]:
        return (self._host,)

    def __or__(self, other: Any) -> Any:
        return self._host | other

    def __ror__(self, other: Any) -> Any:
        return other | self._host

    def __getitem__(self, key: Any) -> Any:
        if on_host() or isinstance(self._host, type):
            return self._host[key]
        return attempt(self._name, operator.getitem, joined_by_index, (self._host, key), {})


def _counterpart(value: Any) -> Any:
    """A host object of the type that `value` stands for, or None."""
    if hasattr(type(value), "_offload_model"):
        return value._offload_model()
    return getattr(value, "_offload_host", None) if type(value) is not Array else None


def translate(value: Any) -> Any:
    """What a module, a function, a class, a generator or a sparse matrix means in a body."""
    kind = type(value)
    if hasattr(kind, "_offload_host") or hasattr(kind, "_offload_down"):
        return value
    if kind is np.random.Generator or kind is np.random.RandomState:
        return random.on_device(value)
    if kind.__module__.startswith("cupyx.scipy.sparse."):
        return _scipy("sparse").adopt(value)
    if kind is np.vectorize or kind.__name__ == "CPUDispatcher":
        # CPUDispatcher is the class of Numba's compiled functions.
        return Routine(value, getattr(value, "__name__", "a vectorized function"))
    if kind is np.ufunc:
        if getattr(np, value.__name__, None) is not value and "scipy.special" in sys.modules:
            _scipy("functions").register("scipy.special")
        return ufunc_for(value)
    if any(value is each for each in _INDEXED):
        return HostObject(value, f"numpy's {kind.__name__}")
    owner = getattr(value, "__self__", None)
    if kind.__name__ in _COMPILED:
        return HostObject(value, getattr(value, "__name__", kind.__name__))
    if type(owner).__name__ in _COMPILED:
        return getattr(translate(owner), value.__name__)
    if type(owner) is np.random.Generator or type(owner) is np.random.RandomState:
        return getattr(random.on_device(owner), value.__name__)
    if type(owner) is np.ufunc and value.__name__ in vars(translate(owner)):
        return getattr(translate(owner), value.__name__)
    if not _is_shared(value):
        return value
    try:
        return _shared(value)
    except TypeError:  # The value cannot be hashed.
        return value


def _module_of(value: Any) -> str:
    name = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
    return name if isinstance(name, str) else type(value).__module__


def _is_shared(value: Any) -> bool:
    """Whether `value` is a module, function or class of NumPy or SciPy, not a user's object."""
    kind = type(value)
    if not (callable(value) or isinstance(value, ModuleType)):
        return False
    if _module_of(value).partition(".")[0] not in _PACKAGES:
        return False
    if isinstance(value, type):
        return value is np.ndarray or not issubclass(value, _AS_THEY_ARE)
    if kind.__module__.startswith("scipy.stats.") and kind.__name__.endswith("_gen"):
        return True  # The value is a distribution, such as `scipy.stats.norm`.
    return hasattr(value, "__name__") and isinstance(getattr(value, "__self__", np), ModuleType)


@functools.lru_cache(maxsize=8192)
def _shared(value: Any) -> Any:
    if isinstance(value, ModuleType):
        has_no_functions = value.__name__.startswith(("numpy.typing", "numpy.dtypes"))
        return value if has_no_functions else Namespace(value)
    if value is np.ndarray:
        return Array
    module = _module_of(value)
    if module.startswith("scipy"):
        _scipy("functions").register(module)
    public = ".".join(part for part in module.split(".") if not part.startswith("_"))
    name = f"{public}.{getattr(value, '__name__', None) or getattr(value, 'name', 'distribution')}"
    if isinstance(value, type) or not hasattr(value, "__name__"):
        return HostObject(value, name, implementations.get(value))
    return Routine(value, name, implementations.get(value))


def _scipy(name: str) -> Any:
    """Imports the module `scipy_<name>` on first use, as SciPy is optional and slow to import."""
    return importlib.import_module(f"{__package__}.scipy_{name}")


def _translated_result(value: Any, visit: Visit) -> Any:
    kind = type(value)
    if kind.__module__.startswith("scipy.sparse._"):
        return _scipy("sparse").matrix_up(value, visit)
    is_compiled = not _COMPILED.isdisjoint(
        (kind.__name__, type(getattr(value, "__self__", 0)).__name__)
    )
    if is_compiled or kind in (np.random.Generator, np.random.RandomState, np.vectorize):
        return translate(value)
    return None


result_makers.append(_translated_result)
