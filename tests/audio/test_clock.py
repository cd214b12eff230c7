import numpy as np
import pytest

from streamer.audio.clock import WINDOW_BLOCKS, SampleClock
from streamer.units import FRAME_S


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("ppm", [-100, 100])
def test_follows_a_drifting_card_through_jitter_for_an_hour(ppm, dated):
    stream_s = np.arange(0, 3600, FRAME_S)
    truth = 50 + stream_s / (1 + ppm * 1e-6)
    rng = np.random.default_rng(0)
    outliers = rng.choice([-0.02, 0, 0.02], len(truth), p=[0.03, 0.94, 0.03])
    seen = truth + (outliers if dated else rng.exponential(0.004, len(truth)))
    clock, lost, errors = SampleClock(), 0, []
    for position, true, noticed in zip(stream_s.tolist(), truth, seen.tolist(), strict=True):
        lost += clock.observe(position, noticed, dated, False)
        errors.append(clock.origin + position - true)
    assert lost == 0
    assert np.abs(errors[WINDOW_BLOCKS:]).max() < 0.005


def test_late_blocks_that_catch_up_are_no_loss():
    clock = SampleClock()
    seen = [max(block * FRAME_S, 1.3) if block > 25 else block * FRAME_S for block in range(75)]
    assert not any(clock.observe(block * FRAME_S, t, False, False) for block, t in enumerate(seen))


@pytest.mark.parametrize("reported", [True, False])
def test_an_overrun_is_measured_whether_or_not_the_driver_reports_it(reported):
    clock = SampleClock()
    lost = [
        clock.observe(
            block * FRAME_S, block * FRAME_S + 0.2 * (block >= 30), False, reported and block == 30
        )
        for block in range(60)
    ]
    assert sum(lost) == pytest.approx(0.2)
    assert np.argmax(lost) == (30 if reported else 29 + WINDOW_BLOCKS)
