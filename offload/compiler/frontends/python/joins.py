"""Where paths of control meet: after a branch, at the end of a function, and at a loop's head."""

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from offload.compiler import algebra
from offload.compiler.algebra import ONE, ZERO
from offload.compiler.frontends.python import arrays, numbers, orders, ufuncs
from offload.compiler.frontends.python.attributes import is_attribute
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.scopes import Activation, Variables
from offload.compiler.frontends.python.values import (
    KINDS,
    SOME_VIEW,
    ArrayView,
    Axis,
    AxisOrder,
    Held,
    Known,
    Number,
    Unusable,
    describe,
    dtype_of,
)
from offload.compiler.ir import INDEX, Alias, Assign, NotCompilable, Statement, Tensor, Term

# An arrival has the variables on one path, and a gap at that path's end.
Arrival = tuple[Variables, list[Statement]]


def same(one: Any, other: Any) -> bool:
    """Whether two values are certain to be one."""
    if isinstance(one, Known) and isinstance(other, Known):
        return one.value is other.value
    if isinstance(one, tuple) and type(one) is type(other):
        return len(one) == len(other) and all(map(same, one, other))
    if isinstance(one, ArrayView) and isinstance(other, ArrayView):
        return one == other and one.identity is other.identity
    return bool(one == other)


def _shared_number(
    builder: IRBuilder,
    owner: Hashable,
    site: Hashable,
    kinds: Iterable[str],
    values: Sequence[Number],
) -> Number:
    """The variable in which numbers meet. It is the one that the name has already, if any."""
    ordered = tuple(each for each in KINDS if each in set(kinds))
    dtype = numbers.storage_for(ordered, builder.decided("wide", site))
    own = (x.term for x in values if builder.owners.get(x.term) == owner and x.term.dtype == dtype)
    variable = next(own, None) or builder.variable(dtype)
    tag = algebra.variable(f"{variable.data}kind", INDEX)
    builder.owners[variable] = builder.owners[tag] = owner
    return Number(variable, ordered, tag if ordered[1:] else None)


def _send_number(builder: IRBuilder, site: Hashable, shared: Number, value: Number) -> None:
    dtype = shared.term.dtype
    exact = numbers.holds_exactly(builder, value.term, dtype)
    if not builder.prover.guard(exact):
        if dtype != numbers.storage_for(shared.kinds, wide=True):
            builder.decide("wide", site)
        builder.require(exact, None, "an integer has outgrown 53 bits")
    if shared.tag is not None:
        which, ceiling = value.which, builder.ceilings.get(shared.tag)
        if ceiling is not None:
            builder.ceilings[shared.tag] = max(ceiling, *map(KINDS.index, value.kinds))
            if which.op == "const" and which.data >= ceiling:
                # In this form the update of the tag is a reduction.
                which = algebra.apply("maximum", shared.tag, which)
        builder.emit(Assign(shared.tag, which))
    builder.emit(Assign(shared.term, ufuncs.recast(value.term, dtype)))


def _fits(builder: IRBuilder, model: ArrayView, value: Any) -> bool:
    if not isinstance(value, ArrayView) or (value.dtype, value.ndim) != (model.dtype, model.ndim):
        return False
    return all(map(builder.prover.equal, model.shape, value.shape))


def _placement(builder: IRBuilder, value: ArrayView) -> tuple[Tensor, Term, tuple[Term, ...]]:
    base = arrays.demand(builder, value.contents)
    return base, *arrays.strides_of(value, base)


def _shared_array(tensor: Tensor, order: arrays.Ordering, may_be_view: bool = False) -> ArrayView:
    made = arrays.in_memory(tensor, functools.cache(order), is_dense=False)
    made.contents.named = True
    return replace(made, identity=SOME_VIEW) if may_be_view else made


