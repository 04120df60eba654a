"""The text that generated code starts with, for the host, for the GPU's driver and for the GPU."""

import functools
from pathlib import Path

from offload.clauses import c_types
from offload.compiler.emit import printer
from offload.compiler.emit.state import Word
from offload.compiler.frontends.c.planning.teams import Teams
from offload.compiler.frontends.c.reading import library

MARGIN = 256  # The driver leaves so many bytes free on each side of an allocation.
_FIBERS = "#define OFL_FIBERS\n#include <setjmp.h>\n#include <sys/mman.h>\n#include <ucontext.h>\n"


@functools.cache
def _read(*names: str) -> str:
    return "".join((Path(__file__).parent / name).read_text(encoding="utf-8") for name in names)


@functools.cache
def _library() -> str:
    """library.h, and the definitions that come from the front end's own tables."""
    taken = (
        *library.CONSTANTS,
        *library.MACROS,
        "isnan",
        "isinf",
        "isfinite",
    )
    lines = [f"using {name} = {c_types.spelling(code)};" for name, code in c_types.TYPEDEFS.items()]
    lines += [
        f"constexpr {c_types.spelling(code)} {name} = {value};"
        for name, (code, value) in library.CONSTANTS.items()
    ]
    lines += [f"OFL_MATH({name})" for name in library.MATHEMATICS]
    # The system's headers define some of these names as macros.
    undefined = "".join(f"#undef {name}\n" for name in sorted(taken))
    return undefined + _read("library.h") + "\n".join(["namespace lib {", *lines, "}\n"])


def _settings(teams: Teams, on_host: bool = True) -> str:
    return f"#define OFL_THREADS {teams.default_size}\n" + _FIBERS * (on_host and teams.need_fibers)


def for_host(teams: Teams) -> str:
    return _settings(teams) + _read("support.h", "host.h", "team.h") + _library()


def for_driver(teams: Teams, points_backwards: bool) -> str:
    """`points_backwards` says that a pointer may lie before the array that it is used for."""
    return "".join(
        [
            f"#define OFL_DRIVER\n#define OFL_MARGIN {MARGIN}\n",
            f"#define OFL_POINTS_BACKWARDS {int(points_backwards)}\n",
            _settings(teams),
            _shared_driver(),
            _read(
                "support.h", "host.h", "team.h", "memory.h", "placement.h", "proof.h", "launch.h"
            ),
            _library(),
        ]
    )


def for_kernels(teams: Teams) -> str:
    streams = "".join(f"#undef {name}\n" for name in sorted(library.STREAMS))
    return _settings(teams, on_host=False) + streams + _read("support.h", "kernel.cuh") + _library()


def _shared_driver() -> str:
    """The compiler's driver.h, for its launcher and its tests of tensors.

    A C body keeps its memory in memory.h, so the state that driver.h sees has no blocks.
    """
    constants = {each.name: each.value for each in Word}
    constants |= dict.fromkeys(("BASES", "CAPACITIES", "BLOCKS", "FIRST_TEMPORARY"), 0)
    constants["MOST_PARTIALS"] = 0
    types = {"i8": "long long", "u8": "unsigned long long", "u4": "unsigned", "u1": "unsigned char"}
    return "\n".join(
        [
            '#include <time.h>\nextern "C" double ceil(double), fmin(double, double);',
            "namespace ofl {",
            *(f"using {code} = {name};" for code, name in {**types, "f8": "double"}.items()),
            f"enum {{ {', '.join(f'OF_{name} = {n}' for name, n in constants.items())} }};",
            "static const int of_holders[] = {0};",
            printer.header("driver.h"),
            "}\n",
        ]
    )
