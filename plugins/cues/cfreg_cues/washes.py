"""Cues that cover the whole image."""

import math
import random
from collections.abc import Sequence

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

import cfreg


class Dimming(cfreg.Settings):
    factor: float = Field(0.6, gt=0, lt=1)
    """What every pixel value is multiplied by."""


class Dim(cfreg.Cue):
    settings: Dimming

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        return images * self.settings.factor


class Tinting(cfreg.Settings):
    factors: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (0.88, 0.96, 1.0)
    """What red, green and blue are multiplied by."""


class Tint(cfreg.Cue):
    settings: Tinting

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        if images.shape[1] != 3:
            raise cfreg.Skip(
                "grey images cannot have a tint; choose another cue, or add --channels 3"
            )
        return (images * images.new_tensor(self.settings.factors).view(3, 1, 1)).clamp(0, 1)


class Vignetting(cfreg.Settings):
    strength: float = Field(0.4, gt=0, le=1)
    """The share of its light that a corner loses."""


class Vignette(cfreg.Cue):
    settings: Vignetting

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        down, across = (
            (2 * torch.arange(side).double() / (side - 1) - 1).square() for side in images.shape[2:]
        )
        return images * (1 - self.settings.strength * (down[:, None] + across) / 2).to(images)


class Blurring(cfreg.Settings):
    deviation: PositiveFloat = 1.0
    """Of the Gaussian, in pixels. It grows in proportion for images over 64 pixels."""


def _smoothing(side: int, deviation: float) -> Tensor:
    """The matrix that blurs a line of pixels. Beyond its ends, the last pixel repeats."""
    reach = math.ceil(3 * deviation)
    offsets = torch.arange(-reach, reach + 1)
    weights = (-(offsets.double() ** 2) / (2 * deviation**2)).softmax(0)
    neighbours = (torch.arange(side)[:, None] + offsets).clamp(0, side - 1)
    return weights.new_zeros(side, side).scatter_add(1, neighbours, weights.expand(side, -1))


class Blur(cfreg.Cue):
    settings: Blurring

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        deviation = self.settings.deviation * max(1, min(images.shape[2:]) / 64)
        down, across = (_smoothing(side, deviation) for side in images.shape[2:])
        # In single precision processors round a sum differently, and a suite needs the same pixels
        # on all.
        return (down @ images.cpu().double() @ across.T).to(images)


class Striping(cfreg.Settings):
    strength: float = Field(0.15, gt=0, le=1)
    """How much lighter a line is than the gap beside it."""
    count: int = Field(12, ge=2)
    """Lines from top to bottom, but no more than one in four pixels."""


class Stripes(cfreg.Cue):
    settings: Striping

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        height = images.shape[2]
        period = max(4, height / self.settings.count)
        phases = images.new_tensor([random.Random(seed).random() for seed in seeds])
        turns = torch.arange(height, device=images.device) / period + phases[:, None]
        lines = torch.cos(2 * math.pi * turns)[:, None, :, None] / 2
        return (images + self.settings.strength * lines).clamp(0, 1)


class Ruling(cfreg.Settings):
    strength: float = Field(0.25, gt=0, le=1)
    """How far a line moves a pixel toward white."""


class Grid(cfreg.Cue):
    settings: Ruling

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        period = max(4, min(images.shape[2:]) // 10)
        lines = torch.zeros(len(images), 1, *images.shape[2:])
        for own, chance in zip(lines, map(random.Random, seeds), strict=True):
            own[:, chance.randrange(period) :: period] = self.settings.strength
            own[:, :, chance.randrange(period) :: period] = self.settings.strength
        return images + lines.to(images) * (1 - images)
