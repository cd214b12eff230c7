"""Is this pool better than the starter pool, and what should its owner do next?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy.special import stdtrit

from streamer.reports.account import listing
from streamer.training.evaluation.protocol import Evaluation
from streamer.training.evaluation.scores import MIN_TELLING_S, Scored
from streamer.units import DIMENSIONS, Dimension, counted

FEWEST_SPEAKERS = 3
SMALL_DIFFERENCE = 0.05  # of CCC: an interval within this shows the two pools to be alike
USEFUL_CCC = 0.2
HOW_TO_READ = (
    "Figures are mean agreements with the ratings (CCC: 0 is chance, 1 is perfect), on speakers "
    "whom the pool was not trained on. The interval holds the true difference with 95% confidence."
)


@dataclass(frozen=True)
class AgainstStarter:
    """The difference in CCC on the same frames, paired over speakers, with Student's interval."""

    verdict: Literal["better", "worse", "unclear"]
    difference: float | None
    interval: tuple[float, float] | None
    speakers: int
    ccc: float | None
    starter_ccc: float | None
    worse_for: list[str]  # the greatest loss first

    @classmethod
    def of(cls, speakers: Sequence[Scored], dimension: Dimension) -> Self:
        pairs = {}
        for one in speakers:
            if (scores := one.scores.get(dimension)) and scores.is_telling:
                pairs[one.speaker.speaker] = [
                    scores.frames[m].ccc for m in ("consensus", "starter")
                ]
        if not (count := len(pairs)):
            return cls("unclear", None, None, 0, None, None, [])
        own, starter = np.array(list(pairs.values()), float).T
        gains, interval = own - starter, None
        verdict: Literal["better", "worse", "unclear"] = "unclear"
        if count > 1:
            t = stdtrit(count - 1, 0.975)  # scipy.stats has it too, and takes a second to load
            margin = t * gains.std(ddof=1) / count**0.5
            interval = _rounded(gains.mean() - margin), _rounded(gains.mean() + margin)
            if count >= FEWEST_SPEAKERS and (interval[0] > 0 or interval[1] < 0):
                verdict = "better" if gains.mean() > 0 else "worse"
        worse = [name for gain, name in sorted(zip(gains, pairs, strict=True)) if gain < 0]
        means = _rounded(own.mean()), _rounded(starter.mean())
        return cls(verdict, _rounded(gains.mean()), interval, count, *means, worse)


def conclusions(evaluation: Evaluation) -> list[str]:
    """A paragraph for each rated dimension, with what to do next, and one on how to read them."""
    unseen = [one for one in evaluation.speakers if one.exposure == "unseen" and one.scores]
    if not unseen:
        return [
            "No verdict: the pool was trained on every speaker here, so these scores flatter it. "
            "Score it on other speakers, or run `evaluate --leave-one-out` without --pool."
        ]
    is_starter = evaluation.given == evaluation.starter and not evaluation.cross_validated
    say = _of_starter if is_starter else _of_own
    paragraphs = [
        f"{dimension.capitalize()}: {say(AgainstStarter.of(unseen, dimension), dimension)}"
        for dimension in DIMENSIONS
        if any(dimension in one.scores for one in unseen)
    ]
    if is_starter:
        return [*paragraphs, "To see whether a pool of your own does better, add --leave-one-out."]
    return [*paragraphs, HOW_TO_READ]


def _of_starter(found: AgainstStarter, dimension: Dimension) -> str:
    if found.ccc is None:
        return f"no speaker has {MIN_TELLING_S} s of speech with ratings that vary."
    follows = "follows" if found.ccc >= USEFUL_CCC else "hardly follows"
    return (
        f"the starter pool {follows} these ratings, with a mean agreement of {found.ccc:z.2f} over "
        f"{counted(found.speakers, 'speaker')} (CCC: 0 is chance, 1 is perfect)."
    )


def _of_own(found: AgainstStarter, dimension: Dimension) -> str:
    if found.ccc is None or found.starter_ccc is None:
        return (
            f"too few speakers to say. None has {MIN_TELLING_S} s of speech with ratings "
            "that vary, and values from this pool. Rate more clips of each speaker."
        )
    figures = f"{found.ccc:z.2f} against the starter pool's {found.starter_ccc:z.2f}"
    figures += f" over {counted(found.speakers, 'speaker')}"
    figures += f", a difference of {found.difference:+z.2f}"
    if found.interval:
        figures += " (interval {:+z.2f} to {:+z.2f})".format(*found.interval)
    enough = found.speakers >= FEWEST_SPEAKERS
    if found.verdict == "better":
        finding, advice = "your pool is better", f"Use it for {dimension}, with --pool."
    elif found.verdict == "worse":
        finding = "your pool is worse"
        advice = "Keep the starter pool. Check the ratings and their scale, or rate more speakers."
    elif enough and found.interval and max(map(abs, found.interval)) < SMALL_DIFFERENCE:
        finding, advice = "the two pools do alike", "Keep the starter pool, which met more voices."
    else:
        finding = "too few speakers to say"
        advice = "Keep the starter pool for now, and rate more speakers."
    if max(found.ccc, found.starter_ccc) < USEFUL_CCC:
        advice = f"Both are near chance, so rely on neither for {dimension}. Check the ratings."
    lost = f" It lost on {listing(found.worse_for)}." if found.worse_for else ""
    return f"{finding}. It scores {figures}.{lost} {advice}"


def _rounded(value: float | np.floating) -> float:
    return round(float(value), 4)
