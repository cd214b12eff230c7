"""A recording as the messages that were sent, for replay. It needs little memory, and no pandas."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path

from msgspec.structs import replace

from streamer import events
from streamer.messages import Event, Reading
from streamer.store.recording import Physio, Sent, SubjectRun, read_events, stretches, when_sent
from streamer.store.recording_format import OTHER
from streamer.units import FRAME_S


def read_messages(folder: Path) -> Iterator[Sent[Reading | Event]]:
    """Every reading and event once, in the order in which it was sent.

    Where the daemon was restarted, frames and the monotonic clock carry on as if it had not been.
    """
    return _as_one_run(stretches(folder))


def _as_one_run(parts: list[list[SubjectRun]]) -> Iterator[Sent[Reading | Event]]:
    latest: Reading | None = None
    for _, same_run in groupby(parts, lambda runs: runs[0].sidecar.run):
        frames, seconds, run = 0, 0.0, list(same_run)
        if latest:
            first = run[0][0].first
            gap = max(first.t - latest.t, FRAME_S)
            frames = latest.seq + round(gap / FRAME_S) - first.seq
            seconds = latest.t_mono + gap - first.t_mono
        for runs in run:
            both: list[Iterable[Sent[Reading | Event]]] = [_frames(runs), read_events(runs)]
            for sent in heapq.merge(*both, key=when_sent):
                moved = _moved(sent, frames, seconds) if frames or seconds else sent
                latest = moved.message if isinstance(moved.message, Reading) else latest
                yield moved


def _moved(sent: Sent[Reading | Event], frames: int, seconds: float) -> Sent[Reading | Event]:
    message = replace(sent.message, seq=sent.message.seq + frames)
    if isinstance(message, Reading):
        message = replace(message, time=round(message.seq * FRAME_S, 2))
    elif turn := message.read(events.Turn):
        message = replace(message, details=message.details | {"since": turn.since + frames})
    return Sent(sent.t_sent + seconds, replace(message, t_mono=message.t_mono + seconds))


def _frames(runs: Iterable[SubjectRun]) -> Iterator[Sent[Reading]]:
    """Of the subjects' rows for each frame, the speaker's."""
    files = [Physio(run.physio, run.sidecar) for run in runs]

    def ranked(number: int) -> Iterator[tuple[int, bool, int, list[str]]]:
        return ((seq, state == OTHER, number, row) for seq, state, row in files[number].rows())

    latest = None
    for seq, _, number, row in heapq.merge(*map(ranked, range(len(files)))):
        if seq != latest:
            latest = seq
            yield files[number].reading(seq, row)
