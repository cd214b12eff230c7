"""From any rate and channel count to whole frames of 16 kHz mono int16."""

import numpy as np

from streamer.units import FRAME_SAMPLES, SAMPLE_RATE, Floats, Samples


class Converter:
    """Stateful, so that the result does not depend on how the input is cut into blocks."""

    def __init__(self, rate: float, channel: int = 0) -> None:
        self._channel = channel
        self._pending = np.empty(0, np.int16)
        self._resampler = None
        if rate != SAMPLE_RATE:
            import soxr

            self._resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, quality="HQ")

    def push(self, block: Floats) -> Samples:
        """Takes (samples, channels) at full scale ±1, and returns (frames, FRAME_SAMPLES)."""
        # One NaN would poison openSMILE's filters for seconds.
        block = np.where(np.isfinite(block), block, np.float32(0)).clip(-1, 1)
        mono = block[:, self._channel - 1] if self._channel else block.mean(axis=1)
        if self._resampler:
            mono = self._resampler.resample_chunk(np.ascontiguousarray(mono, np.float32))
        return self._cut(mono)

    def flush(self) -> Samples:
        """The whole frames that the resampler still holds back."""
        rest = np.empty(0, np.float32)
        return self._cut(self._resampler.resample_chunk(rest, True) if self._resampler else rest)

    def _cut(self, mono: Floats) -> Samples:
        samples = np.rint(mono * 32768).clip(-32768, 32767).astype(np.int16)  # +1.0 would wrap
        samples = np.concatenate([self._pending, samples])
        whole = len(samples) - len(samples) % FRAME_SAMPLES
        self._pending = samples[whole:]
        return samples[:whole].reshape(-1, FRAME_SAMPLES)
