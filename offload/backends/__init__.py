"""The devices: `protocol.py` says what the runtime asks of one, and `discovery.py` finds them."""

import sys

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
