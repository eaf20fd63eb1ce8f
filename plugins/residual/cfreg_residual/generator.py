"""The generator that both methods train, and how its training starts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, mse_loss, pad

import cfreg
from cfreg.nn import Optimizer, UNet

BATCH = 32
RIM = 0.02
"""Pixels are drawn this far in from 0 and 1 before their logit is taken."""


class MapAdder(nn.Module):
    """Adds a smooth map to the image's logits.

    Zeros give the image back, and no result strays far from [0, 1].
    """

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        self.network = UNet(shape, width)

    def forward(self, images: Tensor) -> Tensor:
        rough = pad(self.network(2 * images - 1), (1, 1, 1, 1), "replicate")
        added = 3 * avg_pool2d(avg_pool2d(rough, 2, 1), 2, 1)
        moved = (torch.logit(RIM + (1 - 2 * RIM) * images.clamp(0, 1)) + added).sigmoid()
        return (moved - RIM) / (1 - 2 * RIM)


def nearest_of(images: Tensor, reals: cfreg.Images, count: int) -> Tensor:
    """For each image, the nearest among `count` real ones drawn for the batch."""
    drawn = reals.sample(count)
    return drawn[torch.cdist(images.flatten(1), drawn.flatten(1)).argmin(1)]


def warm_up(generator: nn.Module, start: cfreg.Images, goal: cfreg.Images, steps: int) -> None:
    """Teach it to move toward nearby real images.

    From random weights, a short adversarial training collapses.
    """
    optimizer = Optimizer(generator, rate=3e-3, steps=steps)
    for images, _ in start.batches(steps, BATCH):
        optimizer.step(mse_loss(generator(images), nearest_of(images, goal, 4 * BATCH)))
