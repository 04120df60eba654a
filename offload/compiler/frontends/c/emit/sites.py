"""Writes the driver's choice, at one statement, among a kernel, native code and paged code."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Protocol

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.program import BACKWARDS, INDIRECTION, RECURSION
from offload.compiler.frontends.c.emit.copying import line_mark
from offload.compiler.frontends.c.emit.serial import Serial
from offload.compiler.frontends.c.planning.footprint import Footprint
from offload.compiler.frontends.c.planning.independence import Independence, View
from offload.compiler.frontends.c.planning.indices import LaunchInputs, printed
from offload.compiler.frontends.c.planning.loop_nests import GRID_AXES, CountedLoop
from offload.compiler.frontends.c.planning.plan import KernelPlan
from offload.compiler.frontends.c.planning.reach import PointerReach, Reached, is_pointer
from offload.compiler.frontends.c.planning.roles import BY_ADDRESS, Kernel, Role
from offload.compiler.frontends.c.planning.teams import WAITING
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.tree import (
    LOOPS,
    FunctionSymbol,
    OmpDirective,
    Symbol,
    SyntaxNode,
)
from offload.compiler.ir import Term

# Native code cannot keep track of pointers that come from, or go to, any of these.
_NOT_NATIVE = frozenset({INDIRECTION, *library.ALLOCATING, *library.FREEING, *library.BLAS})
_ENDLESS = "1e18"  # This is the work of something that may take any time.
_INPUT = re.compile(r"\bofl_v\d+\b")


class PagedWriter(Protocol):
    """What a site needs of the writer of the code around it."""

    def emit(self, node: SyntaxNode) -> str: ...
    def plain(self, node: SyntaxNode) -> str: ...
    def wrapped(self, node: SyntaxNode, directives: Iterable[OmpDirective], text: str) -> str: ...
    def in_team(self, directive: OmpDirective, text: str) -> str: ...
    def construct(self, node: SyntaxNode, directive: OmpDirective, text: str) -> str: ...
    def head(self, loop: CountedLoop) -> tuple[str, str]: ...
    def bytes_of(self, array: Symbol) -> str: ...
    def place(self, variable: Symbol) -> str: ...
    def is_remote(self, variable: Symbol) -> bool: ...
    def write(self, variable: Symbol, prefix: str = "") -> str: ...


def _truth(value: object) -> str:
    return "true" if value else "false"


def _inner(writer: PagedWriter | Serial, node: SyntaxNode, own: Sequence[OmpDirective]) -> str:
    """A statement with some of its directives, except for the start of the first one's team."""
    text = writer.wrapped(node, own[1:], writer.plain(node))
    return line_mark(node.line) + (writer.construct(node, own[0], text) if own else text)


