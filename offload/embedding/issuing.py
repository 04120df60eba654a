"""Issues one directive of a program to the runtime."""

from typing import NamedTuple

from offload.embedding.binding import ABSOLUTE, FIRST_OPERAND, Binding
from offload.embedding.bodies import MachineCode, NativeRegion, QueuedBody, TransferBody
from offload.embedding.coprocessor import Coprocessor, RegionQueue
from offload.embedding.description import Description, DirectiveValues
from offload.embedding.frames import DeviceFrame
from offload.embedding.kernels import KernelArguments, KernelRegion, RegionKernels
from offload.embedding.prepared import prepare
from offload.runtime.directives.compiled import MISSED, Replay
from offload.runtime.directives.prepared import can_prepare
from offload.runtime.generation import generation
from offload.runtime.mapping.transfer_plan import BODY, TransferPlan
from offload.runtime.scheduling.operation import Operation, Request

# A prepared directive keeps the mirror of its temporary operands, so those have to be small.
_MOST_PREPARED_BYTES = 1 << 18


class RegionCode(NamedTuple):
    """The code of one instance of a region, on one device."""

    native: MachineCode
    kernels: RegionKernels | None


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
        self.values = values
        self.sent = self.received = 0  # The bytes that it moves, once it has been issued.
        self.generation = generation.number
        self._code = code
        self._queue = coprocessor.queue(values.stream)
        is_signalled = values.signal is not None or values.stream is not None
        self._binding = binding = Binding(coprocessor, description, values.clauses, is_signalled)
        self._arguments: KernelArguments | None = None
        # Such memory outlasts its entry, so the contents have to end in the mirror.
        self._outlasting = binding.preallocated_to_free()
        if code is not None and code.kernels is not None and not self._outlasting:
            self._arguments = code.kernels.bind(binding, description.where)
        # Only code on the CPU can set a variable that is inside an operand.
        is_inside = any(each.at.base >= FIRST_OPERAND for each in binding.variables)
        self._is_native = self._arguments is None and bool(code or is_inside or self._outlasting)
        self._moves_contents = self._is_native or self._arguments is not None
        for entry in coprocessor.unmirrored() if self._is_native else ():
            binding.claim(entry)
        if self._moves_contents:
            binding.claim_whole_entries()
        passed = description.parameters if code else ()
        self._parameters = [binding.locations[index] for index in passed]
        self._entries = binding.present_entries()
        self._mirrors = [coprocessor.mirror_of(entry) for entry in self._entries]
        self._replay: Replay | None = None
        self._exchanged: DeviceFrame | None = None  # The frame of a prepared transfer.
        self._moves = coprocessor.moves
        tag = None if values.signal is None else SignalTag(values.signal)
        operands = coprocessor.device, tuple(binding.operands), binding.arrays, description.site
        self._request = Request(*operands, None, is_signalled, tag, values.stream)

    def is_current(self) -> bool:
        """Whether binding the same values again would give the same directive."""
        if self._is_native and not set(self._entries).issuperset(self.coprocessor.unmirrored()):
            return False
        return self._binding.is_current()

    def await_pointers(self) -> bool:
        """Waits for the regions that may yet set a pointer that kernels need, if there are any."""
        queue, has_kernels = self._queue, self._code is not None and self._code.kernels is not None
        if not (has_kernels and self._binding.keeps_pointers and queue.sets_pointers):
            return False
        last = queue.last
        return last is not None and self.coprocessor.runtime.scheduler.wait(last, phase=BODY)

    def replay(self) -> bool:
        """Takes the prepared path if it can, and says whether it has."""
        if self._replay is None or self._moves != self.coprocessor.moves:
            return False
        if not self._binding.is_current() or self._replay(self._request.arrays) is MISSED:
            return False
        if (frame := self._exchanged) is not None:
            frame.capture()
            frame.exchange()
        return True

    def issue(self) -> tuple[Operation, DeviceFrame]:
        """Returns when a synchronous directive has finished, or a signalled one is under way."""
        coprocessor, queue, request = self.coprocessor, self._queue, self._request
        variables, since = self._binding.variables, generation.number
        frame = DeviceFrame(self._binding)
        body = self._body(frame)
        takes_turn = isinstance(body, QueuedBody)
        if body is not None:
            # The regions of other threads have the same globals, and so must take turns with it.
            globals_ = ((address, True) for address in self._binding.temporary_globals())
            shares = (*queue.shares, *globals_) if takes_turn else ()
            request = request._replace(body=body, detached=request.signalled, shares=shares)
        operation = Operation(request)
        sent = sum(each.size for each in variables if each.source is not None)
        received = sum(each.size for each in variables if each.destination is not None)
        operation.count_copies(sent, received)
        in_mirror = self._is_native and not coprocessor.runtime.settings.check
        for entry in self._entries if self._moves_contents else ():
            coprocessor.expect(entry, in_mirror, exposed=self._is_native)
        moves = coprocessor.moves
        if takes_turn and request.signalled:
            queue.add(operation, self._is_native or self._binding.sets_pointers())
        try:
            coprocessor.runtime.scheduler.issue(operation)
        except BaseException:
            queue.remove(operation)
            raise
        plan = operation.plan
        plan = plan if body is None else body.plan or plan
        self.sent, self.received = plan.sent + sent, plan.received + received
        for entry, _ in plan.made if self._moves_contents else ():
            coprocessor.expect(entry, in_mirror, exposed=self._is_native)
        if exchanges := variables and not takes_turn:
            self._exchange_variables(frame, queue, plan)
        is_small = body is None or plan.block_size <= _MOST_PREPARED_BYTES
        if (
            is_small
            and not request.signalled
            and can_prepare(coprocessor.runtime, operation, since)
        ):
            # The first run leaves the variables and the mirrors as every later one will find them.
            if self._moves == moves and self._binding.is_current() and not queue.is_busy:
                self._replay = prepare(request, operation, frame, body)
                self._exchanged = frame if exchanges else None
            else:
                self._replay, self._moves = None, moves
        return operation, frame

    def _body(self, frame: DeviceFrame) -> TransferBody | None:
        if self._arguments is not None:
            return KernelRegion(frame, self._queue, self._arguments)
        if self._is_native:
            code = self._code and self._code.native
            return NativeRegion(frame, self._queue, code, self._parameters, bool(self._outlasting))
        if frame.has_results:
            return QueuedBody(frame, self._queue)
        if self._binding.makes_static_entry or any(m.will_have_contents for m in self._mirrors):
            return TransferBody(frame)
        return None

    def _exchange_variables(
        self, frame: DeviceFrame, queue: RegionQueue, plan: TransferPlan
    ) -> None:
        """Sets a transfer's variables in their turn, which its copies need not wait for."""
        frame.locate(plan)
        for entry in filter(None, frame.entries) if self._binding.sets_pointers(ABSOLUTE) else ():
            self.coprocessor.expose(entry)
        queue.follow(frame.exchange)
