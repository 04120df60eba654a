"""Compiled code on the emulated device, whose arrays are NumPy's."""

from typing import Any

import numpy as np

from offload.layout import Layout


class HostTarget:
    """A `CodeTarget` that runs everything on the calling thread."""

    array_type: type = np.ndarray
    element_type: type | None = None
    has_kernels = False

    def original(self, value: Any) -> Any:
        return value

    def address(self, array: Any) -> int:
        return array.__array_interface__["data"][0]  # type: ignore[no-any-return]

    def is_writeable(self, array: Any) -> bool:
        return array.flags.writeable  # type: ignore[no-any-return]

    def written(self, array: Any) -> None:
        pass

    def allocate(self, nbytes: int) -> tuple[int, Any]:
        memory = np.empty(nbytes, np.uint8)
        return self.address(memory), memory

    def view(self, owner: Any, layout: Layout) -> Any:
        if layout.size and owner.flags.c_contiguous and owner.flags.writeable == layout.writeable:
            offset = layout.address - self.address(owner)
            return np.ndarray(layout.shape, layout.dtype, owner, offset, layout.strides)
        if not layout.size:
            return np.empty(layout.shape, layout.dtype)
        return layout.array(owner, layout.writeable)

    def stream(self) -> int:
        return 0

    def may_wait(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False


HOST_TARGET = HostTarget()
