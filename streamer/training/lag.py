"""The raters' reaction lag: the shift at which the voice best explains their ratings."""

import math

import numpy as np

from streamer.features.statistics import TIME_CONSTANT_S
from streamer.features.track import Track
from streamer.training.ssrm import parts, unit_columns
from streamer.units import FRAME_S, Floats, Ints, frames_in

MAX_LAG = frames_in(9.6)  # as in the AVEC 2018 baseline
LAGS = np.arange(-frames_in(1.2), MAX_LAG + 1, 2)  # from below 0, to see both sides of a peak
STEP = 2  # frames of sound in each sample of the search
MIN_SAMPLES = frames_in(10) // STEP
MAX_SAMPLES = 15_000
RIDGE = 0.4
# These are shares of the fit's whole range.
PEAK_DEPTH = 0.1
PULL_PER_S = 0.2  # what each second of distance from the expected lag costs, beyond FREE_S
FREE_S = 0.5


def estimate_lag(track: Track, gold: Floats, places: Ints, expected: int | None = None) -> int:
    """The lag in frames, such that `gold[places + lag]` rates the frames of `track`.

    The fit at each lag is found apart for the negative and the positive part, and the two curves
    are added. `gold` must reach MAX_LAG around every place. With too little to go on, the answer
    is `expected`, or 0.
    """
    rows = np.arange(STEP, len(track), STEP)
    rows = rows[np.isfinite(gold[places[rows - STEP // 2]])]
    rows = rows[:: len(rows) // MAX_SAMPLES + 1]
    if len(rows) < MIN_SAMPLES:
        return expected or 0

    # Running statistics trail the voice and blur its changes. Taking away what is left of their
    # earlier value leaves the newest sound, which gives a sharper peak, at the true lag.
    features = next(iter(track.features.values()))  # the main view
    remains = math.exp(-STEP * FRAME_S / TIME_CONSTANT_S)
    newest = np.nan_to_num(features[rows] - remains * features[rows - STEP])
    sound = unit_columns(newest.astype(float))
    covariance = sound.T @ sound + RIDGE * np.eye(sound.shape[1])

    ratings = gold[places[rows - STEP // 2, None] + LAGS]
    fit = np.zeros(len(LAGS))
    for part in _sides(ratings):
        relevance = sound.T @ unit_columns(part)
        fit += part.std() * (relevance * np.linalg.solve(covariance, relevance)).sum(axis=0)
    if not (height := float(np.ptp(fit))):
        return expected or 0
    if expected is not None:
        fit -= height * PULL_PER_S * (np.abs(LAGS - expected) * FRAME_S - FREE_S).clip(min=0)
    return max(0, _peak_centre(fit, PEAK_DEPTH * height))


def _sides(ratings: Floats) -> list[Floats]:
    """The ratings (samples, lags) cut off at zero from either side, with their gaps filled."""
    unshifted = ratings[:, np.searchsorted(LAGS, 0)]
    sides = [
        ratings.clip(unshifted[part].min(), unshifted[part].max()) for part in parts(unshifted)
    ]
    return [np.nan_to_num(side, nan=np.nanmean(side)) for side in sides]


def _peak_centre(fit: Floats, depth: float) -> int:
    """Emotion often changes in a pause, so the peak's top is flat and its highest point is luck."""
    above = fit - (fit.max() - depth)
    peak = np.cumsum(above <= 0)  # numbers each stretch that rises above the line
    weights = above.clip(min=0) * (peak == peak[fit.argmax()])
    return round(float(LAGS @ weights / weights.sum()))
