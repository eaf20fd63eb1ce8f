"""Two sweeps on one row give their grid, as a table and as a figure."""

import json
import re
from pathlib import Path

import pytest

from cfreg.report.charts import ablation_chart
from cfreg.report.pictures import plot_style
from cfreg.stored.open import read_report
from support import SCORED, bench, cli, refused, toy_flags

BLENDS = """
import cfreg
class Own(cfreg.Settings):
    percent: int = 90
    gain: float = 1
class Plugin(cfreg.Explainer):
    settings: Own
    def fit(self):
        return {"mean": self.task.train.of_class(self.task.target)[:].mean(0)}
    def explain(self, images, seeds):
        return images.lerp(self.settings.gain * self.state["mean"], self.settings.percent / 100)
"""


def test_a_grid_has_every_combination_in_numeric_order(site):
    site.install("blend", BLENDS)
    run = bench(
        "blend",
        sweep={"blend.percent": [100, 80, 9], "blend.gain": [1.5, 0.9]},
        out="run",
        **SCORED,
    )
    points = [(percent, gain) for percent in ("9", "80", "100") for gain in ("0.9", "1.5")]
    plugins = json.loads(Path("run/run.json").read_text())["plugins"]
    for percent, gain in points:
        assert plugins[f"blend-{percent}-{gain.replace('.', '_')}"]["settings"] == {
            "percent": int(percent),
            "gain": float(gain),
        }

    table = run.render("markdown", headline=True).partition(
        "sweep of blend.percent and blend.gain"
    )[2]
    assert (
        "| percent | gain | row | score ↑ | validity ↑ | confirmed ↑ | closeness ↑ | input ↑ |"
        in table
    )
    lines = re.findall(r"^\| (\d+) \| ([\d.]+) \|(.*)", table, re.MULTILINE)
    assert [line[:2] for line in lines] == points and all(line[2].count("[") == 7 for line in lines)

    with plot_style():
        panel = ablation_chart(read_report(Path("run")).boards[0]).axes[0]
    scores = {row["explainer"]: row["score"] for row in run.ranking}
    assert (panel.get_xlabel(), [tick.get_text() for tick in panel.get_xticklabels()]) == (
        "blend.percent",
        ["9", "80", "100"],
    )
    assert list(panel.lines[1].get_ydata()) == pytest.approx(
        [scores[f"blend-{n}-1_5"] for n in (9, 80, 100)]
    )


def test_a_grid_is_limited_by_its_combinations():
    values = ",".join(map(str, range(1, 12)))
    result = cli(
        "bench", *toy_flags(), f"--sweep=wachter.steps={values}", f"--sweep=wachter.rate={values}"
    )
    assert refused(result, "at most 100", "121")


def test_a_setting_is_swept_once():
    assert refused(
        cli("bench", *toy_flags(), "--sweep=wachter.steps=1,2", "--sweep=wachter.steps=3"),
        "swept twice",
    )
