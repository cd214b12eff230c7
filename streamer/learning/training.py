"""From rated speakers to a pool."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamer.crm.pool import SSRM, Origin, Pool, Space
from streamer.errors import UserError
from streamer.features.track import Track
from streamer.learning.moments import agreement, moments_of, ridge
from streamer.learning.ssrm import train_ssrm
from streamer.settings import Settings
from streamer.units import DIMENSIONS, FRAME_S, Floats

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rated:
    speaker: str
    track: Track
    targets: Floats  # (frames, 2) along DIMENSIONS: NaN where unrated, already shifted by the lag
    origin: Origin = "supervised"
    lag_s: tuple[float, float] = (0.0, 0.0)


def train_pool(speakers: Sequence[Rated], settings: Settings, base: Pool | None = None) -> Pool:
    everything = np.concatenate([s.track.features["lld"] for s in speakers])
    space = Space(everything.mean(0), everything.std(0) + 1e-6, np.zeros(0))
    members, shared, reference = [], [], []
    share = settings.training.shrinkage
    for column, dimension in enumerate(DIMENSIONS):
        data = []
        for s in speakers:
            rated = np.isfinite(s.targets[:, column])
            if rated.sum() * FRAME_S >= 10 and s.targets[rated, column].std() > 0.02:
                z = space.standardise(s.track.features["lld"][rated])
                data.append((s, z, s.targets[rated, column]))
        if not data:
            raise UserError("No speaker has enough rated speech.")
        reference.append(np.mean([moments_of(z, y) for _, z, y in data], axis=0))
        shared.append(ridge(reference[-1], 0.3))
        fit = agreement(shared[-1], reference[-1])
        gain = np.sqrt(fit.var_y / fit.var_x)
        for s, z, y in data:
            weights, bias, details = train_ssrm(z[::3], y[::3], settings.training)
            model = gain * (share * shared[-1] + (1 - share) * np.append(weights, bias))
            model[-1] += (1 - gain) * fit.mean_y
            details["lag_s"] = s.lag_s[column]
            members.append(
                SSRM(dimension, "lld", s.speaker, s.origin, model[:-1], model[-1], details)
            )
    space = Space(space.mean, space.scale, np.array(shared), np.array(reference))
    return Pool({"lld": space}, tuple(members), tuple(s.speaker for s in speakers))
