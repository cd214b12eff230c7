"""One speaker's regression model: feature selection (CFS), then partial least squares (PLS)."""

from typing import Any

import numpy as np

from streamer.settings import TrainingSettings
from streamer.units import Bools, Floats, Ints

MAX_COMPONENTS = 6
BLOCKS = 5
FLAT = 1e-6  # a smaller standard deviation is rounding error
MIN_PART_FRAMES = 50
# Features are smoothed over seconds, so more frames than this only repeat one another.
MAX_FRAMES = 4_000
# The search goes on through this many additions that do not help, to get past a dip.
PATIENCE = 5


def train_ssrm(
    z: Floats, target: Floats, settings: TrainingSettings
) -> tuple[Floats, float, dict[str, Any]]:
    """Weights, bias and details, from standardised (frames, features) in the order of time."""
    chosen = select_features(z, target) if settings.select_features else np.arange(0)
    if not len(chosen):
        chosen = np.arange(z.shape[1])
    features = z.take(chosen, axis=1).astype(float)

    # Neighbouring frames are near copies, so only whole blocks make an honest test.
    most = min(MAX_COMPONENTS, len(chosen))
    errors = np.zeros(most)
    for test in np.array_split(np.arange(len(target)), BLOCKS):
        weights, biases = pls(np.delete(features, test, axis=0), np.delete(target, test), most)
        errors += ((features[test] @ weights + biases - target[test, None]) ** 2).sum(axis=0)
    best = int(errors.argmin())

    weights, biases = pls(features, target, best + 1)
    spread = np.zeros(z.shape[1])
    spread[chosen] = weights[:, best]
    return spread, float(biases[best]), {"features": len(chosen), "components": best + 1}


def pls(features: Floats, target: Floats, most: int) -> tuple[Floats, Floats]:
    """The weights (features, most) and the biases of the models of 1 to `most` components.

    Each component is the direction that covaries most with what is still unexplained, less what
    the earlier ones hold. scikit-learn gives the same models, in several times the time.
    """
    mean = features.mean(axis=0)
    x, y = features - mean, target - target.mean(dtype=float)
    directions, scores = np.zeros((most, len(mean))), np.zeros((most, len(y)))
    for component in range(most):
        direction = (y - scores @ y @ scores) @ x
        score = x @ direction
        known = scores @ score
        direction, score = direction - known @ directions, score - known @ scores
        if (length := np.linalg.norm(score)) < FLAT:  # nothing is left that features could explain
            break
        directions[component], scores[component] = direction / length, score / length
    weights = np.cumsum(directions.T * (scores @ y), axis=1)
    return weights, target.mean() - mean @ weights


def parts(target: Floats) -> list[Bools]:
    """The frames of the negative and of the positive part. Zero belongs to both.

    A part that is too short, or has no variance, is replaced by the whole range.
    """
    whole = np.isfinite(target)
    return [
        part if part.sum() >= MIN_PART_FRAMES and target[part].std() > FLAT else whole
        for part in (target <= 0, target >= 0)
    ]


def select_features(z: Floats, target: Floats) -> Ints:
    """The columns of `z` (frames, features) that CFS picks in either part, in order."""
    chosen: set[int] = set()
    for part in parts(target):
        frames = np.flatnonzero(part)
        frames = frames[:: len(frames) // MAX_FRAMES + 1]
        chosen.update(cfs(z[frames], target[frames]))
    return np.array(sorted(chosen), dtype=np.intp)


def cfs(z: Floats, target: Floats) -> list[int]:
    """A greedy forward search for features that follow the target but not one another.

    The merit of k features is  Σ|r(feature, target)| / √(k + 2·Σ|r(feature, other)|),
    over each feature and each pair. It is empty if nothing varies.
    """
    columns = unit_columns(z)
    relevance = np.abs(unit_columns(target[:, None])[:, 0].astype(columns.dtype) @ columns)
    available = relevance > 0
    overlap = np.zeros(len(relevance))  # of each candidate with all that are chosen
    chosen: list[int] = []
    total_relevance = total_overlap = best_merit = 0.0
    best_size = 0
    while available.any() and len(chosen) < best_size + PATIENCE:
        spread = np.sqrt(len(chosen) + 1 + 2 * (total_overlap + overlap))
        merit = np.where(available, (total_relevance + relevance) / spread, -1)
        pick = int(merit.argmax())
        chosen.append(pick)
        if merit[pick] > best_merit + FLAT:
            best_merit, best_size = merit[pick], len(chosen)
        available[pick] = False
        total_relevance += relevance[pick]
        total_overlap += overlap[pick]
        overlap += np.abs(columns[:, pick] @ columns)
    return chosen[:best_size]


def unit_columns(values: Floats) -> Floats:
    """Columns whose dot products are their correlations. A constant column becomes zero."""
    centred: Floats = values - values.mean(axis=0, dtype=np.float64).astype(values.dtype)
    norms = np.sqrt(np.einsum("ij,ij->j", centred, centred))
    centred /= np.where(norms > FLAT * np.sqrt(len(values)), norms, np.inf)
    return centred
