"""A few seconds from anywhere in a recording, quickly, for a person to hear."""

import io
import itertools
import wave
from pathlib import Path

import av
import numpy as np

from streamer.audio.file import opened
from streamer.errors import UserError
from streamer.units import Samples

RUN_UP_S = 0.5  # a compressed stream takes a few packets to settle after a seek


def excerpt_wav(path: Path, start_s: float, end_s: float, channel: int = 0) -> bytes:
    """A mono WAV file at the recording's own rate. Times are as in `read_blocks`."""
    with opened(path) as container:
        rate = container.streams.audio[0].rate
        try:
            samples = _decode(container, start_s, end_s)
        except (av.FFmpegError, ValueError):
            raise UserError(f"{path} cannot be decoded at {start_s:.2f} s.") from None
    mono = samples[:, channel - 1] if channel else samples.mean(axis=1)
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(mono.astype(np.int16).tobytes())
    return content.getvalue()


def _decode(container: av.container.InputContainer, start_s: float, end_s: float) -> Samples:
    """(samples, channels). Timestamps count from the first sound, which may follow the video's."""
    stream = container.streams.audio[0]
    frames = container.decode(stream)
    first = next(frames, None)
    if first is None:
        raise ValueError("no sound")
    origin_s = first.time or 0
    if start_s > 2 * RUN_UP_S:
        container.seek(round((origin_s + start_s - RUN_UP_S) * av.time_base))
        frames = container.decode(stream)
        first = next(frames, first)
    skipped = max(0, round((start_s - ((first.time or 0) - origin_s)) * stream.rate))
    missing = wanted = skipped + round((end_s - start_s) * stream.rate)
    to_int16, pieces = av.AudioResampler("s16"), []
    for frame in itertools.chain([first], frames):
        pieces += [piece.to_ndarray().ravel() for piece in to_int16.resample(frame)]
        if (missing := missing - frame.samples) <= 0:
            break
    return np.concatenate(pieces, dtype=np.int16).reshape(-1, stream.channels)[skipped:wanted]
