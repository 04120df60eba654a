"""Puts `_replay.c` in front of the Python code for prepared directives, where it has been built.

A small kernel is over in a few microseconds, so a call in Python alone would cost half as much
again as its launch. The C functions read these records by position, and take the same steps as
`Directive.call`, `PreparedDirective.run` and `PreparedBody.run`. The tests run through both.
"""

import importlib
from collections.abc import Callable, Sequence, Sized
from functools import partial
from typing import Any, NamedTuple

from offload.backends.body import active
from offload.backends.protocol import Queue, Scratch, Supply
from offload.layout import fingerprint
from offload.runtime.call.compiling import Shortcut
from offload.runtime.context import Surroundings, running
from offload.runtime.generation import generation
from offload.runtime.scheduling.bodies import BodyServices
from offload.runtime.scheduling.in_flight import InFlight
from offload.runtime.targets import region_target

MISSED: Any = object()  # What a replay gives when a guard fails. The general path must then run.

Replay = Callable[[Sequence[Any]], Any]

extension: Any
try:
    extension = importlib.import_module("offload.runtime.directives._replay")
    extension.configure(running, active, region_target, generation, fingerprint, MISSED)
except ImportError:  # The package was installed without a compiler.
    extension = None


class BodyRecord(NamedTuple):
    """What the C version of `PreparedBody.run` needs."""

    body: object
    function: Callable[..., Any]
    views: list[Any]
    positions: tuple[int, ...]
    inside: Surroundings
    services: BodyServices
    in_flight: InFlight
    needs_checks: bool  # Whether Python must look at the views even after a plain return.


class DirectiveRecord(NamedTuple):
    """What the C version of `PreparedDirective.run` needs."""

    directive: object
    generation: int
    target: int | None
    holds_lock: Callable[[], bool]
    watched: list[tuple[Callable[[], Any], Any]]
    same_scalars: Callable[[Sequence[Any]], bool] | None
    in_flight: InFlight
    operations: Sized
    dead: Sized
    new_queue: Callable[[], Queue]
    uploads: Supply | None
    downloads: Supply | None
    count_copies: Callable[[], None] | None
    body: object  # This and the rest are for a call.
    work: Callable[[], None] | None
    scratch: Scratch | None
    launches: bool
    shortcut: Shortcut | None


def can_replay(arguments: int) -> bool:
    """Whether the C code is there, and takes a call with this many arguments."""
    return extension is not None and arguments <= extension.MOST_ARGUMENTS


def work_of(record: BodyRecord) -> Callable[[], None]:
    """The C version of `PreparedBody.run`."""
    return partial(extension.run_body, record)


def replay_of(record: DirectiveRecord) -> Replay:
    """The C version of `PreparedDirective.run`."""
    return partial(extension.run, record)


def in_front_of(call: Callable[..., Any], prepared: dict[Any, Any], arity: int) -> Any:
    """A wrapper for wrapt that tries the prepared calls before it turns to `Directive.call`."""
    return call if extension is None else partial(extension.call, call, prepared, arity)
