"""Tables that a spreadsheet can open safely: text stays text, and numbers stay numbers."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from streamer.files import replacing

# A formula to a spreadsheet, or a comment to us. Apostrophes that are there already count in, so
# that `unguarded` can tell them from ours.
_FORMULA = re.compile(r"'*\s*([=+@-]|# )|'+\s*#")
_NUMBER = re.compile(r"[+-][.,]?[0-9][0-9.,]*([eE][+-]?[0-9]+)?%?")
_PLAIN = {int, float, type(None)}  # by far the commonest, so they are spared a call


def guarded(text: str) -> str:
    """With an apostrophe in front, if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unguarded(cell: str) -> str:
    """The text that `guarded` was given."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_rows(file: TextIO, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """CSV in which None and NaN are empty cells, and no text can run as a formula."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(
        [cell if type(cell) in _PLAIN and cell == cell else _cell(cell) for cell in row]
        for row in rows
    )


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """`write_rows` to a file, whole or not at all."""
    with replacing(path) as file:
        text = io.TextIOWrapper(file, encoding="utf-8", errors="replace", newline="")
        try:
            write_rows(text, columns, rows)
        finally:
            text.detach()


def _cell(value: object) -> object:
    if isinstance(value, str | Path):
        return guarded(str(value).replace("\r\n", "\n").replace("\r", "\n"))
    if isinstance(value, bool):
        return "true" if value else "false"  # as in the published messages
    return None if value != value else value
