"""A toy suite with cues, whose data is private."""

import csv
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from toy_suite import ON_SUITE, install_suite, publish, run_on_suite, submission

from support import cli, computed, refused, toy_arrays, toy_flags

TASK = [
    *toy_flags(
        cues="tag,dim",
        perturbations="gaussian,retrain,execution-noise",
        metrics="validity,faithful,completeness,false-alarm,steadiness",
    ),
    *(
        "--set=cnn.min_steps=60",
        "--set=retrain.draws=1",
        "--set=gaussian.levels=0.03",
        "--set=dim.factor=0.5",
    ),
]
PAINTS_BLACK = """
import cfreg
class Plugin(cfreg.Cue):
    def plant(self, images, seeds):
        return images * 0
"""


def save_data():
    images, labels = toy_arrays(900)
    np.savez("toy.npz", images=images, labels=labels)


@pytest.fixture(scope="module")
def frozen(tmp_path_factory):
    """The suite, its checksum, and a run of the same task without it."""
    folder = tmp_path_factory.mktemp("cue-suite")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CFREG_CACHE", str(folder / "cache"))
        patch.setattr("cfreg.report.pictures.draw", lambda boards, samples: {})
        save_data()
        result = cli("freeze", "--out=toy-1", *TASK)
        assert result.returncode == 0, result.stderr
        assert cli("bench", "--out=unfrozen", "--explainers=blind", *TASK).returncode == 0
    return folder / "toy-1", result.stdout.split()[-1]


@pytest.fixture
def suite(frozen, site, toy_data, monkeypatch):
    """Its users share a cache, which is not the one with which it was frozen."""
    monkeypatch.setenv("CFREG_CACHE", str(frozen[0].with_name("users-cache")))
    save_data()
    return install_suite(site, *frozen)


def verify(file):
    return cli("verify", file, "--workers=0", "--data=toy.npz")


def test_a_row_is_measured_as_without_the_suite_and_nothing_is_trained(suite, frozen):
    run_on_suite("--explainers=blind,truth")
    assert not any(
        kind in step
        for step in computed("run")
        for kind in ("lessons", "classifier", "change", "truths")
    )
    unfrozen, on_suite = (
        np.load(frozen[0].with_name("unfrozen") / "scores.npz"),
        np.load("run/scores.npz"),
    )
    for name in (
        "dim/0/score/blind/none/faithful",
        "tag/0/score/blind/none/faithful",
        "tag/0/weigh/blind/0",
    ):
        assert on_suite[name] == pytest.approx(unfrozen[name], abs=1e-4)
    assert np.array(submission("truth")["scores"]["dim/none/faithful"]) == pytest.approx(1)
    assert {file.suffix for file in suite.iterdir()} == {".json", ".sealed"}
    assert verify("run").returncode == 0


def test_the_board_leads_with_the_pool_and_says_which_cues_a_published_row_accuses(suite):
    run_on_suite("--explainers=blind")
    publish(suite, "run/submissions/blind.json")
    board = " ".join(cli("report", "--suite=toy-1", "--format=text").stdout.split())
    # There is one other cue.
    weight = np.load("run/scores.npz")["dim/0/score/blind/none/false-alarm"].mean()
    assert f"blind none tag for dim ({weight:.2f})" in board
    assert board.index("cues-pooled:") < board.index("dim: ")
    scored = cli("score", *ON_SUITE, "--metrics=sparsity", "--out=extra")
    assert scored.returncode == 0 and "sparsity" in scored.stdout


def test_a_submission_cannot_hide_a_false_accusation(suite):
    run_on_suite("--explainers=blind")
    assert verify("run/submissions/blind.json").returncode == 0
    edited = submission("blind")
    edited["scores"]["dim/tag"] = [[[0.0]] * 10]
    Path("edited.json").write_text(json.dumps(edited))
    result = verify("edited.json")
    assert result.returncode == 1 and "dim/tag differs" in result.stdout
    del edited["scores"]["dim/tag"]
    Path("edited.json").write_text(json.dumps(edited))
    refused(cli("report", "--suite=toy-1", "edited.json"), "damaged")


