"""Issues one directive of a program to the runtime."""

from collections.abc import Hashable
from typing import NamedTuple

from offload.embedding.binding import ABSOLUTE, FIRST_OPERAND, Binding, Location
from offload.embedding.bodies import MachineCode, NativeRegion, RegionBase, TransferBody
from offload.embedding.coprocessor import Coprocessor, RegionQueue
from offload.embedding.description import Description, DirectiveValues
from offload.embedding.frames import DeviceFrame
from offload.embedding.kernels import KernelArguments, KernelRegion, RegionKernels
from offload.runtime.mapping.transfer_plan import BODY, TransferPlan
from offload.runtime.scheduling.operation import Operation, Request


class RegionCode(NamedTuple):
    """The code of one instance of a region, on one device."""

    native: MachineCode
    kernels: RegionKernels | None


class Issued(NamedTuple):
    """A directive that has been issued, and the bytes that it moves."""

    operation: Operation
    frame: DeviceFrame
    sent: int
    received: int


class SignalTag(int):
    """A tag, which is nearly always an address."""

    def __repr__(self) -> str:
        return hex(self)


class BoundDirective:
    """A directive with the values of one call. It can be issued again while `is_current`."""

    def __init__(
        self,
        coprocessor: Coprocessor,
        description: Description,
        values: DirectiveValues,
        code: RegionCode | None,
    ) -> None:
        self.coprocessor = coprocessor
        self._code = code
        self._stream = values.stream
        is_signalled = values.signal is not None or values.stream is not None
        self._binding = binding = Binding(coprocessor, description, values.clauses, is_signalled)
        self._arguments: KernelArguments | None = None
        if code is not None and code.kernels is not None:
            self._arguments = code.kernels.bind(binding)
        variables = binding.variables
        # Only code on the CPU can set a variable that is inside an operand.
        self._is_native = self._arguments is None and (
            code is not None or any(each.at.base >= FIRST_OPERAND for each in variables)
        )
        self._unmirrored = coprocessor.unmirrored() if self._is_native else []
        for entry in self._unmirrored:
            binding.claim(entry)
        if self._is_native or self._arguments is not None:
            binding.claim_whole_entries()
        self._parameters: list[Location] = [binding.locations[i] for i in description.parameters]
        self._entries = binding.present_entries()
        self._mirrors = [coprocessor.mirror_of(entry) for entry in self._entries]
        self._sent = sum(each.size for each in variables if each.source is not None)
        self._received = sum(each.size for each in variables if each.destination is not None)
        pointers = [each for each in variables if each.target is not None and not each.is_kept]
        self._sets_pointers = self._is_native or bool(pointers)
        self._sets_globals = any(each.at.base == ABSOLUTE for each in pointers)
        tag: Hashable = None if values.signal is None else SignalTag(values.signal)
        self._request = Request(
            coprocessor.device,
            tuple(binding.operands),
            binding.arrays,
            description.site,
            signalled=is_signalled,
            tag=tag,
            stream=values.stream,
        )

    def is_current(self) -> bool:
        """Whether binding the same values again would give the same directive."""
        if self._is_native and not set(self._unmirrored).issuperset(self.coprocessor.unmirrored()):
            return False
        return self._binding.is_current()

    def await_pointers(self) -> bool:
        """Waits for the regions that may yet set a pointer that kernels need, if there are any."""
        queue = self.coprocessor.queue(self._stream)
        needs_them = self._code is not None and self._code.kernels is not None
        if not (needs_them and self._binding.keeps_pointers and queue.sets_pointers):
            return False
        last = queue.last
        return last is not None and self.coprocessor.runtime.scheduler.wait(last, phase=BODY)

    def issue(self) -> Issued:
        """Returns when a synchronous directive has finished, or a signalled one is under way."""
        coprocessor, request = self.coprocessor, self._request
        frame, queue = DeviceFrame(self._binding), coprocessor.queue(self._stream)
        body = self._body(frame, queue)
        takes_turn = isinstance(body, RegionBase)
        if body is not None:
            shares = queue.shares if takes_turn else ()
            request = request._replace(body=body, detached=request.signalled, shares=shares)
        operation = Operation(request)
        operation.count_copies(self._sent, self._received)
        if moves_contents := self._is_native or self._arguments is not None:
            in_mirror = self._is_native and not coprocessor.runtime.settings.check
            for entry in self._entries:
                coprocessor.expect(entry, in_mirror, exposed=self._is_native)
        if takes_turn and request.signalled:
            queue.add(operation, self._sets_pointers)
        try:
            coprocessor.runtime.scheduler.issue(operation)
        except BaseException:
            queue.remove(operation)
            raise
        # An operation that has a body forgets its plan as it retires.
        plan = operation.plan
        plan = plan if body is None else body.plan or plan
        for entry, _ in plan.made if moves_contents else ():
            coprocessor.expect(entry, in_mirror, exposed=self._is_native)
        if not takes_turn and self._binding.variables:
            self._exchange_variables(frame, queue, plan)
        return Issued(operation, frame, plan.sent + self._sent, plan.received + self._received)

    def _body(self, frame: DeviceFrame, queue: RegionQueue) -> TransferBody | None:
        if self._arguments is not None:
            return KernelRegion(frame, queue, self._arguments)
        if self._is_native:
            return NativeRegion(frame, queue, self._code and self._code.native, self._parameters)
        if self._received:
            return RegionBase(frame, queue)
        if self._binding.makes_static_entry or any(m.will_have_contents for m in self._mirrors):
            return TransferBody(frame)
        return None

    def _exchange_variables(
        self, frame: DeviceFrame, queue: RegionQueue, plan: TransferPlan
    ) -> None:
        """Sets a transfer's variables in their turn, which its copies need not wait for."""
        frame.locate(plan)
        for entry in filter(None, frame.entries) if self._sets_globals else ():
            self.coprocessor.expose(entry)
        queue.follow(frame.exchange)
