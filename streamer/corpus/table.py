"""Tables as people save them, in delimited text or a workbook, and the numbers in their cells."""

import csv
import datetime
import io
import math
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from xml.etree import ElementTree

from streamer.errors import UserError
from streamer.spreadsheet import unguarded

if TYPE_CHECKING:
    from python_calamine import CalamineSheet

MAX_BYTES = 64 * 2**20
MAX_COLUMNS = 1_000
MAX_SHEET_CELLS = 2_000_000
MAX_ROWS_ABOVE_HEADER = 100
SEPARATORS = ",;\t|"
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
MISSING = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?", "-", "–", "."}
)
SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "msecs", "millis", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("min", "mins", "minute", "minutes"), 60.0),
}

_PLAIN_NUMBER = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([., '’])[0-9]{3}(?:\1[0-9]{3})*(?!\1)([.,][0-9]+)?")
_EITHER_WAY = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # 1,250: a decimal, or a thousand?
_DECIMAL = re.compile(r"[+−-]?[0-9]*([.,])[0-9]+")
CLOCK = re.compile(r"(?:0 days,? )?(?:([0-9]{1,2}):)?([0-9]{1,4}):([0-5][0-9](?:[.,][0-9]{1,9})?)")
_WITH_UNIT = re.compile(rf"(.{{0,40}}[0-9]) ?({'|'.join(SECONDS_IN)})")
_TYPOGRAPHY = str.maketrans("−–\u00a0\u202f", "--  ")
_INVISIBLE = "\ufeff\u200b\x1a"
_HOURS_MINUTES = " (h:mm)"
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"

Rows: TypeAlias = Iterator[tuple[int, list[str]]]  # each with its number, as a spreadsheet shows it
Fit: TypeAlias = Callable[[list[str]], int]  # how much a row is like the header; 0 is not at all
Merge: TypeAlias = tuple[tuple[int, int], tuple[int, int]]  # two corners, each a row and a column


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str]
    rows: Callable[[], Rows]  # goes through them anew, so that they need not be in memory
    above: list[list[str]] = field(default_factory=list)  # the rows before the header
    header_line: int = 0
    separator: str = ","

    def whole(self, cells: list[str]) -> list[str]:
        """A cell for each column. Raises ValueError if there are too many."""
        if (lacking := len(self.header) - len(cells)) < 0 and any(cells[lacking:]):
            raise ValueError(
                f"there are more cells than columns; put quotes around a value that holds "
                f"{self.separator!r}"
            )
        return cells + [""] * lacking

    def column(self, place: int) -> Iterator[str]:
        """Those of its cells that are not blank."""
        cells = (cells[place] for _, cells in self.rows() if place < len(cells))
        return (cell for cell in cells if cell.casefold() not in MISSING)

    def number(self, cell: str) -> float:
        """The cell's value, or NaN if it is blank. Raises ValueError, with words for the user."""
        if cell.casefold() in MISSING:
            return math.nan
        text = cell if cell.isascii() else cell.translate(_TYPOGRAPHY)
        if _EITHER_WAY.fullmatch(text):
            if not (self._has_decimal_point if text[-4] == "." else self._has_decimal_comma):
                raise ValueError(
                    f"{cell!r} could be a decimal or a number of thousands; write it without "
                    "a thousands separator, with the table's own decimal mark"
                )
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped[1], "")
        text = text.replace(",", ".")
        if len(text) > 40 or not _PLAIN_NUMBER.fullmatch(text):
            raise ValueError(f"{cell[:40]!r} is not a number")
        return float(text)

    def seconds(self, cell: str, unit_s: float = 1) -> float:
        """As `number`, in the column's unit. A cell may have its own, or be m:ss or h:mm:ss."""
        if clock := CLOCK.fullmatch(cell):
            return (
                3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
            )
        if cell.endswith(_HOURS_MINUTES):
            raise ValueError(
                "the workbook holds whole minutes only, as when 1:05 is typed and taken for an "
                "hour and five minutes; write the times in seconds"
            )
        if cell[-1:].isalpha() and (with_unit := _WITH_UNIT.fullmatch(cell)):
            cell, unit_s = with_unit[1], SECONDS_IN[with_unit[2]]
        return self.number(cell) if unit_s == 1 else round(self.number(cell) * unit_s, 9)

    # The marks that the table's unambiguous numbers use, or else those usual for its separator.
    @cached_property
    def _has_decimal_point(self) -> bool:
        return self._shows(".") or not self._shows(",")

    @cached_property
    def _has_decimal_comma(self) -> bool:
        return self._shows(",") or (self.separator == ";" and not self._shows("."))

    def _shows(self, mark: str) -> bool:
        cells = (cell for _, cells in self.rows() for cell in cells if mark in cell)
        return any(_DECIMAL.fullmatch(cell) and not _EITHER_WAY.fullmatch(cell) for cell in cells)


