"""When a task's figures are too weak to put methods in an order."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count

from cfreg.files import derive_seed
from cfreg.log import RunLog, TaskLog
from cfreg.results.cells import Cells, Column, levels_of, missing_result, summarise, with_role
from cfreg.results.score import (
    FORMULAS,
    STANDARD,
    WEAK_JUDGES,
    MeanRank,
    NoScoreError,
    NotAskedForError,
    Ranking,
    Score,
    Scorecard,
    find_score,
    real_share,
    robustness_columns,
)
from cfreg.results.statistics import LEAST_FACTUALS, TIE, Bootstrap, Floats


def thin_levels(log: RunLog, task: TaskLog) -> dict[tuple[str, float | None], str]:
    """Each perturbation and level at which most inputs left their class, and a phrase that says how
    many.
    """
    factuals, thin = sum(len(repeat.factuals) for repeat in task.repeats), {}
    for name, counts in task.left_out.items():
        inputs = factuals * log.plugins[name].draws
        for level, gone in zip(levels_of(log, name), counts, strict=False):
            if 2 * gone > inputs:
                thin[name, level] = (
                    f"under {name} {level:g} only {inputs - gone} of {inputs} inputs kept their "
                    "class"
                )
    return thin


def too_few_factuals(task: TaskLog) -> str:
    count = len(task.repeats[0].factuals)
    return (
        f"{count} factuals are too few, for a rank takes {LEAST_FACTUALS}"
        if count < LEAST_FACTUALS
        else ""
    )


def weak_judges(real_share: float | None) -> str:
    if real_share is None:
        return "the judges are untested, for lack of test images of the target or by a fault"
    if real_share < WEAK_JUDGES:
        return (
            f"the judges are weak: they confirm {real_share:.2f} of real test images of the "
            f"target, under {WEAK_JUDGES}"
        )
    return ""


GATES = ("validity", "specificity")
"""The roles for which the settings hold a least value."""
MOST_DISPUTED = 0.4
"""Between the honest rows of `mnist-1` and attacks on its judges; see docs/judges.md."""


def why_marked(log: RunLog, explainer: str) -> str:
    """An attack on the judges of one task casts doubt on the row in all."""
    shares = {
        task.name: task.explainers[explainer].disputed or 0
        for task in log.tasks
        if explainer in task.explainers
    }
    worst = max(shares, key=shares.__getitem__)
    if shares[worst] <= MOST_DISPUTED:
        return ""
    return (
        f"it may be an attack on the judges: in {worst}, they confirm and the screen rejects "
        f"{100 * shares[worst]:.3g}% of its counterfactuals, where {MOST_DISPUTED:.0%} is the limit"
    )


def unscreened(task: TaskLog, explainer: str) -> str:
    if task.explainers[explainer].unscreened:
        return "it was not screened; run cfreg verify --record-screen on its submission"
    return ""


def small_tier(task: TaskLog, explainer: str) -> str:
    if few := task.explainers[explainer].only_first:
        return (
            f"it answered the small tier, the first {few} of {len(task.repeats[0].factuals)} "
            "factuals"
        )
    return ""


def own_fault(log: RunLog, cells: Cells, ranking: Ranking, explainer: str) -> str:
    """Why the explainer itself gave no answer in a figure by which it is ranked."""
    gates = [column for role in GATES for column in with_role(log, cells, role)]
    watched = (
        [*ranking.columns, *gates]
        if ranking.parts
        else [c for c in cells if not log.plugins[c.metric].further]
    )
    own = [cells[column][explainer] for column in watched if explainer in cells[column]]
    return next((f"{cell.status}: {cell.reason}" for cell in own if cell.culprit == explainer), "")


def under_gate(log: RunLog, role: str, mean: float, metric: str = "") -> str:
    least = log.settings[f"min_{role}"]
    if mean >= least - TIE:
        return ""
    digits = next(digits for digits in count(2) if round(mean, digits) < least)
    return f"{metric or role} {mean:.{digits}f} is under {least:g}"


def failed_gate(
    log: RunLog, cells: Cells, ranking: Ranking, explainer: str, undefined_passes: bool
) -> str:
    for role in (role for role in GATES if log.settings[f"min_{role}"]):
        columns = with_role(log, cells, role)
        if not columns and ranking.gates_must_be_measured:
            return f"{role} was not measured"
        for column in columns:
            cell = cells[column].get(explainer)
            if cell and cell.estimate:
                if reason := under_gate(log, role, cell.estimate.mean, column.metric):
                    return reason
            elif not (cell and cell.status == "undefined" and undefined_passes):
                return f"{column.metric} is {cell.status if cell else 'missing'}"
    return ""


def control_or_zero(log: RunLog, explainer: str, card: Scorecard | None) -> str:
    if log.plugins[explainer].family == "control":
        return "it is a control"
    return "its score is 0" if card and card.score.mean <= TIE else ""


class TaskResults:
    bootstrap_type = Bootstrap
    undefined_passes_gate = True
    """Specificity is undefined where no two factuals share a class, through no fault of an
    explainer.
    """
    counts_sweep_as_one = True
    """Whether the rows of a sweep count as one method in the ranks of the others."""
    joins_ranks = False
    """Whether two rows share a rank through a third that lies between them, as in format 1."""

    def __init__(self, log: RunLog, task: TaskLog, scores: Mapping[str, Floats]) -> None:
        self.log, self.task, self.scores = log, task, scores
        self.cells = summarise(log, task, scores, self.bootstrap())
        self.thin = thin_levels(log, task)
        self.formula = FORMULAS[task.score or STANDARD.name]
        self.score: Score | None = None
        self.why_no_score: NoScoreError | None = None
        try:
            self.score = find_score(self.formula, log, self.cells, self._left_out)
        except NoScoreError as lack:
            self.why_no_score = lack

    def bootstrap(self, others: Iterable[int] = ()) -> Bootstrap:
        seed = derive_seed(self.log.settings["seed"], "bootstrap")
        factuals = [repeat.factuals for repeat in self.task.repeats]
        return self.bootstrap_type(seed, factuals, others, same_models=self._is_on_suite)

    @property
    def _is_on_suite(self) -> bool:
        return bool(self.log.suite)

    @property
    def _left_out(self) -> list[Column]:
        """The figures that rest on too few images.

        A suite keeps them, because its scores must never change.
        """
        return (
            []
            if self._is_on_suite
            else [column for column in self.cells if column[:2] in self.thin]
        )

    @cached_property
    def mean_rank(self) -> MeanRank:
        columns = [
            column for column in robustness_columns(self.cells) if column not in self._left_out
        ]
        return MeanRank(
            [column for column in columns if not self.log.plugins[column.metric].further]
        )

    @property
    def wants_score(self) -> bool:
        return bool(self.log.settings["ranking"] == "score")

    @cached_property
    def ranking(self) -> Ranking:
        return self.score if self.score and self.wants_score else self.mean_rank

    @cached_property
    def real_share(self) -> float | None:
        """Of real test images of the target, the share that the judges confirm."""
        judges = with_role(self.log, self.cells, "confirmed")
        return real_share(self.task, judges[0].metric, self.scores) if judges else None

    @cached_property
    def doubt(self) -> str:
        """Why these figures can put no methods in an order, if they cannot."""
        reasons = [
            self.thin.get((column.perturbation, column.level), "")
            for column in self.ranking.columns
        ]
        if (
            self.wants_score
            and self.why_no_score
            and not isinstance(self.why_no_score, NotAskedForError)
        ):
            reasons.append(f"there is no score, because {self.why_no_score}")
        if self.wants_score and self.score and "confirmed" in self.score.factors:
            reasons.append(weak_judges(self.real_share))
        return next(filter(None, [*reasons, too_few_factuals(self.task)]), "")

    @property
    def can_be_pooled(self) -> bool:
        return self.ranking is self.score and not self.doubt

    def scorecards(self, score: Score | None, bootstrap: Bootstrap) -> dict[str, Scorecard]:
        cards = {
            name: score and score.card(self.cells, name, bootstrap) for name in self.task.explainers
        }
        return {name: card for name, card in cards.items() if card}

    @cached_property
    def other_score(self) -> Score | None:
        """The standard score, in a task that another one ranks.

        It is shown only if its judges are sound.
        """
        if self.formula is not STANDARD and not weak_judges(self.real_share):
            with suppress(NoScoreError):
                return find_score(STANDARD, self.log, self.cells, self._left_out)
        return None

    def fault(self, explainer: str) -> str:
        return own_fault(self.log, self.cells, self.ranking, explainer)

    def why_unranked(self, explainer: str, card: Scorecard | None) -> str:
        reasons = [
            why_marked(self.log, explainer),
            small_tier(self.task, explainer),
            self.fault(explainer),
            failed_gate(self.log, self.cells, self.ranking, explainer, self.undefined_passes_gate),
            missing_result(self.cells, self.ranking.columns, explainer),
            "" if self.ranking.columns else "no robustness was measured",
            self.ranking.why_unranked(card),
            self.why_not_trusted(explainer, card),
        ]
        return next(filter(None, reasons), "")

    def why_not_trusted(self, explainer: str, card: Scorecard | None) -> str:
        out_of_contest = control_or_zero(
            self.log, explainer, card if self.ranking is self.score else None
        )
        return out_of_contest or self.doubt or unscreened(self.task, explainer)

    def mean_of_role(self, explainer: str, role: str) -> float | None:
        cells = [
            self.cells[column].get(explainer) for column in with_role(self.log, self.cells, role)
        ]
        return next((cell.estimate.mean for cell in cells if cell and cell.estimate), None)


class Format2TaskResults(TaskResults):
    """The rules of a run of format 2, which keeps its ranks.

    Where today's rules would give none, it loses only its verdict.
    """

    counts_sweep_as_one = False

    @property
    def _left_out(self) -> list[Column]:
        return []

    @cached_property
    def ranking(self) -> Ranking:
        judges_are_weak = self.real_share is not None and self.real_share < WEAK_JUDGES
        return (
            self.score
            if self.score and self.wants_score and not judges_are_weak
            else self.mean_rank
        )

    @property
    def can_be_pooled(self) -> bool:
        return self.ranking is self.score

    def why_not_trusted(self, explainer: str, card: Scorecard | None) -> str:
        return ""


def paired_bootstraps(tasks: Sequence[TaskResults]) -> dict[TaskResults, Bootstrap]:
    """A bootstrap for each task.

    An image that is a factual in several tasks is resampled as one.
    """
    ids = {id for results in tasks for repeat in results.task.repeats for id in repeat.factuals}
    return {results: results.bootstrap(ids) for results in tasks}
