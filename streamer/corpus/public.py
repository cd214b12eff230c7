"""CREMA-D, EmoDB and RAVDESS: acted emotions, named in the file names.

None of them has valence or arousal ratings. Their targets are mapped from categories, at the
coordinates of Russell and Mehrabian (1977). Those of neutral and calm are our own choice.
"""

import random
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamer.audio.file import read_samples
from streamer.errors import UserError
from streamer.units import FRAME_SAMPLES, SAMPLE_RATE, Floats, Ints, Samples

COORDINATES = {  # arousal, valence
    "anger": (0.59, -0.51),
    "disgust": (0.35, -0.60),
    "fear": (0.60, -0.64),
    "happiness": (0.51, 0.81),
    "sadness": (-0.27, -0.63),
    "boredom": (-0.62, -0.65),
    "surprise": (0.67, 0.40),
    "calm": (-0.46, 0.68),
    "neutral": (0.0, 0.0),
}
NAMING = {
    "crema-d": (
        re.compile(r"(?P<speaker>\d{4})_[A-Z]{3}_(?P<code>[A-Z]{3})_[A-Z]{1,2}"),
        {"ANG": "anger", "DIS": "disgust", "FEA": "fear", "HAP": "happiness"}
        | {"NEU": "neutral", "SAD": "sadness"},
    ),
    "emodb": (
        re.compile(r"(?P<speaker>\d\d)[ab]\d\d(?P<code>[A-Z])[a-z]"),
        {"W": "anger", "L": "boredom", "E": "disgust", "A": "fear", "F": "happiness"}
        | {"T": "sadness", "N": "neutral"},
    ),
    "ravdess": (
        re.compile(r"03-01-(?P<code>\d\d)-\d\d-\d\d-\d\d-(?P<speaker>\d\d)"),
        {"01": "neutral", "02": "calm", "03": "happiness", "04": "sadness", "05": "anger"}
        | {"06": "fear", "07": "disgust", "08": "surprise"},
    ),
}
# In CREMA-D's download: three pairs of identical files with conflicting labels, and a silent one.
FAULTY = re.compile(r"1006_TIE_(HAP|NEU)|1013_WSI_(DIS|SAD)|1017_IWW_(ANG|FEA)|1076_MTI_SAD")
RUN_CLIPS = 4


@dataclass(frozen=True)
class Clip:
    path: Path
    corpus: str
    speaker: str
    emotion: str
    arousal: float
    valence: float


@dataclass(frozen=True)
class Span:
    """Where a clip lies in a joined recording, in seconds."""

    start: float
    end: float
    clip: Clip


def find_clips(folder: Path) -> list[Clip]:
    """Every clip below `folder`, found by its stem, in the order of the stems."""
    # CREMA-D ships each clip in several formats. The last one wins, so WAV goes last.
    paths = {path.stem: path for path in sorted(folder.rglob("*.*"), key=_wav_last)}
    clips = []
    for stem, path in sorted(paths.items()):
        for corpus, (pattern, emotions) in NAMING.items():
            if (name := pattern.fullmatch(stem)) and not FAULTY.match(stem):
                emotion = emotions[name["code"]]
                clips.append(Clip(path, corpus, name["speaker"], emotion, *COORDINATES[emotion]))
    if not clips:
        raise UserError(f"{folder} holds no clips of CREMA-D, EmoDB or RAVDESS.")
    return clips


def by_speaker(clips: Iterable[Clip]) -> dict[str, list[Clip]]:
    """The clips under names such as "crema-d/1001"."""
    speakers = defaultdict(list)
    for clip in clips:
        speakers[f"{clip.corpus}/{clip.speaker}"].append(clip)
    return dict(speakers)


def join_clips(clips: Sequence[Clip], seed: int = 0) -> tuple[Samples, list[Span]]:
    """One speaker's clips as one recording: shuffled runs of four clips of one emotion."""
    runs = []
    for emotion in sorted({clip.emotion for clip in clips}):
        alike = [clip for clip in clips if clip.emotion == emotion]
        runs += [alike[start : start + RUN_CLIPS] for start in range(0, len(alike), RUN_CLIPS)]
    random.Random(seed).shuffle(runs)
    ordered = [clip for run in runs for clip in run]
    sounds = [read_samples(clip.path) for clip in ordered]
    edges = (np.cumsum([0, *map(len, sounds)]) / SAMPLE_RATE).tolist()
    return np.concatenate(sounds), list(map(Span, edges, edges[1:], ordered))


def targets_at(seq: Ints, spans: Sequence[Span]) -> Floats:
    """Arousal and valence for each numbered frame of a joined recording: those of its clip."""
    middles = (seq + 0.5) * FRAME_SAMPLES / SAMPLE_RATE
    index = np.searchsorted([span.start for span in spans], middles) - 1
    coordinates: Floats = np.array([(span.clip.arousal, span.clip.valence) for span in spans])
    return coordinates[index]


def _wav_last(path: Path) -> tuple[bool, Path]:
    return path.suffix.lower() == ".wav", path
