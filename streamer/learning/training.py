"""From rated speakers to a pool: step 1 of Martinelli et al., with shrinkage and calibration."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from streamer.crm.ccc import pearson
from streamer.crm.pool import MAX_MEMBERS, SSRM, Origin, Pool, Space
from streamer.errors import UserError
from streamer.features.track import Track
from streamer.learning.moments import agreement
from streamer.learning.shared_model import Example, fit_shared
from streamer.learning.ssrm import train_ssrm
from streamer.progress import tracked
from streamer.settings import Settings, TrainingSettings
from streamer.units import DIMENSIONS, FRAME_S, Dimension, Floats, Ints, View

log = logging.getLogger(__name__)

MIN_SPEECH_S = 10
MIN_RATING_SD = 0.02
MAX_ROWS = 2500  # of a speaker: features are smoothed over seconds, so neighbours add little
MAX_GAIN = 4.0  # a pool that needs more predicts little but noise
BLENDS = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class Rated:
    speaker: str
    track: Track
    targets: Floats  # (frames, 2) along DIMENSIONS: NaN where unrated, already shifted by the lag
    origin: Origin = "supervised"
    lag_s: tuple[float, float] = (0.0, 0.0)
    weight: float = field(default=1.0, kw_only=True)  # in the shared model


class Trained(NamedTuple):
    """One dimension in one view."""

    members: list[SSRM]
    shared: Floats
    moments: Floats
    held_out: list[Floats]  # for each speaker, the plain mean of a pool that never met them


def train_pool(
    speakers: Sequence[Rated],
    settings: Settings,
    base: Pool | None = None,
    most_members: int = MAX_MEMBERS,
) -> Pool:
    """One SSRM for each usable speaker, dimension and view; with `base`, beside its members."""
    return train_and_test(speakers, settings, base, most_members)[0]


def train_and_test(
    speakers: Sequence[Rated], settings: Settings, base: Pool | None, most_members: int
) -> tuple[Pool, dict[tuple[View, Dimension], list[tuple[Rated, Floats]]]]:
    """The pool, and each speaker's training rows with what is predicted for them when unseen."""
    usable = {
        dimension: [_rows(s, column) for s in speakers if _is_usable(s, column, speakers)]
        for column, dimension in enumerate(DIMENSIONS)
    }
    if not any(usable.values()):
        raise UserError(f"No speaker has {MIN_SPEECH_S} s of speech with ratings that vary.")
    everyone = [speaker for group in usable.values() for speaker in group]
    views = list(everyone[0].track.features)
    if base and not base.spaces.keys() >= set(views):
        raise UserError("The pool to extend has no encoder models, so leave out --encoder.")
    if base and base.spaces.keys() > set(views):  # they would no longer share the new scale
        log.warning("The new pool has no encoder models. To keep them, add --encoder.")

    if base and (
        again := sorted({m.speaker for m in base.members} & {s.speaker for s in everyone})
    ):
        log.warning("The new models of %s replace those of the same names.", ", ".join(again))

    spaces = {view: base.spaces[view] if base else _new_space(everyone, view) for view in views}
    members = [
        m for m in (base.members if base else ()) if m.view in views and not usable[m.dimension]
    ]
    tests = {}
    for view in views:
        for column, dimension in enumerate(DIMENSIONS):
            if group := usable[dimension]:
                space = spaces[view]
                trained = _train(group, column, view, space, settings.training, base, most_members)
                members += trained.members
                tests[view, dimension] = list(zip(group, trained.held_out, strict=True))
                spaces[view] = _with_shared(space, column, trained)

    blend = list(base.blend if base else (0.5, 0.5))
    for column, dimension in enumerate(DIMENSIONS):
        if ("encoder", dimension) in tests and len(usable[dimension]) > 2:
            blend[column] = _best_blend(
                tests["lld", dimension], tests["encoder", dimension], column
            )
    names = dict.fromkeys([*(base.trained_on if base else ()), *(s.speaker for s in everyone)])
    return Pool(spaces, tuple(members), tuple(names), (blend[0], blend[1])), tests


def _is_usable(speaker: Rated, column: int, speakers: Sequence[Rated]) -> bool:
    ratings = speaker.targets[_complete(speaker, column), column]
    if (seconds := len(ratings) * FRAME_S) < MIN_SPEECH_S:
        reason = f"{seconds:.1f} s of rated speech, and {MIN_SPEECH_S} s are needed"
    elif ratings.std() < MIN_RATING_SD:
        reason = f"flat ratings (SD {ratings.std():.3f}, and {MIN_RATING_SD} is needed)"
    else:
        return True
    if not len(speaker.track) or any(np.isfinite(s.targets[:, column]).any() for s in speakers):
        log.warning(
            "Speaker %s is left out of %s: %s.", speaker.speaker, DIMENSIONS[column], reason
        )
    return False


