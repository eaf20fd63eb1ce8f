"""Draws the charts of a run's values.

Each `..._chart` function that `pictures.py` calls returns None if the run has nothing to show in
it. The first few functions put words on a chart so that none covers another or leaves the picture.
A *panel* is one set of matplotlib axes.
"""

import math
import textwrap
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Bbox

from cfreg.report.details import Sweep, distance_column, sweep_columns, sweeps_in, value_order
from cfreg.report.tables import ADAPTED
from cfreg.results.cells import Column, headline_columns, in_order, levels_of, site_of, with_role
from cfreg.results.columns import (
    FACTORS,
    ROBUSTNESS,
    SCORE,
    ColumnValues,
    chosen_columns,
    column_values,
)
from cfreg.results.leaderboard import Leaderboard
from cfreg.results.score import SITE_NAMES, Score
from cfreg.results.statistics import mean_of_finite

Point = tuple[float, float]

_PALETTE = [colormaps["tab20"](shade + 2 * hue) for shade in (0, 1) for hue in range(10)]
_MARKERS = "osD^vP*X<>p"
_LEGEND_ROW_INCHES = 0.19
_LEGEND_KEY_INCHES = 0.65
_DIRECTIONS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1))
"""The directions, as (right, up), in which a label is tried around its point."""
_STEP_POINTS = 11
"""How much further from its point a label moves when no direction is free."""


def text_inches(text: str) -> float:
    """Return the width of one line of text, in inches."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0] / 72


def wrapped_label(text: str, characters: int = 34) -> str:
    return textwrap.fill(text, characters, max_lines=3, placeholder=" …")


def legend_below(figure: Figure, lines: Mapping[str, Any]) -> None:
    """Add a legend under a plot, in as many columns as fit. The plot grows by its height."""
    width, height = figure.get_size_inches()
    column = max(map(text_inches, lines), default=0) + _LEGEND_KEY_INCHES
    across = max(1, int(width / column))
    figure.set_size_inches(
        max(width, column), height + _LEGEND_ROW_INCHES * math.ceil(len(lines) / across)
    )
    figure.legend(
        lines.values(), lines.keys(), loc="outside lower center", ncols=across, frameon=False
    )


def label_points(panel: Any, labels: Sequence[tuple[str, Point]]) -> None:
    """Put each text at the nearest free place by its point. The layout must be final."""
    scale = panel.figure.dpi / 100
    taken = [Bbox([panel.transData.transform(at)] * 2).padded(4 * scale) for _, at in labels]
    for text, at in labels:
        label = panel.annotate(
            text, at, (0, 0), textcoords="offset points", va="center", fontsize=8
        )
        for ring, (right, up) in product(range(1, 10), _DIRECTIONS):
            label.set(ha=("right", "center", "left")[right + 1])
            label.xyann = (right * (ring - 0.5) * _STEP_POINTS, up * ring * _STEP_POINTS)
            box = label.get_window_extent().padded(1)
            if panel.bbox.count_contains(box.corners()) == 4 and not box.count_overlaps(taken):
                break
        taken.append(box)
        if ring > 1:
            leader = {"arrowstyle": "-", "color": "0.7", "linewidth": 0.5, "shrinkA": 5}
            panel.annotate(
                "", at, label.xyann, textcoords="offset points", arrowprops=leader, zorder=1
            )


def _nth_style(number: int) -> dict[str, Any]:
    return {"color": _PALETTE[number % len(_PALETTE)], "marker": _MARKERS[number % len(_MARKERS)]}


def _row_style(board: Leaderboard, explainer: str) -> dict[str, Any]:
    """Return a row's colour and marker, which do not depend on which rows are shown."""
    return _nth_style(sorted(board.task.explainers).index(explainer))


def _panels(count: int, height: float, names: Sequence[str] = ()) -> tuple[Figure, list[Any]]:
    """Make a plot of `count` panels, up to three across, each with room for `names` beside it."""
    across = min(count, 3)
    width = 3.1 + max([0.6, *map(text_inches, names)])
    down = math.ceil(count / across)
    figure = Figure((width * across + 0.4, height * down + 0.4), layout="constrained")
    panels = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for panel in panels:
        panel.locator_params(axis="x", nbins=5)
    return figure, panels


def _measured_columns(board: Leaderboard) -> list[Column]:
    """Return the columns of the chosen metrics under every perturbation, if they hold a value."""
    metrics = {column.metric for column in chosen_columns(board, list(board.cells))}
    columns = [column for column in in_order(board.log, board.cells) if column.metric in metrics]
    return [
        column for column in columns if any(cell.estimate for cell in board.cells[column].values())
    ]


