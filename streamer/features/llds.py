"""From openSMILE's raw rows to 65 LLDs that ignore the microphone's gain, and their deltas."""

import numpy as np

from streamer.features.smile import LLDS
from streamer.units import Floats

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
_LOGGED = _FLOORS > 0


class LldRows:
    """Remembers one row, since a delta is the step from the row before."""

    def __init__(self) -> None:
        self._previous = np.zeros((1, LLDS), np.float32)

    def from_raw(self, raw: Floats) -> Floats:
        """From (rows, LLDS) to (rows, 2 * LLDS). Only the RMS column still carries the gain."""
        rows = raw / (raw[:, RMS : RMS + 1] + _FLOORS[RMS]) ** _GAIN_POWERS + _FLOORS
        np.log(rows, out=rows, where=_LOGGED)
        deltas = rows - np.concatenate([self._previous, rows[:-1]])
        self._previous = rows[-1:]
        return np.concatenate([rows, deltas], axis=1)
