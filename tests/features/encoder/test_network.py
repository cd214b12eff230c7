from pathlib import Path

import numpy as np
import pytest

from streamer.errors import UserError
from streamer.features.encoder.mel import log_mel
from streamer.features.encoder.network import Network

REFERENCE = dict(np.load(Path(__file__).with_name("reference.npz")))  # from make_reference.py


def test_the_spectrogram_is_the_reference_implementations():
    np.testing.assert_allclose(log_mel(REFERENCE["window"]), REFERENCE["log_mel"], atol=1e-4)


@pytest.mark.parametrize("frames", [24, 8])  # the whole window, and its end
def test_each_layer_is_the_reference_implementations(graph, frames):
    states = Network(graph).states(REFERENCE["window"], frames)
    positions = REFERENCE["positions"] - 2 * (24 - frames)
    actual, expected = states[:, positions[positions >= 0]], REFERENCE["states"][:, positions >= 0]
    np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("pattern", [[0], [32767], [-32768, 32767], [1] + [0] * 9999])
def test_sound_that_is_not_speech_gives_finite_moments(graph, pattern):
    window = np.resize(np.array(pattern, np.int16), 8 * 640)
    assert np.isfinite(Network(graph).moments(window, 8)).all()


@pytest.mark.parametrize("kept", [0, 1000, 5_000_000])
def test_a_damaged_graph_is_named_with_its_cure(graph, tmp_path, kept):
    (damaged := tmp_path / "graph.onnx").write_bytes(graph.read_bytes()[:kept])
    with pytest.raises(UserError, match=r"graph\.onnx is damaged\. Delete it"):
        Network(damaged)
