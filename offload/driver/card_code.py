"""Device code for a file whose `__MIC__` arms need what only the card had.

Such a file is read without `__MIC__`, all of it, so that its macros and its functions agree with
each other. That is wrong where the other arm is a stub, such as `return 0;`. There the card's arm
takes its place if it can, and otherwise the program ends when it gets there.
"""

import re
from collections import Counter
from collections.abc import Iterator

from offload.compiler.frontends.c.reading.macros import NAME
from offload.compiler.frontends.c.reading.parsing import Edit, edited
from offload.compiler.frontends.c.reading.tree import SyntaxNode
from offload.driver.preprocessed import SourceLine, one_line
from offload.driver.unit import TranslationUnit

HEADERS = ("micvec.h", "dvec.h", "fvec.h", "ivec.h", "zmmintrin.h", "lmmintrin.h")

_CARD_WORD = re.compile(r"\b(?:_mm512_\w+|__m512\w*|_MM_(?!HINT)\w+|__mmask\d*|[FI]\w*vec\d+)\b")
_WORK = ("for_statement", "for_range_loop", "while_statement", "do_statement", "update_expression")
_COMPLAINT = re.compile(r"(std::)?(f?printf|f?puts|fflush|perror|_?exit|abort|__assert_fail)")
_NOTHING = re.compile(r"\(?\s*(-\s*1|0\.?0*[fFlLuU]*|false|nullptr|__null|\(void\s*\*\)\s*0)\s*\)?")


class Stubs:
    """The functions and blocks of a file that do their work only under `__MIC__`."""

    def __init__(self, plain: TranslationUnit, card: TranslationUnit) -> None:
        self._plain, self._card = plain, card
        self._cards_own = card.names.named.keys() - plain.names.named.keys()
        self._pairs: list[tuple[SyntaxNode, SyntaxNode]] = []
        twins = dict(_blocks(card))
        for key, block in _blocks(plain):
            is_inner = self._pairs and self._pairs[-1][0].holds(block)
            twin = None if is_inner else twins.get(key)
            if twin and _is_stub(block) and _words(block) != _words(twin):
                self._pairs.append((block, twin))

    def filled(self, takes_cards_arms: bool) -> tuple[str, list[SourceLine]]:
        """The plain text without its stubs, and the lines at which the program would end."""
        edits: list[Edit] = []
        ends = []
        for stub, twin in self._pairs:
            line = self._card.lines.at(twin.start)
            if takes_cards_arms and not self._needs_the_card(twin):
                text = line.marker() + self._card.text[twin.start : twin.end]
                edits.append((stub.start, stub.end, text + self._plain.lines.at(stub.end).marker()))
            elif not _is_stub(twin):
                call = f'__offload_needs_the_card("{line.file}", {line.line});'
                edits.append((stub.start + 1, stub.start + 1, call))
                ends.append(line)
        return edited(self._plain.text, edits), ends

    def _needs_the_card(self, body: SyntaxNode) -> bool:
        names = NAME.findall(body.text)
        return bool(_CARD_WORD.search(body.text)) or not self._cards_own.isdisjoint(names)


def _blocks(unit: TranslationUnit) -> Iterator[tuple[object, SyntaxNode]]:
    """Each block that holds no directive, with a key that both readings share."""
    seen: Counter[object] = Counter()
    for block in unit.root.walk("compound_statement"):
        # Each arm may have its own definition of a function.
        head = block.user.get("declarator")
        key = tuple(_words(head)) if head else unit.lines.at(block.start)
        seen[key] += 1
        if not any(block.start < site.start < block.end for site in unit.sites):
            yield (key, seen[key]), block


def _words(node: SyntaxNode) -> list[str]:
    return re.findall(r"\w+|\S", one_line(node.text))


def _is_stub(body: SyntaxNode) -> bool:
    """Whether a block at most complains, and gives a result that stands for nothing."""
    if body.has_error or any(body.walk(*_WORK, "new_expression", "delete_expression")):
        return False
    stores = list(body.walk("assignment_expression"))
    if any(each["left"].kind != "identifier" for each in stores):
        return False
    calls = (each["function"].text for each in body.walk("call_expression"))
    values = [each["right"] for each in stores]
    values += [each["value"] for each in body.walk("init_declarator") if each.get("value")]
    own = {each.text for node in body.walk("declaration") for each in node.walk("identifier")}
    results = (each for node in body.walk("return_statement") for each in node.children)
    values += [each for each in results if each.bare.text not in own]
    is_empty = (_NOTHING.fullmatch(one_line(each.text).strip()) for each in values)
    return all(map(_COMPLAINT.fullmatch, calls)) and all(is_empty)
