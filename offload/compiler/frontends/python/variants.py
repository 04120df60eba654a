"""Runs one compiled form of a region, and deals with what goes wrong in it.

There are two ways out of a fault. Mostly the exception is raised directly, at the user's line. But
when only Python knows what comes next, as when an integer outgrows 64 bits or a handler may catch
the exception, the arrays are put back as they were and Python runs the region from its start.
If a kernel may find such a fault, even a signalled call waits for it, and a graph leaves the region
to Python.
"""

from types import FrameType
from typing import Any, cast

from offload.backends.body import active
from offload.backends.error_handling import may_be_caught
from offload.backends.target import KernelTarget
from offload.compiler import algebra, costs
from offload.compiler.emit.state import DriverRequest, packing_of
from offload.compiler.frontends.python.inputs import Reader
from offload.compiler.frontends.python.lowering import LAST, Handover, Lowered
from offload.compiler.frontends.python.statements import RESULT
from offload.compiler.frontends.python.tracebacks import called_from, raise_at
from offload.compiler.ir import Tensor, Term
from offload.compiler.launcher import Executable, Execution, Faulted
from offload.errors import CheckError, OffloadError

MISS: Any = object()
# How much the host, and a GPU, can copy in the time that Python takes for one unit of work.
_BYTES_FOR_A_STEP = {False: 64, True: 1 << 18}
_FEW_STEPS = 2000
_MOST_TRIPS = 1 << 20
# A run that Python has to repeat adds to a variant's debt, and one that ends well takes one off.
_DEBT_OF_A_REPEAT, _MOST_DEBT = 4, 256


class Variant:
    """`first` is the position of the region's first statement in its block."""

    def __init__(self, lowered: Lowered, executable: Executable, first: int) -> None:
        builder = lowered.builder
        self._inputs, self.read = builder.inputs, builder.inputs.reader()
        self.executable, self._target = executable, executable.target
        self._routines, self._faults = builder.routines, builder.faults
        self._exits = [each._replace(position=first + each.position) for each in lowered.exits]
        self._chosen_exit = lowered.chosen_exit if self._exits[1:] else None
        inputs = executable.layout.input_tensors
        self._written = [inputs.index(each) for each in executable.sources.written_inputs]
        self._kernels_fault = bool(executable.sources.kernel_faults)
        self._may_raise = bool(self._faults or self._routines)
        self._speculates = any(each.kind is None for each in self._faults)
        # The host learns of these faults only by waiting for the kernels.
        self._kernels_speculate = any(
            self._faults[number - 1].kind is None for number in executable.sources.kernel_faults
        )
        self._debt = 0
        self._estimates: dict[int, Term] = {}

    @property
    def is_futile(self) -> bool:
        """Whether Python has had to take over so often that trying is a waste of time."""
        return self._debt > _MOST_DEBT

    def reader_for(self, arrays: dict[str, Any], last: int) -> Reader | None:
        """A reader for `Executable.launch`, which takes these variables' arrays for granted.

        There is one only if a launch is all that there is to do, up to the statement at `last`.
        """
        ends = (x.position >= last or RESULT in x.variables for x in self._exits)
        if self._may_raise or not all(ends) or any(each.attributes for each in self._exits):
            return None
        if not self.executable.sources.requests <= {DriverRequest.PAUSE}:
            return None
        return self._inputs.reader_for(arrays, self._written)

    def run(self, frame: FrameType, words: Any, arrays: Any, kept: Any) -> Any:
        """The variables to set, `MISS` if a guard fails, or None if Python is to run the code."""
        target, saved, is_watched, may_wait = self._target, None, False, True
        for position in self._written:
            if not target.is_writeable(arrays[position]):
                return None
        if self._may_raise:
            if self._kernels_speculate and target.is_capturing():
                return None
            may_wait = self._kernels_speculate or target.may_wait()
            is_watched = may_wait and may_be_caught(frame, active.caller)
            if is_watched or self._speculates:
                if self._is_too_dear_to_save(words, arrays):
                    return None
                saved = [arrays[position].copy() for position in self._written]
        try:
            execution = self.executable.run(words, arrays, self._routines, may_wait)
            if execution is None:
                return MISS
            outcome = self._outcome(execution, arrays, kept, may_wait)
        except Exception as error:
            fault = self._faults[error.args[0] - 1] if isinstance(error, Faulted) else None
            kind = type(error) if fault is None else fault.kind
            is_pythons = kind is None or (
                is_watched and not issubclass(kind, OffloadError | CheckError)
            )
            if saved is not None and is_pythons:
                for position, copy in zip(self._written, saved, strict=True):
                    arrays[position][...] = copy
                self._debt += _DEBT_OF_A_REPEAT
                return None
            if fault is None:
                raise
            details = error.args[1:]
        else:
            for position in self._written:
                target.written(arrays[position])
            if self._debt:
                self._debt -= 1
            if active.meter is not None and target.has_kernels:
                sizes = self, *(each.size for each in arrays)
                active.meter.ran_region(sizes, lambda: self._work(words, costs.USUAL_TRIPS))
            return outcome
        assert fault.kind is not None
        raise_at(fault.line, fault.function, fault.kind(fault.message.format(*details)))

    def _is_too_dear_to_save(self, words: Any, arrays: Any) -> bool:
        """Whether copying the written arrays would take longer than Python takes for the region."""
        nbytes = sum(arrays[position].nbytes for position in self._written)
        steps = nbytes / _BYTES_FOR_A_STEP[self._target.has_kernels]
        return bool(steps >= _FEW_STEPS and self._work(words, _MOST_TRIPS) < steps)

    def _work(self, words: Any, unknown_trips: int) -> float:
        """The weight of all that a run does. `unknown_trips` stands for a count that data sets."""
        if unknown_trips not in self._estimates:
            body = self.executable.plan.procedure.body
            self._estimates[unknown_trips] = costs.work_of(body, unknown_trips)
        given = iter(words)
        samples: dict[Term, Any] = {}
        for each in self.executable.plan.procedure.inputs:
            packed = [next(given) for _ in packing_of(each)]
            if isinstance(each, Tensor):
                samples.update(zip(each.shape, packed[1:], strict=False))
            else:
                samples[each] = complex(*packed) if packed[1:] else packed[0]
        return float(algebra.evaluate(self._estimates[unknown_trips], samples))

    def _outcome(self, execution: Execution, arrays: Any, kept: Any, may_wait: bool) -> Any:
        if self._kernels_fault and may_wait:
            execution.fetch()
        elif self._kernels_fault:
            self._report_later(execution)
        chosen = 0 if self._chosen_exit is None else execution.number(self._chosen_exit)
        last, outputs, attributes = self._exits[chosen]
        outcome: dict[str, Any] = {LAST: last}
        if outputs or attributes:
            handover = Handover(execution, arrays, kept)
            for name, output in outputs.items():
                outcome[name] = output(handover)
            for owner, name, value in [(kept[n], x, get(handover)) for n, x, get in attributes]:
                setattr(owner, name, value)
        return outcome

    def _report_later(self, execution: Execution) -> None:
        """The body may not wait, so the call's own wait is to raise what a kernel finds."""
        word, check = execution.fault_word(), cast(KernelTarget, self._target).fail_later_if
        for number in self.executable.sources.kernel_faults:
            kind, message, line, function = self._faults[number - 1]
            called_from(line, function, check)(word, number, kind, message.replace("{}", "?"))
