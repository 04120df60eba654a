"""A program's device code, loaded for one device. Each load has its own copy of every global."""

import ctypes
import os
from typing import NamedTuple

from offload.embedding.interface import ProgramInterface, path_of, registrations
from offload.errors import OffloadError


class GlobalVariable(NamedTuple):
    """A variable with the attribute `target(mic)`."""

    host: int
    size: int
    device: int


class DeviceImage:
    """The addresses of the globals and regions in one load of the device code."""

    def __init__(
        self, interface: ProgramInterface, number: int, physical_number: int, count: int
    ) -> None:
        # The file stays open, because the loader would take a later one with the same descriptor
        # for this one.
        descriptor = os.memfd_create("device code")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(ctypes.string_at(interface.image, interface.image_size))
        try:
            attach = ctypes.CDLL(path_of(descriptor))["__offload_attach"]
        except OSError as error:
            reason = str(error).partition(": ")[2]
            raise OffloadError(f"the device code cannot be loaded: {reason}") from None
        attach.restype = ctypes.c_size_t
        on_host = {each.name: each for each in registrations(interface.globals)}
        self.regions: dict[tuple[str, bytes], int] = {}
        self.globals: dict[str, GlobalVariable] = {}
        self.functions: dict[int, int] = {}  # The device's address for each of the host's.
        for each in registrations(attach(number, physical_number, count)):
            if not each.size and (host := on_host.get(each.name)):
                self.functions[host.address] = each.address
            elif not each.size:
                self.regions[each.name.decode(), each.instance or b""] = each.address
            elif host := on_host.get(each.name):
                size = min(host.size, each.size)
                self.globals[each.name.decode()] = GlobalVariable(host.address, size, each.address)
