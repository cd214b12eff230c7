"""Tables of what went into a pool: its speakers, and their raters."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import isnan
from statistics import median

import numpy as np

from streamer.corpus.manifest import Row
from streamer.crm.pool import Pool
from streamer.reports.account import CCC
from streamer.reports.table import ResultTable
from streamer.training.dataset import Speaker
from streamer.training.evaluation.scores import MIN_CLIPS, Measures
from streamer.units import DIMENSIONS, FRAME_S


def speaker_table(speakers: Sequence[Speaker], pool: Pool) -> ResultTable:
    members = {(member.speaker, member.dimension) for member in pool.members}
    rows = []
    for speaker in speakers:
        row: list[object] = [speaker.speaker, speaker.origin]
        for column, dimension in enumerate(DIMENSIONS):
            row += [
                round(np.isfinite(speaker.targets[:, column]).sum() * FRAME_S),
                speaker.lag_s[column] if dimension in speaker.raters else None,
                "yes" if (speaker.speaker, dimension) in members else "no",
            ]
        rows.append(row)
    columns = ["speaker", "origin"]
    for dimension in DIMENSIONS:
        columns += [f"{dimension}\nspeech (s)", "lag (s)", "model"]
    return ResultTable("", columns, rows)


def rater_table(speakers: Sequence[Speaker]) -> ResultTable:
    """Agreement and weight are medians over the recordings that a rater shared with others."""
    records = defaultdict(list)
    for speaker in speakers:
        for dimension, raters in speaker.raters.items():
            for rater in raters:
                if not isnan(rater.agreement):  # NaN: there was nobody to agree with
                    records[dimension, rater.name].append(rater)
    rows: list[list[object]] = [
        [
            name,
            dimension,
            len(seen),
            median(r.agreement for r in seen),
            median(r.weight for r in seen),
        ]
        for (dimension, name), seen in sorted(records.items())
    ]
    columns = ["rater", "dimension", "recordings", "agreement (r)", "weight"]
    note = "Agreement is the correlation with the other raters, by which each is weighted."
    return ResultTable("Raters of continuous ratings", columns, rows, note)


def agreement_tables(rows: Sequence[Row]) -> Iterator[ResultTable]:
    """Among those who rated the same clips. Nothing, unless there are several raters."""
    by_people = [row for row in rows if row.labelled_by == "person"]
    rated = [row for row in by_people if row.arousal is not None or row.valence is not None]
    if len(raters := list(dict.fromkeys(row.rater for row in rated))) < 2:
        return
    lines: list[list[object]] = []
    alphas = []
    for dimension in DIMENSIONS:
        clips: dict[object, dict[str, float]] = defaultdict(dict)
        for row in rated:
            if (value := getattr(row, dimension)) is not None:
                clips[row.file.resolve(), row.channel, row.frames][row.rater] = value
        if not (shared := [given for given in clips.values() if len(given) > 1]):
            continue
        for rater in raters:
            theirs = [given for given in shared if rater in given]
            own = np.array([given[rater] for given in theirs])
            others = [(sum(given.values()) - given[rater]) / (len(given) - 1) for given in theirs]
            ccc, r = Measures.of(own, np.array(others), MIN_CLIPS)
            lines.append([rater, dimension, len(own), ccc, r])
        alpha = krippendorff_alpha([list(given.values()) for given in shared])
        alphas.append(f"{alpha:z.2f} for {dimension} ({len(shared)} clips)")
    note = (
        "Each rater against the mean of the others, on the clips that they share. A model can "
        f"hardly agree with the ratings more than this. {CCC} Krippendorff's alpha, the agreement "
        f"of all raters from 0 (chance) to 1, is {' and '.join(alphas)}."
    )
    yield ResultTable(
        "Agreement between raters",
        ["rater", "dimension", "shared clips", "CCC", "r"],
        lines or [[rater, None, 0, None, None] for rater in raters],
        note if lines else "Unknown: no two raters rated the same span of the same file.",
    )


def krippendorff_alpha(units: Sequence[Sequence[float]]) -> float:
    """For interval data: 1 − the variance within clips over that of all values. 0 if none vary.

    >>> krippendorff_alpha([[1, 1], [2, 2]]), round(krippendorff_alpha([[1, 2], [3, 3, 4]]), 3)
    (1.0, 0.692)
    """
    values = np.concatenate(units)
    within = sum(len(unit) * np.var(unit, ddof=1) for unit in units) / len(values)
    return float(1 - within / values.var(ddof=1)) if np.ptp(values) else 0.0
