"""Writes ports as Python source. Text from the input only ever lands in strings and comments."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from offload import tabular
from offload.porting.reading.model import Obstacle
from offload.porting.to_python.expressions import IMPORTS, NUMPY_IMPORTS, identifier
from offload.porting.to_python.operands import PortOperand
from offload.porting.to_python.planner import Port

_KEYWORDS = {"in": "in_", "out": "out", "inout": "inout", "nocopy": "nocopy"}
_PRESETS: dict[tuple[str | bool, str | bool], list[str]] = {
    (True, False): ["ALLOC"],
    (False, False): ["REUSE"],
    (False, True): ["FREE"],
    (True, True): ["ALLOC", "FREE"],
}
_WIDTH = 96

Quote = Callable[[Port], list[str]]


def printable(text: str) -> str:
    """`text` as one line, escaping each character that could end the line or hide what follows."""
    return tabular.printable(text.expandtabs(4).rstrip())


def _block(lines: Iterable[str]) -> str:
    """A triple-quoted string."""
    text = "\n".join(lines)
    if "\\" not in text and '"""' not in text and not text.endswith('"'):
        return f'"""{text}"""'
    if '"""' not in text and not text.endswith(('"', "\\")):
        return f'r"""{text}"""'
    return '"""' + text.replace("\\", "\\\\").replace('"', '\\"') + '"""'


def _wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(printable(text), _WIDTH - 4, subsequent_indent=indent)


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" if line else "" for line in lines]


def origin_of(port: Port) -> str:
    return printable(f"{port.directive.file.name}:{port.directive.line}")


def call_of(port: Port) -> str:
    call = f"{port.name}({', '.join(port.parameters)})"
    if _returned(port) and not _is_signalled(port):
        return f"{', '.join(_returned(port))} = {call}"
    return call


def _returned(port: Port) -> list[str]:
    return [*port.results, *port.fetched]


def described(obstacle: Obstacle) -> str:
    return printable(f"{obstacle.file.name}:{obstacle.line}: {obstacle.detail}")


def _is_signalled(port: Port) -> bool:
    return "signal" in port.launch or "stream" in port.launch


def _docstring(port: Port) -> list[str]:
    lines = _wrapped(f"{origin_of(port)}: {port.directive.text}", "    ")
    taken = "; ".join(text or name for name, text in port.parameters.items())
    returns = ", ".join(_returned(port))
    if returns and _is_signalled(port):
        returns = f"a Signal, whose result() is {returns}"
    sections = [
        [f"Takes {taken}."] * bool(taken) + [f"Returns {returns}."] * bool(returns),
        [*port.notes, *(f"Also not ported: {described(each)}." for each in port.obstacles[1:])],
    ]
    for section in filter(None, sections):
        lines += ["", *(line for text in section for line in _wrapped(text, "    "))]
    return _block([*lines, ""] if len(lines) > 1 else lines).split("\n")


def _modifiers(
    operand: PortOperand, default: tuple[bool, bool] | None
) -> tuple[list[str], dict[str, str]]:
    """An operand's presets and named modifiers. Flags that equal `default` are left out."""
    both = operand.alloc_if, operand.free_if
    named = {"length": operand.length, "into": operand.into, "alloc": operand.alloc}
    if both not in _PRESETS:
        named |= {"alloc_if": str(operand.alloc_if), "free_if": str(operand.free_if)}
    named["align"] = operand.align
    presets = [] if both == default else _PRESETS.get(both, [])
    return presets, {name: value for name, value in named.items() if value is not None}


def _clause_texts(operands: Sequence[PortOperand]) -> Iterator[str]:
    def shared(operand: PortOperand) -> PortOperand:
        return operand if operand.into or operand.alloc else replace(operand, ref="")

    for first, group in groupby(operands, shared):
        presets, named = _modifiers(first, None if first.direction == "nocopy" else (True, True))
        words = " ".join([*(f"{name}({value})" for name, value in named.items()), *presets])
        refs = ", ".join(operand.ref for operand in group)
        yield repr(f"{refs} : {words}" if words else refs)


def _values(operands: Sequence[PortOperand]) -> Iterator[str]:
    for operand in operands:
        presets, named = _modifiers(operand, None)
        yield f"Var({', '.join([operand.ref, *presets, *_keywords(named)])})"


def _keywords(values: dict[str, str]) -> list[str]:
    return [f"{name}={value}" for name, value in values.items()]


def _data(port: Port, write: Callable[[Sequence[PortOperand]], Iterator[str]]) -> list[str]:
    keywords = {}
    for direction, keyword in _KEYWORDS.items():
        if items := list(write([each for each in port.operands if each.direction == direction])):
            keywords[keyword] = items[0] if len(items) == 1 else f"[{', '.join(items)}]"
    return _keywords(keywords)


def _decorator(port: Port) -> str:
    control = {
        name: value if value.isdigit() or value in ("True", "False") else repr(value)
        for name, value in port.control.items()
    }
    arguments = ", ".join([*_data(port, _clause_texts), *_keywords(control)])
    return f"@offload({arguments})" if arguments else "@offload"


def _refusal(port: Port, original: Sequence[str]) -> list[str]:
    first = port.obstacles[0]
    message = printable(f"{origin_of(port)} is not ported ({first.reason}): {first.detail}")
    pieces = textwrap.wrap(message, _WIDTH - 12, drop_whitespace=False, break_on_hyphens=False)
    shown = textwrap.dedent("\n".join(map(printable, original))).split("\n")
    comment = ["# The original:", *(f"#   {line}".rstrip() for line in shown)] if original else []
    return [*comment, f"raise NotImplementedError({' '.join(map(repr, pieces))})"]


