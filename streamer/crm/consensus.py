"""The adaptive-window consensus: steps 1 to 5 of Martinelli et al. 2016, as a stream.

Where the paper is silent, these choices are ours. A window longer than the history covers the
history. A threshold cannot part models with equal scores, so if all are equal, all vote. Of equal
thresholds the one with more voters wins, and of equal windows the shortest. One model alone has
a concordance of 1.
"""

import math
from collections.abc import Iterator
from functools import cache

import msgspec
import numpy as np

from streamer.crm.ccc import EPSILON
from streamer.settings import ConsensusSettings
from streamer.units import FRAME_RATE, Bools, Floats, Ints

WINDOWS_S = np.arange(1, 9)
WINDOW_FRAMES = WINDOWS_S * FRAME_RATE
HISTORY_FRAMES = int(WINDOW_FRAMES[-1])
TIE = 1e-6  # scores closer than this are equal, so that rounding never decides a vote
REFRESH_S = 60  # running sums drift, so they are rebuilt after each minute of speech
CACHED_CELLS = 32_768  # co-moments that are worked on at once, so that they stay in the cache


class Verdict(msgspec.Struct, frozen=True, gc=False):
    value: float | None  # None when the best concordance is negative
    concordance: float
    window_s: int
    voters: Bools  # one for each model
    count: int  # of the voters


def _extrapolation_weights(count: int) -> Floats:
    """w such that w · y is the least-squares line through y[0..count), evaluated at `count`."""
    time = np.arange(count) - (count - 1) / 2
    slope = time / (time @ time) if count > 1 else time
    weights: Floats = 1 / count + slope * (count + 1) / 2
    return weights


_EXTRAPOLATION = {count: _extrapolation_weights(count) for count in range(1, FRAME_RATE + 1)}


@cache
def _timetable(rate: int) -> tuple[Ints, Floats, Floats]:
    """For each frame and window: the frames that enter and leave it, their signs, and its size.

    Frames count from 1. Frame 0 stays zero, and leaves each window that is still filling.
    """
    numbers = np.arange(1 + (WINDOWS_S[-1] + REFRESH_S) * rate)[:, None, None]
    lengths = WINDOWS_S[:, None] * rate
    places = np.maximum(numbers - lengths * [0, 1], 0)
    return places, ((places > 0) * [1.0, -1.0])[..., None], np.clip(numbers, 1.0, lengths)


