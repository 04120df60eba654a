"""Finds the operands of a call whose arguments are more than plain arrays under plain clauses.

A clause reaches its arrays by its own path, such as `self.u[1:]`, but the body gets whole
arguments. So the clauses go first, and each claims the arrays that it found. Then the walk finds
every array that the body can reach, and each either has a claim, becomes an operand that no clause
names, is a view of an operand, or stays on the host.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations, takewhile
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from offload.clauses import Scope
from offload.errors import ClauseError
from offload.layout import Layout, layout_of, root_of
from offload.runtime import state
from offload.runtime.call.containers import INSTANCE, PLAIN_ARRAYS, SPARSE, kind_of
from offload.runtime.call.evaluation import Evaluated, evaluate
from offload.runtime.call.leaves import leaves
from offload.runtime.call.operand_list import OperandList, for_part
from offload.runtime.call.program import Arguments, Program, roots, unnamed_rule
from offload.runtime.call.reach import Reach
from offload.runtime.call.walk import Edge
from offload.runtime.mapping.operands import (
    DeviceData,
    Rule,
    can_hold,
    is_array_type,
    is_labels,
    make_rule,
    on_gpu,
    renamed,
)
from offload.runtime.mapping.overlap import contains, share

_EFFECT = attrgetter("direction", "unnamed", "yields", "read_only", "split")
_OPERATIONS = {"__add__", "__mul__", "__getitem__", "__setitem__", "__array_ufunc__"}


class Source(NamedTuple):
    """The caller's array, and the operands that could stand for it in the body."""

    original: Any
    operands: list[int]
    host_side: bool = False  # The host side of an `into` stands for just the part that is copied.
    derived: bool = False  # A derived array is not an operand itself, but lies inside an operand.


class _Found:
    """A NumPy array that no clause has claimed."""

    def __init__(self, edge: Edge, wanted: bool) -> None:
        self.edge = edge
        self.layout = layout_of(edge.value)
        self.wanted = wanted
        self.named = False  # Whether some code names an attribute that leads to the array.
        self.rules: list[Rule] = []
        # Whether the body needs the array as it is, which the device cannot provide.
        self.is_hosts = False


