"""The control keywords that every directive shares, and the issuing that follows from them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from offload.errors import ClauseError, DeviceUnavailableError
from offload.layout import Layout
from offload.runtime import status as statuses
from offload.runtime.call.operand_list import OperandList
from offload.runtime.context import HOST, running
from offload.runtime.core import Runtime
from offload.runtime.directives.host import await_host_memory
from offload.runtime.directives.signals import Signal, waited_for
from offload.runtime.failure import Failure
from offload.runtime.mapping.device import Device
from offload.runtime.mapping.operands import Foreign, Operand
from offload.runtime.mapping.overlap import share
from offload.runtime.memory.temporaries import Temporaries
from offload.runtime.scheduling.operation import Body, Operation, Request, new_request
from offload.runtime.scheduling.tags import tag_key
from offload.runtime.sites import Site, format_site
from offload.runtime.status import Result, Status
from offload.runtime.targets import parse_target


class Control:
    """The keywords' values for one directive."""

    def __init__(
        self,
        target: Any = None,
        if_: Any = True,
        optional: bool = False,
        status: Status | None = None,
        signal: Any = None,
        wait: Any = None,
        stream: Hashable = None,
    ) -> None:
        self.target = parse_target(target)
        self.enabled = bool(if_)
        self.optional = optional
        if status is not None and not isinstance(status, Status):
            raise ClauseError(f"status= takes a Status(), not a {type(status).__name__}")
        self.status, self.wait = status, wait
        self.stream = None if stream is None else tag_key(stream)
        self.tag = None if signal is None or type(signal) is bool else tag_key(signal)
        self.signalled = stream is not None or (signal is not None and signal is not False)
        self.plain = status is None and wait is None and not self.signalled

    def choose(self, runtime: Runtime, operand_list: OperandList) -> Device | None:
        """The device to run on, or None for the host."""
        if not self.enabled:
            return None
        target = self.target
        if operand_list.located and target is None:
            target = operand_list.buffer_device()
        try:
            device = runtime.device(target, self.signalled and not self.optional)
        except DeviceUnavailableError:
            statuses.fill(self.status, Result.UNAVAILABLE, -1)
            if self.optional:
                return None
            raise
        if operand_list.located:
            operand_list.settle(device)
        return device

    def request(
        self,
        runtime: Runtime,
        device: Device,
        operands: tuple[Operand, ...],
        arrays: Sequence[object],
        site: Site,
        body: Body | None = None,
        detach: bool = False,
        pool: Callable[[Device], Temporaries] | None = None,
    ) -> Request:
        """The request for a directive with these keywords."""
        waits: Sequence[Operation] = ()
        if self.wait is not None:
            try:
                waits = waited_for(
                    runtime, self.wait, None if self.target is None else device.number
                )
            except BaseException as error:
                statuses.fill(self.status, statuses.result_of(error), device.number)
                raise
        keywords = self.signalled, self.tag, self.stream, self.status, waits, self.wait
        rest = detach and self.signalled, pool, 0, (), ()
        return new_request((device, operands, arrays, site, body, *keywords, *rest))

    def issue(self, runtime: Runtime, operation: Operation) -> Any:
        """Gives a `Signal`, or else the result."""
        try:
            runtime.scheduler.issue(operation)
        except BaseException as error:
            if operation.failure is None:  # It was refused, so nothing else will fill the status.
                statuses.fill(self.status, statuses.result_of(error), operation.device.number)
            raise
        return Signal(runtime.scheduler, operation) if self.signalled else operation.result

    def run_on_host(
        self,
        runtime: Runtime,
        operand_list: OperandList,
        site: Site,
        body: Callable[[], Any] | None,
    ) -> Any:
        """With `if_=False` or no device: runs `body`, after the work in flight on its arrays."""
        layouts = _host_layouts(runtime, operand_list, site) if body else []
        number = runtime.number_of(self.target)
        waits = waited_for(runtime, self.wait, number)
        device = runtime.placeholder(self.target)
        request = Request(device, (), (), site, None, self.signalled, self.tag, waits=waits)
        operation = Operation(request)
        scheduler = runtime.scheduler
        in_stream = (
            o for o in scheduler.operations() if o.request.stream == self.stream is not None
        )
        for earlier in [*waits, *in_stream]:
            scheduler.wait(earlier)
        await_host_memory(runtime, layouts, write=True, copies_too=True)
        if not self.enabled:
            statuses.fill(self.status, Result.DISABLED, -1)
        if body is not None and not operation.doomed():
            running.inside = HOST
            try:
                operation.note_result(body())
            except Exception as error:
                operation.inherit(Failure(error, site))
            finally:
                running.inside = None
        signal: Signal[Any] = Signal(scheduler, operation)
        scheduler.record(operation)
        return signal if self.signalled else signal.result()


PLAIN = Control()  # It is for a directive with no control keyword.


def _host_layouts(runtime: Runtime, operand_list: OperandList, site: Site) -> list[Layout]:
    layouts = []
    for rule, subject, host in operand_list.operands:
        label = f"{rule.name or 'an operand'} at {format_site(site)}"
        layouts += [host] if host else []
        if isinstance(subject, Layout):
            layouts.append(subject)
            if _is_held(runtime, subject):
                raise ClauseError(
                    f"{label} is held by a resident region, so its host copy may be out of date, "
                    "and this call would run on the host. Run it on the device, or outside the "
                    "region."
                )
        elif not isinstance(subject, Foreign) and host is None:
            raise ClauseError(
                f"{label} is a buffer with no host array, and this call would run on the host. "
                "Pass buffer.read() instead."
            )
    return layouts


def _is_held(runtime: Runtime, layout: Layout) -> bool:
    with runtime.scheduler.lock:
        entries = [
            e for d in runtime.devices.values() for e in d.table.each_in(layout.lo, layout.hi)
        ]
    return any(share(held, layout) for entry in entries for held in entry.held)
