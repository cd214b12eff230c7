"""report.html: each session's time line and tables, the course over sessions, and the methods."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path
from typing import TypeAlias

import numpy as np

from streamer import events
from streamer.reports import page
from streamer.reports.course import over_sessions
from streamer.reports.methods import methods
from streamer.reports.page import Html
from streamer.reports.session import Session, Span, Trial, session_of_recording
from streamer.reports.session_cells import VALUE_COLUMNS, Palette, duration, pruned, value_cells
from streamer.reports.summary import HEAVY_CLIPPING, SpeechSummary
from streamer.reports.table import ResultTable, cell
from streamer.reports.timeline import MAX_SPANS, timeline
from streamer.reports.trials import TrialResult, results_of
from streamer.units import DIMENSIONS, Floats, frames_in

MAX_ROWS = 200  # trials.csv has all
MOMENT_S, MOMENTS = 3, 3
MAX_PEOPLE_WITH_MOMENTS = 8
SCALES = (
    "Arousal is how activated a voice sounds, and valence how pleasant. Both run from −1 to 1, "
    "with a neutral voice near 0. A change is from the person's own baseline."
)
GAPS = {"paused": "Paused", "no_input": "No input", "lost": "Not recorded"}

Part: TypeAlias = str | ResultTable


def write_recording_page(folder: Path, path: Path) -> None:
    """One recording's page, also while it is being recorded."""
    session = session_of_recording(folder)
    write_page([session], list(results_of(session)), path)


def write_page(sessions: Sequence[Session], results: Sequence[TrialResult], path: Path) -> None:
    title = sessions[0].name if len(sessions) == 1 else f"{len(sessions)} sessions"
    page.write_report(path, title, _Page(sessions, results).parts())


class _Page:
    def __init__(self, sessions: Sequence[Session], results: Sequence[TrialResult]) -> None:
        dated = all(session.started for session in sessions)
        self._sessions = sorted(sessions, key=lambda each: each.started or 0) if dated else sessions
        self._results = results
        self._level = 2 if len(sessions) == 1 else 3
        self._palette = Palette(self._sessions)

    def parts(self) -> Iterator[Part]:
        yield Html(f"<style>{page.asset('timeline.css')}</style>")
        yield Html(f'<p class="note">{SCALES}</p>')
        if several := len(self._sessions) > 1:
            yield from over_sessions(self._sessions, self._palette)
        for number, session in enumerate(self._sessions, 1):
            if several:
                yield Html(f'<h2 id="session-{number}">{number}. {escape(session.name)}</h2>')
            yield Html('<section class="session">')
            yield from self._session(session)
            yield Html("</section>")
        paragraph, references = methods(self._sessions)
        yield from (page.heading("Methods"), paragraph, page.heading("References", 3))
        yield from (Html(f'<p class="reference">{escape(entry)}</p>') for entry in references)
        yield Html(f"<script>{page.asset('timeline.js')}</script>")

    def _session(self, session: Session) -> Iterator[Part]:
        start, end = session.clock_time(0), session.clock_time(session.seconds)
        when = f"{start:%A %Y-%m-%d, %H:%M} to {end:%H:%M} (UTC{start:%z}), " if start else ""
        yield Html(f'<p class="note">{when}{duration(session.seconds)}</p>')
        yield from map(page.warning, _cautions(session))
        yield timeline(session, self._palette, len(self._sessions))
        tables = (self._people, self._moments, self._trials, _triggers, _interruptions)
        for table in (make(session) for make in tables):
            if table.rows:
                yield page.section(table, self._level)

    def _people(self, session: Session) -> ResultTable:
        voices = session.speaking
        total = sum(voice.speech.seconds for voice in voices)
        rows = [
            [
                self._palette.tag(voice.title),
                duration(voice.speech.seconds),
                f"{voice.speech.seconds / total:.0%}",
                *value_cells(SpeechSummary().extend(voice.speech).figures()),
            ]
            for voice in voices
        ]
        return pruned(ResultTable("People", ["", "Spoke for", "Share", *VALUE_COLUMNS], rows))

    def _moments(self, session: Session) -> ResultTable:
        rows = []
        voices = session.speaking
        most = heapq.nlargest(MAX_PEOPLE_WITH_MOMENTS, [voice.speech.seconds for voice in voices])
        for voice in (each for each in voices if each.speech.seconds in most):
            for dimension in DIMENSIONS:
                for word, sign in (("highest", 1), ("lowest", -1)):
                    values = sign * getattr(voice.speech, dimension)
                    cells: list[str | None] = [
                        Html(f"{cell(sign * mean)} at {_link(session, span)}")
                        for span, mean in _peaks(voice.speech.time, values, session.seconds)
                    ]
                    if cells:
                        what = Html(f"{self._palette.tag(voice.title)}, {word} {dimension}")
                        rows.append([what, *cells, *[None] * (MOMENTS - len(cells))])
        note = f"Means over {MOMENT_S} s of speech."
        columns = ["", "First", "Second", "Third"]
        return pruned(ResultTable("Highest and lowest moments", columns, rows, note))

    def _trials(self, session: Session) -> ResultTable:
        results = [each for each in self._results if each.session is session and session.trials]
        rows = [
            [
                _described(trial),
                _link(session, Span(trial.start, trial.end)),
                duration(trial.end - trial.start),
                self._palette.tag(voice.title),
                duration(figures.speech_s),
                *value_cells(figures),
            ]
            for _, trial, voice, figures, _ in results[:MAX_ROWS]
        ]
        columns = ["", "Start", "Length", "Person", "Speech", *VALUE_COLUMNS]
        marked = any(result.trial.kind == "marker" for result in results)
        note = "A marker lasts until the next. " * marked + _first_of(len(results))
        return pruned(ResultTable("Trials", columns, rows, note))


