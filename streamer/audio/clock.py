"""When did a sample reach the microphone?"""

import math
from collections import deque

WINDOW_BLOCKS = 16
LOSS_S = 0.03


class SampleClock:
    """Maps a stream's own seconds onto the monotonic clock.

    A block can be noticed late but never early, so the earliest of the recent blocks tells when
    the stream began. As that window slides, it follows a sound card that runs fast or slow. When
    even the earliest is late, the audio in between never came.
    """

    def __init__(self) -> None:
        self._origins: deque[float] = deque(maxlen=WINDOW_BLOCKS)
        self.origin = math.inf  # the monotonic time of the stream's first sample

    def observe(self, stream_s: float, t_mono: float, overflowed: bool = False) -> float:
        """Notes that the stream's second `stream_s` was seen at `t_mono`. Returns seconds lost."""
        if overflowed:
            self._origins.clear()
        self._origins.append(t_mono - stream_s)
        previous, self.origin = self.origin, min(self._origins)
        return self.origin - previous if self.origin - previous > LOSS_S else 0.0
