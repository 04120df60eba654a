"""Device code for a file whose `__MIC__` arms need what only the card had.

Such a file is read without `__MIC__`, all of it, so that its macros and its functions agree with
each other. That is wrong where the other arm is missing, or is a stub such as `return 0;`. There
the card's arm takes its place if it can, and otherwise the program ends when it gets there.
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from offload.compiler.frontends.c.reading.macros import NAME
from offload.compiler.frontends.c.reading.parsing import Edit, edited
from offload.compiler.frontends.c.reading.tree import SyntaxNode
from offload.driver.preprocessed import SourceLine, one_line
from offload.driver.unit import TranslationUnit

_CARD_WORD = re.compile(r"\b(?:_mm512_\w+|__m512\w*|_MM_(?!HINT)\w+|__mmask\d*|[FI]\w*vec\d+)\b")
_ERROR = re.compile(r"^(.*?):(\d+):(?:\d+:)? error", re.MULTILINE)
_WORK = ("for_statement", "for_range_loop", "while_statement", "do_statement", "update_expression")
_COMPLAINT = re.compile(r"(std::)?(f?printf|f?puts|fflush|perror|_?exit|abort|__assert_fail)")
_PURE_INTRINSIC = re.compile(r"_mm(?!.*(store|scatter))\w+|[FI]\w*vec\d+")
_NOTHING = re.compile(r"\(?\s*(-\s*1|0\.?0*[fFlLuU]*|false|nullptr|__null|\(void\s*\*\)\s*0)\s*\)?")


class BlockArm(NamedTuple):
    """The statements of a block that only one reading has, between two that both have."""

    start: int  # This is before the pragmas of the first statement.
    statements: list[SyntaxNode]
    following: SyntaxNode | None

    @property
    def end(self) -> int:
        return self.statements[-1].end if self.statements else self.start


class MissingArms:
    """The places in a file that do their work only under `__MIC__`."""

    def __init__(self, plain: TranslationUnit, card: TranslationUnit) -> None:
        self._plain, self._card = plain, card
        cards_own = {f.name for f in card.names.functions} - {f.name for f in plain.names.functions}
        twins = dict(_blocks(card))
        self._pairs: list[tuple[BlockArm, BlockArm]] = []
        for key, block in _blocks(plain):
            is_inner = any(arm.start <= block.start < arm.end for arm, _ in self._pairs)
            if not is_inner and key in twins and _words(block) != _words(twins[key]):
                self._pairs += self._missing(block, twins[key])
        texts = ((arm, card.text[arm.start : arm.end]) for _, arm in self._pairs)
        self._usable = [
            arm
            for arm, text in texts
            if not _CARD_WORD.search(text) and cards_own.isdisjoint(NAME.findall(text))
        ]

    def give_up(self, messages: str) -> bool:
        """Stops using the card's arms that have errors, or else all. Says if any were in use."""
        places = {(file, int(line)) for file, line in _ERROR.findall(messages)}

        def has_an_error(arm: BlockArm) -> bool:
            first, last = map(self._card.lines.at, (arm.start, arm.end))
            return any(f == first.path and first.line <= n <= last.line for f, n in places)

        used, self._usable = self._usable, [a for a in self._usable if not has_an_error(a)]
        if used == self._usable:
            self._usable = []
        return bool(used)

    def filled(self) -> tuple[str, list[SourceLine]]:
        """The new plain text, and the lines at which it would end the program."""
        edits: list[Edit] = []
        ends = []
        for own, cards in self._pairs:
            text = self._card.text[cards.start : cards.end]
            if cards in self._usable:
                before, after = self._card.lines.at(cards.start), self._plain.lines.at(own.end)
                edits.append((own.start, own.end, before.marker() + text + after.marker()))
            elif _has_an_effect(cards, self._function_at(own.start)):
                ends.append(line := self._card.lines.at(cards.statements[0].start))
                call = f'__offload_needs_the_card("{line.file}", {line.line});'
                edits.append((own.start, own.start, call))
        return edited(self._plain.text, edits), ends

    def _function_at(self, offset: int) -> str:
        nodes = (each.node for each in self._plain.names.functions)
        return next((each.text for each in nodes if each.start <= offset < each.end), "")

    def _missing(self, block: SyntaxNode, twin: SyntaxNode) -> Iterator[tuple[BlockArm, BlockArm]]:
        """Each arm of the card's for which the plain block has no work of its own."""
        is_stub = _is_stub(block) and not _holds_a_directive(self._plain, block.start, block.end)
        common = set() if is_stub else _lines(self._plain, block) & _lines(self._card, twin)
        owns, cards = _arms(self._plain, block, common), _arms(self._card, twin, common)
        for key in (key for key in cards if key in owns and cards[key].statements):
            own, arm = owns[key], cards[key]
            stores = any(any(each.walk("assignment_expression")) for each in own.statements)
            is_idle = is_stub or (all(map(_only_complains, own.statements)) and not stores)
            is_movable = not _holds_a_directive(self._card, arm.start, arm.end)
            if is_idle and is_movable and not _is_a_short_cut(arm, own):
                yield own, arm


