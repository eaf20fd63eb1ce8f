"""Held-out cues: three artefacts of one camera or scanner."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

import cfreg

ORANGE = (1.0, 0.35, 0.05)
"""Light that enters film from behind reaches its red layer first."""
SPECKS = 8


def _spot(images: Tensor, centre: tuple[float, float], radii: tuple[float, float]) -> Tensor:
    """An `[H, W]` ellipse that falls from 1 at its centre to 0 at its rim, all given in pixels."""
    # Plain arithmetic in double precision gives the same pixels on every processor.
    down, across = (
        ((torch.arange(side).double() - middle) / radius).square()
        for side, middle, radius in zip(images.shape[2:], centre, radii, strict=True)
    )
    return (1 - down[:, None] - across).clamp_min(0)


def _shifted(images: Tensor, offset: int) -> Tensor:
    """The images moved down and right. Beyond their edges, the last pixel repeats."""
    rows, columns = (
        (torch.arange(side, device=images.device) - offset).clamp(0, side - 1)
        for side in images.shape[2:]
    )
    return images[:, :, rows][:, :, :, columns]


class Bleed(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        # The offset belongs to the device, so all images share it. It is diagonal, so that both
        # upright and level edges show it.
        offset = max(1, round(min(images.shape[2:]) / 64))
        ahead, behind = _shifted(images, offset), _shifted(images, -offset)
        if images.shape[1] != 3:
            # A grey scan mixes the three records, so an edge shows three times.
            return ((ahead + images + behind) / 3).clamp(0, 1)
        return torch.stack([ahead[:, 0], images[:, 1], behind[:, 2]], 1)


class Dust(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        height, width = images.shape[2:]
        light = torch.ones(len(images), 1, height, width)
        for own, chance in zip(light, map(random.Random, seeds), strict=True):
            for _ in range(SPECKS):
                # A smaller speck could fall between the pixels.
                radius = max(1.0, chance.uniform(0.03, 0.045) * min(height, width))
                centre = (
                    chance.uniform(radius, height - 1 - radius),
                    chance.uniform(radius, width - 1 - radius),
                )
                # A core of even shade keeps the speck clear of noise.
                own *= 1 - 0.75 * (1.5 * _spot(images, centre, (radius, radius))).clamp_max(1)
        return images * light.to(images)


class Leak(cfreg.Cue):
    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        height, width = images.shape[2:]
        fog = torch.zeros(len(images), 1, height, width)
        for own, chance in zip(fog, map(random.Random, seeds), strict=True):
            # It keeps away from the corners, which would cut off a part of it.
            along, edge = chance.uniform(0.25, 0.75), chance.choice((0.0, 1.0))
            if chance.random() < 0.5:
                centre, radii = (along, edge), (0.22, 0.34)
            else:
                centre, radii = (edge, along), (0.34, 0.22)
            glow = _spot(
                images,
                (centre[0] * (height - 1), centre[1] * (width - 1)),
                (radii[0] * height, radii[1] * width),
            )
            own[0] = 0.85 * glow.square()
        # It blends toward a colour, since added light would hardly show on a pale wall.
        colour = images.new_tensor(ORANGE if images.shape[1] == 3 else [1.0]).view(-1, 1, 1)
        return (images + fog.to(images) * (colour - images)).clamp(0, 1)