class RunningWindows:
    """The means and co-moments of all models' predictions, in all windows at once.

    When x enters a window and `old` leaves it, its mean moves from m to m', and its co-moments by
    (x − m)(x − m')ᵀ − (old − m)(old − m')ᵀ (Welford's update): one small matrix product a frame,
    instead of a pass over 8 s of history.
    """

    def __init__(self, models: int, rate: int) -> None:
        self._lengths = (WINDOWS_S * rate).tolist()
        self._places, self._signs, self._sizes = _timetable(rate)
        self._history = np.zeros((len(self._sizes), models))
        self._ones = np.ones(models)
        self._at_once = max(CACHED_CELLS // (len(WINDOWS_S) * models**2), 1)
        self.restart(self._history[:0])

    def restart(self, history: Floats) -> None:
        """Rebuilds the sums exactly, from (frames, models) of past predictions."""
        history = history[-self._lengths[-1] :].astype(float)
        self._frames = len(history)
        self._history[1 : 1 + len(history)] = history
        models = len(self._ones)
        self._sums: Floats = np.zeros((len(WINDOWS_S), models))
        self._comoments: Floats = np.zeros((len(WINDOWS_S), models, models))
        for window, length in enumerate(self._lengths if len(history) else ()):
            rows = history[-length:]
            self._sums[window] = rows.sum(axis=0)
            centred = rows - self._sums[window] / len(rows)
            self._comoments[window] = centred.T @ centred

    def make_room(self) -> int:
        """How many frames the next `push` may bring."""
        if self._frames == len(self._history) - 1:
            self.restart(self._history)
        return min(len(self._history) - 1 - self._frames, self._at_once)

    def push(self, predictions: Floats) -> Floats:
        """(frames, windows, models): each model's mean CCC with the other models."""
        new = slice(self._frames + 1, self._frames + 1 + len(predictions))
        self._frames += len(predictions)
        self._history[new] = predictions
        moving = self._history.take(self._places[new], axis=0)  # (frames, windows, 2, models)
        sums = np.concatenate([self._sums[None], moving[:, :, 0] - moving[:, :, 1]])
        self._sums = _accumulate(sums[1:], self._sums)
        means = (sums / self._sizes[new.start - 1 : new.stop])[:, :, None]
        comoments = ((moving - means[:-1]) * self._signs[new]).mT @ (moving - means[1:])
        self._comoments = _accumulate(comoments, self._comoments)
        return self._concordances(means[1:, :, 0], comoments, self._sizes[new])

    def latest(self, frames: int, ago: int) -> Floats:
        stop = self._frames + 1 - ago
        return self._history[max(stop - frames, 1) : stop]

    def _concordances(self, means: Floats, comoments: Floats, sizes: Floats) -> Floats:
        # n (var_i + var_j + (m_i − m_j)²) / 2 = h_i / 2 + h_j / 2 − n m_i m_j is of rank 3.
        left, right = np.empty((3, *means.shape)), np.empty((3, *means.shape))
        np.subtract(means, means[..., :1], out=left[2])  # small, so that the terms do not cancel
        np.multiply(left[2], -sizes, out=right[2])
        variations = comoments.diagonal(axis1=2, axis2=3)
        left[0] = right[1] = variations - left[2] * right[2] + sizes * (EPSILON / 2)
        left[1] = right[0] = 0.5
        pairs = left.transpose(1, 2, 3, 0) @ right.transpose(1, 2, 0, 3)
        np.divide(comoments, pairs, out=pairs)
        totals: Floats = pairs @ self._ones - pairs.diagonal(axis1=2, axis2=3)
        return totals / max(len(self._ones) - 1, 1)


def _accumulate(steps: Floats, total: Floats) -> Floats:
    """Turns `steps` into the totals after each, and returns the last. `cumsum` is far slower."""
    for index in range(len(steps)):
        step = steps[index]
        step += total
        total = step
    return total


class Consensus:
    """One dimension's consensus, for models that predict `rate` times a second."""

    def __init__(self, models: int, rule: ConsensusSettings, rate: int = FRAME_RATE) -> None:
        self._windows = RunningWindows(models, rate)
        self._models = models
        self._fit_frames = rate if rule.extrapolate else 1
        # Candidate thresholds, by how many models they leave out: all of them vote only as a
        # last resort. The paper's objective for each is a linear map of the sorted scores.
        fewest = max(math.ceil(rule.quorum * models - TIE), 1)
        left_out = np.arange(models - fewest + 1)
        votes = np.arange(models)[:, None] >= left_out
        voters_mean = votes / (models - left_out)
        objective = voters_mean - ~votes / np.maximum(left_out, 1)
        gaps = np.diff(np.eye(models), axis=1, prepend=0)[:, : len(left_out)]
        objective[:, 0] = gaps[:, 0] = 0
        self._maps = np.hstack([objective, gaps, voters_mean])

    def restart(self, history: Floats) -> None:
        """Forgets everything but `history`, (frames, models), which may be empty."""
        self._windows.restart(history)

    def update(self, predictions: Floats) -> list[Verdict]:
        """For each new frame of (frames, models)."""
        verdicts: list[Verdict] = []
        while len(rest := predictions[len(verdicts) :]):
            scores = self._windows.push(rest[: self._windows.make_room()])  # steps 1 and 2
            verdicts += self._vote(scores if self._models > 1 else np.ones_like(scores))
        return verdicts

    def _vote(self, scores: Floats) -> Iterator[Verdict]:
        ranked = np.sort(scores)
        # Step 3: the threshold that most raises the voters' mean score above that of the rest.
        mapped = ranked @ self._maps
        count = mapped.shape[2] // 3
        objective = mapped[..., :count] * (mapped[..., count : 2 * count] > TIE)
        left_out = (objective >= objective.max(axis=2, keepdims=True) - TIE / 1000).argmax(axis=2)
        agreements = mapped[..., 2 * count :].tolist()
        for frame, choices in enumerate(left_out.tolist()):
            # Step 4: the window whose voters agree best.
            agreement = [
                row[choice] for row, choice in zip(agreements[frame], choices, strict=True)
            ]
            window, good_enough = 0, max(agreement) - TIE
            while agreement[window] < good_enough:
                window += 1
            voters = scores[frame, window] >= ranked[frame, window, choices[window]]
            voting, value = self._models - choices[window], None
            if agreement[window] > -TIE:  # step 5
                recent = self._windows.latest(self._fit_frames, ago=len(scores) - 1 - frame)
                value = float(_EXTRAPOLATION[len(recent)].dot(recent).dot(voters)) / voting
            yield Verdict(value, agreement[window], WINDOWS_S.item(window), voters, voting)
