"""The two rankings by which a task can put its rows in order: a score, or the mean rank.

A score is 100 × the mean over factuals of its factors × (input + model + execution) / 3. Metrics
and perturbations take part in it through `role` and `scored` in their specs.

The mean rank is a row's mean place over all robustness columns, so it depends on which other rows
ran.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from cfreg.log import (
    CUE_SCORE_NAME,
    FIRST_CUE_SCORE_NAME,
    STANDARD_SCORE_NAME,
    RunLog,
    TaskLog,
    real_key,
)
from cfreg.plugin.specs import SITES, Site
from cfreg.results.cells import Cell, Cells, Column, levels_of, missing_result, site_of, with_role
from cfreg.results.statistics import REPLICATES, TIE, Bootstrap, Estimate, Floats, mean_of_finite

SITE_NAMES: dict[Site, str] = {"input": "input", "model": "model", "counterfactual": "execution"}
"""The name of the score's part for each site."""
WEAK_JUDGES = 0.8
"""Judges that confirm a smaller share of real images of the target are too weak to rank by."""


@dataclass(frozen=True)
class Scorecard:
    """One row's score, and the means of its parts by name."""

    score: Estimate
    parts: Mapping[str, float]


@dataclass(frozen=True)
class Wording:
    """The words with which reports describe a ranking."""

    heading: str
    """The ranking's name in tables."""
    unit: str
    digits: int
    """The number of decimals with which one row's lead over another is printed."""
    legend: str
    """The sentence under a table."""
    terms: Mapping[str, str]
    """What the heading and each part mean, for the page."""
    scale: str = ""
    """A paragraph on how to tell whether a value is good."""


