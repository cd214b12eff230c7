"""The learner over recordings, each of one unlabelled speaker."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from streamer.audio.container import duration_s
from streamer.audio.source import is_pipe
from streamer.corpus.turns import Turns
from streamer.crm.pool import Pool
from streamer.errors import UserError
from streamer.features.frames import frames_of
from streamer.features.frontend import Frame
from streamer.features.track import Track
from streamer.features.views import views_in_use
from streamer.learner.life_cycle import Learner
from streamer.parallel import worth_a_second_core
from streamer.pipeline import speech
from streamer.progress import progress
from streamer.settings import Settings
from streamer.store.learned import Decision
from streamer.units import frames_in


def learn_files(
    files: Sequence[Path], base: Pool, settings: Settings
) -> tuple[Learner, list[tuple[Path, Decision]], list[str]]:
    """One sequence is in memory at a time, beside the first, and none is cached.

    Returns the learner, its decisions, and the problem of each file that broke off.
    """
    if pipes := list(filter(is_pipe, files)):
        raise UserError(
            f"{pipes[0]} is a pipe. `learn` needs files: their content names a speaker."
        )
    learner = Learner(base, settings)
    decisions: list[Decision] = []
    first, owners, problems = None, {}, []
    lengths_s = list(map(duration_s, files))
    with progress("Learning", sum(lengths_s)) as advance:
        for file, length_s in zip(files, lengths_s, strict=True):
            turns = Turns.whole(file, "")
            speaker = turns.fingerprint()
            owners[speaker] = file
            blocks = turns.blocks(settings.input, advance)
            frames = frames_of(blocks, settings, worth_a_second_core(length_s))
            try:
                for track in _sequences(frames, base, settings):
                    decisions += learner.learn(speaker, track)
                    if first is None and learner.waiting:
                        first, first_models = track, list(learner.waiting)
            except UserError as error:
                problems.append(str(error))
    if not decisions:
        raise UserError(problems[0])
    # No sequence follows the last, so the first is its further one.
    if first is not None and learner.waiting != first_models:
        decisions += learner.review(first)
    # So that `evaluate` knows these speakers under any name.
    learner.admitted = [
        replace(model, details=model.details | {"recordings": [model.speaker]})
        for model in learner.admitted
    ]
    return learner, [(owners[decision.speaker], decision) for decision in decisions], problems


def _sequences(frames: Iterator[Frame], base: Pool, settings: Settings) -> Iterator[Track]:
    """At least one, even from a file without speech, so that it gets a decision too."""
    length = frames_in(settings.learner.max_speech_s)
    views = views_in_use(base, settings)
    heard = speech(frames, settings, views)
    yield Track.of(list(islice(heard, length)), views)
    while more := list(islice(heard, length)):
        yield Track.of(more, views)
