"""A recording of commit c811480 opens whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from streamer.messages import Event, Reading
from streamer.store.recording import recording_info
from streamer.store.recording_messages import read_messages
from streamer.store.recording_tables import read_recording

SESSION = Path(__file__).parent / "session"


def as_its_manual_read_it(subject):
    stem = SESSION / subject / "beh" / f"{subject}_task-affect"
    columns = json.loads(Path(f"{stem}_physio.json").read_text())["Columns"]
    return pd.read_csv(f"{stem}_physio.tsv.gz", sep="\t", names=columns)


@pytest.fixture(scope="module")
def rows():
    return pd.concat(map(as_its_manual_read_it, ("sub-0ff658e2", "sub-4287f1b5")))


def test_it_is_read_as_messages(rows):
    messages = [sent.message for sent in read_messages(SESSION)]
    assert [each.number for each in messages if isinstance(each, Event)] == list(range(1, 15))
    readings = [each for each in messages if isinstance(each, Reading)]
    assert [each.seq for each in readings] == list(range(1, 376))
    assert [each.arousal for each in readings if each.arousal is not None] == [
        *rows.arousal.dropna()
    ]


def test_it_is_read_as_tables(rows):
    readings, events = read_recording(SESSION)
    for name in ("seq", "state", "t_mono", "arousal", "valence_voters", "level_db"):
        assert readings[name].dropna().tolist() == rows[name].dropna().tolist()
    assert set(readings.instrument) == {"509d3dc6781c"}
    assert set(readings.triggers) == {(), ("any",)}
    markers = events.query("kind == 'marker'")
    assert markers.label.tolist() == ["first", "=second", "third"]
    assert markers.onset.tolist() == pytest.approx([1, 6, 11], abs=0.03)


def test_its_events_tell_whether_it_was_cut(tmp_path):
    info = recording_info(SESSION)
    assert (info.state, info.seconds) == ("complete", 15)
    shutil.copytree(SESSION, tmp_path / "cut", ignore=shutil.ignore_patterns("sub-4287f1b5"))
    assert recording_info(tmp_path / "cut").state == "cut"
