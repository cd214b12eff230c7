"""Audio and video files, decoded a block at a time so that their length costs no memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np

from streamer.audio.convert import Converter
from streamer.errors import UserError
from streamer.units import FRAME_SAMPLES, SAMPLE_RATE, Samples

BLOCK_S = 2


def read_blocks(path: Path, channel: int = 0) -> Iterator[Samples]:
    """The file's first audio track, in blocks of shape (frames, FRAME_SAMPLES).

    A file that breaks off gives what came before the break, and then raises UserError.
    """
    decoded = 0
    with opened(path) as container:
        stream = container.streams.audio[0]
        rate, channels = stream.rate, stream.channels
        if channel > channels:
            raise UserError(f"{path} has {channels} channel(s), so it has no channel {channel}.")
        converter = Converter(rate, channel)
        # Only the sample format changes here: the Converter resamples, as for a microphone.
        to_float = av.AudioResampler("flt", rate=rate, frame_size=rate * BLOCK_S)
        for piece in _pieces(container, to_float, path):
            decoded += piece.samples
            yield converter.push(np.asarray(piece.to_ndarray(), np.float32).reshape(-1, channels))
        if not decoded:
            raise UserError(f"{path} holds no sound.")
        yield converter.flush()


def read_samples(path: Path, channel: int = 0) -> Samples:
    """A whole clip at once, cut to whole frames."""
    return np.concatenate(list(read_blocks(path, channel))).ravel()


def duration_s(path: Path) -> float:
    """The length that the file declares, or 0 if it declares none."""
    with opened(path) as container:
        return (container.duration or 0) / av.time_base


def in_blocks(samples: Samples, frames: int = 50) -> Iterator[Samples]:
    """Samples in memory, as `read_blocks` would give them."""
    whole = samples[: len(samples) - len(samples) % FRAME_SAMPLES].reshape(-1, FRAME_SAMPLES)
    return (whole[start : start + frames] for start in range(0, len(whole), frames))


@contextmanager
def opened(path: Path) -> Iterator[av.container.InputContainer]:
    # An absolute path is never taken for a URL, and a playlist may not fetch one.
    options = {"protocol_whitelist": "file"}
    try:
        container = av.open(str(path.absolute()), options=options, metadata_errors="ignore")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from None
    except av.FFmpegError:
        problem = "is empty" if path.stat().st_size == 0 else "is damaged, or is not audio or video"
        raise UserError(f"{path} {problem}.") from None
    with container:
        streams = container.streams.audio
        if not streams or streams[0].codec_context is None or streams[0].rate < SAMPLE_RATE // 4:
            raise UserError(f"{path} has no audio track that can be decoded.")
        yield container


def _pieces(
    container: av.container.InputContainer, to_float: av.AudioResampler, path: Path
) -> Iterator[av.AudioFrame]:
    seconds = 0.0
    try:
        for frame in container.decode(audio=0):
            seconds += frame.samples / frame.sample_rate
            frame.pts = None
            yield from to_float.resample(frame)
    except (av.FFmpegError, ValueError):  # ValueError: the format changes midway
        yield from to_float.resample(None)
        raise UserError(f"{path} is damaged or cut short at {seconds:.2f} s.") from None
    yield from to_float.resample(None)
