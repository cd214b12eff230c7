"""The ring buffer between the capture thread and the worker."""

import threading

import numpy as np

from streamer.features.frontend import Frame
from streamer.features.smile import HOPS, LLDS
from streamer.units import FRAME_RATE, FRAME_SAMPLES


class Ring:
    """Preallocated, for one writer and one reader.

    When it is full the whole backlog is dropped, so that the reader is at once up to date and
    sees the loss in `seq`. A `patient` ring makes the writer wait instead, as a file can.
    """

    def __init__(self, patient: bool = False, capacity: int = FRAME_RATE) -> None:
        self._patient = patient
        self._capacity = capacity
        self._llds = np.zeros((capacity, HOPS, 2 * LLDS), np.float32)
        self._audio = np.zeros((capacity, FRAME_SAMPLES), np.int16)
        self._headers: list[tuple[int, float | None, bool, bool, float]]
        self._headers = [(0, None, False, False, 0.0)] * capacity
        self._written = self._read = 0
        self._closed = False
        self._changed = threading.Condition(threading.Lock())

    def put(self, frame: Frame, t_mono: float) -> None:
        with self._changed:
            while self._written - self._read == self._capacity:
                if self._patient and not self._closed:
                    self._changed.wait()
                else:
                    self._read = self._written
            slot = self._written % self._capacity
            if frame.llds is not None and frame.audio is not None:
                self._llds[slot], self._audio[slot] = frame.llds, frame.audio
            self._headers[slot] = (*frame[:3], frame.llds is not None, t_mono)
            self._written += 1
            self._changed.notify()

    def take(self) -> tuple[Frame, float] | None:
        """Waits for the oldest frame and its capture time. None once closed and empty."""
        with self._changed:
            while self._read == self._written:
                if self._closed:
                    return None
                self._changed.wait()
            slot = self._read % self._capacity
            self._read += 1
            self._changed.notify()
            seq, level_db, clipped, speech, t_mono = self._headers[slot]
            arrays = (self._audio[slot].copy(), self._llds[slot].copy()) if speech else (None, None)
            return Frame(seq, level_db, clipped, *arrays), t_mono

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()
