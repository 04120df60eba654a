"""Decides where each region of a program runs, and makes a C body of each that has kernels.

This waits for the link, because a region may call a function from any file. The program keeps each
body as source, so it suits any GPU, and any later release of the package.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from offload.compiler.frontends.c.analysis.program import POINTER_CAST, CProgram
from offload.compiler.frontends.c.function import translate
from offload.compiler.frontends.c.reading.library import ALLOCATING
from offload.compiler.frontends.c.reading.tree import FunctionSymbol, Symbol
from offload.compiler.frontends.c.stored import gpu_code
from offload.driver.objects import DeviceObject
from offload.driver.preprocessed import OPENMP_PRAGMA, LineMap
from offload.driver.system_library import CLOCKS, with_plain_assertions
from offload.driver.tools import note
from offload.driver.unit import global_key, is_read_only
from offload.errors import OffloadError
from offload.porting.reading.c_place import CPlace
from offload.porting.reading.c_unit import Unit
from offload.porting.regions.extraction import Extraction

_THREAD_COUNT = re.compile(r"(\w+)\s*=\s*omp_get_(?:num_threads|max_threads|num_procs)\b")
_TEAM_SIZE = re.compile(r"\bomp_(?:get_(?:thread_num|num_threads|max_threads)|set_\w+)\b")
_LONG_BODY = 100_000  # A body with more characters than this takes a minute or more to compile.
_SLOW_BUILD = (
    "this region reaches {} lines of code, so its kernels may take minutes to build, both now and "
    "at the first run on a GPU"
)


class StaysOnTheCpu(Exception):
    """The reason why a region has no kernels."""


class LinkedSource:
    """The device code of one file, as the front end reads it."""

    def __init__(self, device_object: DeviceObject) -> None:
        self.facts, self.code = device_object.source, device_object.code
        text = CLOCKS + with_plain_assertions(self.facts["text"])
        self.regions = [
            each | {"offset": len(CLOCKS) + each["offset"]} for each in self.facts["regions"]
        ]
        if not self.facts["has_openmp"]:
            text = OPENMP_PRAGMA.sub(lambda found: " " * len(found[0]), text)
        self.lines = LineMap(text)
        self.unit = Unit(text, self.facts["language"] == "c++")

    def instances(self, region: str) -> list[str]:
        """The signature of each instance of a template's region that the compiler has made."""
        pattern = rb"static const char\* [^\0]*?__offload_site_%s::__instance\(\)[^\0]*"
        return sorted({each.decode() for each in re.findall(pattern % region.encode(), self.code)})


