"""Makes a function's code offer each of its statements to the compiler before it runs them.

The new code has the original's file and lines, and still holds every original statement. So
whatever is not compiled runs as it always did. A statement `y = a * x + b` becomes:

    if done is None and site.active:
        done = site.enter()
    if done is None:
        y = a * x + b
    else:
        if "y" in done:
            y = done.pop("y")
        if done["."] == position:
            done = None

A region may cover several statements, each of which then takes its variables from `done`. Inside a
statement that Python runs, larger expressions have sites of their own.

On a GPU each site is a pair, of which the second serves while a loop has migrated to the host. A
loop that Python runs there becomes:

    run = loop_site.begin(items)
    due = run.due
    try:
        for x in run.items:
            if not (due := due - 1):
                moved = run.look()
                (assign the variables in moved)
                due = run.due
            (the body)
    finally:
        if run.is_measured:
            moved = run.end()
            (assign the variables in moved)
"""

import __future__

import ast
import copy
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, cast
from weakref import WeakKeyDictionary

from offload.backends.body import active
from offload.backends.error_handling import originals
from offload.backends.target import KernelTarget
from offload.compiler.frontends.python import source as sources
from offload.compiler.frontends.python.liveness import names_assigned
from offload.compiler.frontends.python.loops import LoopSite
from offload.compiler.frontends.python.lowering import LAST
from offload.compiler.frontends.python.regions import RegionSite
from offload.compiler.frontends.python.session import Session
from offload.compiler.frontends.python.shortcuts import DirectLaunch, last_with_effect
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.frontends.python.statements import RESULT
from offload.compiler.ir import NotCompilable

_MOST_FUNCTIONS = 4096
_DEEPEST_LOOP = 4  # Each loop that may migrate takes two of the twenty blocks that Python can nest.
_OFFERED = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.For, ast.While, ast.If)
_OFFERED += (ast.Return, ast.Assert, ast.Pass)  # type: ignore[assignment]
_OPERATORS = (ast.BinOp, ast.UnaryOp, ast.Compare)
_OPERATIONS = (*_OPERATORS, ast.Call, ast.Subscript)
_WORK = (*_OPERATIONS, ast.AugAssign, ast.For, ast.While)
_LOOKED_INTO = (
    *_OPERATIONS,
    ast.Tuple,
    ast.List,
    ast.Attribute,
    ast.IfExp,
    ast.BoolOp,
    ast.keyword,
)


class Rewriter:
    """Gives the rewritten form of any code, as the runtime copies a body's functions."""

    def __init__(self, session: Session) -> None:
        self.session = session
        # The key has the id of the original, which the value keeps alive. Equal code does not
        # share its sites, because a notebook that runs a cell again would use up their variants.
        self._made: dict[tuple[int, bool], CodeType] = {}
        # For code that may be one region, this has its first site and where the region must end.
        self._entries: WeakKeyDictionary[CodeType, tuple[RegionSite, int]] = WeakKeyDictionary()

    def __call__(self, code: CodeType, needs_device: bool) -> CodeType:
        """The code itself, if it has nothing to compile or its source cannot be had."""
        code = originals.get(code, code)
        key = id(code), needs_device
        if (made := self._made.get(key)) is None:
            if len(self._made) > _MOST_FUNCTIONS:
                self._made.clear()
            made = self._made.setdefault(key, self._rewritten(code, needs_device))
        return made

    def shortcut(self, function: Any, views: Sequence[Any], positions: Sequence[int]) -> Any:
        """A `Shortcut` for a prepared call of a rewritten function, or None."""
        entry = self._entries.get(function.__code__) if type(function) is FunctionType else None
        if entry is None or not self.session.target.has_kernels:
            return None
        target = cast(KernelTarget, self.session.target)
        return DirectLaunch(function, *entry, target, views, positions).launch

    def _rewritten(self, code: CodeType, needs_device: bool) -> CodeType:
        try:
            source = sources.source_of(code)
            if isinstance(source.node, ast.Lambda):
                return code
            function = _FunctionRewriter(self.session, source, needs_device)
            made = function.compiled()
        except (NotCompilable, RecursionError) as error:
            self.session.unreadable(code, str(error))
            return code
        if not function.sites or made.co_freevars != code.co_freevars:
            return code
        # A nested function keeps its own name, and is rewritten like any other.
        nested = [each for each in code.co_consts if isinstance(each, CodeType)]

        def constant(value: Any) -> Any:
            if not isinstance(value, CodeType):
                return function.sites.get(value, value) if type(value) is str else value
            twins = [each for each in nested if _place(each) == _place(value)]
            is_twin = len(twins) == 1 and twins[0].co_freevars == value.co_freevars
            is_named = value.co_name.isidentifier()
            return self(twins[0], needs_device) if is_twin and is_named else value

        made = made.replace(
            co_consts=tuple(map(constant, made.co_consts)), co_qualname=code.co_qualname
        )
        originals[made] = code
        if function.entry and (last := last_with_effect(source.body)) is not None:
            self._entries[made] = function.entry, last
        return made


