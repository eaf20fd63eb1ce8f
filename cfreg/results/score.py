"""What every way of ranking has: the figures that it needs, a row's merit, and the words for
both.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cfreg.log import CUE_SCORE_NAME, STANDARD_SCORE_NAME, RunLog, TaskLog, real_key
from cfreg.plugin.specs import SITES, Site
from cfreg.results.cells import Cell, Cells, Column, levels_of, missing_result, site_of, with_role
from cfreg.results.statistics import REPLICATES, TIE, Bootstrap, Estimate, Floats, mean_of_finite


@dataclass(frozen=True)
class Scorecard:
    """One row's score, and the means of its parts by name."""

    score: Estimate
    parts: Mapping[str, float]


@dataclass(frozen=True)
class Wording:
    heading: str
    """What tables call it."""
    unit: str
    digits: int
    """Of a lead."""
    legend: str
    """The sentence under a table."""
    terms: Mapping[str, str]
    """What its heading and its parts mean, for the page."""
    scale: str = ""
    """How to tell whether a figure is good."""


class Ranking(ABC):
    wording: Wording
    parts: Sequence[str] = ()
    """The columns that stand beside its figure. A way without parts shows each site's main figure
    instead.
    """
    gates_must_be_measured: bool
    """Whether it has no defence of its own against what validity and specificity keep out."""

    @property
    @abstractmethod
    def columns(self) -> list[Column]:
        """The figures that a row needs for a rank."""

    @abstractmethod
    def values(
        self, cards: Mapping[str, Scorecard], places: Mapping[str, Estimate]
    ) -> dict[str, Estimate]:
        """Of the rows that have these scores and mean ranks. Higher is better."""

    def why_unranked(self, card: Scorecard | None) -> str:
        """Beyond the reasons that all ways share."""
        return ""

    @abstractmethod
    def grounds(self, score: float | None) -> str:
        """What follows "leads" in a sentence."""


_ROBUSTNESS_TERMS = {
    "validity": (
        "The share of counterfactuals that the classifier assigns to the target class. "
        "An invalid one counts as 0 in the score and in each of its parts."
    ),
    "input": (
        "How steady the counterfactual is when the input is slightly perturbed and explained "
        "again: 1 if it stays put, and 0 if it turns invalid or moves by as much as the change "
        "that it proposed."
    ),
    "model": (
        "The share of changed classifiers, such as retrained ones, that assign the counterfactual "
        "to the target."
    ),
    "execution": (
        "The share of a counterfactual's imperfect copies, such as noisy ones, that keep the "
        "target class."
    ),
    "steadiness": (
        "How well a counterfactual survives one perturbation, from 0 (lost) to 1 (unmoved). "
        "Input, model and execution are its means over the perturbations that the first note "
        "under the leaderboard names. Other perturbations do not count in the score."
    ),
}


@dataclass(frozen=True)
class ScoreFormula:
    name: str
    """As a log records it."""
    factors: tuple[str, ...]
    """The roles of the metrics whose product is a factual's merit before any perturbation."""
    wording: Wording
    beside: Mapping[str, str]
    """The roles of metrics that its table shows and that are no part of it, each with the arrow
    toward better.
    """


STANDARD = ScoreFormula(
    STANDARD_SCORE_NAME,
    ("confirmed", "closeness"),
    Wording(
        heading="score",
        unit="points of score",
        digits=1,
        legend=(
            "The score is 100 × the mean over factuals of confirmed × closeness × (input + model "
            "+ execution) / 3."
        ),
        terms={
            "score": (
                "From 0 to 100: the mean over the images of 100 × confirmed × closeness × (input "
                "+ model + execution) / 3. It does not depend on which other methods ran. The bar "
                "shows it, and the brackets hold its 95% interval."
            ),
            "confirmed": (
                "The share of judges that also see the target class. A judge is a network that "
                "takes no part in validity, and it was taught to reject blends, overlays and "
                "speckle."
            ),
            "closeness": (
                "How little was changed: 1 is no change, and 0 is as far as a typical real image "
                "of the target class. An invalid counterfactual gets 0, however little it changed."
            ),
            **_ROBUSTNESS_TERMS,
        },
        scale=(
            "A real image of the target, picked at random, scores near 0, and so does a change "
            "that fools only the classifier. A method that goes half of the way to such an image, "
            "convinces other networks (the judges) and survives the perturbations scores 50. No "
            "method can reach 100, which would take no change at all."
        ),
    ),
    beside={"validity": "↑"},
)

