"""Parses one expression into a tree, by precedence climbing over a table for each dialect.

C and Fortran are read in full, calls and pointers included, because the checker must read old code
that could never run here. An expression that cannot be evaluated is refused later, by `closures`.
"""

import keyword
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from offload.clauses import c_types
from offload.clauses.operations import refusal_of_attribute
from offload.clauses.tokens import Cursor, Token
from offload.clauses.tree import ExprNode

MAX_LEVELS = 50
# Operators of mixed precedence deepen a tree without brackets. This limit keeps every walk over the
# tree, and the parser itself, well inside Python's recursion limit.
_MAX_HEIGHT = 3 * MAX_LEVELS + 10
_TOO_DEEP = f"The expression is nested more than {MAX_LEVELS} levels deep."


def _table(*rows: str) -> dict[str, int]:
    return {word: level for level, row in enumerate(rows, 1) for word in row.split()}


_PRECEDENCE = {
    "python": _table(
        "or", "and", "== != < <= > >= in is not", "|", "^", "&", "<< >>", "+ -", "* / // %"
    ),
    "c": _table("|| or", "&& and", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %"),
    "fortran": _table(
        ".eqv. .neqv. .xor.",
        ".or. ||",
        ".and.",
        "== /= != < <= > >= .eq. .ne. .lt. .le. .gt. .ge.",
        "+ -",
        "* /",
    ),
}
_MEANING = {
    **{"/": "div", "%": "rem", "**": "pow", "/=": "!=", "and": "&&", "or": "||"},
    **{".and.": "&&", ".or.": "||", ".eqv.": "==", ".neqv.": "!=", ".xor.": "!="},
    **{".eq.": "==", ".ne.": "!=", ".lt.": "<", ".le.": "<=", ".gt.": ">", ".ge.": ">="},
}
_PREFIXES = {
    "python": {"-", "+", "~"},
    "c": {"-", "+", "~", "!", "not", "&", "*", "++", "--"},
    "fortran": {"-", "+"},
}
_NOT = {"python": "not", "fortran": ".not."}
_MEMBER = {"python": {"."}, "c": {".", "->", "::"}, "fortran": {"%", "."}}
_CONSTANTS: dict[str, dict[str, Any]] = {
    "python": {"True": True, "False": False, "None": None, "...": ...},
    "c": {"true": True, "false": False, "NULL": None, "nullptr": None},
    "fortran": {".true.": True, ".false.": False},
}
_BUILTINS = {"len", "min", "max"}
_CONVERSIONS = {"int", "float", "float32"}  # Python's dialect has these in place of casts.
_CPP_CASTS = {"static_cast", "reinterpret_cast", "const_cast", "dynamic_cast"}
_FORTRAN_CASTS = {"int": "long", "real": "double", "dble": "double"}
_FORTRAN_INQUIRIES = {"allocated", "associated", "present", "loc", "sizeof", "lbound", "ubound"}


class Parser(Cursor):
    """A cursor that can read expressions."""

    _levels = 0
    _climbs = 0

    def expression(self) -> ExprNode:
        first = self.token
        node = self._binary(1)
        if self.dialect == "python" and self.accept("if"):
            test = self._binary(1)
            self.expect("else")
            node = self.node(first, "conditional", None, test, node, self._nested(self.expression))
        elif self.dialect != "python" and self.accept("?"):
            then = self._nested(self.expression)
            self.expect(":")
            node = self.node(first, "conditional", None, node, then, self._nested(self.expression))
        if node.height > _MAX_HEIGHT:
            raise self.error(_TOO_DEEP, first)
        return node

    def items(self, closer: str) -> list[ExprNode]:
        """Reads comma-separated expressions and slices, and stops before `closer`."""
        items = []
        while self.token.word != closer:
            items.append(self._item(closer))
            if not self.accept(","):
                break
        return items

    def subscript(self, closer: str) -> ExprNode:
        first = self.take()
        items = self._nested(lambda: self.items(closer))
        if not items:
            raise self.unexpected("an index or a section")
        self.expect(closer)
        return self.node(first, "subscript", self.dialect, *items)

    def _nested(self, read: Callable[[], Any]) -> Any:
        self._levels += 1
        if self._levels > MAX_LEVELS:
            raise self.error(_TOO_DEEP)
        result = read()
        self._levels -= 1
        return result

    def _binary(self, lowest: int) -> ExprNode:
        self._climbs += 1
        if self._climbs > _MAX_HEIGHT:
            raise self.error(_TOO_DEEP)
        precedence = _PRECEDENCE[self.dialect]
        first = self.token
        if first.word == _NOT.get(self.dialect) and lowest <= precedence["=="]:
            self.take()
            operand = self._nested(lambda: self._binary(precedence["=="]))
            node = self.node(first, "unary", "not", operand)
        else:
            node = self._unary()
        while (level := precedence.get(self.token.word, 0)) >= lowest:
            operators, operands = [], [node]
            while precedence.get(self.token.word) == level:
                operators.append(self._operator())
                operands.append(self._binary(level + 1))
            if operators[0] in ("and", "or", "&&", "||"):
                node = self.node(first, "logic", operators[0], *operands)
            else:
                compares = self.dialect == "python" and level == precedence["=="]
                kind = "compare" if compares else "chain"
                node = self.node(first, kind, tuple(operators), *operands)
        self._climbs -= 1
        return node

    def _operator(self) -> str:
        word = self.take().word
        if self.dialect != "python":
            return _MEANING.get(word, word)
        if word == "not":
            self.expect("in")
            return "not in"
        return "is not" if word == "is" and self.accept("not") else word

    def _unary(self) -> ExprNode:
        first = self.token
        if first.word in _PREFIXES[self.dialect]:
            self.take()
            operator = "not" if first.word == "!" else first.word
            return self.node(first, "unary", operator, self._nested(self._unary))
        if self.dialect == "c" and (special := self._sizeof() or self._cast()):
            return special
        node = self._path()
        if self.token.word == "**":
            operators = (self._operator(),)
            return self.node(first, "chain", operators, node, self._nested(self._unary))
        if self.token.word in ("++", "--"):
            return self.node(first, "unary", self.take().word, node)
        return node

    def _path(self) -> ExprNode:
        first = self.token
        base = self._atom()
        steps: list[ExprNode] = []
        while step := self._step():
            steps.append(step)
        if not steps:
            return base
        head = base.children if base.kind == "path" else (base,)
        return self.node(first, "path", None, *head, *steps)

    def _step(self) -> ExprNode | None:
        first = self.token
        if first.word in _MEMBER[self.dialect]:
            self.take()
            return self._member()
        if first.word == "[" and self.dialect != "fortran":
            return self.subscript("]")
        if first.word == "<" and self.dialect == "c":
            words = c_types.bracketed_type(self)
            if words and self.peek(len(words) + 2).word in ("(", "::"):
                self.take(len(words) + 2)
                return self._step()
        if first.word != "(":
            return None
        if self.dialect == "python":
            raise self.error(
                "Only len, min and max can be called, and conversions. For more, pass a lambda."
            )
        if self.dialect == "fortran" and self.peek().word != ")":
            return self.subscript(")")
        return self.node(first, "call", None, *self._arguments())

    def _member(self) -> ExprNode:
        if self.token.kind != "name":
            raise self.unexpected("an attribute's name")
        token = self.take()
        name = self.spelling(token)
        refusal = refusal_of_attribute(name)
        # `this->_n` is ordinary C++, so outside Python a private name is parsed, and is refused
        # only if it is evaluated.
        if refusal and (self.dialect == "python" or (name.startswith("__") and name[-2:] == "__")):
            raise self.error(refusal, token)
        return self.node(token, "member", name)

    def _item(self, closer: str) -> ExprNode:
        first = self.token
        if self.dialect == "fortran" and first.kind == "name" and self.peek().word == "=":
            self.take(2)
            value = self.expression()
            if first.word == "dim":
                return value
            return self.node(first, "opaque", "Keyword arguments cannot be evaluated.", value)
        parts: list[ExprNode] = []
        while True:
            absent = self.token.word == ":" or (parts and self.token.word in (",", closer))
            parts.append(self.node(self.token, "literal") if absent else self.expression())
            if len(parts) == 3 or not self.accept(":"):
                break
        if len(parts) == 1:
            return parts[0]
        if len(parts) == 2:
            parts.append(self.node(self.token, "literal"))
        return self.node(first, "slice", None, *parts)

    def _arguments(self, opener: str = "(", closer: str = ")") -> list[ExprNode]:
        self.expect(opener)
        items: list[ExprNode] = self._nested(lambda: self.items(closer))
        self.expect(closer)
        for item in items:
            if item.kind == "slice":
                raise self.source.error("A section belongs in a subscript.", item.position)
        return items

    def _atom(self) -> ExprNode:
        if self.dialect == "c":
            if self.token.word == "std" and self.peek(2).word in ("min", "max"):
                self.take()
            self.accept("::")
        first = self.token
        if first.kind == "number":
            return self.node(first, "literal", self.number())
        if first.kind == "string":
            return self.node(first, "literal", self.string())
        if first.word in _CONSTANTS[self.dialect]:
            return self.node(first, "literal", _CONSTANTS[self.dialect][self.take().word])
        if first.word == "(":
            return self._parenthesis()
        if first.word == "[" and self.dialect == "python":
            return self.node(first, "tuple", None, *self._arguments("[", "]"))
        if first.kind != "name" or (self.dialect == "python" and keyword.iskeyword(first.word)):
            raise self.unexpected("a name or a value")
        self.take()
        return self._function(first) or self.node(first, "name", self.spelling(first))

    def _parenthesis(self) -> ExprNode:
        first = self.token
        items = self._arguments()
        trailing_comma = self.peek(-2).word == ","
        if len(items) == 1 and not trailing_comma:
            return items[0]
        if self.dialect == "python":
            return self.node(first, "tuple", None, *items)
        if not items or trailing_comma:
            raise self.error("Expected a value, found ')'.", self.peek(-1))
        return self.node(first, "opaque", "The comma operator cannot be evaluated.", *items)

    def _function(self, name: Token) -> ExprNode | None:
        """Parses a call of a function that the grammar knows, or returns None.

        `name` is the token that was just taken.
        """
        word = name.word.lower() if name.word in ("MIN", "MAX") else name.word
        if self.dialect == "c":
            if word in _CPP_CASTS and self.token.word == "<":
                words = c_types.bracketed_type(self)
                if not words:
                    raise self.error("Expected a type.", self.peek())
                self.take(len(words) + 2)
                return self.node(name, "cast", " ".join(words), self._parenthesis())
            if word in c_types.TYPE_WORDS and self.token.word == "(":
                return self.node(name, "cast", word, self._parenthesis())
        if self.token.word != "(":
            return None
        if self.dialect == "fortran":
            return self._intrinsic(name)
        is_known = word in _BUILTINS or (word in _CONVERSIONS and self.dialect == "python")
        return self._builtin(name, word, self._arguments()) if is_known else None

    def _builtin(self, name: Token, word: str, arguments: list[ExprNode]) -> ExprNode:
        takes_one = word not in ("min", "max")
        if not arguments or (takes_one and len(arguments) > 1):
            wanted = "one argument" if takes_one else "at least one argument"
            raise self.error(f"{word} takes {wanted}.", name)
        return self.node(name, "builtin", word, *arguments)

    def _intrinsic(self, name: Token) -> ExprNode | None:
        """Parses a call of a Fortran intrinsic, or returns None if `name` is not a known one.

        Fortran spells a call like a subscript, and an array may have an intrinsic's name, so a
        "call" with a section in it is read as a subscript.
        """
        word = name.word
        if word not in {"size", "mod", *_BUILTINS, *_FORTRAN_CASTS, *_FORTRAN_INQUIRIES}:
            return None
        subscript = self.subscript(")")
        arguments = list(subscript.children)
        if subscript.is_section:
            spelling = self.spelling(name)
            variable = replace(self.node(name, "name", spelling), text=spelling)
            return self.node(name, "path", None, variable, subscript)
        if word in _BUILTINS:
            return self._builtin(name, word, arguments)
        if word in _FORTRAN_CASTS:
            return self.node(name, "cast", _FORTRAN_CASTS[word], arguments[0])
        if word == "mod" and len(arguments) == 2:
            return self.node(name, "chain", ("rem",), *arguments)
        if word != "size":
            return self.node(name, "opaque", f"{word}() cannot be evaluated.", *arguments)
        array, *axis = arguments
        steps = [self.node(name, "member", "shape" if axis else "size")]
        if axis:
            steps.append(self.node(name, "subscript", "fortran", axis[0]))
        return self.node(name, "path", None, array, *steps)

    def _cast(self) -> ExprNode | None:
        first = self.token
        words = c_types.bracketed_type(self) if first.word == "(" else None
        if not words:
            return None
        after = self.peek(len(words) + 2)
        operand_follows = after.word in ("(", "!", "~") or (
            after.kind in ("name", "number", "string") and after.word not in ("and", "or")
        )
        prefix_follows = after.word in _PREFIXES["c"] and c_types.must_be_type(words)
        if not (operand_follows or prefix_follows):
            return None
        self.take(len(words) + 2)
        return self.node(first, "cast", " ".join(words), self._nested(self._unary))

    def _sizeof(self) -> ExprNode | None:
        first = self.token
        if not self.accept("sizeof"):
            return None
        reason = "sizeof is known only for C's own types. Write the number, or pass it by name."
        words = c_types.bracketed_type(self) if self.token.word == "(" else None
        if not words:
            return self.node(first, "opaque", reason, self._nested(self._unary))
        self.take(len(words) + 2)
        name = " ".join(words)
        dtype = c_types.dtype_of("size_t" if c_types.is_pointer(name) else name)
        if dtype is None:
            return self.node(first, "opaque", reason)
        return self.node(first, "literal", dtype.itemsize)