class Binder:
    """Adds one call's operands to `operand_list`."""

    def __init__(
        self,
        operand_list: OperandList,
        program: Program,
        arguments: Arguments,
        values: Sequence[Any],
        scope: Scope | None,
    ) -> None:
        # This has the rules for each object that a clause names, by the object's id.
        self.covers: dict[int, list[Rule]] = {}
        # The keys are the ids of the arrays that the walk found.
        self.sources: dict[int, Source] = {}
        self._operand_list = operand_list
        self._names = program.parameters.names
        self._ready = arguments.ready
        self._values = values
        self._defaults = arguments.defaults
        self._claims: dict[Hashable, Source] = {}
        if not arguments.constant:
            scope = scope or program.scope(values)
            self._defaults = program.defaults(arguments.defaults, scope)
            for clause in arguments.remaining:
                owners = [root if root in self._names else None for root in roots(clause)]
                self._add(evaluate(clause, scope, self._defaults), owners)

    @property
    def wants_everything(self) -> bool:
        """Whether the directive does something to an array even if the body never touches it."""
        alloc_if, free_if, _, _, split = self._defaults
        return alloc_if is not None or free_if is not None or bool(split)

    def argument(self, position: int) -> Source | None:
        """Applies a parameter's clause. Gives its source if it is itself an array or a name."""
        value, rule, name = self._values[position], self._ready[position], self._names[position]
        if rule is not None and not rule.unnamed:
            self._add(Evaluated(rule, value, None), [name])
        if source := self._claim(name, value):
            return source
        if is_array_type(type(value)):
            rule = unnamed_rule(name, self._defaults)
            if (index := self._operand_list.add(rule, value, named=False)) is not None:
                return Source(value, [index])
        return None

    def bind(self, reach: Reach) -> None:
        """Settles every array that the walk found."""
        found: dict[int, _Found] = {}
        for wanted, edges in ((True, reach.wanted), (False, reach.others)):
            for edge in edges:
                self._sort(edge, wanted, reach, found)
        if found:
            _want_whole_matrices(reach, found)
            self._bind_found([*found.values()])

    def _add(self, clause: Evaluated, owners: list[str | None]) -> None:
        """Adds a clause, which claims the arrays that it finds.

        `owners` has the parameter that the clause names, and then the one that its `into` names. An
        item is None where the name is not a parameter.
        """

        def claim(value: Any, index: int, host_side: bool) -> None:
            outward = clause.rule.direction == "out"
            is_destination = clause.into is not None and host_side == outward
            key = [*owners, None][is_destination], _identity(value)
            known = self._claims.get(key)
            if known is None or (known.host_side and not host_side):
                self._claims[key] = Source(value, [index], host_side)
            elif not host_side:
                known.operands.append(index)

        if not is_array_type(type(clause.value)):
            rules = self.covers.setdefault(id(clause.value), [])
            if owners[0] is not None and _only_gives_direction(clause):
                rules.append(clause.rule)
                return
        self._operand_list.add_clause(clause, claim)

    def _claim(self, owner: str | None, value: Any) -> Source | None:
        source = self._claims.get((owner, _identity(value))) if self._claims else None
        return source if source is None else source._replace(original=value)

    def _sort(self, edge: Edge, wanted: bool, reach: Reach, found: dict[int, _Found]) -> None:
        value, origin = edge.value, edge.origin
        if source := self._claim(origin.owner, value):
            self.sources.setdefault(id(value), source)
            if not origin.rules:
                return
        if not isinstance(value, np.ndarray):
            is_device = isinstance(value, DeviceData) or (wanted and on_gpu(value))
            if wanted and (origin.strict or is_device) and id(value) not in self.sources:
                for rule in () if is_labels(value) else self._rules(edge, reach):
                    self._add_operand(rule, value)
            return
        is_plain = type(value) in PLAIN_ARRAYS
        may_stay = not isinstance(value, np.matrix | np.ma.MaskedArray) or not origin.strict
        if not can_hold(value.dtype) or (may_stay and _acts_differently(value, reach)):
            if wanted and not value.dtype.hasobject:
                found.setdefault(id(value), _Found(edge, False)).is_hosts = True
            return
        if not (is_plain or wanted):
            return
        # A pipeline would refuse what overlaps its split operands, and what it cannot spread.
        is_pipelines = self._defaults.split and origin.owner is None
        is_pipelines = is_pipelines and (not origin.variable or reach.is_assigned(edge))
        wanted = wanted and (is_plain or origin.strict) and not is_pipelines
        each = found.get(id(value)) or found.setdefault(id(value), _Found(edge, wanted))
        each.named |= not is_pipelines and (not edge.key or reach.is_read(edge.key))
        if wanted or not each.wanted:
            each.wanted = wanted
            for rule in self._rules(edge, reach):
                if not any(_same_effect(rule, other) for other in each.rules):
                    each.rules.append(rule)

    def _rules(self, edge: Edge, reach: Reach) -> list[Rule]:
        name, origin, defaults = edge.name, edge.origin, self._defaults
        if origin.rules:
            return [for_part(rule, name, edge.value) for rule in origin.rules]
        if origin.owner is not None:
            whole = name if name in defaults.split else origin.owner
            return [renamed(unnamed_rule(whole, defaults), name)]
        if origin.variable is None or reach.is_assigned(edge):
            return [make_rule(name, "inout", unnamed=True, yields=True)]
        pragma = defaults.pragma
        return [make_rule(name, "in", unnamed=True, yields=True, read_only=True, pragma=pragma)]

    def _bind_found(self, found: list[_Found]) -> None:
        """Settles the unclaimed arrays. Those whose spans overlap are settled together."""
        spans: list[tuple[Layout, _Found | int]] = [(each.layout, each) for each in found]
        for index, (_, subject, _) in enumerate(self._operand_list.operands):
            if isinstance(subject, Layout):
                spans.append((subject, index))
        spans.sort(key=lambda span: span[0].lo)
        clusters: dict[int, list[_Found | int]] = {}
        cluster: list[_Found | int] = []
        end = 0
        for layout, member in spans:
            if layout.lo >= end:
                cluster = []
            cluster.append(member)
            clusters[id(member)] = cluster
            end = max(end, layout.hi)
        # The arrays are taken in the order of the walk, which is the same in every run.
        for each in found:
            cluster = clusters[id(each)]
            if any(isinstance(member, _Found) and member.is_hosts for member in cluster):
                cluster[:] = self._without_hosts(cluster)
            if len(cluster) > 1:
                self._bind_cluster(cluster)
            elif cluster and isinstance(alone := cluster[0], _Found):  # noqa: SIM102
                if alone.wanted or _presence(alone.layout) == "whole":
                    self._move(alone)
            cluster.clear()

    def _without_hosts(self, cluster: list[_Found | int]) -> list[_Found | int]:
        """The cluster without the arrays that have to stay on the host, and without their views.

        Raises if the memory of such an array is on the device for this call.
        """
        hosts = [member for member in cluster if isinstance(member, _Found) and member.is_hosts]
        operands = [
            self._operand_list.operands[index] for index in cluster if isinstance(index, int)
        ]
        changing = [_layout(subject) for rule, subject, _ in operands if rule.direction != "in"]
        for each in hosts:
            if _presence(each.layout) != "none" or any(share(each.layout, x) for x in changing):
                value = each.edge.value
                kind = type(value).__name__ if can_hold(value.dtype) else f"{value.dtype} array"
                raise ClauseError(
                    f"{each.edge.name} is a {kind}, which only the host can hold, and its memory "
                    "is on the device for this call. Give it a copy of its own, or make it inside "
                    "the body."
                )
        return [
            member
            for member in cluster
            if isinstance(member, int)
            or not (member.is_hosts or any(share(member.layout, x.layout) for x in hosts))
        ]

    def _bind_cluster(self, cluster: list[_Found | int]) -> None:
        operands = self._operand_list.operands
        indices = [member for member in cluster if isinstance(member, int)]
        found = [member for member in cluster if isinstance(member, _Found)]
        found.sort(key=lambda each: -each.layout.nbytes)
        moved = [_layout(operands[index][1]) for index in indices]
        split = [_layout(operands[index][1]) for index in indices if operands[index][0].split]
        split += [each.layout for each in found if any(rule.split for rule in each.rules)]
        moved += [each.layout for each in found if each.wanted]
        chosen: list[_Found] = []
        rest: list[_Found] = []
        for each in found:
            is_chosen = each.wanted or _is_needed(each, moved, split)
            (chosen if is_chosen else rest).append(each)
        if self.wants_everything or self._defaults.pragma:
            for each in chosen:
                self._move(each)
            return
        wholes = [index for index in indices if self._moves_whole(index, unnamed=True)]
        for each in [*_common_base(chosen, moved), *chosen]:
            if not all(map(_is_unnamed_inout, each.rules)) or not self._derive(each, wholes):
                first = len(operands)
                self._move(each)
                indices += range(first, len(operands))
                wholes += [i for i in range(first, len(operands)) if self._moves_whole(i, True)]
        wholes = [index for index in indices if self._moves_whole(index, unnamed=False)]
        for each in rest:
            self._derive(each, wholes)

    def _moves_whole(self, index: int, unnamed: bool) -> bool:
        """Whether an operand has the same arrangement on the device, and all of it is there."""
        rule, subject, host = self._operand_list.operands[index]
        layout = _layout(subject)
        is_whole = host is None and is_whole_array(rule) and _is_packed(layout)
        return is_whole and (not unnamed or (_is_unnamed_inout(rule) and layout.writeable))

    def _derive(self, each: _Found, wholes: list[int]) -> bool:
        for index in wholes:
            whole = _layout(self._operand_list.operands[index][1])
            if whole.dtype == each.layout.dtype and _lies_inside(each.layout, whole):
                value = each.edge.value
                self.sources.setdefault(id(value), Source(value, [index], derived=True))
                return True
        return False

    def _move(self, each: _Found) -> None:
        for rule in each.rules:
            self._add_operand(rule, each.edge.value)

    def _add_operand(self, rule: Rule, value: Any) -> None:
        index = self._operand_list.add(rule, value, named=False)
        if index is not None:
            source = self.sources.get(id(value))
            others = [] if source is None or source.host_side else source.operands
            self.sources[id(value)] = Source(value, [*others, index])


