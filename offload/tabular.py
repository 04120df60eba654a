"""Values that print as tables, in a terminal and in a notebook."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

from offload.layout import format_bytes

T = TypeVar("T")


class Quantity(str):
    """A formatted number, which a table aligns to the right as it does an integer."""


class Grid(NamedTuple):
    """Cells under a header. Every cell is shown as text, whatever is in it."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def text(self) -> str:
        """The grid as plain text in aligned columns."""
        lines = [[printable(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        justify = [str.rjust if right else str.ljust for right in self._numeric()]
        return "\n".join(
            "  ".join(j(cell, w) for j, cell, w in zip(justify, line, widths, strict=True)).rstrip()
            for line in lines
        )

    def html(self) -> str:
        """The grid as an HTML `<table>`."""
        sides = ["right" if right else "left" for right in self._numeric()]

        def line(tag: str, row: Sequence[object]) -> str:
            cells = (
                f'<{tag} style="text-align:{side}">{markup(cell)}</{tag}>'
                for side, cell in zip(sides, row, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        head, body = line("th", self.header), "".join(line("td", row) for row in self.rows)
        # These CSS classes stop a notebook from reading "$" as the start of a formula.
        start = '<table class="tex2jax_ignore mathjax_ignore">'
        return f"{start}<thead>{head}</thead><tbody>{body}</tbody></table>"

    def _numeric(self) -> list[bool]:
        return [
            any(isinstance(row[column], int | Quantity) for row in self.rows)
            for column in range(len(self.header))
        ]


class Tabular:
    """A base class that makes a `@dataclass(repr=False)` print one line for each field."""

    def _grid(self) -> Grid:
        record: Any = self
        names = [field.name for field in dataclasses.fields(record)]
        return Grid(("counter", "value"), [(n, _cell(n, getattr(self, n))) for n in names])

    def __repr__(self) -> str:
        return self._grid().text()

    def _repr_html_(self) -> str:
        return self._grid().html()

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))


class Rows(Tabular, list[T]):
    """A list of named tuples, which prints one line for each tuple."""

    def _grid(self) -> Grid:
        fields = getattr(self[0], "_fields", ()) if self else ()
        if not fields or any(type(item) is not type(self[0]) for item in self):
            return Grid([list.__repr__(self)], ())
        return Grid(
            fields, [[_cell(name, getattr(item, name)) for name in fields] for item in self]
        )


def printable(value: object) -> str:
    """`value` as one line of text, with every character that a terminal would obey escaped."""
    text = str(value)
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def markup(value: object) -> str:
    """`value` as text that is safe inside HTML or SVG."""
    import html

    return html.escape(printable(value))


def _cell(name: str, value: Any) -> object:
    if value is None:
        return "-"
    return Quantity(format_bytes(value)) if "bytes" in name else value