def read_table(path: Path, fit: Fit, expected: str) -> Table:
    """The table below the row that is the best `fit`, under any usual separator or on any sheet.

    Cells are stripped and stay text. Blank rows, comments and repeats of the header are dropped.
    `expected` completes the sentence "PATH has no ...".
    """
    readers: dict[str, Callable[[int | None], Rows]]
    if is_workbook := path.suffix.lower() in WORKBOOKS:
        readers = {name: partial(_numbered, rows) for name, rows in _sheets(path).items()}
    else:
        content = read_utf8(path)
        readers = {mark: partial(_records, path, content, mark) for mark in SEPARATORS}
    tops = {
        name: [cells for _, cells in islice(read(None), MAX_ROWS_ABOVE_HEADER)]
        for name, read in readers.items()
    }
    fits = {name: [fit(cells) for cells in top] for name, top in tops.items()}
    if not (best := max((max(one, default=0) for one in fits.values()), default=0)):
        widest = max((row for top in tops.values() for row in top[:5]), key=len, default=[])
        found = f" It starts with {listed(widest)}." if any(widest) else ""
        raise UserError(f"{path} has no {expected}.{found}")
    name, *others = (name for name in fits if best in fits[name])
    if is_workbook and others:
        raise UserError(
            f"{path} has such a table on the sheets {listed([name, *others])}. "
            "Hide all but one, or save each as a file of its own."
        )
    line = fits[name].index(best) + 1
    *above, header = tops[name][:line]

    def rows() -> Rows:
        below = islice(readers[name](line), line, None)
        return ((number, cells) for number, cells in below if any(cells) and cells != header)

    return Table(path, header, rows, above, line, "," if is_workbook else name)


def seconds_from(text: str) -> float:
    """A time outside any table, as in 12.5, 0:12 or 1:02:03.5. Raises ValueError."""
    seconds = Table(Path(), [], lambda: iter(())).seconds(text.strip())
    if math.isnan(seconds):
        raise ValueError(f"{text!r} is not a time")
    return seconds


def listed(names: list[str], most: int = 12) -> str:
    """For a message: `a`, `b`, `c`."""
    shown = [f"`{name[:40]}`" for name in names if name]
    return ", ".join(shown[:most] + ["…"] * (len(shown) > most))


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(min(path.stat().st_size or MAX_BYTES, MAX_BYTES) + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    if not content:
        raise UserError(f"{path} is empty.")
    if len(content) > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 2**20} MB. Split it.")
    return content


def read_utf8(path: Path) -> bytes:
    """Checked, and kept as bytes: as text, one accent can double its size."""
    content = read_bytes(path)
    try:
        content.decode()
    except UnicodeDecodeError:
        raise UserError(f'{path} is not text in UTF-8. Save it so, as with "CSV UTF-8".') from None
    return content.removeprefix("\ufeff".encode())


def _records(path: Path, content: bytes, separator: str, strict_after: int | None) -> Rows:
    """Without `strict_after` the separator is a guess, so faults only end the rows."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8", newline="")
    marked = any(mark.encode() in content for mark in "'=" + _INVISIBLE)
    clean = _text if marked else str.strip
    number = 0
    try:
        for strict, count in ((False, strict_after), (True, None)):
            reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
            for cells in islice(reader, count):
                number += 1
                if any(cells[MAX_COLUMNS:]):
                    raise csv.Error(f"more than {MAX_COLUMNS} columns")
                comment = strict and _is_comment(cells)
                yield number, [] if comment else list(map(clean, cells[:MAX_COLUMNS]))
    except csv.Error as error:
        if strict_after:
            raise UserError(f"{path}, near row {number + 1}: {error}. Check its quotes.") from None


def _text(cell: str) -> str:
    """Undoes the two ways of telling a spreadsheet that a cell is text: '=x and ="007"."""
    cell = cell.strip().strip(_INVISIBLE)
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else unguarded(cell)


