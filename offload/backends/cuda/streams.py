"""One GPU's streams for signalled work: a compute stream for each label, and lanes for copies."""

import sys
import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

import cupy

from offload.backends.cuda.engine import Engine
from offload.backends.cuda.fences import on_device
from offload.backends.cuda.lanes import Lanes

_MOST_STREAMS = 24  # Further labels share these.
DEFAULT_STREAM_USERS = "numba.cuda", "torch"


def follows_default_stream() -> bool:
    """Whether bodies need blocking streams, which are ordered with CUDA's default stream.

    They do once Numba or PyTorch is loaded, since those launch there unless told otherwise.
    """
    return not sys.modules.keys().isdisjoint(DEFAULT_STREAM_USERS)


class Streams:
    """Make it with its device current."""

    def __init__(self, physical: int, engine: Engine | None) -> None:
        self.physical = physical
        self.uploads = Lanes(physical, True, 2, engine)
        self.downloads = Lanes(physical, False, 3, engine)
        self._lock = threading.Lock()
        # The first has the non-blocking streams, and the second the blocking ones.
        self._labelled: tuple[OrderedDict[Hashable, Any], ...] = (OrderedDict(), OrderedDict())

    def for_label(self, label: Hashable) -> Any:
        """The label's stream. With too many labels, the longest unused gives up its own."""
        blocking = follows_default_stream()
        streams = self._labelled[blocking]
        with self._lock:
            stream = streams.pop(label, None)
            if stream is None and len(streams) >= _MOST_STREAMS:
                _, stream = streams.popitem(last=False)
            if stream is None:
                with on_device(self.physical):
                    stream = cupy.cuda.Stream(non_blocking=not blocking)
            streams[label] = stream
        return stream

    def labelled(self) -> list[Any]:
        """Every compute stream that a label has."""
        with self._lock:
            return [stream for flavour in self._labelled for stream in flavour.values()]

    def close(self) -> None:
        """Releases the lanes' threads and staging memory."""
        self.uploads.close()
        del self.uploads, self.downloads
