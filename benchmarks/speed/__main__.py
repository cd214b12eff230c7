"""Measures this device. Needs Linux and what `script/test` installs; takes about five minutes."""

import argparse
import os
import platform
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.speed import live, offline
from streamer.audio.file import read_samples
from streamer.files import DEMO_CLIP
from streamer.pipeline import extract
from streamer.settings import load_settings
from streamer.units import FRAME_SAMPLES

PACED = (live.cpu, live.learning, live.resampling, live.slow_device, live.start_up)
FLAT_OUT = (offline.help_text, offline.analyze, offline.consensus)
MEASURES = {measure.__name__: measure for measure in PACED + FLAT_OUT}

parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
parser.add_argument("files", nargs="*", type=Path, help="speech; by default, the demo clip")
parser.add_argument("--seconds", type=int, default=30, help="of each paced measurement")
parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
arguments = parser.parse_args()

# The pauses are cut out: the product idles in them, and the floor does not.
frames = np.concatenate([read_samples(file) for file in arguments.files or [DEMO_CLIP]])
frames = frames.reshape(-1, FRAME_SAMPLES)
speech = frames[extract([frames], load_settings()).seq].ravel()
print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}")
for name in arguments.only:
    with tempfile.TemporaryDirectory() as folder:
        MEASURES[name](speech, Path(folder), arguments.seconds)
