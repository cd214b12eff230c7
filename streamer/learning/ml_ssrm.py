"""From an unlabelled sequence to machine-labelled SSRMs: step 2 of Martinelli et al. 2016."""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from streamer.crm.pool import SSRM, Pool
from streamer.features.track import Track
from streamer.learned import Decision, mean_model
from streamer.learning.moments import agreement, moments_of, ridge
from streamer.learning.reference import reference_of
from streamer.learning.ssrm import train_ssrm
from streamer.pipeline import score
from streamer.settings import Settings
from streamer.units import DIMENSIONS, FRAME_S, Bools, Dimension, Floats, Ints, frames_in

# Before this, features rest on a syllable or two. Noise that fools the gate is seldom longer.
SETTLING_FRAMES = frames_in(1)
FLAT = 0.01  # labels with a smaller standard deviation teach nothing
STRIDE = 3  # neighbouring frames are near copies

# These four were chosen on CREMA-D and EmoDB.
SMOOTHING_FRAMES = frames_in(2.5)
LOOK_AHEAD_FRAMES = frames_in(1)
ANCHOR_WEIGHT = 0.2
ANCHOR_PENALTY = 0.05


class Proposal(NamedTuple):
    """What a sequence gave: a decision for each dimension, and the models that now wait."""

    decisions: list[Decision]
    models: list[SSRM]


def propose(speaker: str, track: Track, teacher: Pool, settings: Settings) -> Proposal:
    literal = settings.learner.literal
    proposal = Proposal([], [])
    values = score(track, teacher, settings)
    if not literal:
        values[_age(track.fresh) < SETTLING_FRAMES] = np.nan

    for dimension, labels in zip(DIMENSIONS, values.T, strict=True):
        if not teacher.of(dimension):
            continue
        labelled = np.isfinite(labels)
        figures = {
            "speech_s": round(len(track) * FRAME_S, 2),
            "labelled_s": round(int(labelled.sum()) * FRAME_S, 2),
        }
        if figures["labelled_s"] < settings.learner.min_speech_s:
            decision = Decision(speaker, dimension, "excluded", "too_few_labels", figures)
        elif (spread := float(labels[labelled].std())) < FLAT:
            figures["label_sd"] = round(spread, 4)
            decision = Decision(speaker, dimension, "excluded", "flat_labels", figures)
        else:
            decision = Decision(speaker, dimension, "waiting", "trained", figures)
            proposal.models.append(_train(speaker, dimension, track, labels, teacher, settings))
        proposal.decisions.append(decision)
    return proposal


def with_hindsight(labels: Floats, fresh: Bools) -> Floats:
    """Each label averaged with those before and after it, though never across a silence.

    A model that copies its teacher learns nothing. But emotion outlasts a sentence and most of
    the teacher's errors do not, so these labels are better than the live ones.
    """
    smooth = []
    for stretch in np.split(labels, np.flatnonzero(fresh[1:]) + 1):
        known = np.isfinite(stretch)
        padded = np.pad([np.nan_to_num(stretch), known], ((0, 0), (0, LOOK_AHEAD_FRAMES)))
        total, weight = gaussian_filter1d(padded, SMOOTHING_FRAMES, mode="constant")
        # Live values lag behind the voice, so the average is centred a little ahead.
        smooth.append(
            total[LOOK_AHEAD_FRAMES:] / np.where(known, weight[LOOK_AHEAD_FRAMES:], np.nan)
        )
    return np.concatenate(smooth)


def _train(
    speaker: str,
    dimension: Dimension,
    track: Track,
    labels: Floats,
    teacher: Pool,
    settings: Settings,
) -> SSRM:
    literal = settings.learner.literal
    rows = np.flatnonzero(np.isfinite(labels))[::STRIDE]
    z = teacher.spaces["lld"].standardise(track.features["lld"][rows])
    targets = labels if literal else with_hindsight(labels, track.fresh)
    weights, bias, details = train_ssrm(z, targets[rows], settings.training)
    model = np.append(weights, bias)
    if not literal:
        old, reference = mean_model(teacher.of(dimension)), reference_of(teacher, dimension)
        heard = moments_of(z, labels[rows])
        # Smoothing and regression both shrink. The speaker keeps the mean and the spread that the
        # teacher heard, so a lasting mood is learned as one. Elsewhere, the pool's scale holds.
        taught = agreement(model, heard)
        model = _rescaled(model, heard, taught.mean_y, taught.var_y)
        model = _anchored(model, old, heard, reference)
        usual = agreement(old, reference)
        model = _rescaled(model, reference, usual.mean_x, usual.var_x)
    details |= {
        "labelled_s": round(len(rows) * STRIDE * FRAME_S),
        "encoder": settings.encoder.enabled,
        "literal": literal,
    }
    return SSRM(dimension, "lld", speaker, "machine", model[:-1], model[-1], details)


def _anchored(model: Floats, old: Floats, heard: Floats, reference: Floats) -> Floats:
    """The model nearest to `model` on the speech just heard, and to `old` on the reference.

    One speaker in one room says nothing about how other voices differ. So the model keeps what
    it learned along the directions in which this voice moved, and is the old one along the rest.
    """
    joint = heard + ANCHOR_WEIGHT * reference
    joint[:-1, -1] = heard[:-1, :-1] @ (model - old)
    return old + ridge(joint, ANCHOR_PENALTY)


def _rescaled(model: Floats, moments: Floats, mean: float, variance: float) -> Floats:
    """The model, with the gain and offset that give it this mean and variance on `moments`."""
    now = agreement(model, moments)
    gain = np.sqrt(abs(variance) / max(now.var_x, FLAT**4))
    return np.append(gain * model[:-1], gain * (model[-1] - now.mean_x) + mean)


def _age(fresh: Bools) -> Ints:
    """For each frame, the frames since the short memory was cleared."""
    rows = np.arange(len(fresh))
    age: Ints = rows - np.maximum.accumulate(rows * fresh)
    return age
