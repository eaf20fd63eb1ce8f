"""Where a row stands: its rank is 1 plus the number of methods that are surely better."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cfreg.log import RunLog
from cfreg.results.cells import Cell, Column, levels_of
from cfreg.results.score import CUE, Ranking, Scorecard
from cfreg.results.statistics import TIE, Estimate, averaged
from cfreg.results.task import GATES, Format2TaskResults, TaskResults, small_tier, under_gate, why_marked


@dataclass(frozen=True)
class Standing:
    """A row of `Run.ranking`."""

    explainer: str
    rank: int | None = None
    reason: str = ""
    mean_rank: float | None = None
    on_front: bool = False
    score: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Difference:
    """How far one row leads another, in the unit of their way of ranking."""

    ahead: str
    behind: str
    lead: Estimate

    @property
    def is_sure(self) -> bool:
        return self.lead.interval[0] > TIE


def _best_first(merits: Mapping[str, Estimate]) -> list[str]:
    return sorted(merits, key=lambda name: -round(merits[name].mean, 9))


def differences(merits: Mapping[str, Estimate]) -> list[Difference]:
    """Of every pair, the leader's first. A higher merit is better."""
    pairs = combinations(_best_first(merits), 2)
    return [Difference(ahead, behind, merits[ahead].minus(merits[behind])) for ahead, behind in pairs]


def sweeps_of(log: RunLog) -> dict[str, str]:
    """For each row that a sweep made, the row that was swept."""
    return {name: plugin.sweep[0].partition(".")[0] for name, plugin in log.plugins.items() if plugin.sweep}


def count_methods(rows: list[str], rival_of: str, sweeps: Mapping[str, str]) -> int:
    """A sweep is one method to everyone but its own rows, so that trying more values pushes nobody down."""
    own = sweeps.get(rival_of)
    return len({row if sweeps.get(row) == own else sweeps.get(row, row) for row in rows})


def ranks(merits: Mapping[str, Estimate], sweeps: Mapping[str, str]) -> dict[str, int]:
    """The best merit comes first."""
    sure = [difference for difference in differences(merits) if difference.is_sure]
    better = {name: [pair.ahead for pair in sure if pair.behind == name] for name in _best_first(merits)}
    return {name: 1 + count_methods(rows, name, sweeps) for name, rows in better.items()}


def joined(names: Sequence[str]) -> str:
    """As in "a, b and c"."""
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _with_score(standing: Standing, card: Scorecard | None) -> Standing:
    if card is None:
        return standing
    low, high = card.score.interval
    return replace(standing, score=card.score.mean, low=low, high=high)


def lined_up(ranked: Sequence[Standing], reasons: Mapping[str, str], cards: Mapping[str, Scorecard]) -> list[Standing]:
    """The ranked rows, and then those that have a reason not to be, all with their scores."""
    unranked = [Standing(name, reason=reason) for name, reason in reasons.items() if reason]
    return [_with_score(standing, cards.get(standing.explainer)) for standing in (*ranked, *unranked)]


class Choice(NamedTuple):
    """What a user wants to see of a leaderboard. It moves no figure and no rank. Empty parts mean the usual."""

    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    against: str = ""


NO_CHOICE = Choice()