def is_whole_array(rule: Rule) -> bool:
    """Whether a rule is for all of its array."""
    return rule.section is None and rule.length is None and rule.alloc is None


def _acts_differently(array: Any, reach: Reach) -> bool:
    """Whether the code could tell an instance of a subclass from a plain array."""
    if type(array) in PLAIN_ARRAYS:
        return False
    bases = takewhile(lambda base: base not in PLAIN_ARRAYS, type(array).__mro__)
    own = {name for base in bases for name in vars(base)} | set(getattr(array, "__dict__", ()))
    return not own.isdisjoint(_OPERATIONS) or any(
        reach.is_named(name) for name in own if not name.startswith("__")
    )


def _is_packed(layout: Layout) -> bool:
    """Whether the planner is sure to give a layout the same strides on the device."""
    return layout.dense and layout.dtype.isnative and min(layout.strides, default=1) > 0


def _lies_inside(part: Layout, whole: Layout) -> bool:
    """Whether `part` is in the span of `whole`, and a kernel could load its elements there."""
    unit = part.dtype.alignment if part.dtype.names else part.dtype.itemsize
    aligned = all(step % unit == 0 for step in (part.address - whole.lo, *part.strides))
    return whole.lo <= part.lo and part.hi <= whole.hi and aligned and part.dtype.isnative


