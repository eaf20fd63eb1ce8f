import math
from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

import cfreg
from cfreg.nn import randn


class AffineSettings(cfreg.PerturbationSettings):
    levels: tuple[NonNegativeFloat, ...] = Field((1.5,), min_length=1)
    """Largest shift along each axis, in pixels."""
    degrees_per_pixel: NonNegativeFloat = 3.0
    """Largest rotation, for each pixel of the level."""


class Affine(cfreg.Perturbation):
    settings: AffineSettings

    def perturb(self, images: Tensor, level: float, seeds: Sequence[int]) -> Tensor:
        height, width = images.shape[2:]
        uniform = torch.erf(randn(seeds, torch.empty(1, 3)) / math.sqrt(2))
        right, down, turn = (level * uniform).unbind(1)
        angle = torch.deg2rad(self.settings.degrees_per_pixel * turn)
        # The grid runs from -1 to 1 along both sides, so a rotation must allow for their ratio.
        rows = [
            (angle.cos(), -angle.sin() * height / width, 2 * right / width),
            (angle.sin() * width / height, angle.cos(), 2 * down / height),
        ]
        matrices = torch.stack([torch.stack(row, 1) for row in rows], 1)
        grid = affine_grid(matrices, list(images.shape), align_corners=False)
        return grid_sample(images.cpu(), grid, padding_mode="border", align_corners=False).to(
            images.device
        )
