"""What type checkers and editors see of a decorated function. Nothing here runs."""

from collections.abc import Callable, Hashable, Sequence
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from offload.clauses import Var
from offload.runtime.directives.signals import Signal
from offload.runtime.status import Status

if TYPE_CHECKING:
    from offload.api.memory import Pool

P = ParamSpec("P")
Rest = ParamSpec("Rest")
R = TypeVar("R")
R_co = TypeVar("R_co", covariant=True)
Gives_co = TypeVar("Gives_co", covariant=True)

Clauses = str | Var | Sequence[str | Var] | None
NoSignal = Literal[False] | None


class Options(TypedDict, total=False):
    """The decorator's control keywords, but for `signal` and `stream`, which change its type."""

    target: int | str | Callable[..., Any] | None
    if_: object
    optional: bool
    status: Status | None
    wait: object
    detach: bool
    fetch: bool
    pool: "Pool | None"
    graph: bool
    jit: bool | None
    split: str | Sequence[str] | None
    halo: int | None
    reduce: Callable[[Any, Any], Any] | None
    progress: bool | None


class DecoratorKeywords(Options, total=False):
    """Those, and its data keywords."""

    in_: Clauses
    out: Clauses
    inout: Clauses
    nocopy: Clauses
    alloc_if: object
    free_if: object


class TransferKeywords(TypedDict, total=False):
    """The keywords of `offload_transfer`, but for `signal` and `stream`."""

    in_: object
    out: object
    inout: object
    nocopy: object
    alloc_if: object
    free_if: object
    target: int | str | None
    if_: object
    optional: bool
    status: Status | None
    wait: object


class Function(Protocol[P, R_co, Gives_co]):
    """A decorated function whose body returns `R_co`. A call gives that, or a `Signal` of it."""

    __name__: str
    __qualname__: str

    @property
    def __wrapped__(self) -> Callable[P, R_co]: ...

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Gives_co: ...

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> None: ...

    @overload
    def __get__(self, instance: None, owner: type | None = None, /) -> Self: ...
    @overload
    def __get__(
        self: "Function[Concatenate[Any, Rest], R_co, Gives_co]",
        instance: object,
        owner: type | None = None,
        /,
    ) -> "Function[Rest, R_co, Gives_co]": ...

    @overload
    def options(  # type: ignore[overload-overlap]
        self, *, signal: NoSignal, stream: None = None, **options: Unpack[Options]
    ) -> "Function[P, R_co, R_co]": ...
    @overload
    def options(self, *, stream: None = None, **options: Unpack[Options]) -> Self: ...
    @overload
    def options(
        self, *, signal: object = None, stream: Hashable = None, **options: Unpack[Options]
    ) -> "Function[P, R_co, Signal[R_co]]": ...


class Decorator(Protocol):
    """`offload(...)` with no `signal` or `stream`."""

    def __call__(self, function: Callable[P, R], /) -> Function[P, R, R]: ...


class SignallingDecorator(Protocol):
    """`offload(...)` with one of them."""

    def __call__(self, function: Callable[P, R], /) -> Function[P, R, Signal[R]]: ...
