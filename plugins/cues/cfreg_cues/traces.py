"""Held-out cues: three traces of one site's camera, link or room."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

import cfreg

GAIN, LIMIT = 3.0, 0.18
CASTS = ((0.2, -0.3, 0.2), (-0.3, 0.15, -0.3))
"""Magenta and green, which a block gets when both of its colour records are wrong."""
SHADE = (0.42, 0.46, 0.54)
"""The share of red, green and blue left in a shadow, which only the bluer daylight reaches."""


def _averaging(side: int, reach: int) -> Tensor:
    """The matrix that smooths a line of pixels. Beyond its ends, the last pixel repeats."""
    offsets = torch.arange(-reach, reach + 1)
    weights = (reach + 1 - offsets.abs()).double() / (reach + 1) ** 2
    neighbours = (torch.arange(side)[:, None] + offsets).clamp(0, side - 1)
    return weights.new_zeros(side, side).scatter_add(1, neighbours, weights.expand(side, -1))


class Crisp(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        # A halo of one pixel would be lost in noise.
        reach = max(1, round(min(images.shape[2:]) / 32))
        down, across = (_averaging(side, reach) for side in images.shape[2:])
        # Double precision gives the same pixels on every processor.
        exact = images.cpu().double()
        # Cameras sharpen only the brightness, so the halo has no colour of its own.
        brightness = exact.mean(1, keepdim=True)
        detail = brightness - down @ brightness @ across.T
        # They also cap the overshoot, which keeps its size alike in soft and in harsh pictures.
        return (exact + (GAIN * detail).clamp(-LIMIT, LIMIT)).clamp(0, 1).to(images)


class Glitch(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        height, width = images.shape[2:]
        block = max(2, min(height, width) // 16)
        rows, columns = height // block, width // block
        # Grey blocks have no colour to lose, so their brightness goes wrong instead.
        casts = torch.tensor(CASTS if images.shape[1] == 3 else [[0.25], [-0.25]])
        errors = torch.zeros(images.shape)
        for own, chance in zip(errors, map(random.Random, seeds), strict=True):
            length = round(0.05 * rows * columns)
            start = chance.randint(0, rows * columns - length)
            first = chance.randrange(2)
            for step in range(length):
                # Blocks are stored in reading order, so the damage runs on into the next row.
                top, left = (block * index for index in divmod(start + step, columns))
                # Both casts are always there, so that one shows on a black or a white ground.
                cast = casts[(first + step) % 2 if step < 2 else chance.randrange(2)]
                error = chance.uniform(0.8, 1.2) * cast.view(-1, 1, 1)
                own[:, top : top + block, left : left + block] = error
        return (images + errors.to(images)).clamp(0, 1)


class Shadow(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        height, width = images.shape[2:]
        down = (torch.arange(height).double()[:, None] + 0.5) / height
        across = (torch.arange(width).double() + 0.5) / width
        cover = torch.zeros(len(images), 1, height, width)
        for own, chance in zip(cover, map(random.Random, seeds), strict=True):
            # The corner of the phone reaches in from one side, at a slight tilt.
            # It keeps away from the bottom, where it would pass for a dark sleeve.
            inward, along = chance.choice(((across, down), (1 - across, down), (down, across)))
            inward = chance.uniform(0.17, 0.2) - inward
            along = along - chance.uniform(0.25, 0.75)
            tilt = chance.uniform(-0.25, 0.25)
            depth = torch.minimum(
                (1 + tilt) * inward + (1 - tilt) * along, (1 - tilt) * inward - (1 + tilt) * along
            )
            # A narrow penumbra sets it apart from the soft shadow of the subject.
            own[0] = (0.5 + depth / 0.04).clamp(0, 1)
        shade = images.new_tensor(SHADE if images.shape[1] == 3 else SHADE[1:2]).view(-1, 1, 1)
        return images * (1 - cover.to(images) * (1 - shade))
