"""The public corpora of the starter pools: how their files are named, and where emotions lie.

None of them has valence or arousal ratings. Their targets are mapped from categories, at the
coordinates of Russell and Mehrabian (1977). Those of neutral and calm are our own choice.
"""

import re
from typing import NamedTuple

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


class Naming(NamedTuple):
    stem: re.Pattern[str]  # of a clip's file, with the groups `speaker` and `code`
    emotions: dict[str, str]  # by code


_NUMBERED = re.compile(r"03-01-(?P<code>\d\d)-\d\d-\d\d-\d\d-(?P<speaker>\d\d)")
NAMING = {
    "crema-d": Naming(
        re.compile(r"(?P<speaker>\d{4})_[A-Z]{3}_(?P<code>[A-Z]{3})_[A-Z]{1,2}"),
        {
            "ANG": "anger",
            "DIS": "disgust",
            "FEA": "fear",
            "HAP": "happiness",
            "NEU": "neutral",
            "SAD": "sadness",
        },
    ),
    "emodb": Naming(
        re.compile(r"(?P<speaker>\d\d)[ab]\d\d(?P<code>[A-Z])[a-z]"),
        {
            "W": "anger",
            "L": "boredom",
            "E": "disgust",
            "A": "fear",
            "F": "happiness",
            "T": "sadness",
            "N": "neutral",
        },
    ),
    "ravdess": Naming(
        _NUMBERED,
        {
            "01": "neutral",
            "02": "calm",
            "03": "happiness",
            "04": "sadness",
            "05": "anger",
            "06": "fear",
            "07": "disgust",
            "08": "surprise",
        },
    ),
    "banglaser": Naming(  # named like RAVDESS, with other codes
        _NUMBERED,
        {"01": "happiness", "02": "sadness", "03": "anger", "04": "surprise", "05": "neutral"},
    ),
    "nemo": Naming(
        re.compile(r"(?P<speaker>[A-Z]{2}\d)_(?P<code>[a-z]+)_\d+"),
        {
            "anger": "anger",
            "fear": "fear",
            "happiness": "happiness",
            "sadness": "sadness",
            "neutral": "neutral",
            "surprised": "surprise",
        },
    ),
}
