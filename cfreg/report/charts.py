"""Puts words on a chart so that none covers another or leaves the picture."""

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

from cfreg.report.details import Sweep, distance_column, sweeps_in, swept_measures, value_order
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
_LEGEND_ROW_INCHES, _LEGEND_KEY_INCHES = 0.19, 0.65
_DIRECTIONS = ((0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1))
_STEP_POINTS = 11


def text_inches(text: str) -> float:
    """How wide one line is."""
    return text_to_path.get_text_width_height_descent(text, FontProperties(), ismath=False)[0] / 72


def wrapped_label(text: str, characters: int = 34) -> str:
    return textwrap.fill(text, characters, max_lines=3, placeholder=" …")


def legend_below(figure: Figure, lines: Mapping[str, Any]) -> None:
    """In as many columns as fit. The figure grows by the legend's height."""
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
    """Each text goes to the nearest free place by its point. The figure's layout must be final."""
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


_PALETTE = [colormaps["tab20"](shade + 2 * hue) for shade in (0, 1) for hue in range(10)]
_MARKERS = "osD^vP*X<>p"


def _style(board: Leaderboard, explainer: str) -> dict[str, Any]:
    place = sorted(board.task.explainers).index(explainer)
    return {"color": _PALETTE[place % len(_PALETTE)], "marker": _MARKERS[place % len(_MARKERS)]}


def _panels(count: int, height: float, names: Sequence[str] = ()) -> tuple[Figure, list[Any]]:
    """Each panel has room for `names` beside it."""
    across, width = min(count, 3), 3.1 + max([0.6, *map(text_inches, names)])
    down = math.ceil(count / across)
    figure = Figure((width * across + 0.4, height * down + 0.4), layout="constrained")
    panels = [figure.add_subplot(down, across, place + 1) for place in range(count)]
    for panel in panels:
        panel.locator_params(axis="x", nbins=5)
    return figure, panels


def _measured(board: Leaderboard) -> list[Column]:
    """Under every perturbation, the metrics of the chosen columns."""
    metrics = {column.metric for column in chosen_columns(board, list(board.cells))}
    columns = [column for column in in_order(board.log, board.cells) if column.metric in metrics]
    return [
        column for column in columns if any(cell.estimate for cell in board.cells[column].values())
    ]


def levels_chart(board: Leaderboard) -> Figure | None:
    columns = [
        column for column in _measured(board) if len(levels_of(board.log, column.perturbation)) > 1
    ]
    curves = list(dict.fromkeys((column.perturbation, column.metric) for column in columns))
    if not curves:
        return None
    figure, panels = _panels(len(curves), 2.7)
    lines = {}
    for panel, (perturbation, metric) in zip(panels, curves, strict=True):
        for standing in board.shown:
            cells = [
                (c.level, board.cells[c].get(standing.explainer))
                for c in columns
                if c[::2] == (perturbation, metric)
            ]
            points = [
                (level, cell.estimate.mean, *cell.estimate.interval)
                for level, cell in cells
                if cell and cell.estimate
            ]
            if points:
                x, mean, low, high = zip(*points, strict=True)
                style = _style(board, standing.explainer)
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
    """Under the input perturbation with the most draws, which samples a neighbourhood best."""
    log = board.log
    columns = [
        c
        for c in _measured(board)
        if site_of(log, c.perturbation) == "input" and log.plugins[c.metric].role != "validity"
    ]
    if not columns:
        return None
    chosen = max(reversed(columns), key=lambda column: log.plugins[column.perturbation].draws)
    columns = [column for column in columns if column[:2] == chosen[:2]]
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
                    _style(board, name)["color"],
                    linewidths=[1, 8],
                )
                panel.plot(median, place, "k|", markersize=10)
        panel.set_yticks(range(len(names)), names)
        panel.set(
            title=wrapped_label(f"{board.metric_label(column.metric)}, {board.condition(column)}"),
            ylim=(len(names) - 0.5, -0.5),
        )
    return figure


