"""A denoising network of convolutions alone, so that it trains on crops and runs on images of any
size.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, pad, pixel_shuffle, pixel_unshuffle, silu

SPREAD = 0.25
"""Roughly the standard deviation of pixel values."""
PATCH, SCALES, FREQUENCIES, CONDITION = 2, 3, 8, 64


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Conv2d(width, width, 3, padding=1),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.condition = nn.Linear(CONDITION, 2 * width)

    def forward(self, grid: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.condition(condition)[..., None, None].chunk(2, 1)
        change: Tensor = self.second(silu(torch.addcmul(shift, self.first(silu(grid)), 1 + scale)))
        return grid + change


class Denoiser(nn.Module):
    """A U-Net on patches of 2×2 pixels. The label `classes` stands for no class."""

    def __init__(self, channels: int, classes: int, width: int) -> None:
        super().__init__()
        widths = [width * (2 + scale) // 2 for scale in range(SCALES)]
        self.noise, self.label = (
            nn.Linear(2 * FREQUENCIES, CONDITION),
            nn.Embedding(classes + 1, CONDITION),
        )
        self.patches = nn.Conv2d(channels * PATCH**2, width, 3, padding=1)
        self.down = nn.ModuleList(nn.Conv2d(a, b, 3, 2, padding=1) for a, b in pairwise(widths))
        self.down_blocks = nn.ModuleList(_Block(one) for one in widths[1:])
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.up_blocks = nn.ModuleList(_Block(one) for one in widths[:-1])
        self.pixels = nn.Conv2d(width, channels * PATCH**2, 3, padding=1)
        self.pixels.weight.data *= 0.1

    def _network(self, images: Tensor, condition: Tensor) -> Tensor:
        height, width = images.shape[2:]
        grid = pixel_unshuffle(
            pad(images, (0, width % PATCH, 0, height % PATCH), "replicate"), PATCH
        )
        grid, skips = self.patches(grid.contiguous(memory_format=torch.channels_last)), []
        for halve, block in zip(self.down, self.down_blocks, strict=True):
            skips.append(grid)
            grid = block(halve(silu(grid)), condition)
        for narrow, block, skip in reversed(list(zip(self.up, self.up_blocks, skips, strict=True))):
            grid = block(skip + interpolate(narrow(grid), skip.shape[2:]), condition)
        return pixel_shuffle(self.pixels(silu(grid)), PATCH)[..., :height, :width].float()

    def forward(self, noisy: Tensor, deviations: Tensor, labels: Tensor) -> Tensor:
        """The clean images. With the scalings of Karras et al. 2022, detail that noise has spared
        passes through.
        """
        angles = (
            deviations.log()[:, None] * torch.arange(1, FREQUENCIES + 1, device=noisy.device) / 4
        )
        condition = silu(
            self.noise(torch.cat([angles.sin(), angles.cos()], 1)) + self.label(labels)
        )
        noise, centred = deviations.view(-1, 1, 1, 1), noisy - 0.5
        total = (noise**2 + SPREAD**2).sqrt()
        return (
            0.5
            + (SPREAD / total) ** 2 * centred
            + noise * SPREAD / total * self._network(centred / total, condition)
        )
