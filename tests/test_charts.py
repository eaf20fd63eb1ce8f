"""No word on a chart covers another or leaves the picture, even with many rows that have long names
and tie.
"""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.text import Text

from cfreg.report.charts import (
    distributions_chart,
    levels_chart,
    sweep_chart,
    tasks_chart,
    tradeoff_chart,
)
from cfreg.report.pictures import counterfactuals_picture, plot_style
from cfreg.report.report import Report
from cfreg.stored.open import read_report
from support import ROOT


def crowded(format):
    """A stored run with `nearest` 21 times over. Six of those rows are a sweep."""
    stored = read_report(ROOT / f"tests/runs/format-{format}")
    log, task = stored.log, stored.log.tasks[0]
    rows = [f"a-method-with-a-very-long-name-indeed-{number}" for number in range(21)]
    for number, row in enumerate(rows):
        sweep = ("a-method.a_setting", f"0.00{number}5") if number < 6 else None
        log.plugins[row] = log.plugins["nearest"].model_copy(update={"sweep": sweep})
    task.classes = [
        f"a class with a long name, such as ImageNet has {name}" for name in task.classes
    ]
    task.explainers = dict.fromkeys(rows, task.explainers["nearest"])
    task.series = [
        s.model_copy(update={"explainer": row})
        for row in rows
        for s in task.series
        if s.explainer == "nearest"
    ]
    scores, samples = (
        {
            key.replace("nearest", row): np.array(array)
            for row in rows
            for key, array in arrays.items()
        }
        for arrays in (stored.scores, stored.samples)
    )
    return Report(log, scores, samples)


def words(figure):
    """Those that are drawn: an axis also holds labels for ticks beyond its ends."""
    drawn, draw = {}, Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text():
            drawn[text] = text.get_window_extent(renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        figure.draw_without_rendering()
    return drawn


CHARTS = {
    "levels": (1, lambda report: levels_chart(report.boards[0])),
    "distributions": (1, lambda report: distributions_chart(report.boards[0])),
    "front": (1, lambda report: tradeoff_chart(report.boards[0])),
    "budgets": (2, lambda report: tradeoff_chart(report.boards[0])),
    "sweep": (1, lambda report: sweep_chart(report.boards[0])),
    "tasks": (1, lambda report: tasks_chart(report.boards * 2)),
    "counterfactuals": (
        1,
        lambda report: counterfactuals_picture(report.boards[0], report.samples),
    ),
}


@pytest.mark.parametrize("name", CHARTS)
def test_labels_do_not_collide(name):
    format, chart = CHARTS[name]
    with plot_style():
        figure = chart(crowded(format))
        boxes = words(figure)
    assert len(boxes) > 20
    assert [
        text
        for text, box in boxes.items()
        if figure.bbox.padded(1).count_contains(box.corners()) < 4
    ] == []
    assert [
        (a, b) for a, b in combinations(boxes, 2) if boxes[a].padded(-0.5).overlaps(boxes[b])
    ] == []
