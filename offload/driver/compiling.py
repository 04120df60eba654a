"""Compiles one source file, into a host object that carries its device code."""

import hashlib
import os
import re
import sys
from pathlib import Path

from offload.compiler.frontends.c.reading.source_text import prototyped
from offload.driver import card_code, dialect, libraries
from offload.driver.flags import CommandLine, SourceFile
from offload.driver.initialisers import with_attributes_first, with_safe_jumps
from offload.driver.objects import CARRIED_SECTION, DeviceObject, included
from offload.driver.preprocessed import (
    CILK_SHARED,
    OFFLOAD_PRAGMA,
    TARGET_MIC,
    Preprocessed,
    SourceLine,
)
from offload.driver.rewriting import rewrite, without_directives
from offload.driver.shared_calls import as_directives
from offload.driver.shared_functions import function_facts
from offload.driver.tools import COMPILERS, SourceError, Toolchain, ToolFailed, note
from offload.driver.unit import TranslationUnit, global_key

# Sources often keep their directives for Intel's compiler. Version 17 was the last for the card.
INTEL_VERSION = "17.0.0 20160721"
_INTEL_MACROS = ("-D__INTEL_COMPILER=1700", "-D__ICC=1700", "-D__INTEL_COMPILER_UPDATE=0",
                 "-D__INTEL_COMPILER_BUILD_DATE=20160721")  # fmt: skip
_DEVICE_MACROS = ("-D__MIC__=1", "-D__TARGET_ARCH_MIC=1")
# These give GCC the defaults and the leniencies of Intel's compilers. The user's own come later.
_DEFAULTS = (
    "-fPIC",
    "-fno-semantic-interposition",
    "-fno-strict-aliasing",
    "-fno-math-errno",
    "-fstack-reuse=none",
)
_LENIENCIES = {
    "c": ("-fcommon", "-Wno-error=implicit-function-declaration", "-Wno-error=implicit-int",
          "-Wno-error=int-conversion", "-Wno-error=incompatible-pointer-types"),
    "c++": ("-fpermissive", "-Wno-narrowing", "-Wno-write-strings", "-Wno-literal-suffix"),
}  # fmt: skip
_STANDARDS = {"c": ("-std=gnu11", "-fgnu89-inline"), "c++": ("-std=gnu++14",)}
_CHANGES_TYPES = re.compile(
    r"-f(unsigned-char|no-signed-char|short-\w+|pack-struct.*|single-precision-constant)"
)
_CALLS_THE_RUNTIME = re.compile(r"\b_Offload_|\bomp_\w+_target\b")
_INTRINSICS = re.compile(r"\b(_mm\d*_(?!malloc|free|prefetch|pause)\w+|__m(128|256|512))")
_UNDECLARED = re.compile(
    rf"^(.*?:\d+):\d+: warning: implicit declaration of function .({libraries.BUILT_IN})\b", re.M
)
_UNKNOWN_INTRINSIC = re.compile(r"^(.*?:\d+):.*?(?:implicit decl.*?|error: .)(_mm\w+)", re.M)
_REGISTERS_A_MEMBER = re.compile(r"__offload_it\.__address = [^;]*::")
_FIRST_ERROR = re.compile(r"^(.*?:\d+):(?:\d+:)? (?:fatal )?error: (.*)", re.MULTILINE)
_NEEDS_THE_CARD = (
    "only the __MIC__ arm does this work, so a device ends the program if it gets here"
)


