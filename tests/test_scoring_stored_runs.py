"""`cfreg score` adds metrics to run folders, with no explainer and no cache."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file

import cfreg
import support
from cfreg.files import file_digest
from support import ROOT, cell, cli, fade, read_csv, refused, toy_arrays

# Else the answers of `nearest` would need the data.
bench = partial(support.bench, include_private=True)
METRIC = """
import cfreg

class Plugin(cfreg.Metric):
    def score(self, record):
        return (record.counterfactuals_after - record.factuals_after).abs().flatten(2).amax(2)
"""
TRAINS = """
import cfreg

class Plugin(cfreg.Metric):
    def fit(self):
        return {"mean": self.task.train.of_class(self.task.target)[:].mean()}

    def score(self, record):
        return (record.counterfactuals.flatten(1).mean(1) - self.state["mean"]).abs()
"""
ASKS = METRIC.replace("return (", "return self.task.classifier(record.counterfactuals)[:, 0]  # (")
NETWORK = """
import torch

def build():
    images, labels = (torch.from_numpy(__import__("numpy").load("toy.npz")[name]) for name in ("images", "labels"))
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 32), torch.nn.ReLU(), torch.nn.Linear(32, 3))
    optimizer = torch.optim.Adam(network.parameters(), 0.01)
    with torch.enable_grad():
        for _ in range(100):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(images / 255), labels).backward()
            optimizer.step()
    return network
