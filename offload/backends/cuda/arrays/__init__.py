"""NumPy's meaning over CuPy.

A call runs on the GPU only where this package lists a way to get NumPy's answer there. Any other
call, and any listed one that raises, runs in NumPy or SciPy on the host. That gives the right value
or the right exception, so a gap in the lists costs speed and never correctness.

Importing this package registers the lists, and gives the array classes their methods.
"""

from offload.backends.cuda.arrays import (  # noqa: F401
    array_attributes,
    compositions,
    creation,
    fourier,
    functions,
    linalg,
    methods,
    operators,
    sorting,
    view_functions,
)
from offload.backends.cuda.arrays.classes import layout_on_device, plain, view
from offload.backends.cuda.arrays.conversions import to_host
from offload.backends.cuda.arrays.fft_plans import drop_plans
from offload.backends.cuda.arrays.graphs import capture
from offload.backends.cuda.arrays.namespace import translate

__all__ = ["capture", "drop_plans", "layout_on_device", "plain", "to_host", "translate", "view"]
