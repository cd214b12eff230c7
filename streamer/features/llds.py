"""From openSMILE's raw rows to 65 LLDs that ignore the microphone's gain, and their deltas."""

import numpy as np

from streamer.features.smile import LLDS, SmileStream
from streamer.units import Floats, Samples

# Columns, in the order of the sink in config/opensmile.conf.
F0, RMS = 0, 8
RASTA = [7, *range(10, 36)]  # the RASTA-filtered auditory spectrum, and its sum
PITCH_BOUND = [0, 2, 3, 4, 5]  # F0, two jitters, shimmer and HNR mean nothing without a pitch
# The power of the gain by which a column grows: loudness, two bands, flux, slope, harmonicity.
_GAIN_POWERS = np.zeros(LLDS, np.float32)
_GAIN_POWERS[[6, 36, 37, 42, 48, 50]] = 0.66, 2, 2, 1, 2, 2
# Skewed, positive columns are taken as log(x + floor). The others have no floor.
_FLOORS = np.zeros(LLDS, np.float32)
_FLOORS[[F0, RMS]] = 1e-6
_FLOORS[[2, 3, 4, 6, *RASTA, 36, 37, 42, 47, 49, 50]] = 0.01
_FLOORS[[38, 39, 40, 41, 43, 45]] = 30
_RMS_FLOOR = _FLOORS[RMS : RMS + 1]
_LOGGED = _FLOORS > 0


class LldStream:
    """Remembers one row, since a delta is the step from the row before."""

    def __init__(self, smile: SmileStream | None = None) -> None:
        self._smile = smile or SmileStream()
        self._previous: Floats = np.zeros((1, LLDS), np.float32)

    def __call__(self, audio: Samples) -> Floats:
        """From (frames, FRAME_SAMPLES) to (frames * HOPS, 2 * LLDS).

        Only the RMS column still carries the gain.
        """
        raw = self._smile.process(audio)
        rows = raw / (raw[:, RMS : RMS + 1] + _RMS_FLOOR) ** _GAIN_POWERS + _FLOORS
        np.log(rows, out=rows, where=_LOGGED)
        series = np.concatenate([self._previous, rows])
        self._previous = series[-1:]
        return np.concatenate([rows, rows - series[:-1]], axis=1)

    def close(self) -> None:
        self._smile.close()
