"""Tracks of many recordings: computed in parallel, and cached."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from streamer.corpus import cache
from streamer.corpus.turns import Turns
from streamer.features import FEATURE_SETTINGS
from streamer.features.listener import Listener
from streamer.features.track import Track
from streamer.parallel import Advance, in_parallel
from streamer.pipeline import extract
from streamer.settings import Settings


def load_turns(turns: Sequence[Turns], settings: Settings) -> list[Track]:
    state_dir = Path(settings.state_dir)
    known = [cache.holds(state_dir, t.speaker, t.file, _recipe(t, settings)) for t in turns]
    tracks = {i: _track(turns[i], settings, lambda _: None) for i in np.flatnonzero(known).tolist()}
    if missing := [i for i, held in enumerate(known) if not held]:
        Listener(settings).close()  # an encoder's weights are fetched once, not by every worker
        calls = [(turns[i], settings) for i in missing]
        seconds = sum(turns[i].seconds for i in missing)
        computed = in_parallel(_track, calls, "Extracting features", seconds)
        tracks |= zip(missing, computed, strict=True)
    cache.trim(state_dir)
    return [tracks[i] for i in range(len(turns))]


def _recipe(turns: Turns, settings: Settings) -> object:
    features = [FEATURE_SETTINGS[view] for view in settings.views]
    return features, turns.spans, settings.input.channel, settings.speech, settings.encoder


def _track(turns: Turns, settings: Settings, advance: Advance) -> Track:
    arrays = cache.cached(
        *(Path(settings.state_dir), turns.speaker, turns.file, _recipe(turns, settings)),
        compute=lambda: _packed(extract(turns.blocks(settings.input.channel, advance), settings)),
    )
    features = {view: arrays[view][arrays[f"{view}_rows"]] for view in settings.views}
    return Track(arrays["seq"], arrays["fresh"], arrays["level_db"], features)


def _packed(track: Track) -> cache.Arrays:
    """Repeated rows are stored once: the encoder's large vector changes only now and then."""
    arrays: cache.Arrays = {"seq": track.seq, "fresh": track.fresh, "level_db": track.level_db}
    for view, rows in track.features.items():
        changed = np.ones(len(rows), bool)
        changed[1:] = (rows[1:].view(np.uint8) != rows[:-1].view(np.uint8)).any(axis=1)
        arrays |= {view: rows[changed], f"{view}_rows": changed.cumsum() - 1}
    return arrays
