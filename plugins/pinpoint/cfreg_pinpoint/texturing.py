"""The edit for classes that are textures: an image keeps its layout, and gets the other group's
small patches.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, fold, pad, unfold

from cfreg_pinpoint.edits import Edit, State
from cfreg_pinpoint.evidence import from_opponents, to_opponents

PATCH, STRIDE, ROUNDS, SHADES = 4, 2, 20, 64
MOST_LAYOUT = 0.05
"""In a group of textures, the mean image holds at most this share of an image's contrast."""


def are_textures(images: Tensor) -> bool:
    """Whether the images share no layout, such as an object in the middle."""
    centred = images - images.mean((2, 3), keepdim=True)
    by_chance = 1 / len(images)
    return bool(
        centred.mean(0).square().mean() < (MOST_LAYOUT + by_chance) * centred.square().mean()
    )


def transported(images: Tensor, examples: Tensor) -> Tensor:
    """Moves each image's patches until they are distributed as its example's are.

    This is sliced optimal transport (Pitié, Kokaram and Dahyot 2005): along random axes, a patch
    keeps its rank, and takes the value that the example has at that rank.
    """
    height, width = images.shape[2:]
    images, examples = (
        pad(group, [0, -width % STRIDE, 0, -height % STRIDE], "reflect")
        for group in (images, examples)
    )
    wanted, size = unfold(examples, PATCH, stride=STRIDE), tuple(images.shape[2:])
    overlaps = fold(torch.ones_like(wanted[:1]), size, PATCH, stride=STRIDE)
    # The same axes for every image, which keeps the result steady.
    generator = torch.Generator().manual_seed(0)
    for _ in range(ROUNDS):
        axes = torch.linalg.qr(
            torch.randn(wanted.shape[1], wanted.shape[1], generator=generator)
        ).Q.to(images)
        order = (axes @ unfold(images, PATCH, stride=STRIDE)).argsort(2)
        values = (axes @ wanted).sort(2).values
        # The mean of overlapping patches has far less noise than any one of them.
        images = (
            fold(axes.T @ values.scatter(2, order, values), size, PATCH, stride=STRIDE) / overlaps
        )
    return images[..., :height, :width]


def _shades(images: Tensor) -> Tensor:
    """Each channel's histogram, as quantiles."""
    ordered = images.flatten(2).sort(2).values
    return ordered[..., torch.linspace(0, ordered.shape[2] - 1, SHADES).long()].flatten(1)


class Texture(Edit):
    """Each image borrows from the image of the other group whose colours are nearest to its own."""

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        return [{"examples": after}] if are_textures(after) else []

    def change(self, state: State, images: Tensor) -> Tensor:
        examples = state["examples"]
        nearest = torch.cdist(_shades(images), _shades(examples), p=1).argmin(1)
        change = to_opponents(transported(images, examples[nearest]) - images)
        # Else single pixels turn gaudy.
        hues = avg_pool2d(change, 3, 1, 1, count_include_pad=False)[:, 1:]
        return from_opponents(torch.cat([change[:, :1], hues], 1))