def _blocks(unit: TranslationUnit) -> Iterator[tuple[object, SyntaxNode]]:
    """Each block, with a key that both readings share."""
    seen: Counter[object] = Counter()
    for block in unit.root.walk("compound_statement"):
        # Each arm may have its own definition of a function.
        head = block.user.get("declarator")
        key = tuple(_words(head)) if head else unit.lines.at(block.start)
        seen[key] += 1
        yield (key, seen[key]), block


def _lines(unit: TranslationUnit, block: SyntaxNode) -> set[SourceLine]:
    return {unit.lines.at(each.start) for each in block.children}


def _arms(
    unit: TranslationUnit, block: SyntaxNode, common: set[SourceLine]
) -> dict[object, BlockArm]:
    """A block's arms, each under the line of the statement after it."""
    arms: dict[object, BlockArm] = {}
    start = block.start + 1
    statements: list[SyntaxNode] = []
    for each in block.children:
        if (line := unit.lines.at(each.start)) in common:
            arms.setdefault(line, BlockArm(start, statements, each))
            start, statements = each.end, []
        else:
            statements.append(each)
    return arms | {None: BlockArm(start, statements, None)}


def _holds_a_directive(unit: TranslationUnit, start: int, end: int) -> bool:
    return any(start <= site.start < end for site in unit.sites)


def _words(node: SyntaxNode) -> list[str]:
    return re.findall(r"\w+|\S", one_line(node.text))


def _is_stub(node: SyntaxNode) -> bool:
    """Whether some code at most complains, and gives a result that stands for nothing."""
    stores = list(node.walk("assignment_expression"))
    if node.has_error or any(node.walk(*_WORK, "new_expression", "delete_expression")):
        return False
    if any(each["left"].kind != "identifier" for each in stores):
        return False
    calls = (each["function"].text for each in node.walk("call_expression"))
    values = [each["right"] for each in stores]
    values += [each["value"] for each in node.walk("init_declarator") if each.get("value")]
    own = {each.text for found in node.walk("declaration") for each in found.walk("identifier")}
    results = (each for found in node.walk("return_statement") for each in found.children)
    values += [each for each in results if each.bare.text not in own]
    is_empty = (_NOTHING.fullmatch(one_line(each.text).strip()) for each in values)
    return all(map(_COMPLAINT.fullmatch, calls)) and all(is_empty)


def _only_complains(statement: SyntaxNode) -> bool:
    return statement.kind != "declaration" and _is_stub(statement)


def _is_a_short_cut(cards: BlockArm, own: BlockArm) -> bool:
    """Whether the code after an arm does all of the work that the arm leaves."""
    after, last = own.following, cards.statements[-1]
    if after is None or own.statements:
        return False
    if last.kind == "return_statement":
        return True
    resumes = after.kind in ("for_statement", "while_statement") and not after.get("initializer")
    condition = after.get("condition") if resumes else None
    return condition is not None and not _assigned(cards).isdisjoint(_words(condition))


def _assigned(arm: BlockArm) -> set[str]:
    """The variables that an arm assigns, or assigns through."""
    kinds = "assignment_expression", "update_expression"
    stores = (each for statement in arm.statements for each in statement.walk(*kinds))
    targets = (each.get("left") or each["argument"] for each in stores)
    return {name.text for each in targets for name in [*each.walk("identifier")][:1]}


def _has_an_effect(cards: BlockArm, plain_function: str) -> bool:
    """Whether an arm does more than prepare values for other arms of the card's."""
    nodes = [each for statement in cards.statements for each in statement.walk()]
    calls = (each["function"].text for each in nodes if each.kind == "call_expression")
    if not all(_PURE_INTRINSIC.fullmatch(each) or _COMPLAINT.fullmatch(each) for each in calls):
        return True
    if any(each.kind == "return_statement" and each.children for each in nodes):
        return True
    function = cards.statements[0].inside("function_definition") or cards.statements[0]
    declarations = (each for each in function.walk("declaration") if _CARD_WORD.search(each.text))
    vectors = (each.get("declarator") or each for d in declarations for each in d.all("declarator"))
    private = {each.text for each in vectors}.difference(NAME.findall(plain_function))
    return bool(_assigned(cards) - private)
