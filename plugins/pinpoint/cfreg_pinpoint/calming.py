"""Takes noise off an input, so that two photographs of one thing get one explanation."""

from typing import Any

import torch
from torch import Tensor

LEAST_NOISE, MOST_NOISE = 0.015, 0.3
EMPHASIS = 1.3
"""Noise that was clipped at black or white looks fainter than it is."""


def grain(images: Tensor) -> Tensor:
    """Each image's deviation of noise, from the median of its finest diagonal detail (Donoho and
    Johnstone).
    """
    diagonal = images.diff(dim=2).diff(dim=3) / 2
    return diagonal.abs().flatten(1).median(1).values / 0.6745


@torch.no_grad()
def calmed(images: Tensor, usual_grain: Tensor, denoiser: Any) -> Tensor:
    """An image with no more grain than usual stays as it is."""
    added = (grain(images).square() - usual_grain**2).clamp_min(0).sqrt()
    results = images.clone()
    for row in (added > LEAST_NOISE).nonzero()[:, 0].tolist():
        deviation = min(MOST_NOISE, EMPHASIS * float(added[row]))
        results[row] = denoiser.denoise(images[row : row + 1], deviation)[0].clamp(0, 1)
    return results