class Ranking(ABC):
    """A ranking says which columns a row needs for a rank, and by what value rows are ordered."""

    wording: Wording
    parts: Sequence[str] = ()
    """The names of the columns that stand beside its value.

    A ranking without parts shows each site's main column instead.
    """
    gates_must_be_measured: bool
    """Whether a rank needs validity and specificity to have been measured.

    That is so if the ranking has no defence of its own against the rows that they keep out.
    """

    @property
    @abstractmethod
    def columns(self) -> list[Column]:
        """The columns in which a row needs a result to get a rank."""

    @abstractmethod
    def values(
        self, cards: Mapping[str, Scorecard], places: Mapping[str, Estimate]
    ) -> dict[str, Estimate]:
        """Return the value that orders each row, from its score or mean rank. Higher is better."""

    def why_unranked(self, card: Scorecard | None) -> str:
        """Return this ranking's own reason to give a row no rank, beyond those that all share."""
        return ""

    @abstractmethod
    def grounds(self, score: float | None) -> str:
        """Return the words that follow "leads" in a verdict."""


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
    """A formula says which metrics a score multiplies, and how reports describe it."""

    name: str
    """The name by which a log records it."""
    factors: tuple[str, ...]
    """The roles of the metrics whose product rates a counterfactual before any perturbation."""
    wording: Wording
    beside: Mapping[str, str]
    """The roles of the metrics that its table shows though they are no part of it.

    Each has the arrow that points toward better.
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


def _cue_formula(name: str, *factors: str) -> ScoreFormula:
    """Return a score that compares each change with the true one, by these factors."""
    product = f"{' × '.join(factors)} × (input + model + execution) / 3"
    terms = {
        "cue score": (
            f"From 0 to 100: the mean over the images of 100 × {product}. The bar shows it, and "
            "the brackets hold its 95% interval."
        ),
        "faithful": (
            "The share of the method's change that is the true one, which takes away the cue that "
            "the classifier reads: 1 if it changes that and nothing else, and 0 if it misses it or "
            "is invalid."
        ),
        "completeness": (
            "How much of the true change the method made: 1 if it takes the whole cue away, and "
            "0.5 if it goes half as far, or twice as far."
        ),
        "false-alarm": (
            "How far the method takes away the cues that the classifier does not read: 0 if it "
            "leaves them alone, and 1 if it removes them all. Only valid counterfactuals count."
        ),
        "innocent": (
            "The false alarm under the innocent classifier, which reads the true sign of the class "
            "and no cue. A high value would make an auditor condemn a sound model. A method "
            "with too few valid counterfactuals there gets no value."
        ),
        "standard score": (
            "The score of a run without cues. It asks for a near, steady picture of the target "
            "class, and cannot tell whether that picture is true of the classifier."
        ),
    }
    wording = Wording(
        heading="cue score",
        unit="points of cue score",
        digits=1,
        legend=f"The cue score is 100 × the mean over factuals of {product}.",
        terms=terms | _ROBUSTNESS_TERMS,
        scale=(
            "Taking away just what the classifier reads scores near 100. Taking away every cue, "
            "which needs no classifier, scores about 40 with three cues."
        ),
    )
    return ScoreFormula(name, factors, wording, beside={"validity": "↑", "false-alarm": "↓"})


_CUE_FORMULAS = (
    _cue_formula(CUE_SCORE_NAME, "faithful", "completeness"),
    _cue_formula(FIRST_CUE_SCORE_NAME, "faithful"),
)
FORMULAS = {formula.name: formula for formula in (STANDARD, *_CUE_FORMULAS)}


class NoScoreError(Exception):
    """Says what a task lacks for a score."""


class NotAskedForError(NoScoreError):
    """The user chose plugins that cannot make up a score."""


def _site_part(perturbations: Sequence[Sequence[Floats]], site: Site) -> Floats:
    """Combine the steadiness under a site's perturbations and levels into `[factuals, models]`.

    Changed models keep a column each. At the other sites every perturbation weighs the same.
    """
    side_by_side = [np.concatenate(levels, 1).astype(float) for levels in perturbations]
    if site == "model":
        return np.concatenate(side_by_side, 1)
    means = [mean_of_finite(levels, 1) for levels in side_by_side]
    return mean_of_finite(np.stack(means), 0)[:, None]


@dataclass
class Score(Ranking):
    """The ranking by a score: a formula, and the columns from which one task computes it."""

    formula: ScoreFormula
    factors: Mapping[str, Column]
    """The column of each factor, by the role of its metric."""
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
        """Return every factual's parts and score, each as `[factuals, models]`.

        A value is NaN where no perturbed input kept its class. Beside the parts and `score`,
        `factors` is the product of the factors, and `robustness` the mean over the sites.
        """

        def scores_in(column: Column) -> Floats:
            return cells[column][explainer].scores[repeat]

        parts = {role: scores_in(column).astype(float) for role, column in self.factors.items()}
        for site, perturbations in self.sites.items():
            levels = [list(map(scores_in, columns)) for columns in perturbations.values()]
            parts[SITE_NAMES[site]] = _site_part(levels, site)

        robustness = (parts["input"] + parts["model"] + parts["execution"]) / 3
        factors = [parts[role] for role in self.factors]
        whole = {"factors": np.prod(factors, 0), "robustness": robustness}
        return parts | whole | {"score": math.prod(factors, start=100) * robustness}

    def of_repeats(self, cells: Cells, explainer: str) -> list[dict[str, Floats]]:
        """Return what `of_factuals` gives, for each repeat."""
        repeats = range(len(cells[self.columns[0]][explainer].scores))
        return [self.of_factuals(cells, explainer, repeat) for repeat in repeats]

    def card(self, cells: Cells, explainer: str, bootstrap: Bootstrap) -> Scorecard | None:
        """Return a row's scorecard, or None if it lacks a part or its score is undefined."""
        own = [cells[column].get(explainer, Cell("not run")).scores for column in self.columns]
        if not all(own):
            return None
        repeats = self.of_repeats(cells, explainer)
        score = bootstrap.estimate([parts["score"] for parts in repeats], "score", (0, 100))
        if score is None:
            return None
        return Scorecard(
            score,
            {name: _mean_as_estimated([parts[name] for parts in repeats]) for name in self.parts},
        )