@dataclass(frozen=True, kw_only=True)
class Leaderboard:
    name: str
    """The `task` of its rows in `ranking.csv`."""
    title: str
    way: Ranking
    standings: Sequence[Standing]
    """The ranked rows, best first, and then the others."""
    cards: Mapping[str, Scorecard]
    other_cards: Mapping[str, Scorecard]
    """The standard score, where another one ranks."""
    differences: Sequence[Difference]
    sweeps: Mapping[str, str]
    """For each row that counts as one method with others, their common name."""
    doubt: str = ""
    """Why there is no verdict, if there is none."""
    choice: Choice = NO_CHOICE

    @property
    def shown(self) -> list[Standing]:
        by_name = {standing.explainer: standing for standing in self.standings}
        return [by_name[row] for row in dict.fromkeys(self.choice.rows or by_name) if row in by_name]

    @property
    def shown_differences(self) -> list[Difference]:
        rows = {standing.explainer for standing in self.shown}
        return [pair for pair in self.differences if {pair.ahead, pair.behind} <= rows]

    @property
    def ranked(self) -> list[Standing]:
        return [standing for standing in self.standings if standing.rank]

    def worst_rank(self, explainer: str) -> int:
        """Its rank if every method that it does not surely beat were better."""
        beaten = {pair.behind for pair in self.differences if pair.is_sure and pair.ahead == explainer}
        rivals = [one.explainer for one in self.ranked if one.explainer not in {explainer, *beaten}]
        return 1 + count_methods(rivals, explainer, self.sweeps)

    @property
    def verdict(self) -> str:
        if self.doubt:
            return f"There is no verdict: {self.doubt}."
        if not self.ranked:
            return "No row is ranked."
        leader = self.ranked[0].explainer
        grounds = self.way.grounds(self.ranked[0].score)
        if len(self.ranked) == 1:
            return f"{leader} is the only ranked row{f', {grounds}' if self.way.parts else ''}."
        against = [difference for difference in self.differences if difference.ahead == leader]
        beaten = joined([difference.behind for difference in against if difference.is_sure])
        close = joined([difference.behind for difference in against if not difference.is_sure])
        if not beaten:
            return f"{leader} leads {grounds}, but is not surely ahead of any other row."
        if not close:
            return f"{leader} leads {grounds}, and is surely ahead of {beaten}."
        return f"{leader} leads {grounds}: surely over {beaten}, but not surely over {close}."


def _averaged(cards: Sequence[Scorecard]) -> Scorecard:
    parts = {name: float(np.mean([card.parts[name] for card in cards])) for name in cards[0].parts}
    return Scorecard(averaged([card.score for card in cards]), parts)


def _of_all(by_task: Sequence[Mapping[str, Scorecard]]) -> dict[str, Scorecard]:
    """For the rows that have a score in every task."""
    complete = [row for row in by_task[0] if all(row in cards for cards in by_task)]
    return {row: _averaged([cards[row] for cards in by_task]) for row in complete}


def _comparable(boards: Sequence[TaskResults]) -> list[TaskResults]:
    """Those with sound scores that are made in the same way as the first one's."""
    scored = [board for board in boards if board.can_be_pooled]
    if scored and scored[0].recipe is CUE:
        # A method that ignores the classifier wins on one cue, so a mean counts only if it is over all of them.
        return scored if len(scored) == len(boards) else []
    return [board for board in scored if board.score == scored[0].score]


class Pool:
    def __init__(self, name: str, boards: Sequence[TaskResults]) -> None:
        self.boards = _comparable(boards)
        self.left_out = [board.task.name for board in boards if board not in self.boards]
        first = self.boards[0]
        # An image may be a factual in several tasks, and is then resampled as one.
        ids = {id for board in self.boards for repeat in board.task.repeats for id in repeat.factuals}
        cards = _of_all([board.scorecards(board.score, board.bootstrap(ids)) for board in self.boards])
        other_cards = _of_all([board.scorecards(board.other_score, board.bootstrap(ids)) for board in self.boards])

        rows = sorted({row for board in self.boards for row in board.task.explainers})
        reasons = {row: self._why_unranked(row, cards.get(row)) for row in rows}
        merits = {row: cards[row].score for row in rows if not reasons[row]}
        ranked = [Standing(row, rank) for row, rank in first.ranks(merits).items()]
        doubt = next((f"in {board.task.name}, {board.doubt}" for board in self.boards if board.doubt), "")
        self.leaderboard = Leaderboard(
            name=f"{name}-pooled",
            title=f"{name}-pooled: {self._subject}",
            way=first.way,
            standings=lined_up(ranked, reasons, cards),
            cards=cards,
            other_cards=other_cards,
            differences=[] if doubt else differences(merits),
            sweeps=first.sweeps,
            doubt=doubt,
        )

    def showing(self, choice: Choice, boards: Mapping[TaskResults, TaskResults]) -> "Pool":
        """`boards` holds, for each board, its copy with the same choice."""
        changed = copy(self)
        changed.boards = [boards[board] for board in self.boards]
        changed.leaderboard = replace(self.leaderboard, choice=choice)
        return changed

    @property
    def _subject(self) -> str:
        tasks = [board.task for board in self.boards]
        if self.boards[0].recipe is CUE:
            return ", ".join(task.name for task in tasks)
        return "→ " + ", ".join(task.classes[task.target] for task in tasks)

    def mean_of_role(self, row: str, role: str) -> float | None:
        means = [mean for board in self.boards if (mean := board.mean_of_role(row, role)) is not None]
        return float(np.mean(means)) if means else None

    def _why_unranked(self, row: str, card: Scorecard | None) -> str:
        """The gates hold for the mean over the tasks, but a fault in any one counts."""
        first = self.boards[0]
        if card is None:
            return "it lacks the score of a task"
        if reason := why_marked(first.log, row) or small_tier(first.task, row):
            return reason
        for board in self.boards:
            if fault := board.fault(row):
                return f"in {board.task.name}, {fault}"
        for role in GATES:
            mean = self.mean_of_role(row, role)
            if mean is not None and (reason := under_gate(first.log, role, mean)):
                return reason
        return first.why_not_trusted(row, card)


