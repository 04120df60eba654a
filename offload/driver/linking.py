"""Links a program or a shared library, with its device code and the C interface inside it."""

import ctypes
import json
import os
import re
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from offload.driver import libraries
from offload.driver.flags import CommandLine
from offload.driver.kernels import KernelMaker
from offload.driver.objects import DeviceObject, device_objects, included, quoted
from offload.driver.shared_functions import check_functions
from offload.driver.tools import COMPILERS, EMBEDDING, Toolchain, ToolFailed, note

_NATIVE = EMBEDDING / "native"
_HOST_SOURCES = ("host.c", "python.c", "pipeline.c")
# Intel's compilers linked these libraries unasked, and merged the copies of a C `inline` function.
_IMPLIED = ("-Wl,-z,muldefs", "-pthread", "-Wl,--as-needed", "-lstdc++", "-lgomp", "-ldl", "-lm")
_STUBS = "void *__offload_symbols, *__offload_device_number, *__offload_physical_number;\n" + (
    "void __offload_issue(void) {}\nvoid __offload_query(void) {}\n"
)
_UNDEFINED = re.compile(r"undefined reference to .(\w+)")
_ONLY_ON_THE_DEVICE = """void {0}(void) {{
    dprintf(2, "offload error: the host has called {0}, which only the device code defines\\n");
    exit(1);
}}
"""
# A program may replace these on purpose.
_ALLOCATOR = re.compile(r"_.*|\w*(alloc|memalign|free)\w*")
_SHARED_LIBRARY = re.compile(r".*\.so[.\d]*")