def merge(
    builder: IRBuilder, owner: Hashable, values: list[Any], gaps: list[list[Statement]]
) -> Any:
    """The value after paths with these values have met. It fills the gaps at their ends."""
    first, site = values[0], builder.site()
    if all(same(first, each) for each in values[1:]):
        return first
    if all(isinstance(each, Number) for each in values):
        kinds = {kind for each in values for kind in each.kinds}
        shared = _shared_number(builder, owner, site, kinds, values)
        for value, gap in zip(values, gaps, strict=True):
            with builder.nested(body=gap):
                _send_number(builder, site, shared, value)
        return shared
    if isinstance(first, ArrayView) and all(_fits(builder, first, each) for each in values):
        places = [_placement(builder, each) for each in values]
        unit = all(not strides or strides[-1] is ONE for _, _, strides in places)
        tensor = builder.tensor(first.dtype, first.shape, unit, site)
        for (base, offset, strides), gap in zip(places, gaps, strict=True):
            gap.append(Alias(tensor, base, offset, strides))
            builder.overlaps.inherit(tensor, base)
        may_be_view = any(each.identity for each in values)
        return _shared_array(tensor, lambda: orders.common(builder, values), may_be_view)
    if all(type(each) is tuple and len(each) == len(first) for each in values):
        columns = enumerate(zip(*values, strict=True))
        items = tuple(merge(builder, (owner, at), list(each), gaps) for at, each in columns)
        return next((each for each in items if isinstance(each, Unusable)), items)
    reasons = (each for each in values if isinstance(each, Unusable))
    return next(
        reasons, Unusable("a value's type or shape depends on the path that the code takes")
    )


def join(
    builder: IRBuilder, scope: Activation, arrivals: list[Arrival], live: frozenset[str]
) -> bool:
    """Sets the variables to what they are after some paths have met. False if there are none."""
    if len(arrivals) == 1:
        scope.variables = arrivals[0][0]
    elif arrivals:
        merged, gaps = {}, [gap for _, gap in arrivals]
        names = {name for variables, _ in arrivals for name in variables}
        for name in sorted(each for each in names if each in live or is_attribute(each)):
            values = []
            for variables, gap in arrivals:
                with builder.nested(body=gap):
                    values.append(scope.lookup(builder, variables, name))
            merged[name] = merge(builder, (scope, name), values, gaps)
        scope.variables = merged
    return bool(arrivals)


def detach(builder: IRBuilder, arrival: Arrival, before: Variables) -> None:
    """Makes the values on a path out of a loop independent of the loop's counter."""
    variables, gap = arrival
    for name, value in variables.items():
        if isinstance(value, Number) and not builder.counters.isdisjoint(value.term.variables):
            gap.append(Assign(copy := builder.variable(value.term.dtype), value.term))
            variables[name] = Number(copy, value.kinds, value.tag)
        elif not isinstance(value, Number) and not same(value, before.get(name)):
            variables[name] = Unusable(f"{name} is used after a loop that only a break leaves")


