"""Turns a C or C++ region into self-contained source for `c_function`, and says where it runs.

The region becomes a function whose parameters are the outer variables that it uses. What it needs
is copied in before it. Calls of one body may overlap, so the body has no globals: a function that
uses one takes it as an extra parameter, and so do that function's callers. Apart from such edits
the text is copied unchanged, and the C front end decides what can be made of it.
"""

import functools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.macros import NAME
from offload.compiler.frontends.c.reading.preprocess import Setup
from offload.compiler.frontends.c.reading.tree import SyntaxNode
from offload.compiler.frontends.c.refusal import Untranslatable
from offload.compiler.frontends.c.review import Review
from offload.porting.reading.c_place import CPlace, CVariable, own_sizes, spell
from offload.porting.reading.directives import LegacyDirective, device_side
from offload.porting.reading.model import Obstacle
from offload.porting.reading.project import Project
from offload.porting.regions.excerpts import Edit, SourceRow, excerpt, indented, rows_of
from offload.porting.regions.gathering import Finder, Gathering, Passage, plain_base
from offload.porting.regions.instances import MOST_INSTANCES, Bindings, instances

DEVICE_MACRO = "__MIC__"
_WIDTH = 96
_OVERLOADED = {"abs", *library.MATHEMATICS}

Finding = tuple[str, str, int]  # This is a reason, its detail and a line of a body's source.


@dataclass(frozen=True)
class CBody:
    """A region as a C body. With no `obstacles` and no `kernels`, all of it runs on the host."""

    source: str
    obstacles: list[Obstacle]
    kernels: int  # How many loops, teams and library calls may run on a GPU.
    on_host: list[Obstacle]  # What stays on the host that should not, and why.
    is_conditional: bool  # Each kernel depends on a test that is made when it is launched.


def on_device(project: Project, directive: LegacyDirective) -> LegacyDirective:
    """The directive as the compiler saw it when it built for the coprocessor."""
    place = directive.place
    if not isinstance(place, CPlace) or not place.unit.tests(DEVICE_MACRO):
        return directive
    setup = Setup((*directive.setup.defines, DEVICE_MACRO), directive.setup.arms)
    other = project.place_under(directive, setup)
    return replace(directive, place=other) if other else directive


def extract(project: Project, directive: LegacyDirective) -> list["Extraction"]:
    """The directive's region, once for each instance of its template. It must have a body."""
    place = directive.place
    assert isinstance(place, CPlace)
    setup = Setup((*directive.setup.defines, DEVICE_MACRO))
    find = functools.partial(project.functions, origin=directive.file, setup=setup)
    named = (place.variable(ref.root) for c in directive.clauses for ref in (c.ref, device_side(c)))
    return extractions(
        place, find, [each.name for each in named if each and each.shape != "scalar"]
    )


def extractions(place: CPlace, find: Finder, moved: Collection[str]) -> list["Extraction"]:
    """As `extract`. `find` gives a function's definitions in other files."""
    found = instances(place.unit, place.function)
    if 0 < len(found) <= MOST_INSTANCES:
        return [Extraction(place, bindings, find, moved) for bindings in found]
    assert place.function
    name = place.function.name
    guess = {each.name: "double" if each.is_type else "1" for each in place.function.template}
    extraction = Extraction(place, guess, find, moved)
    detail = (
        f"{name} is a template, and between 1 and {MOST_INSTANCES} instances of it, such as "
        f"{name}<double>, must be named in its file"
    )
    extraction.obstacles.insert(
        0, Obstacle("C++ template", detail, *place.unit.origin(place.start))
    )
    return [extraction]


