"""Whose code a value belongs to: the user's, NumPy's and SciPy's, or a library's to leave alone."""

import sys
import sysconfig
from functools import lru_cache
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

TRANSLATED = frozenset({"numpy", "scipy"})
# These packages queue kernels on a current stream of their own.
LAUNCHERS = frozenset({"torch", "triton"})
FOREIGN = LAUNCHERS | {"numba", "jax"}
_OURS = frozenset({"offload", "cupy", "cupyx", "cupy_backends", "wrapt"})
_BENCH = "offload.bench"
_LARGE = """
    pytest _pytest hypothesis mock cuda jaxlib llvmlite tensorflow keras matplotlib mpl_toolkits
    seaborn plotly bokeh pyvista vtk vtkmodules mayavi pandas polars pyarrow xarray dask distributed
    joblib sklearn skimage statsmodels sympy mpmath networkx shapely astropy pint h5py netCDF4 zarr
    tables PIL imageio cv2 pygame tqdm progressbar rich loguru click typer yaml mpi4py petsc4py
    pyfftw numexpr IPython ipykernel ipywidgets traitlets PyQt5 PyQt6 PySide2 PySide6 wx requests
    psutil cffi sortedcontainers pydantic pydantic_core attr attrs typing_extensions six decorator
    packaging setuptools pkg_resources dill cloudpickle opt_einsum einops autograd toolz
"""
_LEFT_ALONE = frozenset(_LARGE.split())


@lru_cache(maxsize=1024)
def is_users(package: str) -> bool:
    """Whether code in this top-level package may be read and rebound."""
    if package in TRANSLATED or package in FOREIGN or package in _OURS:
        return False
    # A user's tables.py or wave.py hides the library or the standard module of that name.
    file = getattr(sys.modules.get(package), "__file__", None)
    if package in _LEFT_ALONE:
        return file is not None and "-packages" not in file and not file.endswith("__init__.py")
    if package == "__main__" or package not in sys.stdlib_module_names:
        return True
    standard = sysconfig.get_path("stdlib"), sys.base_prefix, sys.base_exec_prefix
    return isinstance(file, str) and not file.startswith(standard)


def is_users_class(cls: type) -> bool:
    """Whether `cls` was written in Python, by the user."""
    if cls.__flags__ & _IMMUTABLE or not cls.__flags__ & _HEAP:
        return False
    package = package_of_class(cls)
    # These are the modules that a class claims when `exec`, `type` or `make_dataclass` made it.
    if package in ("builtins", "types", "abc"):
        return getattr(sys.modules[package], cls.__name__, None) is not cls
    return is_users(package)


def package_of_class(cls: type) -> str:
    """The top-level package that defines a class."""
    return str(cls.__module__).partition(".")[0]


def package_of(value: Any) -> str:
    """The top-level package of a module, a function, a class, or else of the value's class."""
    cls = type(value)
    if cls is FunctionType:
        name = value.__globals__.get("__name__")
    elif issubclass(cls, ModuleType):
        name = vars(value).get("__name__")
    elif issubclass(cls, type):
        name = value.__module__
    elif cls is BuiltinFunctionType or cls is MethodType:
        owner = value.__self__
        name = value.__module__ if owner is None else package_of(owner)
    elif cls.__name__ in ("cython_function_or_method", "fused_cython_function"):
        name = value.__module__
    else:
        # The `__module__` of SciPy's SuperLU class may not name SciPy.
        name = "scipy" if cls.__name__ == "SuperLU" else cls.__module__
    # The benchmarks' bodies have to be treated as a user's are, or their times would mislead.
    return _BENCH if str(name).startswith(_BENCH) else str(name).partition(".")[0]


_IMMUTABLE, _HEAP = 1 << 8, 1 << 9  # These are bits of a class's `__flags__`.
