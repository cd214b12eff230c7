"""The INTERSPEECH 2009 and 2010 feature sets: one vector of statistics for a whole clip."""

from collections.abc import Sequence
from functools import cache
from typing import Any, Literal, TypeAlias

import numpy as np

from streamer.features.smile import binding
from streamer.units import FRAME_SAMPLES, SAMPLE_RATE, Bools, Floats, Samples

FeatureSet: TypeAlias = Literal["IS09", "IS10"]

SHORTEST_SAMPLES = SAMPLE_RATE // 10  # IS10 gives NaN for less


def functionals(samples: Samples, feature_set: FeatureSet) -> Floats:
    """384 values for IS09, 1,582 for IS10."""
    samples = np.pad(samples, (0, max(0, SHORTEST_SAMPLES - len(samples))))
    values: Floats = _extractor(feature_set)(samples / np.float32(32768), SAMPLE_RATE).ravel()
    return np.nan_to_num(values, posinf=0, neginf=0)


def span_functionals(samples: Samples, spans: Sequence[range], feature_set: FeatureSet) -> Floats:
    """One row for each range of a recording's frames."""
    frames = samples.reshape(-1, FRAME_SAMPLES)
    return np.array([functionals(frames[s.start : s.stop].ravel(), feature_set) for s in spans])


def mfcc_columns(feature_set: FeatureSet) -> Bools:
    """Which of the values describe MFCCs: 288 in IS09, 630 in IS10."""
    return np.array(["mfcc" in name for name in _extractor(feature_set).feature_names])


@cache
def _extractor(feature_set: FeatureSet) -> Any:
    import opensmile  # brings pandas, and takes a quarter of a second

    vars(opensmile.core.lib)["bytes"] = binding().bytes  # the same cure for paths beyond ASCII
    return opensmile.Smile(opensmile.FeatureSet[feature_set], opensmile.FeatureLevel.Functionals)
