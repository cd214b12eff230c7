"""The timing that a closed-loop experiment relies on. docs/experiments.md has the results.

python -m benchmarks.experiment [timestamps] [drift] [client] [subscribers] [recording]
"""

import argparse
import ctypes
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import psutil
import zmq

from streamer.client import Client
from streamer.messages import Reading
from streamer.store.recording_messages import read_messages
from streamer.units import FRAME_S, SAMPLE_RATE
from tests.support.daemon import Daemon
from tests.support.microphone import VirtualMicrophone
from tests.support.speech import speech, write_wav

FAULTS = Path(__file__).parents[1] / "tests" / "support" / "faults"
DRIFT_S, REPEATS = 300, 8
PIECE = 64  # samples: the card hands over 4 ms at a time
BEEP_DB = -15.3  # the level of a frame that is full of the beep below
BEEP = np.rint(8000 * np.sin(np.arange(2400) * 2 * np.pi * 2000 / SAMPLE_RATE)).astype("<i2")


def report(title, values, unit="ms", scale=1000):
    low, median, high = np.percentile(np.array(values) * scale, [0, 50, 100])
    print(
        f"{title}: median {median:.3g} {unit}, from {low:.3g} to {high:.3g}, n={len(values)}",
        flush=True,
    )


def start(stack, folder, *arguments, **options):
    daemon = Daemon(folder, *arguments, **options)
    stack.callback(daemon.stop)
    return daemon


def start_on_speech(stack, folder, seconds):
    write_wav(folder / "speech.wav", speech(seconds))
    return start(stack, folder, "--input", folder / "speech.wav")


def beep(output, seconds):
    """Plays beeps at uneven intervals. Returns the Unix time at which each began."""
    onsets, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        output.play(np.zeros(random.randint(2000, 3000), "<i2"))
        onsets.append(time.time() + output.delay())
        output.play(BEEP)
    return onsets


class Player:
    """Plays into the virtual microphone, and asks PulseAudio when the next sample will sound."""

    def __init__(self, microphone):
        self._pulse = pulse = ctypes.CDLL("libpulse-simple.so.0")
        pulse.pa_simple_new.restype = ctypes.c_void_p
        pulse.pa_simple_get_latency.restype = ctypes.c_uint64
        server = microphone.environment["PULSE_SERVER"].encode()
        mono_s16le = (ctypes.c_uint32 * 3)(3, SAMPLE_RATE, 1)
        buffer_100_ms = (ctypes.c_int32 * 5)(-1, 3200, -1, -1, -1)
        stream = server, b"benchmark", 1, b"mic", b"beeps", mono_s16le, None, buffer_100_ms, None
        self._stream = ctypes.c_void_p(pulse.pa_simple_new(*stream))

    def play(self, samples):
        size = ctypes.c_size_t(samples.nbytes)
        self._pulse.pa_simple_write(self._stream, samples.tobytes(), size, None)

    def delay(self):
        return self._pulse.pa_simple_get_latency(self._stream, None) / 1e6

    def close(self):
        self._pulse.pa_simple_free(self._stream)


