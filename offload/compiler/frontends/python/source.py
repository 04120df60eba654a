"""Finds the syntax tree of a function, and makes sure that it is the code that is running."""

import __future__

import ast
import copy
import functools
import inspect
import linecache
import sys
import warnings
from collections.abc import Iterator
from types import CodeType

from offload.backends.error_handling import originals
from offload.compiler.frontends.python.liveness import (
    Liveness,
    names_assigned,
    names_defined,
    names_read,
)
from offload.compiler.ir import NotCompilable

Definition = ast.FunctionDef | ast.Lambda

_SUSPENDING = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_READING_FRAMES = frozenset({"locals", "eval", "exec", "_getframe", "currentframe", "breakpoint"})
# Given a string, these methods of numexpr and pandas look its names up in the caller's frame.
_READING_STRINGS = frozenset({"evaluate", "query"})

# Before Python 3.13 a frame keeps the dict of its variables, which would keep old arrays alive.
COPIES_LOCALS = sys.version_info < (3, 13)


class FunctionSource:
    """A function's tree, with its variables and their liveness."""

    def __init__(self, code: CodeType, node: Definition) -> None:
        self.code, self.node = code, node
        if isinstance(node, ast.Lambda):
            self.body: list[ast.stmt] = [ast.copy_location(ast.Return(node.body), node.body)]
        else:
            self.body = node.body
        self.locals = frozenset((*code.co_varnames, *code.co_cellvars)) - _only_in_comprehensions(
            node
        )
        self.liveness = Liveness(self.body)


def _only_in_comprehensions(function: Definition) -> frozenset[str]:
    """From Python 3.12 a function's code lists these names, though they are not its variables."""
    nodes = [*ast.walk(function)]
    targets = [each.target for each in nodes if isinstance(each, ast.comprehension)]
    if not targets:
        return frozenset()
    inner = {each for target in targets for each in ast.walk(target)}
    stores = (x for x in nodes if isinstance(x, ast.Name) and not isinstance(x.ctx, ast.Load))
    others = {each.id for each in stores if each not in inner}
    return names_assigned(targets) - others - names_defined(nodes)


def source_of(code: CodeType) -> FunctionSource:
    """Raises `NotCompilable` if the source is missing, has changed, or cannot be rewritten."""
    code = originals.get(code, code)
    found = _find(code, code.co_filename)
    if isinstance(found, str):
        raise NotCompilable(f"{code.co_name} {found}")
    return found


@functools.lru_cache(maxsize=512)
def source_of_sum(around: FunctionSource, node: ast.GeneratorExp | ast.ListComp) -> FunctionSource:
    """The loop that the sum of a comprehension stands for. Its variables are its own."""
    own = names_assigned(each.target for each in node.generators)
    if own & names_read(node.generators[0].iter) or names_assigned([node]) - own:
        raise NotCompilable("a comprehension hides or assigns a variable of its function")
    total, result = ast.Name(".total", ast.Store()), ast.Name(".total", ast.Load())
    step: ast.stmt = ast.Assign([total], ast.BinOp(result, ast.Add(), node.elt))
    for each in reversed(node.generators):
        for condition in reversed(each.ifs):
            step = ast.If(condition, [step], [])
        step = ast.For(each.target, each.iter, [step], [])
    made = copy.copy(around)
    made.body = [ast.Assign([total], ast.Constant(0)), step, ast.Return(result)]
    for statement in made.body:
        ast.fix_missing_locations(ast.copy_location(statement, node))
    made.locals, made.liveness = own | {total.id}, Liveness(made.body)
    return made


@functools.lru_cache(maxsize=2048)
def _find(code: CodeType, filename: str) -> FunctionSource | str:
    if code.co_flags & _SUSPENDING:
        return "is a generator or a coroutine"
    flags = code.co_flags & __future__.annotations.compiler_flag
    for _ in range(2):
        text = "".join(linecache.getlines(filename))
        if (node := _definition(code, text, flags)) is not None:
            return _obstacle(node) or FunctionSource(code, node)
        linecache.checkcache(filename)
    return "has no source, or its source has changed since it was loaded"


def _definition(code: CodeType, text: str, flags: int) -> Definition | None:
    try:
        tree, definitions = _parsed(text)
        nodes = definitions.get((code.co_name, code.co_firstlineno), [])
        if len(nodes) != 1:
            return None
        if code in _codes_in_file(text, flags):
            return nodes[0]
        # A notebook compiles each statement of a cell by itself, which gives other bytecode.
        around = [each for each in tree.body if (each.end_lineno or 0) >= code.co_firstlineno]
        return nodes[0] if code in _codes(ast.Module(around[:1], []), flags) else None
    except (SyntaxError, ValueError, RecursionError):
        return None


@functools.lru_cache(maxsize=32)
def _parsed(text: str) -> tuple[ast.Module, dict[tuple[str, int], list[Definition]]]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    definitions: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            definitions.setdefault(key_of(node), []).append(node)
    return tree, definitions


def key_of(node: Definition) -> tuple[str, int]:
    """The name and the first line that a definition's code object has."""
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(each.lineno for each in node.decorator_list)])


@functools.lru_cache(maxsize=32)
def _codes_in_file(text: str, flags: int) -> frozenset[CodeType]:
    return _codes(_parsed(text)[0], flags)


def _codes(tree: ast.Module, flags: int) -> frozenset[CodeType]:
    return frozenset(nested_codes(compiled(tree, "", flags)))


def compiled(tree: ast.Module, filename: str, flags: int) -> CodeType:
    """A module's code. Python gave its warnings for this source when it first compiled it."""
    with warnings.catch_warnings(action="ignore"):
        code: CodeType = compile(tree, filename, "exec", flags, dont_inherit=True)
    return code


def nested_codes(code: CodeType) -> Iterator[CodeType]:
    """Every code object inside one."""
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from nested_codes(each)


def _obstacle(node: Definition) -> str:
    for each in ast.walk(node):
        name = getattr(each, "id", None) or getattr(each, "attr", "")
        if name in _READING_FRAMES:
            return f"may read its own variables through {name}"
        if name.startswith("__") and not name.endswith("__"):
            return f"uses the private name {name}"
        if isinstance(each, ast.Call):
            callee = getattr(each.func, "id", None) or getattr(each.func, "attr", "")
            given = each.args[0] if each.args else None
            has_text = isinstance(given, ast.Constant | ast.JoinedStr)
            if (callee in _READING_STRINGS and has_text) or (
                callee in ("vars", "dir") and not given
            ):
                return f"may read its own variables through {callee}"
    return ""
