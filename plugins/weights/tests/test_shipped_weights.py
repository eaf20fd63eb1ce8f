"""The ready-trained networks serve the default job, and nothing else."""

import ast
import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

import cfreg
from cfreg.files import digest
from cfreg.run.prepare import WEIGHTS_VERSION
from cfreg_datasets.sets import Mnist5k
from support import ROOT, cli

SMALL = {"explainers": "identity", "factuals": 4, "workers": 0, "device": "cpu", "quiet": True}
BINARY = SMALL | {"tasks": "binary", "perturbations": "none", "metrics": "validity"}
TRAINING_CODE = (
    *(f"cfreg/classifier/{name}.py" for name in ("built_in", "images")),
    "cfreg/nn.py",
    *(f"plugins/metrics/cfreg_metrics/{name}.py" for name in ("confirmed", "fakes", "im", "kid")),
    "plugins/perturbations/cfreg_perturbations/retraining.py",
)
CLASSIFIER = "evidence/binary/0/classifier.safetensors"


@pytest.fixture
def no_training(monkeypatch):
    def refuse(*_):
        raise RuntimeError("it had to train")

    monkeypatch.setattr("cfreg.classifier.built_in.Adam.descend", refuse)


def test_the_default_job_trains_none_of_them(no_training):
    """If this fails, run `make weights`."""
    job = SMALL | {"explainers": "nearest", "perturbations": "retrain,subsample"}
    run = cfreg.bench(**job, metrics="validity,invalidation-rate,confirmed,im1,im2,kid", out="run")
    assert not run.failed, "the shipped weights are out of date: run `make weights`"
    figures = [row["mean"] for row in run.results if row["metric"] in ("validity", "confirmed")]
    assert len(figures) >= 4 and min(figures) > 0.7
    log = json.loads(Path("run/run.json").read_text())
    assert sum("/change/" in step for step in log["steps"]) == 16 and "--from-scratch" in str(
        log["notes"]
    )


def test_from_scratch_trains_the_network_that_is_shipped():
    """Another processor rounds otherwise, but another random state would leave nothing in
    common.
    """
    cfreg.bench(**BINARY, out="shipped")
    flags = [f"--{name}={value}" for name, value in BINARY.items() if name != "quiet"]
    result = cli("bench", *flags, "--from-scratch", "--out=trained")
    assert result.returncode == 0 and "ready-trained" not in result.stderr
    shipped, trained = (
        torch.cat([weights.flatten() for weights in load_file(Path(run, CLASSIFIER)).values()])
        for run in ("shipped", "trained")
    )
    assert not torch.equal(shipped, trained) and torch.cosine_similarity(shipped, trained, 0) > 0.9


@pytest.mark.parametrize("change", [{"seed": 1}, {"cnn": {"rate": 0.005}}, {"source": "2"}])
def test_another_seed_recipe_or_task_is_trained(change, no_training):
    with pytest.raises(Exception, match="it had to train"):
        cfreg.bench(**BINARY | change)


def test_one_changed_pixel_is_other_data(no_training):
    arrays, job = Mnist5k().load(), BINARY | {"source": "1", "target": "8"}
    arrays |= {name: arrays[name].astype(np.int64) for name in ("train_labels", "test_labels")}
    np.savez("same.npz", **arrays)
    assert not cfreg.bench(**job, data="same.npz").failed
    arrays["train_images"][0, 0, 0, 0] = 1
    np.savez("other.npz", **arrays)
    with pytest.raises(Exception, match="it had to train"):
        cfreg.bench(**job, data="other.npz")


def without_docstrings(file):
    tree = ast.parse(file.read_bytes())
    for node in ast.walk(tree):
        if isinstance(getattr(node, "body", None), list):
            prose = (ast.Import, ast.ImportFrom)
            node.body = [
                line
                for line in node.body
                if not isinstance(line, prose)
                and not (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
            ]
    return ast.unparse(tree)


def test_the_version_is_that_of_the_training_code():
    """If an edit changes what is trained, raise `WEIGHTS_VERSION` and run `make weights`.

    Either way, enter the new digest.
    """
    code = sorted(
        without_docstrings(file) for pattern in TRAINING_CODE for file in ROOT.glob(pattern)
    )
    assert len(code) >= len(TRAINING_CODE)
    assert (WEIGHTS_VERSION, digest(code)[:12]) == (1, "457785653142")


def test_a_checkout_that_converts_line_endings_has_the_same_bytes():
    if not (ROOT / ".git").exists():
        pytest.skip("this is no clone")
    names = [
        "cfreg/nn.py",
        "plugins/suites/cfreg_suites/mnist-1/suite.json",
        "tests/runs/format-3/leaderboard.md",
    ]
    git = ["git", "-C", ROOT, "-c", "core.autocrlf=true"]
    subprocess.run([*git, "checkout-index", f"--prefix={Path.cwd()}/", *names], check=True)
    assert not any(b"\r" in Path(name).read_bytes() for name in names)