CUE = ScoreFormula(
    CUE_SCORE_NAME,
    ("faithful",),
    Wording(
        heading="cue score",
        unit="points of cue score",
        digits=1,
        legend=(
            "The cue score is 100 × the mean over factuals of faithful × (input + model + "
            "execution) / 3."
        ),
        terms={
            "cue score": (
                "From 0 to 100: the mean over the images of 100 × faithful × (input + model + "
                "execution) / 3. The bar shows it, and the brackets hold its 95% interval."
            ),
            "faithful": (
                "The share of the method's change that is the true one, which takes away the cue "
                "that the classifier reads: 1 if it changes that and nothing else, and 0 if it "
                "misses it or is invalid."
            ),
            "false-alarm": (
                "How far the method takes away the cues that the classifier does not read: 0 if "
                "it leaves them alone, and 1 if it removes them all. Only valid counterfactuals "
                "count."
            ),
            "standard score": (
                "The score of a run without cues. It asks for a near, steady picture of the "
                "target class, and cannot tell whether that picture is true of the classifier."
            ),
            **_ROBUSTNESS_TERMS,
        },
        scale=(
            "Taking away just the cue that the classifier reads scores near 100. Taking away all "
            "of K cues, which needs no classifier, scores 100 / K or somewhat more in the mean "
            "over the cues."
        ),
    ),
    beside={"validity": "↑", "false-alarm": "↓"},
)

FORMULAS = {formula.name: formula for formula in (STANDARD, CUE)}


SITE_NAMES: dict[Site, str] = {"input": "input", "model": "model", "counterfactual": "execution"}
WEAK_JUDGES = 0.8
"""Judges that confirm a smaller share of real target images are not ranked on."""


class NoScoreError(Exception):
    """Says what a task lacks for a score."""


class NotAskedForError(NoScoreError):
    """The user chose plugins that cannot make up a score."""


def _site_part(perturbations: Sequence[Sequence[Floats]], site: Site) -> Floats:
    """`[factuals, models]`.

    Changed models keep a column each; elsewhere every perturbation weighs the same.
    """
    side_by_side = [np.concatenate(levels, 1).astype(float) for levels in perturbations]
    if site == "model":
        return np.concatenate(side_by_side, 1)
    return mean_of_finite(np.stack([mean_of_finite(levels, 1) for levels in side_by_side]), 0)[
        :, None
    ]


