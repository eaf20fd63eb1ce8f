"""Pictures of inputs and counterfactuals."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from numpy.typing import NDArray

from cfreg.report import labels
from cfreg.scoring.board import Board
from cfreg.scoring.cells import levels_of
from cfreg.scoring.layout import headline_perturbation

Samples = Mapping[str, NDArray[Any]]
MOST_ROWS = 30
"""On one sheet. Each takes megabytes to draw, and a sweep may have hundreds."""
_TILE_INCHES, _LINE_INCHES, _LABEL_GAP_INCHES, _GROUP_GAP = 0.34, 0.16, 0.06, 0.35


def as_rgb(image: NDArray[Any]) -> NDArray[Any]:
    return np.broadcast_to(image, (3, *image.shape[1:])).transpose(1, 2, 0)


def sheet_of(
    rows: Mapping[str, NDArray[Any]], titles: Sequence[str], invalid: Samples, tile: float = _TILE_INCHES
) -> Figure:
    """Each row is `[groups, images, C, H, W]`; `invalid` marks `[groups, images]` of some rows."""
    per_group, _, height, width = next(iter(rows.values())).shape[1:]
    step_x, step_y = width + max(1, width // 14), height + max(1, height // 14)
    inches = tile / max(step_x, step_y)
    margin = 0.2 + max(map(labels.inches, rows))
    longest_title = max(labels.inches(line) for title in titles for line in title.splitlines())
    step_y = max(step_y, round(_LINE_INCHES / inches))
    stride = max(per_group * step_x, round(longest_title / inches)) + round(_GROUP_GAP * width)
    sheet = np.full((len(rows) * step_y, len(titles) * stride, 3), 255, np.uint8)
    size = (sheet.shape[1] * inches + margin, sheet.shape[0] * inches + 0.4)
    figure = Figure(size)
    panel = figure.add_axes((margin / size[0], 0, 1 - margin / size[0], 1 - 0.4 / size[1]))
    label_gap = _LABEL_GAP_INCHES / inches
    for place, (name, images) in enumerate(rows.items()):
        top = place * step_y
        panel.text(-label_gap, top + height / 2, name, ha="right", va="center")
        for group, number in np.ndindex(images.shape[:2]):
            left = group * stride + number * step_x
            sheet[top : top + height, left : left + width] = as_rgb(images[group, number])
            if name in invalid and invalid[name][group, number]:
                panel.add_patch(
                    Rectangle((left - 0.5, top - 0.5), width, height, fill=False, color="red", linewidth=1.2)
                )
    for group, title in enumerate(titles):
        panel.text(group * stride, -label_gap, title, ha="left", va="bottom")
    panel.imshow(sheet, interpolation="none")
    panel.set_axis_off()
    return figure


def _parts(board: Board, samples: Samples, part: str) -> dict[str, NDArray[Any]]:
    keys = {standing.explainer: f"{board.task.name}/{standing.explainer}/{part}" for standing in board.standings}
    return dict([(name, samples[key]) for name, key in keys.items() if key in samples][:MOST_ROWS])


def counterfactuals(board: Board, samples: Samples) -> Figure | None:
    pairs = {name: array.swapaxes(0, 1) for name, array in _parts(board, samples, "pairs").items()}
    if not pairs:
        return None
    perturbation = headline_perturbation(board.log, board.task, "input")
    levels = [f"{perturbation} {level:g}" for level in levels_of(board.log, perturbation)] if perturbation else []
    rows = {"(input)": max(pairs.values(), key=len)[:, :, 0], **{name: array[:, :, 1] for name, array in pairs.items()}}
    invalid = {name: ~valid.T for name, valid in _parts(board, samples, "valid").items()}
    return sheet_of(rows, ["unperturbed", *levels], invalid)


def least_stable(board: Board, samples: Samples) -> Figure | None:
    rows = {
        name: cases.reshape(len(cases), 4, *cases.shape[3:])
        for name, cases in _parts(board, samples, "least_stable").items()
    }
    titles = ["input, counterfactual,\nperturbed input, counterfactual"] * max(map(len, rows.values()), default=0)
    return sheet_of(rows, titles, {}, tile=0.55) if rows else None
