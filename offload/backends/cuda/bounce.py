"""Copies that a synchronous operation can put on its own stream, with no thread and no event."""

from collections.abc import Sequence

from offload.backends.cuda import copies
from offload.backends.protocol import Copy
from offload.layout import Array, round_up

# These are the sizes of the two parts of a queue's pinned buffer.
UP_BYTES, DOWN_BYTES = 512 << 10, 1536 << 10
# Up to this size, the driver's own staging is faster than the engine's threads. That staging is not
# used for downloads, where it would block behind the body, out of the reach of Ctrl-C.
_LARGEST_PLAIN_UPLOAD = 1536 << 10


class Route:
    """How a batch of copies moves: directly, through the pinned buffer at `bounce`, or on a lane.

    A loop gives the same batch each time, so this is worked out once.
    """

    def __init__(self, batch: Sequence[Copy], bounce: int, upward: bool) -> None:
        self.batch = batch
        # Each pair is a host array and its part of the pinned buffer.
        self.bounced: list[tuple[Array, Array]] = []
        # Each transfer is a device address, a host address and a number of bytes.
        self.transfers: list[tuple[int, int, int]] = []
        self.rest: list[Copy] = []
        # A broadcast first copy may be the poison fill, which the other copies must follow.
        if batch and batch[0].host.broadcast:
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
        """Adds a transfer, joined to the previous one if the two are adjacent on both sides."""
        if inside:
            last_device, last_pinned, last_bytes = self.transfers[-1]
            if (last_device + last_bytes, last_pinned + last_bytes) == (device, pinned):
                self.transfers[-1] = last_device, last_pinned, last_bytes + nbytes
                return
        self.transfers.append((device, pinned, nbytes))
