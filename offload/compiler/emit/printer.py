"""Writes terms and statements in the part of C that CUDA shares."""

import functools
import math
import re
import struct
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from offload.compiler import algebra
from offload.compiler.ir import (
    BOOL,
    Alias,
    Assign,
    Body,
    For,
    Forever,
    If,
    Labelled,
    Leave,
    LibraryCall,
    Require,
    Statement,
    Store,
    Tensor,
    Term,
    name_of,
    subterms,
)

_WRAPPING = {"add": "+", "subtract": "-", "multiply": "*"}
_OPERATORS = {"divide": "/", "bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
_OPERATORS |= {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_OPERATORS |= {"equal": "==", "not_equal": "!=", "logical_and": "&", "logical_or": "|"}
_RENAMED = {"absolute": "fabs", "arctan2": "atan2"}
_RENAMED |= {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_LIBRARY = """
    sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin cos tan sinh cosh tanh hypot floor ceil trunc
    rint fmod fmax fmin copysign erf erfc
"""
MATH_LIBRARY = _RENAMED | {name: name for name in _LIBRARY.split()}


@functools.cache
def header(name: str) -> str:
    """The text of one of the headers beside this file."""
    return (Path(__file__).parent / name).read_text(encoding="utf-8")


def arithmetic_for(code: str) -> str:
    """The header of arithmetic, with the functions of those types that some code needs."""
    types = set(re.findall(r"\bof_[a-z_]+_([biufc]\d+)\(", code))
    types |= {f"c{2 * int(each)}" for each in re.findall(r"\bof_complex_f(\d)", code)}
    lines = [header("numbers.h")]
    for dtype in sorted(types):
        single = "f" if dtype in ("f4", "c8") else ""
        if dtype[0] == "c":
            lines.append(f"OF_COMPLEX({dtype}, f{int(dtype[1:]) // 2}, {single})")
        elif dtype[0] == "f":
            lines.append(f"OF_FLOAT({dtype}, {single})")
        elif dtype == BOOL:
            lines.append("OF_ORDER(b1)")
        else:
            lines.append(f"OF_INTEGER({dtype}, {_unsigned(dtype)})")
    return "\n".join(lines) + "\n"


def _unsigned(dtype: str) -> str:
    return "u8" if dtype[1] == "8" else "u4"


def literal(value: bool | int | float | complex, dtype: str) -> str:
    """A constant in C."""
    if isinstance(value, complex):
        part = algebra.result_type("real", dtype)
        return f"of_complex_{part}({literal(value.real, part)}, {literal(value.imag, part)})"
    if isinstance(value, float):
        if math.isfinite(value):
            return f"({value!r}{'f' if dtype == 'f4' else ''})"
        return f"({dtype})of_bits({struct.unpack('Q', struct.pack('d', value))[0]:#x}ull)"
    if dtype == "i8" and abs(value) < 2**63:
        return f"({value}ll)"
    return f"({dtype}){value % 2**64}ull"


def operation(op: str, dtype: str, args: list[str]) -> str:
    """An operation in C, on operands of one type."""
    kind = dtype[0]
    if kind == "c" or op == "complex":
        return f"of_{op}_{dtype}({', '.join(args)})"
    if op in _WRAPPING or op == "negative":
        symbol = _WRAPPING.get(op, "-")
        if kind == "f":
            return f"({f' {symbol} '.join(args)})" if args[1:] else f"(-{args[0]})"
        wide = [f"({_unsigned(dtype)}){arg}" for arg in args]
        return f"({dtype})({wide[0] if args[1:] else 0} {symbol} {wide[-1]})"
    if op in algebra.COMPARISONS:
        return f"({args[0]} {_OPERATORS[op]} {args[1]})"
    if op in _OPERATORS:
        return f"({dtype})({args[0]} {_OPERATORS[op]} {args[1]})"
    if op in ("logical_not", "invert"):
        return f"({dtype})({'!' if kind == 'b' else '~'}{args[0]})"
    if op in algebra.PREDICATES:
        return f"(b1){op}({args[0]})"
    if kind == "f" and op in MATH_LIBRARY:
        return f"{MATH_LIBRARY[op]}{'f' if dtype == 'f4' else ''}({', '.join(args)})"
    return f"of_{op}_{dtype}({', '.join(args)})"


def _conversion(text: str, source: str, dtype: str) -> str:
    if dtype[0] == "c":
        part = algebra.result_type("real", dtype)
        if source[0] == "c":
            return f"of_complex_{part}(({part})({text}).re, ({part})({text}).im)"
        return f"of_complex_{part}(({part}){text}, 0)"
    if source[0] == "c":
        return f"of_truth_{source}({text})"
    if source[0] == "f" and dtype[0] in "iu" and dtype != "u8":
        return f"({dtype})(i8){text}"  # A GPU would saturate where the host wraps.
    return f"({dtype}){text}"


class Printer:
    """Writes statements for one thread, whose variables and tensors are local variables of C."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self._depth = 1
        self._temporaries = 0
        self._labels: dict[int, str] = {}

    def write(self, *lines: str) -> None:
        """Adds lines at the present depth."""
        self.lines += ["  " * self._depth + line for line in lines]

    @contextmanager
    def braces(self, head: str = "") -> Iterator[None]:
        """What is written meanwhile is a block of C."""
        self.write(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.write("}")

    def fresh(self, stem: str) -> str:
        """A name that nothing else in this function has."""
        self._temporaries += 1
        return f"{stem}_{self._temporaries}"

    def variable(self, variable: Term) -> str:
        """How C names a variable."""
        return name_of(variable)

    def pointer(self, tensor: Tensor) -> str:
        """How C names the address of a tensor's first element."""
        return tensor.name

    def stride(self, tensor: Tensor, axis: int) -> str:
        """How C names one of a tensor's strides."""
        return f"{tensor.name}_{axis}"

    def element(self, tensor: Tensor, index: list[str]) -> str:
        """An element of a tensor, which can be assigned to."""
        free = strided_axes(tensor)
        steps = [
            f"{at} * {self.stride(tensor, n)}" if n in free else at for n, at in enumerate(index)
        ]
        return f"{self.pointer(tensor)}[{' + '.join(steps) or 0}]"

    def values(self, values: Iterable[Term]) -> list[str]:
        """Terms in C. Parts that occur twice are declared first, so the caller opens a block."""
        roots = list(values)
        uses = Counter([*roots, *(arg for each in subterms(roots) for arg in each.args)])
        texts: dict[Term, str] = {}

        def text(value: Term) -> str:
            if value not in texts:
                made = self._term(value, [text(arg) for arg in value.args])
                if value.args and (uses[value] > 1 or len(made) > 200):
                    self.write(f"{value.dtype} {(name := self.fresh('e'))} = {made};")
                    made = name
                texts[value] = made
            return texts[value]

        return [text(each) for each in roots]

    def _term(self, value: Term, args: list[str]) -> str:
        op = value.op
        if op == "const":
            return literal(value.data, value.dtype)
        if op == "var":
            return self.variable(value)
        if op == "load" and value.dtype == BOOL:
            # NumPy takes any byte but zero for true, where C assumes that it is one.
            return f"(b1)(*(const u1 *)&{self.element(value.data, args)} != 0)"
        if op == "load":
            return self.element(value.data, args)
        if op == "stride":
            return self.stride(value.data, value.args[0].data)
        if op == "select":
            return f"({args[0]} ? {args[1]} : {args[2]})"
        if op == "cast":
            return _conversion(args[0], value.args[0].dtype, value.dtype)
        return operation(op, value.args[0].dtype, args)

    def body(self, body: Body) -> None:
        """Writes statements."""
        for statement in body:
            with self.braces():
                self.statement(statement)

    def statement(self, statement: Statement) -> None:
        """Writes one statement, inside a block of its own."""
        if isinstance(statement, Assign):
            self.write(f"{self.variable(statement.target)} = {self.values([statement.value])[0]};")
        elif isinstance(statement, Store):
            *index, value = self.values(statement.terms())
            self.store(statement, self.element(statement.tensor, index), value)
        elif isinstance(statement, Require):
            condition, *details = self.values(statement.terms())
            self.write(
                f"if (!{condition}) {self.fault(statement.fault, *[*details, '0', '0'][:2])}"
            )
        elif isinstance(statement, If):
            with self.braces(f"if ({self.values([statement.condition])[0]})"):
                self.body(statement.then)
            if statement.otherwise:
                with self.braces("else"):
                    self.body(statement.otherwise)
        elif isinstance(statement, For):
            self.counted_loop(statement)
        elif isinstance(statement, Forever):
            self.endless_loop(statement)
        elif isinstance(statement, Labelled):
            self._labels[statement.label] = label = self.fresh("end")
            self.body(statement.body)
            self.write(f"{label}:;")
        elif isinstance(statement, Leave):
            self.write(f"goto {self._labels[statement.label]};")
        elif isinstance(statement, LibraryCall):
            self.body(statement.body)
        elif isinstance(statement, Alias):
            offset, *strides = self.values((statement.offset, *statement.strides))
            tensor = statement.tensor
            self.write(f"{tensor.name} = ({tensor.dtype} *){statement.base.name} + {offset};")
            self.write(*(f"{self.stride(tensor, n)} = {strides[n]};" for n in strided_axes(tensor)))
        else:
            raise TypeError(f"{type(self).__name__} cannot write a {type(statement).__name__}")

    def store(self, statement: Store, element: str, value: str) -> None:
        """Writes a store."""
        if statement.accumulates:
            value = operation("add", statement.tensor.dtype, [element, value])
        self.write(f"{element} = {value};")

    def fault(self, number: int, detail: str, other: str) -> str:
        """The C statement that reports a fault."""
        raise NotImplementedError

    def counted_loop(self, loop: For) -> None:
        """Writes a `For`."""
        counter, count = name_of(loop.variable), self.fresh("n")
        self.write(f"const i8 {count} = {self.values([loop.count])[0]};")
        self.write(*self.pragmas(loop))
        with self.braces(f"for (i8 {counter} = 0; {counter} < {count}; {counter}++)"):
            self.body(loop.body)

    def pragmas(self, loop: For) -> list[str]:
        """What the C compiler should be told of a loop."""
        return []

    def endless_loop(self, loop: Forever) -> None:
        """Writes a `Forever`."""
        with self.braces("for (;;)"):
            self.body(loop.body)


def strided_axes(tensor: Tensor) -> range:
    """The axes whose strides are not known to be one."""
    return range(max(len(tensor.shape) - tensor.unit_stride, 0))


def dense_strides(shape: tuple[Term, ...]) -> tuple[Term, ...]:
    """The strides of an array in C order."""
    return tuple(algebra.product(shape[axis + 1 :]) for axis in range(len(shape)))