class KernelMaker:
    """The regions of one program or library."""

    def __init__(self, linked: Sequence[DeviceObject], libraries: Sequence[DeviceObject]) -> None:
        """Regions may call the functions in `libraries`, whose own regions are not included."""
        has_regions = any(each.source["regions"] for each in linked)
        self._sources = [LinkedSource(each) for each in (*linked, *libraries) if has_regions]
        self._linked = self._sources[: len(linked)]

    def bodies(self) -> Iterator[dict[str, Any]]:
        """The C bodies, in the format of `embedding/kernels.py`. Each other region gets a note."""
        noted: set[object] = set()
        for source in self._linked:
            for region in source.regions:
                where = source.lines.at(region["offset"])
                instances = source.instances(region["name"]) if region["is_template"] else [""]
                for instance in instances:
                    try:
                        body = self._body(source, region, instance)
                        yield body | {"region": region["name"], "instance": instance}
                    except StaysOnTheCpu as reason:
                        if where not in noted:
                            note(where, f"this region runs on the CPU: {reason}")
                        noted.add(where)

    def _find(self, name: str) -> list[tuple[Unit, FunctionSymbol]]:
        return [
            (source.unit, function)
            for source in self._sources
            for function in source.unit.names.named.get(name, ())
            if function.is_defined and "static" not in function.node.text.partition("(")[0].split()
        ]

    def _body(self, source: LinkedSource, region: dict[str, Any], instance: str) -> dict[str, Any]:
        if region["is_shared"]:
            raise StaysOnTheCpu("_Cilk_offload works on the host's memory")
        for option in (each for other in self._sources for each in other.facts["dialect"]):
            raise StaysOnTheCpu(f"kernels cannot be built with {option}")
        clauses, place = region["variables"], CPlace(source.unit, region["offset"])
        found = Extraction(place, _template_arguments(instance, place), self._find, ())
        scratch = place.body.scratch - set(region["named"]) if place.body else set()
        passed = [name for name in found.variables if name not in scratch]
        written = [name for name in passed if name in found.written]
        body = found.body(passed, [n for n in written if found.variables[n].shape == "scalar"])
        if obstacles := body.obstacles or body.on_host:
            first = obstacles[0]
            is_data = first.reason == "unsupported parameter"
            raise StaysOnTheCpu(
                "its data holds pointers, or is not plain" if is_data else first.detail
            )
        if team := _TEAM_SIZE.search(body.source):
            # The host and the other regions have to agree with it on the number of threads.
            raise StaysOnTheCpu(f"it calls {team[0]}, and so needs a team of the CPU's size")
        for name in _THREAD_COUNT.findall(source.unit.text):
            if name in passed and re.search(
                rf"\bfor\s*\([^;]*;\s*\w+\s*<\s*{name}\s*;", body.source
            ):
                raise StaysOnTheCpu(f"it has one iteration for each of {name} threads")
        parameters = []
        for name in passed:
            variable = found.variables[name]
            own = {"name": name, "shape": variable.shape}
            if name in found.direct and name in clauses:
                parameters.append(own | {"clause": clauses[name]})
            elif variable.symbol.declaration.kind == "field_declaration":
                raise StaysOnTheCpu(f"no clause names the member {name}")
            else:
                parameters.append(own | {"global": self._global_key(variable.symbol)})
        moved = [name for name in written if found.variables[name].shape == "pointer"]
        text = _returning_pointers(body.source, moved)
        try:
            _refuse_loose_addresses(translate(body.source, None).program, moved)
            translation = translate(text, None)
            if not (translation.plan.kernels or translation.plan.uses_blas):
                raise StaysOnTheCpu("it has no parallel loop")
            if len(text) > _LONG_BODY:
                note(source.lines.at(region["offset"]), _SLOW_BUILD.format(text.count("\n")))
            gpu_code(text)  # This fills the cache now, and not while the program runs.
        except OffloadError as error:
            raise StaysOnTheCpu(str(getattr(error, "detail", error)).partition("\n")[0]) from None
        return {"source": text, "parameters": parameters, "moved": moved}

    def _global_key(self, symbol: Symbol) -> str:
        owner = next(s for s in self._sources if s.unit.root.source is symbol.node.source)
        key = global_key(symbol.node, symbol, owner.facts["prefix"])
        if key in owner.facts["shared"]:
            raise StaysOnTheCpu(f"{symbol.name} is _Cilk_shared, and so in the host's memory")
        if is_read_only(symbol):
            raise StaysOnTheCpu(f"the constant {symbol.name} comes from a call, or another file")
        return key


def _refuse_loose_addresses(program: CProgram, moved: list[str]) -> None:
    """Between regions an address is the CPU's. Only one into a clause's data can be translated."""
    features = program.features(program.entry.node)
    if moved and not features.isdisjoint(ALLOCATING):
        raise StaysOnTheCpu(f"{moved[0]} may keep memory that it allocates")
    if POINTER_CAST in features:
        raise StaysOnTheCpu("it casts between a pointer and an integer")


def _template_arguments(instance: str, place: CPlace) -> dict[str, str]:
    """The arguments in a signature that ends as in `[with T = float; int N = 3]`."""
    given = dict(re.findall(r"(\w+) = ([^;]+)", instance.rpartition("[with ")[2][:-1]))
    names = [each.name for each in place.function.template] if place.function else []
    if missing := set(names) - set(given):
        raise StaysOnTheCpu(f"the template's argument {min(missing)} is not known")
    return {name: given[name] for name in names}


def _returning_pointers(source: str, names: list[str]) -> str:
    """Gives the entry a first parameter for the last value of each of these pointers."""
    if not names:
        return source
    before, entry, after = source.rpartition("void region(")
    parameters = "".join(f"unsigned long &offload_last_{name}, " for name in names)
    stores = "".join(f"    offload_last_{name} = (unsigned long){name};\n" for name in names)
    return f"{before}{entry}{parameters}{after.rstrip().removesuffix('}')}{stores}}}\n"
