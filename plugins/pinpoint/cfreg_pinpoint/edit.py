"""What all edits share: their interface, a test for chance, and a blur."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

State = dict[str, Tensor]
LEAST_SEPARATION = 0.5
"""Two classes differ in a value if their medians lie so many standard deviations apart."""


class Edit:
    """One way in which the images of two classes can differ, and how to undo it."""

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        """Learn to make images like `before` look like `after`, or return None if they do."""
        raise NotImplementedError

    def applied(self, state: State, images: Tensor) -> Tensor:
        """Return the images with this difference undone."""
        raise NotImplementedError


def differ(before: Tensor, after: Tensor) -> bool:
    """Tell whether a value, given for each image of two classes, clearly differs between them."""
    spread = ((before.var() + after.var()) / 2).sqrt()
    return bool((after.median() - before.median()).abs() > LEAST_SEPARATION * spread)


def quantiles(values: Tensor, *shares: float) -> Tensor:
    """Return the `[N, C, shares]` quantiles of each channel of `[N, C, H, W]` values."""
    flat = values.flatten(2)
    ranks = [1 + round(share * (flat.shape[2] - 1)) for share in shares]
    return torch.stack([flat.kthvalue(rank).values for rank in ranks], 2)


def blurred(images: Tensor, deviation: float) -> Tensor:
    reach = math.ceil(3 * deviation)
    weights = (-torch.arange(-reach, reach + 1).to(images).square() / (2 * deviation**2)).softmax(0)
    channels = images.shape[1]
    planes = pad(images, [reach] * 4, "replicate")
    for shape in ((-1, 1), (1, -1)):
        planes = conv2d(planes, weights.view(shape).expand(channels, 1, -1, -1), groups=channels)
    return planes
