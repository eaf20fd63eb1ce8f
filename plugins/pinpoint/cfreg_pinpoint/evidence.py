"""How two groups of images differ, less what a small sample shows by chance."""

import torch
from torch import Tensor

OPPONENTS = ((3**-0.5,) * 3, (2**-0.5, 0.0, -(2**-0.5)), (6**-0.5, -2 * 6**-0.5, 6**-0.5))
"""Brightness, red against blue, and purple against green. The rows are orthonormal."""


def to_opponents(values: Tensor) -> Tensor:
    """Along the second axis.

    A group's brightness varies far more than its hue, and would drown it.
    """
    return (
        torch.einsum("oc,nc...->no...", values.new_tensor(OPPONENTS), values)
        if values.shape[1] == 3
        else values
    )


def from_opponents(values: Tensor) -> Tensor:
    return (
        torch.einsum("oc,no...->nc...", values.new_tensor(OPPONENTS), values)
        if values.shape[1] == 3
        else values
    )


def difference(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor]:
    """For figures with a row for each image: the difference of their means, and the variance of
    that by chance.
    """
    return after.mean(0) - before.mean(0), after.var(0) / len(after) + before.var(0) / len(before)


def believed(observed: Tensor, by_chance: Tensor, doubt: float = 2.0) -> Tensor:
    """The share of a squared difference that chance does not explain, as in James and Stein's
    estimate.
    """
    return (1 - doubt * by_chance / observed.clamp_min(1e-12)).clamp_min(0)
