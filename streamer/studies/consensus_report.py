"""The consensus study in words, tables and the paper's figures."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from matplotlib.ticker import MaxNLocator

from streamer.reports import plots
from streamer.reports.account import CCC, POOL, Account, listing
from streamer.reports.page import Html
from streamer.reports.table import ResultTable
from streamer.studies.consensus import FEEDS, ConsensusStudy, PairedTest
from streamer.units import Dimension, counted

SIGNIFICANT = 0.05
ONE_ORDER = "Test 1: one order of arrival"
ALL_ORDERS = "Test 2: each speaker's median over the orders"
REPEATED = f"Test 3: one speaker, fed {FEEDS} times"
TEST_COLUMNS = ("gain", "t", "df", "p")
TERMS = (
    "The supervised pool has only the labelled speakers. The semi-supervised one has also learned "
    f"from the unlabelled speakers who came before. Figures are the median CCC. {CCC} t, df "
    "(degrees of freedom) and p are those of a paired t-test: a p below 0.05 is unlikely by chance."
)
RED_EX = (
    "RED-EX, the exclusion of redundant models, turns away a new model that says the same as one "
    "in the pool, so that one voice cannot outvote the rest. Members are the pool's models."
)


def account_of(study: ConsensusStudy, manifest: Path) -> Account:
    method = "the paper's method, to the letter" if study.literal else "the default method"
    prior = f", building on the starter pool (id {study.prior})" if study.prior else ""
    labelled = counted(len(study.labelled), "labelled speaker")
    orders = counted(study.orders, "order")
    subject = (
        f"{POOL} One was trained on {labelled} of {manifest} "
        f"({listing(study.labelled)}){prior}. By {method}, it then learned from "
        f"{len(study.unlabelled)} others without their ratings, in {orders}. Each "
        "was scored against the ratings on arrival, before being learned."
    )
    cautions = []
    if study.left_out:
        cautions.append(
            "Drawn as labelled, but left out for too little rated speech or for flat ratings: "
            f"{listing(study.left_out)}."
        )
    conclusions = [
        f"{dimension.capitalize()}: {_conclusion(result.all_orders)}"
        for dimension, result in study.results.items()
    ]
    title = f"Learning from the unlabelled speakers of {manifest.name}"
    return Account(title, conclusions, subject, cautions, list(_tables(study)))


def figures_of(study: ConsensusStudy) -> dict[str, Html]:
    return {
        ONE_ORDER: _boxes({name: result.one_order for name, result in study.results.items()}),
        ALL_ORDERS: _boxes({name: result.all_orders for name, result in study.results.items()}),
        REPEATED: _feeds(study),
    }


def _conclusion(test: PairedTest) -> str:
    if not test.differing or test.median_ours is None or test.median_theirs is None:
        return (
            "no gain can be measured, since no speaker was scored after a new model had joined. "
            "A model must be admitted before a later speaker arrives: add unlabelled speakers."
        )
    if test.p is None or test.t is None or test.p >= SIGNIFICANT:
        finding = "made no clear difference"
    else:
        finding = "helped" if test.t > 0 else "did harm"
    return (
        f"learning from unlabelled speakers {finding}. The agreement with the ratings (CCC, where "
        f"0 is chance and 1 is perfect) went from {test.median_theirs:z.3f} to "
        f"{test.median_ours:z.3f}, with p = {_p(test)}."
    )


def _tables(study: ConsensusStudy) -> Iterator[ResultTable]:
    results = study.results.items()
    columns = ["dimension", "semi-supervised", "supervised", *TEST_COLUMNS]
    yield ResultTable(ONE_ORDER, columns, [[n, *_cells(r.one_order)] for n, r in results], TERMS)
    yield ResultTable(ALL_ORDERS, columns, [[n, *_cells(r.all_orders)] for n, r in results])
    scores = "CCC with\nRED-EX", "CCC without\nRED-EX"
    members = "members with\nRED-EX", "members without\nRED-EX"
    yield ResultTable(
        REPEATED,
        ["dimension", *scores, *TEST_COLUMNS, *members],
        [
            [name, *_cells(r.repeated), r.members_with_red_ex[-1], r.members_without_red_ex[-1]]
            for name, r in results
        ],
        RED_EX,
    )
    fates = sorted({"included"}.union(*(r.decisions for _, r in results)))
    yield ResultTable(
        "What became of the new models, in an average order",
        ["dimension", *fates, "share of frames in\nwhich each votes"],
        [[name, *(r.decisions.get(fate, 0.0) for fate in fates), r.voting] for name, r in results],
        "How many were included, and how many were turned away for each reason. In each frame of "
        "40 ms, only the models that agree with most others have a vote.",
    )


def _cells(test: PairedTest) -> list[object]:
    ours, theirs = test.median_ours, test.median_theirs
    if ours is None or theirs is None:
        return [None] * (2 + len(TEST_COLUMNS))
    medians = [f"{ours:z.3f}", f"{theirs:z.3f}"]
    if not test.differing:
        return [*medians, *[None] * len(TEST_COLUMNS)]
    return [*medians, f"{ours - theirs:+z.3f}", test.t, test.df, _p(test)]


def _p(test: PairedTest) -> str:
    return "-" if test.p is None else f"{test.p:.2g}"


def _boxes(tests: Mapping[Dimension, PairedTest]) -> Html:
    with plots.drawing() as figure:
        panels = figure.subplots(1, len(tests), sharey=True, squeeze=False)[0]
        for axes, (dimension, test) in zip(panels, tests.items(), strict=True):
            plots.box_plot(axes, {"semi-supervised": test.ours, "supervised": test.theirs})
            plots.mark_chance(axes, 0)
            axes.set_title(dimension.capitalize())
        panels[0].set_ylabel("CCC")
        return plots.image(figure, "A dot for each unlabelled speaker. Boxes span the quartiles.")


def _feeds(study: ConsensusStudy) -> Html:
    feeds = range(1, FEEDS + 1)
    with plots.drawing(9, 4.4) as figure:
        grid = figure.subplots(2, len(study.results), sharex=True, sharey="row", squeeze=False)
        for (above, below), (dimension, result) in zip(grid.T, study.results.items(), strict=True):
            for label, style, scores, sizes in (
                ("with RED-EX", "o-", result.repeated.ours, result.members_with_red_ex),
                ("without RED-EX", "x--", result.repeated.theirs, result.members_without_red_ex),
            ):
                above.plot(feeds, scores, style, markersize=4)
                below.plot(feeds, sizes, style, markersize=4, label=label)
            plots.mark_chance(above, 0)
            above.set_title(dimension.capitalize())
            below.set(xlabel="Feed", xticks=feeds)
            below.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        grid[0, 0].set_ylabel("CCC before the feed")
        grid[1, 0].set_ylabel("Members after it")
        grid[1, 0].legend()
        return plots.image(figure, "The same speech, given to the learner again and again.")
