"""Continuous ratings, in the layouts of RECOLA, AVEC, CARMA, DARMA and ANNEMO."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PureWindowsPath

import numpy as np

from streamer.corpus.scale import Scale, to_unit
from streamer.corpus.table import Table, column_name, read_table
from streamer.errors import UserError
from streamer.units import DIMENSIONS, FRAME_S, Dimension, Floats

TIME_COLUMNS = ("time", "time_s", "times", "second", "seconds", "frametime", "frame_time")
NOT_RATERS = ("", "button", "frame", "index", "instance_name", "name")
AXIS_NAMES = {
    "arousal": re.compile(r"arousal|activation"),
    "valence": re.compile(r"valence|pleasure|pleasant"),
}
ANNEMO_FIELDS = 8
MAX_RATERS = 200


@dataclass(frozen=True, eq=False)
class Trace:
    """One rater's ratings of one dimension, on −1 to 1."""

    rater: str
    time: Floats  # ascending seconds, from the start of the recording
    value: Floats  # NaN where the rater left a gap
    held: bool = False  # a value lasts until the next, as a slider's events do

    def at(self, times: Floats) -> Floats:
        """The ratings at `times`; NaN in gaps and beyond the ends."""
        if self.held:
            latest = np.searchsorted(self.time, times, side="right") - 1
            return np.where((latest >= 0) & (times <= self.time[-1]), self.value[latest], np.nan)
        known = np.isfinite(self.value)
        nearest = np.searchsorted((self.time[1:] + self.time[:-1]) / 2, times)
        step = np.median(np.diff(self.time))
        covered = known[nearest] & (np.abs(times - self.time[nearest]) <= step + FRAME_S / 2)
        return np.where(covered, np.interp(times, self.time[known], self.value[known]), np.nan)


def read_ratings(
    path: Path, dimension: Dimension, recording: str, scale: Scale | None = None
) -> list[Trace]:
    """Every rater's trace of `dimension`.

    `recording`, the audio file's stem, picks from a file that covers several. `scale` serves
    the layouts that neither declare one nor fix one.
    """
    expected = "column `time`, and is not a file from AVEC, CARMA, DARMA or ANNEMO"
    table = read_table(path, _starts_data, expected)
    if _is_annemo(table.header):
        traces = _annemo(table, dimension, recording)
    elif _is_arff(table.header):
        traces = _columns(_arff(table, recording), dimension, scale)
    else:
        traces = _columns(table, dimension, scale)
    traces = [trace for trace in traces if np.isfinite(trace.value).sum() > 1]
    if not traces:
        raise UserError(f"{path} holds no {dimension} ratings.")
    return traces


def _starts_data(cells: list[str]) -> bool:
    timed = any(column_name(cell) in TIME_COLUMNS for cell in cells[:4])
    return (timed and len(cells) > 1) or _is_arff(cells) or _is_annemo(cells)


def _is_arff(cells: list[str]) -> bool:
    return bool(cells) and cells[0].casefold() == "@data"


def _is_annemo(cells: list[str]) -> bool:
    return (
        len(cells) >= ANNEMO_FIELDS and cells[4].casefold() in DIMENSIONS and cells[5][:1].isdigit()
    )


