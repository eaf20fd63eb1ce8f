"""Runs the steps that plant cues in a data set. docs/cues.md gives the protocol."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cfreg.errors import Skip, UsageError, one_line
from cfreg.files import derive_seed
from cfreg.plugin.building import build
from cfreg.plugin.contracts import Task
from cfreg.steps.actions import (
    CUE_SOURCE,
    CUE_TARGET,
    ChooseCuedFactuals,
    FactualFacts,
    MakeClassifierData,
    OnCues,
    Plant,
    RenderTruths,
    TruthFacts,
)
from cfreg.steps.context import Context, Result, checked_images, parts_of

SHARE_IN_SOURCE, SHARE_IN_TARGET, SHARE_ELSEWHERE = 0.95, 0.05, 0.5
"""The share of training images that have a given cue, by their class."""
TRAINING_IMAGES, TEST_IMAGES = 8000, 1000
"""The numbers of images on which a cue's classifier is trained and tested."""
MOST_VALUES = 2**28
"""The most pixel values that those training images may have together."""
MOST_NOISE = 0.12
"""The strongest noise in training: a little more than any that perturbs an input by default."""
CHUNK = 128
"""The number of images that are handled at once."""


class _Planter:
    """Renders images of the original data with any choice of the K cues.

    How a cue looks in an image depends only on the image's split and its number there.
    """

    def __init__(self, action: OnCues, context: Context) -> None:
        self._action = action
        self._arrays = context.mapped("data")
        task = Task(action.data.shape, action.data.classes, torch.device("cpu"), {})
        self._cues = {
            name: build(parts_of(context.live.uses[name], used, {}), task)
            for name, used in action.uses.items()
        }
        self.count = len(self._cues)

    def labels(self, split: str) -> Tensor:
        """Return a split's new labels: 0 for all sources, 1 for the target, then the others."""
        goal = self._action.goal
        classes = range(len(self._action.data.classes))
        others = [label for label in classes if label not in (*goal.sources, goal.target)]
        numbers = {label: 2 + place for place, label in enumerate(others)}
        numbers |= dict.fromkeys(goal.sources, CUE_SOURCE) | {goal.target: CUE_TARGET}
        return torch.tensor([numbers[label] for label in classes])[self._arrays[f"{split}_labels"]]

    def _with_cue(self, name: str, images: Tensor, seeds: Sequence[int]) -> Tensor:
        try:
            planted = checked_images(self._cues[name].plant(images.clone(), seeds), images, "plant")
        except Skip as skip:
            raise UsageError(f"the cue {name} cannot be planted here: {skip}") from None
        except Exception as error:
            raise UsageError(f"the cue {name} failed: {one_line(error)}") from error
        if not planted.isfinite().all():
            raise UsageError(f"the cue {name} failed: plant() returned values that are not finite")
        return planted.clamp(0, 1)

    def render(self, split: str, rows: Tensor, present: Tensor, varied: bool = False) -> Tensor:
        """Return N images as bytes, each with the cues that `present`, `[N, K]`, marks.

        With `varied`, the images are mirrored at random and their cues are drawn anew each time.
        """
        rendered = []
        for numbers, has_cue in zip(rows.split(CHUNK), present.split(CHUNK), strict=True):
            images = self._arrays[f"{split}_images"][numbers] / 255
            if varied:
                images = torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images.flip(3), images)
                numbers = torch.randint(2**31, numbers.shape)
            for name, chosen in zip(self._cues, has_cue.T, strict=True):
                seeds = [
                    derive_seed(self._action.seed, name, split, row)
                    for row in numbers[chosen].tolist()
                ]
                if seeds:
                    images[chosen] = self._with_cue(name, images[chosen], seeds)
            rendered.append((images * 255).round().byte())
        return torch.cat(rendered)

    def test_rows(self, ids: Sequence[int]) -> Tensor:
        """Return the rows of the test split that some factuals' ids stand for.

        An id counts only the test images of the source and the target.
        """
        return (self.labels("test") <= CUE_TARGET).nonzero()[:, 0][list(ids)]

    def versions(self, rows: Tensor) -> Tensor:
        """Render test images without each cue in turn, then with all cues, then with none.

        The result is `[N, K + 2, C, H, W]`.
        """
        everything = torch.ones(1, self.count, dtype=torch.bool)
        choices = torch.cat([~torch.eye(self.count, dtype=torch.bool), everything, ~everything])
        return torch.stack(
            [self.render("test", rows, choice.expand(len(rows), -1)) for choice in choices], 1
        )


