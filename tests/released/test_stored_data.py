"""What commit c811480 stored opens whole, and gives the values that it gave then."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from streamer.audio.file import read_blocks
from streamer.files import DEMO_CLIP, STARTER_POOLS
from streamer.store.pool_file import load_pool, save_pool
from streamer.store.state import Store, current_pool
from tests.support.speech import estimates

HERE = Path(__file__).parent
POOLS = {"starter": STARTER_POOLS["starter-1"], "both_views": HERE / "both_views.pool"}


def assert_same_values(name, pool, settings):
    with (HERE / "values.csv").open() as file:
        rows = list(csv.DictReader(file))
    now = list(estimates(read_blocks(DEMO_CLIP), pool, settings))[::5]
    for dimension in ("arousal", "valence"):
        then = [float(row[f"{name}.{dimension}"] or "nan") for row in rows]
        assert np.isfinite(then).sum() > 50
        values = np.array([getattr(estimate, dimension) for estimate in now], float)
        np.testing.assert_allclose(values, then, atol=0.01)


@pytest.mark.parametrize("name", POOLS)
def test_a_pool_gives_its_values(name, settings):
    assert_same_values(name, load_pool(POOLS[name]), settings)


@pytest.mark.parametrize("name", POOLS)
def test_a_pool_gives_its_values_with_the_encoder(name, with_encoder):
    assert_same_values(f"{name}_encoder", load_pool(POOLS[name]), with_encoder)


def test_a_pool_keeps_its_identity_and_members_when_saved_again(tmp_path):
    for name, identity, members in (
        ("starter", "509d3dc6781c", 128),
        ("both_views", "70fb8c512859", 12),
    ):
        save_pool(load_pool(POOLS[name]), tmp_path / name)
        for pool in map(load_pool, (POOLS[name], tmp_path / name)):
            assert (pool.identity, len(pool.members)) == (identity, members)


def test_learned_models_give_their_values(settings):
    shutil.copytree(HERE / "learned", Path(settings.state_dir) / "learned")
    settings = replace(settings, pool=str(POOLS["both_views"]))
    assert len(Store(settings.state_dir, load_pool(settings.pool)).read().admitted) == 4
    assert_same_values("learned", current_pool(settings), settings)
