import numpy as np
import pytest

from streamer.training.ssrm import cfs, parts, select_features


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def merit(z, target, chosen):
    """The formula as it is usually written, with mean correlations."""
    r = np.abs(np.corrcoef(np.column_stack([z[:, chosen], target]).T))
    k = len(chosen)
    among = r[:k, :k][~np.eye(k, dtype=bool)].mean() if k > 1 else 0
    return k * r[k, :k].mean() / np.sqrt(k + k * (k - 1) * among)


@pytest.mark.parametrize("seed", range(5))
def test_each_step_takes_the_feature_with_the_best_merit(seed):
    z = noise(300, 12, seed=seed) @ (np.eye(12) + 0.2 * noise(12, 12, seed=seed + 10))
    target = z[:, :5].sum(axis=1) + noise(300, seed=seed + 20)
    chosen = cfs(z, target)
    assert len(chosen) > 1
    for step, pick in enumerate(chosen):
        rest = set(range(12)) - set(chosen[:step])
        assert pick == max(rest, key=lambda new: merit(z, target, [*chosen[:step], new]))


def test_a_feature_that_matters_on_one_side_only_is_found():
    target = noise(2000, seed=1)
    z = noise(2000, 30)
    z[:, 3] = np.where(target < 0, target, z[:, 3])
    z[:, 7] = np.where(target > 0, target, z[:, 7])
    assert select_features(z, target).tolist() == [3, 7]


def test_copies_and_constants_are_left_out():
    z = noise(500, 2).astype(np.float32)
    z = np.column_stack([z, z[:, 0], np.full(500, 0.1, np.float32)])
    assert sorted(pick % 2 for pick in cfs(z, z[:, 0] + z[:, 1])) == [0, 1]
    assert select_features(z, np.full(500, 0.3)).size == 0


def test_zero_belongs_to_both_parts():
    target = np.repeat([-1.0, 0, 1], 100)
    assert [sorted(set(target[part])) for part in parts(target)] == [[-1, 0], [0, 1]]


def test_a_part_without_variance_falls_back_to_the_whole_range():
    target = np.repeat([-0.3, 0.2, 0.6], 100)
    assert [part.sum() for part in parts(target)] == [300, 200]
