"""A hundred hours of speech through the daemon's own parts, at full speed.

openSMILE hears only speech, and crashes after 93.2 hours of it. So conversation fills the first
5% and the last 1% of the run, and the rest is one stretch on which the gate never closes.
The conversation goes a frame at a time, as it does live. The stretch goes in blocks, as a file
does, which gives the same values in half the time.
"""

import argparse
import gc
import os
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from itertools import chain, cycle, islice

import msgspec
import numpy as np

from benchmarks import add_corpora_option
from benchmarks.footprint import Footprint
from models.corpora import by_speaker, in_runs, joined, read_corpus
from streamer.audio.file import in_blocks, read_samples
from streamer.blocks import BLOCK_FRAMES
from streamer.features.frontend import Frame, FrontEnd
from streamer.features.ring import Ring
from streamer.live.control import Controller
from streamer.live.worker import Worker
from streamer.messages import Message, Reading
from streamer.outputs.monitor import Monitor
from streamer.outputs.zeromq import Publisher
from streamer.settings import Settings, load_settings
from streamer.store.state import current_pool
from streamer.units import FRAME_S, FRAME_SAMPLES, SAMPLE_RATE, Floats, Samples, frames_in

HOUR_FRAMES = frames_in(3600)
MAX_GROWTH_MB = 5
MAX_DIFFERENCE = 0.001


class Soak:
    """The daemon's path from audio to outputs, without its clock."""

    def __init__(self, settings: Settings, stack: ExitStack) -> None:
        self._front_end = stack.enter_context(FrontEnd(settings.speech))
        self._ring = Ring()
        self.worker = Worker(current_pool(settings), settings, "file")
        controller = stack.enter_context(closing(Controller(self.worker, settings)))
        for output in (Publisher(settings), Monitor(controller.handle, settings)):
            self.worker.outputs.append(stack.enter_context(closing(output)))
        self.worker.outputs.append(self)
        stack.callback(self.worker.close)
        self.frames = self.speech = self.unbroken = self.longest = self.out_of_range = 0
        self.hourly_mb: list[float] = []
        self._kept: list[Reading] | None = None
        self._began = time.perf_counter()

    def push(self, blocks: Iterable[Samples]) -> None:
        for block in blocks:
            for frame in self._front_end.process(block, self.frames):
                self._ring.put(frame, self._began + frame.seq * FRAME_S)
                self.worker.process(*self._ring.take())
                self._count(frame)

    def rush(self, blocks: Iterator[Samples], until: float) -> None:
        with ThreadPoolExecutor(1) as capture:
            coming = capture.submit(self._front_end.process, next(blocks), self.frames)
            while coming:
                frames, coming = coming.result(), None
                if (seq := self.frames + len(frames)) < until:
                    coming = capture.submit(self._front_end.process, next(blocks), seq)
                estimates = self.worker._pipeline.steps((frame, None) for frame in frames)
                for frame, estimate in zip(frames, estimates, strict=True):
                    self.worker._publish(estimate, self._began + frame.seq * FRAME_S)
                    self._count(frame)

    def probe(self, clip: Samples) -> Floats:
        """The clip's values for a new speaker. A lead-in gives the gate the same past each time."""
        self.push(chain(silence(4), in_blocks(clip), silence(4)))
        self.worker.new_speaker("requested")
        self._kept = kept = []
        self.push(in_blocks(clip))
        self._kept = None
        return np.array([(reading.arousal, reading.valence) for reading in kept], float)

    def send(self, message: Message) -> None:
        if isinstance(message, Reading):
            for value in (message.arousal, message.valence):
                self.out_of_range += value is not None and not -1 <= value <= 1
            if self._kept is not None:
                self._kept.append(message)

    def close(self) -> None:
        pass

    def _count(self, frame: Frame) -> None:
        self.frames += 1
        self.speech += frame.llds is not None
        self.unbroken = 0 if frame.llds is None else self.unbroken + 1
        self.longest = max(self.longest, self.unbroken)
        if self.frames % HOUR_FRAMES == 0:
            self._note_hour()

    def _note_hour(self) -> None:
        footprint = Footprint.of(os.getpid())
        self.hourly_mb.append(footprint.megabytes)
        print(
            f"hour {len(self.hourly_mb)}: {footprint}, CPU {time.process_time():.0f} s", flush=True
        )