class SoundCard:
    """Takes the virtual microphone's place through a pipe, at a pace that we set."""

    def __init__(self, microphone):
        pipe = microphone.folder / "card"
        source = f"source_name=card file={pipe} rate={SAMPLE_RATE} channels=1 format=s16le"
        command = ["pactl", "load-module", "module-pipe-source", source]
        environment = os.environ | microphone.environment
        subprocess.run(command, env=environment, check=True, capture_output=True)
        (microphone.folder / ".asoundrc").write_text("pcm.!default { type pulse; device card }")
        self._pipe = pipe.open("wb", buffering=0)
        self.close = self._pipe.close
        self.rate = SAMPLE_RATE
        self.next_sample_at = None

    def play(self, samples):
        self.next_sample_at = self.next_sample_at or time.perf_counter()
        for piece in np.array_split(samples, len(samples) // PIECE):
            self.next_sample_at += len(piece) / self.rate
            time.sleep(max(self.delay(), 0))
            self._pipe.write(piece.tobytes())

    def delay(self):
        return self.next_sample_at - time.perf_counter()


@contextmanager
def timing(kind, stack, folder):
    """Yields the daemon, the output, and `beeps(phase, seconds)`. Then reports on each phase."""
    microphone = stack.enter_context(closing(VirtualMicrophone()))
    output = stack.enter_context(closing(kind(microphone)))
    daemon = start(stack, folder, environment=microphone.environment | {"PYTHONPATH": str(FAULTS)})
    phases = {}  # of each beep, by its onset

    def beeps(phase, seconds):
        phases.update(dict.fromkeys(beep(output, seconds), phase))

    beeps(None, 10)  # the daemon opens the device
    yield daemon, output, beeps
    end = time.time()
    beeps(None, 2)
    daemon.until(lambda reading: reading["t"] > end)

    errors = {phase: [] for phase in phases.values()}
    for before, reading in pairwise(daemon.received["affect"]):
        levels = [each["level_db"] for each in (before, reading)]
        if None in levels or reading["seq"] != before["seq"] + 1:
            continue  # the input may come back in the middle of a beep
        if levels[0] < -60 < levels[1]:
            # The frame's level tells how much of it the beep fills.
            heard = reading["t"] + FRAME_S * (1 - 10 ** ((levels[1] - BEEP_DB) / 10))
            played = min(phases, key=lambda onset: abs(onset - heard))
            errors[phases[played]].append(heard - played)
    for phase in filter(None, errors):
        report(f"error of t, {phase}", errors[phase])


def timestamps(stack, folder):
    with timing(Player, stack, folder) as (daemon, _, beeps):
        beeps("steady", 30)
        for _ in range(REPEATS):
            daemon.process.send_signal(signal.SIGUSR1)
            beeps("after PortAudio dropped a block", 3)
        for _ in range(REPEATS):
            daemon.process.send_signal(signal.SIGSTOP)
            beeps(None, 2)
            daemon.process.send_signal(signal.SIGCONT)
            beeps("after the daemon was stopped for 2 s", 3)


def drift(stack, folder):
    with timing(SoundCard, stack, folder) as (_, card, beeps):
        card.rate *= 1 + 100e-6
        beeps("with a card 100 ppm fast", DRIFT_S)
        for _ in range(REPEATS):
            card.next_sample_at += FRAME_S
            beeps("within 8 s of a block that the card lost without a word", 8)
            beeps("after those 8 s", 3)


def client(stack, folder):
    daemon = start_on_speech(stack, folder, 60)
    errors = []
    for _ in range(20):
        with Client(daemon.address, clock=lambda: time.perf_counter() - 1234.5, wait=30) as voice:
            errors.append(abs(voice.offset - 1234.5))
    report("error of the clock offset", errors)

    voice = stack.enter_context(Client(daemon.address, wait=30))
    for name, call in {"latest()": voice.latest, "marker()": lambda: voice.marker("x")}.items():
        costs = []
        for _ in range(600):
            time.sleep(1 / 60)  # as in a frame loop, with cold caches
            before = time.perf_counter()
            call()
            costs.append(time.perf_counter() - before)
        report(f"{name}, 99% under {np.percentile(costs, 99) * 1e6:.0f} µs", costs, "µs", 1e6)


def subscribers(stack, folder):
    daemon = start_on_speech(stack, folder, 180)
    daemon.subscriber.close(linger=0)
    context = stack.enter_context(zmq.Context())
    poller = zmq.Poller()

    def subscribe(**options):
        socket = stack.enter_context(context.socket(zmq.SUB))
        for name, value in options.items():
            setattr(socket, name, value)
        socket.subscribe("affect")
        socket.connect(daemon.address)
        return socket

    def measure(seconds):
        delays, end = [], time.perf_counter() + seconds
        while time.perf_counter() < end:
            for socket, _ in poller.poll(1000):
                reading = json.loads(socket.recv().removeprefix(b"affect "))
                delays.append(time.perf_counter() - reading["t_mono"])
        memory = psutil.Process(daemon.process.pid).memory_info().rss
        return np.array([*np.percentile(delays, [50, 95]) * 1000, memory / 1e6])

    poller.register(subscribe(), zmq.POLLIN)
    measure(15)
    alone = measure(30)
    subscribe(rcvhwm=1, rcvbuf=4096)  # never read
    for _ in range(48):
        poller.register(subscribe(), zmq.POLLIN)
    measure(80)  # by now every buffer on the way to the stalled one is full
    crowded = measure(30)
    for title, one, fifty in zip(("median ms", "p95 ms", "MB"), alone, crowded, strict=True):
        print(f"{title}: {one:.1f} with 1 subscriber, {fifty:.1f} with 50 ({fifty / one - 1:+.1%})")


def recording(stack, folder):
    lost = []
    for take in range(8):
        daemon = start_on_speech(stack, folder, 60)
        daemon.ask("record", name=f"take{take}")
        time.sleep(3 + take * 0.07 if take else 20)
        daemon.stop(signal.SIGKILL)
        killed = time.perf_counter()
        *_, last = read_messages(daemon.state_dir / "recordings" / f"take{take}")
        lost.append(killed - last.t_sent)
    report("lost to SIGKILL", lost)

    sent = read_messages(daemon.state_dir / "recordings" / "take0")
    original = {message.seq: t_sent for t_sent, message in sent if isinstance(message, Reading)}
    replay = start(stack, folder, "take0", command="replay")
    shifts, seq = [], None
    while seq != max(original):
        seq = replay.until(lambda _: True)["seq"]
        shifts.append(time.perf_counter() - original[seq])
    report("jitter of a replay", np.abs(shifts - np.median(shifts)))


def main():
    random.seed(0)
    parts = {part.__name__: part for part in (timestamps, drift, client, subscribers, recording)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts))
    for name in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            parts[name](stack, Path(folder))


if __name__ == "__main__":
    main()
