"""Paints over a part of an image."""

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate


def inpainted(images: Tensor, holes: Tensor, subject: Tensor | None = None) -> Tensor:
    """The images with their holes filled smoothly from the pixels around them.

    Args:
        images: `[N, C, H, W]` pixels.
        holes: `[N, 1, H, W]`, which is 1 or true where the pixels are to go.
        subject: A mask like `holes`. With it, each side of its outline is filled only from that side.

    Returns:
        `[N, C, H, W]` pixels, which are the given ones outside the holes.

    Example:
        >>> without_mark = inpainted(images, mark)
    """
    if subject is not None:
        holes, subject = holes.bool(), subject.bool()
        return inpainted(images, holes | ~subject).where(subject, inpainted(images, holes | subject))
    known = 1 - holes.to(images.dtype)
    levels = [torch.cat([images * known, known], 1)]
    while max(levels[-1].shape[2:]) > 1:
        height, width = ((side + 1) // 2 for side in levels[-1].shape[2:])
        levels.append(adaptive_avg_pool2d(levels[-1], (height, width)))
    # From the whole image's mean to single pixels, each level replaces the coarser one as far as it has known pixels.
    filled = images.mean((2, 3), keepdim=True)
    for level in reversed(levels[1:]):
        sums, weights = level[:, :-1], level[:, -1:]
        coarser = interpolate(filled, level.shape[2:], mode="bilinear")
        filled = coarser.lerp(sums / weights.clamp(min=1e-6), (2 * weights).clamp(max=1))
    return interpolate(filled, images.shape[2:], mode="bilinear").lerp(images, known)
