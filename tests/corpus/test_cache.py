import os
import time

import numpy as np
import pytest

from streamer.corpus import cache


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def computes(state, tmp_path):
    """Whether asking for features had to compute them."""
    (tmp_path / "a.wav").write_bytes(b"sound")

    def computes(speaker="ann", recipe=1):
        calls = []

        def compute():
            calls.append(True)
            return {"x": np.arange(1000)}

        arrays = cache.cached(state, speaker, tmp_path / "a.wav", recipe, compute)
        assert arrays["x"].tolist() == list(range(1000))
        return bool(calls)

    return computes


def test_only_a_new_file_or_recipe_is_computed(computes, tmp_path):
    assert [computes(), computes(), computes(recipe=2)] == [True, False, True]
    (tmp_path / "a.wav").write_bytes(b"another sound")
    assert computes()


def test_it_is_private_and_names_nobody(computes, state):
    computes("../ann")
    paths = list(state.rglob("*"))
    assert len(paths) == 3
    assert all(path.stat().st_mode & 0o077 == 0 and "ann" not in path.name for path in paths)


@pytest.mark.parametrize("kept", [0, 3, 4000])
def test_a_damaged_entry_is_replaced(computes, state, kept):
    computes()
    [entry] = state.rglob("*.npz")
    entry.write_bytes(entry.read_bytes()[:kept])
    assert [computes(), computes()] == [True, False]


def test_work_goes_on_if_nothing_can_be_stored(computes, state, caplog):
    state.write_text("a file in the way")
    assert computes()
    assert "not cached" in caplog.text


def test_forgetting_removes_one_speaker(computes, state):
    computes("ann"), computes("ann", 2), computes("bo")
    assert [cache.forget(state, "ann"), cache.forget(state, "nobody")] == [2, 0]
    assert [computes("ann"), computes("bo")] == [True, False]


def test_the_least_recently_used_go_first(computes, state, monkeypatch):
    computes("ann"), computes("bo")
    for entry in state.rglob("*.npz"):
        os.utime(entry, (0, time.time() - 60))
    computes("ann")
    monkeypatch.setattr(cache, "MAX_BYTES", 10_000)
    cache.trim(state)
    assert [computes("ann"), computes("bo")] == [False, True]


def test_unused_entries_expire(computes, state):
    computes()
    os.utime(next(state.rglob("*.npz")), (0, time.time() - cache.MAX_UNUSED_S - 60))
    cache.trim(state)
    assert list((state / "cache").iterdir()) == []