def levels_chart(board: Leaderboard) -> Figure | None:
    """Plot each metric against the level of each perturbation that has several."""
    columns = [
        column
        for column in _measured_columns(board)
        if len(levels_of(board.log, column.perturbation)) > 1
    ]
    curves = list(dict.fromkeys((column.perturbation, column.metric) for column in columns))
    if not curves:
        return None

    figure, panels = _panels(len(curves), 2.7)
    lines = {}
    for panel, (perturbation, metric) in zip(panels, curves, strict=True):
        for standing in board.shown:
            points = [
                (column.level, cell.estimate.mean, *cell.estimate.interval)
                for column in columns
                if (column.perturbation, column.metric) == (perturbation, metric)
                and (cell := board.cells[column].get(standing.explainer))
                and cell.estimate
            ]
            if points:
                x, mean, low, high = zip(*points, strict=True)
                style = _row_style(board, standing.explainer)
                label = standing.explainer + ("" if standing.rank else " (unranked)")
                (lines[label],) = panel.plot(
                    x, mean, "-" if standing.rank else ":", markersize=4, **style
                )
                panel.fill_between(x, low, high, color=style["color"], alpha=0.12, linewidth=0)
        panel.set(
            title=wrapped_label(board.metric_label(metric)),
            xlabel=wrapped_label(f"{perturbation} level"),
        )
    legend_below(figure, lines)
    return figure


def distributions_chart(board: Leaderboard) -> Figure | None:
    """Plot how each row's values spread over the images: median, quartiles and range.

    It uses the input perturbation with the most draws, which samples a neighbourhood best.
    """
    log = board.log
    columns = [
        column
        for column in _measured_columns(board)
        if site_of(log, column.perturbation) == "input"
        and log.plugins[column.metric].role != "validity"
    ]
    if not columns:
        return None

    chosen = max(reversed(columns), key=lambda column: log.plugins[column.perturbation].draws)
    columns = [column for column in columns if column[:2] == chosen[:2]]  # at the same level

    names = board.rows
    figure, panels = _panels(len(columns), 0.9 + 0.22 * len(names), names)
    for panel, column in zip(panels, columns, strict=True):
        for place, name in enumerate(names):
            if (cell := board.cells[column].get(name)) and cell.estimate:
                scores = np.concatenate(cell.scores).ravel()
                least, first, median, third, most = np.nanpercentile(scores, [0, 25, 50, 75, 100])
                panel.hlines(
                    [place] * 2,
                    [least, first],
                    [most, third],
                    _row_style(board, name)["color"],
                    linewidths=[1, 8],
                )
                panel.plot(median, place, "k|", markersize=10)
        panel.set_yticks(range(len(names)), names)
        panel.set(
            title=wrapped_label(f"{board.metric_label(column.metric)}, {board.condition(column)}"),
            ylim=(len(names) - 0.5, -0.5),
        )
    return figure


def _budget_chart(board: Leaderboard, score: Score) -> Figure:
    """Plot how much of each row's work is confirmed and robust within a given distance.

    The area under each curve is its row's score.
    """
    figure = Figure((6.5, 3.8), layout="constrained")
    panel: Any = figure.add_subplot()
    budgets = np.linspace(0, 1, 201)
    lines = {}
    for standing in board.shown:
        if standing.score is None:
            continue

        repeats = score.of_repeats(board.cells, standing.explainer)
        closeness = np.concatenate([parts["closeness"][:, 0] for parts in repeats])
        scores = np.concatenate([mean_of_finite(parts["score"], 1) for parts in repeats])
        earned = scores / closeness.clip(1e-12)
        curve = mean_of_finite(earned[:, None] * (1 - closeness[:, None] <= budgets), 0)

        label = f"{standing.explainer} {standing.score:.1f}{'' if standing.rank else ' (unranked)'}"
        style = _row_style(board, standing.explainer)
        (lines[label],) = panel.plot(
            budgets, curve, "-" if standing.rank else ":", markevery=[-1], **style
        )
    panel.set(
        title=wrapped_label(board.title, 60),
        xlabel="distance allowed, as a share of that to a real target image",
        ylabel="confirmed and robust, in %",
        xlim=(0, 1.02),
        ylim=(-2, 102),
    )
    legend_below(figure, lines)
    return figure


