"""One trace from several raters: centred, and weighted by how well each agrees with the rest."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from streamer.corpus.ratings import Trace
from streamer.training.ssrm import unit_columns
from streamer.units import FRAME_S, Floats

MIN_OVERLAP_FRAMES = 25
# Raters who cover different stretches need a few rounds to settle; the others need one.
CENTRING_ROUNDS = 5


@dataclass(frozen=True)
class Rater:
    name: str
    agreement: float  # mean correlation with the other raters; NaN if it overlaps with none
    weight: float  # the weights of a recording's raters sum to 1


def gold_standard(traces: Sequence[Trace]) -> tuple[Floats, list[Rater]]:
    """A value for every frame from the recording's start, NaN where nobody rated.

    With r̄ᵢ the mean correlation of rater i with the others, and μᵢ that rater's mean,

        gold(t) = Σ wᵢ·(yᵢ(t) − μᵢ) + Σ wᵢ·μᵢ,   wᵢ ∝ max(r̄ᵢ, 0).

    The raters' common level is kept, since zero must go on meaning a neutral voice.
    """
    times = np.arange(round(max(trace.time[-1] for trace in traces) / FRAME_S) + 1) * FRAME_S
    ratings = np.array([trace.at(times) for trace in traces])
    agreement = _agreement(ratings)
    weights = np.nan_to_num(agreement, nan=1).clip(min=0)
    if not weights.any():  # nobody agrees, so there is no telling who is right
        weights = np.ones(len(traces))
    weights /= weights.sum()

    for _ in range(CENTRING_ROUNDS):
        ratings -= _mean(ratings - _mean(ratings.T, weights))[:, None]
    names = [trace.rater for trace in traces]
    raters = list(map(Rater, names, agreement.tolist(), weights.tolist()))
    return _mean(ratings.T, weights).clip(-1, 1), raters


def _agreement(ratings: Floats) -> Floats:
    rated = np.isfinite(ratings)
    pairwise = np.full((len(ratings), len(ratings)), np.nan)
    for a, b in combinations(range(len(ratings)), 2):
        if (both := rated[a] & rated[b]).sum() >= MIN_OVERLAP_FRAMES:
            x, y = unit_columns(ratings[[a, b]][:, both].T).T
            pairwise[a, b] = pairwise[b, a] = x @ y
    return _mean(pairwise)


def _mean(values: Floats, weights: Floats | float = 1.0) -> Floats:
    """The weighted mean of each row's finite values; NaN for a row with none."""
    present = np.isfinite(values) * weights
    total = present.sum(axis=1)
    means: Floats = (np.nan_to_num(values) * present).sum(axis=1) / np.where(total, total, np.nan)
    return means
