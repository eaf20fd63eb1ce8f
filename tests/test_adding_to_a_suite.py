"""Further metrics and repeats on a suite add figures, and move no score or rank."""

import json
import re
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
import toy_suite
from toy_suite import publish, run_on_suite, submission

import cfreg
from support import cli, fade, refused

suite = toy_suite.suite
METRIC = """
import cfreg

class Plugin(cfreg.Metric):
    def score(self, record):
        return (record.counterfactuals_after - record.factuals_after).abs().flatten(2).mean(2)
"""
LUCKY = """
import torch, cfreg

class Plugin(cfreg.Explainer):
    def fit(self):
        real = self.task.train.of_class(self.task.target)[:]
        return {"few": real[torch.randperm(len(real))[:12]]}

    def explain(self, images, seeds):
        return self.state["few"][torch.cdist(images.flatten(1), self.state["few"].flatten(1), p=1).argmin(1)]
"""  # noqa: E501
FAR = "result = 0.6 * result + 0.4 * self.state['mean'].round()"
HERE = {"data": "toy.npz", "workers": 0, "quiet": True}


@pytest.fixture(autouse=True)
def published(suite, site):
    """`nearest` and `fade` are on the board.

    The metric claims a role in the score, which a suite does not grant.
    """
    site.install(
        "moved",
        METRIC,
        kind="metric",
        spec="sites=('none', 'input'), better='lower', role='closeness'",
    )
    site.install("far", fade(FAR))
    run_on_suite("--explainers=nearest,fade", out="first")
    for row in ("nearest", "fade"):
        publish(suite, f"first/submissions/{row}.json")


def means(run, metric):
    own = (row for row in run.results if (row["metric"], row["perturbation"]) == (metric, "none"))
    return {(row["task"], row["explainer"]): row["mean"] for row in own}


def test_score_gives_every_row_of_the_board_a_further_column(site):
    run_on_suite("--explainers=far", out="mine")
    plain = cfreg.load_run("mine", suite="toy-1")
    for folder in ("cache", *site.path.glob("cfreg_fa*")):
        shutil.rmtree(folder)
    site.forget()
    result = cli("score", *toy_suite.ON_SUITE, "mine", "--metrics=moved,closeness", "--out=extra")
    assert result.returncode == 0 and "moved" in result.stdout, result.stderr
    board = cfreg.load_run("extra", suite="toy-1", data="toy.npz")
    assert board.ranking == plain.ranking
    assert means(board, "moved").keys() == means(plain, "validity").keys()
    valid = {
        (one["explainer"], one["image"]): one["value"]
        for one in board.per_image()
        if (one["task"], one["metric"]) == ("binary", "validity")
    }
    for row in ("far (new)", "nearest"):
        inputs, answers = board.images(row, "binary")
        counted = [bool(value) for (name, _), value in valid.items() if name == row]
        assert means(board, "moved")["binary", row] == pytest.approx(
            float((answers - inputs).abs()[counted].mean())
        )
    again = means(cfreg.load_run("extra"), "closeness")
    assert again["binary", "fade"] == pytest.approx(
        means(plain, "closeness")["binary", "fade"], rel=1e-4
    )
    assert cfreg.verify("extra", workers=0, data="toy.npz") == []
    assert (
        Path("extra/submissions/far.json").read_text()
        == Path("mine/submissions/far.json").read_text()
    )
    table = cli(
        "report",
        "--suite=toy-1",
        "extra",
        "--rows=far,nearest",
        "--columns=score,moved",
        "--against=far",
        "--format=latex",
    )
    assert table.returncode == 0 and "moved" in table.stdout and "fade" not in table.stdout, (
        table.stderr
    )


def test_bench_takes_a_further_metric_and_submits_the_same_row():
    run_on_suite("--explainers=far", out="plain")
    result = run_on_suite("--explainers=far", "--metrics=moved")
    assert "moved" in result.stdout and "cfreg score --suite toy-1" in result.stderr
    assert submission("far") == submission("far", "plain")
    assert cfreg.load_run("run").ranking == cfreg.load_run("plain").ranking
    assert cfreg.verify("run", workers=0, data="toy.npz") == []
    # The folder alone gives the same column, without the suite's data.
    cfreg.score("plain", metrics="moved", workers=0, quiet=True, out="extra")
    columns = [means(cfreg.load_run(folder, suite="toy-1"), "moved") for folder in ("run", "extra")]
    assert columns[0] == columns[1] and set(columns[0]) == {
        ("binary", "far (new)"),
        ("multiclass", "far (new)"),
    }
    assert cfreg.verify("extra", workers=0, data="toy.npz") == []


def test_a_figure_does_not_go_to_a_row_that_was_published_again_with_other_images(suite):
    cfreg.score(suite="toy-1", metrics="moved", out="extra", **HERE)
    run_on_suite("--explainers=far")
    Path("fade.json").write_text(json.dumps(submission("far") | {"row": "fade"}))
    publish(suite, "fade.json")
    assert {row for _, row in means(cfreg.load_run("extra", suite="toy-1"), "moved")} == {"nearest"}


def test_a_function_cannot_take_the_place_of_a_suites_metric():
    with pytest.raises(cfreg.UsageError, match="has a plugin closeness of its own"):
        cfreg.bench(
            suite="toy-1",
            explainers="far",
            metrics={"closeness": lambda valid: valid.float()},
            **HERE,
        )
    assert refused(cli("score", "first", "--metrics=closeness"), "add --suite toy-1")


def test_a_submission_opens_alone_and_a_small_one_is_scored():
    run_on_suite("--explainers=far", "--tier=small")
    alone = cfreg.load_run("run/submissions/far.json", data="toy.npz")
    (row,) = {one["explainer"] for one in alone.ranking}
    assert {one["task"]: round(one["score"], 2) for one in alone.ranking} == submission("far")[
        "score"
    ]
    for ours, theirs in zip(
        alone.images(row, "binary"), cfreg.load_run("run").images("far", "binary"), strict=True
    ):
        assert ours.shape == (2, 1, 16, 16) and np.array_equal(ours, theirs)
    run = cfreg.score("run/submissions/far.json", metrics="moved", out="extra", **HERE)
    assert (
        means(run, "moved")["binary", "far"]
        == means(cfreg.load_run("extra", suite="toy-1"), "moved")["binary", "far (new, small)"]
    )


def test_repeats_train_the_explainer_again_and_nothing_else(site):
    site.install("lucky", LUCKY)
    run_on_suite("--explainers=lucky", out="once")
    result = run_on_suite("--explainers=lucky,far", "--repeats=3")
    assert {**submission("lucky"), "seconds_per_image": 0} == {
        **submission("lucky", "once"),
        "seconds_per_image": 0,
    }
    values = {}
    for one in cfreg.load_run("run").per_image():
        values.setdefault((one["explainer"], one["metric"], one["task"]), {}).setdefault(
            one["repeat"], []
        ).append(one["value"])
    assert all(own[0] == own[1] == own[2] for (row, _, _), own in values.items() if row == "far")
    scores = [
        np.nanmean(np.array(own, float)) for own in values["lucky", "score", "binary"].values()
    ]
    assert len(set(scores)) == 3
    assert f"lucky scores {statistics.mean(scores):.1f} ± {statistics.stdev(scores):.1f}" in re.sub(
        r"\s+", " ", result.stdout
    )
    assert cfreg.verify("run", workers=0, data="toy.npz") == []