def pools(boards: Sequence[TaskResults]) -> list[Pool]:
    groups: dict[str, list[TaskResults]] = {}
    for board in boards:
        if board.task.pool:
            groups.setdefault(board.task.pool, []).append(board)
    return [Pool(name, group) for name, group in groups.items() if len(_comparable(group)) > 1]


RESULT_COLUMNS = ("task", "explainer", "perturbation", "level", "metric", "mean", "low", "high", "n", "status")

Arrays = dict[str, NDArray[Any]]


def result(task: str, explainer: str, column: Column, cell: Cell) -> dict[str, Any]:
    found = cell.estimate
    figures = (found.mean, *found.interval, found.n) if found else (None, None, None, 0)
    return dict(zip(RESULT_COLUMNS, (task, explainer, *column, *figures, cell.status), strict=True))


class Results:
    ranking_columns: tuple[str, ...] = ("task", "explainer", "rank", "reason", "score", "low", "high")

    def __init__(self, log: RunLog, scores: Arrays) -> None:
        self.log, self.scores, self.choice = log, scores, NO_CHOICE

    def showing(self, choice: Choice) -> Self:
        """A copy that shares the figures and ranks."""
        boards = {board: board.showing(choice) for board in self.boards}
        changed = copy(self)
        changed.choice, changed.boards = choice, list(boards.values())
        changed.pools = [pool.showing(choice, boards) for pool in self.pools]
        return changed

    @property
    def board_type(self) -> type[TaskResults]:
        """A suite's board is made today, however old its log."""
        return Format2TaskResults if self.log.format <= 2 and not self.log.is_board else TaskResults

    @cached_property
    def boards(self) -> list[TaskResults]:
        return [self.board_type(self.log, task, self.scores) for task in self.log.tasks]

    @cached_property
    def pools(self) -> list[Pool]:
        return pools(self.boards)

    @property
    def sources(self) -> list[TaskResults | Pool]:
        """All that have a leaderboard."""
        return [*self.boards, *self.pools]

    @property
    def leaderboards(self) -> list[Leaderboard]:
        return [source.leaderboard for source in self.sources]

    @property
    def results(self) -> list[dict[str, Any]]:
        rows = []
        for board in self.boards:
            for series in board.task.series:
                for level in levels_of(self.log, series.perturbation):
                    column = Column(series.perturbation, level, series.metric)
                    cell = board.cells[column][series.explainer]
                    rows.append(result(board.task.name, series.explainer, column, cell) | {"reason": series.message})
        return rows

    @property
    def ranking(self) -> list[dict[str, Any]]:
        return [{"task": one.name, **vars(standing)} for one in self.leaderboards for standing in one.shown]
