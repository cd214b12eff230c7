"""The short memory of the voice: exponentially weighted statistics of the LLDs.

Each LLD gives a mean, a standard deviation and a mean absolute delta. A row counts in proportion
to its amplitude, so the vowels outweigh the noise and the echo between them, and pitch counts in
voiced rows only. No statistic depends on the microphone's gain or on earlier speakers.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamer.features.frontend import Extractor, Frame
from streamer.features.llds import F0, PITCH_BOUND, RASTA, RMS
from streamer.features.smile import HOPS, LLDS
from streamer.units import FRAME_S, Floats

# Other constants, and a dozen further statistics, gain under 0.01 of r. A level term that adapts to
# the speaker loses on corpora whose clips are levelled.
TIME_CONSTANT_S = 1.2
DECAY = math.exp(-FRAME_S / TIME_CONSTANT_S)
MAX_GLIDE = 0.05  # of log F0 in 10 ms: a larger step is an octave error
VOICING_STEP = 5.0  # of log F0: only the start or end of voicing is so large
# Stand-ins for the PITCH_BOUND columns while nothing is voiced, as in a whisper: mean, SD, |delta|.
TYPICAL_PITCH = np.array(
    [[5.3, 0.2, 0.01], [-3.7, 0.8, 0.6], [-3.8, 0.8, 0.5], [-2.0, 0.8, 0.7], [8.6, 4.3, 3.1]]
)

# The sums are a table. Its rows are ways to weight an LLD row, its columns the terms summed.
_LOUD, _LOUD_VOICED, _LOUD_SUSTAINED, _SUSTAINED, _EVEN = range(5)
_VALUE, _DELTA, _SQUARE = (np.arange(LLDS) + block * LLDS for block in range(3))
_ONE, _GLIDE, _GLIDE_SIZE, _VOICED, _ONSET = range(3 * LLDS, 3 * LLDS + 5)
_TERMS = _ONSET + 1
_DECISIVE = np.array([F0, RMS, LLDS + F0])  # the columns that the weights follow

_is_pitch = np.isin(np.arange(LLDS), PITCH_BOUND)
_VALUE_WEIGHTS = np.where(_is_pitch, _LOUD_VOICED, _LOUD)
_DELTA[F0] = _GLIDE_SIZE
_CELLS: list[tuple[Any, Any]] = [  # (weighting, term) of each running mean
    *zip(_VALUE_WEIGHTS, _SQUARE, strict=True),
    *zip(_VALUE_WEIGHTS, _VALUE, strict=True),
    *zip(np.where(_is_pitch, _LOUD_SUSTAINED, _LOUD), _DELTA, strict=True),
    *((_SUSTAINED, _GLIDE), (_SUSTAINED, _GLIDE_SIZE), (_EVEN, _VOICED), (_EVEN, _ONSET)),
    (_EVEN, RMS),
]
_NUMERATORS = np.array([weighting * _TERMS + term for weighting, term in _CELLS])
_DENOMINATORS = np.array([weighting * _TERMS + _ONE for weighting, _ in _CELLS])
# Left out: the RASTA means, which mostly tell how quiet the room is, and the plain mean level.
_KEPT = np.delete(np.arange(len(_CELLS) - 1), LLDS + np.array(RASTA))

_START = np.zeros((_EVEN + 1, _TERMS))
_START[:, _ONE] = 1
_START[:, _VALUE[PITCH_BOUND]] = TYPICAL_PITCH[:, 0]
_START[:, _SQUARE[PITCH_BOUND]] = TYPICAL_PITCH[:, 0] ** 2 + TYPICAL_PITCH[:, 1] ** 2
_START[:, _DELTA[PITCH_BOUND]] = TYPICAL_PITCH[:, 2]
_START *= 1e-9  # far less than one row of the quietest speech


class VoiceStatistics(Extractor):
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._sums: Floats = np.zeros_like(_START)

    def push(self, frames: Sequence[Frame]) -> list[Floats | None]:
        llds = np.array([frame.llds for frame in frames], float)
        cells: list[float] = []  # for each row: its weights, and its terms from _ONE on
        for log_f0, log_rms, step in llds.take(_DECISIVE, axis=2).reshape(-1, 3).tolist():
            amplitude = math.exp(log_rms)
            glide = MAX_GLIDE if step > MAX_GLIDE else -MAX_GLIDE if step < -MAX_GLIDE else step
            voiced = 1.0 if log_f0 > 0 else 0.0
            sustained = voiced if step < VOICING_STEP else 0.0
            cells += amplitude, amplitude * voiced, amplitude * sustained, sustained, 1.0
            cells += 1.0, glide, abs(glide), voiced, voiced - sustained
        table = np.array(cells).reshape(len(frames), HOPS, -1)
        weights, extras = table[..., : _EVEN + 1], table[..., _EVEN + 1 :]
        values, deltas = llds[..., :LLDS], llds[..., LLDS:]
        terms = np.concatenate([values, np.abs(deltas), values * values, extras], axis=2)
        sums = weights.mT @ terms
        for index in range(len(frames)):
            own = sums[index]
            own += self._sums * DECAY
            self._sums = own

        sums = (sums + _START).reshape(len(frames), -1)
        means = sums.take(_NUMERATORS, axis=1) / sums.take(_DENOMINATORS, axis=1)
        squares, plain = means[:, :LLDS], means[:, LLDS : 2 * LLDS]
        np.sqrt(np.abs(squares - plain * plain), out=squares)
        plain[:, RMS] -= means[:, -1]  # the level becomes how far the loud rows stand out
        features = means.take(_KEPT, axis=1).astype(np.float32)
        return [features[index] for index in range(len(frames))]
