"""What cfreg explains is the user's network, and every changed model differs from it and from the
others.
"""

import random
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

import cfreg
from cfreg.classifier.probe import Probe
from cfreg.errors import RunError, UsageError
from cfreg.run.prepare import choose_devices
from support import bench, cell, toy_arrays
from toy_networks import FACTORY, USER, Then, trained

BATCH = torch.tensor(toy_arrays()[0][:8, None]) / 255
PLAIN = {"perturbations": "none", "metrics": "validity"}
IN_THIS_FILE = np.random.default_rng(0)


class Folding(nn.Module):
    """As a LoRA layer does, it adds a correction to its weights on eval() and takes it off on
    train().
    """

    def __init__(self):
        super().__init__()
        self.inner, self.gain, self.folded = trained(), nn.Parameter(torch.ones(())), False

    def train(self, mode=True):
        if self.folded == mode:
            self.gain.data += -1 if mode else 1
            self.folded = not mode
        return super().train(mode)

    def forward(self, images):
        return self.inner(images) * self.gain


class Vote(nn.Module):
    """Its members are in a plain list."""

    def __init__(self, *members):
        super().__init__()
        self.members = [member.eval() for member in members]

    def forward(self, images):
        return sum(member(images) for member in self.members)


def changed_by(perturbation, network, **settings):
    run = bench(
        "nearest",
        classifier=network,
        perturbations=perturbation,
        metrics="invalidation-rate",
        **settings,
    )
    return cell(run, "nearest", "invalidation-rate", perturbation)


@pytest.mark.parametrize("given", [Folding, lambda: Folding().eval()])
def test_a_network_that_folds_its_weights_on_eval_is_explained_as_its_user_has_it(given):
    seen = []

    def spy(images, classifier):
        seen.append(classifier(BATCH))
        return images

    bench([spy], classifier=given(), **PLAIN)
    torch.testing.assert_close(seen[0], 2 * trained().eval()(BATCH))


def test_weights_that_are_not_registered_and_differ_in_each_build_stop_the_run():
    def build():
        offset = 0.1 * torch.randn(3)
        return Then(trained(), lambda logits: logits + offset)

    with pytest.raises(UsageError, match="other scores when it is built again"):
        bench("nearest", classifier=build, **PLAIN)


def test_a_run_is_not_verified_with_a_network_that_computes_something_else():
    run = bench("nearest", classifier=Then(trained(), lambda logits: logits), **PLAIN)
    with pytest.raises(RunError, match="does not give the scores that it gave"):
        cfreg.verify(run.path, classifier=Then(trained(), lambda logits: 2 * logits), workers=0)


def test_noise_that_reaches_no_weight_is_skipped_with_the_reason():
    found = changed_by("weight-noise", Vote(trained(), trained()))
    assert found["status"] == "skipped" and "exactly as the original" in found["reason"]


def test_no_noise_is_accepted_where_none_was_asked_for():
    assert changed_by("weight-noise", trained(), **{"weight-noise": {"levels": 0}})["mean"] == 0


def test_a_retrained_network_whose_weights_cannot_be_stored_is_skipped():
    found = changed_by(
        "retrain", Vote(trained()), train=lambda dataset, seed: Vote(USER["train"](dataset, seed))
    )
    assert found["status"] == "skipped" and "once it is rebuilt" in found["reason"]


def test_a_seed_at_the_top_of_the_training_file_leaves_the_draws_apart():
    Path("recipe.py").write_text(f"import torch\ntorch.manual_seed(42)\n{FACTORY}")
    assert changed_by("retrain", trained(), train="recipe.py:train")["status"] == "ok"


def test_a_recipe_that_ignores_its_seed_is_skipped():
    def train(dataset, seed):
        torch.manual_seed(42)
        return USER["train"](dataset, seed)

    found = changed_by("retrain", trained(), train=train)
    assert found["status"] == "skipped" and "exactly alike" in found["reason"]


class RareFlip(nn.Module):
    def __init__(self, source):
        super().__init__()
        self.source = source
        self.own = {
            "numpy": np.random.default_rng(1),
            "torch": torch.Generator(),
            "python": random.Random(1),
        }

    def forward(self, images):
        draw = {
            "torch": lambda: torch.rand(()),
            "numpy": np.random.rand,
            "python": random.random,
            "own torch": lambda: torch.rand((), generator=self.own["torch"]),
            "own numpy": self.own["numpy"].random,
            "own python": self.own["python"].random,
            "file": IN_THIS_FILE.random,
            "none": lambda: 1,
        }[self.source]()
        return images.flip(3) if draw < 1e-6 else images


def wrapping(network, **options):
    return Probe(network, BATCH, None, False, **options).wrapping("auto")


@pytest.mark.parametrize(
    "source", ["torch", "numpy", "python", "own torch", "own numpy", "own python", "file"]
)
def test_a_network_that_is_random_only_rarely_is_refused(source):
    with pytest.raises(UsageError, match="random even in eval mode"):
        wrapping(nn.Sequential(RareFlip(source), trained()))


def test_generators_that_forward_leaves_alone_are_no_fault():
    assert wrapping(nn.Sequential(RareFlip("none"), trained()))["outputs"] == "logits"


def followed_advice(network, cause, **names):
    with pytest.raises(UsageError, match=cause) as error:
        wrapping(network, max_side=256)
    exec(str(error.value).splitlines()[-1].strip(), {"torch": torch, "network": network, **names})
    wrapping(network)
    return Probe(network, BATCH, None, False).scores


def test_the_line_that_supplies_a_second_argument_works():
    class WithAge(Then):
        def forward(self, images, age, scale=1):
            return self.network(images) + age * scale

    scores = followed_advice(
        WithAge(trained(), None), "needs age beside the images", age=torch.tensor([0, 0, 1.0])
    )
    torch.testing.assert_close(scores, trained().eval()(BATCH) + torch.tensor([0, 0, 1.0]))


def fixed_at(side):
    return nn.Sequential(nn.Flatten(), nn.Linear(side * side, 3))


def test_the_line_that_enlarges_the_images_for_a_large_network_works():
    network = fixed_at(518)
    expected = network(nn.functional.interpolate(BATCH, 518, mode="bilinear"))
    torch.testing.assert_close(followed_advice(network, "works at 518×518"), expected)


def test_a_size_that_the_option_allows_is_named():
    with pytest.raises(UsageError, match="works at 32×32; give --size"):
        bench("nearest", classifier=fixed_at(32))


def test_a_call_within_inference_mode_gives_the_same_figures(monkeypatch):
    settings = {
        "perturbations": "weight-noise",
        "metrics": "validity,proximity-l1,invalidation-rate",
    }
    expected = bench("wachter", classifier=trained(), **settings)
    monkeypatch.setenv("CFREG_CACHE", "another-cache")
    with torch.inference_mode():
        found = bench("wachter", classifier=trained(), **settings)
    assert not found.failed and found.results == expected.results


def test_auto_means_cuda_or_the_cpu():
    assert choose_devices("auto", gpus=0, has_mps=True) == ("cpu",)
    assert choose_devices("auto", gpus=2, has_mps=False) == ("cuda:0", "cuda:1")
    assert choose_devices("mps", gpus=0, has_mps=True) == ("mps",)
