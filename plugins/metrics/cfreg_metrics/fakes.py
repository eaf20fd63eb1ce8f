"""What a judge trains on: real images a little changed, and generic fakes made from them.

No fake comes from an explainer, so a judge favours none.
"""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate


def _uniform(images: Tensor, low: float, high: float) -> Tensor:
    """One number for each image."""
    return low + (high - low) * torch.rand(len(images), 1, 1, 1, device=images.device)


def _smooth_noise(images: Tensor, cell: int, channels: int) -> Tensor:
    """Normal noise whose features are about `cell` pixels wide."""
    height, width = images.shape[2:]
    coarse = torch.randn(
        len(images), channels, height // cell + 1, width // cell + 1, device=images.device
    )
    return interpolate(coarse, (height, width), mode="bilinear")


def augmented(images: Tensor) -> Tensor:
    """Moved, turned, scaled and lit a little differently, which changes no class."""
    matrices = torch.eye(2, 3, device=images.device) + 0.07 * torch.randn(
        len(images), 2, 3, device=images.device
    )
    grid = affine_grid(matrices, list(images.shape), align_corners=False)
    # Interpolation softens an image, so half of them go without: a judge must know real sharpness
    # too.
    parts = zip(images.chunk(2), grid.chunk(2), ("bilinear", "nearest"), strict=False)
    moved = torch.cat(
        [grid_sample(part, at, mode, "reflection", align_corners=False) for part, at, mode in parts]
    )
    grain = _uniform(images, -0.03, 0.03).relu() * torch.randn_like(images)
    return (moved * _uniform(images, 0.85, 1.15) + grain).clamp(0, 1)


def _blended(images: Tensor, others: Tensor) -> Tensor:
    return images.lerp(others, _uniform(images, 0.25, 0.5))


def _overlaid(images: Tensor, others: Tensor) -> Tensor:
    return torch.maximum(images, others * _uniform(images, 0.4, 1.0))


def _speckled(images: Tensor, others: Tensor) -> Tensor:
    noise = _smooth_noise(images, int(torch.randint(1, 4, ())), images.shape[1])
    sparse = noise * (noise.abs() > _uniform(images, 0.0, 1.2))
    contrast = images.std((1, 2, 3), keepdim=True)
    return images + contrast * _uniform(images, 0.7, 1.6) * sparse


def _dotted(images: Tensor, others: Tensor) -> Tensor:
    """A few pixels, mostly near the middle, set to black or white."""
    down, across = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
    chance = _uniform(images, 0.06, 0.3) * torch.exp(-2 * (down[:, None] ** 2 + across**2))
    hit = torch.rand_like(images[:, :1]) < chance
    return torch.where(hit, (torch.randn_like(images) + 0.7).clamp(0, 1), images)


def _blurred(images: Tensor, others: Tensor) -> Tensor:
    coarse = interpolate(
        images, scale_factor=1 / float(torch.empty(()).uniform_(3, 5)), mode="area"
    )
    return interpolate(coarse, images.shape[2:], mode="bilinear")


KINDS = (_blended, _overlaid, _speckled, _dotted, _blurred)


def fakes(images: Tensor, others: Tensor) -> Tensor:
    """A fake of each image, in equal shares of every kind.

    Some kinds mix in the same row of `others`.
    """
    parts = zip(KINDS, images.chunk(len(KINDS)), others.chunk(len(KINDS)), strict=True)
    return torch.cat([kind(part, other) for kind, part, other in parts]).clamp(0, 1)