def _budgets(board: Leaderboard, score: Score) -> Figure:
    """The area under each curve is its row's score."""
    figure = Figure((6.5, 3.8), layout="constrained")
    panel: Any = figure.add_subplot()
    budgets, lines = np.linspace(0, 1, 201), {}
    for standing in (standing for standing in board.shown if standing.score is not None):
        repeats = score.of_repeats(board.cells, standing.explainer)
        closeness = np.concatenate([parts["closeness"][:, 0] for parts in repeats])
        earned = np.concatenate(
            [mean_of_finite(parts["score"], 1) for parts in repeats]
        ) / closeness.clip(1e-12)
        curve = mean_of_finite(earned[:, None] * (1 - closeness[:, None] <= budgets), 0)
        label = f"{standing.explainer} {standing.score:.1f}{'' if standing.rank else ' (unranked)'}"
        style = _style(board, standing.explainer)
        (lines[label],) = panel.plot(
            budgets, curve, "-" if standing.rank else ":", markevery=[-1], **style
        )
    panel.set(
        title=wrapped_label(board.title, 60),
        xlabel="distance allowed, as a share of that to a real target image",
    )
    panel.set(ylabel="confirmed and robust, in %", xlim=(0, 1.02), ylim=(-2, 102))
    legend_below(figure, lines)
    return figure


def tradeoff_chart(board: Leaderboard) -> Figure | None:
    if isinstance(board.ranking, Score):
        return _budgets(board, board.ranking) if "closeness" in board.ranking.factors else None
    column = next(iter(with_role(board.log, board.cells, "proximity")), None)
    cells = [(s, board.cells[column].get(s.explainer)) for s in board.shown if s.rank and column]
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
        style = _style(board, standing.explainer)
        panel.hlines(standing.mean_rank, *estimate.interval, style["color"])
        (lines[standing.explainer],) = panel.plot(estimate.mean, standing.mean_rank, **style)
    panel.margins(0.12)
    panel.set(title=wrapped_label(board.title, 60), xlabel=board.metric_label(column.metric))
    panel.set(ylabel="mean robustness rank ↓")
    legend_below(figure, lines)
    return figure


def faithfulness_chart(board: Leaderboard) -> Figure | None:
    """The two halves of the score against each other.

    A row with no valid answer would only crowd the others.
    """
    plugins = board.log.plugins
    if not isinstance(score := board.ranking, Score):
        return None
    figure = Figure((5, 4.9), dpi=160, layout="constrained")
    panel: Any = figure.add_subplot()
    across, up = (measure.cells for measure in column_values(board, [ROBUSTNESS, FACTORS]))
    labels, lines = [], {}
    for standing in board.shown:
        row = standing.explainer
        if row in across and (x := across[row].estimate) and x.mean > 0 and (y := up[row].estimate):
            color, is_adapted = (
                _PALETTE[0] if standing.rank else "0.6",
                plugins[row].origin == ADAPTED,
            )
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
    )
    panel.set(ylabel=f"{' × '.join(score.factors)} ↑")
    legend_below(figure, dict(sorted(lines.items())))
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    label_points(panel, labels)
    return figure


def sweep_chart(board: Leaderboard) -> Figure | None:
    """Robustness against distance.

    A grid's rows lie on no one curve, so they show only in its ablation.
    """
    sweeps, column = [one for one in sweeps_in(board) if len(one.keys) == 1], distance_column(board)
    if not sweeps or column is None:
        return None
    shown = [
        measure
        for measure in swept_measures(board)
        if measure.condition or measure.column.metric in (SCORE.metric, *SITE_NAMES.values())
    ]
    if not shown:
        return None
    distances = {
        row: cell.estimate.mean for row, cell in board.cells[column].items() if cell.estimate
    }
    figure, panels = _panels(len(shown), 2.7)
    lines, values = {}, {panel: list[Any]() for panel in panels}
    for panel, measure in zip(panels, shown, strict=True):
        means = {row: cell.estimate.mean for row, cell in measure.cells.items() if cell.estimate}
        for one in sweeps:
            rows = [row for row in one.points if row in means and row in distances]
            x, y = [distances[row] for row in rows], [means[row] for row in rows]
            (lines[one.keys[0]],) = panel.plot(x, y, **_style(board, next(iter(one.points))))
            values[panel] += [(one.points[row][0], at) for row, *at in zip(rows, x, y, strict=True)]
        panel.margins(0.15)
        title = f"{measure.heading} {measure.condition}"
        panel.set(
            title=wrapped_label(title), xlabel=wrapped_label(board.metric_label(column.metric))
        )
    legend_below(figure, lines)
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    for panel in panels:
        label_points(panel, values[panel])
    return figure