def _complete(speaker: Rated, column: int) -> Ints:
    """The numbers of the frames that have a rating and every view's features."""
    firsts = [features[:, 0] for features in speaker.track.features.values()]
    return np.flatnonzero(np.isfinite(speaker.targets[:, column] + np.sum(firsts, axis=0)))


def _rows(speaker: Rated, column: int) -> Rated:
    rows = _complete(speaker, column)
    rows = rows[:: len(rows) // MAX_ROWS + 1]
    return replace(speaker, track=speaker.track[rows], targets=speaker.targets[rows])


def _new_space(speakers: Sequence[Rated], view: View) -> Space:
    features = [speaker.track.features[view] for speaker in speakers]
    mean = np.mean([rows.mean(axis=0, dtype=float) for rows in features], axis=0).astype(np.float32)
    variance = np.mean([np.square(rows - mean).mean(axis=0) for rows in features], axis=0)
    both, size = len(DIMENSIONS), len(mean)
    reference = np.zeros((both, size + 2, size + 2)) if view == "lld" else None
    return Space(mean, np.sqrt(variance) + 1e-4, np.zeros((both, size + 1)), reference)


def _with_shared(space: Space, column: int, trained: Trained) -> Space:
    shared, reference = space.shared.copy(), space.reference
    shared[column] = trained.shared
    if reference is not None:
        reference = reference.copy()
        reference[column] = trained.moments
    return replace(space, shared=shared, reference=reference)


def _train(
    speakers: Sequence[Rated],
    column: int,
    view: View,
    space: Space,
    settings: TrainingSettings,
    base: Pool | None,
    most_members: int,
) -> Trained:
    dimension, share = DIMENSIONS[column], settings.shrinkage
    examples = [
        Example(space.standardise(s.track.features[view]), s.targets[:, column], s.weight)
        for s in speakers
    ]
    names = {speaker.speaker for speaker in speakers}
    old = [m for m in (base.of(dimension, view) if base else ()) if m.speaker not in names]
    shared = fit_shared(examples, space.shared[column] if old else None)

    jobs = (delayed(train_ssrm)(z, target, settings) for z, target, _ in examples)
    running = Parallel(-1, prefer="threads", return_as="generator")(jobs)
    fits = list(tracked(running, f"Training {dimension}", len(examples)))
    own = np.array([np.append(weights, bias) for weights, bias, _ in fits])
    # If there are too many, those stay whose model does best on everybody's speech.
    ranking = np.argsort([-agreement(model, shared.moments).r for model in own], kind="stable")
    chosen = sorted(ranking[: max(most_members - len(old), 1)])

    held_out = [np.empty(0)] * len(examples)
    for group, model in shared.folds:
        others = [index for index in chosen if index not in group] or chosen
        mean = (share * model + (1 - share) * own[others].mean(axis=0)).astype(np.float32)
        for index in group:
            held_out[index] = examples[index].z @ mean[:-1] + mean[-1]
    gain, centre = 1.0, agreement(shared.model, shared.moments).mean_y
    if settings.calibrate:  # regression and averaging both shrink the scale
        spread = [np.mean((values - centre) ** 2) for values in held_out]
        variance = np.average(spread, weights=[example.weight for example in examples])
        wanted = agreement(shared.model, shared.moments).var_y
        gain = min(float(np.sqrt(wanted / (variance + 1e-9))), MAX_GAIN)

    def calibrated(model: Floats) -> Floats:
        return np.append(gain * model[:-1], centre + gain * (model[-1] - centre))

    # The base's members were shrunk toward its shared model. They follow it to the new one.
    shift = share * (calibrated(shared.model) - space.shared[column])
    members = [replace(m, weights=m.weights + shift[:-1], bias=m.bias + shift[-1]) for m in old]
    for index in chosen:
        speaker, model = (
            speakers[index],
            calibrated(share * shared.model + (1 - share) * own[index]),
        )
        details = fits[index][2] | {"lag_s": speaker.lag_s[column]}
        members.append(
            SSRM(dimension, view, speaker.speaker, speaker.origin, model[:-1], model[-1], details)
        )
    tested = [centre + gain * (values - centre) for values in held_out]
    return Trained(members[-most_members:], calibrated(shared.model), shared.moments, tested)


def _best_blend(
    lld: list[tuple[Rated, Floats]], encoder: list[tuple[Rated, Floats]], column: int
) -> float:
    """The encoder's share that gives the best mean r on unseen speakers."""
    scores = [
        [pearson(a + share * (b - a), speaker.targets[:, column]) for share in BLENDS]
        for (speaker, a), (_, b) in zip(lld, encoder, strict=True)
    ]
    return round(float(BLENDS[np.mean(scores, axis=0).argmax()]), 2)