class Extraction:
    """One region, for one instance of its template.

    `variables` has its outer variables and the globals of its callees. The region's own text names
    those in `direct`, and its callees those in `indirect`. Those in `written` may be assigned, and
    the pointers in `rebound` may be given something other than new memory.
    """

    def __init__(self, place: CPlace, bindings: Bindings, find: Finder, moved: Collection[str]):
        self._place, self._found = place, Gathering(place, bindings, find, moved)
        found = self._found
        self.instance = ", ".join(bindings.values())
        self.obstacles, self.written, self.rebound = found.obstacles, found.written, found.rebound
        self.direct = set(found.region.variables)
        self._globals = self._globals_of_callees()
        self.indirect = {name for each in self._globals.values() for name in each}
        self.variables = dict(found.region.variables)
        for passage in (found.region, *self._callees()):
            self._pass_globals(passage)

    def _callees(self) -> Iterator[Passage]:
        return (each for overloads in self._found.callees.values() for each in overloads)

    def _globals_of_callees(self) -> dict[str, dict[str, CVariable]]:
        """The globals that each function needs, for itself or for those that it calls."""
        needs = {
            name: {key: v for each in overloads for key, v in each.variables.items()}
            for name, overloads in self._found.callees.items()
        }
        is_growing = True
        while is_growing:
            before = sum(map(len, needs.values()))
            for name, overloads in reversed(self._found.callees.items()):
                for _, callee in (call for each in overloads for call in each.calls):
                    needs[name] = needs[name] | {
                        k: v for k, v in needs[callee].items() if k not in needs[name]
                    }
            is_growing = sum(map(len, needs.values())) > before
        return needs

    def _pass_globals(self, passage: Passage) -> None:
        declared = self._declared_in(passage)
        for call, callee in passage.calls:
            for name, variable in self._globals[callee].items():
                other = self.variables.setdefault(name, variable)
                is_private = "static" in variable.symbol.words | other.symbol.words
                is_another = other.symbol is not variable.symbol and (
                    is_private or other.symbol.function
                )
                if name in declared or is_another:
                    detail = f"{callee} uses the global {name}, and another variable has that name"
                    self._found.refuse(passage.unit, call, "name clash", detail)
            if self._globals[callee]:
                passage.edits.append(_prepended(call["arguments"], self._globals[callee]))

    @staticmethod
    def _declared_in(passage: Passage) -> set[str]:
        declared = passage.unit.names.declared
        return {each.text for each in passage.node.walk("identifier") if each in declared}

    def body(
        self,
        passed: Sequence[str],
        results: Collection[str],
        loaded: Collection[str] = (),
        stored: Collection[str] = (),
    ) -> CBody:
        """The region as a function whose parameters are the `passed` variables.

        The scalars in `results` are passed by reference, and the variables that are not passed
        become locals. Each variable in `loaded` or `stored` adds a last parameter, in name order.
        That array of one element gives the variable its first value, or is given its last.
        """
        origin = self._place.unit.origin(self._place.start)
        parameters, start, end = [], [], []
        for name in passed:
            parameter, binding = self._received(self.variables[name], name in results)
            parameters.append(parameter)
            start += [binding] * bool(binding)
        for name, variable in self.variables.items():
            start += [f"{self._declaration(variable, name, is_local=True)};"] * (name not in passed)
        for name in sorted({*loaded, *stored}):
            variable = self.variables[name]
            is_pointer, kept = variable.shape == "pointer", f"{name}_on_device"
            parameters.append(
                f"{'uintptr_t' if is_pointer else plain_base(variable.symbol)} *{kept}"
            )
            cast = f"({self._declaration(variable, '')})" * is_pointer
            start += [f"{name} = {cast}*{kept};"] * (name in loaded)
            end += [f"*{kept} = {'(uintptr_t)' * is_pointer}{name};"] * (name in stored)
        head = f"void region({', '.join(parameters) or 'void'})"
        if len(head) > _WIDTH:
            head = "void region(\n    " + ",\n    ".join(parameters) + ")"
        inside = [SourceRow(each, origin) for each in start] + self._statement(bool(end))
        inside += [SourceRow(each, origin) for each in end]
        region = [*rows_of(f"{head}\n{{", origin), *indented(inside), SourceRow("}", origin)]
        groups = [*self._found.definitions.values(), *self._functions(), region]
        words = {word for group in groups for row in group for word in NAME.findall(row.text)}
        if words & _OVERLOADED:  # The header says whose `sqrt` and `abs` are meant.
            header = "cmath" if self._place.unit.cpp else "math.h"
            groups.insert(0, rows_of(f"#include <{header}>", origin))
        rows = [row for group in groups for row in (*group, SourceRow("", origin))]
        return self._reviewed(rows)

    def _statement(self, is_followed: bool) -> list[SourceRow]:
        place, region = self._place, self._found.region
        node, start, end = region.node, place.start, region.node.end
        is_plain = all("offload" in each.words for each in node.directives if each.start > start)
        hides = not self._declared_in(region).isdisjoint(self.variables)
        if node.kind == "compound_statement" and is_plain and not (hides or is_followed):
            start, end = node.start + 1, node.end - 1
        return excerpt(place.unit, start, end, region.edits)

    def _functions(self) -> Iterator[list[SourceRow]]:
        """The callees, each after those that it calls, or else after their prototypes."""
        callees = self._found.callees
        graph = {
            name: [callee for each in overloads for _, callee in each.calls if callee != name]
            for name, overloads in callees.items()
        }
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError:
            order = list(reversed(callees))
            for name in order:
                yield from (self._function(each, is_prototype=True) for each in callees[name])
        for name in order:
            yield from map(self._function, sorted(callees[name], key=lambda each: each.node.start))

    def _function(self, passage: Passage, is_prototype: bool = False) -> list[SourceRow]:
        assert passage.function
        function, edits = passage.function, list(passage.edits)
        if needs := self._globals[function.name]:
            declared = [self._shared(variable) for variable in needs.values()]
            edits.append(_prepended(function.head["parameters"], declared))
        if not function.node.get("type"):
            edits.append((function.head.start, function.head.start, "int "))
        end = function.head.end if is_prototype else passage.node.end
        *rows, last = excerpt(
            passage.unit, passage.node.start, end, [e for e in edits if e[0] < end]
        )
        return [*rows, last._replace(text=last.text + ";" * is_prototype)]

    # Declarations

    def _declaration(self, variable: CVariable, name: str, is_local: bool = False) -> str:
        """Declares `name` with a variable's type. Unless it `is_local`, an array is a pointer."""
        symbol = variable.symbol
        sizes, value = own_sizes(symbol), symbol.value
        is_counted = value and value.kind == "initializer_list" and "=" not in value.text
        if sizes == [""] and value and is_counted and symbol.type.element.is_number:
            sizes[0] = str(len(value.children))
        if sizes and (symbol.is_parameter or not is_local):
            sizes[0] = None
        return spell(plain_base(symbol), name, sizes).rstrip()

    def _shared(self, variable: CVariable) -> str:
        """The parameter through which a function shares a global with its caller."""
        if self._is_object(variable):
            return self._declaration(variable, f"&{variable.name}", is_local=True)
        return self._declaration(variable, "&" * (variable.name in self.written) + variable.name)

    def _is_object(self, variable: CVariable) -> bool:
        """Whether code needs the variable itself, although a body is only given a pointer to it."""
        return variable.shape == "object" or variable.name in self._found.whole

    def _received(self, variable: CVariable, is_result: bool) -> tuple[str, str]:
        """A parameter of the region, and any statement that makes the variable from it."""
        name, symbol, data = variable.name, variable.symbol, f"{variable.name}_data"
        if symbol.type.is_variable_array and name in self._found.whole:
            detail = f"the threads cannot have their own copies of {name}, as it is also passed"
            self._found.refuse(variable.unit, symbol.node, "variable-length array", detail)
        elif variable.shape == "object":
            return f"{plain_base(symbol)} *{data}", f"{self._shared(variable)} = *{data};"
        elif self._is_object(variable):
            pointer = self._declaration(variable, "*", is_local=True)
            return self._declaration(
                variable, data
            ), f"{self._shared(variable)} = *({pointer}){data};"
        elif symbol.type.has_variable_rows:  # The sizes may come later in the list of parameters.
            value = f"({self._declaration(variable, '')}){data}"
            return (
                f"{plain_base(symbol)} *{data}",
                f"{self._declaration(variable, name)} = {value};",
            )
        return self._declaration(variable, "&" * is_result + name), ""

    def _reviewed(self, rows: list[SourceRow]) -> CBody:
        def placed(findings: Sequence[Finding]) -> list[Obstacle]:
            origins = (rows[min(line, len(rows)) - 1].origin for _, _, line in findings)
            return [Obstacle(*each[:2], *at) for each, at in zip(findings, origins, strict=True)]

        source = "\n".join(row.text for row in rows)
        refusals, kernels, notes, is_conditional = _review(source)
        # The front end's words for a line that is already refused would only repeat the reason.
        known = {(each.file, each.line) for each in self.obstacles}
        further = [each for each in placed(refusals) if (each.file, each.line) not in known]
        obstacles = list(dict.fromkeys([*self.obstacles, *further]))
        return CBody(source, obstacles, kernels, placed(notes), is_conditional)