class Link:
    """One link. `inputs` has an object in place of each source."""

    def __init__(self, line: CommandLine, inputs: list[str], tools: Toolchain, folder: Path):
        self._line, self._tools, self._folder = line, tools, folder
        self._inputs = [*inputs, *(libraries.mkl_options() if line.uses_mkl else ())]
        self._output = line.output or "a.out"
        self._is_library = "-shared" in inputs
        self._trial: bytes | None = None

    def run(self) -> None:
        """Writes the output."""
        files = self._files()
        carried = {word: list(device_objects(path)) for word, path in files.items()}
        if "-r" in self._line.compiler or not any(carried.values()):
            self._link([], self._output)
            return
        own = [word for word, path in files.items() if not _SHARED_LIBRARY.fullmatch(path.name)]
        linked: list[DeviceObject] = []
        others: list[DeviceObject] = []
        for word, found in carried.items():
            for each in found:
                is_linked = word in own and (files[word].suffix != ".a" or self._is_linked(each))
                (linked if is_linked else others).append(each)
        for word in files.keys() - own:
            _warn_of_shared_globals(files[word], carried[word], linked)
        check_functions([each.source["functions"] for each in linked])
        image = self._link_device_code(files, linked, others)
        kernels = json.dumps(list(KernelMaker(linked, others).bodies()))
        definitions = _blob("image", image) + _text("kernels", kernels)
        if self._is_library:  # A program's regions may call the library's device functions.
            packed = self._folder / "carried"
            packed.write_bytes(b"".join(each.packed() for each in linked))
            definitions += included(packed, ".rodata")
        interface = self._compile("interface", definitions + _python(), _HOST_SOURCES)
        if self._is_library:
            self._link([interface, "-Wl,-z,nodelete"], self._output)
        elif python_has_library():
            self._link_program(interface, image)
        else:
            self._link_launcher(interface)

    def _link_program(self, interface: Path, image: Path) -> None:
        """Exports what the device code needs of the program, and nothing that Python would take."""
        needed = self._tools.symbols(image, "--undefined-only")
        exports = self._folder / "needed"
        exports.write_text(f"{{ {'; '.join(['main', *needed])}; }};")
        arguments: list[object] = [interface, f"-Wl,--dynamic-list={exports}"]
        self._link(arguments, self._output)
        # A global such as `double time` would stand in for the C library's function in Python too.
        system = ctypes.CDLL("libm.so.6")
        exported = self._tools.symbols(self._output, "--defined-only")
        if clashes := [n for n in exported if hasattr(system, n) and not _ALLOCATOR.fullmatch(n)]:
            hidden = self._folder / "hidden"
            hidden.write_text(f"{{ local: {'; '.join(clashes)}; }};")
            self._link([*arguments, f"-Wl,--version-script={hidden}"], self._output, quiet=True)

    def _link(self, more: list[object], output: object, quiet: bool = False) -> None:
        # A library may come before the objects that need it, as Intel's compilers allowed.
        arguments = [*self._line.compiler, "-Wl,--no-as-needed", *self._inputs, *more]
        implied = () if "-r" in arguments else _IMPLIED
        arguments += [*implied, "-o", output]
        try:
            self._tools.run(COMPILERS[self._line.language], arguments, quiet)
        except ToolFailed as error:
            # Intel's compilers made objects for a program at a fixed address.
            if "when making a PIE object" in str(error) and "-no-pie" not in self._inputs:
                self._inputs.append("-no-pie")
            elif not self._stand_in_for_device_functions(arguments):
                raise
            self._link(more, output, quiet)

    def _stand_in_for_device_functions(self, arguments: list[object]) -> bool:
        """Defines the functions that only the device code has, and says whether there were any.

        The host has a copy of each region, which calls them, though it may never run.
        """
        try:
            self._tools.run(COMPILERS[self._line.language], [*arguments, "-Wl,--no-demangle"], True)
        except ToolFailed as error:
            missing = set(_UNDEFINED.findall(str(error)))
        else:
            return False
        objects = sorted(self._folder.glob("device*.o"))
        names = sorted(missing & self._tools.functions(objects)) if objects else []
        if names:
            definitions = "#include <stdio.h>\n#include <stdlib.h>\n"
            definitions += "".join(map(_ONLY_ON_THE_DEVICE.format, names))
            self._inputs.append(str(self._compile(f"absent{len(self._inputs)}", definitions, ())))
        return bool(names)

    def _files(self) -> dict[str, Path]:
        """The objects and libraries among the inputs, less those in the system's folders."""
        folders = [word[2:] for word in self._inputs if word.startswith("-L")]
        folders += filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))
        files = {}
        for word in self._inputs:
            candidates = _library_files(word[2:], folders) if word[:2] == "-l" else [Path(word)]
            if path := next(filter(Path.is_file, candidates), None):
                files[word] = path
        return files

    def _link_device_code(
        self, files: dict[str, Path], linked: list[DeviceObject], others: list[DeviceObject]
    ) -> Path:
        """Gives a shared object with all that the regions reach, from `others` too.

        What it leaves undefined, the loader finds in the program and in the program's libraries.
        """
        paths = [self._folder / f"device{number}.o" for number in range(len(linked + others))]
        for path, each in zip(paths, linked + others, strict=True):
            path.write_bytes(each.code)
        direct, members = paths[: len(linked)], paths[len(linked) :]
        archive, exports, image = (self._folder / n for n in ("device.a", "exports", "device.so"))
        self._tools.run("ar", ["rcs", archive, *members])
        exports.write_text("{ global: __offload_attach; local: *; };")
        shared = [
            word
            for word in self._inputs
            if word.startswith(("-L", "-Wl,-rpath,", "-Wl,-rpath="))
            or (word.startswith("-l") and word not in files)
            or (word in files and _SHARED_LIBRARY.fullmatch(files[word].name))
        ]
        self._tools.run(
            "gcc",
            [
                *("-shared", "-fPIC", _NATIVE / "device.c", *direct, archive, "-o", image),
                *("-Wl,--gc-sections", f"-Wl,--version-script={exports}", "-Wl,--as-needed"),
                *(option for option in self._line.compiler if option.startswith("-fsanitize")),
                *shared,
                *self._device_libraries(),
                *_IMPLIED,
            ],
        )
        return image

    def _device_libraries(self) -> list[str]:
        """The options for the libraries of the device code alone, less those built for the card."""
        given = self._line.device_libraries
        folders = [word for word in (*given, *self._inputs) if word.startswith("-L")]
        options = [*folders]
        for word in (each for each in given if each.startswith("-l")):
            try:
                trial = ["-shared", *folders, word, "-o", self._folder / "trial.so"]
                self._tools.run("gcc", trial, quiet=True)
                options.append(word)
            except ToolFailed:
                note(self._output, f"the device code is linked without {word}, which is not here")
        return options

    def _is_linked(self, member: DeviceObject) -> bool:
        """Whether the host's link takes the member of an archive that carries this device code."""
        if self._trial is None:
            # A host object that has device code also has the text of its prefix.
            path = self._folder / "trial"
            self._link(
                [self._compile("stubs", _STUBS, ()), "-Wl,--no-gc-sections"], path, quiet=True
            )
            self._trial = path.read_bytes()
        return member.source["prefix"].encode() in self._trial

    def _compile(self, name: str, definitions: str, sources: tuple[str, ...]) -> Path:
        """An object of the interface's sources, and of the data that they need."""
        path, output = self._folder / f"{name}.c", self._folder / f"{name}.o"
        includes = "".join(f"#include {quoted(str(_NATIVE / each))}\n" for each in sources)
        path.write_text(f"#define _GNU_SOURCE\n{includes}{definitions}")
        self._tools.run("gcc", ["-c", "-O1", "-fPIC", "-std=gnu11", "-w", path, "-o", output])
        return output

    def _link_launcher(self, interface: Path) -> None:
        program = self._folder / "program.so"
        try:
            self._link([interface, "-shared", "-Wl,-Bsymbolic", "-Wl,-z,defs"], program)
        except ToolFailed as error:
            advice = (
                f"offload cc: {sys.executable} has no shared library, so the program is linked as "
                "a shared object. Objects from other compilers then need -fPIC.\n"
            )
            raise ToolFailed(f"{error}{advice * ('-fPIC' in str(error))}") from None
        launcher = self._compile("launcher", _blob("image", program) + _python(), ("launcher.c",))
        self._tools.run("gcc", [launcher, "-o", self._output])


def _warn_of_shared_globals(
    library: Path, carried: list[DeviceObject], linked: list[DeviceObject]
) -> None:
    """A shared library's regions have their own device code, and so their own globals."""
    theirs, ours = (
        {n for each in side for n in each.source["globals"]} for side in (carried, linked)
    )
    if theirs & ours and any(each.source["regions"] for each in carried):
        message = (
            f"this library's regions and the program's each have a device copy of "
            f"{min(theirs & ours)}. Link the library statically for them to share one."
        )
        note(library, message, "warning")


def python_has_library() -> bool:
    """Whether a program can load this Python. native/python.c looks in the same places."""
    name = f"libpython{sysconfig.get_config_var('LDVERSION')}.so.1.0"
    folders = sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")
    return any(Path(folder, name).exists() for folder in folders)


def _library_files(name: str, folders: list[str]) -> Iterator[Path]:
    names = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
    return (Path(folder, each) for folder in folders for each in names)


def _blob(name: str, path: Path) -> str:
    start, end = (
        f".globl {s}\n.hidden {s}\n{s}:" for s in (f"__offload_{name}", f"__offload_{name}_end")
    )
    return included(path, ".rodata", start, end)


def _text(name: str, text: str) -> str:
    return f"const char __offload_{name}[] = {quoted(text)};\n"


def _python() -> str:
    """Where the program finds Python and this package."""
    return _text("python", sys.executable) + _text("package_parent", str(EMBEDDING.parent.parent))
