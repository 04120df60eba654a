"""Reads a command line of `icc`, `icpc` or `ifort`, and translates it for GCC."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from offload.errors import OffloadError

_LANGUAGES = {
    **dict.fromkeys([".c", ".i"], "c"),
    **dict.fromkeys([".cc", ".cp", ".cpp", ".cxx", ".c++", ".C", ".CPP", ".ii"], "c++"),
    **dict.fromkeys([".f", ".for", ".ftn", ".fpp", ".f90", ".f95", ".f03", ".f08"], "fortran"),
    **dict.fromkeys([".F", ".FOR", ".FTN", ".FPP", ".F90", ".F95", ".F03", ".F08"], "fortran"),
    ".s": "assembler",
    ".S": "assembler-with-cpp",
}
_TAKES_A_VALUE = {
    "-o", "-x", "-I", "-D", "-U", "-L", "-l", "-u", "-T", "-z", "-MF", "-MT", "-MQ", "-include",
    "-imacros", "-isystem", "-iquote", "-idirafter", "-Xlinker", "-Xassembler", "--param",
    "-module",
}  # fmt: skip
# Intel's options that are dropped with the word after them, if that matches.
_DROPPED_WITH_VALUE = {
    r"-diag-(disable|enable|error|warning|remark)|-(fp-model|fp-speculation|wd|we|ww)": r".*",
    r"-q?opt-(report-(file|phase|routine)|streaming-stores)": r"[^-].*",
    r"-q?opt-report|-heap-arrays": r"\d+",
    r"-(align|assume|check|debug|warn)": r"[a-z][a-z_\d,-]*",
}
# Intel's options with no effect on a program's results, or none that GCC could have.
_DROPPED = re.compile(
    r"""-(q?(no-)?opt-.*|q?(no-)?openmp-(?!report).*|(no-)?(vec|simd|par|prof|guide|diag|inline)([-\d=].*)?
    |(no-?)?(ip|ipo\d*|ipo-.*|ftz|fma|prec-div|prec-sqrt|ansi-alias|alias-const|scalar-rep|parallel)
    |(no-?)?(align|traceback|multibyte-chars|intel-extensions|complex-limited-range|global-hoist)
    |unroll.*|use-intel-optimized-headers|(static|shared)-intel|i-(static|dynamic)|cxxlib.*|mp1?|pc\d+
    |f(no-)?(alias|fnalias|argument-(no)?alias.*)|fimf-.*|fp-.*|fpe\d|fp|fcode-asm|fsource-asm
    |mP\dOPT.*|mGLOB.*|mCG.*|ax.*|mtune=.*|mcpu=.*|w[dernwo]\d[\d,]*|w[1-5]|Wcheck|Wremarks|Wbrief
    |check[=-].*|debug(=.*)?|assume|warn|Zp16|V|sox|nologo|watch.*|heap-arrays.*|auto|cilk-serialize
    |q?offload(-arch.*|-(copts|ldopts|aropts).*)?|Qoption,.*
    |l(imf|svml|irc|intlc|cilkrts|offload|ifcore|ifport|coi_host))""",
    re.VERBOSE,
)
_TRANSLATED = {
    r"-[qf]?i?openmp|-liomp5|-lguide": ["-fopenmp"],
    r"-q?openmp-simd": ["-fopenmp-simd"],
    r"-q?openmp-stubs": ["-lgomp"],
    r"-q?no-openmp": ["-fno-openmp"],
    r"-fast": ["-O3", "-march=native"],
    r"-O[4-9]": ["-O3"],
    # Code for this machine is the nearest to code for one named processor.
    r"-x(?i:host|(core-|common-|mic-|atom_)?(avx|s?sse).*|[kwnbpstho])": ["-march=native"],
    r"-march=(kn[lcm]|core-avx.*)": ["-march=native"],
    r"-restrict": ["-Drestrict=__restrict__"],
    r"-c99": ["-std=gnu99"],
    # Intel's math.h declared C99's functions all the same.
    r"-std=(c89|c90)": ["-std=iso9899:1990", "-D_ISOC99_SOURCE"],
    r"-Kc\+\+": ["-x", "c++"],
    # A region in C++ becomes a lambda.
    r"-std=(c|gnu)\+\+(98|03)": ["-std=gnu++11"],
    r"-w0": ["-w"],
    r"-ansi|-strict-ansi|-Werror(-all)?|-static": [],
    r"-fpp": ["-cpp"],
    r"-r8": ["-fdefault-real-8", "-fdefault-double-8"],
    r"-i8": ["-fdefault-integer-8"],
}
_DEVICE_OPTIONS = re.compile(r"-q?offload-option,mic,(\w+),(.*)", re.DOTALL)
_PREPROCESSOR = re.compile(r"-([IDU]|include|imacros|isystem|iquote|idirafter|Wp,|nostdinc)")
_DEPENDENCIES = re.compile(r"-M(M?D|[FTQ].*|[PG])")
_LINKER = re.compile(r"-([lLuTz]|Wl,|Xlinker|shared|rdynamic|static-|nostdlib|(no-)?pie$|s$)")


class SourceFile(NamedTuple):
    """An input that has to be compiled."""

    path: str
    language: str


@dataclass
class CommandLine:
    """What one run of the compiler is to do, in GCC's terms."""

    language: str  # The language of the command itself, whose libraries it links.
    stage: str = ""  # This is -c, -S, -E, -M or -MM, or nothing if it links.
    output: str | None = None
    preprocessor: list[str] = field(default_factory=list)
    dependencies: list[str] = field(default_factory=list)
    compiler: list[str] = field(default_factory=list)
    device: list[str] = field(default_factory=list)  # More options for the device code alone.
    device_libraries: list[str] = field(default_factory=list)  # These are its -L and -l options.
    # The sources, objects, libraries and linker options, in their order.
    inputs: list[SourceFile | str] = field(default_factory=list)
    offload: str = "mandatory"  # This is "mandatory", "optional" or "none".
    marks_everything: bool = False  # Whether every function and global is for the device too.
    uses_mkl: bool = False
    is_native: bool = False  # Whether the program was to run on the card alone.

    @property
    def sources(self) -> list[SourceFile]:
        return [each for each in self.inputs if isinstance(each, SourceFile)]


