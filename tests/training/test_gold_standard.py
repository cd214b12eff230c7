import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamer.corpus.ratings import Trace
from streamer.training.targets import gold_standard

TIME = np.arange(1500) * 0.04
TRUTH = 0.4 * np.sin(TIME / 2)


def gold(*ratings):
    return gold_standard([Trace(str(i), TIME, values) for i, values in enumerate(ratings)])


@pytest.mark.parametrize("seed", range(5))
def test_it_matches_the_formula(seed):
    random = np.random.default_rng(seed)
    ratings = TRUTH + random.uniform(-0.2, 0.2, (4, 1))
    ratings += random.normal(size=(4, 1500)) * random.uniform(0.02, 0.2, (4, 1))
    weights = (np.corrcoef(ratings).sum(axis=1) - 1) / 3
    weights /= weights.sum()
    means = ratings.mean(axis=1)
    values, raters = gold(*ratings)
    assert_allclose(values, weights @ (ratings - means[:, None]) + weights @ means, atol=1e-9)
    assert_allclose([rater.weight for rater in raters], weights)


def test_random_contrary_and_idle_raters_are_discounted():
    random = np.random.default_rng(0).uniform(-1, 1, 1500)
    values, raters = gold(TRUTH, TRUTH + 0.1, TRUTH - 0.1, random, -TRUTH, np.zeros(1500))
    assert max(rater.weight for rater in raters[3:]) < 0.03
    assert_allclose(values, TRUTH, atol=0.03)


def test_a_biased_rater_who_stops_leaves_no_step():
    values, _ = gold(TRUTH - 0.2, np.where(TIME < 30, TRUTH + 0.2, np.nan))
    assert np.ptp(values - TRUTH) < 0.01


def test_raters_of_different_stretches_keep_their_levels():
    values, _ = gold(np.where(TIME < 20, -0.5, np.nan), np.where(TIME > 40, 0.5, np.nan))
    assert_allclose(values[[0, 750, 1400]], [-0.5, np.nan, 0.5])


def test_one_rater_is_taken_as_given_and_two_who_disagree_count_alike():
    assert_allclose(gold(TRUTH + 0.3)[0], TRUTH + 0.3)
    assert [rater.weight for rater in gold(TRUTH, -TRUTH)[1]] == [0.5, 0.5]
