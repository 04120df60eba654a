"""Products of vectors and matrices, and the other calls that stay with a library."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.algebra import ONE, ZERO, apply, cast
from offload.compiler.frontends.python import arrays, numbers, orders, reductions, ufuncs
from offload.compiler.frontends.python.builder import IRBuilder, WillFail
from offload.compiler.frontends.python.inputs import type_name
from offload.compiler.frontends.python.registry import an_array, compiles
from offload.compiler.frontends.python.tracebacks import called_from
from offload.compiler.frontends.python.values import ArrayView, Axis, Index, Known, Number, number
from offload.compiler.ir import BOOL, Body, LibraryCall, NotCompilable, Store, Tensor, Term

# Each of these reads its arrays, and gives a new one with the shape of the last.
LIBRARY_FUNCTIONS = frozenset(
    {np.linalg.solve, np.linalg.inv, np.linalg.cholesky, np.sort, np.cumsum, np.cumprod}
    | {getattr(np.fft, f"{i}fft{n}") for i in ("", "i") for n in ("", "2", "n")}
)
_LIBRARY_KEYWORDS = frozenset({"axis", "axes", "norm"})


def _emit_call(
    builder: IRBuilder,
    routine: Callable[..., Any],
    operands: list[ArrayView],
    result: Callable[[], tuple[Tensor, Body]],
    work: Term,
    models: list[ArrayView],
) -> ArrayView:
    """NumPy's result is known to be in C order if all the `models` are."""
    arguments = tuple(arrays.as_tensor(builder, each) for each in operands)
    tensor, inline = result()
    builder.routines.append(called_from(builder.line, builder.function, routine))
    builder.emit(LibraryCall(inline, len(builder.routines) - 1, arguments, tensor, work))
    return arrays.in_memory(tensor, lambda: orders.require_c(builder, models, len(tensor.shape)))


def call_library(
    builder: IRBuilder, function: Known, args: list[Any], keywords: dict[str, Any]
) -> Any:
    """A call whose result has a type and a shape that are known beforehand."""
    name, operands = function.original.__name__, [an_array(each) for each in args]
    options = {key: numbers.as_constant(builder, value) for key, value in keywords.items()}
    if not operands or not _LIBRARY_KEYWORDS.issuperset(options):
        raise NotCompilable(f"the compiler has no {name} with these arguments")
    samples = [np.ones((1,) * each.ndim, each.dtype) for each in operands]
    try:
        sample = function.original(*samples, **options)
    except Exception as error:
        raise NotCompilable(f"NumPy refuses it: {error}") from None
    if sample.shape != samples[-1].shape or (len(operands) > 1 and operands[0].ndim != 2):
        raise NotCompilable(f"the shape that {name} gives is not known beforehand")
    dtype, shape, called = type_name(sample.dtype), operands[-1].shape, function.value

    def routine(*given: Any) -> Any:
        return called(*given, **options)

    def result() -> tuple[Tensor, Body]:
        return builder.allocate(dtype, shape), ()

    work = algebra.real(algebra.product(shape))
    return _emit_call(builder, routine, operands, result, work, operands)


def _stacked_product(a: Any, b: Any) -> Any:
    """A stack of matrices times one matrix is one large product."""
    return (a.reshape(-1, a.shape[-1]) @ b).reshape(*a.shape[:-1], b.shape[-1])


@compiles(np.matmul)
def matmul(builder: IRBuilder, x1: Any, x2: Any, /) -> Any:
    """`x1 @ x2`. A product with a vector becomes a loop wherever that lets something fuse."""
    a, b, prover = an_array(x1), an_array(x2), builder.prover
    dtype = ufuncs.promoted([(a.dtype,), (b.dtype,)])
    if not a.ndim or not b.ndim or dtype == BOOL:
        raise NotCompilable("a product has an operand with no axes, or is of booleans")
    depth, other = a.shape[-1], b.shape[max(b.ndim - 2, 0)]
    if not prover.equal(depth, other):
        message = "matmul: the operands' core dimensions differ: {} and {}"
        builder.require(algebra.compare("equal", depth, other), ValueError, message, depth, other)
        depth = apply("minimum", depth, other)
    stack = arrays.common_shape(builder, [a.shape[:-2], b.shape[:-2]])
    rows, columns = a.shape[-2:-1], b.shape[-1:] if b.ndim > 1 else ()
    shape = (*stack, *rows, *columns)

    def formula(at: Index) -> Term:
        outer, row = at[: len(stack)], at[len(stack) : len(stack) + len(rows)]
        column = at[len(at) - len(columns) :]

        def part(within: Index) -> Term:
            x = arrays.element(builder, left, (*outer[: left.ndim - len(row) - 1], *row, *within))
            y = arrays.element(
                builder, right, (*outer[: right.ndim - len(column) - 1], *within, *column)
            )
            return apply("multiply", cast(x, dtype), cast(y, dtype))

        return reductions.accumulate(builder, "add", dtype, (depth,), part)

    left, right = (
        arrays.broadcast(builder, each, (*stack, *each.shape[-2:])) if each.ndim > 2 else each
        for each in (a, b)
    )
    if not shape:
        builder.operations += 1
        return number(formula(()))
    is_single = [all(orders.is_single(builder, n) for n in each) for each in (rows, columns)]
    if not stack and any(is_single):
        matrix, vector = (a, b) if is_single[1] else (b, a)
        if builder.loops or matrix.contents.tensor is None:
            arrays.read_repeatedly(builder, vector)
            return arrays.computed(
                builder, dtype, shape, formula, [a, b], arrays.in_c_order(shape), reduces=True
            )
    if not prover.equal(a.shape[-1], other):
        raise WillFail("the operands of a product may not fit")

    def result() -> tuple[Tensor, Body]:
        if len(shape) > 1:
            arrays.require_size(builder, dtype, shape)
        tensor = builder.allocate(dtype, shape)
        return tensor, builder.sweep(shape, lambda at: builder.emit(Store(tensor, at, formula(at))))

    routine: Callable[[Any, Any], Any] = operator.matmul
    if a.ndim > 2 and b.ndim == 2 and prover.at_most(1, depth):
        routine = _stacked_product
        builder.operations += 1
    work = apply("multiply", algebra.real(algebra.product(shape)), algebra.real(depth))
    return _emit_call(builder, routine, [a, b], result, work, [a, b] if stack else [])


@compiles(np.dot, "dot")
def _dot(builder: IRBuilder, a: Any, b: Any) -> Any:
    if isinstance(a, Number) or isinstance(b, Number) or an_array(b).ndim > 2:
        raise NotCompilable("the compiler has dot only for vectors and matrices")
    return matmul(builder, a, b)


def outer(builder: IRBuilder, ufunc: np.ufunc, a: Any, b: Any) -> Any:
    """`ufunc.outer(a, b)`."""
    a, b = an_array(a), an_array(b)
    tall = a.through((*a.shape, *[ONE] * b.ndim), [Axis(ZERO, axis) for axis in range(a.ndim)])
    return arrays.call_ufunc(builder, ufunc, [tall, b])


@compiles(np.outer)
def _outer(builder: IRBuilder, a: Any, b: Any) -> Any:
    if an_array(a).ndim != 1 or an_array(b).ndim != 1:
        raise NotCompilable("the compiler has outer only for vectors")
    return outer(builder, np.multiply, a, b)
