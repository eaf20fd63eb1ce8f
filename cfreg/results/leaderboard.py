"""Leaderboards: the ranks of the rows in each task, and in each mean over several tasks.

A row's rank is 1 plus the number of methods that are surely better. A mean over several targets or
cues, each of which weighs the same, is called a pool. `Results` holds all the leaderboards that
follow from a log and its scores.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np

from cfreg.engine.store import Arrays
from cfreg.log import RunLog, TaskLog
from cfreg.results.cells import Cell, Cells, Column, levels_of
from cfreg.results.score import Ranking, Scorecard, front, mean_ranks
from cfreg.results.statistics import TIE, Estimate, averaged
from cfreg.results.task import (
    GATES,
    Format2TaskResults,
    TaskResults,
    paired_bootstraps,
    small_tier,
    under_gate,
    why_marked,
)

RESULT_COLUMNS = (
    "task",
    "explainer",
    "perturbation",
    "level",
    "metric",
    "mean",
    "low",
    "high",
    "n",
    "status",
)
"""The columns of `results.csv`."""


@dataclass(frozen=True)
class Standing:
    """A standing is one row's rank and score, as `Run.ranking` lists them."""

    explainer: str
    rank: int | None = None
    reason: str = ""
    """Why the row has no rank, if it has none."""
    mean_rank: float | None = None
    on_front: bool = False
    score: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference:
    """A difference says how far one row leads another, in the unit of their ranking."""

    ahead: str
    behind: str
    lead: Estimate

    @property
    def is_sure(self) -> bool:
        """Whether the whole 95% interval of the lead lies above zero."""
        return self.lead.interval[0] > TIE


def _best_first(values: Mapping[str, Estimate]) -> list[str]:
    return sorted(values, key=lambda name: -round(values[name].mean, 9))


def differences(values: Mapping[str, Estimate]) -> list[Difference]:
    """Compare every pair of rows, the leader's pairs first. A higher value is better."""
    pairs = combinations(_best_first(values), 2)
    return [
        Difference(ahead, behind, values[ahead].minus(values[behind])) for ahead, behind in pairs
    ]


def _sweeps(results: TaskResults) -> dict[str, str]:
    """Map each row that a sweep made to the name of the row that was swept."""
    plugins = results.log.plugins if results.counts_sweep_as_one else {}
    return {
        name: plugin.sweep[0].partition(".")[0] for name, plugin in plugins.items() if plugin.sweep
    }


def _count_methods(rows: list[str], rival_of: str, sweeps: Mapping[str, str]) -> int:
    """Count the methods among `rows`, for the rank of the row `rival_of`.

    A sweep is one method to everyone but its own rows, so that trying more values pushes nobody
    down.
    """
    own = sweeps.get(rival_of)
    return len({row if sweeps.get(row) == own else sweeps.get(row, row) for row in rows})


def _ranks(values: Mapping[str, Estimate], results: TaskResults) -> dict[str, int]:
    """Return each row's rank, the best first: 1 plus the number of surely better methods."""
    pairs = differences(values)
    if results.joins_ranks:
        # Format 1 starts a new rank only where all rows above surely beat all rows below.
        order = sorted(values, key=lambda name: -values[name].mean)
        ranks = {}
        rank = 1
        for cut, name in enumerate(order):
            if all(
                pair.is_sure
                for pair in pairs
                if pair.ahead in order[:cut] and pair.behind in order[cut:]
            ):
                rank = cut + 1
            ranks[name] = rank
        return ranks

    sure = [pair for pair in pairs if pair.is_sure]
    sweeps = _sweeps(results)
    better = {
        name: [pair.ahead for pair in sure if pair.behind == name] for name in _best_first(values)
    }
    return {name: 1 + _count_methods(rows, name, sweeps) for name, rows in better.items()}


