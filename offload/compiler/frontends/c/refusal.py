"""The error for source that cannot become a kernel."""

from offload.errors import ClauseError


class Untranslatable(ClauseError):
    """C source that cannot become a kernel.

    `reason` is a short, stable category, `detail` says what was found, and `line` counts from 1 in
    the source (0 where no one line is to blame).
    """

    def __init__(self, reason: str, detail: str, line: int = 0, text: str = "") -> None:
        super().__init__(reason, detail, line, text)
        self.reason = reason
        self.detail = detail
        self.line = line
        self.text = text.strip()[:200]

    def quoting(self, source: str) -> "Untranslatable":
        """The same error, showing its line of `source`."""
        lines = source.split("\n")[self.line - 1 : self.line] if self.line else []
        return Untranslatable(self.reason, self.detail, self.line, "".join(lines))

    def __str__(self) -> str:
        where = f"line {self.line} of the C source" if self.line else "C source"
        return f"{where}: {self.detail}" + (f"\n    {self.text}" if self.text else "")