def plant(action: Plant, context: Context) -> Result:
    """Make the data that explainers learn from. Every test image of the source has every cue."""
    planter = _Planter(action, context)
    tensors = {}
    for split, in_source in (("train", SHARE_IN_SOURCE), ("test", 1.0)):
        labels = planter.labels(split)
        shares = torch.tensor([in_source, SHARE_IN_TARGET, SHARE_ELSEWHERE])[labels.clamp_max(2)]
        present = torch.rand(len(labels), planter.count) < shares[:, None]
        tensors[f"{split}_images"] = planter.render(split, torch.arange(len(labels)), present)
        tensors[f"{split}_labels"] = labels
    return Result(tensors)


def _add_noise(images: Tensor) -> None:
    """Add Gaussian noise to images of bytes, in place. A quarter of them stay clean."""
    for part in images.split(CHUNK):
        deviations = MOST_NOISE * (torch.rand(len(part), 1, 1, 1) * 4 / 3 - 1 / 3).clamp_min(0)
        part.copy_((part + 255 * deviations * torch.randn(part.shape)).round().clamp(0, 255))


def make_classifier_data(action: MakeClassifierData, context: Context) -> Result:
    """Make the data of one cue's classifier.

    All cues fall at random, and the label says whether that one cue is there.
    """
    planter = _Planter(action, context)
    tensors = {}
    room = min(1, MOST_VALUES / (TRAINING_IMAGES * math.prod(action.data.shape)))
    for split, count in (("train", int(room * TRAINING_IMAGES)), ("test", TEST_IMAGES)):
        rows = torch.randint(len(planter.labels(split)), (count,))
        present = torch.rand(count, planter.count) < 0.5
        tensors[f"{split}_images"] = planter.render(split, rows, present, varied=True)
        tensors[f"{split}_labels"] = torch.where(present[:, action.cue], CUE_SOURCE, CUE_TARGET)
    _add_noise(tensors["train_images"])
    return Result(tensors)


def choose_cued_factuals(action: ChooseCuedFactuals, context: Context) -> Result:
    """Choose the factuals that all cues share.

    Each classifier must take such an image for the source, and without its cue for the target.
    """
    planter = _Planter(action, context)
    classifiers = [context.cue_classifier(f"classifier/{cue}") for cue in range(planter.count)]
    labels = planter.labels("test")
    of_source = (labels[labels <= CUE_TARGET] == CUE_SOURCE).nonzero()[:, 0].tolist()
    candidates = sorted(of_source, key=lambda id: derive_seed(action.order, id))

    ids: list[int] = []
    images: list[Tensor] = []
    for start in range(0, len(candidates), CHUNK):
        batch = candidates[start : start + CHUNK]
        versions = planter.versions(planter.test_rows(batch))
        factuals = versions[:, planter.count]
        followed = torch.ones(len(batch), dtype=torch.bool)
        for cue, classifier in enumerate(classifiers):
            for shown, wanted in ((factuals, CUE_SOURCE), (versions[:, cue], CUE_TARGET)):
                probabilities = classifier.probabilities((shown / 255).to(context.device))
                followed &= probabilities.argmax(1).cpu() == wanted
        ids += torch.tensor(batch)[followed].tolist()
        images += factuals[followed]
        if len(ids) >= action.count:
            break
    if not ids:
        raise UsageError("for no test image of the source does every classifier follow its cue")

    chosen = torch.tensor(ids[: action.count])
    tensors = {
        "images": torch.stack(images[: action.count]),
        "labels": torch.full_like(chosen, CUE_SOURCE),
        "ids": chosen,
    }
    return Result(tensors, FactualFacts(ids=chosen.tolist(), seed=context.job.step.seed))


def render_truths(action: RenderTruths, context: Context) -> Result:
    """Render each factual without each cue, and without any.

    The tensor `images` lacks only the classifier's own cue, so it holds the true counterfactuals.
    """
    planter = _Planter(action, context)
    versions = planter.versions(planter.test_rows(context.factual_facts.ids))
    tensors = {
        "images": versions[:, action.cue],
        "without_each": versions[:, :-2],
        "without_any": versions[:, -1],
    }
    return Result(tensors, TruthFacts(cue=action.cue))