def _against_values(panel: Any, swept: Sweep, measure: ColumnValues) -> dict[str, Any]:
    """The first setting runs along the axis, and each combination of the others has a line.

    Returns the lines.
    """
    ticks = list(dict.fromkeys(values[0] for values in swept.points.values()))
    others = sorted(
        {values[1:] for values in swept.points.values()},
        key=lambda rest: list(map(value_order, rest)),
    )
    estimates, lines = (
        {row: cell.estimate for row, cell in measure.cells.items() if cell.estimate},
        {},
    )
    for number, rest in enumerate(others):
        rows = [
            row for row, values in swept.points.items() if values[1:] == rest and row in estimates
        ]
        # So that intervals do not cover each other.
        aside = 0.3 * (number - (len(others) - 1) / 2) / len(others)
        x, color = (
            [ticks.index(swept.points[row][0]) + aside for row in rows],
            _PALETTE[number % len(_PALETTE)],
        )
        panel.vlines(x, *np.reshape([estimates[row].interval for row in rows], (-1, 2)).T, color)
        label = ", ".join(
            f"{key} = {value}" for key, value in zip(swept.keys[1:], rest, strict=True)
        )
        marker = _MARKERS[number % len(_MARKERS)]
        (lines[label],) = panel.plot(
            x, [estimates[row].mean for row in rows], color=color, marker=marker, markersize=4
        )
    step, is_crowded = (
        math.ceil(len(ticks) / 12),
        sum(text_inches(tick) + 0.1 for tick in ticks) > 2.6,
    )
    panel.set_xticks(
        range(0, len(ticks), step),
        [wrapped_label(tick, 14) for tick in ticks[::step]],
        rotation=90 * is_crowded,
    )
    panel.set(
        title=wrapped_label(f"{measure.heading} {measure.condition}"),
        xlabel=wrapped_label(swept.keys[0]),
    )
    panel.set(xlim=(-0.4, len(ticks) - 0.6))
    return {label: line for label, line in lines.items() if label}


def ablation_chart(board: Leaderboard) -> Figure | None:
    sweeps = sweeps_in(board)
    pairs = list(product(sweeps, swept_measures(board))) if sweeps else []
    if not pairs:
        return None
    figure, panels = _panels(len(pairs), 2.4)
    lines: dict[str, Any] = {}
    for panel, pair in zip(panels, pairs, strict=True):
        lines |= _against_values(panel, *pair)
    if lines:
        legend_below(figure, lines)
    return figure


def _side_by_side(boards: Sequence[Leaderboard], columns: Sequence[Column]) -> Figure | None:
    """A panel for each column, in which every row has a point for each task."""
    if not columns:
        return None
    names = list(dict.fromkeys(standing.explainer for board in boards for standing in board.shown))
    figure, panels = _panels(len(columns), 0.9 + 0.12 * max(2, len(boards)) * len(names), names)
    lines = {}
    for number, board in enumerate(boards):
        style = {
            "color": _PALETTE[number % len(_PALETTE)],
            "marker": _MARKERS[number % len(_MARKERS)],
        }
        for panel, measure in zip(panels, column_values(board, columns), strict=True):
            for name, cell in measure.cells.items():
                if cell.estimate:
                    height = names.index(name) + 0.6 * (number - (len(boards) - 1) / 2) / len(
                        boards
                    )
                    panel.hlines(height, *cell.estimate.interval, style["color"])
                    (lines[board.task.name],) = panel.plot(
                        cell.estimate.mean, height, markersize=4, **style
                    )
            panel.set_yticks(range(len(names)), names)
            panel.set(
                title=wrapped_label(f"{measure.heading} {measure.condition}"),
                ylim=(len(names) - 0.5, -0.5),
            )
    legend_below(figure, lines)
    return figure


def tasks_chart(boards: Sequence[Leaderboard]) -> Figure | None:
    first = boards[0]
    if len(boards) != 2 or first.choice.columns:
        return None
    return _side_by_side(boards, headline_columns(first.log, first.task, first.cells))


def columns_chart(boards: Sequence[Leaderboard]) -> Figure | None:
    return _side_by_side(boards, chosen_columns(boards[0], []))
