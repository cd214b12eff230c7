"""`analyze` on real speech: memory against length, two cores against one, and file formats.

The formats need the `ffmpeg` program.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import wave
from pathlib import Path

import numpy as np
import psutil

from benchmarks import add_corpora_option
from models.corpora import by_speaker, in_runs, joined, read_corpus
from streamer.audio.file import read_blocks
from streamer.settings import load_settings
from streamer.store.pool_file import load_pool
from streamer.units import SAMPLE_RATE
from tests.support.speech import estimates, write_wav

COMMAND = Path(sys.executable).with_name("affect-streamer")
FORMATS = {
    "24-bit stereo 96 kHz.wav": "-ar 96000 -ac 2 -c:a pcm_s24le",
    "float 48 kHz.wav": "-ar 48000 -c:a pcm_f32le",
    "44.1 kHz.flac": "-ar 44100",
    "Vorbis 128k.ogg": "-ar 44100 -b:a 128k",
    "stereo 128k.mp3": "-ar 44100 -ac 2 -b:a 128k",
    "AAC 64k.m4a": "-ar 44100 -b:a 64k",
    "AAC stereo 128k.mp4": "-ar 48000 -ac 2 -b:a 128k",
}


def run(*arguments, environment=None):
    """Wall seconds, peak resident MB and lines of progress."""
    started, peak = time.perf_counter(), 0
    process = psutil.Popen(
        [COMMAND, "analyze", *arguments],
        env=os.environ | (environment or {}),
        stderr=subprocess.PIPE,
        text=True,
    )
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.1)
    said = process.stderr.read()
    if process.returncode:
        sys.exit(said)
    return time.perf_counter() - started, peak / 1e6, said.count("Analysing")


def memory(speech, folder):
    for minutes in (3, 180):
        with wave.open(str(folder / "long.wav"), "wb") as file:
            file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
            for _ in range(minutes // 3):
                file.writeframes(speech.tobytes())
        seconds, peak, lines = run(folder / "long.wav", "-o", folder)
        print(f"{minutes} min: {peak:.0f} MB, {seconds:.0f} s, {lines} lines of progress")


def cores(speech, folder):
    files = [write_wav(folder / f"{number}.wav", speech) for number in range(20)]
    one, two = (run(*files, "-o", folder, environment={"LOKY_MAX_CPU_COUNT": n})[0] for n in "12")
    print(f"20 × 3 min: {one:.0f} s on one core, {two:.0f} s on two, {one / two:.2f} times as fast")


def formats(speech, folder):
    settings = load_settings()
    pool = load_pool(settings.pool)

    def values(path):
        rows = [(one.arousal, one.valence) for one in estimates(read_blocks(path), pool, settings)]
        return np.array(rows, float)[: 179 * 25]

    source = write_wav(folder / "source.wav", speech)
    expected = values(source)
    for name, options in FORMATS.items():
        command = ["ffmpeg", "-v", "error", "-i", source, *options.split(), folder / name]
        subprocess.run(command, check=True)
        arousal, valence = np.nanmean(np.abs(values(folder / name) - expected), axis=0)
        print(f"{name}: mean difference {arousal:.3f} in arousal, {valence:.3f} in valence")


def main():
    checks = {check.__name__: check for check in (formats, memory, cores)}
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpora_option(parser)
    parser.add_argument("--only", choices=checks)
    options = parser.parse_args()
    clips = next(iter(by_speaker(read_corpus(options.corpora / "ravdess")).values()))
    speech = np.resize(joined(in_runs(clips)), 180 * SAMPLE_RATE)
    for name in [options.only] if options.only else checks:
        with tempfile.TemporaryDirectory() as folder:
            checks[name](speech, Path(folder))


if __name__ == "__main__":
    main()
