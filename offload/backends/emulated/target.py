"""Compiled code on the emulated device, whose arrays are NumPy's."""

from typing import Any

import numpy as np

from offload.layout import Layout, Shape, address_of


class HostTarget:
    """A `CodeTarget` that runs everything on the calling thread."""

    array_type: type = np.ndarray
    element_type: type | None = None
    has_kernels = False
    address = staticmethod(address_of)

    def original(self, value: Any) -> Any:
        return value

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

    def temporary(self, owner: Any, offset: int, shape: Shape, strides: Shape, dtype: Any) -> Any:
        if 0 in shape:
            return np.empty(shape, dtype)
        return np.ndarray(shape, dtype, owner, offset, strides)

    def stream(self) -> int:
        return 0

    def may_wait(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False


HOST_TARGET = HostTarget()