class LaunchSites:
    def __init__(self, plan: KernelPlan, paged: PagedWriter, native: Serial) -> None:
        self.plan, self.program, self.teams = plan, plan.program, plan.teams
        self.paged, self.native, self.reach = paged, native, PointerReach(plan.program)
        self.native_functions: set[FunctionSymbol] = set()
        self._points_backwards = BACKWARDS in self.program.features(self.program.entry.node)
        self._in_native_loop = False

    def site(self, node: SyntaxNode) -> str | None:
        """The text for a statement, or None if there is nothing to choose."""
        kernel = self.plan.kernels.get(node)
        if not kernel and (self._in_native_loop or not self._is_worth_native(node)):
            return None
        own = kernel.directives if kernel else node.directives[-1:]
        if kernel:
            text = self._kernel(kernel)
            if kernel.declared and self.teams.shares(node):
                text = self._for_whole_team(kernel, text)
        else:
            text = self._serial(node, own)
        text = self.paged.in_team(own[0], text) if own else text
        outer = node.directives[: len(node.directives) - len(own)]
        return self.paged.wrapped(node, outer, text) + line_mark(node.source.line_at(node.end))

    # The host's two forms

    def _is_worth_native(self, node: SyntaxNode) -> bool:
        is_recursive = node.kind == "expression_statement" and RECURSION in self.program.features(
            node
        )
        return (node.kind in LOOPS or node in self.teams.threaded or is_recursive) and (
            self._may_be_native(node) and bool(self._uses(self.reach.of(node)))
        )

    def _may_be_native(self, node: SyntaxNode) -> bool:
        features = self.program.features(node)
        if self._points_backwards or not features.isdisjoint(_NOT_NATIVE):
            return False
        if self.teams.shares(node) and node not in self.teams.threaded and features & WAITING:
            return False  # Other threads would run paged code in the middle of it.
        function = node.inside("function_definition")
        gives_pointer = function and self.program.functions[function].result.holds_pointer
        return not any(node.walk("labeled_statement", *["return_statement"] * bool(gives_pointer)))

    def _serial(self, node: SyntaxNode, own: Sequence[OmpDirective]) -> str:
        footprint = Footprint(self.program, node)
        inside = [each.node for each in self.plan.kernels_run_by(node)]
        works = [
            footprint.loop_work.get(each, _ENDLESS if each.kind in LOOPS else "1")
            for each in inside
        ]
        if any(each in self.teams.threaded for each in inside) or (inside and footprint.guesses):
            works = [_ENDLESS]
        largest = f"ofl::highest({', '.join(['1', *dict.fromkeys(works)])})" if inside else "0"
        is_recursive = RECURSION in self.program.features(node)
        work = _ENDLESS if is_recursive and not inside else footprint.work
        text = f"const double ofl_work = {work}, ofl_largest = {largest}; "
        text = self._with_inputs(footprint.inputs, text)
        return f"{{ {text}{self._on_host(node, own, 'ofl_largest, true', bool(inside))} }}"

    def _on_host(self, node: SyntaxNode, own: Sequence[OmpDirective], how: str, nests: bool) -> str:
        """`how` has the middle arguments of `prefers_native`. With `nests`, kernels are inside."""
        may_be_native = self._may_be_native(node) and node.kind != "expression_statement"
        may_be_native |= node not in self.plan.kernels
        before = self._in_native_loop
        self._in_native_loop = may_be_native and not nests
        paged = f"{{ {_inner(self.paged, node, own)} }}"
        self._in_native_loop = before
        if not may_be_native:
            return paged
        self.native_functions.update(self.program.reached(node))
        reached = self.reach.of(node)
        pins = [self._pin(node, each) for each in reached]
        return (
            f"{{ {self._list('ofl_hosted', self._uses(reached), False)}"
            f"if (ofl::prefers_native(ofl_work, {how}, ofl_hosted)) {{ "
            f"{''.join(pin for pin, _ in pins)}ofl::Native ofl_native; "
            f"{''.join(name for _, name in pins)}{{ {_inner(self.native, node, own)} }} }} "
            f"else {paged} }}"
        )

    def _pin(self, node: SyntaxNode, reached: Reached) -> tuple[str, str]:
        """The code that fetches what a variable reaches, and the code that names the copy."""
        variable = reached.variable
        name, pin = variable.name, f"ofl_pin_{variable.node.start}"
        writes = _truth(reached.target_is_written)
        if is_pointer(variable) and reached.is_written:
            arguments = f"{self.paged.write(variable)}, {_truth(reached.is_followed)}, {writes}"
            return f"ofl::Moved {pin}({arguments}); ", f"auto &{name} = {pin}.value; "
        if is_pointer(variable):
            value = f"ofl::hosted({self._value(variable)}, {writes})"
            is_used = reached.is_followed
            return f"auto {pin} = {value}; " * is_used, f"auto {name} = {pin}; " * is_used
        if not self.paged.is_remote(variable):
            return "", ""
        value = f"ofl::hosted_object({self.paged.place(variable)}, {_truth(reached.is_written)})"
        is_named = variable.function or any(map(variable.is_in, (node, *_copied(node))))
        return f"auto &{pin} = {value}; ", f"auto &{name} = {pin}; " * bool(is_named)

    def _value(self, variable: Symbol) -> str:
        place = self.paged.place(variable)
        return f"ofl::get({place})" if self.paged.is_remote(variable) else place

    def _uses(self, reached: Iterable[Reached], kernel: Kernel | None = None) -> list[str]:
        """The initialiser of an `ofl::Use` for each address that a statement or a kernel needs."""
        found = []
        for each in reached:
            variable = each.variable
            role = kernel.roles.get(variable) if kernel else None
            if kernel and role in (Role.PRIVATE, Role.SCRATCH):
                continue
            if each.is_followed:
                value = f"ofl::address({self._value(variable)})"
                found.append(f"{{{value}, {_truth(each.target_is_written)}}}")
            if kernel:
                is_copy = role in (Role.VALUE, Role.FIRST) and not variable.type.is_array
                is_index = any(variable is loop.index for loop in kernel.loops)
                is_needed = not (is_copy or is_index)
            else:
                is_needed = not is_pointer(variable)
            if is_needed and self.paged.is_remote(variable):
                writes = (each.is_written and role is not Role.FIRST) or role is Role.LAST
                found.append(f"{{(void *)&{self.paged.place(variable)}, {_truth(writes)}, true}}")
        return found

    @staticmethod
    def _list(name: str, uses: Sequence[str], is_all: bool) -> str:
        array = f"const ofl::Use {name}_list[] = {{{', '.join([*uses, '{}'])}}}; "
        return f"{array}const ofl::Uses {name} = {{{name}_list, {len(uses)}, {_truth(is_all)}}}; "

    def _with_inputs(self, inputs: LaunchInputs, text: str) -> str:
        """`text`, after the definitions of the inputs that it needs."""
        needed, definitions = set(_INPUT.findall(text)), []
        for source, term in reversed(inputs.terms.items()):
            if term.data in needed:
                if isinstance(source, tuple):
                    source = f"{self._value(source[0])}.extent[{source[1]}]"
                elif not isinstance(source, str):
                    source = (
                        self._value(source)
                        if isinstance(source, Symbol)
                        else self.paged.emit(source)
                    )
                needed.update(_INPUT.findall(source))
                definitions.append(f"const long long {term.data} = {source}; ")
        return "".join(reversed(definitions)) + text

    # Kernels

    def _for_whole_team(self, kernel: Kernel, text: str) -> str:
        """In a threaded region, one thread launches a loop if all have the same values for it."""
        variables = (
            v for v in self.plan.per_thread(kernel) if kernel.roles.get(v) is not Role.PRIVATE
        )
        values = ", ".join(
            self._value(v) for v in variables if kernel.roles.get(v) is not Role.SCRATCH
        )
        alone = f"if (ofl::thread() == 0) {{ ofl::Alone ofl_alone; {text} }} ofl::barrier();"
        shared = _inner(self.paged, kernel.node, kernel.directives)
        return f"{{ if (ofl::all_agree({values})) {{ {alone} }} else {{ {shared} }} }}"

    def _kernel(self, kernel: Kernel) -> str:
        assert kernel.footprint
        node, inputs = kernel.node, kernel.footprint.inputs
        axes = range(GRID_AXES - len(kernel.loops), GRID_AXES)
        heads = (self.paged.head(loop) for loop in kernel.loops)
        entered = "".join(
            f" && ofl::enter(ofl_nest, {axis}, {arguments}, {step})"
            for axis, (arguments, step) in zip(axes, heads, strict=True)
        )
        is_all = self._points_backwards or INDIRECTION in self.program.features(node)
        work = f"({kernel.footprint.work})" + " * ofl::team.size" * kernel.is_team
        threads = "ofl::team.size" if kernel.is_team else "ofl_grid.threads()"
        retries = f"{kernel.retries} * {threads if kernel.is_team else 'ofl_grid.iterations()'}"
        choice = (
            f"ofl::Grid ofl_grid{{ofl_nest}}; {self._spread(kernel, axes)}"
            "if (!ofl_is_possible) ofl_way = ofl::Impossible; "
            f"else if (ofl::prefers_device(ofl_work, {threads}, {retries}, ofl_uses)) "
            f"{{ {self._launch(kernel, axes)}ofl_way = ofl::Launched; }}"
        )
        nests = len(self.plan.kernels_run_by(node)) > 1
        how = f"ofl_way == ofl::Impossible ? {_ENDLESS} : 0" if nests else "0"
        return (
            "{ ofl::Nest ofl_nest = {{}, {}, {1, 1, 1}, 1}; double ofl_work = 0; "
            f"ofl::Way ofl_way = ofl::Impossible; if (true{entered}) {{ "
            + self._with_inputs(inputs, f"ofl_work = {work}; ofl_way = ofl::Dearer; ")
            + self._list("ofl_uses", self._uses(self.reach.of(node), kernel), is_all)
            + "if (!ofl::stays_on_host(ofl_work, ofl_uses)) "
            + f"{{ {self._with_inputs(inputs, choice)} }} }} "
            + "if (ofl_way != ofl::Launched) "
            + self._on_host(node, kernel.directives, f"{how}, ofl_way == ofl::Impossible", nests)
            + " }"
        )

    def _spread(self, kernel: Kernel, axes: range) -> str:
        """Code that says which loops are parallel, and sets `ofl_is_possible`."""
        if not kernel.loops:
            is_possible = "ofl::team.size > 1" if kernel.is_team else "true"
            return f"const bool ofl_is_possible = {is_possible}; "

        def holds(condition: Term | None) -> str:
            return f"(ofl_is_sound && {printed(condition)})" if condition else "false"

        text = self._views(kernel.independence) if kernel.independence else ""
        for axis, condition in zip(axes, kernel.proved, strict=True):
            text += f"ofl_grid.parallel[{axis}] = {holds(condition)}; "
        text += f"bool ofl_is_trusted = {'ofl::team.promises' if kernel.is_trusted else 'false'}; "
        if kernel.chunk:
            chunks = f"ofl_grid.spread_chunks({axes[0]}, ofl_chunk); " * (kernel.declared == 1)
            text += f"const long long ofl_chunk = {self.paged.emit(kernel.chunk)}; "
            text += f"if (ofl_is_trusted && ofl_chunk > 1) {{ {chunks}ofl_is_trusted = false; }} "
        for number, (axis, condition) in enumerate(zip(axes, kernel.promised, strict=False)):
            given = "true" if number < kernel.declared else holds(condition)
            text += f"ofl_grid.parallel[{axis}] |= ofl_is_trusted && {given}; "
        return text + "const bool ofl_is_possible = ofl_is_trusted || ofl_grid.threads() > 1; "

    def _views(self, proof: Independence) -> str:
        text = "".join(self._view(number, view) for number, view in enumerate(proof.views))
        tests = [f"ofl_view{n}.is_distinct()" for n, view in enumerate(proof.views) if view.places]
        tests += [
            f"ofl_view{n}.avoids(ofl_view{m}, {_truth(alike)})" for n, m, alike in proof.pairs()
        ]
        tests += map(printed, proof.ranges)
        return f"{text}const bool ofl_is_sound = {' && '.join(tests) or 'true'}; "

    def _view(self, number: int, view: View) -> str:
        array = view.array
        start = (
            self._value(array.variable)
            if array.is_followed
            else f"(&{self.paged.place(array.variable)})"
        )
        for name in array.fields:
            start = f"(&ofl::first_element({start})->{name})"
        size = f"ofl::element_size({start})" if view.axes != [] else f"sizeof *{start}"
        axes = [
            f"{{{printed(axis.stride)}, ofl::lowest({', '.join(map(printed, axis.lows))}), "
            f"ofl::highest({', '.join(map(printed, axis.highs))})}}"
            for axis in view.axes or ()
        ]
        count = -1 if view.axes is None else len(axes)
        return (
            f"const ofl::Axis ofl_axes{number}[] = {{{', '.join([*axes, '{}'])}}}; "
            f"const ofl::View ofl_view{number}"
            f"(ofl::address({start}), {size}, {count}, ofl_axes{number}); "
        )

    def _launch(self, kernel: Kernel, axes: range) -> str:
        sizes = [
            self.paged.bytes_of(each)
            if kernel.node.holds(each.node)
            else f"ofl_memory_{each.name}.size"
            for each in kernel.scratch
        ]
        text = "".join(f"ofl_grid.keep_scratch_within_bounds({size}); " for size in sizes)
        shape = "shape_team()" if kernel.is_team else f"shape({_truth(kernel.reductions)})"
        text += f"ofl_grid.{shape}; "
        text += "".join(
            f"ofl::Slabs ofl_slabs{n}(ofl_grid, {size}); " for n, size in enumerate(sizes)
        )
        text += f"ofl_grid.launch({self._instance(kernel)}, ofl_uses); "
        private = sharing.privates(kernel.node, kernel.directive) if kernel.directive else {}
        for axis, loop in zip(axes, kernel.loops, strict=True):
            index = loop.index
            if index not in private and not kernel.node.holds(index.node):
                last = f"ofl_nest.first[{axis}] + ofl_nest.count[{axis}] * ofl_nest.step[{axis}]"
                text += f"{self.paged.write(index)} = {last}; "
        return text

    def _instance(self, kernel: Kernel) -> str:
        types, values = (
            ["void"],
            ["ofl_nest", *(f"ofl_slabs{n}" for n in range(len(kernel.scratch)))],
        )
        for variable, role in kernel.roles.items():
            name, is_remote = variable.name, self.paged.is_remote(variable)
            if role is Role.TYPE:
                types.append(name)
            elif role in (Role.CONSTANT, Role.PRIVATE):
                types.append(f"ofl::Plain<decltype({name})>")
                types += ["ofl_start_" * is_remote + name] * (role is Role.CONSTANT)
            else:
                value = (
                    f"&{name}"
                    if role in BY_ADDRESS
                    else f"ofl::latest({name})"
                    if is_remote
                    else name
                )
                types.append(f"ofl::Plain<decltype({value})>")
                values.append(value)
            if role is Role.LINEAR and kernel.directive:
                (step,) = (s for n, s in kernel.directive.steps.items() if n.variable is variable)
                values += (
                    self._value(variable),
                    f"(long long)({self.paged.emit(step) if step else 1})",
                )
        return f"{kernel.name}<{', '.join(types)}>{{{', '.join(values)}}}"


def _copied(node: SyntaxNode) -> list[SyntaxNode]:
    return [name for directive in node.directives for name in directive.copied]
