"""An hour in real time: the real daemon on the virtual microphone, learning and recording.

The monitor is open. Four actors of RAVDESS are enrolled and take turns, and then the next four.
"""

import argparse
import sys
import tempfile
import threading
import time
from collections import Counter, deque
from contextlib import ExitStack, closing
from itertools import cycle, product
from pathlib import Path

import numpy as np
import psutil
from websockets.sync.client import connect

from benchmarks import add_corpora_option
from benchmarks.footprint import Footprint
from models.corpora import by_speaker, in_runs, joined, read_corpus
from streamer.units import DIMENSIONS
from tests.support.daemon import Daemon
from tests.support.microphone import VirtualMicrophone
from tests.support.speech import write_wav

MAX_GROWTH_MB = 5
PEOPLE, ENROLMENT_CLIPS, TURNS = 4, 8, 6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_corpora_option(parser)
    parser.add_argument("--minutes", type=float, default=60)
    options = parser.parse_args()
    speakers = list(by_speaker(read_corpus(options.corpora / "ravdess")).values())
    delays, footprints = [], []

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        config = folder / "settings.toml"
        config.write_text("[web]\nport = 0\n")
        microphone = stack.enter_context(closing(VirtualMicrophone()))
        arguments = ("--learn", "--web", "--config", config)
        daemon = Daemon(folder, *arguments, environment=microphone.environment)
        stack.callback(daemon.stop)
        daemon.until(lambda reading: reading["state"] != "no_input")
        daemon.ask("record", name="soak")
        url = daemon.ask("status")["parts"]["addresses"]["web"]
        page = stack.enter_context(connect(f"{url.replace('http', 'ws')}ws"))
        threading.Thread(target=deque, args=(page, 0), daemon=True).start()
        began = time.perf_counter()
        ends = began + 60 * options.minutes

        def play(clips: list) -> None:
            player = microphone.play(write_wav(folder / "turn.wav", joined(clips)))
            turn_began = time.perf_counter()

            def is_over(reading: dict) -> bool:
                if reading["t_mono"] > turn_began:  # before that, it was we who kept them waiting
                    delays.append(time.perf_counter() - reading["t_mono"])
                return player.poll() is not None

            daemon.until(is_over, patience_s=3600)

        for first in cycle(range(0, len(speakers) - PEOPLE + 1, PEOPLE)):
            group = [in_runs(clips) for clips in speakers[first : first + PEOPLE]]
            for number, clips in enumerate(group):
                daemon.ask("enrol", name=f"actor {first + number}", seconds=10)
                play(clips[:ENROLMENT_CLIPS])
            for turn, clips in product(range(TURNS), group):
                play(clips[turn * len(clips) // TURNS : (turn + 1) * len(clips) // TURNS])
            daemon.ask("new_speaker")
            status = daemon.ask("status")
            learner = status["parts"]["learner"]
            footprints.append(Footprint.of(daemon.process.pid))
            print(
                f"minute {(time.perf_counter() - began) / 60:.0f}: {footprints[-1]}; learner "
                f"{learner['state']}, {learner['pid'] and Footprint.of(learner['pid'])}",
                flush=True,
            )
            if time.perf_counter() > ends:
                break
        ended = time.perf_counter()
        cpu = psutil.Process(daemon.process.pid).cpu_times()
        resident_mb = psutil.Process(daemon.process.pid).memory_info().rss / 1e6
        recorded_mb = sum(file.stat().st_size for file in daemon.state_dir.rglob("*.gz")) / 1e6
        print(daemon.log)

    readings, events = daemon.received["affect"], daemon.received["event"]
    values = [each[name] for each in readings for name in DIMENSIONS if each[name] is not None]
    states = Counter(reading["state"] for reading in readings)
    outcomes = Counter(e["details"]["outcome"] for e in events if e["kind"] == "learner_decision")
    growth_mb = max(each.megabytes for each in footprints) - footprints[0].megabytes
    kinds = Counter(event["kind"] for event in events)
    median, p99 = np.percentile(delays, [50, 99]) * 1000
    print(f"{len(readings)} readings, {status['frames_lost']} frames lost; states {dict(states)}")
    print(f"learner: {dict(outcomes)}, {learner['restarts']} restarts")
    print(f"people: {kinds['enrolled']} enrolled, {kinds['turn']} turns")
    print(f"delay: median {median:.0f} ms, 99% within {p99:.0f} ms")
    print(f"daemon: {(cpu.user + cpu.system) / (ended - began):.1%} of a core")
    print(f"memory growth after the first group: {growth_mb:.2f} MB; {resident_mb:.1f} MB resident")
    print(f"recording: {recorded_mb:.1f} MB")
    passed = growth_mb < MAX_GROWTH_MB and not status["frames_lost"] and not learner["restarts"]
    sys.exit(0 if passed and outcomes and np.abs(values).max() <= 1 else "FAILED")


if __name__ == "__main__":
    main()
