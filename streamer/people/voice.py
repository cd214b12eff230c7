"""What a voice sounds like, whatever it says and feels: a vector for each 0.2 s of speech.

The vectors add up, and the direction of their sum is the voice. A piece that says little about its
speaker gives a short vector. models/voices.py trains the network.
"""

import hashlib
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from streamer.features.frontend import Frame
from streamer.features.network import BANDS, mel_power
from streamer.files import BUNDLED
from streamer.units import Floats, Samples

WEIGHTS = BUNDLED / "models" / "voices.npz"
SIZE = 64
PIECE_FRAMES = 5
JOINED_HOPS = 2
FLOOR = 1e-4  # of a piece's mean power


class Piece(NamedTuple):
    """Up to PIECE_FRAMES of unbroken speech."""

    start: int  # its first frame
    stop: int
    vector: Floats


class Pieces:
    """Cuts speech into pieces. A gap ends one early."""

    def __init__(self) -> None:
        self._sound: list[Samples] = []
        self._stop = 0

    @property
    def start(self) -> int:
        """Of the piece under way."""
        return self._stop - len(self._sound)

    def push(self, frame: Frame) -> Piece | None:
        piece = self.flush() if frame.audio is None or frame.seq != self._stop else None
        if frame.audio is not None:
            self._sound.append(frame.audio)
            self._stop = frame.seq + 1
        return self.flush() if len(self._sound) == PIECE_FRAMES else piece

    def flush(self) -> Piece | None:
        if not self._sound:
            return None
        piece = Piece(self.start, self._stop, embed(np.concatenate(self._sound)))
        self._sound = []
        return piece


def pieces_of(frames: Iterable[Frame]) -> Iterator[Piece]:
    pieces = Pieces()
    for frame in frames:
        if piece := pieces.push(frame):
            yield piece
    if piece := pieces.flush():
        yield piece


def embed(sound: Samples) -> Floats:
    """(SIZE,), from whole frames."""
    power = mel_power(sound)
    x = np.log10(power / (np.add.reduce(power, axis=None) / power.size + FLOOR) + FLOOR).reshape(
        -1, JOINED_HOPS * BANDS
    )
    *hidden, (matrix, bias) = _layers()
    for weights, offset in hidden:
        x = np.maximum(x.dot(weights) + offset, 0)
    vector: Floats = np.add.reduce(x).dot(matrix) + len(x) * bias
    return vector


def direction(vectors: Floats) -> Floats:
    unit: Floats = vectors / (np.linalg.norm(vectors, axis=-1, keepdims=True) + 1e-9)
    return unit


@cache
def model_identity() -> str:
    """Voices of different models cannot be compared."""
    return hashlib.sha256(WEIGHTS.read_bytes()).hexdigest()[:12]


@cache
def _layers() -> list[tuple[Floats, Floats]]:
    """Each is stored as its weights, with the bias as a last row."""
    with np.load(WEIGHTS) as file:
        return [(layer[:-1].astype("f"), layer[-1].astype("f")) for layer in file.values()]
