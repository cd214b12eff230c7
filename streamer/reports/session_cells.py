"""How every part of report.html writes people, lengths of time and figures."""

from collections.abc import Iterator, Sequence
from html import escape

from streamer.reports import COLOURS
from streamer.reports.page import Html
from streamer.reports.session import Session
from streamer.reports.summary import SpeechFigures
from streamer.reports.table import ResultTable, cell
from streamer.units import DIMENSIONS

VALUE_COLUMNS = ("Arousal\n± SD", "Arousal\nchange", "Valence\n± SD", "Valence\nchange")


class Palette(dict[str, int]):
    """Each voice's place among the colours, by its title. It holds in all sessions of a page."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        voices = [voice for session in sessions for voice in session.speaking]
        titles = dict.fromkeys(voice.title for voice in sorted(voices, key=lambda v: not v.named))
        super().__init__((title, number % len(COLOURS)) for number, title in enumerate(titles))

    def tag(self, title: str) -> Html:
        return Html(f'<span class="tag c{self.get(title, "")}">{escape(title)}</span>')


def value_cells(figures: SpeechFigures) -> Iterator[str | None]:
    for dimension in DIMENSIONS:
        mean, sd, change = (getattr(figures, f"{dimension}_{x}") for x in ("mean", "sd", "change"))
        yield None if mean is None else cell(mean) + ("" if sd is None else f" ± {cell(sd)}")
        yield None if change is None else f"{change:+z.2f}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.{2 if 0 < seconds < 0.1 else 1}f} s"
    if (whole := round(seconds)) < 3600:
        return f"{whole // 60} min {whole % 60:02} s"
    return f"{round(whole / 60) // 60} h {round(whole / 60) % 60:02} min"


def pruned(table: ResultTable) -> ResultTable:
    """Without empty columns, such as the changes when nobody has a baseline."""
    kept = [i for i in range(len(table.columns)) if any(row[i] is not None for row in table.rows)]
    rows = [[row[i] for i in kept] for row in table.rows]
    return table._replace(columns=[table.columns[i] for i in kept], rows=rows)