@dataclass
class Score(Ranking):
    """A formula, and the columns from which one task makes it."""

    formula: ScoreFormula
    factors: Mapping[str, Column]
    """By role."""
    sites: Mapping[Site, Mapping[str, list[Column]]]
    """At each site, the steadiness under each scored perturbation, level by level."""

    gates_must_be_measured = False

    def __post_init__(self) -> None:
        self.wording = self.formula.wording
        self.parts = (*self.factors, *SITE_NAMES.values())

    @property
    def columns(self) -> list[Column]:
        steadiness = [
            column for site in self.sites.values() for levels in site.values() for column in levels
        ]
        return [*self.factors.values(), *steadiness]

    def values(
        self, cards: Mapping[str, Scorecard], places: Mapping[str, Estimate]
    ) -> dict[str, Estimate]:
        return {name: card.score for name, card in cards.items()}

    def why_unranked(self, card: Scorecard | None) -> str:
        return "its score is undefined" if card is None else ""

    def grounds(self, score: float | None) -> str:
        return f"with a {self.wording.heading} of {score:.1f}"

    def of_factuals(self, cells: Cells, explainer: str, repeat: int) -> dict[str, Floats]:
        """Every factual's parts and score, as `[factuals, models]`. NaN where no perturbed input
        kept its class.

        `factors` is the product of the factors, and `robustness` the mean over the sites.
        """

        def figures(column: Column) -> Floats:
            return cells[column][explainer].scores[repeat]

        parts = {role: figures(column).astype(float) for role, column in self.factors.items()}
        for site, perturbations in self.sites.items():
            levels = [list(map(figures, columns)) for columns in perturbations.values()]
            parts[SITE_NAMES[site]] = _site_part(levels, site)
        robustness = (parts["input"] + parts["model"] + parts["execution"]) / 3
        factors = [parts[role] for role in self.factors]
        whole = {"factors": np.prod(factors, 0), "robustness": robustness}
        return parts | whole | {"score": math.prod(factors, start=100) * robustness}

    def of_repeats(self, cells: Cells, explainer: str) -> list[dict[str, Floats]]:
        """What `of_factuals` gives, for each repeat."""
        repeats = range(len(cells[self.columns[0]][explainer].scores))
        return [self.of_factuals(cells, explainer, repeat) for repeat in repeats]

    def card(self, cells: Cells, explainer: str, bootstrap: Bootstrap) -> Scorecard | None:
        """None for a row that lacks a part."""
        own = [cells[column].get(explainer, Cell("not run")).scores for column in self.columns]
        if not all(own):
            return None
        repeats = self.of_repeats(cells, explainer)
        score = bootstrap.estimate([parts["score"] for parts in repeats], "score", (0, 100))
        if score is None:
            return None
        return Scorecard(
            score, {name: _mean([parts[name] for parts in repeats]) for name in self.parts}
        )


def _mean(repeats: Sequence[Floats]) -> float:
    """Over models, then over factuals, then over repeats, as every estimate's is."""
    means = [mean_of_finite(mean_of_finite(matrix, 1), 0) for matrix in repeats]
    return float(mean_of_finite(np.array(means), 0))


def _metric(log: RunLog, cells: Cells, role: str) -> str:
    names = sorted({column.metric for column in cells if log.plugins[column.metric].role == role})
    if len(names) != 1:
        raise NotAskedForError(
            f"{' and '.join(names)} both measure {role}" if names else f"{role} was not measured"
        )
    return names[0]


def _scored_perturbations(log: RunLog, site: Site) -> list[str]:
    plugins = log.plugins.items()
    if names := [
        name
        for name, one in plugins
        if one.kind == "perturbation" and one.site == site and one.scored
    ]:
        return names
    raise NotAskedForError(f"no scored {SITE_NAMES[site]} perturbation gave figures")


def _first_in_line(
    log: RunLog, names: Sequence[str], metric: str, usable: set[Column]
) -> dict[str, list[Column]]:
    """Of a site's scored perturbations that ran."""
    ran = {}
    for name in names:
        columns = [Column(name, level, metric) for level in levels_of(log, name)]
        if columns := [column for column in columns if column in usable]:
            ran[name] = columns
    first = min((log.plugins[name].scored for name in ran), default=0)
    return {name: columns for name, columns in ran.items() if log.plugins[name].scored == first}


def find_score(
    formula: ScoreFormula, log: RunLog, cells: Cells, left_out: Collection[Column] = ()
) -> Score:
    factors = {role: Column("none", None, _metric(log, cells, role)) for role in formula.factors}
    steadiness = _metric(log, cells, "steadiness")
    asked_for = {site: _scored_perturbations(log, site) for site in SITES[1:]}

    usable = {
        column for column, row in cells.items() if any(cell.estimate for cell in row.values())
    } - set(left_out)
    for column in factors.values():
        if column not in usable:
            raise NoScoreError(f"{column.metric} gave no figures")
    sites = {
        site: _first_in_line(log, names, steadiness, usable) for site, names in asked_for.items()
    }
    for site, perturbations in sites.items():
        if not perturbations:
            raise NoScoreError(f"no scored {SITE_NAMES[site]} perturbation gave figures that count")
    return Score(formula, factors, sites)


