"""The short memory of the voice: running statistics of the LLDs."""

import math

import numpy as np

from streamer.features.llds import F0, PITCH_BOUND, RMS
from streamer.features.smile import LLDS
from streamer.units import FRAME_S, Floats

TIME_CONSTANT_S = 1.5
DECAY = math.exp(-FRAME_S / TIME_CONSTANT_S)


class VoiceStatistics:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._sums = np.zeros((3, 2 * LLDS))

    def update(self, llds: Floats) -> Floats:
        weights = np.ones(llds.shape)
        weights[:, PITCH_BOUND] = llds[:, F0 : F0 + 1] > 0
        weights[:, LLDS:][:, PITCH_BOUND] = (llds[:, F0 : F0 + 1] > 0) & (llds[:, LLDS:][:, :1] < 5)
        self._sums *= DECAY
        self._sums += np.array([weights, weights * llds, weights * llds * llds]).sum(axis=1)
        mean, square = self._sums[1:] / (self._sums[0] + 1e-9)
        deviation = np.sqrt(np.abs(square - mean * mean))
        mean[RMS] = 0
        return np.concatenate([mean[:LLDS], deviation]).astype(np.float32)