def _layout(subject: Any) -> Layout:
    assert isinstance(subject, Layout)
    return subject


def _is_needed(each: _Found, moved: list[Layout], split: list[Layout]) -> bool:
    """Whether an array that the body is not known to touch has to become an operand."""
    presence = _presence(each.layout)
    if presence == "part" or any(share(each.layout, other) for other in split):
        return False
    return presence == "whole" or (each.named and any(share(each.layout, x) for x in moved))


def _presence(layout: Layout) -> str:
    """How much of an array is on some device: "whole", "part" or "none"."""
    runtime = state.current()
    with runtime.scheduler.lock:
        for device in runtime.devices.values() if layout.size else ():
            if device.table.dead:
                device.drop_dead()
            if (entry := device.table.overlapping(layout.lo, layout.hi)) is not None:
                return "whole" if entry.holds(layout) else "part"
    return "none"


def _common_base(chosen: list[_Found], moved: list[Layout]) -> Iterator[_Found]:
    """Yields the array that `chosen` are views of, if two overlap and neither holds the other."""
    if not chosen or not all(_is_unnamed_inout(rule) for x in chosen for rule in x.rules):
        return
    first = chosen[0].edge
    if all(each.edge.key.rstrip("[]") == each.edge.origin.owner for each in chosen):
        return  # The caller has passed the views themselves, and could pass their base instead.
    layouts = [*{*moved, *(each.layout for each in chosen)}]
    largest = max(layouts, key=lambda layout: layout.nbytes)
    if all(contains(largest, layout) for layout in layouts):
        return
    base = _Found(first._replace(value=root_of(first.value)), wanted=True)
    base.rules = [renamed(chosen[0].rules[0], f"{first.name}.base")]
    is_usable = can_hold(base.layout.dtype) and _presence(base.layout) == "none"
    if is_usable and any(
        share(a, b) and not contains(a, b) and not contains(b, a)
        for a, b in combinations(layouts, 2)
    ):
        yield base


def _want_whole_matrices(reach: Reach, found: dict[int, _Found]) -> None:
    """Marks all of a sparse matrix's arrays as wanted if any of them is wanted or present.

    A sparse matrix cannot have some of its arrays on the device and others on the host.
    """
    for node in reach.nodes.values():
        if node.kind is SPARSE:
            parts = [found[id(item)] for item in node.items if id(item) in found]
            if any(part.wanted or _presence(part.layout) == "whole" for part in parts):
                for part in parts:
                    part.wanted = True


def _only_gives_direction(clause: Evaluated) -> bool:
    """Whether a clause on an object can leave out the arrays that the body never touches."""
    rule = clause.rule
    if kind_of(type(clause.value)) is not INSTANCE or rule.split or clause.into is not None:
        return False
    if hasattr(clause.value, "__array__") or hasattr(clause.value, "__array_interface__"):
        return False  # Such an object counts as an array once a clause names it.
    if not rule.yields or not is_whole_array(rule) or rule.direction == "nocopy":
        return False
    return next(leaves(clause.value, "", lambda x: is_array_type(type(x))), None) is not None


def _is_unnamed_inout(rule: Rule) -> bool:
    return rule.unnamed and rule.yields and not rule.read_only and not rule.split


def _same_effect(a: Rule, b: Rule) -> bool:
    return _EFFECT(a) == _EFFECT(b)


def _identity(value: Any) -> Hashable:
    """A key that is equal for equal views of an array.

    An id would not do: a property, or a registered type's `flatten`, may give a new view each time.
    """
    if not issubclass(type(value), np.ndarray):
        return id(value)
    return layout_of(value).address, value.shape, value.strides, value.dtype
