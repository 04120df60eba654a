"""The error for source that cannot become a C body."""

from collections.abc import Iterable

from offload.errors import ClauseError


class Untranslatable(ClauseError):
    """C source that cannot become a C body.

    `reason` is a short, stable category, `detail` says what was found, and `line` counts from 1 in
    the source (0 where no one line is to blame). `others` holds the source's further obstacles.
    """

    def __init__(
        self,
        reason: str,
        detail: str,
        line: int = 0,
        text: str = "",
        others: tuple["Untranslatable", ...] = (),
    ) -> None:
        super().__init__(reason, detail, line, text, others)
        self.reason = reason
        self.detail = detail
        self.line = line
        self.text = text.strip()[:200]
        self.others = others

    @property
    def obstacles(self) -> list["Untranslatable"]:
        """This obstacle and the others."""
        return [self, *self.others]

    def quoting(self, source: str) -> "Untranslatable":
        """The same error, with each obstacle showing its line of `source`."""
        lines = source.split("\n")[self.line - 1 : self.line] if self.line else []
        others = tuple(each.quoting(source) for each in self.others)
        return Untranslatable(self.reason, self.detail, self.line, "".join(lines), others)

    def __str__(self) -> str:
        where = f"line {self.line} of the C source" if self.line else "C source"
        own = f"{where}: {self.detail}" + (f"\n    {self.text}" if self.text else "")
        return "\n".join([own, *map(str, self.others)])


def raise_all(found: Iterable[Untranslatable]) -> None:
    """Raises one error that holds each distinct obstacle in order of line, if there are any."""
    distinct = {(each.line, each.detail): each for group in found for each in group.obstacles}
    if distinct:
        first, *rest = sorted(distinct.values(), key=lambda each: each.line)
        others = tuple(Untranslatable(each.reason, each.detail, each.line) for each in rest)
        raise Untranslatable(first.reason, first.detail, first.line, "", others)
