"""Filters and masks that the edits share."""

import math
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

MARGIN = 0.2
"""The share of each side that lies outside the middle, at either end."""


def each(values: Tensor) -> Tensor:
    """`[N]` or `[N, C]` values, shaped to multiply images."""
    return values.reshape(len(values), -1, 1, 1)


def as_stored(images: Tensor) -> Tensor:
    return (images.clamp(0, 1) * 255).round() / 255


def ring(images: Tensor, share: float = MARGIN) -> Tensor:
    """An `[H, W]` mask of this share of each side at either end, and of at least one pixel."""
    rows, columns = (max(1, round(share * side)) for side in images.shape[-2:])
    mask = torch.ones(images.shape[-2:], dtype=torch.bool)
    mask[rows:-rows, columns:-columns] = False
    return mask


def widened(masks: Tensor, pixels: int) -> Tensor:
    side = 2 * pixels + 1
    return max_pool2d(
        max_pool2d(masks.float(), (side, 1), 1, (pixels, 0)), (1, side), 1, (0, pixels)
    )


@cache
def _cosines(side: int) -> Tensor:
    """The orthonormal cosine transform, which mirrors an image at its edges and so sees no false
    edge there.
    """
    steps = torch.arange(side, dtype=torch.float32)
    waves = torch.cos(math.pi * steps[:, None] * (steps + 0.5) / side)
    return waves / waves.square().sum(1, keepdim=True).sqrt()


def spectrum(images: Tensor) -> Tensor:
    return _cosines(images.shape[-2]) @ images @ _cosines(images.shape[-1]).T


def filtered(images: Tensor, response: Tensor) -> Tensor:
    return _cosines(images.shape[-2]).T @ (spectrum(images) * response) @ _cosines(images.shape[-1])


def frequencies(images: Tensor) -> Tensor:
    """In cycles a pixel, for each entry of the spectrum."""
    down, across = (torch.arange(side) / (2 * side) for side in images.shape[-2:])
    return torch.hypot(down[:, None], across)


def gaussian(images: Tensor, deviation: float | Tensor) -> Tensor:
    """What a Gaussian blur leaves of each frequency."""
    # Tinier floats are slow.
    return torch.exp((-2 * (math.pi * deviation * frequencies(images)) ** 2).clamp(min=-20))


def blurred(images: Tensor, deviation: float | Tensor) -> Tensor:
    return filtered(images, gaussian(images, deviation))
