"""A toy suite that a third party publishes."""

import csv
import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support import cli, toy_arrays, toy_flags

HOOK = """
import cfreg
@cfreg.hookimpl
def cfreg_suites():
    return [cfreg.SuiteSpec("toy-1", "cfreg_toy:toy-1", checksum={checksum!r})]
"""
METRICS = "validity,specificity,confirmed,closeness,steadiness"
ON_SUITE = ("--suite=toy-1", "--data=toy.npz", "--workers=0")
INPUTS = 2 * 10 * 3
"""Two tasks of ten factuals, each plain and at two levels of noise."""


def freeze_flags(**changes):
    settings = {"source": "0", "tasks": "both", "factuals": 10, "metrics": METRICS, **changes}
    return [*toy_flags(**settings), "--set=confirmed.steps=150", "--set=confirmed.judges=2"]


@functools.cache
def _frozen(folder):
    """Once for all the test files."""
    folder.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setenv("CFREG_CACHE", str(folder / "cache"))
        images, labels = toy_arrays()
        np.savez("toy.npz", images=images, labels=labels)
        result = cli("freeze", "--out=toy-1", *freeze_flags())
    assert result.returncode == 0, result.stderr
    return folder / "toy-1", result.stdout.split()[-1]


def install_suite(site, folder, checksum):
    site.install("toy-1", hook=HOOK.format(checksum=checksum), distribution="cfreg-toy")
    return Path(shutil.copytree(folder, site.path / "cfreg_toy/toy-1"))


@pytest.fixture
def suite(tmp_path_factory, site):
    """The suite's folder, installed beside the explainer `fade`."""
    site.install("fade")
    return install_suite(site, *_frozen(tmp_path_factory.getbasetemp() / "toy-suite"))


@pytest.fixture
def verify(suite):
    return lambda file, *more: cli("verify", file, "--workers=0", "--data=toy.npz", *more)


def run_on_suite(*arguments, out="run"):
    result = cli("bench", *ON_SUITE, f"--out={out}", *arguments)
    assert result.returncode == 0, result.stderr
    return result


def publish(suite, file):
    folder = suite.with_name("toy-1-submissions")
    folder.mkdir(exist_ok=True)
    shutil.copy(file, folder)


def submission(row, run="run"):
    return json.loads(Path(f"{run}/submissions/{row}.json").read_text())


def answer_with_fade(task="task", answers="answers", save=lambda image, file: image.save(file)):
    """What the plugin `fade` does, with nothing but the exported files."""
    Path(answers).mkdir()
    for folder in Path(task).iterdir():
        train = np.load(folder / "train.npz")
        for row in csv.DictReader((folder / "inputs.csv").read_text().splitlines()):
            mean = (train["images"][train["labels"] == int(row["target"])] / 255).mean(0)[0]
            result = 0.1 * np.asarray(Image.open(folder / row["file"])) / 255 + 0.9 * mean
            save(
                Image.fromarray((result * 255).round().astype(np.uint8)),
                Path(answers) / Path(row["file"]).name,
            )