"""  # noqa: E501


@pytest.fixture(autouse=True)
def metrics(site):
    site.install("worst", METRIC, kind="metric", spec="sites=('none', 'input'), better='lower'")
    site.install("trains", TRAINS, kind="metric", spec="sites=('none',), better='lower'")
    site.install("asks", ASKS, kind="metric", spec="sites=('none',), better='lower'")


def score(*arguments):
    return cli("score", "--workers=0", "--device=cpu", "--out=extra", *arguments)


def scored(*arguments):
    result = score(*arguments)
    assert result.returncode == 0, result.stderr
    return cfreg.load_run("extra")


def checksums(folder):
    return {file: file_digest(file) for file in Path(folder).rglob("*") if file.is_file()}


def test_a_metric_gives_what_it_would_have_given_in_the_run_without_explainer_cache_or_data(site):
    info = site.install("fade")
    whole = bench("fade,nearest", metrics="validity,proximity-l1,worst", repeats=2)
    bench("fade,nearest", metrics="validity,proximity-l1,instability-l1", repeats=2, out="run")
    for folder in (info, "cache"):
        shutil.rmtree(folder)
    site.forget()
    Path("toy.npz").unlink()
    before = checksums("run")
    run = scored("run", "--metrics=worst")
    assert checksums("run") == before
    expected = [row for row in whole.results if row["metric"] == "worst"]
    assert [row for row in run.results if row["metric"] == "worst"] == expected and len(
        expected
    ) > 2
    assert [row for row in run.results if row["metric"] != "worst"] == cfreg.load_run("run").results
    assert cfreg.verify("extra", workers=0) == []


@pytest.mark.parametrize("name", ["format-1", "format-2"])
def test_a_run_of_an_earlier_release_is_scored_and_keeps_its_figures(name):
    source = ROOT / "tests/runs" / name
    run = scored(source, "--metrics=worst,proximity-l1")
    means = {
        tuple(row[key] for key in ("task", "explainer", "perturbation", "level", "metric")): row[
            "mean"
        ]
        for row in read_csv("extra/results.csv")
    }
    for row in read_csv(source / "results.csv"):
        found = means[
            tuple(row[key] for key in ("task", "explainer", "perturbation", "level", "metric"))
        ]
        assert found == row["mean"] or float(found) == pytest.approx(float(row["mean"]), rel=1e-5)
    assert any(row["mean"] for row in run.results if row["metric"] == "worst")
    assert cfreg.verify("extra", workers=0) == []


def test_the_figure_is_that_of_the_stored_pixels_and_two_runs_are_merged():
    bench("nearest", out="a", perturbations="none")
    bench("random", out="b", perturbations="none")
    run = scored("a", "b", "--metrics=worst")
    for folder, row in (("a", "nearest"), ("b", "random")):
        (trial,) = Path(folder, "evidence").glob("*/0")
        factuals = load_file(trial / "factuals.safetensors")["images"] / 255
        answers = load_file(trial / f"explain/{row}/none/0.safetensors")["images"][:, 0, 0]
        valid = [
            one["value"] == 1
            for one in run.per_image()
            if (one["explainer"], one["metric"]) == (row, "validity")
        ]
        assert cell(run, row, "worst")["mean"] == pytest.approx(
            np.abs(answers - factuals).max((1, 2, 3))[valid].mean()
        )
    assert cfreg.verify("extra", workers=0) == []


def test_data_and_a_network_are_asked_for_only_by_a_metric_that_needs_them():
    Path("net.py").write_text(NETWORK)
    own = {"classifier": "net.py:build", "perturbations": "none", "normalize": "none"}
    whole = bench("nearest", metrics="validity,worst,trains,asks", **own)
    bench("nearest", metrics="validity,specificity", out="run", **own)
    shutil.rmtree("cache")
    assert cell(scored("run", "--metrics=worst"), "nearest", "worst") == cell(
        whole, "nearest", "worst"
    )
    assert refused(score("run", "--metrics=asks"), "asks needs your network", "--classifier")
    assert refused(score("run", "--metrics=trains"), "trains learns from", "--data")
    stored = np.load("toy.npz")
    np.savez("other.npz", images=stored["images"] // 2, labels=stored["labels"])
    assert refused(score("run", "--metrics=trains", "--data=other.npz"), "does not give the images")
    run = scored("run", "--metrics=trains,asks", "--data=toy.npz", "--classifier=net.py:build")
    for metric in ("trains", "asks"):
        assert cell(run, "nearest", metric) == cell(whole, "nearest", metric)
    assert cfreg.verify("extra", classifier="net.py:build", data="toy.npz", workers=0) == []


def test_a_row_that_failed_stays_failed_and_a_failing_metric_fails_alone(site):
    site.install("faulty", fade("1 / 0"))
    site.install(
        "broken",
        METRIC.replace("return (", "return 1 / 0  # ("),
        kind="metric",
        spec="sites=('none',), better='lower'",
    )
    bench("faulty,nearest", out="run", perturbations="none")
    result = score("run", "--metrics=worst,broken")
    run = cfreg.load_run("extra")
    assert result.returncode == 1 and "broken failed" in result.stderr
    assert [
        cell(run, *pair)["status"]
        for pair in (("faulty", "worst"), ("nearest", "broken"), ("nearest", "worst"))
    ] == ["failed", "failed", "ok"]
    assert list(Path("extra/errors").rglob("broken.txt"))


def test_a_run_with_cues_hands_its_true_changes_to_a_new_metric():
    images, labels = toy_arrays(900)  # enough for a classifier to learn a cue
    np.savez("toy.npz", images=images, labels=labels)
    cued = {"cues": "dim,tag", "source": "0", "perturbations": "none", "cnn": {"min_steps": 120}}
    whole = bench("truth,blind", metrics="validity,false-alarm,faithful", **cued)
    bench("truth,blind", metrics="validity,false-alarm", out="run", **cued)
    assert scored("run", "--metrics=faithful").results == whole.results
    assert cfreg.verify("extra", workers=0) == []
    assert refused(score("run", "--metrics=trains"), "with its cues")


def test_mistakes_get_one_line_and_change_nothing():
    bench("nearest", out="run", perturbations="none")
    before = checksums("run")
    assert refused(cli("score", "run", "--metrics=worst", "--out=run"), "must stay as it is")
    assert refused(cli("score", "run", "--metrics=worst", "--out=run/extra"), "must stay as it is")
    assert refused(score("--metrics=worst"), "name a run folder")
    assert refused(score("run", "--metrics=wurst"), "worst")
    assert refused(score("run", "--metrics=worst", "--set=factuals=3"), "as the stored run had it")
    assert refused(score("run", "--metrics=instability-l1"), "none of these metrics applies")
    assert checksums("run") == before
    next(Path("run/evidence").rglob("0.safetensors")).write_bytes(b"other")
    assert refused(score("run", "--metrics=worst"), "was altered")
    assert not Path("extra").exists()
