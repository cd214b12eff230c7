"""Compares another build of the command with this one. `script/test-arm` gives it an emulated one.

Usage: python -m benchmarks.arm COMMAND...
"""

import csv
import io
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import zmq

from streamer.files import DEMO_CLIP
from streamer.units import DIMENSIONS
from tests.support.daemon import COMMAND, FREE_PORT

TOLERANCE = 0.01

Rows = dict[int, dict]  # by frame


def analyzed(command: list[str], folder: Path) -> Rows:
    arguments = [*command, "analyze", DEMO_CLIP]
    table = subprocess.run(arguments, cwd=folder, stdout=subprocess.PIPE, text=True, check=True)
    return {int(row["seq"]): row for row in csv.DictReader(io.StringIO(table.stdout))}


def streamed(command: list[str], folder: Path) -> Rows:
    address = f"ipc://{folder}/readings"  # known in advance, so that we are there from the start
    arguments = [*command, "run", "--input", DEMO_CLIP, "--bind", address, "--control", FREE_PORT]
    readings = {}
    with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
        subscriber.subscribe("")
        subscriber.connect(address)
        with subprocess.Popen([*arguments, "--state-dir", folder], cwd=folder) as daemon:
            while daemon.poll() is None or subscriber.poll(0):
                if subscriber.poll(1000):
                    topic, _, body = subscriber.recv_string().partition(" ")
                    if topic == "affect":
                        reading = json.loads(body)
                        readings[reading["seq"]] = reading
    if daemon.returncode:
        sys.exit(f"`run` ended with status {daemon.returncode}")
    return readings


def compare(name: str, theirs: Rows, ours: Rows) -> bool:
    def values(rows: Rows) -> np.ndarray:
        cells = [[rows[seq][dimension] for dimension in DIMENSIONS] for seq in theirs]
        return np.array([[None if cell == "" else cell for cell in row] for row in cells], float)

    a, b = values(theirs), values(ours)
    states = sum(row["state"] != ours[seq]["state"] for seq, row in theirs.items())
    nulls = np.count_nonzero(np.isnan(a) != np.isnan(b))
    difference = np.nanmax(np.abs(a - b))
    print(
        f"{name}: {len(theirs)} of {len(ours)} frames, {np.isfinite(a).sum()} values, largest "
        f"difference {difference:.4f}; {states} states and {nulls} nulls differ"
    )
    return len(theirs) == len(ours) and not states and not nulls and difference <= TOLERANCE


def main() -> None:
    other = sys.argv[1:] or sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours = analyzed([COMMAND], folder)
        results = [
            compare("analyze", analyzed(other, folder), ours),
            compare("run --input", streamed(other, folder), ours),
        ]
    sys.exit(0 if all(results) else "FAILED")


if __name__ == "__main__":
    main()
