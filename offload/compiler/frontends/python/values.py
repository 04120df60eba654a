"""What the front end knows of a Python value while it reads the code that computes it.

A tuple of values stands for a tuple.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from offload.compiler import algebra
from offload.compiler.algebra import ONE, ZERO
from offload.compiler.ir import TYPES, NotCompilable, Tensor, Term

# A number's kind is the name of a Python type, or one of the IR's types for a NumPy scalar.
PYTHON_KINDS = {"bool": "b1", "int": "i8", "float": "f8", "complex": "c16"}
PYTHON_TYPES = {"bool": bool, "int": int, "float": float, "complex": complex}
KINDS = (*PYTHON_KINDS, *TYPES)

Index = tuple[Term, ...]
AxisOrder = tuple[int, ...]  # It lists axes from the longest stride to the shortest.


def dtype_of(kind: str) -> str:
    """The IR's type for a kind of number."""
    return PYTHON_KINDS.get(kind, kind)


@dataclass(frozen=True)
class Number:
    """A Python number or a NumPy scalar.

    Its kind may depend on the path that the program took, as when a sum starts at `0`. Then `tag`
    is the kind's position in `KINDS`, and `term` has a type that holds the value exactly.
    """

    term: Term
    kinds: tuple[str, ...]
    tag: Term | None = None

    @property
    def kind(self) -> str:
        """Its one kind."""
        if len(self.kinds) > 1:
            raise NotCompilable(f"a number may be of any of the types {', '.join(self.kinds)}")
        return self.kinds[0]

    @property
    def which(self) -> Term:
        """The position of its kind in `KINDS`."""
        return self.tag or algebra.const(KINDS.index(self.kind))


def number(term: Term, kind: str | None = None) -> Number:
    """A number of one kind, which is by default the NumPy scalar of the term's type."""
    return Number(term, (kind or term.dtype,))


def literal_number(value: bool | int | float | complex) -> Number:
    """A Python number that is known now."""
    kind = type(value).__name__
    if isinstance(value, int) and abs(value) >= 2**62:
        raise NotCompilable("an integer needs more than 62 bits")
    return number(algebra.const(value, PYTHON_KINDS[kind]), kind)


@dataclass(eq=False)
class Contents:
    """The elements of an array: a tensor in memory, or a formula that gives any one of them."""

    dtype: str
    shape: Index
    # It gives NumPy's order in memory. Once it has been called, the tensor has that order too.
    order: Callable[[], AxisOrder]
    tensor: Tensor | None = None
    formula: Callable[[Index], Term] | None = None
    site: Hashable = None  # It names the operation that made it, in every pass over the code.
    born: int = 0  # It says how many writes came before it.
    loops: tuple[int, ...] = ()  # These are the program's loops around the place where it was made.
    sources: frozenset[Tensor] = frozenset()  # The formula reads these tensors.
    reduces: bool = False  # The formula has a loop.
    is_free: bool = False  # The formula reads nothing, and costs less than a load would.
    may_fault: bool = False  # The formula checks an index, so each element has to be computed.
    # In NumPy it may be a view of these, so it must not be copied.
    shares: "Contents | None" = None
    # It says whether the tensor is certain to be in C order.
    is_dense: Callable[[], bool] = lambda: False
    named: bool = False  # Some variable has referred to it.
    weights: list[int] = field(default_factory=list)  # This has the work of each evaluation so far.


class Axis(NamedTuple):
    """One index into some contents: `start`, plus `step` times a view's index on `axis`."""

    start: Term
    axis: int | None
    step: Term = ONE


# This is the identity of an array that may be either of several objects, of which one is a view.
SOME_VIEW = object()


@dataclass(frozen=True)
class ArrayView:
    """An array. Slices and transposes change only `axes`, one for each axis of the contents."""

    contents: Contents
    shape: Index
    axes: tuple[Axis, ...]
    # Each view is an object of its own in Python, and has one here. An input or a new array has
    # None, since its memory says which object it is.
    identity: object = field(default=None, compare=False)

    @property
    def dtype(self) -> str:
        return self.contents.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_whole(self) -> bool:
        """Whether it is its contents, in their own order."""
        return self == whole(self.contents)

    def locate(self, index: Index) -> Index:
        """Where one of its elements is in its contents."""
        return tuple(
            start if axis is None else algebra.add(start, algebra.multiply(step, index[axis]))
            for start, axis, step in self.axes
        )

    def through(self, shape: Index, axes: list[Axis]) -> "ArrayView":
        """A view of this view. `axes` has one for each of this view's."""
        composed = []
        for own in self.axes:
            if own.axis is not None:
                start, axis, step = axes[own.axis]
                start = algebra.add(own.start, algebra.multiply(own.step, start))
                own = Axis(start, axis, ONE if axis is None else algebra.multiply(own.step, step))
            composed.append(own)
        return ArrayView(self.contents, shape, tuple(composed), object())


def whole(contents: Contents) -> ArrayView:
    """The array that is all of some contents."""
    axes = tuple(Axis(ZERO, axis) for axis in range(len(contents.shape)))
    return ArrayView(contents, contents.shape, axes)


@dataclass(frozen=True)
class Masked:
    """The elements of `values` where `mask` is true. It is never gathered into an array."""

    values: ArrayView
    mask: ArrayView
    is_flat: bool = True  # If not, the mask has been repeated along axes that NumPy's result keeps.


@dataclass(frozen=True, eq=False)
class Known:
    """An object that is the same at every run, such as None, a module or a NumPy function."""

    value: Any  # This is the object as the body has it.
    original: Any  # NumPy's own, where the body has a translation


NONE = Known(None, None)


@dataclass(eq=False)
class Held:
    """Any other object of the program's. `slot` is its variable in the reader of the inputs."""

    slot: str
    sample: Any


@dataclass(frozen=True)
class BoundMethod:
    """A method of an array or a number, by its name, or a user's function with its `self`."""

    receiver: Any
    function: str | Held


@dataclass(frozen=True)
class SliceValue:
    """A slice. Each part is a `Number` or `NONE`."""

    start: Any
    stop: Any
    step: Any


@dataclass(frozen=True)
class Iteration:
    """What a loop can run over, such as a range or an array."""

    count: Term
    item: Callable[[Term], Any]
    promised: bool = False


@dataclass(frozen=True)
class OneShot:
    """An iterator, such as a `zip`. A loop uses it up, so no variable may hold it."""

    run: Iteration | tuple[Any, ...]


@dataclass(frozen=True)
class Unusable:
    """A variable whose value the compiled code does not have."""

    reason: str


class ListDisplay(tuple[Any, ...]):
    """A list that the code has written out. Nothing that is compiled can change it."""


def describe(value: Any) -> str:
    """A value in a few words, for a reason that something was not compiled."""
    if isinstance(value, Held | Known):
        thing = value.sample if isinstance(value, Held) else value.original
        name = getattr(thing, "__name__", None) if callable(thing) else None
        return name if isinstance(name, str) else f"a {type(thing).__name__}"
    if isinstance(value, BoundMethod):
        return value.function if isinstance(value.function, str) else describe(value.function)
    names = {Number: "a number", ArrayView: "an array", Masked: "a selection by a mask"}
    names |= {
        SliceValue: "a slice",
        Iteration: "a range",
        OneShot: "an iterator",
        ListDisplay: "a list",
    }
    return names.get(type(value), "a tuple")
