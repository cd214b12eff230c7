"""The clips in a lab's recordings, with all that is known of them before anyone listens."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from streamer.audio.file import read_samples
from streamer.corpus.cache import Arrays
from streamer.corpus.turns import Turns
from streamer.crm.pool import Pool
from streamer.errors import UserError
from streamer.features import FEATURE_SETTINGS
from streamer.features.functionals import FeatureSet, mfcc_columns, span_functionals
from streamer.learning.cooperative.caching import analyse_each
from streamer.learning.cooperative.utterances import utterances
from streamer.parallel import Advance
from streamer.pipeline import extract
from streamer.settings import Settings
from streamer.units import DIMENSIONS, FRAME_RATE, FRAME_SAMPLES, Bools, Floats

FEATURE_SET: FeatureSet = "IS09"
MAX_CLIPS = 200_000

log = logging.getLogger(__name__)


class Clip(msgspec.Struct, frozen=True, order=True):
    file: str  # below the folder, so that the folder can move
    start: float
    end: float


@dataclass(frozen=True)
class Survey:
    folder: Path
    clips: list[Clip]
    speakers: list[str]
    features: Floats  # (clips, features)
    mfcc: Bools  # which features make the first view
    guesses: Floats  # (clips, 2) along DIMENSIONS, by the pool


def survey(folder: Path, recordings: Sequence[Turns], pool: Pool, settings: Settings) -> Survey:
    """In parallel, and cached. A recording that cannot be used is left out, with a warning."""
    recipe = (FEATURE_SET, FEATURE_SETTINGS, pool.identity, settings.input.channel, settings.speech)
    listen = partial(_listen, pool=pool, settings=settings)
    results = analyse_each(recordings, listen, recipe, Path(settings.state_dir), "Finding clips")
    clips: dict[Clip, tuple[str, Floats, Floats]] = {}  # a span given to two speakers is one clip
    for turns, found in zip(recordings, results, strict=True):
        if "problem" in found:
            log.warning("Left out: %s", found["problem"])
            continue
        file, seconds = turns.file.relative_to(folder).as_posix(), found["frames"] / FRAME_RATE
        for row, span in enumerate(seconds.tolist()):
            known = (turns.speaker, found["features"][row], found["guesses"][row])
            clips.setdefault(Clip(file, *span), known)
    if not clips:
        raise UserError(f"No speech was found in {folder}. Check the recordings and --channel.")
    if len(clips) > MAX_CLIPS:
        raise UserError(f"{folder} has more than {MAX_CLIPS:,} clips. Label a part at a time.")
    speakers, features, guesses = zip(*clips.values(), strict=True)
    mfcc = mfcc_columns(FEATURE_SET)
    return Survey(folder, list(clips), list(speakers), np.array(features), mfcc, np.array(guesses))


def _listen(turns: Turns, advance: Advance, pool: Pool, settings: Settings) -> Arrays:
    """One recording's clips, or the problem that leaves it with none."""
    try:
        samples = read_samples(turns.file, settings.input.channel)
        track = extract(turns.blocks(settings.input.channel, advance), settings)
    except UserError as error:
        return {"problem": np.array(str(error))}
    spans: list[range] = []
    for row in sorted(turns.rows, key=lambda row: row.span):
        start = max(row.frames.start, spans[-1].stop if spans else 0)  # rows may overlap
        stop = min(row.frames.stop, len(samples) // FRAME_SAMPLES)
        spans += utterances(track.seq, track.level_db, range(start, stop))
    if not spans:
        return {"problem": np.array(f"{turns.file} has no speech of {turns.speaker}.")}
    frames = np.array([(span.start, span.stop) for span in spans])
    guesses = np.column_stack(
        [pool.predict(track.features["lld"], dimension).mean(axis=1) for dimension in DIMENSIONS]
    )
    return {
        "frames": frames,
        "features": span_functionals(samples, spans, FEATURE_SET),
        "guesses": np.array([guesses[a:b].mean(axis=0) for a, b in track.seq.searchsorted(frames)]),
    }
