"""A suite keeps its scores, whatever has been released or installed since it was frozen."""

import json
from pathlib import Path
from typing import ClassVar

import numpy as np
import pytest
from PIL import Image
from toy_suite import install_suite, run_on_suite, submission

from cfreg import UsageError
from cfreg.data import open_data
from cfreg.data.dataset import DataSettings
from saved_data import IMAGES, LABELS, load, same, write_folder
from support import ROOT, cli, toy_arrays

KEPT = ROOT / "tests/suites"
SUBMISSION = KEPT / "format-1-nearest.json"
OTHER_CLOSENESS = """
import torch, cfreg

class Plugin(cfreg.Metric):
    def score(self, record):
        return torch.full((len(record.valid),), 0.125)
"""


@pytest.fixture(autouse=True)
def kept_suite(toy_data, site):
    """It is of format 1, and half of its test images are training images too."""
    images, labels = toy_arrays()
    splits = {"train": slice(0, 120), "test": slice(90, 150)}
    arrays = {f"{split}_images": images[rows] for split, rows in splits.items()}
    np.savez(
        "toy.npz", **arrays, **{f"{split}_labels": labels[rows] for split, rows in splits.items()}
    )
    install_suite(site, KEPT / "format-1", json.loads(SUBMISSION.read_text())["checksum"])


def assert_scores_as_kept():
    run_on_suite("--explainers=nearest")
    kept, found = json.loads(SUBMISSION.read_text())["scores"], submission("nearest")["scores"]
    assert found.keys() == kept.keys()
    for name in kept:
        np.testing.assert_allclose(
            np.array(found[name], float), np.array(kept[name], float), atol=1e-4
        )


def test_a_suite_of_format_1_and_its_submission_keep_their_scores():
    assert cli("verify", SUBMISSION, "--data=toy.npz", "--workers=0").returncode == 0
    assert "nearest (new)" in cli("report", "--suite=toy-1", SUBMISSION).stdout
    assert_scores_as_kept()


def test_a_suite_gets_its_own_metric_beside_a_strangers_of_that_name(site):
    site.install(
        "closeness", OTHER_CLOSENESS, kind="metric", spec="sites=('none',), better='higher'"
    )
    assert_scores_as_kept()
    assert (
        json.loads(Path("run/run.json").read_text())["plugins"]["closeness"]["distribution"]
        == "cfreg-metrics"
    )


class AsFrozen(DataSettings):
    as_frozen: ClassVar[bool] = True


def test_a_table_whose_slips_are_now_refused_is_read_as_its_suite_read_it():
    """Its paths name splits, two classes differ by a full stop, a quote swallows a row, and its
    images are crushed.
    """
    deep, names = IMAGES.astype(np.uint16) * 8 + 31_744, ("a", "a.", "c")
    rows = []
    for number, (image, label) in enumerate(zip(deep, LABELS, strict=True)):
        file = Path(
            "train" if number < 20 else "test" if number < 25 else "more", f"{number:02}.png"
        )
        file.parent.mkdir(exist_ok=True)
        Image.fromarray(image).save(file)
        rows.append(f"{file},{names[label]}," + '"open' * (number == 28))
    Path("labels.csv").write_text("\n".join(["file,label,note", *rows]))
    with pytest.raises(UsageError, match="quotation mark"):
        load("labels.csv")
    data = open_data(AsFrozen(data="labels.csv"))
    arrays = data.load()
    assert data.classes == names and (len(arrays["train_labels"]), len(arrays["test_labels"])) == (
        23,
        6,
    )
    assert arrays["train_images"].min() == round(31_744 / 257)


def test_a_test_folder_of_other_names_is_passed_over_as_its_suite_did():
    write_folder("set/train")
    write_folder("set/test", names=("x", "y", "z"))
    assert same(open_data(AsFrozen(data="set")).load(), load("set/train"))
