"""The batches on which the small networks of `Marks` and `Sharpness` train."""

import torch
from torch import Tensor

BATCH = 8


def random_windows(images: Tensor, size: int) -> Tensor:
    """Return square crops. Many touch an edge of their image, which would else be seen least."""

    def window(side: int) -> slice:
        length = min(size, side)
        start = int(torch.randint(-length // 2, side - length // 2, ()))
        start = min(max(0, start), side - length)
        return slice(start, start + length)

    rows = torch.randint(len(images), (BATCH,)).tolist()
    return torch.stack([images[row, :, *map(window, images.shape[2:])] for row in rows])


def with_noise(images: Tensor, most: float) -> Tensor:
    """Add mostly faint noise, so that a network bears a noisy input and is exact on a clean one."""
    deviations = most * torch.rand_like(images[:, :1, :1, :1]) ** 3
    return (images + deviations * torch.randn_like(images)).clamp(0, 1)
