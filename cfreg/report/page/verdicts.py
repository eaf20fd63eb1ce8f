"""The first screen: what each leaderboard found, how sure that is, and what casts doubt on it."""

from collections.abc import Iterator
from dataclasses import dataclass

from cfreg.report.tables import row_name
from cfreg.scoring.board import Board
from cfreg.scoring.leaderboard import Leaderboard, joined
from cfreg.scoring.measures import ROBUSTNESS, Source, boards_of, measures
from cfreg.scoring.pooled import Pool
from cfreg.scoring.ranking import Difference
from cfreg.scoring.recipes import CUE
from cfreg.scoring.standings import Standings
from cfreg.scoring.way import Way

_MOST_NAMED = 5
_FRAGILE = 0.5
"""A leader's robustness under this is named, since the score's mean over the three sites can hide it."""
_WHEN = {
    "input": "the input is perturbed",
    "model": "the classifier is changed",
    "execution": "they are copied imperfectly",
}


@dataclass(frozen=True)
class Verdict:
    task: str
    question: str
    finding: str
    certainty: str
    doubts: list[str]
    leader: str = ""
    """What the leading method is."""
    most_robust: str = ""


def _few(names: list[str], plural: str) -> str:
    return joined(names) if len(names) <= _MOST_NAMED else f"{len(names)} {plural}"


def _finding(leaderboard: Leaderboard) -> str:
    ranked, way = leaderboard.ranked, leaderboard.way
    if leaderboard.doubt:
        return "There is no verdict."
    if not ranked:
        return "No method is ranked."
    leads = f"{ranked[0].explainer} {'leads' if len(ranked) > 1 else 'is the only ranked method'}"
    if way.parts:
        return f"{leads}, {way.grounds(ranked[0].score)} out of 100."
    return f"{leads} {way.grounds(None)}." if len(ranked) > 1 else f"{leads}."


def _certainty(leaderboard: Leaderboard) -> Iterator[str]:
    if leaderboard.doubt:
        yield f"The figures stand below, but they put no methods in an order: {leaderboard.doubt}."
        return
    ranked = leaderboard.ranked
    if ranked and leaderboard.way.parts:
        yield f"The 95% interval of that score is {ranked[0].low:.1f} to {ranked[0].high:.1f}."
    against = [pair for pair in leaderboard.differences if pair.ahead == ranked[0].explainer]
    if close := [pair.behind for pair in against if not pair.is_sure]:
        yield f"Its lead over {_few(close, 'other methods')} could be chance."
    if beaten := [pair.behind for pair in against if pair.is_sure]:
        yield f"It is surely ahead of {_few(beaten, 'other methods')}."
    if unranked := [standing.explainer for standing in leaderboard.standings if not standing.rank]:
        yield f"Not ranked: {_few(unranked, 'methods')}; a method's name in the table leads to the reason."


def _reservations(board: Board) -> Iterator[str]:
    """What the leader's score alone does not tell."""
    leader = board.leaderboard.standings[0]
    if board.doubt or not (leader.rank and board.way.parts):
        return
    name, parts = leader.explainer, board.leaderboard.cards[leader.explainer].parts
    is_baseline = {
        one.explainer: board.log.plugins[one.explainer].family == "baseline" for one in board.leaderboard.standings
    }
    unbeaten = [one.explainer for one in board.leaderboard.standings if one.rank == 1 and is_baseline[one.explainer]]
    if unbeaten and any(one.rank and not is_baseline[one.explainer] for one in board.leaderboard.standings):
        yield f"No method is surely better than {unbeaten[0]}, a simple baseline."
    for part, when in _WHEN.items():
        if parts[part] < _FRAGILE:
            yield f"The counterfactuals of {name} are not robust when {when}: “{part}” is {parts[part]:.2f} out of 1."


def _most_robust(source: Source) -> str:
    """A lead in the score may be all closeness, so it does not say who is the most robust."""
    leaderboard = source.leaderboard
    if leaderboard.doubt or leaderboard.choice.rows or not leaderboard.way.parts or len(leaderboard.ranked) < 2:
        return ""
    (measure,) = measures(source, [ROBUSTNESS])
    found = {one.explainer: own for one in leaderboard.ranked if (own := measure.cells[one.explainer].estimate)}
    best, leader = max(found, key=lambda row: found[row].mean), leaderboard.ranked[0].explainer
    low, high = found[best].interval
    sentence = (
        f"The most robust ranked method is {best}: the mean of its input, model and execution is "
        f"{found[best].mean:.3f} (95% interval {low:.3f} to {high:.3f})."
    )
    if best == leader:
        return sentence
    is_sure = Difference(best, leader, found[best].minus(found[leader])).is_sure
    gap = "which is surely less" if is_sure else "and the gap could be chance"
    return f"{sentence} That of {leader} is {found[leader].mean:.3f}, {gap}."


def _doubts(board: Board) -> Iterator[str]:
    if board.log.caveat:
        yield board.log.caveat
    if board.leaderboard.ranked and not board.way.parts:
        yield "Ranks follow the mean rank, not the score. It does not ask what an image shows, so junk can win."
    if failed := sorted({series.culprit or "a step" for series in board.task.series if series.status == "failed"}):
        yield f"{_few(failed, 'plugins')} failed, so some results are missing."


def _leader(source: Source) -> str:
    first = source.leaderboard.standings[0]
    name = row_name(boards_of(source)[0].log, first.explainer)
    summary = boards_of(source)[0].log.plugins[first.explainer].summary.rstrip(".")
    if not (first.rank and summary) or source.leaderboard.doubt:
        return ""
    return f"{name.main}{f' ({name.tag})' if name.tag else ''}: {summary}."


def of_task(board: Board) -> Verdict:
    task = board.task
    sources = [f"“{task.classes[source]}”" for source in task.sources]
    counts = " or ".join(dict.fromkeys(str(len(repeat.factuals)) for repeat in task.repeats))
    question = (
        f"Change {counts} images of {_few(sources, 'classes')} so that a classifier of {len(task.classes)} classes "
        f"calls them “{task.classes[task.target]}”."
    )
    certainty = " ".join([*_certainty(board.leaderboard), *_reservations(board)])
    finding, doubts = _finding(board.leaderboard), list(_doubts(board))
    return Verdict(task.name, question, finding, certainty, doubts, _leader(board), _most_robust(board))


def _of_pool(pool: Pool) -> Verdict:
    leaderboard = pool.leaderboard
    question = f"The mean over {'all cues' if pool.boards[0].recipe is CUE else 'several target classes'}."
    certainty, doubts = " ".join(_certainty(leaderboard)), list(filter(None, [pool.boards[0].log.caveat]))
    return Verdict(
        leaderboard.name, question, _finding(leaderboard), certainty, doubts, _leader(pool), _most_robust(pool)
    )


def of_report(standings: Standings) -> list[Verdict]:
    """A method that ignores the classifier can win on one cue, so only the mean over cues has a verdict."""
    pooled_cues = [board for pool in standings.pools for board in pool.boards if board.recipe is CUE]
    return [
        *map(_of_pool, standings.pools),
        *(of_task(board) for board in standings.boards if board not in pooled_cues),
    ]


def of_pair(pair: Difference, way: Way) -> str:
    unit, digits = way.wording.unit, way.wording.digits
    mean, low, high = (f"{value:z.{digits}f}" for value in (pair.lead.mean, *pair.lead.interval))
    outcome = "The lead is sure, since that lies above 0." if pair.is_sure else "The lead could be chance."
    return f"{pair.ahead} leads {pair.behind} by {mean} {unit} (95% interval {low} to {high}). {outcome}"
