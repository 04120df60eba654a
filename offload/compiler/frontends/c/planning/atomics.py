"""Decides how a kernel keeps `atomic` and `critical` statements apart.

Where it can, a critical section becomes separate atomic operations. Otherwise it takes a lock. Many
threads at one lock are far slower than the host, so a loop may use the lock only under a test that
soon fails for most of them, as in `if (x > best) { best = x; where = i; }`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from offload.compiler.frontends.c.analysis.lvalues import STORES, root_variable, use_of, whole
from offload.compiler.frontends.c.analysis.program import CProgram
from offload.compiler.frontends.c.analysis.updates import (
    EXTREMES,
    Update,
    as_update,
    expression_of,
    extreme,
    is_store,
    same,
)
from offload.compiler.frontends.c.reading.tree import Symbol, SyntaxNode
from offload.compiler.frontends.c.reading.types import type_of, value_of


@dataclass(frozen=True)
class AtomicAccess:
    """One indivisible access. An update whose sign is "=" stores, and one with no sign loads."""

    update: Update
    captured: SyntaxNode | None = None  # The place that receives the old or the new value.
    gives_old: bool = False

    @property
    def is_contended(self) -> bool:
        """Whether threads that meet at one element have to retry until each has had its turn."""
        sign, code = self.update.sign, type_of(self.update.target).code
        if sign in ("+", "-"):
            return bool(code) and (code[1] in "12" or not self.update.operation)
        return sign not in ("", "=", "&", "|", "&&", "||", *EXTREMES)


@dataclass
class Exclusion:
    """How one kernel runs its protected statements."""

    accesses: dict[SyntaxNode, AtomicAccess] = field(default_factory=dict)
    # Each section that takes the lock, with any test that may be made before taking it.
    locked: dict[SyntaxNode, SyntaxNode | None] = field(default_factory=dict)


def exclusion(program: CProgram, statements: Sequence[SyntaxNode]) -> Exclusion:
    """The plan for all the `atomic` and `critical` statements that one kernel may run."""
    found = Exclusion()
    critical = []
    for statement in statements:
        if statement.directive("atomic") and (access := _atomic(statement)):
            found.accesses[statement] = access
        else:
            critical.append(statement)
    if (split := _as_accesses(program, critical)) is not None:
        found.accesses |= split
        return found
    tests = [_new_extreme(program, each) for each in critical]
    first = tests[0]
    is_one_extreme = all(
        first and each and each.sign == first.sign and same(each.target, first.target)
        for each in tests
    )
    for each in critical:
        found.locked[each] = each.statements[0]["condition"] if is_one_extreme else None
    return found


def _atomic(statement: SyntaxNode) -> AtomicAccess | None:
    parts = [expression_of(each) for each in statement.statements]
    if statement.directive("capture"):
        return _capture(parts)
    if len(parts) != 1:
        return None
    if statement.directive("read"):
        return (
            AtomicAccess(Update(parts[0]["right"], "", ()), parts[0]["left"])
            if is_store(parts[0])
            else None
        )
    update = _store(parts[0]) if statement.directive("write") else as_update(parts[0])
    return AtomicAccess(update) if update else None


def _store(node: SyntaxNode) -> Update | None:
    is_word = is_store(node) and type_of(node["left"]).is_number
    return Update(node["left"].bare, "=", (node["right"],)) if is_word else None


def _capture(parts: list[SyntaxNode]) -> AtomicAccess | None:
    for number, store in enumerate(parts):
        if not is_store(store):
            continue
        if len(parts) == 1 and (update := as_update(store["right"])):
            return AtomicAccess(update, store["left"], update.gives_old)
        update = (as_update(parts[1 - number]) or _store(parts[1 - number])) if parts[1:] else None
        if len(parts) == 2 and update and same(update.target, store["right"]):
            return AtomicAccess(update, store["left"], gives_old=number == 0)
    return None


def _as_accesses(
    program: CProgram, sections: Sequence[SyntaxNode]
) -> dict[SyntaxNode, AtomicAccess] | None:
    """The sections' statements as atomic operations, if no thread could tell the difference."""
    reads: list[SyntaxNode] = []
    groups: list[dict[SyntaxNode, Update]] = []
    for section in sections:
        groups.append({})
        if not _split(section, groups[-1], reads):
            return None
    # The ways in which each variable is changed. A flag's way is its constant.
    ways: dict[Symbol | None, set[str | float | None]] = defaultdict(set)
    for update in (update for group in groups for update in group.values()):
        way = value_of(update.operands[0]) if update.sign == "=" else update.operation
        ways[root_variable(update.target)].add(way)
        reads += [*update.operands, *update.target.walk("subscript_argument_list")]
    if None in ways or not all(map(program.is_pure, reads)):
        return None
    if any(
        name.variable in ways for read in reads for name in read.walk("identifier") if name.variable
    ):
        return None
    for group in (group for group in groups if len(group) > 1):
        used = [ways[root_variable(update.target)] for update in group.values()]
        if any(len(each) > 1 or None in each for each in used):
            return None
    return {node: AtomicAccess(update) for group in groups for node, update in group.items()}


def _split(statement: SyntaxNode, found: dict[SyntaxNode, Update], tests: list[SyntaxNode]) -> bool:
    if update := as_update(statement) or _store(expression_of(statement)):
        found[statement] = update
        return True
    if statement.kind == "if_statement":
        tests.append(statement["condition"])
        return all(_split(arm, found, tests) for arm in statement.children[1:])
    is_block = statement.kind in ("compound_statement", "else_clause")
    return is_block and all(_split(each, found, tests) for each in statement.children)


def _new_extreme(program: CProgram, section: SyntaxNode) -> Update | None:
    """The update of `best` in a section that is `if (x > best) { ...; best = x; ... }`."""
    (test, *rest) = section.statements or [section]
    if rest or test.kind != "if_statement" or test.get("alternative"):
        return None
    for store in filter(is_store, map(expression_of, test["consequence"].statements)):
        update = extreme(store["left"], test["condition"], store["right"], store["left"])
        if update and (best := root_variable(update.target)) and program.is_pure(test["condition"]):
            changed = [each for each in best.mentions_in(test) if use_of(_element(each)) in STORES]
            is_steady = not any(map(best.is_in, update.operands))
            return update if len(changed) == 1 and is_steady else None
    return None


def _element(mention: SyntaxNode) -> SyntaxNode:
    """The lvalue that a mention starts, which may be reached through the mention as a pointer."""
    is_followed = type_of(mention).layers and mention.role == "argument"
    return whole(mention.user if is_followed else mention)