def tradeoff_chart(board: Leaderboard) -> Figure | None:
    """Plot robustness against distance: as curves under a score, and else by mean rank."""
    if isinstance(board.ranking, Score):
        return _budget_chart(board, board.ranking) if "closeness" in board.ranking.factors else None

    column = next(iter(with_role(board.log, board.cells, "proximity")), None)
    cells = [
        (standing, board.cells[column].get(standing.explainer))
        for standing in board.shown
        if standing.rank and column
    ]
    points = [(standing, cell.estimate) for standing, cell in cells if cell and cell.estimate]
    if not column or not points:
        return None

    figure = Figure((6, 3.8), layout="constrained")
    panel: Any = figure.add_subplot()
    front = sorted(
        (estimate.mean, standing.mean_rank) for standing, estimate in points if standing.on_front
    )
    panel.plot(*zip(*front, strict=True), color="0.7", linestyle="--")
    lines = {}
    for standing, estimate in points:
        style = _row_style(board, standing.explainer)
        panel.hlines(standing.mean_rank, *estimate.interval, style["color"])
        (lines[standing.explainer],) = panel.plot(estimate.mean, standing.mean_rank, **style)

    panel.margins(0.12)
    panel.set(
        title=wrapped_label(board.title, 60),
        xlabel=board.metric_label(column.metric),
        ylabel="mean robustness rank ↓",
    )
    legend_below(figure, lines)
    return figure


def faithfulness_chart(board: Leaderboard) -> Figure | None:
    """Plot the two halves of the score against each other: its factors, and robustness.

    A row with no valid answer is left out, since it would only crowd the others.
    """
    if not isinstance(score := board.ranking, Score):
        return None

    figure = Figure((5, 4.9), dpi=160, layout="constrained")
    panel: Any = figure.add_subplot()
    across, up = (values.cells for values in column_values(board, [ROBUSTNESS, FACTORS]))
    labels = []
    lines = {}
    for standing in board.shown:
        row = standing.explainer
        if row in across and (x := across[row].estimate) and x.mean > 0 and (y := up[row].estimate):
            color = _PALETTE[0] if standing.rank else "0.6"
            is_adapted = board.log.plugins[row].origin == ADAPTED
            panel.plot(
                x.interval,
                [y.mean] * 2,
                [x.mean] * 2,
                y.interval,
                color=color,
                linewidth=0.8,
                alpha=0.5,
            )
            kind = ("ranked" if standing.rank else "unranked") + (", adapted" if is_adapted else "")
            (lines[kind],) = panel.plot(
                x.mean, y.mean, "o", color=color, mfc="white" if is_adapted else color, ms=5
            )
            labels.append((row, (x.mean, y.mean)))
    if not labels:
        return None

    panel.update_datalim([(1, 0)])  # so that a small gap does not fill the chart
    panel.margins(0.1)
    panel.set(
        title=wrapped_label(board.title, 60),
        xlabel="robustness: the mean of input, model and execution ↑",
        ylabel=f"{' × '.join(score.factors)} ↑",
    )
    legend_below(figure, dict(sorted(lines.items())))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    label_points(panel, labels)
    return figure


def sweep_chart(board: Leaderboard) -> Figure | None:
    """Plot robustness against distance, with a curve for each sweep of a single setting.

    A grid's rows lie on no one curve, so they show only in `ablation_chart`.
    """
    sweeps = [sweep for sweep in sweeps_in(board) if len(sweep.keys) == 1]
    column = distance_column(board)
    if not sweeps or column is None:
        return None

    shown = [
        values
        for values in sweep_columns(board)
        if values.condition or values.column.metric in (SCORE.metric, *SITE_NAMES.values())
    ]
    if not shown:
        return None

    distances = {
        row: cell.estimate.mean for row, cell in board.cells[column].items() if cell.estimate
    }
    figure, panels = _panels(len(shown), 2.7)
    lines = {}
    labels = {panel: list[Any]() for panel in panels}
    for panel, values in zip(panels, shown, strict=True):
        means = {row: cell.estimate.mean for row, cell in values.cells.items() if cell.estimate}
        for sweep in sweeps:
            rows = [row for row in sweep.points if row in means and row in distances]
            x = [distances[row] for row in rows]
            y = [means[row] for row in rows]
            (lines[sweep.keys[0]],) = panel.plot(
                x, y, **_row_style(board, next(iter(sweep.points)))
            )
            labels[panel] += [
                (sweep.points[row][0], at) for row, *at in zip(rows, x, y, strict=True)
            ]
        panel.margins(0.15)
        title = f"{values.heading} {values.condition}"
        panel.set(
            title=wrapped_label(title), xlabel=wrapped_label(board.metric_label(column.metric))
        )
    legend_below(figure, lines)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for panel in panels:
        label_points(panel, labels[panel])
    return figure


