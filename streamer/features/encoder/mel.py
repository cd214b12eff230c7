"""The log-mel spectrogram that Whisper was trained on, made deaf to the microphone's gain."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from streamer.units import SAMPLE_RATE, Floats, Samples

BANDS = 80
FFT_SAMPLES, HOP_SAMPLES = 400, 160
LEVEL = 0.05  # every window is brought to this RMS: −26 dBFS
# Whisper keeps 80 dB, but that far down lies the recorder's own noise, which does follow the gain.
RANGE_DB = 60


def _mel_filters() -> Floats:
    """Slaney's triangles of equal area: 15 mels up to 1 kHz, then 27 for each factor of 6.4."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2000) / step, BANDS + 2)
    corners = 1000 * np.where(mels < 15, mels / 15, np.exp((mels - 15) * step))
    hertz = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)
    triangles = [
        np.interp(hertz, (low, peak, high), (0, 2 / (high - low), 0))
        for low, peak, high in sliding_window_view(corners, 3)
    ]
    return np.array(triangles, np.float32)


_FILTERS = _mel_filters()
_HANN = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)


def log_mel(window: Samples) -> Floats:
    """(BANDS, hops), on Whisper's scale: 40 dB to the unit, with 0 dB at 1."""
    sound = window.astype(np.float32)
    sound -= sound.mean()
    sound *= LEVEL / max(sound.std(), 1e-3)
    padded = np.pad(sound, FFT_SAMPLES // 2, "reflect")
    frames = sliding_window_view(padded, FFT_SAMPLES)[:-1:HOP_SAMPLES]
    power = _FILTERS @ (np.abs(np.fft.rfft(frames * _HANN)) ** 2).T
    decibels = 10 * np.log10(np.maximum(power, 1e-10))
    scaled: Floats = np.maximum(decibels, decibels.max() - RANGE_DB) / 40 + 1
    return scaled
