"""Writes OpenMP's constructs as C++ that one host thread runs. This is the whole host build.

The GPU's driver and its kernels are written by subclasses.
"""

from __future__ import annotations

from collections.abc import Iterable

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.updates import OPERATIONS, one_operation, updates_of
from offload.compiler.frontends.c.emit import headers
from offload.compiler.frontends.c.emit.copying import Copier
from offload.compiler.frontends.c.planning.loop_nests import CountedLoop, counted
from offload.compiler.frontends.c.planning.teams import Teams
from offload.compiler.frontends.c.reading.tree import OmpDirective, Symbol, SyntaxNode

_COMPARISONS = {"<": "Below", "<=": "AtMost", ">": "Above", ">=": "AtLeast", "!=": "Unequal"}


class Serial(Copier):
    def __init__(self, teams: Teams) -> None:
        super().__init__(teams.program)
        self.teams = teams

    def emit(self, node: SyntaxNode) -> str:
        return self.wrapped(node, node.directives, self.plain(node))

    def wrapped(self, node: SyntaxNode, directives: Iterable[OmpDirective], text: str) -> str:
        """`text`, which stands for a statement, inside some of that statement's directives."""
        for directive in reversed([*directives]):
            text = self.in_team(directive, self.construct(node, directive, text))
        return text

    def in_team(self, directive: OmpDirective, text: str) -> str:
        if "parallel" not in directive.words:
            return text
        test, size = (directive.values.get(each) for each in ("if", "num_threads"))
        condition = f"!!({self.emit(test)})" if test else "true"
        threads = f"({self.emit(size)})" if size else "ofl::wanted_threads"
        return f"{{ ofl::Parallel ofl_team({condition}, {threads}); {text} }}"

    def construct(self, node: SyntaxNode, directive: OmpDirective, text: str) -> str:
        """What a directive adds to its statement, other than starting a team."""
        words = directive.words
        text = self._with_copies(node, directive, text)
        if not self.teams.shares(node):
            return text
        polls = words & {"flush", "read"} or sharing.may_spin(node)
        if polls and not any(a.directive("critical") for a in node.ancestors()):
            text = f"{{ ofl::yield(); {text} }}"
        if not words.isdisjoint(sharing.BY_ONE_THREAD):
            text = f"{{ if (ofl::thread() == 0) {{ {text} }} }}"
        if self.teams.ends_in_barrier(node, directive):
            text = f"{{ {text} ofl::barrier(); }}"
        return self.forked(node, text) if "parallel" in words else text

    def forked(self, region: SyntaxNode, text: str) -> str:
        how = "run_as_fibers" if self.teams.may_wait(region) else "run_in_turn"
        return f"ofl::{how}([&] {{ {text} }});"

    # Private copies

    def _with_copies(self, node: SyntaxNode, directive: OmpDirective, text: str) -> str:
        copies = sharing.privates(node, directive)
        starts, ends = [], []
        is_shared_out = self.teams.shares(node) and not directive.words.isdisjoint(
            ("for", "parallel")
        )
        for name, sign in directive.reductions.items():
            variable, operation = name.variable, OPERATIONS[sign]
            if not variable or not variable.type.is_number:
                continue  # An array is only ever updated, so it can be reduced in place.
            if is_shared_out or one_operation(updates_of(node, variable)) != operation:
                copies[variable] = False
                identity = f"ofl::{operation}::identity({variable.name})"
                starts.append(f"{self.write(variable)} = {identity}; ")
                ends.append((variable, self.combine(variable, operation)))
        if is_shared_out and "for" in directive.words:
            indices = [sharing.loop_index(each) for each in sharing.collapsed(node, directive)]
            kept = [each for each in indices if each and each not in copies]
            for variable in dict.fromkeys([*directive.listed("lastprivate"), *kept]):
                copies[variable] = False
                store = f"ofl::assign({self.write(variable, 'ofl_outer_')}, {self.read(variable)})"
                ends.append((variable, f"if (ofl_has_last) {store}; "))
            starts.append("bool ofl_has_last = false; ")
        if not copies and not starts:
            return text
        outer = "".join(f"auto &ofl_outer_{each.name} = {each.name}; " for each, _ in ends)
        shadows = "".join(self.shadow(variable, first) for variable, first in copies.items())
        return f"{{ {outer}{shadows}{''.join(starts)}{text} {''.join(end for _, end in ends)}}}"

    def combine(self, variable: Symbol, operation: str) -> str:
        """Adds a thread's partial result to the original."""
        total = self.write(variable, "ofl_outer_")
        return f"{total} = ofl::{operation}()({total}, {self.read(variable)}); "

    def shadow(self, variable: Symbol, starts_equal: bool) -> str:
        """Declares a private copy that hides `variable`."""
        name = variable.name
        if variable.is_const:
            return ""
        if variable.type.is_variable_array:
            copy = f"ofl::copy(ofl_own_{name}.at, ofl::address({name}), ofl_own_{name}.size); "
            return (
                f"ofl::Scratch ofl_own_{name}(ofl_memory_{name}.size); {copy * starts_equal}"
                f"auto ofl_was_{name} = {name}; "
                f"auto {name} = ofl::rebased(ofl_was_{name}, ofl_own_{name}.at); "
            )
        start = (
            f"({self.read(variable)})" if starts_equal or variable.type.has_variable_rows else ""
        )
        box = f"ofl::Box<decltype({name})> ofl_own_{name}{start}; "
        return box + self.bind(variable, f"ofl_own_{name}.value", bool(start))

    def read(self, variable: Symbol) -> str:
        return variable.name

    def write(self, variable: Symbol, prefix: str = "") -> str:
        return prefix + variable.name

    def bind(self, variable: Symbol, storage: str, has_value: bool) -> str:
        return f"auto &{variable.name} = {storage}; "

    # Loops

    def head(self, loop: CountedLoop) -> tuple[str, str]:
        """The first arguments of `ofl::trips` for a loop, and its step."""
        first = f"({loop.index_type})({self.emit(loop.first)})"
        step = f"{loop.sign}(long long)({self.emit(loop.step) if loop.step else 1})"
        return f"{first}, ofl::{_COMPARISONS[loop.comparison]}, ({self.emit(loop.bound)})", step

    def for_statement(self, node: SyntaxNode, changes: dict[SyntaxNode, str] | None = None) -> str:
        directive = node.directive("for")
        if directive and self.teams.shares(node) and (loop := counted(node, self.program)):
            return self._shared_out(loop, directive)
        steps = {
            name.variable: step for each in node.directives for name, step in each.steps.items()
        }
        starts, settings = "long long ofl_trip = -1; ", "ofl_trip++; "
        for variable, step in steps.items():
            if variable and variable is not sharing.loop_index(node):
                name, size = variable.name, self.emit(step) if step else 1
                starts += f"auto ofl_from_{name} = {self.read(variable)}; "
                starts += f"long long ofl_by_{name} = {size}; "
                settings += f"{self.write(variable)} = ofl_from_{name} + ofl_trip * ofl_by_{name}; "
        if not steps:
            return super().for_statement(node, changes)
        body = {node["body"]: f"{{ {settings}{self.emit(node['body'])} }}"}
        return f"{{ {starts}{super().for_statement(node, body)} }}"

    def _shared_out(self, loop: CountedLoop, directive: OmpDirective) -> str:
        """The calling thread's share of a loop."""
        (arguments, step), index = self.head(loop), loop.index
        given = directive.values.get("chunk")
        chunk = self.emit(given) if given and "ordered clause" not in directive.words else 0
        declaration = ""
        if loop.node.holds(index.node):
            declaration = f"{loop.index_type} ofl_index; {self.bind(index, 'ofl_index', False)}"
        return (
            f"{{ long long ofl_first = ({loop.index_type})({self.emit(loop.first)}), "
            f"ofl_step = {step}, "
            f"ofl_count = ofl::trips({arguments}, ofl_step); "
            f'if (ofl_count < 0) ofl::stop("the loop on line %d never ends", {loop.node.line}); '
            f"ofl::Share ofl_share(ofl_count, {chunk}, ofl::thread(), ofl::width()); {declaration}"
            "for (; ofl_share.has_more(); ofl_share.advance()) { "
            f"{self.write(index)} = ofl_first + ofl_share.at * ofl_step; "
            f"ofl_has_last = ofl_share.at + 1 == ofl_count; {self.emit(loop.node['body'])} }} "
            f"{self.write(index)} = ofl_first + ofl_count * ofl_step; }}"
        )


def host_source(teams: Teams) -> str:
    """C++ for the host, with `ofl_call` as its one exported function."""
    serial = Serial(teams)
    return headers.for_host(teams) + serial.unit(teams.program.items, serial.entry())
