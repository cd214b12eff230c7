"""Runs the encoder's graph on a window of speech."""

import functools
import os
from pathlib import Path

import numpy as np

from streamer.errors import UserError
from streamer.features.encoder.mel import log_mel
from streamer.units import Floats, Samples

# Without this, ONNX Runtime reports its use to its maker. It reads the variable as it loads.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidArgument, InvalidProtobuf

POSITIONS_PER_FRAME = 2


class Network:
    def __init__(self, graph: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        try:
            self._session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
        except (Fail, InvalidArgument, InvalidProtobuf):
            raise UserError(f"{graph} is damaged. Delete it, and it will be rebuilt.") from None

    def states(self, window: Samples, frames: int) -> Floats:
        """(layers, positions, width): each layer's output for every 20 ms of the last `frames`.

        The rest of the window is only context.
        """
        inputs = {
            "log_mel": log_mel(window),
            "first": np.array([-frames * POSITIONS_PER_FRAME], np.int64),
        }
        states: Floats = self._session.run(None, inputs)[0]
        return states

    def moments(self, window: Samples, frames: int) -> Floats:
        """(layers + 1, width): the mean of each layer's states, then the first's mean square."""
        states = self.states(window, frames)
        # Deeper layers park huge values at a few positions, which would swamp a plain mean.
        states -= states.mean(axis=-1, keepdims=True)
        states /= states.std(axis=-1, keepdims=True)
        return np.vstack([states.mean(axis=1), np.square(states[0]).mean(axis=0)])


# A corpus of clips starts a pipeline for each, and loading takes longer than most clips do.
load_network = functools.lru_cache(maxsize=1)(Network)
