import json
import os
from importlib.resources import files
from pathlib import Path

import pytest

import cfreg
from cfreg.plugin.registry import Registry
from cfreg.suites.submission import read_submission
from cfreg.suites.suite import open_suite
from cfreg_datasets.files import data_folder
from cfreg_datasets.hand_signs import HandSigns
from cfreg_datasets.sets import Mnist
from support import cli

RELEASED = {
    "digit-cues-2": "19c858cd03e23204ce6b933ca4989acce84beb18aab21ec92017fdbf912139c9",
    "hand-cues-2": "a8b6970d3aa3877d7f2633b91a986a80d218cd14a555aa67e888c7592b7d1938",
    "digit-cues-1": "4a88c34ed580c90ded88476d7a1912ab30d41fe421b66163d8fbea0639d43ba6",
    "hand-cues-1": "d3132e9c15c3f9e28a169a953beb65c0bf614828ba9fc689ee7e600b0e5e62b3",
    "mnist-1": "7d5d322705771d5d4404642a549f2535583bff1704f004b2e8a63844a589e764",
}
DATA = data_folder()  # read before the tests move it


def submissions(suite):
    return Path(files("cfreg_suites")) / f"{suite}-submissions"


@pytest.mark.parametrize("name", RELEASED)
def test_the_suite_is_as_it_was_released(name):
    suite = open_suite(name, Registry())
    listed = {
        suite.file(frozen) for frozen in (suite.manifest.weights | suite.manifest.offsets).values()
    }
    assert suite.checksum == RELEASED[name]
    assert listed == {
        file for file in suite.folder.glob("*.safetensors") if "truths" not in file.name
    }
    assert sum(file.stat().st_size for file in suite.folder.iterdir()) < 15e6


@pytest.mark.parametrize("suite", RELEASED)
def test_every_published_score_follows_from_its_factuals_scores_and_no_row_is_marked(suite):
    board = json.loads(cli("report", f"--suite={suite}", "--format=json").stdout)["ranking"]
    shown = {
        (row["explainer"].removesuffix(" (small)"), row["task"]): row["score"] for row in board
    }
    assert not any("attack" in row["reason"] for row in board)
    for file in submissions(suite).iterdir():
        submission = read_submission(file)
        assert file.name == f"{submission.row}.json"
        assert submission.score == {
            task: pytest.approx(shown[file.stem, task], abs=0.006) for task in submission.score
        }


@pytest.mark.parametrize(
    ("suite", "has_cues"),
    [("mnist-1", False), ("digit-cues-1", True), ("hand-cues-1", True), ("digit-cues-2", True)],
)
def test_every_explainer_of_this_repository_has_a_row_that_says_whose_method_it_is(suite, has_cues):
    ours = {f"cfreg-{folder.name}" for folder in Path(__file__).parents[2].iterdir()}
    specs = [offer.spec for offer in Registry().of_kind("explainer") if offer.distribution in ours]
    origins = {spec.name: spec.origin for spec in specs if has_cues or not spec.needs_cues}
    assert len(origins) > 20
    assert {
        name: read_submission(submissions(suite) / f"{name}.json").plugin.origin for name in origins
    } == origins


@pytest.mark.parametrize(
    ("suite", "row", "needed"),
    [
        ("digit-cues-2", "nearest", None),
        ("hand-cues-2", "nearest", "hand-signs/Dataset"),
        ("digit-cues-1", "nearest", None),
        ("hand-cues-1", "nearest", "hand-signs/Dataset"),
        ("mnist-1", "revise", "MNIST/raw"),
    ],
)
def test_todays_metrics_give_a_published_row_its_published_scores(suite, row, needed, monkeypatch):
    monkeypatch.setenv("CFREG_DATA", str(DATA))
    if needed and not (DATA / needed).is_dir():
        if not os.environ.get("CFREG_TEST_DOWNLOADS"):
            pytest.skip(f"it needs {needed} in CFREG_DATA, or CFREG_TEST_DOWNLOADS=1")
        try:
            (Mnist if suite == "mnist-1" else HandSigns)().load()
        except cfreg.UsageError as error:
            pytest.skip(str(error))
    assert cfreg.verify(submissions(suite) / f"{row}.json", workers=0) == []


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_an_older_cue_board_says_what_it_has_that_real_models_lack(format):
    board = " ".join(
        cli("report", "--suite=digit-cues-1", f"--format={format}", "--headline").stdout.split()
    )
    assert "own method. This suite has what real models lack" in board
