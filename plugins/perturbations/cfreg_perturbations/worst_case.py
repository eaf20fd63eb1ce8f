"""A search for the nearby input whose counterfactual lies farthest from the factual's."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import normalize

import cfreg
from cfreg.nn import randn
from cfreg_perturbations.noise import STUDY_RADIUS


class WorstCaseSettings(cfreg.PerturbationSettings):
    levels: tuple[NonNegativeFloat, ...] = Field((STUDY_RADIUS,), min_length=1)
    """Radii, as for `ball`."""
    queries: int = Field(10, ge=2)
    """Calls of the explainer for each factual, the one on the factual itself included."""


def _unit(directions: Tensor) -> Tensor:
    return normalize(directions.flatten(1), eps=1e-30).view(directions.shape)


def _stepped(images: Tensor, direction: Tensor, radius: float) -> Tensor:
    """None of the step is spent on pushing pixels out of [0, 1]."""
    free = (images + radius * _unit(direction)).clamp(0, 1) - images
    return (images + radius * _unit(free)).clamp(0, 1)


class WorstCase(cfreg.Perturbation):
    """Needs no gradient of the explainer: it feeds each counterfactual's movement back as the next
    direction.
    """

    settings: WorstCaseSettings
    presets = {"smoke": {"queries": 2}, "check": {"queries": 5}, "paper": {"queries": 50}}

    def perturb(self, images: Tensor, level: float, seeds: Sequence[int]) -> Tensor:
        explainer, classifier = self.used["explainer"], self.task.classifier
        radius, labels = (
            level * math.sqrt(images[0].numel()),
            classifier.probabilities(images).argmax(1),
        )
        original = explainer.explain(images, seeds).nan_to_num()
        openings = [randn(seeds, images), original - images, images - original]
        worst, worst_move, most = (
            images.clone(),
            torch.zeros_like(images),
            images.new_full((len(images),), -1.0),
        )
        for query in range(self.settings.queries - 1):
            if query < len(openings):
                direction = openings[query]
            else:
                # A step of power iteration from the worst so far, and every other time with a
                # random kick.
                kick = query % 2 * _unit(randn(seeds, images, query))
                direction = _unit(worst - images) + _unit(worst_move) + kick
            tried = _stepped(images, direction, radius)
            answers = explainer.explain(tried, seeds)
            move = answers.nan_to_num() - original
            size = move.abs().flatten(1).sum(1)
            # Only a pair that the metrics will count is of use.
            kept = classifier.probabilities(tried).argmax(1) == labels
            valid = classifier.probabilities(answers.nan_to_num()).argmax(1) == self.task.target
            size = size.where(valid & answers.isfinite().flatten(1).all(1), 0)
            worse = kept & (size > most)
            worst[worse], worst_move[worse], most[worse] = tried[worse], move[worse], size[worse]
        return worst
