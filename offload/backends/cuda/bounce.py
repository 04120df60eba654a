"""Copies that a synchronous operation can put on its own stream, with no thread and no event."""

from collections.abc import Sequence

from offload.backends.cuda import copies
from offload.backends.protocol import Copy
from offload.layout import Array, round_up

UP_BYTES, DOWN_BYTES = 512 << 10, 1536 << 10  # The two parts of a queue's pinned buffer.
# Up to here the driver's own staging beats the engine's threads. It is not used for downloads,
# where it would block behind the body, out of the reach of Ctrl-C.
_LARGEST_PLAIN_UPLOAD = 1536 << 10


class Route:
    """How a batch of copies moves: directly, through the pinned buffer at `bounce`, or on a lane.

    A loop gives the same batch each time, so this is worked out once.
    """

    def __init__(self, batch: Sequence[Copy], bounce: int, upward: bool) -> None:
        self.batch = batch
        self.bounced: list[tuple[Array, Array]] = []  # the host's array, and its part of the buffer
        self.transfers: list[tuple[int, int, int]] = []  # device address, host address, bytes
        self.rest: list[Copy] = []
        if batch and batch[0].host.broadcast:  # it may be poison, which the others must follow
            self.rest += batch
            return
        used = 0
        modest = upward and sum(copy.device.nbytes for copy in batch) <= _LARGEST_PLAIN_UPLOAD
        for copy in batch:
            host, device, memory = copy
            nbytes = device.nbytes
            small = nbytes <= (UP_BYTES if upward else DOWN_BYTES) - used and device.dense
            plain = modest and memory == "pageable" and not small
            if (plain or memory == "pinned") and (whole := copies.walk(host, device)).direct:
                self.transfers.append((device.lo, whole.host.address, nbytes))
            elif small and memory in ("pageable", "pinned"):
                slot = device.moved(bounce + used - device.lo)
                self.bounced.append((host.borrowed, slot.array()))
                self._transfer(device.lo, slot.lo, nbytes, inside=used > 0)
                used += round_up(nbytes, 16)
            else:
                self.rest.append(copy)

    def _transfer(self, device: int, pinned: int, nbytes: int, inside: bool) -> None:
        """Neighbours on both sides go as one."""
        if inside:
            last_device, last_pinned, last_bytes = self.transfers[-1]
            if (last_device + last_bytes, last_pinned + last_bytes) == (device, pinned):
                self.transfers[-1] = last_device, last_pinned, last_bytes + nbytes
                return
        self.transfers.append((device, pinned, nbytes))
