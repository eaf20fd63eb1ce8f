"""Additive noise."""

import math
from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

import cfreg
from cfreg.nn import randn

STUDY_RADIUS = 0.0316


class GaussianSettings(cfreg.PerturbationSettings):
    levels: tuple[NonNegativeFloat, ...] = Field((0.0316, 0.05, 0.0707, 0.0866, 0.1), min_length=1)
    """Standard deviations: the square roots of the study's variances, 0.001 to 0.01."""


class Gaussian(cfreg.Perturbation):
    settings: GaussianSettings
    presets = {"smoke": {"levels": (0.0316, 0.1)}, "audit": {"levels": (0.0316,)}}

    def perturb(self, images: Tensor, level: float, seeds: Sequence[int]) -> Tensor:
        return images + level * randn(seeds, images)


class ExecutionSettings(GaussianSettings):
    levels: tuple[NonNegativeFloat, ...] = Field((0.1, 0.3), min_length=1)
    """Standard deviations. On digits, 0.1 alone invalidates almost nothing."""
    draws: PositiveInt = 10
    """Noisy executions of each counterfactual."""


class ExecutionNoise(Gaussian):
    settings: ExecutionSettings
    presets = {"smoke": {"draws": 3}, "audit": {"levels": (0.02, 0.05), "draws": 3}}


class BallSettings(cfreg.PerturbationSettings):
    levels: tuple[NonNegativeFloat, ...] = Field((STUDY_RADIUS,), min_length=1)
    """Radii, divided by the square root of the number of values in an image."""
    draws: PositiveInt = 10
    """Neighbours. A sampled maximum grows with their number."""


class Ball(cfreg.Perturbation):
    settings: BallSettings
    presets = {"smoke": {"draws": 2}, "paper": {"draws": 50}}

    def perturb(self, images: Tensor, level: float, seeds: Sequence[int]) -> Tensor:
        size = images[0].numel()
        # Dropping two coordinates of a uniform point on a sphere leaves a uniform point in the
        # ball.
        sphere = torch.nn.functional.normalize(randn(seeds, torch.empty(1, size + 2)))
        return images + (level * math.sqrt(size) * sphere[:, :size]).reshape(images.shape).to(
            images.device
        )
