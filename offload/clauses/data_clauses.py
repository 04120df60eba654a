"""Reads a data clause, `ref, ref : modifiers`, in any dialect."""

from dataclasses import replace
from typing import Any

from offload.clauses.checks import check_align, check_length
from offload.clauses.closures import refusal_of_steps
from offload.clauses.grammar import Parser
from offload.clauses.source import shorten, suggest
from offload.clauses.spec import Clause, Direction, Expr, Ref
from offload.clauses.tree import ExprNode
from offload.clauses.values import Parameters, constant, from_tree, unknown_name
from offload.clauses.var import MODIFIERS, Preset, fold_presets
from offload.errors import ClauseError

CHECKS = {"length": check_length, "align": check_align}
_UNSUPPORTED_WORDS = ("targetptr", "preallocated")
_UNSUPPORTED_SECTIONS = ("extent", "into_extent", "alloc_extent")


class OperandReader:
    """Reads one data clause, and checks every name against `parameters` unless that is None."""

    def __init__(self, parser: Parser, parameters: Parameters) -> None:
        self._parser = parser
        self._parameters = parameters
        self._presets: list[Preset] = []
        self._unsupported: list[str] = []
        self._unfollowed: set[str] = set()
        self._modifiers: dict[str, Any] = {}

    def clauses(
        self, direction: Direction, closer: str, given: dict[str, Any] | None = None
    ) -> list[Clause]:
        """Reads a clause up to and including `closer`, and returns a `Clause` for each operand.

        `given` holds the modifiers that were passed outside the text, as a `Var`'s keywords.
        """
        parser = self._parser
        refs = self.refs(closer)
        self._modifiers.update(given or {})
        if parser.accept(":"):
            if parser.dialect == "python" and parser.token.word == closer:
                raise parser.unexpected("a modifier")
            while parser.token.word not in (closer, ""):
                self._modifier()
                if not parser.accept(",") and parser.dialect != "python":
                    parser.accept(":")
        elif parser.token.word != closer:
            raise parser.unexpected("',' or ':'" + (f" or '{closer}'" if closer else ""))
        parser.expect(closer)
        flags = fold_presets(tuple(self._presets))
        for name, flag in zip(("alloc_if", "free_if"), flags, strict=True):
            if flag is not None:
                self._modifiers.setdefault(name, constant(flag))
        clauses = [self._clause(direction, ref) for ref in refs]
        if "into" in self._modifiers:
            if direction not in ("in", "out"):
                raise self._error(f"into goes with in or out, not with {direction}.", refs[0])
            if len(refs) > 1:
                raise self._error("into takes one source. Give each its own clause.", refs[1])
        if self._parameters is not None:
            for clause in clauses:
                self._check_roots(clause)
        return clauses

    def refs(self, closer: str) -> list[Ref]:
        refs = [self._ref(self._parser.expression())]
        while self._parser.accept(",") and self._parser.token.word not in (closer, ":"):
            refs.append(self._ref(self._parser.expression()))
        return refs

    def check_root(self, ref: Ref) -> None:
        if self._parameters is not None and ref.root not in self._parameters:
            raise self._error(unknown_name(ref.root, self._parameters), ref)

    def into(self) -> Ref | Expr:
        tree = self._parser.expression()
        if tree.kind == "literal" and isinstance(tree.value, str):
            return self._value(tree)
        return self._ref(tree)

    def alloc(self, closer: str) -> Ref | Expr:
        parser = self._parser
        first = parser.token
        if first.word == "[":
            tree = parser.subscript("]")
        else:
            items = parser.items(closer)
            if len(items) == 1 and items[0].kind != "slice":
                return self._ref(items[0])
            tree = parser.node(first, "subscript", parser.dialect, *items)
        if not tree.is_section:
            raise parser.error("alloc takes a section, such as a[lo:hi] or lo:hi.", first)
        return self._value(tree)

    def _value(self, tree: ExprNode) -> Expr:
        return from_tree(tree, self._parser, self._parameters)

    def _error(self, reason: str, ref: Ref) -> ClauseError:
        return self._parser.source.error(reason, ref.tree.position if ref.tree else 0)

    def _ref(self, tree: ExprNode) -> Ref:
        python = self._parser.dialect == "python"
        base, *steps = tree.children if tree.kind == "path" else (tree,)
        quoted_name = python and base.kind == "literal" and isinstance(base.value, str)
        if not (base.kind == "name" or quoted_name) or refusal_of_steps(steps):
            root = next((node.value for node in tree.walk() if node.kind == "name"), None)
            if python or root is None:
                reason = f"'{shorten(tree.text)}' is not data. Name a variable, or a part of one."
                raise self._parser.source.error(reason, tree.position)
            self._unfollowed.add(tree.text)
            return Ref(tree.text, root, tree=tree)
        after_section = False
        for step in steps:
            if python and after_section:
                reason = "Nothing can follow a section. Put all axes in one subscript: a[i:j, k]."
                raise self._parser.source.error(reason, step.position)
            after_section = step.is_section
        followed = (step.value if step.kind == "member" else self._value(step) for step in steps)
        return Ref(tree.text, base.value, tuple(followed), tree)

    def _modifier(self) -> None:
        parser = self._parser
        token = parser.token
        if token.kind != "name":
            raise parser.unexpected("a modifier")
        parser.take()
        word = token.word
        called = parser.token.word == "("
        preset = Preset.__members__.get(word.upper() if parser.dialect == "fortran" else word)
        if word in self._unsupported or (
            word in self._modifiers if called else preset in self._presets
        ):
            raise parser.error(f"{parser.spelling(token)} is given twice.", token)
        if preset is not None and not called:
            self._presets.append(preset)
            try:
                fold_presets(tuple(self._presets))
            except ClauseError as error:
                raise parser.error(str(error), token) from None
            parser.accept("|")
        elif word in MODIFIERS and (called or word != "alloc"):
            parser.expect("(")
            self._modifiers[word] = self._argument(word)
            parser.expect(")")
        elif parser.dialect != "python" and word in _UNSUPPORTED_WORDS + _UNSUPPORTED_SECTIONS:
            self._unsupported.append(word)
            if word in _UNSUPPORTED_SECTIONS:
                parser.expect("(")
                parser.items(")")
                parser.expect(")")
        else:
            raise parser.error(self._unknown_modifier(parser.spelling(token), called), token)

    def _unknown_modifier(self, word: str, called: bool) -> str:
        if self._parameters is not None and word in self._parameters:
            hint = f' Operands go before the colon, or in a list: ["... : ...", "{word}"].'
        else:
            hint = suggest(word, MODIFIERS if called else Preset.__members__)
        known = f" There are {', '.join([*MODIFIERS, *Preset.__members__])}."
        return f"'{shorten(word)}' is not a modifier.{hint or known}"

    def _argument(self, modifier: str) -> Ref | Expr:
        if modifier == "into":
            return self.into()
        if modifier == "alloc":
            return self.alloc(")")
        tree = self._parser.expression()
        value = self._value(tree)
        if modifier in CHECKS and value.constant:
            try:
                known = value.evaluate({})
            except ClauseError:
                # A value such as sizeof(T) can be parsed, and is refused only when it is used.
                return value
            try:
                CHECKS[modifier](known, value.text)
            except ClauseError as error:
                raise self._parser.source.error(str(error), tree.position) from None
        return value

    def _clause(self, direction: Direction, ref: Ref) -> Clause:
        clause = Clause(direction, ref, **self._modifiers)
        places = (place.text for place in (ref, clause.into, clause.alloc) if place)
        unfollowed = (text for text in places if text in self._unfollowed)
        return replace(clause, unsupported=(*self._unsupported, *unfollowed))

    def _check_roots(self, clause: Clause) -> None:
        """Checks that the clause names parameters of the function.

        Only the device side of a clause with `into` may be a buffer's name instead.
        """
        ref, into = clause.ref, clause.into
        device_side = into if into is not None and clause.direction == "in" else ref
        if into is None or clause.direction == "in":
            self.check_root(ref)
        elif isinstance(into, Ref):
            if self._parameters is not None and into.root not in self._parameters:
                raise self._error(f"into: {unknown_name(into.root, self._parameters)}", ref)
        elif into.constant and isinstance(into.evaluate({}), str):
            raise self._error(f"out copies to the host, so into({into.text}) needs an array.", ref)
        alloc = clause.alloc
        if not (isinstance(alloc, Ref) and isinstance(device_side, Ref)):
            return
        if alloc.root != device_side.root:
            raise self._error(
                f"alloc({shorten(alloc.text)}) must be a section of '{device_side.root}', "
                "the data on the device. A bare alloc(lo:hi) suits any operand.",
                ref,
            )
