"""The speech gate: Silero's detector, with hysteresis."""

from collections.abc import Sequence

import numpy as np

from streamer.audio.silero import CHUNK_SAMPLES, Detector, describe
from streamer.units import Samples, frames_in

CONFIRM_FRAMES = 2  # a click or a bark often fools the detector for one frame
HANGOVER_FRAMES = 2
# The detector misses quiet speech, and takes loud noise for speech. So it hears everything with
# the recent peak brought to one level.
TARGET_DB = -20.0
MOST_GAIN_DB = 30.0
PEAK_FALL_DB = 0.07  # a frame
# After a while without speech, its recurrent state can settle where no speech wakes it.
RESET_FRAMES = frames_in(2)
RESET_BELOW = 0.1  # never while speech may be starting


class SpeechGate:
    """Opens at `threshold`, and closes shortly after the probability falls below half of it.

    A frame that cannot open or close the gate, whatever it holds, waits for one that can. The
    detector then hears two or three at once, which costs far less on cold caches.
    """

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._detector = Detector()
        self.forget_level()
        self._chunks: list[Samples] = []  # those that wait
        self._gains: list[float] = []
        self._likely_frames = 0
        self._open_frames_left = 0
        self._closed_frames = 0

    def forget_level(self) -> None:
        self._peak_db = TARGET_DB - MOST_GAIN_DB

    def hear(self, frames: Sequence[Samples], levels_db: Sequence[float]) -> list[bool]:
        """Whether each frame is speech."""
        for frame, level_db in zip(frames, levels_db, strict=True):
            self._peak_db = max(level_db, self._peak_db - PEAK_FALL_DB, TARGET_DB - MOST_GAIN_DB)
            self._gains.append(10 ** ((TARGET_DB - self._peak_db) / 20) / 32768)
            # One chunk a frame: its newest 32 ms. Feeding every sample was no more accurate.
            self._chunks.append(frame[-CHUNK_SAMPLES:])
        if len(self._chunks) < (self._open_frames_left or CONFIRM_FRAMES - self._likely_frames):
            return [self._open_frames_left > 0] * len(frames)
        chunks = np.array(self._chunks, np.float32)
        chunks *= np.array(self._gains, np.float32)[:, None]
        self._chunks, self._gains = [], []
        decisions = [self._step(self._detector.probability(each)) for each in describe(chunks)]
        return decisions[-len(frames) :]

    def _step(self, probability: float) -> bool:
        self._likely_frames = self._likely_frames + 1 if probability >= self._threshold else 0
        continues = self._open_frames_left > 0 and probability >= self._threshold / 2
        if continues or self._likely_frames >= CONFIRM_FRAMES:
            self._open_frames_left = 1 + HANGOVER_FRAMES
        elif self._open_frames_left:
            self._open_frames_left -= 1

        self._closed_frames = 0 if self._open_frames_left else self._closed_frames + 1
        if self._closed_frames >= RESET_FRAMES and probability < RESET_BELOW:
            self._detector = Detector()
            self._closed_frames = 0
        return self._open_frames_left > 0