def _place(code: CodeType) -> tuple[str, int]:
    return code.co_name, code.co_firstlineno


def _placed(text: str, node: ast.stmt | ast.expr) -> list[ast.stmt]:
    """Statements that count as being on the first line of a node."""
    body = ast.parse(text).body
    for each in (inner for statement in body for inner in ast.walk(statement)):
        if "lineno" in each._attributes:
            vars(each).update(lineno=node.lineno, end_lineno=node.lineno)
            vars(each).update(col_offset=node.col_offset, end_col_offset=node.col_offset)
    return body


class _FunctionRewriter:
    """Builds a new tree, and leaves the original as it is."""

    def __init__(self, session: Session, source: FunctionSource, needs_device: bool) -> None:
        self._session, self._source = session, source
        # The key is the string that stands for the object in the tree.
        self.sites: dict[str, Any] = {}
        self.entry: RegionSite | None = None  # It is the site of the first statement, if any.
        self._blocks = 0
        self._migrates = session.target.has_kernels and not (needs_device or session.checks_races)
        self._runs: list[str] = []  # These are the variables for the enclosing loops' runs.

    def compiled(self) -> CodeType:
        code, node = self._source.code, copy.copy(self._source.node)
        assert isinstance(node, ast.FunctionDef)
        node.body = self._block(node.body)
        if self._migrates and self.sites:
            node.body[bool(ast.get_docstring(node)) : 0] = _placed(self._side(), node.body[0])
        # An enclosing function gives the free variables, so that the original's closure fits.
        (outer,) = _placed(f"def enclosing({', '.join(code.co_freevars)}): pass", node)
        assert isinstance(outer, ast.FunctionDef)
        own_name = [] if node.name in code.co_freevars else _placed(f"global {node.name}", node)
        outer.body = [*own_name, node]
        flags = code.co_flags & __future__.annotations.compiler_flag
        module = sources.compiled(ast.Module([outer], []), code.co_filename, flags)
        return next(
            each
            for each in sources.nested_codes(module)
            if _place(each) == _place(code) and each.co_qualname != "enclosing"
        )

    def _constant(self, value: Any) -> str:
        name = f"<offload site {len(self.sites)}>"
        self.sites[name] = value
        return repr(name)

    def _site(self, body: list[ast.stmt], first: int) -> str:
        site = RegionSite(self._session, self._source, body, first)
        source = self._source
        if body[0] is source.body[bool(ast.get_docstring(source.node))]:  # type: ignore[arg-type]
            self.entry = site
        if not self._migrates:
            return self._constant(site)
        on_host = RegionSite(self._session.on_host, self._source, body, first)
        return f"{self._constant((site, on_host))}[_offload_side]"

    def _side(self) -> str:
        return f"_offload_side = {self._constant(_Side())}.active.is_migrated"

    def _returned(self, value: str) -> str:
        for run in self._runs:
            value = f"{run}.returns({value})"
        return value

    def _block(self, body: list[ast.stmt]) -> list[ast.stmt]:
        self._blocks += 1
        done, made = f"_offload_done{self._blocks}", []
        position = 0
        while position < len(body):
            end = position
            while end < len(body) and _is_offered(body[end]):
                end += 1
            run = body[position:end]
            while run and not any(isinstance(each, _WORK) for each in ast.walk(run[-1])):
                run.pop()
            if run:
                made += _placed(f"{done} = None", run[0])
            for offset in range(len(run)):
                made += self._offer(done, run[offset:], position + offset)
            for each in body[position + len(run) : end + 1]:
                made += self._inside(each)
            position = end + 1
        return made

    def _offer(self, done: str, run: list[ast.stmt], position: int) -> list[ast.stmt]:
        node, site = run[0], self._site(run, position)
        lines = [f"if {done} is None and {site}.active: {done} = {site}.enter()"]
        lines.append(f"if {done} is None: pass\nelse:")
        for name in sorted(names_assigned([node]) & self._source.locals):
            lines.append(f"    if {name!r} in {done}: {name} = {done}.pop({name!r})")
        lines.append(f"    if {done}[{LAST!r}] == {position}:")
        if _has_return(node):
            value = self._returned(f"{done}.pop({RESULT!r})")
            lines.append(f"        if {RESULT!r} in {done}: return {value}")
        lines.append(f"        {done} = None")
        entry, choice = _placed("\n".join(lines), node)
        assert isinstance(choice, ast.If)
        choice.body = self._inside(node)
        return [entry, choice]

    def _inside(self, node: ast.stmt) -> list[ast.stmt]:
        """What stands for a statement that Python runs."""
        is_loop = isinstance(node, ast.For | ast.While)
        if is_loop and self._migrates and len(self._runs) < _DEEPEST_LOOP and _may_migrate(node):
            return self._migrating(node)
        made = self._with_sites(node)
        if isinstance(made, ast.Return) and made.value and self._runs:
            made.value = _around(self._returned("_"), made.value)
        return [made]

    def _migrating(self, node: Any) -> list[ast.stmt]:
        source, site = self._source, LoopSite(self._session, self._source, node)
        run, due = f"_offload_run{len(self._runs)}", f"_offload_due{len(self._runs)}"
        self._runs.append(run)
        loop: Any = self._with_sites(node)
        self._runs.pop()
        shared = sorted(site.named & {*source.code.co_cellvars, *source.code.co_freevars})
        cells = f"lambda: [{', '.join(shared)}]"
        taking = "; ".join([self._side(), f"{due} = {run}.due"])
        for name in sorted(site.variables):  # With no call among them, Ctrl-C cannot strike here.
            taking += f"\n    if {name!r} in _offload_moved: {name} = _offload_moved[{name!r}]"
        look = f"if not ({due} := {due} - 1):\n    _offload_moved = {run}.look({cells}); {taking}"
        loop.body[:0] = _placed(f"{look}\n    _offload_moved = None", node)
        end = f"if {run}.is_measured:\n    _offload_moved = {run}.end({cells}); {taking}"
        if _has_return(node):
            value = self._returned(f"_offload_moved.pop({RESULT!r})")
            end += f"\n    if {RESULT!r} in _offload_moved: return {value}"
        text = f"{run} = {self._constant(site)}.begin(); {due} = {run}.due\ntry: {run}.items"
        made: list[Any] = _placed(f"{text}\nfinally: {run} = None", node)
        if isinstance(node, ast.For):
            made[0].value.args, loop.iter = [loop.iter], made[-1].body[0].value
        made[-1].body = [loop]
        made[-1].finalbody[:0] = _placed(f"{end}\n    _offload_moved = None", node)
        return made

    def _with_sites(self, node: ast.stmt) -> ast.stmt:
        """A statement with sites in its blocks and in its expressions."""
        made: Any = copy.copy(node)
        if isinstance(node, ast.For | ast.While | ast.If | ast.With | ast.Try):
            for name in ("body", "orelse", "finalbody"):
                if getattr(node, name, None):
                    setattr(made, name, self._block(getattr(node, name)))
        if isinstance(node, ast.If | ast.While):
            made.test = self._expression(node.test)
        elif isinstance(node, ast.Assign | ast.AugAssign | ast.Return | ast.Expr) and node.value:
            # The statement's own site has tried the whole value, unless the target stopped it.
            targets = (
                node.targets if isinstance(node, ast.Assign) else [getattr(node, "target", None)]
            )
            is_new = not all(
                each is None or getattr(each, "id", "") in self._source.locals for each in targets
            )
            made.value = self._expression(node.value, is_new)
        return made  # type: ignore[no-any-return]

    def _expression(self, node: Any, has_site: bool = True) -> Any:
        if not isinstance(node, _LOOKED_INTO):
            return node
        inside = list(ast.walk(node))
        made = copy.copy(node)
        if any(isinstance(each, ast.Call | ast.MatMult) for each in inside) or not isinstance(
            node, _OPERATORS
        ):
            for name, child in ast.iter_fields(node):
                if isinstance(child, list):
                    setattr(made, name, [self._expression(each) for each in child])
                elif name not in ("func", "slice"):
                    setattr(made, name, self._expression(child))
        operations = sum(isinstance(each, (*_OPERATORS, ast.Call)) for each in inside)
        if not has_site or operations < 2 or not isinstance(node, _OPERATIONS):
            return made
        site = self._site([ast.copy_location(ast.Return(node), node)], 0)
        entered = f"{site}.active and (_offload_value := {site}.enter())"
        (statement,) = _placed(f"_offload_value.pop({RESULT!r}) if {entered} else 0", node)
        choice: Any = statement.value  # type: ignore[attr-defined]
        choice.orelse = made
        return choice


def _is_offered(node: ast.stmt) -> bool:
    """A docstring stays where it is, and so does a statement that declares something."""
    if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
        return False
    return isinstance(node, _OFFERED)


class _Side:
    """It holds the thread-local state, which a code object cannot take as a constant."""

    active = active


def _around(text: str, value: ast.expr) -> ast.expr:
    """Some nested calls, with `value` as the innermost argument."""
    outermost = inner = _placed(text, value)[0].value  # type: ignore[attr-defined]
    while isinstance(inner.args[0], ast.Call):
        inner = inner.args[0]
    inner.args[0] = value
    return outermost  # type: ignore[no-any-return]


def _has_return(node: ast.AST) -> bool:
    return any(isinstance(each, ast.Return) for each in ast.walk(node))


def _may_migrate(loop: ast.stmt) -> bool:
    """A returned value must reach the loop's end as it is, with no code run on its way there."""
    blocks = (ast.Try, ast.TryStar, ast.With, ast.Match)
    return not any(isinstance(each, blocks) and _has_return(each) for each in ast.walk(loop))