def test_a_suite_runs_whose_innocent_task_comes_first_by_name(site, toy_data):
    save_data()
    task = [flag.replace("tag,dim", "tag") for flag in TASK if "dim.factor" not in flag]
    result = cli("freeze", "--out=made/toy-1", *task)
    install_suite(site, Path("made/toy-1"), result.stdout.split()[-1])
    run_on_suite("--explainers=truth")
    assert list(submission("truth")["score"]) == ["innocent", "tag"]


def test_the_small_tier_has_the_first_factuals_and_their_true_changes(suite):
    run_on_suite("--explainers=blind")
    run_on_suite("--explainers=blind", "--tier=small", out="small")
    full, small = (
        np.array(submission("blind", run)["scores"]["dim/none/faithful"])
        for run in ("run", "small")
    )
    assert (
        small == pytest.approx(full[:, :2], abs=1e-5)
        and verify("small/submissions/blind.json").returncode == 0
    )


def test_an_export_names_no_cue_and_its_answers_become_a_verified_row(suite):
    assert cli("export", *ON_SUITE, "--out=task").returncode == 0
    Path("answers").mkdir()
    for folder in Path("task").iterdir():
        files = {
            "images",
            "inputs.csv",
            "inputs.npz",
            "train.npz",
            "classifier.pt2",
            "classifier.py",
            "classifier.npz",
        }
        assert folder.name.startswith("task-") and {file.name for file in folder.iterdir()} == files
        inputs = torch.from_numpy(np.load(folder / "inputs.npz")["images"])
        plain = runpy.run_path(str(folder / "classifier.py"))["load"]()
        assert torch.allclose(
            plain(inputs), torch.export.load(folder / "classifier.pt2").module()(inputs), atol=1e-4
        )
        rows = csv.DictReader((folder / "inputs.csv").read_text().splitlines())
        for row, flipped in zip(rows, plain((2 * inputs).clamp(0, 1)).argmax(1), strict=True):
            # Doubled pixels look like a slip of conversion, but here they are the true answer.
            if flipped:
                brighter = Image.open(folder / row["file"]).point(lambda value: min(255, 2 * value))
                brighter.save(Path("answers", Path(row["file"]).name))
    assert not any(cue in str(file) for file in Path("task").rglob("*") for cue in ("dim", "tag"))
    run_on_suite("--import=brighten=answers")
    score = submission("brighten")["score"]
    assert (
        score["dim"] > 50 > 10 > score["tag"]
        and verify("run/submissions/brighten.json").returncode == 0
    )


def test_a_strangers_cue_or_explainer_of_a_cues_name_changes_nothing(suite, site):
    run_on_suite("--explainers=blind")
    site.install("dim", PAINTS_BLACK, kind="cue")
    site.install("tag")
    run_on_suite("--explainers=blind,tag", out="beside")
    assert submission("blind", "beside")["scores"] == submission("blind")["scores"]
    assert submission("tag", "beside")["plugin"]["distribution"] == "cfreg-tag"


@pytest.mark.parametrize(
    "change", ["--cues=tag", "--set=dim.factor=0.9", "--set=cue-dim.factor=0.9"]
)
def test_the_cues_are_fixed(suite, change):
    refused(cli("bench", *ON_SUITE, "--explainers=blind", change), "the suite toy-1 fixes")


def test_a_cue_that_has_changed_stops_the_run(suite, monkeypatch):
    monkeypatch.setenv("CFREG_CACHE", "new-cache")
    monkeypatch.setattr("cfreg_cues.marks.GREY", 0.9)
    result = cli("bench", *ON_SUITE, "--explainers=blind")
    assert (
        result.returncode == 1 and "planting the cues no longer gives what it gave" in result.stderr
    )
