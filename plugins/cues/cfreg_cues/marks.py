"""Cues that paint over a part of the image."""

import random
from collections.abc import Sequence
from itertools import product

import torch
from pydantic import Field
from torch import Tensor

import cfreg

Colour = tuple[float, float, float]
BLUE, YELLOW, GREEN = (0.12, 0.16, 0.63), (0.95, 0.85, 0.1), (0.1, 0.45, 0.3)
BROWN = (0.2, 0.12, 0.08)
GREY = 0.8
"""It shows on black and on white. A paint that followed the image would change when another cue is
taken away.
"""
LETTERS = ("##..#..", "#.#.#..", "##..#..", "#.#.#..", "#.#.###")
"""An R and an L, as on an X-ray."""


def _painted(images: Tensor, masks: Tensor, colour: Colour) -> Tensor:
    return torch.where(
        masks, images.new_tensor(colour if images.shape[1] == 3 else [GREY]).view(-1, 1, 1), images
    )


def _placed(images: Tensor, shape: Tensor, corners: Sequence[tuple[int, int]]) -> Tensor:
    """`[N, 1, H, W]` masks that hold `shape` at each image's corner."""
    masks = torch.zeros(len(images), 1, *images.shape[2:], dtype=torch.bool)
    for mask, (top, left) in zip(masks, corners, strict=True):
        mask[0, top : top + shape.shape[0], left : left + shape.shape[1]] = shape
    return masks.to(images.device)


class Tagging(cfreg.Settings):
    width: float = Field(0.16, gt=0, le=0.5)
    """As a share of the image's shorter side, but at least 6 pixels. The height is 0.6 of it."""


class Tag(cfreg.Cue):
    settings: Tagging

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        side = min(images.shape[2:])
        width, margin = max(6, round(self.settings.width * side)), max(1, side // 32)
        shape = torch.ones(round(0.6 * width), width, dtype=torch.bool)
        lowest, rightmost = images.shape[2] - len(shape) - margin, images.shape[3] - width - margin

        def corner(chance: random.Random) -> tuple[int, int]:
            return chance.randint(margin, lowest), chance.choice((margin, rightmost))

        return _painted(
            images, _placed(images, shape, [corner(random.Random(seed)) for seed in seeds]), BLUE
        )


class Stamp(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        stroke = max(1, min(images.shape[2:]) // 32)
        letters = torch.tensor([[character == "#" for character in line] for line in LETTERS])
        shape = letters.repeat_interleave(stroke, 0).repeat_interleave(stroke, 1)
        lowest, rightmost = images.shape[2] - shape.shape[0], images.shape[3] - shape.shape[1]
        corners = [
            (chance.randint(0, lowest), chance.randint(0, rightmost))
            for chance in map(random.Random, seeds)
        ]
        return _painted(images, _placed(images, shape, corners), YELLOW)


class Scratch(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        height, width = images.shape[2:]
        length, stroke = min(height, width) // 2, max(1, min(height, width) // 48)
        masks = torch.zeros(len(images), 1, height, width, dtype=torch.bool)
        for mask, chance in zip(masks, map(random.Random, seeds), strict=True):
            # Whole numbers give the same pixels on every processor.
            along = torch.arange(length)
            across = along * chance.randint(-length, length) // length
            steps = (along, across - across.min())
            rows, columns = steps if chance.random() < 0.5 else steps[::-1]
            rows = rows + chance.randint(0, height - stroke - int(rows.max()))
            columns = columns + chance.randint(0, width - stroke - int(columns.max()))
            for down, right in product(range(stroke), repeat=2):
                mask[0, rows + down, columns + right] = True
        return _painted(images, masks.to(images.device), BROWN)


class Border(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        thickness = max(1, min(images.shape[2:]) // 48)
        frames = torch.ones_like(images[:, :1], dtype=torch.bool)
        frames[..., thickness:-thickness, thickness:-thickness] = False
        return _painted(images, frames, GREEN)