def _is_comment(cells: list[str]) -> bool:
    first = cells[0] if cells else ""
    return first.startswith("# ") or (first.startswith("#") and not any(cells[1:]))


def _numbered(rows: list[list[str]], _header_line: int | None) -> Rows:
    return ((line, [] if _is_comment(cells) else cells) for line, cells in enumerate(rows, 1))


def _sheets(path: Path) -> dict[str, list[list[str]]]:
    """The visible sheets of a workbook, as text."""
    import python_calamine as calamine

    content = io.BytesIO(read_bytes(path))
    try:
        archive = zipfile.ZipFile(content) if zipfile.is_zipfile(content) else None
        if archive and sum(part.file_size for part in archive.infolist()) > MAX_BYTES:
            raise UserError(f"{path} unpacks to over {MAX_BYTES // 2**20} MB. Save it as CSV.")
        content.seek(0)
        book = calamine.CalamineWorkbook.from_filelike(content)
        ods = dict(_ods_merges(archive)) if archive and "content.xml" in archive.namelist() else {}
        sheets = {}
        for about in book.sheets_metadata:
            is_visible = about.visible == calamine.SheetVisibleEnum.Visible
            if is_visible and about.typ == calamine.SheetTypeEnum.WorkSheet:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=not ods)
                merges = ods.get(about.name, []) if ods else sheet.merged_cell_ranges
                sheets[about.name] = _sheet_text(_values(sheet, merges, path))
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise UserError(f"{path} cannot be read as a workbook: {error}.") from None
    return sheets


def _ods_merges(archive: zipfile.ZipFile) -> Iterator[tuple[str, list[Merge]]]:
    """By sheet. Calamine tells those of every other format."""

    def count(element: ElementTree.Element, what: str) -> int:
        number = element.get(f"{_ODS}number-{what}", "")
        return int(number) if number.isdecimal() else 1

    for sheet in ElementTree.fromstring(archive.read("content.xml")).iter(f"{_ODS}table"):
        merges, top = [], 0
        for row in sheet.iter(f"{_ODS}table-row"):
            left = 0
            for cell in row:
                if (height := count(cell, "rows-spanned")) > 1:
                    merges.append(((top, left), (top + height - 1, left)))
                left += count(cell, "columns-repeated")
            top += count(row, "rows-repeated")
        yield sheet.get(f"{_ODS}name", ""), merges


def _values(sheet: "CalamineSheet", merges: list[Merge], path: Path) -> Sequence[Sequence[object]]:
    """A cell that is merged over several rows counts for each of them."""
    last_row, last_column = sheet.end or (0, 0)
    if last_column >= MAX_COLUMNS or (last_row + 1) * (last_column + 1) > MAX_SHEET_CELLS:
        raise UserError(
            f"{path}: the sheet `{sheet.name}` has over {MAX_COLUMNS:,} columns or "
            f"{MAX_SHEET_CELLS:,} cells. Save it as CSV."
        )
    rows: Sequence[list[Any]] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    for (top, left), (bottom, _) in merges:
        for row in rows[top + 1 : bottom + 1] if left <= last_column else ():
            row[left] = rows[top][left]
    return rows


def _sheet_text(rows: Sequence[Sequence[object]]) -> list[list[str]]:
    clocks = [s for row in rows for cell in row if (s := _clock_s(cell))]
    # A spreadsheet takes 1:05 for 65 minutes. One time with seconds shows that they are meant.
    doubtful = bool(clocks) and not any(seconds % 60 for seconds in clocks)

    def text(cell: object) -> str:
        if (seconds := _clock_s(cell)) is not None:
            hours, minutes = divmod(int(seconds // 60), 60)
            rest = _HOURS_MINUTES if doubtful else f":{seconds % 60:06.3f}".removesuffix(".000")
            return f"{hours}:{minutes:02}{rest}"
        cell = getattr(cell, "value", cell)  # of an error, such as #DIV/0!
        return f"{cell:.15g}" if isinstance(cell, float) else _text(str(cell))

    return [[text(cell) for cell in row] for row in rows]


def _clock_s(cell: object) -> float | None:
    if isinstance(cell, datetime.time):
        cell = datetime.datetime.combine(datetime.date.min, cell) - datetime.datetime.min
    return round(cell.total_seconds(), 3) if isinstance(cell, datetime.timedelta) else None