def _mean_as_estimated(repeats: Sequence[Floats]) -> float:
    """Average over models, then over factuals, then over repeats, as every estimate does."""
    means = [mean_of_finite(mean_of_finite(matrix, 1), 0) for matrix in repeats]
    return float(mean_of_finite(np.array(means), 0))


def _metric_with_role(log: RunLog, cells: Cells, role: str) -> str:
    names = sorted({column.metric for column in cells if log.plugins[column.metric].role == role})
    if len(names) != 1:
        raise NotAskedForError(
            f"{' and '.join(names)} both measure {role}" if names else f"{role} was not measured"
        )
    return names[0]


def _scored_perturbations(log: RunLog, site: Site) -> list[str]:
    if names := [
        name
        for name, one in log.plugins.items()
        if one.kind == "perturbation" and one.site == site and one.scored
    ]:
        return names
    raise NotAskedForError(f"no scored {SITE_NAMES[site]} perturbation gave figures")


def _first_in_line(
    log: RunLog, names: Sequence[str], metric: str, usable: set[Column]
) -> dict[str, list[Column]]:
    """Choose among a site's scored perturbations, and return their usable columns.

    Of those that have any such column, the ones with the lowest `scored` in their spec count.
    """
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
    """Find the columns from which a task computes a formula, or raise `NoScoreError`."""
    factors = {
        role: Column("none", None, _metric_with_role(log, cells, role)) for role in formula.factors
    }
    steadiness = _metric_with_role(log, cells, "steadiness")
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
    """Return the share of real test images of the target that the judges confirm.

    It is None if there are no such images.
    """
    keys = [real_key(task.name, repeat, metric) for repeat in range(len(task.repeats))]
    return float(np.mean([scores[key].mean() for key in keys])) if keys[0] in scores else None


class MeanRank(Ranking):
    """The ranking by a row's mean place over the given robustness columns."""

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
    """Return the perturbed columns that count for the mean rank.

    A column that no row has, or that not every row can have, counts against nobody.
    """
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


def _column_weights(log: RunLog, columns: Sequence[Column]) -> dict[Column, float]:
    """Weigh each site equally, within it each perturbation, and within that each column."""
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
    """Return each named row's mean rank, over the columns in which all of them have a result."""
    columns = [
        column
        for column in columns
        if not any(missing_result(cells, [column], name) for name in names)
    ]
    if not names or not columns:
        return {}

    total: Floats = np.zeros((len(names), 1 + REPLICATES))
    for column, weight in _column_weights(log, columns).items():
        estimates = [cells[column][name].estimate for name in names]
        values = np.array(
            [np.append(estimate.mean, estimate.replicates) for estimate in estimates if estimate]
        )
        sign = 1 if log.plugins[column.metric].better == "lower" else -1
        worse_by = (values[:, None] - values) * sign
        losses = (worse_by > TIE).sum(1)
        wins = (worse_by < -TIE).sum(1)
        total = total + weight * (len(names) + 1 + losses - wins) / 2
    return {
        name: Estimate(round(float(row[0]), 9), 0, row[1:])
        for name, row in zip(names, total, strict=True)
    }


def front(log: RunLog, cells: Cells, mean_rank: Mapping[str, Estimate]) -> set[str]:
    """Return the rows that no other beats on both mean rank and proximity."""
    columns = with_role(log, cells, "proximity")
    if not columns:
        return set()
    sign = 1 if log.plugins[columns[0].metric].better == "lower" else -1
    points = {
        name: (mean_rank[name].mean, sign * cell.estimate.mean)
        for name, cell in cells[columns[0]].items()
        if name in mean_rank and cell.estimate
    }

    def beaten(point: tuple[float, float]) -> bool:
        return any(
            other != point and other[0] <= point[0] and other[1] <= point[1]
            for other in points.values()
        )

    return {name for name, point in points.items() if not beaten(point)}
