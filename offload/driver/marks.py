"""Finds the declarations that have `target(mic)`, or those that have `_Cilk_shared`."""

import re
from bisect import bisect_left

from offload.compiler.frontends.c.reading.lines import STRING
from offload.compiler.frontends.c.reading.tree import SyntaxNode

_ATTRIBUTE_PRAGMA = re.compile(
    r"^#pragma offload_attribute\s*\(\s*(push|pop|target|_Cilk_shared)\b(.*)", re.MULTILINE
)


class Marks:
    """The uses of one attribute in a text, written out or given by `offload_attribute`."""

    def __init__(self, text: str, attribute: re.Pattern[str]) -> None:
        found = re.finditer(rf"{STRING}|(?m:^#.*)|(?P<mark>{attribute.pattern})", text)
        self.offsets = [each.start() for each in found if each["mark"]]
        # These are the offset of each pragma, and whether what is before or after it is marked.
        self._changes: list[int] = []
        self._states = [False]
        stack = [False]
        for pragma in _ATTRIBUTE_PRAGMA.finditer(text):
            if pragma[1] != "push" and (len(stack) > 1 or pragma[1] != "pop"):
                stack.pop()
            if pragma[1] != "pop":
                stack.append(bool(attribute.search(pragma[0])))
            self._changes.append(pragma.start())
            self._states.append(stack[-1])

    def is_written(self, node: SyntaxNode, end: int | None = None) -> bool:
        """Whether the attribute is on a node, or on its part before `end`."""
        # An attribute has been blanked out, and so may lie just before its declaration.
        start, code = node.start, node.source.code
        while start and code[start - 1].isspace():
            start -= 1
        return bisect_left(self.offsets, start) < bisect_left(self.offsets, end or node.end)

    def covers(self, node: SyntaxNode, end: int | None = None) -> bool:
        """As `is_written`, but a pragma counts too."""
        return self._states[bisect_left(self._changes, node.start)] or self.is_written(node, end)

    def covers_head(self, node: SyntaxNode) -> bool:
        """Whether a function or a class is marked. What its body holds does not count."""
        body = node.get("body")
        return self.covers(node, body.start if body else None)
