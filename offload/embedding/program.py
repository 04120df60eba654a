"""Answers one program's calls: its directives, and the functions of offload.h."""

import ctypes
import json
import sys
import threading
import traceback
from threading import get_ident
from typing import NamedTuple

from offload import start_up
from offload.embedding import messages, preallocated
from offload.embedding.bodies import MachineCode
from offload.embedding.coprocessor import Coprocessor
from offload.embedding.description import Description, DirectiveValues
from offload.embedding.image import DeviceImage
from offload.embedding.interface import (
    FATAL,
    MEMORY,
    VERSIONS,
    Issue,
    ProgramInterface,
    Query,
    StatusVariable,
    flush_output,
)
from offload.embedding.issuing import BoundDirective, RegionCode
from offload.embedding.kernels import RegionKernels, load_kernels
from offload.embedding.process import process
from offload.errors import (
    DeviceUnavailableError,
    NotPresentError,
    OffloadError,
    OutOfDeviceMemoryError,
    OverlapError,
)
from offload.runtime.generation import Cache, generation
from offload.runtime.status import Result, result_of

ON_DEVICE, ON_HOST = 0, 1
CallKey = tuple[int, int, int, bytes]  # The description, the instance, the thread and the words.
_programs: list["NativeProgram"] = []  # Native code holds pointers to their callbacks.


class LoadedCode(NamedTuple):
    """A program's code on one device."""

    image: DeviceImage
    kernels: dict[tuple[str, bytes], RegionKernels]


class NativeProgram:
    """An executable or a shared library that has directives."""

    def __init__(self, interface: ProgramInterface) -> None:
        self._interface = interface
        self._descriptions: dict[int, Description] = {}
        self._bound: Cache[BoundDirective] = Cache()
        self._loaded: dict[Coprocessor, LoadedCode] = {}
        self._loading = threading.Lock()

    def issue(self, text: int, instance: int, words: int, size: int) -> int:
        """Carries out a directive. The answer says whether the host has to run its region."""
        try:
            key = text, instance, get_ident(), bytes(MEMORY[words : words + size])
            directive = self._bound.get(key)
            if directive is None or directive.values.waits or not directive.replay():
                return self._issue_generally(key, directive)
            if directive.values.status is not None:
                _note_success(directive)
            return ON_DEVICE
        except BaseException as error:
            return _report(error, self._descriptions.get(text))

    def query(self, name: bytes, first: int, second: int) -> int:
        """Answers a function of offload.h."""
        try:
            return process().answer(name.decode(), first, second, self._interface.run)
        except BaseException as error:
            return _report(error, None)

    def code_on(self, coprocessor: Coprocessor) -> LoadedCode:
        """Loads the program's code for a device, unless that has been done."""
        if coprocessor not in self._loaded:
            with self._loading:
                if coprocessor not in self._loaded:
                    self._loaded[coprocessor] = self._load(coprocessor)
        return self._loaded[coprocessor]

    def _describe(self, text: int) -> Description:
        return self._descriptions.setdefault(text, Description(ctypes.string_at(text)))

    def _load(self, coprocessor: Coprocessor) -> LoadedCode:
        devices = coprocessor.runtime.platform.devices
        info = devices[coprocessor.device.number]
        image = DeviceImage(self._interface, info.number, info.physical_number, len(devices))
        coprocessor.add_globals(image)
        kernels = load_kernels(json.loads(self._interface.kernels), coprocessor, image)
        return LoadedCode(image, kernels)

    def _issue_generally(self, key: CallKey, directive: BoundDirective | None) -> int:
        description = self._descriptions.get(key[0]) or self._describe(key[0])
        values = directive.values if directive else description.evaluate(key[3])
        host = process()
        try:
            coprocessor = host.coprocessor_for(values)
            if description.kind == "offload_wait":
                host.wait(coprocessor, values.waits, values.stream)
                _fill(values.status, Result.SUCCESS, coprocessor.device.number)
                return ON_DEVICE
            if values.waits:
                host.wait(coprocessor, values.waits, None)
            code = self._code_for(coprocessor, description, key[1])
            if any(map(preallocated.registers, values.clauses)):
                self._issue_in_steps(coprocessor, description, values, code)
                return ON_DEVICE
            if directive is None or not (directive.is_current() and self._carry_out(directive)):
                directive = self._issue_anew(coprocessor, description, code, values)
        except (DeviceUnavailableError, OutOfDeviceMemoryError) as error:
            return _soften(error, description, values)
        self._bound.store(key, directive)
        _note_success(directive)
        return ON_DEVICE

    def _issue_anew(
        self,
        coprocessor: Coprocessor,
        description: Description,
        code: RegionCode | None,
        values: DirectiveValues,
    ) -> BoundDirective:
        while True:
            if self._carry_out(directive := BoundDirective(coprocessor, description, values, code)):
                return directive

    def _issue_in_steps(
        self,
        coprocessor: Coprocessor,
        description: Description,
        values: DirectiveValues,
        code: RegionCode | None,
    ) -> None:
        """The region runs on the CPU, since kernels cannot allocate what the table will hold."""
        issued: list[BoundDirective] = []

        def step(code: RegionCode | None) -> preallocated.Step:
            return lambda own: issued.append(self._issue_anew(coprocessor, description, code, own))

        on_cpu = code and code._replace(kernels=None)
        preallocated.carry_out(coprocessor, values, step(on_cpu), step(None))
        totals = sum(each.sent for each in issued), sum(each.received for each in issued)
        _fill(values.status, Result.SUCCESS, coprocessor.device.number, *totals)

    def _carry_out(self, directive: BoundDirective) -> bool:
        """Issues a directive, unless it has to be bound again."""
        values, since = directive.values, directive.generation
        if directive.await_pointers():
            return False
        try:
            operation, frame = directive.issue()
        except (NotPresentError, OverlapError) as error:
            if since != generation.number:  # Another thread has changed the table meanwhile.
                return False
            raise messages.table_error(error, directive.coprocessor, values.clauses) from None
        if values.signal is None and values.stream is None:
            frame.land()
        else:
            process().land_later(operation, frame, values.signal)
        return True

    def _code_for(
        self, coprocessor: Coprocessor, description: Description, instance: int
    ) -> RegionCode | None:
        loaded = self.code_on(coprocessor)
        if description.region is None:
            return None
        name = description.region, ctypes.string_at(instance) if instance else b""
        if name not in loaded.image.regions:
            raise OffloadError(
                "the device code has no such region. Check that the code under #ifdef __MIC__ "
                "uses the same templates as the host's, and link with `offload cc`."
            )
        native = MachineCode(loaded.image.regions[name], self._interface.run)
        return RegionCode(native, loaded.kernels.get(name))


