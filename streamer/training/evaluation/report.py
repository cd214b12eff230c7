"""An evaluation in words and tables, as JSON and as a page. Unseen speakers always stand apart."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from streamer.corpus.manifest import Row
from streamer.progress import tracked
from streamer.reports import COLOURS, page
from streamer.reports.account import CCC, POOL, Account
from streamer.reports.table import ResultTable, cell
from streamer.training.evaluation.protocol import Evaluation
from streamer.training.evaluation.scores import (
    METHODS,
    Measures,
    Quartiles,
    Scored,
    Scores,
    all_clips,
)
from streamer.training.evaluation.verdict import AgainstStarter, conclusions
from streamer.training.overview import agreement_tables, rater_table
from streamer.units import DIMENSIONS, FRAME_S, Dimension, counted

FORMAT_VERSION = 1
MAX_TRACES = 40
GROUPS = {"unseen": "Unseen speakers", "training": "Training speakers (not a test)"}
MARKS = {"unseen": "", "namesake": " (namesake)", "training": " (training)"}
MEASURES = {"ccc": "CCC", "r": "r"}
METHOD_TERMS = (
    "The consensus is what the pool publishes: a vote of its models. Loudness alone is the "
    "smoothed level, on the scale of the other speakers' ratings. The pool's mean averages its "
    "models with no vote. The pooled regression is one model of all its training speakers."
)


def account_of(
    evaluation: Evaluation, rows: Sequence[Row], manifests: Sequence[Path], pool_file: str
) -> Account:
    groups = _groups(evaluation)
    tables = [table for group in groups for table in _summary_tables(group, groups[group])]
    tables += agreement_tables(rows)
    if (raters := rater_table([one.speaker for one in evaluation.speakers])).rows:
        tables.append(raters)
    tables += _speaker_tables(evaluation)
    title = f"Evaluation on {', '.join(manifest.name for manifest in manifests)}"
    subject = _subject(evaluation, manifests, pool_file)
    return Account(title, conclusions(evaluation), subject, evaluation.notes, tables)


def as_json(evaluation: Evaluation, manifests: Sequence[Path]) -> dict[str, Any]:
    given = evaluation.given
    return {
        "v": FORMAT_VERSION,
        "manifests": list(map(str, manifests)),
        "protocol": evaluation.protocol,
        "pool": given.pool if given else None,
        "instrument": given.instrument if given and not evaluation.cross_validated else None,
        "starter": msgspec.to_builtins(evaluation.starter),
        "encoder": evaluation.encoder,
        "conclusions": conclusions(evaluation),
        "notes": evaluation.notes,
        "speakers": [
            {"speaker": one.speaker.speaker, "exposure": one.exposure}
            | {dimension: _entry(one.scores.get(dimension)) for dimension in DIMENSIONS}
            for one in evaluation.speakers
        ],
        "summary": {
            group: {dimension: _summary(members, dimension) for dimension in _by_dimension(members)}
            for group, members in _groups(evaluation).items()
        },
    }


def write_page(evaluation: Evaluation, account: Account, path: Path) -> None:
    figures = {
        _frames_title(group): _boxes(_by_dimension(members))
        for group, members in _groups(evaluation).items()
    }
    scored = [one for one in evaluation.speakers if one.scores]
    shown = scored[:: math.ceil(len(scored) / MAX_TRACES)]
    appendix: list[str] = [page.heading("Traces")]
    if len(shown) < len(scored):
        appendix.append(f"{len(shown)} of {len(scored)} speakers, spread through the manifest.")
    appendix += map(_traces, tracked(shown, "Drawing", len(shown)))
    account.write(path, figures, appendix)


def _groups(evaluation: Evaluation) -> dict[str, list[Scored]]:
    """By GROUPS, leaving out an empty one. Namesakes count as training."""
    groups: dict[str, list[Scored]] = {group: [] for group in GROUPS}
    for one in evaluation.speakers:
        if one.scores:
            groups["unseen" if one.exposure == "unseen" else "training"].append(one)
    return {group: members for group, members in groups.items() if members}


def _by_dimension(speakers: Sequence[Scored]) -> dict[Dimension, list[Scores]]:
    found = {d: [one.scores[d] for one in speakers if d in one.scores] for d in DIMENSIONS}
    return {dimension: scores for dimension, scores in found.items() if scores}


def _quartiles(measures: Sequence[Measures]) -> dict[str, Quartiles]:
    return {name: Quartiles.of(getattr(one, name) for one in measures) for name in MEASURES}


def _count(scores: Sequence[Scores]) -> int:
    return sum(one.frames["consensus"].r is not None for one in scores)


def _entry(scores: Scores | None) -> dict[str, Any] | None:
    if scores is None:
        return None
    return {
        "rated_speech_s": scores.rated_speech_s,
        "coverage": scores.coverage,
        "lag_s": scores.lag_s,
        "clips": {method: measures._asdict() for method, measures in scores.clips.items()},
    } | {method: measures._asdict() for method, measures in scores.frames.items()}


def _summary(speakers: Sequence[Scored], dimension: Dimension) -> dict[str, Any]:
    def spread(measures: list[Measures]) -> dict[str, Any]:
        return {name: points._asdict() for name, points in _quartiles(measures).items()}

    scores = _by_dimension(speakers)[dimension]
    return {
        "speakers": _count(scores),
        "coverage": Quartiles.of(one.coverage for one in scores)._asdict(),
        "against_starter": msgspec.to_builtins(AgainstStarter.of(speakers, dimension)),
        "clips": {method: spread([one.clips[method] for one in scores]) for method in METHODS},
        "all_clips": {method: all_clips(scores, method)._asdict() for method in METHODS},
    } | {method: spread([one.frames[method] for one in scores]) for method in METHODS}


def _subject(evaluation: Evaluation, manifests: Sequence[Path], pool_file: str) -> str:
    given, starter = evaluation.given, evaluation.starter
    name = "the starter pool" if given == starter else f"the pool {pool_file}"
    if given and not evaluation.cross_validated:
        scored = f"They were scored with {name} (id {given.pool}, instrument {given.instrument})"
    else:
        scored = (
            "Each speaker was scored by a pool made of the other speakers' ratings, as `train` "
            f"makes it (cross-validation: {evaluation.protocol})"
        )
        scored += f", extending {name} (id {given.pool})" if given else ""
    scored += ", with the encoder." if evaluation.encoder else "."
    return (
        f"The ratings are those of {counted(len(evaluation.speakers), 'speaker')} in "
        f"{', '.join(map(str, manifests))}. {POOL} {scored} The starter pool comes with Affect "
        f"Streamer (id {starter.pool}, instrument {starter.instrument}). An instrument's id covers "
        "the pool and every setting that decides the values."
    )


def _frames_title(group: str) -> str:
    return f"{GROUPS[group]}, frame by frame"


def _summary_tables(group: str, speakers: Sequence[Scored]) -> Iterator[ResultTable]:
    dimensions = _by_dimension(speakers)
    columns = [
        "",
        *(f"{dimension} {name}" for dimension in dimensions for name in MEASURES.values()),
    ]

    def spreads(method: str, unit: str) -> Iterator[str]:
        for scores in dimensions.values():
            yield from map(_spread, _quartiles([getattr(s, unit)[method] for s in scores]).values())

    counts = "; ".join(
        f"{dimension} n = {_count(scores)}, coverage {np.median([s.coverage for s in scores]):.0%}"
        for dimension, scores in dimensions.items()
    )
    yield ResultTable(
        _frames_title(group),
        columns,
        [[name, *spreads(method, "frames")] for method, name in METHODS.items()],
        f"Median [quartiles] over speakers: {counts}. A frame is 40 ms of speech, and coverage is "
        f"the share of rated frames that got a value. {CCC} {METHOD_TERMS}",
    )
    rows: list[list[object]] = []
    for method in ("consensus", "starter"):
        together = [x for scores in dimensions.values() for x in all_clips(scores, method)]
        rows.append([f"within a speaker: {METHODS[method]}", *spreads(method, "clips")])
        rows.append([f"all together: {METHODS[method]}", *together])
    yield ResultTable(
        f"{GROUPS[group]}, clip by clip",
        columns,
        rows[::2] + rows[1::2],
        "The mean value of each rated row against its rating, as in an analysis of whole trials. "
        "All clips together also count how speakers differ from each other.",
    )


def _speaker_tables(evaluation: Evaluation) -> Iterator[ResultTable]:
    columns = ["speaker", "gain", "speech\n(s)", "coverage", "lag\n(s)"]
    columns += [f"{name}\nCCC / r" for name in METHODS.values()]
    note = (
        "Gain is the CCC of the consensus less that of the starter pool. Lag is how far continuous "
        "ratings trail the voice."
    )
    for dimension in DIMENSIONS:
        if rows := [
            _line(one, one.scores[dimension])
            for one in evaluation.speakers
            if dimension in one.scores
        ]:
            yield ResultTable(f"{dimension.capitalize()} by speaker", columns, rows, note)


def _line(one: Scored, scores: Scores) -> list[object]:
    own, starter = scores.frames["consensus"].ccc, scores.frames["starter"].ccc
    gain = None if own is None or starter is None else f"{own - starter:+z.2f}"
    pairs = [f"{cell(ccc):>5} / {cell(r):>5}" for ccc, r in scores.frames.values()]
    name, seconds = one.speaker.speaker + MARKS[one.exposure], round(scores.rated_speech_s)
    return [name, gain, seconds, f"{scores.coverage:.0%}", scores.lag_s, *pairs]


def _spread(points: Quartiles) -> str:
    return "-" if points.median is None else "{} [{}, {}]".format(*map(cell, points))


def _boxes(dimensions: dict[Dimension, list[Scores]]) -> page.Html:
    from streamer.reports import plots  # matplotlib takes half a second, which only a page needs

    with plots.drawing(9, 5.4) as figure:
        grid = figure.subplots(len(MEASURES), len(dimensions), sharey=True, squeeze=False)
        for panels, (measure, name) in zip(grid, MEASURES.items(), strict=True):
            panels[0].set_ylabel(name)
            for axes, (dimension, scores) in zip(panels, dimensions.items(), strict=True):
                groups = {
                    label.replace(" ", "\n"): [getattr(s.frames[method], measure) for s in scores]
                    for method, label in METHODS.items()
                }
                plots.box_plot(axes, groups)
                plots.mark_chance(axes, 0)
                axes.set_xlim(-0.5, len(groups) + 0.1)  # leaves room for that word
                axes.set_title(f"{dimension.capitalize()}, {name}")
        return plots.image(figure, "A dot for each speaker. Boxes span the quartiles.")


def _traces(one: Scored) -> page.Html:
    """Speech only, end to end: pauses would leave little room for the lines."""
    from streamer.reports import plots

    time = np.arange(len(one.consensus)) * FRAME_S
    with plots.drawing(9, 0.5 + 1.4 * len(one.scores)) as figure:
        panels = figure.subplots(len(one.scores), sharex=True, squeeze=False)[:, 0]
        for axes, dimension in zip(panels, one.scores, strict=True):
            column = DIMENSIONS.index(dimension)
            axes.plot(time, one.speaker.targets[:, column], color=plots.INK, label="rating")
            colour = COLOURS[column]
            axes.plot(time, one.consensus[:, column], color=colour, lw=1, label="consensus")
            axes.set(ylabel=dimension.capitalize(), ylim=(-1.05, 1.05), xmargin=0)
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        panels[-1].set_xlabel("Speech (s), with pauses left out")
        figures = ", ".join(
            f"{dimension} CCC {cell(scores.frames['consensus'].ccc)}"
            for dimension, scores in one.scores.items()
        )
        return plots.image(figure, f"{one.speaker.speaker}{MARKS[one.exposure]}: {figures}")