def silence(seconds: float) -> Iterator[Samples]:
    return in_blocks(np.zeros(frames_in(seconds) * FRAME_SAMPLES, np.int16))


def conversation(soak: Soak, recordings: list[Samples]) -> Iterator[Samples]:
    """One speaker after another, with pauses that clear the short memory."""
    for recording in cycle(recordings):
        for number, block in enumerate(in_blocks(recording)):
            yield block
            if number % 10 == 9:
                yield from silence(4)
        soak.worker.new_speaker("requested")


def without_pauses(samples: Samples, settings: Settings) -> Samples:
    """Cuts out what a much stricter gate closes on, until the rest can loop with it open."""
    frames = samples.reshape(-1, FRAME_SAMPLES)
    strict = msgspec.structs.replace(settings.speech, threshold=0.98)
    while True:
        with FrontEnd(strict) as front_end:
            laps = [
                [each.llds is not None for each in front_end.process(frames, 0)] for _ in range(3)
            ]
        keep = np.all(laps[1:], axis=0)
        if keep.all():
            return frames.ravel()
        frames = frames[keep]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpora_option(parser)
    parser.add_argument("--hours", type=float, default=100)
    options = parser.parse_args()
    speakers = list(by_speaker(read_corpus(options.corpora / "emodb")).values())[:4]
    recordings = [joined(in_runs(clips)) for clips in speakers]
    clip = np.concatenate([read_samples(clip.path) for clip in speakers[0][:8]])

    with ExitStack() as stack:
        flags = {"network.bind": "tcp://127.0.0.1:*", "web.port": 0}
        flags["state_dir"] = stack.enter_context(tempfile.TemporaryDirectory())
        flags["triggers"] = [{"name": "aroused", "arousal": [0.2, 1.0]}]
        settings = load_settings(flags=flags)
        unbroken = without_pauses(recordings[1][: 60 * SAMPLE_RATE], settings)
        unbroken_blocks = list(in_blocks(unbroken, BLOCK_FRAMES))
        soak = Soak(settings, stack)
        gc.freeze()
        first = soak.probe(clip)
        frames = options.hours * HOUR_FRAMES
        talk = conversation(soak, recordings)
        while soak.frames < 0.05 * frames:
            soak.push(islice(talk, 1))
        talked = len(soak.hourly_mb)
        soak.rush(cycle(unbroken_blocks), 0.99 * frames)
        while soak.frames < frames:
            soak.push(islice(talk, 1))
        last = soak.probe(clip)

    # Blocks take memory that single frames do not, so each part counts from its own first hour.
    parts = soak.hourly_mb[:talked], soak.hourly_mb[talked:]
    growth_mb = sum(max(part) - part[0] for part in parts if part)
    same_gaps = np.array_equal(np.isnan(first), np.isnan(last))
    difference = np.nanmax(np.abs(first - last))
    print(f"audio: {soak.frames / HOUR_FRAMES:.1f} h, {soak.speech / soak.frames:.1%} of it speech")
    print(f"longest stretch with the gate open: {soak.longest / HOUR_FRAMES:.2f} h")
    print(f"memory growth: {growth_mb:.2f} MB")
    print(f"values that were NaN or beyond ±1: {soak.out_of_range}")
    print(
        f"the clip at the end against the start: {np.isfinite(first).sum()} values, "
        f"largest difference {difference:.4f}, {'the same' if same_gaps else 'different'} gaps"
    )
    passed = growth_mb < MAX_GROWTH_MB and same_gaps and difference <= MAX_DIFFERENCE
    passed = passed and not soak.out_of_range and soak.longest > 0.935 * options.hours * HOUR_FRAMES
    sys.exit(0 if passed else "FAILED")


if __name__ == "__main__":
    main()
