"""From any rate and channel count to whole frames of 16 kHz mono int16."""

import numpy as np

from streamer.units import FRAME_SAMPLES, SAMPLE_RATE, Floats, Samples

SLACK_SAMPLES = 8  # the resampler's output wavers by a sample or two from block to block


class Converter:
    """Stateful, so that the result does not depend on how the input is cut into blocks.

    A `live` one gets 40 ms at a time, and answers each with a frame. For that it resamples with a
    constant delay, and skips `skipped_s` at the start so that its frames end where the blocks do.
    """

    def __init__(self, rate: float, channel: int = 0, live: bool = False) -> None:
        self._channel = channel
        self._pending = np.empty(0, np.int16)
        self._resampler = None
        self._aligning = live and rate != SAMPLE_RATE
        self.skipped_s = 0.0
        if rate != SAMPLE_RATE:
            import soxr

            # Its usual mode is cheaper, but holds back anything from 6 to 40 ms.
            self._resampler = soxr.ResampleStream(rate, SAMPLE_RATE, 1, quality="HQ", vr=live)

    def push(self, block: Floats) -> Samples:
        """Takes (samples, channels) at full scale ±1, and returns (frames, FRAME_SAMPLES)."""
        if not np.abs(block).max(initial=0) <= 1:  # one NaN would poison openSMILE for seconds
            block = np.where(np.isfinite(block), block, np.float32(0)).clip(-1, 1)
        mixing = not self._channel and block.shape[1] > 1
        mono = block.mean(axis=1) if mixing else block[:, self._channel - 1]
        if self._resampler:
            mono = self._resampler.resample_chunk(np.ascontiguousarray(mono, np.float32))
        if self._aligning and len(mono):
            skipped = max(len(mono) % FRAME_SAMPLES - SLACK_SAMPLES, 0)
            mono, self.skipped_s, self._aligning = mono[skipped:], skipped / SAMPLE_RATE, False
        return self._cut(mono)

    def push_int16(self, block: Samples) -> Samples:
        """The same from a sound card, whose blocks are often whole frames as they come."""
        if self._resampler or len(self._pending) or block.shape != (FRAME_SAMPLES, 1):
            return self.push(block * np.float32(1 / 32768))
        return block.reshape(1, FRAME_SAMPLES)

    def flush(self) -> Samples:
        """The whole frames that the resampler still holds back."""
        rest = np.empty(0, np.float32)
        return self._cut(self._resampler.resample_chunk(rest, True) if self._resampler else rest)

    def _cut(self, mono: Floats) -> Samples:
        scaled = np.maximum(np.minimum(np.rint(mono * 32768), 32767), -32768)  # +1.0 would wrap
        samples = np.concatenate([self._pending, scaled.astype(np.int16)])
        whole = len(samples) - len(samples) % FRAME_SAMPLES
        self._pending = samples[whole:]
        return samples[:whole].reshape(-1, FRAME_SAMPLES)
