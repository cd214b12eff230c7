"""Simulated raters, whose lag, bias and noise are known."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from streamer.units import FRAME_RATE, FRAME_S

RANDOM = "random"


def write_recola(path, truth, lag_s, rng, careful=5):
    """Some raters who follow `truth` (one value a frame) after `lag_s`, and one who does not.

    Each has a gain of 0.7 to 1.1, a bias of up to ±0.2, a lag of their own of up to ±0.2 s around
    `lag_s`, and slow noise with a standard deviation of 0.1.
    """
    time = np.arange(len(truth)) * FRAME_S

    def wander(size):
        noise = gaussian_filter1d(rng.normal(size=len(time)), FRAME_RATE)
        return size * noise / noise.std()

    slider = gaussian_filter1d(truth, 0.3 * FRAME_RATE)  # a hand cannot jump
    raters = {
        f"R{number + 1}": rng.uniform(0.7, 1.1) * np.interp(time - lag_s - own_lag, time, slider)
        + rng.uniform(-0.2, 0.2)
        + wander(0.1)
        for number, own_lag in enumerate(np.linspace(-0.2, 0.2, careful))
    } | {RANDOM: wander(0.35)}
    table = np.column_stack([time, *np.clip(list(raters.values()), -1, 1)])
    header = ";".join(["time", *(f"{name} " for name in raters)])
    np.savetxt(path, table, "%.2f", ";", header=header, comments="")
    return path
