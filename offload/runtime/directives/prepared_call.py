"""Records the calls of a decorated function. `prepared.py` explains how they are replayed."""

from collections.abc import Hashable, Sequence
from typing import Any

from offload.runtime.call.invocation import Call
from offload.runtime.directives import inner_arrays
from offload.runtime.directives.compiled import MISSED, Replay
from offload.runtime.directives.prepared import PreparedDirective
from offload.runtime.directives.prepared_body import PreparedBody
from offload.runtime.generation import Cache
from offload.runtime.mapping.operands import DeviceData
from offload.runtime.scheduling.operation import Operation, Request


class ByBuffers:
    """The prepared calls that have one fingerprint, which has only the type of a buffer."""

    def __init__(self, positions: Sequence[int]) -> None:
        self.calls: Cache[Replay] = Cache()
        self._positions = positions

    def key(self, values: Sequence[Any]) -> Hashable:
        """What tells the calls apart: each buffer's memory, or its name."""
        given = [values[position] for position in self._positions]
        return (*[each._part if isinstance(each, DeviceData) else each for each in given],)

    def __call__(self, values: Sequence[Any]) -> Any:
        """Replays the call that has these buffers, if there is one."""
        call = self.calls.get(self.key(values))
        return MISSED if call is None else call(values)


def remember(
    cache: Cache[Replay | None],
    key: Hashable,
    call: Call,
    request: Request,
    operation: Operation,
) -> None:
    """Records a call that has just succeeded, if it has come before in this generation."""
    if key not in cache:
        cache.store(key, None)
        return
    if inner_arrays.are_followed(call.arrays):
        return
    recording = call.recording(operation.device.surroundings)
    if recording is None:
        return
    body = PreparedBody(call, recording, request, operation)
    prepared = PreparedDirective(call.runtime, request, operation, call.values, body).replay()
    if buffers := recording.positions[len(call.direct) :]:
        switch = cache.get(key)
        switch = switch if isinstance(switch, ByBuffers) else ByBuffers(buffers)
        switch.calls.store(switch.key(call.values), prepared)
        cache.store(key, switch)
    else:
        cache.store(key, prepared)
