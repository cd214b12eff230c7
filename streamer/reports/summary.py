"""The one summary of a stretch of speech. client.py has a copy, which a test holds equal."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamer.messages import SPEAKING, Estimate
from streamer.units import FRAME_RATE, Bools, Floats

HEAVY_CLIPPING = 0.1  # the share of clipped speech frames that is worth a warning
VALUES = ("arousal", "valence", "arousal_change", "valence_change")


class SpeechFigures(NamedTuple):
    """Rounded to four decimals. A figure is None if there is nothing to take it from."""

    speech_s: float
    arousal_mean: float | None
    arousal_sd: float | None  # with n - 1
    arousal_coverage: float | None  # the share of speech frames that have a value
    valence_mean: float | None
    valence_sd: float | None
    valence_coverage: float | None
    arousal_change: float | None  # the mean change from the baseline
    valence_change: float | None
    clipped_share: float | None  # of speech frames


class Speech(NamedTuple):
    """Frames that count as speech, as columns, with NaN for a missing value."""

    time: Floats
    arousal: Floats
    valence: Floats
    arousal_change: Floats
    valence_change: Floats
    clipped: Bools

    @property
    def seconds(self) -> float:
        return len(self.time) / FRAME_RATE

    def between(self, start: float, end: float) -> "Speech":
        first, stop = self.time.searchsorted((start, end))
        return Speech._make(column[first:stop] for column in self)


@dataclass(slots=True)
class _Moments:
    """Plain sums are exact enough: values lie within ±2, and a month has 65 million frames."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0

    def add(self, value: float | None) -> None:
        if value is not None:
            self.count += 1
            self.total += value
            self.squares += value * value

    def extend(self, values: Floats) -> None:
        # Values have four decimals, so this undoes their storage in 32 bits.
        given = values[~np.isnan(values)].astype(float).round(4)
        self.count += len(given)
        self.total += float(given.sum())
        self.squares += float(given @ given)

    @property
    def mean(self) -> float | None:
        return _ratio(self.total, self.count)

    @property
    def sd(self) -> float | None:
        if self.count < 2:
            return None
        variance = (self.squares - self.total**2 / self.count) / (self.count - 1)
        return round(math.sqrt(max(variance, 0)), 4)


class SpeechSummary:
    """Takes any estimates or readings, and counts the speech among them, in constant memory."""

    def __init__(self) -> None:
        self._frames = self._clipped = 0
        self._moments = [_Moments() for _ in VALUES]

    def add(self, estimate: Estimate) -> None:
        if is_speech(estimate):
            self._frames += 1
            self._clipped += estimate.clipped
            arousal, valence, arousal_change, valence_change = self._moments
            arousal.add(estimate.arousal)
            valence.add(estimate.valence)
            arousal_change.add(estimate.arousal_change)
            valence_change.add(estimate.valence_change)

    def extend(self, speech: Speech) -> Self:
        self._frames += len(speech.time)
        self._clipped += int(speech.clipped.sum())
        for name, moments in zip(VALUES, self._moments, strict=True):
            moments.extend(getattr(speech, name))
        return self

    def copy(self) -> "SpeechSummary":
        twin = SpeechSummary()
        twin._frames, twin._clipped = self._frames, self._clipped
        twin._moments = [_Moments(each.count, each.total, each.squares) for each in self._moments]
        return twin

    def figures(self) -> SpeechFigures:
        arousal, valence, arousal_change, valence_change = self._moments
        return SpeechFigures(
            speech_s=self._frames / FRAME_RATE,
            arousal_mean=arousal.mean,
            arousal_sd=arousal.sd,
            arousal_coverage=_ratio(arousal.count, self._frames),
            valence_mean=valence.mean,
            valence_sd=valence.sd,
            valence_coverage=_ratio(valence.count, self._frames),
            arousal_change=arousal_change.mean,
            valence_change=valence_change.mean,
            clipped_share=_ratio(self._clipped, self._frames),
        )


def is_speech(estimate: Estimate) -> bool:
    return estimate.state in SPEAKING and not estimate.held


def _ratio(part: float, whole: int) -> float | None:
    return round(part / whole, 4) if whole else None