def joined(names: Sequence[str]) -> str:
    """Join names as in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class Choice(NamedTuple):
    """A choice says what a user wants to see of a leaderboard.

    It changes no value and no rank. An empty field means the default.
    """

    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    against: str = ""


NO_CHOICE = Choice()


@dataclass(frozen=True, kw_only=True, eq=False)
class Leaderboard:
    """The ranks of the rows in one task, or in a pool, which is the mean of several tasks."""

    name: str
    """The `task` of its rows in `ranking.csv`."""
    title: str
    tasks: Sequence[TaskResults]
    standings: Sequence[Standing]
    """The ranked rows, best first, and then the others."""
    cards: Mapping[str, Scorecard]
    """The scorecard of each row that has one."""
    other_cards: Mapping[str, Scorecard]
    """The scorecards of the standard score, in a task that another score ranks."""
    differences: Sequence[Difference]
    doubt: str
    """Why there is no verdict, if there is none."""
    left_out: Sequence[str] = ()
    """The tasks that a pool lacks because their scores cannot be compared."""
    innocent: TaskResults | None = None
    """In the pool of a run with cues, the task of the innocent classifier, which has no score."""
    choice: Choice = NO_CHOICE

    @property
    def is_pool(self) -> bool:
        return len(self.tasks) > 1

    @property
    def results(self) -> TaskResults:
        """The results of its first task.

        The tasks of a pool have the same columns and the same score.
        """
        return self.tasks[0]

    @property
    def log(self) -> RunLog:
        return self.results.log

    @property
    def task(self) -> TaskLog:
        return self.results.task

    @property
    def cells(self) -> Cells:
        return self.results.cells

    @property
    def ranking(self) -> Ranking:
        return self.results.ranking

    @property
    def has_cues(self) -> bool:
        return self.task.cues is not None

    def showing(self, **choice: Any) -> "Leaderboard":
        """Return a copy in which the given fields of its `Choice` are replaced."""
        return replace(self, choice=self.choice._replace(**choice))

    def mean_of_role(self, row: str, role: str) -> float | None:
        """Return a row's value in the metric that has this role, averaged over the tasks."""
        return _mean_of_role(self.tasks, row, role)

    def metric_label(self, metric: str) -> str:
        return f"{metric} {'↓' if self.log.plugins[metric].better == 'lower' else '↑'}"

    def level_label(self, column: Column) -> str:
        """Return a column's level as text.

        It is empty for a perturbation that has no strength to choose.
        """
        if levels_of(self.log, column.perturbation) in ([None], [0], [1]):
            return ""
        return f"{column.level:g}"

    def condition(self, column: Column) -> str:
        """Return a column's perturbation and level, as in `gaussian 0.1`."""
        if column.perturbation == "none":
            return ""
        return f"{column.perturbation} {self.level_label(column)}".strip()

    @property
    def rows(self) -> list[str]:
        """The names of the rows that are shown."""
        return [standing.explainer for standing in self.shown]

    @property
    def shown(self) -> list[Standing]:
        """The standings of the rows that the user chose, in that order; by default all."""
        by_name = {standing.explainer: standing for standing in self.standings}
        return [
            by_name[row] for row in dict.fromkeys(self.choice.rows or by_name) if row in by_name
        ]

    @property
    def shown_differences(self) -> list[Difference]:
        rows = set(self.rows)
        return [pair for pair in self.differences if {pair.ahead, pair.behind} <= rows]

    @property
    def ranked(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank]

    def worst_rank(self, explainer: str) -> int:
        """Return a row's rank if every method that it does not surely beat were better."""
        beaten = {
            pair.behind for pair in self.differences if pair.is_sure and pair.ahead == explainer
        }
        rivals = [one.explainer for one in self.ranked if one.explainer not in {explainer, *beaten}]
        return 1 + _count_methods(rivals, explainer, _sweeps(self.results))

    @property
    def verdict(self) -> str:
        """The sentence that opens the table, and says which row leads and how surely."""
        if self.doubt:
            return f"There is no verdict: {self.doubt}."
        if not self.ranked:
            return "No row is ranked."

        leader = self.ranked[0].explainer
        grounds = self.ranking.grounds(self.ranked[0].score)
        if len(self.ranked) == 1:
            return f"{leader} is the only ranked row{f', {grounds}' if self.ranking.parts else ''}."

        against = [difference for difference in self.differences if difference.ahead == leader]
        beaten = joined([difference.behind for difference in against if difference.is_sure])
        close = joined([difference.behind for difference in against if not difference.is_sure])
        if not beaten:
            return f"{leader} leads {grounds}, but is not surely ahead of any other row."
        if not close:
            return f"{leader} leads {grounds}, and is surely ahead of {beaten}."
        return f"{leader} leads {grounds}: surely over {beaten}, but not surely over {close}."


