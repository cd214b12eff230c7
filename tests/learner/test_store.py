import gzip
import json
import stat
from dataclasses import replace

import numpy as np
import pytest

from streamer.errors import UserError
from streamer.features.views import LLDS
from streamer.files import STARTER_POOLS
from streamer.store import state as store_module
from streamer.store.learned import Decision, Learned, grown
from streamer.store.pool_file import load_pool
from streamer.store.state import Store, current_pool
from tests.support.learned import pupil
from tests.support.store_writer import kill_while_writing


@pytest.fixture
def store(settings, starter):
    store = Store(settings.state_dir, starter)
    learned = Learned((pupil(starter, "aa"), pupil(starter, "bb", seed=1)), (pupil(starter, "cc"),))
    with store.locked():
        store.write(learned, [Decision("aa", "arousal", "included", "novel", {"concordance": 0.9})])
    return store


def rewrite(store, change):
    document = json.loads(gzip.decompress(store.path.read_bytes()))
    change(document)
    store.path.write_bytes(gzip.compress(json.dumps(document).encode()))


def test_reading_creates_nothing(settings, starter, tmp_path):
    assert current_pool(settings).identity == starter.identity
    assert not list(tmp_path.iterdir())


def test_a_figure_that_is_no_number_does_not_spoil_the_store(store):
    with store.locked():
        figures = {"concordance": 0.5, "reference_after": np.nan}
        store.write(store.read(), [Decision("cc", "arousal", "excluded", "harmful", figures)])
    assert store.read().log[-1].figures == {"concordance": 0.5}


def test_what_was_written_comes_back_exactly_and_is_private(store, settings, starter):
    expected = grown(starter, [pupil(starter, "aa"), pupil(starter, "bb", seed=1)])
    assert current_pool(settings).identity == expected.identity != starter.identity
    learned = store.read()
    assert [model.speaker for model in learned.waiting] == ["cc"]
    assert learned.log[0].figures == {"concordance": 0.9} and learned.log[0].t > 0
    for path in (store.folder.parent, store.folder, store.path):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077


def test_the_log_keeps_the_newest(store):
    many = [Decision(str(n), "arousal", "excluded", "redundant") for n in range(2500)]
    store.write(store.read(), many)
    assert [int(decision.speaker) for decision in store.read().log] == list(range(500, 2500))


def test_a_second_writer_is_refused(store, settings, starter, monkeypatch):
    monkeypatch.setattr(store_module, "LOCK_WAIT_S", 0)
    second = Store(settings.state_dir, starter)
    with store.locked(), pytest.raises(UserError, match="Stop it first"), second.locked():
        pass
    with second.locked():
        assert second.read().admitted


def test_models_of_another_base_or_other_features_are_set_aside(store, caplog):
    before = store.path.read_bytes()
    other_base = Store(store.folder.parent, store.base.with_members(store.base.members[1:]))
    renamed = replace(store.base, spaces={"newer": store.base.spaces[LLDS], **store.base.spaces})
    other_features = Store(store.folder.parent, renamed)
    for other in (other_base, other_features):
        caplog.clear()
        other.mention_set_aside()
        assert store.path.name in caplog.text
        assert other.read() == Learned()
        other.write(Learned())
    assert store.path.read_bytes() == before

    other_base.path.write_bytes(before)
    with pytest.raises(UserError, match="another base pool"):
        other_base.read()


def test_models_of_a_starter_pool_are_set_aside_under_its_name(settings, base, caplog):
    Store(settings.state_dir, load_pool(STARTER_POOLS["starter-1"])).write(Learned())
    Store(settings.state_dir, base).mention_set_aside()
    assert "return with `--pool starter-1`" in caplog.text


def test_no_cut_or_flipped_bit_is_misread(store):
    whole, identity = store.path.read_bytes(), grown(store.base, store.read().admitted).identity
    rng = np.random.default_rng(0)
    for place in rng.integers(0, len(whole), 60).tolist():
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        for damaged in (whole[:place], flipped):
            store.path.write_bytes(damaged)
            try:
                assert grown(store.base, store.read().admitted).identity == identity
            except UserError as error:
                assert store.path.name in str(error)


@pytest.mark.parametrize(
    "change",
    [
        lambda file: file.update(format=3),
        lambda file: file.update(learned=[]),
        lambda file: file["learned"]["admitted"][0].update(weights=[1, 2]),
        lambda file: file["learned"]["admitted"][0].update(weights="text"),
        lambda file: file["learned"]["admitted"][0]["weights"].__setitem__(0, None),
        lambda file: file["learned"]["waiting"][0].update(view="encoder"),
        lambda file: file["learned"].update(admitted=file["learned"]["admitted"] * 150),
    ],
)
def test_a_bad_store_is_named_and_kept_and_the_base_pool_serves(store, settings, caplog, change):
    rewrite(store, change)
    assert current_pool(settings).identity == store.base.identity
    assert store.path.name in caplog.text and store.path.exists()


def test_forgetting_leaves_no_trace_in_any_file_or_member(store, starter):
    other = Store(store.folder.parent, replace(starter, blend={LLDS: (0.11, 0.12)}))
    other.write(Learned(waiting=(pupil(starter, "aa"),)))
    assert store.forget("aa") == (2, 1)
    assert not any(b'"aa"' in gzip.decompress(path.read_bytes()) for path in store.files())
    never_heard = grown(starter, [pupil(starter, "bb", seed=1)])
    assert grown(starter, store.read().admitted).identity == never_heard.identity


def test_a_killed_writer_loses_nothing_that_it_announced(settings, starter):
    store = Store(settings.state_dir, starter)
    for delay_s in np.linspace(0, 0.02, 8):
        announced = kill_while_writing(settings.state_dir, starter, delay_s)
        assert int(store.read().admitted[-1].speaker) >= announced
    with store.locked():
        assert {path.name for path in store.folder.iterdir()} == {"lock", store.path.name}
