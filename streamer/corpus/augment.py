"""The same speech in other rooms, through other microphones."""

from collections.abc import Sequence

import numpy as np
from scipy import signal

from streamer.units import SAMPLE_RATE, Floats, Samples


def random_conditions(
    speech: Samples, noises: Sequence[Samples], rng: np.random.Generator
) -> Samples:
    """A random room, noise, microphone and gain. The timing of the speech is unchanged."""
    sound: Floats = speech.astype(np.float32)
    if rng.random() < 0.6:
        sound = in_room(sound, rng.uniform(0.15, 0.8), rng.uniform(-2, 12), rng)
    if rng.random() < 0.7:
        sound = in_noise(sound, noises, rng.uniform(10, 35), rng)
    return as_samples(_coloured(sound, rng), peak_db=rng.uniform(-24, -1))


def in_room(sound: Floats, rt60_s: float, direct_db: float, rng: np.random.Generator) -> Floats:
    """Reverberation from a decaying noise tail, `direct_db` below the direct sound."""
    time = np.arange(round(rt60_s * SAMPLE_RATE)) / SAMPLE_RATE
    response = rng.standard_normal(len(time)) * 10 ** (-3 * time / rt60_s) * (time > 0.003)
    response *= 10 ** (-direct_db / 20) / np.linalg.norm(response)
    response[0] = 1
    reverberant: Floats = signal.oaconvolve(sound, response.astype(np.float32))
    return reverberant[: len(sound)]


def in_noise(
    sound: Floats, noises: Sequence[Samples], snr_db: float, rng: np.random.Generator
) -> Floats:
    """Adds the `noises` in random order, each at `snr_db`; with none, steady coloured noise."""
    if len(noises):
        pieces = [noises[index] for index in rng.permutation(len(noises))]
        noise = np.resize(
            np.concatenate([piece / (piece.std() + 1) for piece in pieces]), len(sound)
        )
    else:
        noise = signal.lfilter([1], [1, -rng.uniform(0, 0.98)], rng.standard_normal(len(sound)))
    noisy: Floats = sound + noise * (sound.std() / noise.std() * 10 ** (-snr_db / 20))
    return noisy


def as_samples(sound: Floats, peak_db: float) -> Samples:
    gain = 32767 * 10 ** (peak_db / 20) / np.abs(sound).max()
    samples: Samples = np.rint(sound * gain).astype(np.int16)
    return samples


def _coloured(sound: Floats, rng: np.random.Generator) -> Floats:
    """A microphone's response: a tilt, bumps of a few dB, and a roll-off at either end."""
    hertz = np.array([0, 60, 125, 250, 500, 1000, 2000, 3500, 5500, 8000])
    decibels = rng.normal(0, 2.5, len(hertz)) + rng.normal(0, 1) * np.arange(len(hertz))
    decibels[:3] -= rng.uniform(0, 1) * np.array([30, 18, 6])
    decibels[-2:] -= rng.uniform(0, 1) ** 2 * np.array([20, 40])
    taps = signal.firwin2(513, hertz, 10 ** (decibels / 20), fs=SAMPLE_RATE)
    coloured: Floats = signal.oaconvolve(sound, taps, mode="same")
    return coloured
