"""Reads expressions."""

import ast
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from offload.compiler import algebra
from offload.compiler.frontends.python import (
    builtin,
    calls,
    creation,
    indexing,
    joins,
    numbers,
    products,
    reductions,
    shapes,
)
from offload.compiler.frontends.python.attributes import is_plain_attribute, member_of
from offload.compiler.frontends.python.builder import IRBuilder
from offload.compiler.frontends.python.inputs import MISSING
from offload.compiler.frontends.python.registry import (
    METHODS,
    call_rule,
    items_of,
)
from offload.compiler.frontends.python.scopes import Activation
from offload.compiler.frontends.python.values import (
    NONE,
    ArrayView,
    BoundMethod,
    Held,
    Known,
    ListDisplay,
    Masked,
    Number,
    SliceValue,
    Unusable,
    describe,
    literal_number,
    number,
)
from offload.compiler.ir import If, NotCompilable, Term
from offload.compiler.proofs import facts_in

UFUNC_NAMES: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"},
    **{ast.FloorDiv: "floor_divide", ast.Mod: "remainder", ast.Pow: "power"},
    **{ast.LShift: "left_shift", ast.RShift: "right_shift", ast.BitXor: "bitwise_xor"},
    **{ast.BitAnd: "bitwise_and", ast.BitOr: "bitwise_or", ast.Invert: "invert"},
    **{ast.USub: "negative", ast.UAdd: "positive", ast.Eq: "equal", ast.NotEq: "not_equal"},
    **{ast.Lt: "less", ast.LtE: "less_equal", ast.Gt: "greater", ast.GtE: "greater_equal"},
}