def _kernels(port: Port) -> list[str]:
    def function(source: str) -> str:
        rows = (row if row.isprintable() else _c_escaped(row) for row in source.split("\n"))
        return f"c_function({_block(['', *rows])})"

    if not port.instance:
        return [f"_{port.name}_kernel = {function(*port.kernels.values())}"]
    entries = (f"{label!r}: {function(source)}," for label, source in port.kernels.items())
    return [f"_{port.name}_kernel = {{", *entries, "}"]


def _c_escaped(row: str) -> str:
    """Makes a row of C printable.

    A tab is kept, and a form feed or a vertical tab becomes a space. Any other unprintable
    character can only be inside a C string, so it becomes an octal escape.
    """
    return "".join(
        c
        if c.isprintable() or c == "\t"
        else " "
        if c in "\f\v"
        else "".join(f"\\{b:03o}" for b in c.encode())
        for c in row
    )


def _body(port: Port, original: Sequence[str]) -> list[str]:
    if port.obstacles:
        return _refusal(port, original)
    lines, values = list(port.moves), list(port.fetched.values())
    if port.computes:
        kernel = f"_{port.name}_kernel" + (f"[{port.instance}]" if port.instance else "")
        call = f"{kernel}({', '.join(port.arguments)})"
        if port.results and values:
            names = list(map(identifier, port.results))
            call, values = f"{', '.join(names)} = {call}", names + values
        lines.append("return " * bool(port.results and not values) + call)
    return lines + [f"return {', '.join(values)}"] * bool(values) or ["pass"]


def _preparation(port: Port) -> list[str]:
    """The lines that run before the directive: its waits, and the uploads of static data.

    Intel's `wait` blocked the host, and Intel's runtime always had static arrays on the device.
    """
    where = [f"target={port.control['target']}"] if "target" in port.control else []
    lines = []
    if port.directive.kind == "offload_wait":
        stream = [f"stream={port.launch['stream']}"] if "stream" in port.launch else []
        lines.append(f"offload_wait({', '.join([*port.wait, *where, *stream])})")
    elif port.wait:
        lines.append(f"offload_wait({', '.join([*port.wait, *where])})")
    for name in port.resident:
        lines.append(f"if not is_present({', '.join([name, *where])}):")
        lines.append(f"    offload_transfer({', '.join([f'in_=Var({name}, ALLOC)', *where])})")
    for value in port.kept.values():
        first = f"Var(full(1, {value.initial!r}, {value.dtype!r}), ALLOC, into={value.buffer!r})"
        lines.append(f"if not is_present({', '.join([repr(value.buffer), *where])}):")
        lines.append(f"    offload_transfer({', '.join([f'in_={first}', *where])})")
    if lines and "if_" in port.control:
        lines = [f"if {port.control['if_']}:", *_indented(lines)]
    return [f"{name} = frombuffer({name}, {name}.dtype)" for name in port.flattened] + lines


def _define(name: str, parameters: Iterable[str], lines: Iterable[str]) -> list[str]:
    return [f"def {name}({', '.join(parameters)}):", *_indented(lines)]


def _function(port: Port, original: Sequence[str]) -> list[str]:
    docstring, steps = _docstring(port), _preparation(port)
    if not port.decorated:
        if port.obstacles:
            steps = [*_refusal(port, original), *steps]
        if port.directive.pragma and port.directive.kind != "offload_wait":
            arguments = [*_data(port, _values), *_keywords(port.control | port.launch)]
            steps.append(
                f"{'return ' * _is_signalled(port)}offload_transfer({', '.join(arguments)})"
            )
        return _define(port.name, port.parameters, [*docstring, *steps])
    lines = _kernels(port) if port.computes and not port.obstacles else []
    lines.append(_decorator(port))
    if not steps and not port.launch:
        return lines + _define(port.name, port.parameters, docstring + _body(port, original))
    lines += _define(f"_{port.name}", [*port.inner, *port.kept], _body(port, original))
    if port.obstacles and _is_signalled(port):
        steps = [f"# Remove this once _{port.name} has a body.", *_refusal(port, ()), *steps]
    options = f".options({', '.join(_keywords(port.launch))})" if port.launch else ""
    gives = "return " * bool(_returned(port) or _is_signalled(port))
    arguments = [*port.inner, *(repr(each.buffer) for each in port.kept.values())]
    steps.append(f"{gives}_{port.name}{options}({', '.join(arguments)})")
    return lines + _define(port.name, port.parameters, [*docstring, *steps])


def module(name: str, ports: Sequence[Port], quote: Quote) -> str:
    """The source of a module of ports, as valid Python that is not yet formatted.

    `quote` gives the original lines of a port.
    """
    calls = [
        line
        for port in ports
        for line in _wrapped(call_of(port) + "  # not ported" * bool(port.obstacles), "    ")
    ]
    heading = [
        f"The offload directives of {printable(name)}, as functions.",
        "",
        "The host program is yours to write. It makes these calls, listed in source order:",
        "",
        *_indented(calls),
        "",
    ]
    functions = [
        line for port in ports for line in _function(port, quote(port) if port.obstacles else ())
    ]
    code = "\n".join(functions)
    imports = (
        f"from numpy import {', '.join(NUMPY_IMPORTS)}\nfrom offload import {', '.join(IMPORTS)}"
    )
    return f"{_block(heading)}\n{imports}\n{code}\n"
