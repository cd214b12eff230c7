"""The part of report.html that follows each person over several sessions."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from html import escape
from typing import NamedTuple

from streamer import events
from streamer.reports import page
from streamer.reports.page import Html
from streamer.reports.session import UNNAMED, Session
from streamer.reports.session_cells import VALUE_COLUMNS, Palette, duration, pruned, value_cells
from streamer.reports.summary import SpeechFigures, SpeechSummary
from streamer.reports.table import ResultTable
from streamer.units import DIMENSIONS

_VISIT_COLUMNS = ("Session", "Date", "Spoke for", *VALUE_COLUMNS)


class _Attendance(NamedTuple):
    """One person in one session."""

    number: int  # the session's, from 1
    session: Session
    figures: SpeechFigures
    baseline: events.Baseline | None


def over_sessions(sessions: Sequence[Session], palette: Palette) -> Iterator[str | ResultTable]:
    visits = _attendances(sessions)
    yield page.heading("Over the sessions")
    if len({span.label for each in sessions for span in each.instruments}) > 1:
        yield page.warning(
            "These sessions were not all measured with the same instrument, so a difference "
            "between them may be the instrument's."
        )
    once = {name: visits.pop(name)[0] for name in list(visits) if len(visits[name]) == 1}
    for name, own in visits.items():
        yield Html(f"<h3>{palette.tag(name)}</h3>")
        charts = "".join(
            _chart(own, dimension, len(sessions), palette.get(name, 0)) for dimension in DIMENSIONS
        )
        rings = ", and rings the baselines" * any(visit.baseline for visit in own)
        yield Html(
            f'<figure class="course">{charts}<figcaption>By session. Dots are the means, bars '
            f"one standard deviation{rings}.</figcaption></figure>"
        )
        first = own[0].figures
        rows = [
            [
                *_visit_cells(visit),
                _difference(visit.figures.arousal_mean, first.arousal_mean),
                _difference(visit.figures.valence_mean, first.valence_mean),
            ]
            for visit in own
        ]
        since = [f"{dimension.capitalize()} since\nthe first" for dimension in DIMENSIONS]
        yield pruned(ResultTable("", [*_VISIT_COLUMNS, *since], rows))
    if once:
        rows = [[palette.tag(name), *_visit_cells(visit)] for name, visit in once.items()]
        table = ResultTable("People with one session", ["", *_VISIT_COLUMNS], rows)
        yield page.section(pruned(table), 3)


def _attendances(sessions: Sequence[Session]) -> dict[str, list[_Attendance]]:
    visits: defaultdict[str, list[_Attendance]] = defaultdict(list)
    for number, session in enumerate(sessions, 1):
        unnamed = SpeechSummary()  # speaker ids are new in each session
        for voice in session.speaking:
            if voice.named:
                figures = SpeechSummary().extend(voice.speech).figures()
                baseline = voice.baselines[-1][1] if voice.baselines else None
                visits[voice.name].append(_Attendance(number, session, figures, baseline))
            else:
                unnamed.extend(voice.speech)
        if unnamed.figures().speech_s:
            visits[UNNAMED].append(_Attendance(number, session, unnamed.figures(), None))
    return visits


def _chart(visits: Sequence[_Attendance], dimension: str, count: int, colour: int) -> str:
    """One person's means, on an axis of `count` sessions."""
    left, width = 42, 300
    points = [
        (number, getattr(baseline, dimension, None), mean, getattr(figures, f"{dimension}_sd"))
        for number, _, figures, baseline in visits
        if (mean := getattr(figures, f"{dimension}_mean")) is not None
    ]
    reach = (max(abs(mean) + (sd or 0), abs(ring or 0)) for _, ring, mean, sd in points)
    limit = 1 if max(reach, default=0) > 0.5 else 0.5

    def x(number: int) -> float:
        return round(left + width * (number - 0.5) / count, 1)

    def y(value: float) -> float:
        return round(95 - 70 * min(max(value / limit, -1), 1), 1)

    marks = [f'<text class="title" x="0" y="12">{dimension.capitalize()}</text>']
    for value in (-limit, -limit / 2, 0, limit / 2, limit):
        marks.append(
            f'<path class="{"grid" if value else "zero"}" d="M{left} {y(value)}h{width}"/>'
            f'<text x="{left - 6}" y="{y(value) + 4}" text-anchor="end">{value}</text>'
        )
    for number in range(1, count + 1, math.ceil(count / 12)):
        marks.append(f'<text x="{x(number)}" y="182" text-anchor="middle">{number}</text>')
    for number, ring, mean, sd in points:
        if ring is not None:
            marks.append(f'<circle class="ring" cx="{x(number)}" cy="{y(ring)}" r="5"/>')
        low, high = y(mean - (sd or 0)), y(mean + (sd or 0))
        marks.append(
            f'<path class="trace" d="M{x(number)} {low}V{high}"/>'
            f'<circle class="fill" cx="{x(number)}" cy="{y(mean)}" r="3.5"/>'
        )
    line = [f"{x(number)} {y(mean)}" for number, _, mean, _ in points]
    marks.append(f'<polyline class="trace" points="{" ".join(line)}"/>')
    return (
        f'<svg viewBox="0 0 345 188" role="img" aria-label="Mean {dimension} by session" '
        f'class="c{colour}">{"".join(marks)}</svg>'
    )


def _visit_cells(visit: _Attendance) -> list[object]:
    number, session, figures, _ = visit
    link = Html(f'<a href="#session-{number}">{number}. {escape(session.name)}</a>')
    start = session.clock_time(0)
    return [link, start and f"{start:%Y-%m-%d}", duration(figures.speech_s), *value_cells(figures)]


def _difference(value: float | None, first: float | None) -> str | None:
    return None if value is None or first is None else f"{value - first:+z.2f}"
