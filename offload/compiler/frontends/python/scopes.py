"""The variables of the function being read, and of those that it inlines."""

import inspect
from dataclasses import dataclass, field, replace
from typing import Any

from offload.compiler.frontends.python import arrays, numbers
from offload.compiler.frontends.python.attributes import is_attribute
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.source import FunctionSource
from offload.compiler.frontends.python.values import (
    ArrayView,
    BoundMethod,
    Held,
    Masked,
    Number,
    OneShot,
    SliceValue,
    Unusable,
    describe,
)
from offload.compiler.ir import INDEX, Assign, NotCompilable

Variables = dict[str, Any]


def settled(builder: IRBuilder, value: Any) -> Any:
    """A value that a variable can hold: later assignments to others leave it as it is."""
    if isinstance(value, Number):
        tag = value.tag and builder.snapshot(value.tag)
        term = builder.snapshot(value.term)
        is_copy = term is not value.term and term.dtype == INDEX
        if is_copy and (size := numbers.magnitude(builder, value.term)) is not None:
            builder.magnitudes[term] = size
        return Number(term, value.kinds, tag)
    if isinstance(value, tuple):
        return type(value)(settled(builder, each) for each in value)
    if isinstance(value, SliceValue):
        return SliceValue(*settled(builder, (value.start, value.stop, value.step)))
    if isinstance(value, BoundMethod):
        return replace(value, receiver=settled(builder, value.receiver))
    if isinstance(value, OneShot):
        raise NotCompilable("a variable holds an iterator")
    if isinstance(value, ArrayView | Masked):
        contents = (value.values if isinstance(value, Masked) else value).contents
        contents.named = True
        if contents.may_fault:  # Nothing says that every element will be used.
            arrays.demand(builder, contents)
    return value


def parameters_of(
    builder: IRBuilder, function: Held, args: tuple[Any, ...], keywords: dict[str, Any]
) -> Variables:
    """The variables that a call of one of the user's functions starts with."""
    code, slot = function.sample.__code__, function.slot
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
        raise NotCompilable(f"{describe(function)} takes any number of arguments")
    given = dict(zip(names, args, strict=False))
    free = names[max(len(args), code.co_posonlyargcount) :]
    if len(args) > code.co_argcount or not keywords.keys() <= set(free):
        raise NotCompilable(f"{describe(function)} does not take these arguments")
    given |= {name: settled(builder, value) for name, value in keywords.items()}
    for position, name in enumerate(names):
        if name not in given and position < code.co_argcount:
            given[name] = builder.read_input(f"{slot}.__defaults__[{position - code.co_argcount}]")
        elif name not in given:
            given[name] = builder.read_input(f"{slot}.__kwdefaults__[{name!r}]")
    return given


@dataclass(eq=False)
class Activation:
    """One call of a function. The region's own function has no `function`, and reads its frame."""

    source: FunctionSource
    function: Held | None = None
    # These are the calls, and the steps of unrolled loops, that lead here.
    path: tuple[Any, ...] = ()
    variables: Variables = field(default_factory=dict)
    # These are the closures' variables that the region assigns.
    captured: frozenset[str] = frozenset()
    enclosing: "Activation | None" = None  # A comprehension has the function around it here.

    def lookup(self, builder: IRBuilder, variables: Variables, name: str) -> Any:
        """A local variable's value, which may be `Unusable`."""
        if name in variables:
            return variables[name]
        if is_attribute(name):
            owner, attribute = builder.attributes.assigned[name]
            if builder.inputs.expect(f"hasattr({owner.slot}, {attribute!r})"):
                return builder.read_input(name)
            return Unusable(f"{attribute} may have no value")
        if (
            self.function is None
            and self.enclosing is None
            and builder.inputs.expect(f"{name!r} in local")
        ):
            return builder.read_input(f"local[{name!r}]")
        return Unusable(f"{name} may have no value")

    def attributes(self) -> Variables:
        """The variables that stand for attributes."""
        return {name: value for name, value in self.variables.items() if is_attribute(name)}

    def read(self, builder: IRBuilder, name: str) -> Any:
        """What a name means."""
        is_own = name in self.source.locals or is_attribute(name)
        if self.enclosing is not None and not is_own:
            return self.enclosing.read(builder, name)
        free = self.source.code.co_freevars
        if is_own or (name in free and self.function is None):
            value = self.lookup(builder, self.variables, name)
        elif self.function is None:
            value = builder.read_input(f"find_global(module, {name!r})")
        elif name not in free:
            value = builder.read_input(f"find_global({self.function.slot}.__globals__, {name!r})")
        elif name in self.captured:
            raise NotCompilable(f"a closure reads {name}, which the same code assigns")
        else:
            cell = f"{self.function.slot}.__closure__[{free.index(name)}]"
            value = builder.read_input(f"{cell}.cell_contents")
        if isinstance(value, Unusable):
            raise NotCompilable(value.reason)
        return value

    def bind(self, builder: IRBuilder, name: str, value: Any) -> None:
        """Assigns a local variable. An update like `s += x` stays one, to be seen as a sum."""
        if name not in self.source.locals and not is_attribute(name):
            raise NotCompilable(f"{name} is a global or belongs to an enclosing function")
        old = self.variables.get(name)
        if isinstance(value, Number) and isinstance(old, Number):
            own = old.term
            is_own = builder.owners.get(own) == (self, name)
            if is_own and own in value.term.variables and own.dtype == value.term.dtype:
                tag = (
                    value.tag if value.tag is old.tag else value.tag and builder.snapshot(value.tag)
                )
                builder.emit(Assign(own, value.term))
                self.variables[name] = Number(own, value.kinds, tag)
                return
        self.variables[name] = settled(builder, value)