def _ablation_panel(panel: Any, sweep: Sweep, values: ColumnValues) -> dict[str, Any]:
    """Plot one column against a sweep's values, and return the lines for the legend.

    The first setting runs along the axis, and each combination of the others has a line.
    """
    ticks = list(dict.fromkeys(point[0] for point in sweep.points.values()))
    others = sorted(
        {point[1:] for point in sweep.points.values()},
        key=lambda rest: list(map(value_order, rest)),
    )
    estimates = {row: cell.estimate for row, cell in values.cells.items() if cell.estimate}
    lines = {}
    for number, rest in enumerate(others):
        rows = [
            row for row, point in sweep.points.items() if point[1:] == rest and row in estimates
        ]
        # Each line is shifted a little, so that intervals do not cover each other.
        aside = 0.3 * (number - (len(others) - 1) / 2) / len(others)
        x = [ticks.index(sweep.points[row][0]) + aside for row in rows]
        style = _nth_style(number)
        intervals = np.reshape([estimates[row].interval for row in rows], (-1, 2))
        panel.vlines(x, *intervals.T, style["color"])
        label = ", ".join(
            f"{key} = {value}" for key, value in zip(sweep.keys[1:], rest, strict=True)
        )
        (lines[label],) = panel.plot(
            x, [estimates[row].mean for row in rows], markersize=4, **style
        )

    step = math.ceil(len(ticks) / 12)
    is_crowded = sum(text_inches(tick) + 0.1 for tick in ticks) > 2.6
    panel.set_xticks(
        range(0, len(ticks), step),
        [wrapped_label(tick, 14) for tick in ticks[::step]],
        rotation=90 * is_crowded,
    )
    panel.set(
        title=wrapped_label(f"{values.heading} {values.condition}"),
        xlabel=wrapped_label(sweep.keys[0]),
        xlim=(-0.4, len(ticks) - 0.6),
    )
    return {label: line for label, line in lines.items() if label}


def ablation_chart(board: Leaderboard) -> Figure | None:
    """Plot each column against the values of each sweep."""
    sweeps = sweeps_in(board)
    pairs = list(product(sweeps, sweep_columns(board))) if sweeps else []
    if not pairs:
        return None

    figure, panels = _panels(len(pairs), 2.4)
    lines: dict[str, Any] = {}
    for panel, pair in zip(panels, pairs, strict=True):
        lines |= _ablation_panel(panel, *pair)
    if lines:
        legend_below(figure, lines)
    return figure


def _chart_across_tasks(boards: Sequence[Leaderboard], columns: Sequence[Column]) -> Figure | None:
    """Plot a panel for each column, in which every row has a point for each task."""
    if not columns:
        return None

    names = list(dict.fromkeys(row for board in boards for row in board.rows))
    figure, panels = _panels(len(columns), 0.9 + 0.12 * max(2, len(boards)) * len(names), names)
    lines = {}
    for number, board in enumerate(boards):
        style = _nth_style(number)
        aside = 0.6 * (number - (len(boards) - 1) / 2) / len(boards)
        for panel, values in zip(panels, column_values(board, columns), strict=True):
            for name, cell in values.cells.items():
                if cell.estimate:
                    height = names.index(name) + aside
                    panel.hlines(height, *cell.estimate.interval, style["color"])
                    (lines[board.task.name],) = panel.plot(
                        cell.estimate.mean, height, markersize=4, **style
                    )
            panel.set_yticks(range(len(names)), names)
            panel.set(
                title=wrapped_label(f"{values.heading} {values.condition}"),
                ylim=(len(names) - 0.5, -0.5),
            )
    legend_below(figure, lines)
    return figure


def tasks_chart(boards: Sequence[Leaderboard]) -> Figure | None:
    """Plot the main columns of a run with exactly two tasks, unless the user chose columns."""
    first = boards[0]
    if len(boards) != 2 or first.choice.columns:
        return None
    return _chart_across_tasks(boards, headline_columns(first.log, first.task, first.cells))


def columns_chart(boards: Sequence[Leaderboard]) -> Figure | None:
    """Plot the columns that the user chose, if any, for all tasks."""
    boards = [board for board in boards if not board.task.is_innocent]
    return _chart_across_tasks(boards, chosen_columns(boards[0], [])) if boards else None
