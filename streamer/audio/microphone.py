"""A microphone that may be absent, unplugged or frozen, as one unbroken series of frames."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from streamer.audio.clock import SampleClock
from streamer.audio.convert import Converter
from streamer.audio.devices import find_device, portaudio
from streamer.audio.source import Block
from streamer.errors import UserError
from streamer.settings import InputSettings
from streamer.units import FRAME_RATE, FRAME_S, SAMPLE_RATE

log = logging.getLogger(__name__)

STALL_S = 0.5  # without a block for this long, the microphone is lost
RETRY_S = 1.0
BACKLOG_BLOCKS = FRAME_RATE


class Capture:
    """One open PortAudio stream. Its callback only queues, and the queue is bounded."""

    def __init__(self, settings: InputSettings) -> None:
        sounddevice = portaudio()
        device = find_device(settings.device)
        if settings.channel > device.channels:
            raise UserError(f'"{device.name}" has no channel {settings.channel}.')
        self.name = device.name
        # A sound server offers dozens of channels, and mixes them down itself.
        self._channels = settings.channel or (device.channels if device.channels <= 8 else 1)
        if settings.channel:
            self._channels = min(max(settings.channel, 2), device.channels)
        try:  # 16 kHz first: our own resampler adds delay
            sounddevice.check_input_settings(device.number, self._channels, samplerate=SAMPLE_RATE)
            self.rate = SAMPLE_RATE
        except sounddevice.PortAudioError:
            self.rate = round(device.rate)
        self._converter = Converter(self.rate, settings.channel)
        self._clock = SampleClock()
        self._queue: SimpleQueue[tuple[bytes, float, bool]] = SimpleQueue()
        self._dropped = False
        self._samples_in = self._frames_out = 0
        self._stream = sounddevice.RawInputStream(
            self.rate,
            self.rate // FRAME_RATE,
            device.number,
            self._channels,
            "float32",
            latency="low",
            callback=self._receive,
        )
        self._stream.start()

    def read(self) -> tuple[int, float, Any]:
        """Frames lost just before, the capture time, and the audio. Raises Empty on a stall."""
        data, t_mono, overflowed = self._queue.get(timeout=STALL_S)
        block = np.frombuffer(data, np.float32).reshape(-1, self._channels)
        lost_s = self._clock.observe(self._samples_in / self.rate, t_mono, overflowed)
        self._samples_in += len(block)
        audio = self._converter.push(block)
        t_mono = self._clock.origin + self._frames_out * FRAME_S
        self._frames_out += len(audio)
        return round(lost_s * FRAME_RATE), t_mono, audio

    def close(self) -> None:
        self._stream.close()

    def _receive(self, data: Any, samples: int, times: Any, status: Any) -> None:
        if self._queue.qsize() >= BACKLOG_BLOCKS:
            self._dropped = True
            return
        # Some drivers leave their times at zero.
        age = max(times.currentTime - times.inputBufferAdcTime, samples / self.rate)
        age = age if times.inputBufferAdcTime else samples / self.rate
        self._queue.put(
            (bytes(data), time.monotonic() - age, self._dropped or status.input_overflow)
        )
        self._dropped = False


class Microphone:
    """A Source. `on_event` gets "input_lost" and "input_opened", with their details."""

    def __init__(self, settings: InputSettings, on_event: Callable[..., object]) -> None:
        portaudio()
        self._settings = settings
        self._on_event = on_event
        self._device: str | None = None
        self._problem: str | None = None
        self._opened: SimpleQueue[Capture] = SimpleQueue()

    def blocks(self, stop: threading.Event) -> Iterator[Block]:
        seq, t_next = 0, time.monotonic()
        capture = None
        while not stop.is_set():
            # PortAudio can hang while opening or closing, so neither happens on this thread.
            threading.Thread(target=self._reopen, args=(capture, stop), daemon=True).start()
            capture = None
            while capture is None and not stop.is_set():
                try:
                    capture = self._opened.get(timeout=max(t_next + FRAME_S - time.monotonic(), 0))
                except Empty:
                    yield Block(seq, t_next, None)
                    seq, t_next = seq + 1, t_next + FRAME_S
            while capture and not stop.is_set():
                try:
                    lost, t_mono, audio = capture.read()
                except Empty:
                    self._complain(f'"{capture.name}" stopped delivering sound.')
                    break
                if self._problem or not self._device:
                    self._device, self._problem = capture.name, None
                    log.info('Listening to "%s" at %d Hz.', capture.name, capture.rate)
                    self._on_event("input_opened", device=capture.name, rate=capture.rate)
                t_mono = max(t_mono, t_next - FRAME_S + 0.001)
                yield Block(seq + lost, t_mono, audio)
                seq, t_next = seq + lost + len(audio), t_mono + len(audio) * FRAME_S

    def report(self) -> dict[str, Any]:
        return {"device": self._device, "problem": self._problem}

    def _reopen(self, old: Capture | None, stop: threading.Event) -> None:
        sounddevice = portaudio()
        if old:
            old.close()
        stale = old is not None
        while not stop.is_set():
            try:
                if stale:  # PortAudio lists devices only when it starts
                    sounddevice._terminate()
                    sounddevice._initialize()
                self._opened.put(Capture(self._settings))
                return
            except (UserError, sounddevice.PortAudioError) as error:
                self._complain(str(error))
            stale = True
            stop.wait(RETRY_S)

    def _complain(self, problem: str) -> None:
        if problem != self._problem:
            self._problem = problem
            log.warning(
                "%s Waiting for one. `affect-streamer devices` lists them, "
                "and `affect-streamer demo` needs none.",
                problem,
            )
            self._on_event("input_lost", problem=problem)
