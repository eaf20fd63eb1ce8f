"""The columns that a leaderboard's table can have, by the names that users give them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cfreg.log import ExplainerLog
from cfreg.results.cells import (
    Cell,
    Column,
    at_strongest_level,
    headline_columns,
    in_order,
    main_column,
    with_role,
)
from cfreg.results.leaderboard import Leaderboard
from cfreg.results.score import Score
from cfreg.results.statistics import Bootstrap, Estimate, Floats, Scores, averaged
from cfreg.results.task import TaskResults, paired_bootstraps

ALL = "all"
"""In place of a perturbation, for a column that is no metric's. No plugin can have this name."""
SCORE, STANDARD_SCORE, SECONDS = (
    Column(ALL, None, name) for name in ("score", "standard-score", "s/image")
)
FACTORS, ROBUSTNESS = (Column(ALL, None, name) for name in ("factors", "robustness"))
"""The two halves of a score, which verdicts and charts show."""
FROM_LOG: dict[Column, Callable[[ExplainerLog], float | None]] = {
    SECONDS: lambda row: row.seconds_per_image,
}
"""The columns that show an exact value from a row's log. They have no interval and no best row."""


@dataclass(frozen=True)
class ColumnValues:
    """One column, for the rows that are shown."""

    column: Column
    heading: str
    condition: str
    higher_is_better: bool
    cells: dict[str, Cell]
    scores: dict[str, Scores]
    """Of the rows that have them in every task."""


def columns_by_name(board: Leaderboard) -> dict[str, Column]:
    """A metric's bare name means its first perturbation, and a perturbation's its strongest
    level.
    """
    names = {}
    for column in in_order(board.log, board.cells):
        names[f"{column.metric}:{column.perturbation}"] = at_strongest_level(board.log, column)
        if column.level is not None:
            names[f"{column.metric}:{column.perturbation}:{column.level:g}"] = column
        if column.metric not in names:
            names[column.metric] = main_column(board.log, board.cells, column.metric) or column
    own = list(FROM_LOG)
    if board.results.score:
        own += [SCORE, *(Column(ALL, None, part) for part in board.results.score.parts)]
    if board.other_cards:
        own.append(STANDARD_SCORE)
    return names | {column.metric: column for column in own}


def usual_columns(board: Leaderboard) -> list[Column]:
    """The score and its parts; or, in a run without one, the main figure of each site.

    Then any further metrics.
    """
    ranking = board.ranking
    if isinstance(ranking, Score):
        beside = [
            column
            for role in ranking.formula.beside
            for column in with_role(board.log, board.cells, role)[:1]
        ]
        columns = [SCORE, *beside, *(Column(ALL, None, part) for part in ranking.parts)]
        columns += [STANDARD_SCORE] if board.other_cards else []
    else:
        columns = headline_columns(board.log, board.task, board.cells)
    further = board.log.further_metrics
    return columns + [
        column for name in further if (column := main_column(board.log, board.cells, name))
    ]


def chosen_columns(board: Leaderboard, otherwise: Sequence[Column]) -> list[Column]:
    """Those that the user named, as far as this leaderboard has them."""
    if not (chosen := board.choice.columns):
        return list(otherwise)
    names = columns_by_name(board)
    return list(dict.fromkeys(names[name] for name in chosen if name in names))


def _cell(
    board: Leaderboard, results: TaskResults, column: Column, row: str, bootstrap: Bootstrap
) -> Cell | None:
    """One row's value in one task of a leaderboard."""
    if column in FROM_LOG:
        if (value := FROM_LOG[column](results.task.explainers[row])) is None:
            return None
        return Cell("ok", estimate=Estimate(value, 0, np.full(40, value)))
    scores: tuple[Floats, ...]
    if column.perturbation == ALL:
        score, cards = results.score, board.cards
        if column == STANDARD_SCORE:
            score, cards = results.other_score, board.other_cards
        if score is None or row not in cards:
            return None
        part, top = ("score", 100) if column in (SCORE, STANDARD_SCORE) else (column.metric, 1)
        scores = tuple(parts[part] for parts in score.of_repeats(results.cells, row))
        return Cell("ok", estimate=bootstrap.estimate(scores, "score", (0, top)), scores=scores)
    cell = results.cells.get(column, {}).get(row)
    if cell is None or not cell.scores:
        return cell
    models, bounds = (
        f"{column.perturbation} {column.level}",
        board.log.plugins[column.metric].bounds,
    )
    return Cell(
        cell.status, estimate=bootstrap.estimate(cell.scores, models, bounds), scores=cell.scores
    )


def _labels(board: Leaderboard, column: Column) -> tuple[str, str, bool]:
    """A column's heading, its condition, and whether higher is better."""
    if column in FROM_LOG:
        return column.metric, "", False
    if column.perturbation == ALL:
        name = board.results.formula.wording.heading if column == SCORE else column.metric
        return f"{'standard score' if column == STANDARD_SCORE else name} ↑", "", True
    is_higher = board.log.plugins[column.metric].better == "higher"
    return board.metric_label(column.metric), board.condition(column), is_higher


def column_values(board: Leaderboard, columns: Sequence[Column]) -> list[ColumnValues]:
    """Over several tasks, a figure is the mean of those in which it is defined."""
    bootstraps, made = paired_bootstraps(board.tasks), []
    rows = [
        row for row in board.rows if all(row in results.task.explainers for results in board.tasks)
    ]
    for column in columns:
        measure = ColumnValues(column, *_labels(board, column), cells={}, scores={})
        for row in rows:
            cells = [
                cell
                for one in board.tasks
                if (cell := _cell(board, one, column, row, bootstraps[one]))
            ]
            if len(cells) < len(board.tasks):
                continue
            estimates = [cell.estimate for cell in cells if cell.estimate]
            status = next((cell.status for cell in cells if cell.status != "ok"), "ok")
            measure.cells[row] = Cell(status, estimate=averaged(estimates) if estimates else None)
            if all(cell.scores for cell in cells):
                measure.scores[row] = [cell.scores for cell in cells]
        made.append(measure)
    return made