def real_share(task: TaskLog, metric: str, scores: Mapping[str, Floats]) -> float | None:
    """What the judges say of real test images of the target; None if there are none."""
    keys = [real_key(task.name, repeat, metric) for repeat in range(len(task.repeats))]
    return float(np.mean([scores[key].mean() for key in keys])) if keys[0] in scores else None


class MeanRank(Ranking):
    wording = Wording(
        heading="mean rank",
        unit="places of mean rank",
        digits=2,
        legend="* marks the front: no row is both more robust and nearer.",
        terms={
            "mean rank": (
                "A method's mean place over all robustness figures. It depends on which other "
                "methods ran. A * beside a rank marks a method that no other beats on both "
                "robustness and distance."
            )
        },
    )
    gates_must_be_measured = True

    def __init__(self, columns: list[Column]) -> None:
        self._columns = columns

    @property
    def columns(self) -> list[Column]:
        return self._columns

    def values(
        self, cards: Mapping[str, Scorecard], places: Mapping[str, Estimate]
    ) -> dict[str, Estimate]:
        return {name: Estimate(-place.mean, 0, -place.replicates) for name, place in places.items()}

    def grounds(self, score: float | None) -> str:
        return "by mean rank"


def robustness_columns(cells: Cells) -> list[Column]:
    """One that nobody has, or that not everybody can have, counts against nobody."""
    return [
        column
        for column, row in cells.items()
        if column.perturbation != "none"
        and any(cell.status == "ok" for cell in row.values())
        and not any(
            cell.status == "skipped" and cell.culprit == column.perturbation
            for cell in row.values()
        )
    ]


def _weights(log: RunLog, columns: Sequence[Column]) -> dict[Column, float]:
    """Equal for each site, within it for each perturbation, and within that for each column."""
    tree: dict[str, dict[str, list[Column]]] = defaultdict(lambda: defaultdict(list))
    for column in columns:
        tree[site_of(log, column.perturbation)][column.perturbation].append(column)
    return {
        column: 1 / len(tree) / len(site) / len(group)
        for site in tree.values()
        for group in site.values()
        for column in group
    }


def mean_ranks(
    log: RunLog, cells: Cells, names: Sequence[str], columns: Sequence[Column]
) -> dict[str, Estimate]:
    """Over those of `columns` in which all the named rows have a figure."""
    columns = [
        column
        for column in columns
        if not any(missing_result(cells, [column], name) for name in names)
    ]
    if not names or not columns:
        return {}
    total: Floats = np.zeros((len(names), 1 + REPLICATES))
    for column, weight in _weights(log, columns).items():
        estimates = [cells[column][name].estimate for name in names]
        values = np.array(
            [np.append(estimate.mean, estimate.replicates) for estimate in estimates if estimate]
        )
        worse_by = (values[:, None] - values) * (
            1 if log.plugins[column.metric].better == "lower" else -1
        )
        losses, wins = (worse_by > TIE).sum(1), (worse_by < -TIE).sum(1)
        total = total + weight * (len(names) + 1 + losses - wins) / 2
    return {
        name: Estimate(round(float(row[0]), 9), 0, row[1:])
        for name, row in zip(names, total, strict=True)
    }


def front(log: RunLog, cells: Cells, mean_rank: Mapping[str, Estimate]) -> set[str]:
    """The rows that no other beats on both mean rank and proximity."""
    columns = with_role(log, cells, "proximity")
    if not columns:
        return set()
    sign = 1 if log.plugins[columns[0].metric].better == "lower" else -1
    distances = {
        name: cell.estimate for name, cell in cells[columns[0]].items() if name in mean_rank
    }
    points = {
        name: (mean_rank[name].mean, sign * distance.mean)
        for name, distance in distances.items()
        if distance
    }

    def beaten(point: tuple[float, float]) -> bool:
        return any(
            other != point and other[0] <= point[0] and other[1] <= point[1]
            for other in points.values()
        )

    return {name for name, point in points.items() if not beaten(point)}