def _standings(
    ranks: Mapping[str, int], reasons: Mapping[str, str], cards: Mapping[str, Scorecard]
) -> list[Standing]:
    """List the ranked rows, and then those with a reason not to be, all with their scores."""
    standings = []
    for name in (*ranks, *filter(reasons.get, reasons)):
        standing = Standing(name, ranks.get(name), reasons[name])
        if card := cards.get(name):
            low, high = card.score.interval
            standing = replace(standing, score=card.score.mean, low=low, high=high)
        standings.append(standing)
    return standings


def _leaderboard_of_task(results: TaskResults) -> Leaderboard:
    log, task = results.log, results.task
    bootstrap = results.bootstrap()
    cards = results.scorecards(results.score, bootstrap)
    reasons = {
        name: results.why_unranked(name, cards.get(name)) for name in sorted(task.explainers)
    }
    ranked = [name for name, reason in reasons.items() if not reason]

    places = mean_ranks(log, results.cells, ranked, results.mean_rank.columns)
    values = results.ranking.values({name: cards[name] for name in ranked if name in cards}, places)
    on_front = front(log, results.cells, places)
    standings = []
    for standing in _standings(_ranks(values, results), reasons, cards):
        name = standing.explainer
        if name in places:
            standing = replace(standing, mean_rank=places[name].mean, on_front=name in on_front)
        standings.append(standing)

    sources = ", ".join(task.classes[source] for source in task.sources)
    return Leaderboard(
        name=task.name,
        title=f"{task.name}: {sources} → {task.classes[task.target]}",
        tasks=[results],
        standings=standings,
        cards=cards,
        other_cards=results.scorecards(results.other_score, bootstrap),
        differences=[] if results.doubt else differences(values),
        doubt=results.doubt,
    )


def _mean_cards(by_task: Sequence[Mapping[str, Scorecard]]) -> dict[str, Scorecard]:
    """Average the scorecards of each row that has one in every task."""
    means = {}
    for row in by_task[0]:
        cards = [of_task[row] for of_task in by_task if row in of_task]
        if len(cards) == len(by_task):
            parts = {
                name: float(np.mean([card.parts[name] for card in cards]))
                for name in cards[0].parts
            }
            means[row] = Scorecard(averaged([card.score for card in cards]), parts)
    return means


def _mean_of_role(tasks: Sequence[TaskResults], row: str, role: str) -> float | None:
    means = [mean for results in tasks if (mean := results.mean_of_role(row, role)) is not None]
    return float(np.mean(means)) if means else None


def _comparable(tasks: Sequence[TaskResults]) -> list[TaskResults]:
    """Return the tasks with sound scores that are made in the same way as the first one's."""
    scored = [results for results in tasks if results.can_be_pooled]
    if scored and scored[0].task.cues:
        # A method that ignores the classifier wins on one cue, so a mean counts only if it is over
        # all of them.
        return scored if len(scored) == sum(not one.task.is_innocent for one in tasks) else []
    return [results for results in scored if results.score == scored[0].score]


def _why_unranked_in_pool(tasks: Sequence[TaskResults], row: str, card: Scorecard | None) -> str:
    """Say why a row gets no rank in a pool, or return an empty string.

    The least validity and specificity hold for the mean over the tasks, but a fault in any one task
    counts.
    """
    first = tasks[0]
    if card is None:
        return "it lacks the score of a task"
    if reason := why_marked(first.log, row) or small_tier(first.task, row):
        return reason
    for results in tasks:
        if fault := results.fault(row):
            return f"in {results.task.name}, {fault}"
    for role in GATES:
        mean = _mean_of_role(tasks, row, role)
        if mean is not None and (reason := under_gate(first.log, role, mean)):
            return reason
    return first.why_not_trusted(row, card)


