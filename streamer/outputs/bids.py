"""A recording on disk: a BIDS data set, with one physio and one events file for each speaker."""

import csv
import gzip
import heapq
import io
import json
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from streamer import __version__
from streamer.errors import UserError
from streamer.files import replacing
from streamer.messages import Event, Reading
from streamer.outputs.text import printable, subject
from streamer.settings import Settings
from streamer.units import FRAME_RATE, FRAME_S

FORMAT_VERSION = 1
MISSING = "n/a"
MAX_UNWRITTEN_ROWS = 5000
PHYSIO, EVENTS = "_task-affect_physio", "_task-affect_events"

_CLOCKS = {
    "t": "When it happened, in seconds of Unix time",
    "t_mono": "When it happened, in seconds on the device's monotonic clock",
    "t_sent": "When it was published, in seconds on the device's monotonic clock",
}
PHYSIO_COLUMNS = {
    "seq": "Frames since the stream began",
    "time": "Seconds of audio since the stream began",
    **_CLOCKS,
    "arousal": "Perceived vocal arousal, from -1 to 1",
    "valence": "Perceived vocal valence, from -1 to 1",
    "state": "speech, silence, warming_up, paused or no_input; n/a for a frame that was lost",
    "held": "1 if the values repeat those of the last speech; leave such rows out of means",
    **{
        f"{dimension}_{name}": description
        for dimension in ("arousal", "valence")
        for name, description in {
            "concordance": "Agreement among the models that voted",
            "window": "Seconds over which they agreed",
            "voters": "How many models voted",
        }.items()
    },
    "level_db": "Input level in dBFS",
    "clipped": "1 if the input clipped",
    "pool": "Identity of the pool of models in use",
    "triggers": "The active triggers, as a JSON list",
}
EVENT_COLUMNS = {
    "onset": "Seconds from the first row of the physio file, on that file's sample clock",
    "duration": "Always 0",
    "trial_type": "The kind of event",
    "value": "A marker's label or a trigger's name, escaped; `details` has the exact text",
    "number": "Counts the events of the daemon's run",
    "seq": "The frame at which it was published",
    **_CLOCKS,
    "details": "The event's details, as JSON",
}

log = logging.getLogger(__name__)


class Sent(NamedTuple):
    t_sent: float
    message: Reading | Event


class _Sidecar(msgspec.Struct, rename="pascal"):
    """What reading a recording needs from the JSON beside a physio file."""

    format_version: int
    columns: list[str]
    source: str
    run: str
    mode: str
    speaker: str


def describe_dataset(folder: Path) -> None:
    description = {
        "Name": folder.name,
        "BIDSVersion": "1.10.0",
        "DatasetType": "raw",
        "GeneratedBy": [{"Name": "affect-streamer", "Version": __version__}],
    }
    _write_json(folder / "dataset_description.json", description)


class SpeakerFiles:
    """Takes one speaker's messages. After each `flush` the files on disk are whole and valid."""

    def __init__(self, folder: Path, first: Reading, settings: Settings) -> None:
        self.speaker = first.speaker
        self._first = self._latest = first
        self._rows: list[list[Any]] = []
        self._events: list[list[Any]] = [list(EVENT_COLUMNS)]
        self._compressor = zlib.compressobj(wbits=31)

        stem = folder / f"sub-{first.speaker}" / "beh" / f"sub-{first.speaker}"
        ours = _Sidecar(
            FORMAT_VERSION, list(PHYSIO_COLUMNS), first.source, first.run, first.mode, first.speaker
        )
        sidecar = {
            "SamplingFrequency": FRAME_RATE,
            "StartTime": 0.0,
            "TaskName": "affect",
            **msgspec.to_builtins(ours),
            "SoftwareVersions": f"affect-streamer {__version__}",
            "Pool": first.pool,
            "Settings": settings,
        }
        _write_json(Path(f"{stem}{PHYSIO}.json"), sidecar | _described(PHYSIO_COLUMNS))
        _write_json(
            Path(f"{stem}{EVENTS}.json"), {"TaskName": "affect"} | _described(EVENT_COLUMNS)
        )
        with ExitStack() as stack:
            self._physio_file = stack.enter_context(Path(f"{stem}{PHYSIO}.tsv.gz").open("xb"))
            self._events_file = stack.enter_context(Path(f"{stem}{EVENTS}.tsv").open("xb"))
            self.close = stack.pop_all().close

    def add(self, sent: Sent) -> None:
        message = sent.message
        cells = msgspec.structs.asdict(message) | {"t_sent": sent.t_sent}
        if isinstance(message, Reading):
            # A physio file is regularly sampled, so a lost frame has its row too.
            for seq in range(self._latest.seq + 1, message.seq):
                time = message.time - (message.seq - seq) * FRAME_S
                self._rows.append(_row({"seq": seq, "time": round(time, 6)}, PHYSIO_COLUMNS))
                if len(self._rows) > MAX_UNWRITTEN_ROWS:  # a suspended device loses hours
                    self.flush()
            self._latest = message
            self._rows.append(_row(cells | {"triggers": message.triggers or None}, PHYSIO_COLUMNS))
        else:
            # Counted from the nearest reading, since the sound card drifts against the system.
            onset = self._latest.time - self._first.time + message.t_mono - self._latest.t_mono
            cells |= {"onset": round(onset, 4), "duration": 0, "trial_type": message.kind}
            cells["value"] = _as_text(subject(message)) or None
            self._events.append(_row(cells, EVENT_COLUMNS))

    def flush(self) -> None:
        if self._rows:
            data = self._compressor.compress(_tsv(self._rows))
            data += self._compressor.flush(zlib.Z_SYNC_FLUSH)
            # End the gzip stream each time, and write over that ending the next time.
            ending = self._compressor.copy().flush()
            _commit(self._physio_file, data + ending)
            self._physio_file.seek(-len(ending), os.SEEK_CUR)
        if self._events:
            _commit(self._events_file, _tsv(self._events))
        self._rows, self._events = [], []