def _triggers(session: Session) -> ResultTable:
    by_name: defaultdict[str, list[Span]] = defaultdict(list)
    for span in session.triggers:
        by_name[span.label].append(span)
    rows = [
        [name, len(spans), duration(_total(spans)), _link(session, spans[0])]
        for name, spans in by_name.items()
    ]
    return ResultTable("Triggers", ["", "Fired", "Active for", "First at"], rows)


def _interruptions(session: Session) -> ResultTable:
    spans = [gap._replace(label=GAPS[gap.label]) for gap in session.gaps]
    spans += [span._replace(label=f"Instrument {span.label}") for span in session.instruments[1:]]
    rows = [
        [span.label, _link(session, span), duration(span.end - span.start)]
        for span in sorted(spans)[:MAX_ROWS]
    ]
    title = "Pauses, lost input and changes of instrument"
    return ResultTable(title, ["", "Start", "Length"], rows, _first_of(len(spans)))


def _cautions(session: Session) -> Iterator[str]:
    if session.info and session.info.state == "recording":
        yield "It is still being recorded. This page shows it so far."
    elif session.info and session.info.problem:
        yield f"This recording was cut: {session.info.problem}."
    if modes := {setup.mode for setup in session.setups} & {"replay", "demo"}:
        yield f"This is a recording of a {min(modes)}, and not of anyone who was present."
    if not session.speaking:
        yield "There is no speech in it."
    if (lost := _total(gap for gap in session.gaps if gap.label != "paused")) >= 1:
        yield f"{duration(lost)} had no input or went unrecorded."
    if len(session.instruments) > 1:
        yield "The instrument changed during this session, which can shift the values."
    for voice in session.speaking:
        if (share := voice.speech.clipped.mean()) > HEAVY_CLIPPING:
            yield f"{voice.title}: {share:.0%} of the speech is clipped, which bends its values."
    yield from dict.fromkeys(e.warning for _, e in session.events_of(events.Enrolled) if e.warning)
    if max(Counter(trial.kind for trial in session.trials).values(), default=0) > MAX_SPANS:
        yield f"The time line shows only the first {MAX_SPANS:,} markers and trials."


def _peaks(time: Floats, values: Floats, seconds: float) -> Iterator[tuple[Span, float]]:
    """The highest means over MOMENT_S of speech without a long pause, well apart."""
    given, width = ~np.isnan(values), frames_in(MOMENT_S)
    if len(time := time[given]) < width:
        return
    starts, ends = time[: len(time) - width + 1], time[width - 1 :]
    sums = np.convolve(values[given], np.ones(width, values.dtype), "valid")
    sums[ends - starts > 3 * MOMENT_S] = -np.inf
    apart = min(max(seconds / 20, MOMENT_S), 60)
    for _ in range(MOMENTS):
        if sums[best := sums.argmax()] == -np.inf:
            return
        yield Span(starts[best], ends[best]), float(sums[best] / width)
        sums[ends.searchsorted(starts[best]) : starts.searchsorted(ends[best], "right")] = -np.inf
        sums[slice(*starts.searchsorted((starts[best] - apart, starts[best] + apart)))] = -np.inf


def _total(spans: Iterable[Span]) -> float:
    return sum(span.end - span.start for span in spans)


def _link(session: Session, span: Span) -> Html:
    """Its time, as a button that shows it in the time line."""
    if at := session.clock_time(span.start):
        text = f"{at:%H:%M:%S}"
    else:
        minutes, seconds = divmod(int(span.start), 60)
        hours = f"{minutes // 60}:{minutes % 60:02}" if session.seconds >= 3600 else minutes
        text = f"{hours}:{seconds:02}"
    return Html(f'<button class="at" value="{span.start:.2f} {span.end:.2f}">{text}</button>')


def _described(trial: Trial) -> Html:
    notes = [f"{name}: {value}" for name, value in trial.fields.items() if value not in (None, "")]
    notes += ["never ended"] * (trial.kind == "unfinished")
    return Html(f"{escape(trial.label)}<small>{escape(', '.join(notes))}</small>")


def _first_of(count: int) -> str:
    return f"The first {MAX_ROWS} rows of {count:,}." if count > MAX_ROWS else ""
