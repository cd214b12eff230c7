"""A session's time line, as the data that timeline.js draws."""

import json
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from streamer.reports.page import Html
from streamer.reports.session import Session, Span, Trial
from streamer.reports.session_cells import Palette
from streamer.reports.summary import Speech
from streamer.units import DIMENSIONS, FRAME_S, frames_in

MAX_POINTS = 100_000  # of a session's traces: an hour keeps every frame
MAX_POINTS_IN_ALL = 600_000
MAX_SPANS = 20_000  # of one kind in a time line


def timeline(session: Session, palette: Palette, sessions_on_page: int) -> Html:
    points = min(MAX_POINTS, MAX_POINTS_IN_ALL // sessions_on_page)
    data = json.dumps(_data(session, palette, points), separators=(",", ":"))
    data = data.replace("<", "\\u003c")
    return Html(
        f'<figure class="timeline"><script type="application/json">{data}</script>'
        "<noscript>The time line needs JavaScript.</noscript></figure>"
    )


def _data(session: Session, palette: Palette, points: int) -> dict[str, Any]:
    frames = sum(len(voice.speech.time) for voice in session.voices)
    step = max(math.ceil(frames / points), 1) * FRAME_S
    start = session.clock_time(0)
    midnight = start and start.replace(hour=0, minute=0, second=0, microsecond=0)
    trials = [trial for trial in session.trials if trial.kind != "marker"]
    return {
        "seconds": session.seconds,
        "clock": (start - midnight).total_seconds() if start and midnight else None,
        "step": step,
        "people": [
            {
                "name": voice.title,
                "colour": palette[voice.title],
                "baselines": [(time, b.arousal, b.valence) for time, b in voice.baselines],
            }
            | _traces(voice.speech, step)
            for voice in session.speaking
        ],
        "trials": _spans(trials),
        "markers": _spans(trial for trial in session.trials if trial.kind == "marker"),
        "triggers": _spans(session.triggers),
        "pauses": _spans(gap for gap in session.gaps if gap.label == "paused"),
        "losses": _spans(gap for gap in session.gaps if gap.label != "paused"),
        "instruments": _spans(session.instruments[1:]),
    }


def _traces(speech: Speech, step: float) -> dict[str, list[int | None]]:
    """Means in hundredths for each step that has speech, and how many steps lie between them."""
    steps = np.round(speech.time / FRAME_S).astype(np.int32) // frames_in(step)
    firsts = np.flatnonzero(np.diff(steps, prepend=steps[0] - 1))
    traces = {"skips": np.diff(steps[firsts], prepend=0).tolist()}
    for dimension in DIMENSIONS:
        values = getattr(speech, dimension)
        totals = np.add.reduceat(np.nan_to_num(values), firsts).tolist()
        counts = np.add.reduceat(~np.isnan(values), firsts, dtype=np.int32).tolist()
        traces[dimension] = [
            round(100 * total / count) if count else None
            for total, count in zip(totals, counts, strict=True)
        ]
    return traces


def _spans(spans: Iterable[Span | Trial]) -> list[tuple[float, float, str]]:
    return [(round(each.start, 3), round(each.end, 3), each.label) for each in spans][:MAX_SPANS]