class ExpressionReader:
    """Gives the front end's value for an expression, and emits what computing it takes."""

    def __init__(self, builder: IRBuilder, scope: Activation) -> None:
        self.builder, self.scope = builder, scope

    def inline(self, function: Held, args: list[Any], keywords: dict[str, Any]) -> Any:
        """Reads a call of one of the user's functions."""
        raise NotImplementedError

    def at(self, node: ast.expr | ast.stmt) -> None:
        """Notes which node is being read, for sites and for faults."""
        code = self.scope.source.code
        self.builder.place = self.scope.path, node
        self.builder.line, self.builder.function = (code.co_filename, node.lineno), code.co_name

    def value(self, node: ast.expr) -> Any:
        """The value of any expression."""
        method = getattr(self, f"_{type(node).__name__.lower()}", None)
        if method is None:
            raise NotCompilable(f"the compiler has no {type(node).__name__} expressions")
        return method(node)

    def _constant(self, node: ast.Constant) -> Any:
        if isinstance(node.value, bool | int | float | complex):
            return literal_number(node.value)
        return NONE if node.value is None else Known(node.value, node.value)

    def _name(self, node: ast.Name) -> Any:
        return self.scope.read(self.builder, node.id)

    def _values(self, nodes: list[ast.expr]) -> list[Any]:
        found: list[Any] = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                found.append(self.value(node))
            elif (items := items_of(self.builder, self.value(node.value))) is not None:
                found += items
            else:
                raise NotCompilable("something other than a short list or tuple is unpacked")
        return found

    def _tuple(self, node: ast.Tuple) -> Any:
        return tuple(self._values(node.elts))

    def _list(self, node: ast.List) -> Any:
        return ListDisplay(self._values(node.elts))

    def _slice(self, node: ast.Slice) -> Any:
        parts = (node.lower, node.upper, node.step)
        return SliceValue(*(NONE if each is None else self.value(each) for each in parts))

    def _binop(self, node: ast.BinOp) -> Any:
        left, right = self.value(node.left), self.value(node.right)
        self.at(node)
        return self.binary(node.op, left, right)

    def binary(self, op: ast.operator, left: Any, right: Any) -> Any:
        """A binary operator."""
        if isinstance(op, ast.MatMult):
            return products.matmul(self.builder, left, right)
        if isinstance(op, ast.Add) and type(left) is tuple and type(right) is tuple:
            return left + right
        return self._operate(op, left, right)

    def _operate(self, op: ast.AST, *operands: Any) -> Any:
        given = [*operands]
        if any(isinstance(each, ArrayView) for each in given):
            given = [creation.array_like(self.builder, each) for each in given]
        return builtin.operate(self.builder, UFUNC_NAMES[type(op)], given)

    def _unaryop(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return number(algebra.negation(self.condition(node.operand)), "bool")
        operand = self.value(node.operand)
        self.at(node)
        return builtin.operate(self.builder, UFUNC_NAMES[type(node.op)], [operand])

    def _compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, position: int) -> Any:
            right = self.value(node.comparators[position])
            self.at(node)
            result = self._compared(node.ops[position], left, right)
            if position == len(node.ops) - 1:
                return result
            return self._short_circuit(True, result, lambda: chain(right, position + 1))

        return chain(self.value(node.left), 0)

    def _compared(self, op: ast.cmpop, left: Any, right: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot) and any(map(indexing.is_none, (left, right))):
            both = indexing.is_none(left) and indexing.is_none(right)
            return literal_number(both == isinstance(op, ast.Is))
        if isinstance(op, ast.Is | ast.IsNot) and all(
            isinstance(each, Number) and each.kinds == ("bool",) for each in (left, right)
        ):
            return self._operate(ast.Eq() if isinstance(op, ast.Is) else ast.NotEq(), left, right)
        if isinstance(op, ast.In | ast.NotIn) and (items := items_of(self.builder, right)):
            tests = (self.truth(self._compared(ast.Eq(), _no_nan(left), each)) for each in items)
            absent = algebra.all_of(map(algebra.negation, tests))
            return number(absent if isinstance(op, ast.NotIn) else algebra.negation(absent), "bool")
        are_words = all(isinstance(_plain(each), str | None) for each in (left, right))
        if isinstance(op, ast.Eq | ast.NotEq) and are_words:
            return literal_number((_plain(left) == _plain(right)) == isinstance(op, ast.Eq))
        if type(op) not in UFUNC_NAMES:
            raise NotCompilable(f"the compiler has no {type(op).__name__} comparisons")
        return self._operate(op, left, right)

    def truth(self, value: Any) -> Term:
        """Whether Python takes a value for true."""
        if isinstance(_plain(value), str | None):
            return algebra.const(bool(_plain(value)), "b1")
        return numbers.truth(builtin.a_number(self.builder, value, is_real=False))

    def condition(self, node: ast.expr) -> Term:
        """Whether Python takes an expression for true."""
        if not isinstance(node, ast.BoolOp):
            return self.truth(self.value(node))
        return self.truth(self._boolean(node, lambda each: number(self.condition(each), "bool")))

    def _boolop(self, node: ast.BoolOp) -> Any:
        return self._boolean(node, self.value)

    def _boolean(self, node: ast.BoolOp, read: Callable[[ast.expr], Any], position: int = 0) -> Any:
        first = read(node.values[position])
        if position == len(node.values) - 1:
            return first
        is_and = isinstance(node.op, ast.And)
        return self._short_circuit(is_and, first, lambda: self._boolean(node, read, position + 1))

    def _short_circuit(self, is_and: bool, first: Any, rest: Callable[[], Any]) -> Any:
        test = self.truth(first)
        if isinstance(first, Number) and first.kinds in (("bool",), ("b1",)):
            first = number(algebra.const(not is_and, "b1"), first.kind)
        arms = (rest, lambda: first) if is_and else (lambda: first, rest)
        result = self.choose(test, *arms)
        is_flag = isinstance(result, Number) and result.kinds == ("bool",)
        if is_and and is_flag and result.term.op == "var":
            # Naming the test again lets a branch assume it.
            return number(algebra.apply("logical_and", test, result.term), "bool")
        return result

    def _ifexp(self, node: ast.IfExp) -> Any:
        test = self.condition(node.test)
        return self.choose(test, lambda: self.value(node.body), lambda: self.value(node.orelse))

    def choose(self, test: Term, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """One of two values, of which only the chosen one is computed."""
        builder = self.builder
        if (decision := builder.decision_of(test)) is not None:
            return then() if decision else otherwise()
        place, values, bodies = builder.place, [], []
        stores = builder.attribute_stores
        for holds, arm in ((True, then), (False, otherwise)):
            with builder.nested(facts_in(test, holds)) as body:
                values.append(arm())
            if builder.attribute_stores != stores:
                raise NotCompilable("a conditional expression assigns to an attribute")
            bodies.append(body)
        builder.place = place
        if not any(bodies) and all(isinstance(each, Number) for each in values):
            return numbers.either(builder, test, *values)
        result = joins.merge(builder, object(), values, bodies)
        builder.emit(If(test, *map(tuple, bodies)))
        if isinstance(result, Unusable):
            raise NotCompilable(result.reason)
        return result

    def _subscript(self, node: ast.Subscript) -> Any:
        owner, key = self.value(node.value), self.value(node.slice)
        self.at(node)
        return self.item(owner, key)

    def subscript(self, key: Any) -> Any:
        """An array's subscript, with each list in it made an array."""
        if type(key) is tuple:
            return tuple(each if type(each) is tuple else self.subscript(each) for each in key)
        is_list = isinstance(key, ListDisplay) or type(getattr(key, "sample", None)) is list
        return creation.array_like(self.builder, key) if is_list else key

    def item(self, owner: Any, key: Any) -> Any:
        """`owner[key]`."""
        builder = self.builder
        if isinstance(owner, ArrayView):
            return indexing.get_item(builder, owner, self.subscript(key))
        if _plain(owner) is np.mgrid:
            return creation.mgrid(builder, key)
        if isinstance(owner, Held) and type(owner.sample) in (dict, list):
            if isinstance(key, Number) and (slot := builder.inputs.slot_of(key.term)):
                return builder.read_input(f"{owner.slot}[{slot}]")
            if not isinstance(key, SliceValue):
                name = builder.inputs.constant(numbers.as_constant(builder, key))
                return builder.read_input(f"{owner.slot}[{name}]")
        if (items := items_of(builder, owner)) is None:
            raise NotCompilable(f"{describe(owner)} is subscripted")
        if isinstance(key, SliceValue):
            part = slice(*numbers.as_constant(builder, (key.start, key.stop, key.step)))
            return (tuple if type(owner) is tuple else ListDisplay)(items[part])
        position = numbers.as_constant(builder, key)
        if type(position) is not int or not -len(items) <= position < len(items):
            raise NotCompilable("an index of a tuple is out of range")
        return items[position]

    def _attribute(self, node: ast.Attribute) -> Any:
        owner = self.value(node.value)
        self.at(node)
        return self.attribute(owner, node.attr)

    def attribute(self, owner: Any, name: str) -> Any:
        """`owner.name`."""
        builder = self.builder
        if isinstance(owner, Known) and isinstance(owner.original, ModuleType):
            return self._in_library(owner, name)
        if isinstance(owner, Known) and isinstance(owner.original, np.ufunc):
            return BoundMethod(owner, name)
        if isinstance(_plain(owner), np.finfo) and name in ("eps", "max", "min", "tiny"):
            limit = getattr(owner.original, name)
            return number(algebra.const(float(limit), limit.dtype.str[1:]))
        if isinstance(owner, Held):
            return self._of_object(owner, name)
        if name in ("real", "imag") and isinstance(owner, Number | ArrayView):
            return creation.part_of(name, builder, owner)
        if name == "size" and isinstance(owner, ArrayView | Masked):
            return number(reductions.size_of(builder, owner), "int")
        if (name in METHODS and isinstance(owner, ArrayView | Masked)) or (
            name == "item" and isinstance(owner, Number)
        ):
            return BoundMethod(owner, name)
        if isinstance(owner, ArrayView):
            if name == "dtype":
                return Known(np.dtype(owner.dtype), np.dtype(owner.dtype))
            if name in ("shape", "T"):
                return (shapes.transpose if name == "T" else builtin.shape_of)(builder, owner)
            if name == "ndim":
                return literal_number(owner.ndim)
        raise NotCompilable(f"the compiler has no attribute {name} of {describe(owner)}")

    def _in_library(self, module: Known, name: str) -> Any:
        value = getattr(module.value, name, MISSING)
        if value is MISSING or module.original.__name__.partition(".")[0] == "builtins":
            raise NotCompilable(f"{module.original.__name__} has no {name}")
        if name in vars(module.original):  # A program may patch it after the build.
            inputs = self.builder.inputs
            present = inputs.constant(vars(module.original)[name])
            inputs.expect(f"{inputs.constant(module.original)}.{name} is {present}")
        if type(value) in (bool, int, float):
            return literal_number(value)
        return Known(value, self.builder.inputs.target.original(value))

    def _of_object(self, owner: Held, name: str) -> Any:
        """Reading it must run none of the user's code, since it is read ahead of its time."""
        builder, kind = self.builder, type(owner.sample)
        if not isinstance(owner.sample, ModuleType):
            if type(member_of(kind, name)) is property:
                return self.inline(
                    builder.read_input(f"type({owner.slot}).{name}.fget"), [owner], {}
                )
            if not is_plain_attribute(owner.sample, name):
                raise NotCompilable(f"it uses {name} of {describe(owner)}")
        if builder.attributes.is_assigned(name):
            variable = builder.attributes.variable(owner, name)
            if variable in self.scope.variables:
                return self.scope.read(builder, variable)
        return builder.read_input(f"{owner.slot}.{name}")

    def summed(self, node: ast.GeneratorExp | ast.ListComp) -> Any:
        """Reads the sum of a comprehension."""
        raise NotImplementedError

    def _call(self, node: ast.Call) -> Any:
        match node:
            case ast.Call(
                ast.Name() as callee, [ast.GeneratorExp() | ast.ListComp() as terms], []
            ) if _plain(self.value(callee)) is sum:
                return self.summed(terms)
        function, args = self.value(node.func), self._values(node.args)
        if any(each.arg is None for each in node.keywords):
            raise NotCompilable("keywords are unpacked")
        keywords = {str(each.arg): self.value(each.value) for each in node.keywords}
        self.at(node)
        if isinstance(function, BoundMethod):
            receiver, member = function.receiver, function.function
            if not isinstance(member, str):
                return self.inline(member, [receiver, *args], keywords)
            if isinstance(receiver, Known):
                return calls.call_ufunc_method(
                    self.builder, receiver.original, member, args, keywords
                )
            return call_rule(METHODS[member], member, self.builder, [receiver, *args], keywords)
        if isinstance(function, Held):
            return self.inline(function, args, keywords)
        return calls.call(self.builder, function, args, keywords)


def _no_nan(value: Any) -> Any:
    """`in` also tests identity, which gives another answer than `==` only for a NaN."""
    if isinstance(value, Known) or (isinstance(value, Number) and value.term.dtype[0] in "biu"):
        return value
    raise NotCompilable("the compiler has `in` only for integers and strings")


def _plain(value: Any) -> Any:
    return value.original if isinstance(value, Known) else MISSING