def read(arguments: Sequence[str], language: str) -> CommandLine:
    """Reads the arguments of the compiler whose own language is `language`."""
    line, forced = CommandLine(language), None
    for option, value in _options(arguments):
        if option == "-x":
            forced = None if value == "none" else value
        elif option == "-" or not option.startswith("-"):
            line.inputs.append(_input(option, forced, language))
        else:
            _add(line, option, value)
    return line


def _input(path: str, forced: str | None, own: str) -> SourceFile | str:
    language = _LANGUAGES.get(Path(path).suffix)
    if forced and not re.search(r"\.(o|a|so[.\d]*)$", path):
        language = forced
    elif language == "c" and own == "c++":
        language = own
    return SourceFile(path, language) if language else path


def _options(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each input, and each option that GCC or the driver has to see, with its value."""
    pending = list(arguments)[::-1]
    while pending:
        word = pending.pop()
        if word.startswith("@") and Path(word[1:]).is_file():
            pending += shlex.split(Path(word[1:]).read_text())[::-1]
        elif (translated := _translated(word)) not in (None, [word]):
            pending += (translated or [])[::-1]
        elif word in _TAKES_A_VALUE:
            if not pending:
                raise OffloadError(f"the option {word} needs a value")
            value = pending.pop()
            if word in ("-l", "-L"):
                pending.append(word + value)
            else:
                yield word, value
        elif pending and _drops_value(word, pending[-1]):
            pending.pop()
        elif not _DROPPED.fullmatch(word):
            is_joined = re.fullmatch(r"(-x)(c|c\+\+|none)|(-o)(?!ffload|penmp)(.+)", word)
            yield (word[:2], word[2:]) if is_joined else (word, "")


def _translated(word: str) -> list[str] | None:
    return next((new for old, new in _TRANSLATED.items() if re.fullmatch(old, word)), None)


def _drops_value(option: str, value: str) -> bool:
    pairs = _DROPPED_WITH_VALUE.items()
    return any(re.fullmatch(name, option) and re.fullmatch(form, value) for name, form in pairs)


def _add(line: CommandLine, option: str, value: str) -> None:
    words = [option, value] if value else [option]
    if option == "-o":
        line.output = value
    elif option in ("-c", "-S", "-E", "-M", "-MM"):
        line.stage = max(line.stage, option, key=["", "-c", "-S", "-E", "-M", "-MM"].index)
    elif mode := re.fullmatch(r"-q?offload=(mandatory|optional|none)|-q?no-offload", option):
        line.offload = mode[1] or "none"
    elif re.fullmatch(r"-q?offload-attribute-target=mic", option):
        line.marks_everything = True
    elif device := _DEVICE_OPTIONS.fullmatch(option):
        own = read(shlex.split(device[2].strip('"')), line.language)
        line.device += own.preprocessor * (device[1] == "compiler")
        given = (each for each in own.inputs if isinstance(each, str))
        line.device_libraries += (each for each in given if each.startswith(("-L", "-l")))
        line.uses_mkl |= own.uses_mkl
    elif re.fullmatch(r"-q?mkl(=.*)?|-lmkl_.*|-Wl,.*libmkl_.*", option):
        line.uses_mkl = True
    elif re.fullmatch(r"-offload-build|-q?openmp-report.*", option):
        # Makefiles for the first compilers ask for OpenMP in C with no more than this.
        line.compiler += ["-fopenmp"] * (line.language != "fortran")
    elif option == "-mmic":
        line.is_native = True
    elif option == "-module":
        line.compiler += ["-J", value]
    elif _DEPENDENCIES.fullmatch(option):
        line.dependencies += words
    elif _PREPROCESSOR.match(option):
        line.preprocessor += words
    elif _LINKER.match(option):
        line.inputs += words
    else:
        line.compiler += words
