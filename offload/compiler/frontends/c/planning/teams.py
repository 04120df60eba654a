"""Decides which parallel regions have to be run thread by thread.

Most regions give the same result for a team of any size. One thread runs those, and their `for`
loops are spread over the GPU. A region is *threaded* if it asks for its thread's number, or if the
source fixes or asks for the team's size and the result may depend on that size. Each thread of a
threaded region really runs: as a thread of one kernel, or in turn on the host (team.h).
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

from offload.compiler.frontends.c.analysis import sharing
from offload.compiler.frontends.c.analysis.lvalues import (
    STORES,
    LvalueUse,
    changes,
    index_of,
    is_lvalue,
    origin,
    use_of,
    whole,
)
from offload.compiler.frontends.c.analysis.program import SPIN, CProgram
from offload.compiler.frontends.c.analysis.updates import (
    as_update,
    is_store,
    one_operation,
    updates_of,
)
from offload.compiler.frontends.c.planning.loop_nests import counted
from offload.compiler.frontends.c.planning.reach import PointerReach
from offload.compiler.frontends.c.reading import library
from offload.compiler.frontends.c.reading.tree import (
    FunctionSymbol,
    OmpDirective,
    Symbol,
    SyntaxNode,
    library_name,
    targets,
)
from offload.compiler.frontends.c.reading.types import integer_of, type_of, value_of
from offload.compiler.frontends.c.refusal import Untranslatable, raise_all

THREAD_NUMBER = "omp_get_thread_num"
# Code with one of these features may have to wait for other threads.
WAITING = frozenset(
    {SPIN, *(f"omp {word}" for word in ("for", "single", "sections", "barrier", "flush", "read"))}
)
_FIXES_SIZE = frozenset({"omp num_threads", "omp_set_num_threads"})
_HARMLESS = library.PURE | library.TEAM_QUERIES | library.ALLOCATING | library.FREEING
_IDENTITIES = {"Add": 0, "Multiply": 1, "BitXor": 0}


class Teams:
    def __init__(self, program: CProgram) -> None:
        self.program = program
        features = program.features(program.entry.node)
        self.size_is_fixed = not features.isdisjoint(_FIXES_SIZE)
        asks = not features.isdisjoint({"omp_get_num_threads", "omp_get_max_threads"})
        self._size_matters = self.size_is_fixed or asks
        self._own_memory: dict[SyntaxNode, str] = {}
        self._has_effect: dict[FunctionSymbol, bool] = {}
        self.regions = [n for f in program.functions for n in f.walk() if n.directive("parallel")]
        self.threaded = {region for region in self.regions if self._is_threaded(region)}
        self._functions = {f.node for region in self.threaded for f in program.reached(region)}
        self.need_fibers = any(map(self.may_wait, self.threaded))
        self.default_size = min([library.DEFAULT_THREADS, *self._slots_for_threads()])
        if self.threaded:
            raise_all(p for f in program.functions for n in f.walk() for p in self._obstacles(n))

    def shares(self, node: SyntaxNode) -> bool:
        """Whether each of several threads may come to a statement."""
        if team := sharing.team_of(node):
            return team in self.threaded
        return node.inside("function_definition") in self._functions

    @cached_property
    def _set_sizes(self) -> set[int | None]:
        """The sizes that the program passes to `omp_set_num_threads`. An unknown one is None."""
        return {
            integer_of(each)
            for call in self.program.executed(self.program.entry.node, "call_expression")
            if library_name(call) == "omp_set_num_threads"
            for each in call["arguments"].children
        }

    def has_one_thread(self, loop: SyntaxNode) -> bool:
        """Whether the source says in so many words that each team that runs a loop is of one."""
        team = sharing.team_of(loop)

        def is_single(region: SyntaxNode) -> bool:
            values = {k: integer_of(v) for d in region.directives for k, v in d.values.items()}
            return values.get("if") == 0 or values.get("num_threads", self._set_sizes == {1}) == 1

        return all(map(is_single, [team] if team else self.regions))

    def may_wait(self, region: SyntaxNode) -> bool:
        """Whether a thread of a region may have to wait for another, before the region's end."""
        own = {f"omp {word}" for each in region.directives[1:] for word in each.words}
        inner = (self.program.features(child) for child in region.children)
        return not own.union(*inner).isdisjoint(WAITING)

    def ends_in_barrier(self, node: SyntaxNode, directive: OmpDirective) -> bool:
        """Whether threads wait after a construct, other than for the end of their region."""
        words, team = directive.words, sharing.team_of(node)
        if "barrier" in words:
            return True
        if words.isdisjoint(("for", "single", "sections")) or words & {"nowait", "parallel"}:
            return False
        return not (team and (team is node or team.statements[-1:] == [node]))

    def own_memory(self, loop: SyntaxNode) -> str:
        """Says where each thread of the region around a loop sets up memory of its own, if it does.

        One thread stands for the team, so all the GPU's threads would share that memory. In a
        threaded region the driver compares the threads' pointers instead.
        """
        owner, team = loop.inside("function_definition"), sharing.team_of(loop)
        if not owner or self.shares(loop):
            return ""
        function = self.program.functions[owner]
        callers = (each for each in self.regions if function in self.program.reached(each))
        for region in [team] if team else [*callers, owner["body"]]:
            if region not in self._own_memory:
                self._own_memory[region] = next(self._memory_set_up_in(region), "")
            if self._own_memory[region]:
                return self._own_memory[region]
        return ""

    def _memory_set_up_in(self, region: SyntaxNode) -> Iterator[str]:
        for node in self.program.executed(region, "call_expression", "identifier"):
            variable = node.variable
            if any(each.directive("for") for each in node.ancestors()):
                continue
            if node.kind == "call_expression" and library_name(node) in library.ALLOCATING:
                yield f"each thread allocates memory on line {node.line}"
            team = region if region.holds(node) else None
            is_mutable = variable and not (variable.is_const or variable.is_type)
            is_own = variable and is_mutable and sharing.is_per_thread(variable, node, team)
            if variable and is_own and _is_pointed_to(node):
                yield f"each thread points to its own {variable.name} on line {node.line}"

    def _slots_for_threads(self) -> Iterator[int]:
        """How many threads each array of fixed size has room for, if their numbers index it."""
        if THREAD_NUMBER not in self.program.features(self.program.entry.node):
            return
        for node in (
            each for f in self.program.functions for each in f.walk("subscript_expression")
        ):
            index, layers = index_of(node).bare, type_of(node["argument"]).layers
            stride = 1
            if index.operator == "*":
                index, factor = sorted(
                    index.children, key=lambda each: integer_of(each) is not None
                )
                stride = integer_of(factor) or 0
            size = layers[0].get("size") if layers and layers[0] else None
            if (
                size
                and stride > 0
                and _is_thread_number(index.bare)
                and (count := integer_of(size))
            ):
                yield -(-count // stride)

    def _is_threaded(self, region: SyntaxNode) -> bool:
        if THREAD_NUMBER in self.program.features(region):
            return True
        return self._size_matters and self._is_repeated_with_effect(region, region)

    def _is_repeated_with_effect(self, node: SyntaxNode, team: SyntaxNode | None) -> bool:
        """Whether it matters how many threads run `node`. With no `team`, it is in a callee."""
        if node is team or not node.directive("parallel"):
            if node.directive("for"):
                asks = not self.program.features(node["body"]).isdisjoint(library.TEAM_QUERIES)
                return asks or self._carries_state(node, team)
            if any(map(node.directive, sharing.BY_ONE_THREAD)):
                return self._sets_own_variable(node, team)
        if team and self._merges_partial_result(node, team):
            return False
        if node.kind == "call_expression":
            name = library_name(node)
            if (name and name not in _HARMLESS) or any(map(self._callee_has_effect, targets(node))):
                return True
        elif is_lvalue(node) and whole(node) is node and use_of(node) in STORES:
            variable = origin(node).variable
            if not variable or variable.type.is_reference or self._is_reduced(variable, team):
                return True
            if not sharing.is_per_thread(variable, node, team):
                return True
        return any(self._is_repeated_with_effect(child, team) for child in node.children)

    def _callee_has_effect(self, function: FunctionSymbol) -> bool:
        if function not in self._has_effect:
            self._has_effect[function] = True  # This is the answer for a recursive call.
            self._has_effect[function] = self._is_repeated_with_effect(function.node["body"], None)
        return self._has_effect[function]

    @staticmethod
    def _is_reduced(variable: Symbol, team: SyntaxNode | None) -> bool:
        return any(variable in d.listed("reduction") for d in (team.directives if team else ()))

    def _carries_state(self, loop: SyntaxNode, team: SyntaxNode | None) -> bool:
        """Whether anything may see what one thread's share of a loop has left in its variables."""
        body, flow = loop["body"], self.program.flow
        signs = {
            name.variable: sign for d in loop.directives for name, sign in d.reductions.items()
        }
        own = [v for each in loop.directives for v in each.listed(*each.lists.keys() - {"shared"})]
        for variable in dict.fromkeys(name.variable for name in body.walk("identifier")):
            if not variable or loop.holds(variable.node) or not changes(variable, body):
                continue
            if variable is sharing.loop_index(loop):
                continue
            is_carried = flow.effect(body, variable).reads
            if variable.type.is_array:
                matters = variable not in signs and self._array_carries_state(loop, team, variable)
            elif variable in signs:
                found = updates_of(body, variable)
                matters = found is None or any(
                    not each.suits(signs[variable]) for each in found.values()
                )
            elif variable in own:
                matters = is_carried and any(
                    variable in d.listed("firstprivate") for d in loop.directives
                )
            elif not sharing.is_per_thread(variable, loop, team):
                matters = False
            elif is_carried:
                matters = not (team and self._is_partial_result(variable, team))
            else:
                matters = flow.is_read_after(loop, variable)
            if matters:
                return True
        return False

    def _array_carries_state(
        self, loop: SyntaxNode, team: SyntaxNode | None, array: Symbol
    ) -> bool:
        """As `_carries_state`. An array that is only accumulated into is a partial result."""
        if not any(array in each.listed("firstprivate") for each in loop.directives):
            is_own = sharing.is_per_thread(array, loop, team)
            if not is_own or one_operation(updates_of(loop["body"], array)):
                return False
        return PointerReach(self.program).carries_state(loop, array)

    def _sets_own_variable(self, node: SyntaxNode, team: SyntaxNode | None) -> bool:
        """Whether the one thread that runs a construct changes a variable that is its own."""
        copied = [v for each in node.directives for v in each.listed("copyprivate")]
        return any(
            variable not in copied
            and not node.holds(variable.node)
            and sharing.is_per_thread(variable, node, team)
            and changes(variable, node)
            and self.program.flow.is_read_after(node, variable)
            for variable in dict.fromkeys(name.variable for name in node.walk("identifier"))
            if variable
        )

    def _merges_partial_result(self, node: SyntaxNode, team: SyntaxNode) -> bool:
        """Whether `node` is like `total += mine`, where only the team's loops add to `mine`."""
        update = as_update(node) if node.kind.endswith("_statement") else None
        mine = update.operands[0].bare.variable if update and len(update.operands) == 1 else None
        return bool(mine and team.holds(mine.node) and self._is_partial_result(mine, team))

    def _is_partial_result(self, variable: Symbol, team: SyntaxNode) -> bool:
        """Whether each thread only accumulates into its own variable, which then joins a total."""
        operations = set()
        for mention in variable.mentions_in(team):
            if loop := next((each for each in mention.ancestors() if each.directive("for")), None):
                operations.add(one_operation(updates_of(loop, variable)))
                continue
            statement = mention.inside("expression_statement", "if_statement")
            around = statement.inside("if_statement") if statement else None
            merge = (around and as_update(around)) or (statement and as_update(statement))
            is_operand = merge and [each.bare.variable for each in merge.operands] == [variable]
            operations.add(merge.operation if merge and is_operand else None)
        if len(operations) != 1 or (operation := operations.pop()) is None:
            return False
        if self._is_reduced(variable, team):
            return True
        start = value_of(variable.value) if variable.value else None
        return start is not None and start == _IDENTITIES.get(operation, start)

    def _obstacles(self, node: SyntaxNode) -> Iterator[Untranslatable]:
        """What cannot be shared among threads that really run one by one."""
        for directive in node.directives if node.directives and self.shares(node) else ():
            found: list[str] = [
                each for each in ("copyprivate", "conditional") if each in directive.lists
            ]
            if "for" in directive.words:
                found += ["linear"] * bool(directive.steps)
                if set(directive.listed("firstprivate")) & set(directive.listed("lastprivate")):
                    found.append("firstprivate with lastprivate")
                if "chunk" in directive.values and "static" in directive.words:
                    found += ["collapse with a chunk size"] * ("collapse" in directive.values)
                    found += ["ordered with a chunk size"] * ("ordered clause" in directive.words)
                if not counted(node, self.program):
                    found.append("a loop that does not count an integer")
            for each in found:
                detail = f"{each} is not supported where the result depends on the threads"
                yield node.refuse("unsupported pragma", detail)


def _is_pointed_to(mention: SyntaxNode) -> bool:
    """Whether a mention gives a pointer to its variable that may outlive the statement."""
    place = whole(mention)
    if type_of(mention).is_variable_array and mention.user.kind == "subscript_expression":
        place = whole(mention.user)
    is_pointer = use_of(place) is LvalueUse.ADDRESS or (
        type_of(place).is_variable_array and use_of(place) is LvalueUse.READ
    )
    call = place.inside("call_expression")
    return is_pointer and not (call and library_name(call) in ("memset", "memcpy", "memmove"))


def _is_thread_number(node: SyntaxNode) -> bool:
    """Whether an expression asks for the thread's number, or is a variable that is given it."""
    sources = [node]
    if variable := node.variable:
        stores = (each.user for each in variable.mentions if is_store(each.user))
        sources = [*filter(None, [variable.value]), *(each["right"] for each in stores)]
    calls = (each.bare for each in sources if each.bare.kind == "call_expression")
    return any(library_name(each) == THREAD_NUMBER for each in calls)