def _prepended(listing: SyntaxNode, items: Collection[str]) -> Edit:
    """Puts items at the start of a list in brackets, so that default arguments still come last."""
    start, text = listing.start + 1, ", ".join(items)
    if listing.text.strip("() \t\n") in ("", "void"):
        return start, listing.end - 1, text + "\n" * listing.text.count("\n")
    return start, start, f"{text}, "


@functools.lru_cache(maxsize=256)
def _review(source: str) -> tuple[list[Finding], int, list[Finding], bool]:
    """The fields of a `CBody` after its source, with lines of the source for places."""
    try:
        plan = Review(source, None).plan
    except Untranslatable as error:
        return [(each.reason, each.detail, each.line) for each in error.obstacles], 0, [], False
    vouched = [each for each in plan.parallel_kernels if each.declared or each.is_team]
    # If every OpenMP loop stays on the host, so does the work, whatever else is a kernel.
    kernels = len(plan.parallel_kernels if vouched or not plan.notes else ()) + plan.uses_blas
    notes = plan.notes if kernels else plan.notes or sorted(plan.serial_loops)
    found = [(each.what, each.why, each.line) for each in notes]
    found = found or [("region", "it has no loop that is worth a kernel", 0)] * (not kernels)
    is_conditional = not plan.uses_blas and all(map(plan.is_conditional, plan.parallel_kernels))
    return [], kernels, found, is_conditional
