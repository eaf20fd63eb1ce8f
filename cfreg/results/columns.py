"""The columns that a leaderboard's table can have, by the names that users give them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cfreg.results.cells import Cell, Column, at_strongest_level, headline_columns, in_order, main_column, with_role
from cfreg.results.leaderboard import Pool
from cfreg.results.score import Score
from cfreg.results.statistics import Bootstrap, Estimate, Floats, Scores, averaged
from cfreg.results.task import TaskResults

Source = TaskResults | Pool
"""What has a leaderboard."""
ALL = "all"
"""In place of a perturbation, for a column that is no metric's. No plugin can have this name."""
SCORE, STANDARD_SCORE, SECONDS = (Column(ALL, None, name) for name in ("score", "standard-score", "s/image"))
MERIT, ROBUSTNESS = (Column(ALL, None, name) for name in ("merit", "robustness"))
"""The two halves of a score, which verdicts and charts show."""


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


def boards_of(source: Source) -> list[TaskResults]:
    return source.boards if isinstance(source, Pool) else [source]


def columns_by_name(source: Source) -> dict[str, Column]:
    """A metric's bare name means its first perturbation, and a perturbation's its strongest level."""
    first, names = boards_of(source)[0], {}
    for column in in_order(first.log, first.cells):
        names[f"{column.metric}:{column.perturbation}"] = at_strongest_level(first.log, column)
        if column.level is not None:
            names[f"{column.metric}:{column.perturbation}:{column.level:g}"] = column
        if column.metric not in names:
            names[column.metric] = main_column(first.log, first.cells, column.metric) or column
    own = [SECONDS]
    if first.score:
        own += [SCORE, *(Column(ALL, None, part) for part in first.score.parts)]
    if source.leaderboard.other_cards:
        own.append(STANDARD_SCORE)
    return names | {column.metric: column for column in own}


def usual_columns(source: Source) -> list[Column]:
    """The score and its parts; or, in a run without one, the main figure of each site. Then any further metrics."""
    first, way = boards_of(source)[0], source.leaderboard.way
    if isinstance(way, Score):
        beside = [column for role in way.recipe.beside for column in with_role(first.log, first.cells, role)[:1]]
        columns = [SCORE, *beside, *(Column(ALL, None, part) for part in way.parts)]
        columns += [STANDARD_SCORE] if source.leaderboard.other_cards else []
    else:
        columns = headline_columns(first.log, first.task, first.cells)
    further = [name for name, plugin in first.log.plugins.items() if plugin.further]
    return columns + [column for name in further if (column := main_column(first.log, first.cells, name))]


def chosen_columns(source: Source, otherwise: Sequence[Column]) -> list[Column]:
    """Those that the user named, as far as this leaderboard has them."""
    if not (chosen := source.leaderboard.choice.columns):
        return list(otherwise)
    names = columns_by_name(source)
    return list(dict.fromkeys(names[name] for name in chosen if name in names))


def _cell(board: TaskResults, column: Column, row: str, bootstrap: Bootstrap) -> Cell | None:
    if column == SECONDS:
        seconds = board.task.explainers[row].seconds_per_image
        return None if seconds is None else Cell("ok", estimate=Estimate(seconds, 0, np.full(40, seconds)))
    scores: tuple[Floats, ...]
    if column.perturbation == ALL:
        score, cards = board.score, board.leaderboard.cards
        if column == STANDARD_SCORE:
            score, cards = board.other_score, board.leaderboard.other_cards
        if score is None or row not in cards:
            return None
        part, top = ("score", 100) if column in (SCORE, STANDARD_SCORE) else (column.metric, 1)
        scores = tuple(score.of_factuals(board.cells, row, repeat)[part] for repeat in range(len(board.task.repeats)))
        return Cell("ok", estimate=bootstrap.estimate(scores, "score", (0, top)), scores=scores)
    cell = board.cells.get(column, {}).get(row)
    if cell is None or not cell.scores:
        return cell
    models, bounds = f"{column.perturbation} {column.level}", board.log.plugins[column.metric].bounds
    return Cell(cell.status, estimate=bootstrap.estimate(cell.scores, models, bounds), scores=cell.scores)


def _labels(board: TaskResults, column: Column) -> tuple[str, str, bool]:
    """A column's heading, its condition, and whether higher is better."""
    if column == SECONDS:
        return column.metric, "", False
    if column.perturbation == ALL:
        name = board.recipe.wording.heading if column == SCORE else column.metric
        return f"{'standard score' if column == STANDARD_SCORE else name} ↑", "", True
    is_higher = board.log.plugins[column.metric].better == "higher"
    return board.metric_label(column.metric), board.condition(column), is_higher


def column_values(source: Source, columns: Sequence[Column]) -> list[ColumnValues]:
    """Over several tasks, a figure is the mean of those in which it is defined."""
    boards, made = boards_of(source), []
    ids = {id for board in boards for repeat in board.task.repeats for id in repeat.factuals}
    bootstraps = {board: board.bootstrap(ids) for board in boards}
    shown = [standing.explainer for standing in source.leaderboard.shown]
    rows = [row for row in shown if all(row in board.task.explainers for board in boards)]
    for column in columns:
        measure = ColumnValues(column, *_labels(boards[0], column), cells={}, scores={})
        for row in rows:
            cells = [cell for board in boards if (cell := _cell(board, column, row, bootstraps[board]))]
            if len(cells) < len(boards):
                continue
            estimates = [cell.estimate for cell in cells if cell.estimate]
            status = next((cell.status for cell in cells if cell.status != "ok"), "ok")
            measure.cells[row] = Cell(status, estimate=averaged(estimates) if estimates else None)
            if all(cell.scores for cell in cells):
                measure.scores[row] = [cell.scores for cell in cells]
        made.append(measure)
    return made
