"""Methods that run in another environment."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import cfreg
from support import bench, cell, cli, read_csv, refused, rows_of, toy_flags

OUTSIDE = """
import sys; sys.modules["cfreg"] = None
import numpy as np, torch
inputs, train = np.load("task/inputs.npz"), np.load("task/train.npz")
classifier = torch.export.load("task/classifier.pt2").module()
images = torch.tensor(inputs["images"], requires_grad=True)
target = int(inputs["targets"][0])
classifier(images)[:, target].sum().backward()
assert images.grad.abs().sum() > 0 and classifier(images[:1]).shape == (1, 3)
pool = torch.tensor(train["images"][train["labels"] == target]) / 255
answers = 0.25 * images.detach() + 0.8 * pool[inputs["seeds"] % len(pool)]
order = np.random.RandomState(0).permutation(len(answers))
np.savez("answers.npz", ids=inputs["ids"][order], images=answers.numpy()[order])
"""


class Inside(cfreg.Explainer):
    def fit(self):
        return {"pool": self.task.train.of_class(self.task.target)[:]}

    def explain(self, images, seeds):
        return (
            0.25 * images + 0.8 * self.state["pool"][torch.tensor(seeds) % len(self.state["pool"])]
        )


@pytest.fixture
def inputs():
    assert cli("export", "--out=task", *toy_flags("metrics")).returncode == 0
    return dict(np.load("task/inputs.npz"))


def score(*more, **arrays):
    np.savez("answers.npz", **arrays)
    return cli(
        "bench", "--explainers=none", "--import=mine=answers.npz", *toy_flags(), "--out=run", *more
    )


def test_explaining_outside_gives_the_numbers_of_the_plugin(inputs):
    assert inputs["images"].shape == (30, 1, 16, 16) and inputs["images"].dtype == np.float32
    subprocess.run([sys.executable, "-c", OUTSIDE], check=True)
    run = bench([Inside], imports={"outside": "answers.npz"})
    assert cell(run, "inside", "instability-l1", "gaussian")["mean"] > 0
    assert [{**row, "explainer": "inside"} for row in rows_of(run, "outside")] == rows_of(
        run, "inside"
    )
    assert cli("verify", run.path, "--workers=0").returncode == 0


def test_missing_ids_are_failures_and_spare_ones_do_no_harm(inputs):
    train = np.load("task/train.npz")
    discs = train["images"][train["labels"] == 2][:30]
    result = score(ids=inputs["ids"][2:], images=discs[2:])
    assert result.returncode == 0 and "lacks 2 of 30 ids" in result.stderr
    validity = next(row for row in read_csv("run/results.csv") if row["metric"] == "validity")
    assert (validity["mean"], validity["n"]) == ("0.8", "10")
    np.savez("answers.npz", ids=inputs["ids"], images=discs)
    assert (
        cell(
            bench("none", perturbations="none", imports={"mine": "answers.npz"}), "mine", "validity"
        )["mean"]
        == 1
    )


def test_a_file_for_other_inputs_is_refused_with_the_reason(inputs):
    ids, images = inputs["ids"], inputs["images"]
    assert refused(score("--seed=1", ids=ids, images=images), "answers other inputs", "seed")
    assert refused(
        score("--set=gaussian.levels=0.2", ids=ids, images=images),
        "answers other inputs",
        "perturbations",
    )
    assert refused(score(ids=np.arange(30), images=images), "ids of inputs.npz")
    assert refused(score(ids=ids[[0, 0]], images=images[:2]), "more than once")
    assert refused(score(ids=ids, images=images[:, 0]), "[30, 16, 16]", "[30, 1, 16, 16]")
    assert refused(score(ids=ids, images=images * 255), "255")
    assert refused(score(images=images), "ids and images")
    assert refused(cli("export", "--out=task", *toy_flags("metrics")), "not empty")
    assert refused(cli("export", "--out=other"), "--tasks")
