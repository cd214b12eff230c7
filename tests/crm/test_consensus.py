import math
from statistics import mean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import astuple

from streamer.crm.ccc import ccc, pearson
from streamer.crm.consensus import REFRESH_S, TIE, Consensus
from streamer.settings import PAPER, ConsensusSettings, load_settings


def literal(history, quorum):
    """Steps 1 to 5 of the paper, word for word, for the last frame of (frames, models)."""
    models = range(history.shape[1])
    best = None
    for seconds in range(1, 9):
        window = history[-25 * seconds :].T
        scores = [
            mean([ccc(window[i], window[j]) for j in models if j != i] or [1.0]) for i in models
        ]
        voters, best_gap = list(models), 0
        for threshold in sorted(scores):
            above = [i for i in models if scores[i] >= threshold - TIE]
            below = [i for i in models if i not in above]
            if below and len(above) >= math.ceil(quorum * len(models)):
                gap = mean(scores[i] for i in above) - mean(scores[i] for i in below)
                if gap > best_gap + 1e-9:
                    voters, best_gap = above, gap
        concordance = mean(scores[i] for i in voters)
        if best is None or concordance > best[0] + TIE:
            best = concordance, seconds, voters
    concordance, seconds, voters = best
    if concordance < -TIE:
        return None, *best
    recent = history[-25:, voters]
    time = np.repeat(np.arange(len(recent)), len(voters))
    line = np.polyfit(time, recent.ravel(), min(1, len(recent) - 1))
    return np.polyval(line, len(recent)), *best


def wandering(seed, frames, models):
    rng = np.random.default_rng(seed)
    common = np.sin(np.arange(frames) / rng.uniform(5, 40))[:, None] * rng.normal(0.3, 0.3, models)
    return common + rng.normal(0, 0.02, (frames, models)).cumsum(0) + rng.normal(0, 0.1, models)


def assert_literal(verdict, history, quorum):
    value, concordance, seconds, voters = literal(history, quorum)
    assert verdict.concordance == pytest.approx(concordance, abs=1e-6)
    assert verdict.window_s == seconds
    assert np.flatnonzero(verdict.voters).tolist() == voters
    assert verdict.value == (None if value is None else pytest.approx(value, abs=1e-9))


def follow(history, quorum, every=23):
    consensus = Consensus(history.shape[1], ConsensusSettings(quorum, extrapolate=True))
    for frame, verdict in enumerate(consensus.update(history)):
        if frame % every == 0 or frame in (1, 2, 24, 25, 26, 199, 200, 201):
            assert_literal(verdict, history[: frame + 1], quorum)
    return verdict


@pytest.mark.parametrize("quorum", [0, 0.5, 0.75, 1])
@pytest.mark.parametrize("models", [1, 2, 3, 7])
def test_matches_the_paper(models, quorum):
    follow(wandering(models, 260, models), quorum)


@given(st.integers(0, 10_000), st.integers(2, 5), st.integers(1, 80))
def test_matches_the_paper_on_any_input(seed, models, frames):
    history = wandering(seed, frames, models)
    consensus = Consensus(models, load_settings(PAPER).consensus)
    assert_literal(consensus.update(history)[-1], history, 0)


@given(st.integers(0, 10_000), st.integers(1, 40), st.lists(st.integers(0, 230), max_size=6))
def test_how_the_frames_are_cut_changes_no_bit(seed, models, cuts):
    def verdicts(blocks):
        consensus = Consensus(models, load_settings(PAPER).consensus)
        return [astuple(each)[:3] for block in blocks for each in consensus.update(block)]

    history = wandering(seed, 230, models)
    assert verdicts(np.split(history, sorted(cuts))) == verdicts(history[:, None])


@pytest.mark.parametrize("levels", [(0.3, 0.3, 0.3), (0.1, 0.2, 0.6)])
def test_constant_predictions_give_their_mean(levels):
    moving_then_still = np.vstack([wandering(0, 30, 3), np.tile(levels, (230, 1))])
    assert follow(moving_then_still, 0).value == pytest.approx(mean(levels))


def test_tied_models_vote_together():
    twins = wandering(1, 230, 3)[:, [0, 0, 1, 1, 2]]
    voters = follow(twins, 0).voters
    assert voters[0] == voters[1] and voters[2] == voters[3]


def test_without_extrapolation_the_value_is_the_voters_mean():
    history = wandering(4, 60, 5)
    consensus = Consensus(5, ConsensusSettings(0.5, extrapolate=False))
    verdict = consensus.update(history)[-1]
    assert verdict.value == pytest.approx(history[-1, literal(history, 0.5)[3]].mean())


def test_opposed_models_give_no_value():
    wave = np.sin(np.arange(100) / 4)
    verdict = follow(np.column_stack([wave, -wave]), 0)
    assert verdict.value is None and verdict.concordance < -0.5


def test_no_drift_after_a_week():
    """Each refresh wipes all rounding, so every minute of a week starts as the second one does."""
    minute = wandering(2, REFRESH_S * 25, 4)
    consensus = Consensus(4, load_settings(PAPER).consensus)
    consensus.update(minute * 1e6)  # leaves more rounding in the sums than a week of real values
    ends = [consensus.update(minute)[-1] for _ in range(3)]
    assert astuple(ends[1])[:3] == astuple(ends[2])[:3]  # bit for bit
    assert_literal(ends[2], minute, 0)


def test_restart_continues_as_if_the_history_had_been_pushed():
    history = wandering(3, 120, 4)
    consensus = Consensus(4, ConsensusSettings(0.5, extrapolate=True))
    consensus.update(np.full((1, 4), 9.0))
    consensus.restart(history[:-1])
    assert_literal(consensus.update(history[-1:])[0], history, 0.5)


@given(st.integers(0, 10_000))
def test_ccc_is_equation_1(seed):
    x, y = wandering(seed, 50, 2).T
    r = np.corrcoef(x, y)[0, 1]
    expected = 2 * r * x.std() * y.std() / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)
    assert ccc(x, y) == ccc(y, x) == pytest.approx(expected, abs=1e-5)
    assert pearson(x, y) == pytest.approx(r, abs=1e-4)
