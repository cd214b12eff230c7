"""A small, real network with the signature of audEERING's wav2vec2 model."""

import csv
import io
from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from streamer.audio.file import in_blocks
from streamer.errors import UserError
from streamer.features.views import views_in_use
from streamer.learner.ml_ssrm import propose
from streamer.pipeline import Pipeline, extract
from streamer.settings import load_settings
from streamer.store.learned import grown
from tests.support.speech import estimates, speech, write_wav

NETWORK = """
<ir_version: 9, opset_import: ["" : 17]>
small (float[1, time] signal) => (float[1, 8] hidden_states, float[1, 3] logits) {
    channels = Constant<value_ints = [1]>()
    sound = Unsqueeze(signal, channels)
    filtered = Conv<strides = [320]>(sound, filters)
    rectified = Abs(filtered)
    hidden_states = ReduceMean<axes = [2], keepdims = 0>(rectified)
    logits = Gemm(hidden_states, head, bias)
}
"""
HEAD = np.random.default_rng(1).normal(0, 0.1, (8, 3))
FILTERS = np.random.default_rng(0).normal(0, 0.2, (8, 1, 400))


def export(path, bias=(0.8, 0.5, 0.2), **saving):
    model = parser.parse_model(NETWORK)
    for name, values in (("filters", FILTERS), ("head", HEAD), ("bias", bias)):
        model.graph.initializer.append(numpy_helper.from_array(np.float32(values), name))
    onnx.save(model, path, **saving)
    return path


@pytest.fixture
def own(tmp_path):
    """own(order=...): settings that name tmp_path/model.onnx."""

    def with_model(**changes):
        encoder = {"enabled": True, "model": tmp_path / "model.onnx"} | changes
        flags = {f"encoder.{name}": value for name, value in encoder.items()}
        return load_settings(flags=flags | {"state_dir": tmp_path / "state"})

    export(tmp_path / "model.onnx")
    return with_model


def last(pool, settings):
    return list(estimates(in_blocks(speech(3)), pool, settings))[-1]


def test_its_features_are_its_output_on_our_scale(own):
    audio = speech(3)
    track = extract(in_blocks(audio), own())
    window = audio.reshape(-1, 640)[track.seq[:8]].ravel() / 32768
    pieces = np.lib.stride_tricks.sliding_window_view(window, 400)[::320]
    arousal, _, valence = np.abs(pieces @ FILTERS[:, 0].T).mean(axis=0) @ HEAD + (0.8, 0.5, 0.2)
    *_, rows = track.features.values()
    assert rows[7] == pytest.approx([2 * arousal - 1, 2 * valence - 1], abs=1e-3)

    other = own(order=("valence", "dominance", "arousal"), scale=(-1, 1))
    *_, rows = extract(in_blocks(audio), other).features.values()
    assert rows[7] == pytest.approx([valence, arousal], abs=1e-3)


def test_it_gives_half_of_the_value_with_any_pool(own, starter, settings):
    alone, both = last(starter, settings), last(starter, own())
    *_, rows = extract(in_blocks(speech(3)), own()).features.values()
    expected = (rows[-1] + (alone.arousal, alone.valence)) / 2
    assert (both.arousal, both.valence) == pytest.approx(expected, abs=0.01)


def test_the_instrument_follows_the_content_and_not_the_name(own, starter, tmp_path):
    first = last(starter, own())
    assert last(starter, own(model=export(tmp_path / "copy.onnx"))) == first
    seen = {first.instrument, last(starter, own(scale=(0, 2))).instrument}
    apart = {"save_as_external_data": True, "location": "model.onnx.data", "size_threshold": 0}
    for bias in (0.1, 0.2):
        (tmp_path / "model.onnx.data").unlink(missing_ok=True)
        export(tmp_path / "model.onnx", [bias] * 3, **apart)
        seen.add((estimate := last(starter, own())).instrument)
        assert estimate.arousal == pytest.approx(first.arousal - 0.8 + bias, abs=0.001)
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("bias", "changes", "message"),
    [
        ([np.nan] * 3, {}, "not numbers"),
        ([5] * 3, {}, "far outside 0 to 1.*`scale`"),
        ([0] * 3, {"output": "scores"}, "no output 'scores', only hidden_states, logits"),
        ([0] * 3, {"output": "hidden_states"}, "gives 8 numbers, but `order`"),
        ([0] * 3, {"model": __file__}, "not an ONNX model"),
        ([0] * 3, {"model": "absent.onnx"}, r"no file .*absent\.onnx"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(own, starter, tmp_path, bias, changes, message):
    export(tmp_path / "model.onnx", bias)
    with pytest.raises(UserError, match=message):
        last(starter, own(**changes))


def test_live_it_has_a_process_and_a_fault_stops_the_start(own, starter):
    with closing(Pipeline(starter, own(), live=True)) as pipeline:
        assert pipeline.views == views_in_use(starter, own())
    with pytest.raises(UserError, match="no output"):
        Pipeline(starter, own(output="scores"), live=True)


def test_it_teaches_the_default_views(own, starter, settings):
    def taught_by(teacher):
        track = extract(in_blocks(speech(40)), teacher, views_in_use(starter, teacher))
        return last(grown(starter, propose("a", track, starter, teacher).models * 4), settings)

    alone, taught = taught_by(settings), taught_by(own())
    assert taught.arousal > alone.arousal + 0.03 and taught.valence < alone.valence - 0.03


def test_analyze_takes_it_from_the_settings_and_downloads_nothing(cli, own, tmp_path):
    (tmp_path / "own.toml").write_text('[encoder]\nmodel = "model.onnx"\n')
    file = write_wav(tmp_path / "talk.wav", speech(3))

    def arousal(*flags):
        printed = cli("analyze", file, "--config", "own.toml", *flags).stdout
        return float(list(csv.DictReader(io.StringIO(printed)))[-1]["arousal"])

    assert arousal("--encoder") > arousal() + 0.1
    assert not list(tmp_path.rglob("whisper*"))
