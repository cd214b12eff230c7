"""Flat-out figures."""

import os
import resource
import subprocess
import time
from contextlib import closing

import numpy as np

import streamer
from benchmarks.speed.rivals import recomputed_consensus
from streamer.crm.consensus import HISTORY_FRAMES, Consensus
from streamer.features.smile import Engine
from streamer.settings import PAPER, load_settings
from streamer.units import FRAME_SAMPLES, SAMPLE_RATE
from tests.support.daemon import COMMAND
from tests.support.speech import write_wav


def cpu_s(job):
    """The lesser of two tries, in this process and its children."""

    def used():
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    costs = []
    for _ in range(2):
        before = used()
        job()
        costs.append(used() - before)
    return min(costs)


def command(*arguments, **environment):
    words = [COMMAND, *arguments]
    subprocess.run(words, env=os.environ | environment, capture_output=True, check=True)


def help_text(speech, folder, seconds):
    print(f"--help: {cpu_s(lambda: command('--help')):.2f} s of CPU")


def analyze(speech, folder, seconds):
    length_s = 20 * seconds
    samples = np.resize(speech, length_s * SAMPLE_RATE)
    file = write_wav(folder / "long.wav", samples)

    def bare():
        with closing(Engine()) as engine:
            engine.process(samples.reshape(-1, FRAME_SAMPLES))

    floor = cpu_s(bare)
    costs = {
        "The library": cpu_s(lambda: streamer.analyze(samples, SAMPLE_RATE)),
        "The library, in clips of 2 s": cpu_s(
            lambda: [streamer.analyze(clip, SAMPLE_RATE) for clip in samples.reshape(-1, 32_000)]
        ),
    }
    walls = []
    for cores in ("1", "2"):
        began = time.perf_counter()
        cost = cpu_s(lambda cores=cores: command("analyze", file, LOKY_MAX_CPU_COUNT=cores))
        walls.append(time.perf_counter() - began)
        costs[f"analyze on {cores} core(s), start-up included"] = cost
    print(f"The floor flat out: {1000 * floor / length_s:.1f} ms/s")
    for name, cost in costs.items():
        print(f"{name}: {cost / floor:.2f} × the floor")
    print(f"One file on two cores: {walls[0] / walls[1]:.2f} times as fast as on one")


def consensus(speech, folder, seconds):
    for models in (4, 32, 128):
        running, again = _consensus_costs(models)
        print(
            f"Consensus of {models} models: {running:.0f} µs, "
            f"{again / running:.1f} times as fast as recomputing ({again:.0f} µs)"
        )


def _consensus_costs(models, frames=1500):
    history = np.random.default_rng(0).normal(size=(HISTORY_FRAMES + frames, models)).cumsum(0)
    history += 3 * history[:, :1]
    running = Consensus(models, load_settings(PAPER).consensus)
    running.restart(history[:HISTORY_FRAMES])
    windows = [history[start : start + HISTORY_FRAMES] for start in range(frames)]
    return (
        cpu_s(lambda: list(map(running.update, history[HISTORY_FRAMES:, None]))) / frames * 1e6,
        cpu_s(lambda: list(map(recomputed_consensus, windows))) / frames * 1e6,
    )