def _leaderboard_of_pool(name: str, candidates: Sequence[TaskResults]) -> Leaderboard:
    """Make one leaderboard over several targets or cues, each of which weighs the same."""
    tasks = _comparable(candidates)
    bootstraps = paired_bootstraps(tasks)
    cards = _mean_cards([one.scorecards(one.score, bootstraps[one]) for one in tasks])
    rows = sorted({row for one in tasks for row in one.task.explainers})
    reasons = {row: _why_unranked_in_pool(tasks, row, cards.get(row)) for row in rows}
    values = {row: cards[row].score for row in rows if not reasons[row]}

    innocent = next((one for one in candidates if one.task.is_innocent), None)
    doubt = next((f"in {one.task.name}, {one.doubt}" for one in tasks if one.doubt), "")
    subject = "→ " + ", ".join(one.task.classes[one.task.target] for one in tasks)
    if tasks[0].task.cues:
        subject = ", ".join(one.task.name for one in tasks)
    return Leaderboard(
        name=f"{name}-pooled",
        title=f"{name}-pooled: {subject}",
        tasks=tasks,
        standings=_standings(_ranks(values, tasks[0]), reasons, cards),
        cards=cards,
        other_cards=_mean_cards(
            [one.scorecards(one.other_score, bootstraps[one]) for one in tasks]
        ),
        differences=[] if doubt else differences(values),
        doubt=doubt,
        left_out=[one.task.name for one in candidates if one not in (*tasks, innocent)],
        innocent=innocent,
    )


def pools_of(boards: Sequence[Leaderboard]) -> list[Leaderboard]:
    """Make a leaderboard for each group of comparable tasks that share a pool."""
    groups: dict[str, list[TaskResults]] = {}
    for board in boards:
        if board.task.pool:
            groups.setdefault(board.task.pool, []).append(board.results)
    return [
        _leaderboard_of_pool(name, tasks)
        for name, tasks in groups.items()
        if len(_comparable(tasks)) > 1
    ]


def result(task: str, explainer: str, column: Column, cell: Cell) -> dict[str, Any]:
    """Return a cell as a row of `results.csv`."""
    found = cell.estimate
    values = (found.mean, *found.interval, found.n) if found else (None, None, None, 0)
    return dict(zip(RESULT_COLUMNS, (task, explainer, *column, *values, cell.status), strict=True))


class Results:
    """All the values and ranks that follow from a log and its scores."""

    ranking_columns: tuple[str, ...] = (
        "task",
        "explainer",
        "rank",
        "reason",
        "score",
        "low",
        "high",
    )
    """The columns of `ranking.csv`."""

    def __init__(self, log: RunLog, scores: Arrays) -> None:
        self.log = log
        self.scores = scores
        self.choice = NO_CHOICE

    def showing(self, choice: Choice) -> Self:
        """Return a copy that shows `choice`, and shares the values and ranks."""
        changed = copy(self)
        changed.choice = choice
        changed.boards = [replace(board, choice=choice) for board in self.boards]
        changed.pools = [replace(pool, choice=choice) for pool in self.pools]
        return changed

    @property
    def rules(self) -> type[TaskResults]:
        """The class whose rules rank the tasks.

        A run keeps the rules of its format. A suite's board is made today, however old its log.
        """
        return Format2TaskResults if self.log.format <= 2 and not self.log.is_board else TaskResults

    @cached_property
    def boards(self) -> list[Leaderboard]:
        """The leaderboard of each task."""
        return [
            _leaderboard_of_task(self.rules(self.log, task, self.scores)) for task in self.log.tasks
        ]

    @cached_property
    def pools(self) -> list[Leaderboard]:
        return pools_of(self.boards)

    @property
    def leaderboards(self) -> list[Leaderboard]:
        return [*self.boards, *self.pools]

    def is_pooled(self, board: Leaderboard) -> bool:
        """Tell whether a pool stands in for this task's leaderboard."""
        pooled = [one for pool in self.pools for one in (*pool.tasks, pool.innocent)]
        return not board.is_pool and board.results in pooled

    @property
    def results(self) -> list[dict[str, Any]]:
        """The rows of `results.csv`, each with the `reason` of its status."""
        rows = []
        for board in self.boards:
            for series in board.task.series:
                for level in levels_of(self.log, series.perturbation):
                    column = Column(series.perturbation, level, series.metric)
                    cell = board.cells[column][series.explainer]
                    row = result(board.task.name, series.explainer, column, cell)
                    rows.append(row | {"reason": series.message})
        return rows

    @property
    def ranking(self) -> list[dict[str, Any]]:
        """The shown standings of every leaderboard, as dicts with their `task`."""
        return [
            {"task": one.name, **vars(standing)}
            for one in self.leaderboards
            for standing in one.shown
        ]
