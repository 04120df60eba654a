"""A device made of host memory and threads, for machines with no GPU."""

from offload.backends.emulated.backend import EmulatedPlatform

__all__ = ["EmulatedPlatform"]
