"""Runs in NumPy on the host a loop that cannot be compiled, and that goes element by element.

On a GPU each of its steps would be a kernel. Here its arrays come down once, and go back once. That
is right only if nothing can keep a host copy, or reach the device's array meanwhile. So the loop
may use an array only as `a[i, j]`, `len(a)` or `a.shape`, and may name nothing that could hold one.
"""

import ast
import builtins
import math
import random
from collections.abc import Mapping
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any, cast

import numpy as np

from offload.backends.target import CodeTarget, KernelTarget
from offload.compiler.frontends.python import source as sources
from offload.compiler.frontends.python.inputs import MISSING, find_global
from offload.compiler.frontends.python.liveness import names_assigned, names_read
from offload.compiler.frontends.python.source import FunctionSource
from offload.layout import Layout

_PLAIN = (bool, int, float, complex, str, range, type(None), np.number, np.bool_)
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_MODULES = (builtins, math, random, np, np.random)
_ESCAPES = (ast.Return, ast.Lambda, ast.FunctionDef, ast.ClassDef, ast.GeneratorExp, ast.Delete)
_ESCAPES += (ast.Import, ast.ImportFrom, ast.Global, ast.Nonlocal)  # type: ignore[assignment]
_BYTES_FOR_A_STEP = 1 << 18  # Moving this many takes about as long as one step on a GPU.
_UNKNOWN_STEPS = 100


class CrawlingLoop:
    """What the source says of a loop. `run` looks at the values."""

    def __init__(self, source: FunctionSource, loop: ast.For | ast.While) -> None:
        self._source, self._loop = source, loop
        self._assigned = names_assigned([loop])
        self._read = sorted(names_read(loop))
        nodes = list(ast.walk(loop))
        captured = {*source.code.co_cellvars, *source.code.co_freevars}
        self.is_possible = self._assigned <= source.locals - captured and not any(
            isinstance(each, _ESCAPES) for each in nodes
        )
        self._depth = sum(isinstance(each, ast.For | ast.While) for each in nodes)
        # How each variable is used: with so many indices, for its shape, to append, or otherwise.
        self._uses: dict[str, set[int | str]] = {}
        for parent in nodes:
            for child in ast.iter_child_nodes(parent):
                if isinstance(child, ast.Name):
                    self._uses.setdefault(child.id, set()).add(_use_of(child, parent))
        self._codes: dict[tuple[str, ...], CodeType] = {}

    def arrays_in(
        self, target: CodeTarget, local: Mapping[str, Any], module: dict[str, Any]
    ) -> dict[str, Any] | None:
        """The arrays to move, by name. None if the loop may not be moved, or would not gain."""
        found: dict[str, Any] = {}
        for name in self._read if self.is_possible else ():
            value, uses = self._value(name, local, module), self._uses.get(name, set())
            is_array = type(value) is target.array_type
            if is_array:
                if not uses <= {value.ndim, "shape"} or value.dtype.kind not in "biufc":
                    return None
                found[name] = value
            elif type(value) is list and uses == {"append"}:
                continue
            elif type(value) is not target.element_type and not _is_harmless(target, value, 0):
                return None
        if not any(self._uses[name] != {"shape"} for name in found):
            return None
        longest = max(max(each.shape, default=1) for each in found.values())
        steps = max(longest, _UNKNOWN_STEPS) ** min(self._depth, 2)
        return found if sum(x.nbytes for x in found.values()) < steps * _BYTES_FOR_A_STEP else None

    def _value(self, name: str, local: Mapping[str, Any], module: dict[str, Any]) -> Any:
        if name in self._source.locals or name in self._source.code.co_freevars:
            return local.get(name)
        try:
            return find_global(module, name)
        except KeyError:
            return None

    def run(
        self, target: CodeTarget, local: Mapping[str, Any], module: dict[str, Any]
    ) -> dict[str, Any] | None:
        """The variables that the loop has set, or None if it has to stay where it is."""
        arrays = self.arrays_in(target, local, module)
        if arrays is None:
            return None
        given = {name: local[name] for name in self._read if name in local}
        for name in [name for name in given if type(given[name]) is target.element_type]:
            given[name] = given[name].dtype.type(given[name].item())
        copies = _HostArrays(cast(KernelTarget, target), arrays)
        given |= copies.on_host
        try:
            final = FunctionType(self._code(tuple(given)), module)(*given.values())
        finally:
            copies.write_back()
        return {name: value for name, value in final.items() if name in self._assigned}

    def _code(self, parameters: tuple[str, ...]) -> CodeType:
        if parameters not in self._codes:
            own = self._source.code
            text = f"def loop({', '.join(parameters)}): return 'locals'.__call__()"
            tree = ast.parse(text)
            function = cast(ast.FunctionDef, tree.body[0])
            ast.increment_lineno(tree, self._loop.lineno - 1)
            function.body.insert(0, self._loop)
            code = next(sources.nested_codes(sources.compiled(tree, own.co_filename, 0)))
            constants = (locals if each == "locals" else each for each in code.co_consts)
            self._codes[parameters] = code.replace(co_consts=tuple(constants), co_name=own.co_name)
        return self._codes[parameters]


