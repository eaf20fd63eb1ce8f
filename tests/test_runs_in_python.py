"""Functions as plugins, and what a run gives in Python."""

import numpy as np
import pytest
import torch

import cfreg
from support import bench, cell, toy_arrays


def blend(images, train, target, share=1, shift=None, flip=False, table=torch.zeros(1)):  # noqa: B008
    mean = train.of_class(target)[:].mean(0) + (shift or 0) + table
    return (1 - share) * images + share * (mean.flip(-1) if flip else mean)


def moved(factuals, counterfactuals, power=1):
    return (counterfactuals - factuals).abs().pow(power).flatten(1).sum(1)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_functions_keywords_are_swept_and_a_function_is_a_metric(workers):
    options = {
        "perturbations": "none",
        "workers": workers,
        "blend": {"shift": "0.01"},
        "moved": {"power": 2},
    }
    run = bench([blend], metrics=["validity", moved], sweep={"blend.share": [0.9, 1]}, **options)
    whole, part = (run.images(row)[1] for row in ("blend-1", "blend-0_9"))
    inputs = run.images("blend-1")[0]
    assert torch.allclose(part, 0.1 * inputs + 0.9 * whole, atol=1e-6) and whole.min() >= 0.01
    assert cell(run, "blend-1", "moved")["mean"] == pytest.approx(
        float((whole - inputs).square().sum((1, 2, 3)).mean())
    )


def test_a_metric_function_says_what_is_better_and_where_it_applies():
    def sure(classifier, target, counterfactuals_after, better="higher", sites=("counterfactual",)):
        return classifier.probabilities(counterfactuals_after[:, 0])[:, target]

    run = bench("nearest", metrics=["validity", sure])
    assert {row["perturbation"] for row in run.results if row["metric"] == "sure"} == {
        "execution-noise"
    }
    assert "sure ↑" in run.render()


def test_mistakes_in_a_function_are_named():
    with pytest.raises(cfreg.UsageError, match="counterfactuals"):
        bench("nearest", metrics={"mine": lambda counterfactual: 0})
    with pytest.raises(cfreg.UsageError, match="better is 'more'"):
        bench("nearest", metrics={"mine": lambda valid, better="more": 0})
    with pytest.raises(cfreg.UsageError, match=r"blend\.share"):
        bench([blend], blend={"shares": 1})


def test_a_run_gives_its_images_classes_and_differences():
    bench("nearest,random", out="run")
    run, (images, labels) = cfreg.load_run("run"), toy_arrays()
    inputs, answers = run.images("nearest")
    places = [
        np.flatnonzero((images == (image[0] * 255).round().numpy()).all((1, 2)))[0]
        for image in inputs
    ]
    rows = [
        one
        for one in run.per_image()
        if (one["explainer"], one["metric"]) == ("nearest", "specificity")
    ]
    assert [(one["source"], one["target"]) for one in rows] == [
        (str(label), "2") for label in labels[places]
    ]
    assert {one["source"] for one in rows} == {"0", "1"}
    assert cell(run, "nearest", "proximity-l1")["mean"] == pytest.approx(
        float((answers - inputs).abs().sum((1, 2, 3)).mean()), rel=1e-5
    )
    level = cell(run, "nearest", "instability-l1", "gaussian")["level"]
    assert (
        0
        < (run.images("nearest", perturbation="gaussian", level=level)[0] - inputs).abs().mean()
        < 0.2
    )
    with pytest.raises(cfreg.UsageError, match="nearest"):
        run.images("nearst")
    (difference,) = run.differences("nearest", columns="proximity-l1")
    gap = cell(run, "random", "proximity-l1")["mean"] - cell(run, "nearest", "proximity-l1")["mean"]
    assert difference["difference"] == pytest.approx(gap)
    assert "| nearest" in run.table(rows="nearest")._repr_markdown_().replace("*", "")
