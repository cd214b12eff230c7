"""When did a sample reach the microphone?"""

import math
from collections import deque

WINDOW_BLOCKS = 16
LOSS_S = 0.03


class SampleClock:
    """Maps a stream's own seconds onto the monotonic clock.

    Each recent block gives an estimate of when the stream began. A driver's own dates err both
    ways, so their median counts. Without them we have only arrivals, which can be late but never
    early, so the earliest counts. As the window slides, it follows a sound card that runs fast or
    slow. When the estimate jumps ahead, the audio in between never came.
    """

    def __init__(self) -> None:
        self._origins: deque[float] = deque(maxlen=WINDOW_BLOCKS)
        self.origin = math.inf  # the monotonic time of the stream's first sample

    def observe(self, stream_s: float, t_mono: float, dated: bool, overflowed: bool) -> float:
        """Notes that the stream's second `stream_s` was seen at `t_mono`. Returns seconds lost."""
        if overflowed:
            self._origins.clear()
        self._origins.append(t_mono - stream_s)
        previous = self.origin
        self.origin = sorted(self._origins)[(len(self._origins) - 1) // 2 if dated else 0]
        return self.origin - previous if self.origin - previous > LOSS_S else 0.0