class LoopHead:
    """The variables that one iteration of a loop hands to the next.

    Making it emits their first values. What the loop does to their types, and to which of their
    arrays may overlap, is known from earlier passes.
    """

    def __init__(self, builder: IRBuilder, scope: Activation, site: Hashable, names: Iterable[str]):
        self._builder, self._scope, self._site = builder, scope, site
        self._first = builder.serial()  # The tensors that the loop defines have higher numbers.
        stored = (x for x in builder.attributes.assigned if builder.decided("stores", site, x))
        self.names = frozenset((*names, *stored))
        builder.open_loops.append(site)
        self._values: Variables = {}
        self._tensors: dict[str, Tensor] = {}
        self._outliving: list[Tensor] = []
        self._tags: list[Term] = []
        bases: dict[str, Tensor] = {}
        for name in sorted(self.names):
            value, key = scope.lookup(builder, scope.variables, name), (site, name)
            if isinstance(value, Number):
                kinds = builder.decisions.kinds.get(key, frozenset()) | set(value.kinds)
                shared = _shared_number(builder, (scope, name), key, kinds, [value])
                _send_number(builder, key, shared, value)
                if shared.tag is not None and shared.tag not in builder.ceilings:
                    builder.ceilings[shared.tag] = KINDS.index(shared.kinds[-1])
                    self._tags.append(shared.tag)
                value = shared
            elif isinstance(value, ArrayView) and builder.decided("rebound", key):
                base, offset, strides = _placement(builder, value)
                unit = not strides or (strides[-1] is ONE and not builder.decided("strided", key))
                self._tensors[name] = tensor = builder.tensor(value.dtype, value.shape, unit, key)
                builder.emit(Alias(tensor, base, offset, strides))
                bases[name] = base
                may_be_view = bool(value.identity) or builder.decided("view", key)
                order = functools.partial(self._order, key, value)
                value = _shared_array(tensor, order, may_be_view)
            self._values[name] = scope.variables[name] = value
        self._relate(bases)
        for tensor in self._tensors.values():
            for other, its_site in list(builder.sites.items()):
                if builder.decided("overlap", builder.sites[tensor], its_site):
                    builder.overlaps.add(tensor, other)

    def _order(self, key: Hashable, first: ArrayView) -> AxisOrder:
        """An array keeps the order of its first value, which `go_round` then has to prove."""
        self._builder.decide("ordered", key)
        return orders.of(self._builder, first)

    def _relate(self, bases: dict[str, Tensor]) -> None:
        """Notes what the head's tensors may overlap, if they take these values all at once."""
        builder = self._builder
        for name, base in bases.items():
            near = builder.overlaps.of(base)
            others = [self._tensors[n] for n, each in bases.items() if n != name and each in near]
            earlier = [each for each in near if builder.births.get(each, 0) < self._first]
            for other in (*earlier, *others):
                builder.decide("overlap", (self._site, name), builder.sites[other])

    def go_round(self) -> None:
        """Emits the values for the next iteration, from the variables as they are now."""
        builder, places = self._builder, {}
        for name, head in self._values.items():
            value, key = self._scope.variables[name], (self._site, name)
            if isinstance(head, Number) and isinstance(value, Number):
                if not set(value.kinds) <= set(head.kinds):
                    builder.decisions.kinds[key] = frozenset(value.kinds + head.kinds)
                    builder.again = True
                else:
                    _send_number(builder, key, head, value)
            elif isinstance(head, ArrayView) and _fits(builder, head, value):
                if name in self._tensors:
                    places[name] = _placement(builder, value)
                    if builder.decided("ordered", key):
                        orders.common(builder, [head, value])
                    if value.identity and not head.identity:
                        builder.decide("view", key)
                elif not same(value, head):
                    builder.decide("rebound", key)
            elif isinstance(head, Unusable):
                continue  # Nothing has read it, and nothing after the loop can.
            elif not same(head, value):
                raise NotCompilable(f"{name} changes its type or its shape in the loop")
        self._relate({name: base for name, (base, _, _) in places.items()})
        for name, (base, offset, strides) in places.items():
            if base in self._tensors.values():  # It is about to change, as in a swap.
                copy = arrays.alias(builder, base, self._tensors[name].shape, offset, strides)
                places[name] = copy, ZERO, arrays.strides_of(arrays.in_memory(copy), copy)[1]
        for name, (base, offset, strides) in places.items():
            if strides and strides[-1] is not ONE:
                builder.decide("strided", (self._site, name))
            builder.emit(Alias(self._tensors[name], base, offset, strides))

    def outliving(self, value: Any, counter: Term, final: Callable[[Term], Term]) -> Any:
        """A value at the end of the body, in terms that mean something after the last iteration."""
        builder = self._builder
        if isinstance(value, Number):
            return Number(final(value.term), value.kinds, value.tag and final(value.tag))
        if type(value) is tuple:
            return tuple(self.outliving(each, counter, final) for each in value)
        if isinstance(value, Known | Held | Unusable):
            return value
        if not isinstance(value, ArrayView) or any(
            counter in n.variables for n in value.contents.shape
        ):
            return Unusable(f"{describe(value)} from the last iteration is used after the loop")
        contents, tensor = value.contents, arrays.demand(builder, value.contents)
        if tensor in self._tensors.values():  # The loop is about to point that one elsewhere.
            whole = arrays.strides_of(arrays.in_memory(tensor), tensor)
            tensor = arrays.alias(builder, tensor, tensor.shape, *whole)
            contents = _shared_array(tensor, contents.order).contents
        if builder.births.get(tensor, 0) > self._first:
            self._outliving.append(tensor)
        axes = tuple(Axis(final(start), axis, final(step)) for start, axis, step in value.axes)
        return ArrayView(contents, tuple(map(final, value.shape)), axes, value.identity)

    def close(self) -> None:
        """Ends the loop. What it has handed on may be the memory of what outlives it."""
        for tensor, other in itertools.product(self._tensors.values(), self._outliving):
            self._builder.overlaps.add(tensor, other)
        self._builder.open_loops.pop()
        for tag in self._tags:
            del self._builder.ceilings[tag]

    def is_mixed(self, name: str) -> bool:
        """Whether a variable is a number whose kind the loop changes."""
        return isinstance(head := self._values[name], Number) and head.tag is not None

    def narrowed(self, name: str, last: Number) -> Number:
        """A number after a loop that did run, given its value at the end of the body."""
        head: Number = self._values[name]
        if len(last.kinds) > 1 or dtype_of(last.kind) != head.term.dtype:
            return head
        return Number(head.term, last.kinds)
