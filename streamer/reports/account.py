"""What an evaluation or a study found, told alike in the terminal and on a page."""

import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from streamer.reports import page
from streamer.reports.table import ResultTable, without_controls

MAX_NAMES = 12
WIDTH = 100

CCC = (
    "CCC, the concordance correlation, is 1 where values equal the ratings and 0 by chance. "
    "Unlike Pearson's r, it also counts errors of level and spread."
)
POOL = "A pool is the set of models, one for each speaker, that turns a voice into values."


class Account(NamedTuple):
    title: str
    conclusions: Sequence[str]
    subject: str  # which manifest, which pool, and how
    cautions: Sequence[str]  # what a reader must know before quoting a figure
    tables: Sequence[ResultTable]

    def __str__(self) -> str:
        paragraphs = map(wrapped, (*self.conclusions, self.subject, *self.cautions))
        tables = (str(table._replace(note=wrapped(table.note))) for table in self.tables)
        return "\n\n".join((*paragraphs, *tables))

    def write(
        self, path: Path, figures: Mapping[str, page.Html], appendix: Iterable[str] = ()
    ) -> None:
        """Each of `figures` follows the table with that title."""
        page.write_report(path, self.title, [*self._parts(figures), *appendix])

    def _parts(self, figures: Mapping[str, page.Html]) -> Iterator[str | ResultTable]:
        yield page.heading("Conclusion")
        yield from self.conclusions
        yield page.heading("What was tested")
        yield self.subject
        yield from map(page.warning, self.cautions)
        for table in self.tables:
            yield table
            if table.title in figures:
                yield figures[table.title]


def wrapped(text: str) -> str:
    """For the terminal. Paths stay whole, and control characters in names do nothing."""
    text = without_controls(text)
    return textwrap.fill(text, WIDTH, break_long_words=False, break_on_hyphens=False)


def listing(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMES} more" if len(names) > MAX_NAMES else ""
    return ", ".join(names[:MAX_NAMES]) + more