@contextmanager
def _row(table: Table, line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UserError(f"{table.path}, row {line}: {error}.") from None


def _columns(table: Table, dimension: Dimension, scale: Scale | None) -> list[Trace]:
    """A column of times beside columns of ratings: RECOLA, CARMA, DARMA, or a lab's own."""
    clock = next((i for i, name in enumerate(table.columns) if name in TIME_COLUMNS), None)
    if clock is None:
        raise UserError(f"{table.path} has no attribute `frameTime`.")
    declared = {column_name(cells[0]): cells[1] for cells in table.above if len(cells) > 1}
    scale = _declared_scale(table, declared) or scale
    raters = _rater_columns(table, dimension, two_axes="magnitude" in declared)
    rows = [(line, cells) for line, cells in table.rows if not cells[0].startswith("%")]
    rating = cache(lambda cell: to_unit(table.number(cell), scale))  # a slider has few positions
    times: list[float] = []
    values: list[list[float]] = []
    for line, cells in rows:
        with _row(table, line):
            table.record(cells)
            cells = cells + [""] * (len(table.columns) - len(cells))
            time = table.seconds(cells[clock])
            if not time >= 0:
                raise ValueError("the time is missing or negative")
            if times and time <= times[-1]:
                raise ValueError(f"the time {time:g} s is not later than the row before")
            times.append(time)
            values.append([rating(cells[i]) for i in raters])
    if len(times) < 2:
        return []
    stamps = np.array(times)
    if declared.keys() & {"magnitude", "minimum_value"} or table.rows[0][1][0].startswith("%%"):
        stamps -= np.median(np.diff(stamps)) / 2  # CARMA and DARMA stamp the end of each bin
    names = [table.header[i] for i in raters] if len(raters) > 1 else [table.path.stem]
    return [
        Trace(name, stamps, value) for name, value in zip(names, np.array(values).T, strict=True)
    ]


def _declared_scale(table: Table, declared: dict[str, str]) -> Scale | None:
    try:
        if "magnitude" in declared:
            return Scale(-table.number(declared["magnitude"]), table.number(declared["magnitude"]))
        if declared.keys() >= {"minimum_value", "maximum_value"}:
            return Scale(
                *(table.number(declared[f"{end}_value"]) for end in ("minimum", "maximum"))
            )
    except (ValueError, UserError) as error:
        raise UserError(f"{table.path} declares a scale that cannot be used: {error}") from None
    return None


def _rater_columns(table: Table, dimension: Dimension, two_axes: bool) -> list[int]:
    """The columns named after the dimension or, if none names a dimension, all of them."""
    names = {i: n for i, n in enumerate(table.columns) if n not in TIME_COLUMNS + NOT_RATERS}
    if len(names) > MAX_RATERS:
        raise UserError(f"{table.path} has more than {MAX_RATERS} raters.")
    named = {
        axis: [i for i, name in names.items() if pattern.search(name)]
        for axis, pattern in AXIS_NAMES.items()
    }
    if named[dimension]:
        return named[dimension]
    if two_axes or any(named.values()) or not names:
        axes = " and ".join(table.header[i] for i in names) or "nothing"
        raise UserError(
            f"{table.path} rates {axes}, not {dimension}. If one of its columns is {dimension}, "
            "name it so."
        )
    return [i for i in names if not _holds_words(table, i)] or list(names)


def _holds_words(table: Table, column: int) -> bool:
    """Whether the column is one of remarks, without a single number."""
    cells = (cells[column] for _, cells in table.rows if column < len(cells))
    return not any(cell.lstrip("+−-.,")[:1].isdigit() for cell in cells)


def _arff(table: Table, recording: str) -> Table:
    """The same data, with the attributes as its header and only this recording's rows."""
    declarations = [cells[0].split() for cells in table.above if cells]
    header = [
        words[1].strip("'\"")
        for words in declarations
        if len(words) > 1 and words[0].casefold() == "@attribute"
    ]
    rows = [(line, cells) for line, cells in table.rows if not cells[0].startswith("%")]
    if header and column_name(header[0]) in NOT_RATERS:
        instance = _pick({cells[0] for _, cells in rows}, recording, table.path)
        rows = [(line, cells) for line, cells in rows if cells[0] == instance]
    return Table(table.path, table.separator, [], header, table.header_line, rows)


def _annemo(table: Table, dimension: Dimension, recording: str) -> list[Trace]:
    rows = []
    for line, cells in [(table.header_line, table.header), *table.rows]:
        if cells[0].casefold() == "social":
            continue
        if len(cells) < ANNEMO_FIELDS:
            raise UserError(f"{table.path}, row {line}: ANNEMO rows have {ANNEMO_FIELDS} fields.")
        if cells[4].casefold() == dimension:
            rows.append((line, cells))
    video = _pick({cells[3] for _, cells in rows}, recording, table.path)
    events: dict[str, list[tuple[float, float]]] = defaultdict(list)
    for line, (_, _, rater, shown, _, media_time, rating, *_) in rows:
        if shown != video:
            continue
        with _row(table, line):
            time, value = table.seconds(media_time), to_unit(table.number(rating), Scale(-1, 1))
            if math.isnan(time):
                raise ValueError("the media time is missing")
        # After a pause or a rewind, the rater's later word replaces the earlier.
        while events[rater] and events[rater][-1][0] >= time:
            events[rater].pop()
        events[rater].append((time, value))
    arrays = {rater: np.array(pairs) for rater, pairs in events.items()}
    return [Trace(rater, pairs[:, 0], pairs[:, 1], held=True) for rater, pairs in arrays.items()]


def _pick(names: Collection[str], recording: str, path: Path) -> str:
    """Which of the recordings named in a rating file is ours."""
    if len(names) <= 1:
        return next(iter(names), "")
    for name in sorted(names):
        bare = name.strip("'").casefold()
        if recording.casefold() in (bare, PureWindowsPath(bare).stem):
            return name
    raise UserError(
        f"{path} rates several recordings ({', '.join(sorted(names)[:5])}), and none is called "
        f"{recording}. Give the audio file the same name."
    )