def _use_of(name: ast.Name, parent: ast.AST) -> int | str:
    if isinstance(parent, ast.Subscript) and parent.value is name:
        parts = parent.slice.elts if isinstance(parent.slice, ast.Tuple) else [parent.slice]
        is_whole = (
            isinstance(each, ast.Slice | ast.Starred)
            or (isinstance(each, ast.Constant) and type(each.value) is not int)
            for each in parts
        )
        return "other" if any(is_whole) else len(parts)
    if isinstance(parent, ast.Attribute):
        return {"shape": "shape", "size": "shape", "append": "append"}.get(parent.attr, "other")
    is_length = isinstance(parent, ast.Call) and getattr(parent.func, "id", "") == "len"
    return "shape" if is_length else "other"


def _is_harmless(target: CodeTarget, value: Any, depth: int) -> bool:
    """Whether a value is certain not to lead to an array."""
    value = target.original(value)
    kind = type(value)
    if issubclass(kind, (*_PLAIN, *_GENERATORS)) or kind is np.ufunc or value is MISSING:
        return True
    if kind is ModuleType:
        return value in _MODULES
    if kind is tuple:
        return all(type(each) in (int, float) for each in value)
    if kind is FunctionType and depth < 4 and not value.__closure__:
        code = sources.originals.get(value.__code__, value.__code__)
        if any(isinstance(each, CodeType) for each in code.co_consts) or value.__kwdefaults__:
            return False
        named = [_global_or_missing(value.__globals__, each) for each in code.co_names]
        return all(
            _is_harmless(target, x, depth + 1) for x in (*named, *(value.__defaults__ or ()))
        )
    owner = getattr(value, "__self__", None)
    if kind is BuiltinFunctionType or isinstance(owner, _GENERATORS):
        return isinstance(owner, (ModuleType, *_GENERATORS)) and value not in (globals, getattr)
    return kind is type and value.__module__ == "builtins" and value is not slice


def _global_or_missing(namespace: dict[str, Any], name: str) -> Any:
    try:
        return find_global(namespace, name)
    except KeyError:
        return MISSING


class _HostArrays:
    """Host copies of device arrays. Arrays that overlap on the device overlap here too."""

    def __init__(self, gpu: KernelTarget, arrays: dict[str, Any]) -> None:
        self._gpu = gpu
        self.on_host: dict[str, Any] = {}
        self._spans: list[tuple[int, Any, Any, list[Any]]] = []
        layouts = {
            name: Layout(gpu.address(x), x.shape, x.strides, x.dtype, gpu.is_writeable(x))
            for name, x in arrays.items()
        }
        pending = sorted(
            (name for name in arrays if layouts[name].size), key=lambda n: layouts[n].lo
        )
        while pending:
            names, low, high = [], layouts[pending[0]].lo, layouts[pending[0]].hi
            while pending and layouts[pending[0]].lo < high:
                high = max(high, layouts[pending[0]].hi)
                names.append(pending.pop(0))
            memory = np.empty(high - low, np.uint8)
            gpu.download(memory.ctypes.data, low, memory.size)
            for name in names:
                moved = layouts[name].moved(memory.ctypes.data - low)
                self.on_host[name] = moved.array(memory, layouts[name].writeable)
            self._spans.append((low, memory, memory.copy(), [arrays[name] for name in names]))

    def write_back(self) -> None:
        """Uploads what has changed."""
        for low, memory, before, arrays in self._spans:
            if not np.array_equal(memory, before):
                self._gpu.upload(low, memory.ctypes.data, memory.size)
                for each in arrays:
                    self._gpu.written(each)
