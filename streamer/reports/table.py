"""The one table of results. It is printed here, and page.py shows it as HTML."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rich.cells import cell_len

from streamer.spreadsheet import write_table


class ResultTable(NamedTuple):
    title: str  # may be empty
    columns: Sequence[str]  # a heading may have several lines
    rows: Sequence[Sequence[object]]
    note: str = ""  # how to read it

    def __str__(self) -> str:
        """Plain aligned text that is never wrapped or cut."""
        headings = [column.split("\n") for column in self.columns]
        depth = max(map(len, headings))
        head = list(zip(*([""] * (depth - len(lines)) + lines for lines in headings), strict=True))
        body = [tuple(without_controls(cell(value)) for value in row) for row in self.rows]
        widths = [max(map(cell_len, column)) for column in zip(*head, *body, strict=True)]
        lines = [_aligned(row, widths) for row in (*head, ["-" * w for w in widths], *body)]
        above = "\n".join(filter(None, (self.title, self.note)))
        return "\n\n".join(filter(None, (above, "\n".join(lines))))

    def write_csv(self, path: Path) -> None:
        """With every digit, and without the title and the note."""
        write_table(path, [column.replace("\n", " ") for column in self.columns], self.rows)


def cell(value: object) -> str:
    """A value as tables show it: two decimals, and a dash for none."""
    if value is None or value != value:
        return "-"
    return f"{value:z.2f}" if isinstance(value, float) else str(value)


def without_controls(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def _aligned(row: Sequence[str], widths: Sequence[int]) -> str:
    pads = [" " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)]
    rest = [pad + text for pad, text in zip(pads[1:], row[1:], strict=True)]
    return "  ".join([row[0] + pads[0], *rest]).rstrip()