class Compilation:
    """One C or C++ source. Its temporary files go in `folder`."""

    def __init__(self, line: CommandLine, source: SourceFile, tools: Toolchain, folder: Path):
        self._line, self._source, self._tools, self._folder = line, source, tools, folder
        self._compiler = COMPILERS[source.language]
        self._is_cpp = source.language == "c++"
        if source.path == "-":  # The source is read more than once.
            self._source = source._replace(path=str(folder / "stdin"))
            (folder / "stdin").write_bytes(sys.stdin.buffer.read())
        self._headers: list[str] = []
        self._is_intel = "-U__INTEL_COMPILER" not in line.preprocessor
        self._is_retry = False  # The preprocessor's warnings are printed only the first time.
        given = [
            option
            for option in line.compiler
            if not option.startswith("-std=") or ("++" in option) == self._is_cpp
        ]
        has_standard = any(option.startswith("-std=") for option in given)
        self._options = [
            "-O0" if "-g" in given else "-O2",
            *_DEFAULTS,
            *_LENIENCIES[source.language],
            *(() if has_standard else _STANDARDS[source.language]),
            *given,
            "-Wno-unknown-pragmas",
            "-fno-lto",  # The object has to hold its device code at once.
        ]

    def preprocess(self, options: list[str], quiet: bool = False) -> None:
        """Runs the preprocessor, with more options."""
        line, source = self._line, self._source
        macros = [] if line.offload == "none" else ["-D__INTEL_OFFLOAD=1"]
        if not any(option.startswith("-D__INTEL_COMPILER=") for option in line.preprocessor):
            macros += _INTEL_MACROS * self._is_intel
        known = [*self._options, *macros, *line.preprocessor, *libraries.include_options()]
        known += [f"-include{header}" for header in self._headers]
        try:
            arguments = [*known, *options, "-x", source.language, source.path]
            self._tools.run(self._compiler, arguments, quiet)
        except ToolFailed as error:
            raise ToolFailed(f"{error}{libraries.advice(str(error))}") from None

    def compile(self, output: str, dependencies: list[str]) -> None:
        """Writes the object, or the assembly code with -S."""
        try:
            self._compile_with_headers(output, dependencies)
        except ToolFailed as error:
            if isinstance(error, SourceError) or not self._is_intel:
                raise
            self._is_intel, self._headers = False, []
            try:
                self._compile_with_headers(output, dependencies)
            except ToolFailed:
                raise error from None
            where, what = self._first_error(error)
            message = f"this file is built without __INTEL_COMPILER, because with it: {what}"
            note(where, f"{message}. Check that it still has its directives", "warning")

    def _first_error(self, error: ToolFailed) -> tuple[str, str]:
        """The place of a failure, and its reason."""
        if intrinsic := _UNKNOWN_INTRINSIC.search(str(error)):
            return intrinsic[1], f"no compiler here has {intrinsic[2]}"
        found = _FIRST_ERROR.search(str(error))
        return (found[1], found[2]) if found else (self._source.path, str(error))

    def _compile_with_headers(self, output: str, dependencies: list[str]) -> None:
        while True:
            try:
                self._compile(output, dependencies)
                return
            except ToolFailed as error:
                self._is_retry = True
                if not (headers := self._lacks_headers(error)):
                    raise
                self._headers += headers

    def _lacks_headers(self, error: ToolFailed) -> list[str]:
        """The headers that the source has relied on others for, and that are not included yet."""
        return sorted(libraries.implied_headers(str(error)).difference(self._headers))

    def _compile(self, output: str, dependencies: list[str]) -> None:
        host = self._read(dependencies, quiet=self._is_retry)
        patterns = OFFLOAD_PRAGMA, TARGET_MIC, CILK_SHARED, _CALLS_THE_RUNTIME
        has_device_code = any(pattern.search(host.text) for pattern in patterns)
        text = without_directives(host.text)
        if self._line.offload != "none" and (has_device_code or self._line.marks_everything):
            text = self._with_device_code(host)
        stage = "-S" if self._line.stage == "-S" else "-c"
        self._translate(host, text, [stage, "-o", output], quiet=False)
        libraries.note_automatic_offload(host)

    def _read(self, options: list[str], quiet: bool) -> Preprocessed:
        path = self._folder / "preprocessed"
        self.preprocess(
            [*options, "-E", "-dD", "-ftrack-macro-expansion=0", "-o", str(path)], quiet
        )
        source = Preprocessed(path.read_bytes().decode("latin-1"), self._expand)
        libraries.check_mkl(source)
        source.text = as_directives(with_attributes_first(source.text), self._is_cpp)
        source.text = dialect.with_standard_openmp(dialect.without_array_notation(source.text))
        if self._is_cpp:
            source.text = with_safe_jumps(dialect.without_this(source.text))
            source.text = dialect.with_final_returns(source.text)
        elif OFFLOAD_PRAGMA.search(source.text):
            source.text = prototyped(source.text)
        source.text = dialect.with_plain_declarations(source.text)
        return source

    def _expand(self, text: str) -> str:
        path, output = self._folder / "pragmas", self._folder / "expanded"
        path.write_bytes(text.encode("latin-1"))
        options = ["-E", "-P", "-w", "-undef", "-nostdinc", "-x", self._source.language]
        self._tools.run(self._compiler, [*options, path, "-o", output])
        return output.read_bytes().decode("latin-1")

    def _translate(self, source: Preprocessed, text: str, options: list[str], quiet: bool) -> None:
        """Compiles a rewritten text."""
        path = self._folder / ("source.ii" if self._is_cpp else "source.i")
        path.write_bytes(source.whole(dialect.for_gcc(text)).encode("latin-1"))
        # Intel's compilers took any intrinsic, whatever the processor that they compiled for.
        needed = ["-march=native"] if _INTRINSICS.search(text) else []
        if self._is_cpp and _REGISTERS_A_MEMBER.search(text):
            needed.append("-fno-access-control")  # That code stands outside the member's class.
        own = [each for each in self._options if each != "-w"]
        warnings = self._tools.run(self._compiler, [*needed, *own, *options, path], True)
        # In C, a use of one of Intel's functions with no declaration is only a warning.
        if found := _UNDECLARED.search(warnings):
            raise ToolFailed(f"{found[1]}: error: '{found[2]}' was not declared\n")
        sys.stderr.write("" if quiet or "-w" in self._options else warnings)

    def _with_device_code(self, host: Preprocessed) -> str:
        """The host's text. If the code under `__MIC__` cannot be built, the other arm stands in."""
        unit, card = TranslationUnit(host.text, self._is_cpp), None
        try:
            card = self._read([*_DEVICE_MACROS, *self._line.device, *self._cards_headers()], True)
            return self._build_device(unit, card)
        except ToolFailed as error:
            if self._lacks_headers(error):
                raise
            if not _is_for_the_card(str(error)):
                # The plain text shows a mistake that is on both sides once, and most clearly.
                self._translate(host, without_directives(host.text), ["-fsyntax-only"], quiet=True)
                raise
            text, ends = self._build_other_arms(unit, card)
            where, what = self._first_error(error)
            message = f"this file's device code is built without __MIC__, because with it: {what}"
            note(where, f"{message}. Check that its other arms do the same work", "warning")
            for line in ends:
                note(line, _NEEDS_THE_CARD, "warning")
            return text

    def _cards_headers(self) -> list[str]:
        """Empty files stand in for these, so that the code under `__MIC__` can at least be read."""
        folder = self._folder / "card"
        folder.mkdir(exist_ok=True)
        for name in libraries.CARD_HEADERS:
            (folder / name).touch()
        return ["-idirafter", str(folder)]

    def _build_other_arms(
        self, host: TranslationUnit, card: Preprocessed | None
    ) -> tuple[str, list[SourceLine]]:
        """The host's text, and the lines at which device code ends the program."""
        plain = self._read(self._line.device, quiet=True)
        if card is None:
            return self._build_device(host, plain), []
        arms = card_code.MissingArms(
            *(TranslationUnit(s.text, self._is_cpp) for s in (plain, card))
        )
        while True:
            plain.text, ends = arms.filled()
            try:
                return self._build_device(host, plain), ends
            except ToolFailed as error:  # An arm may need what only `__MIC__` declares.
                if self._lacks_headers(error) or not arms.give_up(str(error)):
                    raise

    def _build_device(self, host: TranslationUnit, source: Preprocessed) -> str:
        line, output = self._line, self._folder / "device.o"
        identity = f"{os.path.abspath(self._source.path)}\n{source.text}"
        prefix = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:12]
        device = TranslationUnit(source.text, self._is_cpp)
        new = rewrite(host, device, prefix, line.offload == "optional", line.marks_everything)
        options = ["-c", "-fPIC", "-ffunction-sections", "-fdata-sections", "-o", str(output)]
        options.append("-Wno-unused")
        self._translate(source, new.device, options, quiet=True)
        if line.stage == "-S":
            return new.host
        carried = self._folder / "carried"
        facts = {
            "prefix": prefix,
            "text": source.text,
            "language": self._source.language,
            "has_openmp": "-fopenmp" in self._options,
            "dialect": [each for each in self._options if _CHANGES_TYPES.fullmatch(each)],
            "regions": new.regions,
            "globals": new.globals,
            "shared": [global_key(each.node, each, prefix) for each in device.shared],
            "functions": function_facts(host, device),
        }
        carried.write_bytes(DeviceObject(output.read_bytes(), facts).packed())
        mark = f'static const char __offload_prefix[] __attribute__((used)) = "{prefix}";'
        return f"{new.host}\n{mark}\n{included(carried, CARRIED_SECTION)}"


def _is_for_the_card(messages: str) -> bool:
    """Whether errors come from what only the card had, and so are no mistake of the user's."""
    return bool(
        re.search(r"_mm\d*_|__m512|_MM_|__mmask|[FI]\w*vec\d|vec\.h|mmintrin\.h|left out", messages)
        or re.search(r"Error: (no such instruction|bad register)|impossible constraint", messages)
    )