def read_recording(folder: Path) -> Iterator[Sent]:
    """Every reading and event in the order in which it was sent, in constant memory."""
    speakers = [_read_speaker(path) for path in sorted(folder.rglob(f"*{PHYSIO}.json"))]
    starts = [(first.t_sent, read) for read in speakers if (first := next(read(), None))]
    if not starts:
        raise UserError(f"{folder} holds no readings. Name a folder that `ctl record` made.")
    return (sent for _, read in sorted(starts, key=lambda start: start[0]) for sent in read())


def _read_speaker(sidecar_path: Path) -> Callable[[], Iterator[Sent]]:
    try:
        sidecar = msgspec.json.decode(sidecar_path.read_bytes(), type=_Sidecar)
    except msgspec.DecodeError as error:
        raise UserError(f"{sidecar_path} is not from affect-streamer: {error}") from None
    if sidecar.format_version != FORMAT_VERSION:
        raise UserError(f"{sidecar_path} is from another version. Upgrade affect-streamer.")
    stem = str(sidecar_path).removesuffix(f"{PHYSIO}.json")
    return lambda: heapq.merge(
        _read_table(Path(f"{stem}{PHYSIO}.tsv.gz"), Reading, sidecar),
        _read_table(Path(f"{stem}{EVENTS}.tsv"), Event, sidecar),
        key=lambda sent: sent.t_sent,
    )


def _read_table(path: Path, kind: type[Reading | Event], sidecar: _Sidecar) -> Iterator[Sent]:
    opener, columns = (gzip.open, sidecar.columns) if kind is Reading else (open, None)
    shared = msgspec.structs.asdict(sidecar)
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        line = ""
        rows = csv.DictReader((line := each for each in file), columns, delimiter="\t")
        try:
            if kind is Event and rows.fieldnames and not set(EVENT_COLUMNS) <= {*rows.fieldnames}:
                raise ValueError(f"the header must be {', '.join(EVENT_COLUMNS)}, with tabs")
            for row in rows:
                if row.get("state") == MISSING or not any(row.values()):
                    continue
                cells = {name: cell for name, cell in row.items() if cell != MISSING}
                for name in cells.keys() & {"triggers", "details"}:
                    cells[name] = msgspec.json.decode(cells[name])
                cells["kind"] = cells.get("trial_type")
                message = msgspec.convert(shared | cells, kind, strict=False)
                yield Sent(float(cells["t_sent"]), message)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            log.warning("%s is cut short or damaged after line %d.", path, rows.line_num)
        except (ValueError, KeyError, TypeError, csv.Error, msgspec.DecodeError) as error:
            if line and not line.endswith(("\n", "\r")):  # as a power cut leaves it
                log.warning("%s ends in half a line, which is left out.", path)
                return
            raise UserError(
                f"{path}, line {rows.line_num}, is not as it was recorded ({error}). "
                "Use the original file."
            ) from None


def _described(columns: dict[str, str]) -> dict[str, Any]:
    timed = {"time", "onset", "duration", "arousal_window", "valence_window", *_CLOCKS}
    return {
        name: {"Description": description} | ({"Units": "s"} if name in timed else {})
        for name, description in columns.items()
    }


def _as_text(text: str) -> str:
    """One line that no spreadsheet takes for a formula."""
    text = printable(text)
    return f"'{text}" if text.lstrip().startswith(tuple("=+-@")) else text


def _row(cells: dict[str, Any], columns: Iterable[str]) -> list[Any]:
    return [_cell(cells.get(name)) for name in columns]


def _cell(value: Any) -> Any:
    if isinstance(value, dict | tuple):
        return json.dumps(value)  # in ASCII, so that nothing in it passes for the end of a line
    return MISSING if value is None else int(value) if isinstance(value, bool) else value


def _tsv(rows: list[list[Any]]) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _commit(file: io.BufferedWriter, data: bytes) -> None:
    file.write(data)
    file.flush()
    os.fsync(file.fileno())


def _write_json(path: Path, value: dict[str, Any]) -> None:
    with replacing(path) as file:
        file.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
