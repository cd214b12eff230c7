"""The cooperative study in words, tables and learning curves."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from streamer.reports import plots
from streamer.reports.account import Account
from streamer.reports.page import Html
from streamer.reports.table import ResultTable
from streamer.studies.cooperative import SHARES, CooperativeStudy
from streamer.units import counted

LEVELS = (0.001, 0.01, 0.05)
CHANCE = 0.5
WIDE_MARGIN = 0.05
LAST_ROUND = "After the last round"
STRATEGIES = {
    "PL": "passive: random clips",
    "AL-lc": "active: least certain clips",
    "AL-mc": "active: fairly certain clips",
    "coAL": "active: two views choose",
    "self-training": "the machine alone",
    "co-training": "the machine alone, two views",
    "co-training-random": "the same, with random views",
    "svCL": "active, then self-training",
    "xvCL": "active, then co-training",
    "mvCL": "two views for both",
}
TERMS = (
    "UAR, the unweighted average recall, is the share of validation clips put in the right class, "
    "with both classes counting alike: 50% is chance. ± is its standard deviation over the runs. "
    "In passive learning (PL) the person labels random clips, and in active learning (AL) those "
    "that the classifier asks for. In Cooperative Learning (CL) the machine also labels those that "
    "it is surest of, with a single view (sv), across views (xv) or with multiple views (mv). A "
    "view is one part of the sound's features. Labels saved is the share of the pool that the "
    "person had not labelled when the UAR came within 1 point of that with every label, and stayed."
)


def account_of(study: CooperativeStudy, manifest: Path) -> Account:
    first, second = study.setup.classes
    subject = (
        f"The labels in {manifest} stand in for a person, who teaches a classifier to tell "
        f"{first} from {second} by the acoustic features called {study.setup.features}. The pool, "
        f"here the clips that may be labelled, has {study.pool_size} clips of "
        f"{counted(len(study.pool_speakers), 'speaker')}. Each classifier is validated on "
        f"{study.validation_size} clips of {counted(len(study.validation_speakers), 'other')}. "
        f"Figures are means of {counted(study.runs, 'run')}."
    )
    cautions = []
    if study.uar_margin > WIDE_MARGIN:
        cautions.append(
            f"{study.validation_size} validation clips are too few: with other such clips, any "
            f"score here could be up to {100 * study.uar_margin:.0f} points higher or lower. The "
            "runs share these clips, so ± and p do not show that. Add clips and speakers."
        )
    title = f"Cooperative Learning on {manifest.name}"
    return Account(title, list(_conclusions(study)), subject, cautions, list(_tables(study)))


def figures_of(study: CooperativeStudy) -> dict[str, Html]:
    machine_alone = [name for name, result in study.strategies.items() if not result.p_values]
    with plots.drawing(10, 3.6) as figure:
        active, cooperative, machine = figure.subplots(1, 3, sharey=True)
        _plot(active, study, "The person alone", ["PL", "AL-lc", "AL-mc", "coAL"], "human")
        _plot(cooperative, study, "Together", ["PL", "svCL", "xvCL", "mvCL"], "human")
        _plot(machine, study, "The machine alone", machine_alone, "machine")
        active.set_ylabel("UAR (%)")
        caption = "Mean and standard deviation over the runs. Dashed: every label. Dotted: chance."
        return {LAST_ROUND: plots.image(figure, caption)}


def _conclusions(study: CooperativeStudy) -> Iterator[str]:
    yield (
        f"With every label, the classifier gets {study.full_uar:.1%} right (UAR, the mean over "
        f"both classes), where chance gets {CHANCE:.0%}."
    )
    if study.full_uar - study.uar_margin <= CHANCE:
        yield "That cannot be told from chance here, so nothing follows about saving labels."
    elif study.runs < 2:
        yield "One run cannot tell the strategies apart. Ask for more with --runs."
    else:
        signs = {name: (_comparison(study, name, "PL") or " ")[0] for name in study.strategies}
        better, worse = ([name for name in signs if signs[name] == sign] for sign in "+-")
        yield (
            "With as many labels, no strategy did clearly better than choosing clips at random."
            if not better
            else f"With as many labels, these beat choosing clips at random: {_described(better)}."
        ) + (f" These did worse than random: {_described(worse)}." if worse else "")
        if study.uar_margin > WIDE_MARGIN:
            yield "With so few validation clips, that may not hold for other speakers."


def _described(names: list[str]) -> str:
    return ", ".join(f"{name} ({STRATEGIES[name]})" for name in names)


def _tables(study: CooperativeStudy) -> Iterator[ResultTable]:
    columns = ["Strategy", "UAR (%)", "Human\nlabels", "Machine\nlabels", "Labels\nsaved (%)"]
    rows: list[list[object]] = []
    for name, result in study.strategies.items():
        labels = round(result.human_labels), round(result.machine_labels)
        uar, saved = _percent(result.uar, result.uar_sd), _percent(result.labels_saved)
        rows.append([_described([name]), uar, *labels, saved])
    yield ResultTable(LAST_ROUND, columns, rows, TERMS)

    compared = {name: result for name, result in study.strategies.items() if result.p_values}
    yield ResultTable(
        "UAR (%) by the share of the pool that the person labelled",
        ["Strategy", *(f"{share}%" for share in SHARES), "Rounds 4 to 12"],
        [
            [name, *map(_percent, r.uar_at_percent.values()), _percent(r.mean_uar, r.mean_uar_sd)]
            for name, r in compared.items()
        ],
        "A dash is a share that the strategy's rounds did not cover. The last column is the "
        "paper's Table IV.",
    )
    yield ResultTable(
        "Is the row better (+) or worse (-) than the column?",
        ["Strategy", *compared],
        [[name, *(_comparison(study, name, other) for other in compared)] for name in compared],
        "Over rounds 4 to 12, as in the paper's Table V. The number is a level that p, of a t-test "
        "paired over the runs, lies below. n.s. is not significant.",
    )


def _percent(value: float | None, sd: float | None = None) -> str | None:
    if value is None:
        return None
    return f"{100 * value:.1f}" + ("" if sd is None else f" ± {100 * sd:.1f}")


def _comparison(study: CooperativeStudy, name: str, other: str) -> str | None:
    first, second = study.strategies[name], study.strategies[other]
    if (p := first.p_values.get(other)) is None:
        return None
    sign = "+" if (first.mean_uar or 0) > (second.mean_uar or 0) else "-"
    return next((f"{sign} {level}" for level in LEVELS if p < level), "n.s.")


def _plot(axes: Axes, study: CooperativeStudy, title: str, names: list[str], labeller: str) -> None:
    for name in names:
        curve = study.strategies[name].curve
        labels = [getattr(point, f"{labeller}_labels") for point in curve]
        uar, sd = 100 * np.transpose([(point.uar, point.uar_sd) for point in curve])
        (line,) = axes.plot(labels, uar, label=name)
        axes.fill_between(labels, uar - sd, uar + sd, color=line.get_color(), alpha=0.1, lw=0)
    axes.axhline(100 * study.full_uar, color=plots.INK, linestyle="--", linewidth=0.9)
    plots.mark_chance(axes, 100 * CHANCE)
    axes.set(title=title, xlabel=f"{labeller.capitalize()} labels")
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