def connect(version: int, address: int) -> None:
    """Fills in the interface of a program. If it cannot, it says why and leaves it empty."""
    try:
        if version not in VERSIONS:
            raise OffloadError(
                f"this program needs version {version} of the C interface, and the installed "
                f"package has version {max(VERSIONS)}. Upgrade offload, or build the program again."
            )
        interface = ProgramInterface.from_address(address)
        program = NativeProgram(interface)
        _programs.append(program)
        process().add_program(program.code_on)
        interface.query, interface.issue = Query(program.query), Issue(program.issue)
    except OffloadError as error:
        _report(error, None)
    finally:
        start_up.finish()


def _soften(error: OffloadError, description: Description, values: DirectiveValues) -> int:
    """With `optional` the host runs a region that the device cannot, and `status` skips it."""
    if not description.optional and values.status is None:
        if isinstance(error, DeviceUnavailableError):
            reason = str(error).partition(" Pass optional")[0]
            raise OffloadError(f"{reason} The clause `optional` lets the host run it.") from None
        raise error
    _fill(values.status, result_of(error), -1)
    return ON_HOST if description.optional else ON_DEVICE


def _note_success(directive: BoundDirective) -> None:
    number = directive.coprocessor.device.number
    _fill(directive.values.status, Result.SUCCESS, number, directive.sent, directive.received)


def _fill(address: int | None, result: Result, number: int, sent: int = 0, got: int = 0) -> None:
    if address is not None:
        status = StatusVariable.from_address(address)
        status.result, status.device_number = result, number
        status.data_sent, status.data_received = sent, got


def _report(error: BaseException, description: Description | None) -> int:
    flush_output()
    if not isinstance(error, OffloadError):
        traceback.print_exception(error)
    where = f"{description.where}: " if description else ""
    print(f"offload error: {where}{messages.worded(error)}", file=sys.stderr, flush=True)
    return FATAL
