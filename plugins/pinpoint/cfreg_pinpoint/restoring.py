"""The edit that brings back detail which only the other group has."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

from cfreg.nn import Optimizer
from cfreg_pinpoint.edits import Edit, State
from cfreg_pinpoint.small_networks import LocalNetwork, random_windows, with_noise

DEVIATIONS = tuple(0.4 * 1.12**step for step in range(15))
"""Of the smoothings that are tried, in pixels at a side of 64."""
COMPARED = 24


def _smoothed(images: Tensor, deviation: float) -> Tensor:
    deviation *= max(1, min(images.shape[2:]) / 64)
    reach = math.ceil(3 * deviation)
    weights = (-torch.arange(-reach, reach + 1).to(images).square() / (2 * deviation**2)).softmax(0)
    planes = pad(images, [reach] * 4, "replicate").flatten(0, 1)[:, None]
    return conv2d(conv2d(planes, weights.view(1, 1, -1, 1)), weights.view(1, 1, 1, -1)).view(
        images.shape
    )


class Restore(Edit):
    """Detail is easy to take away.

    So the other group is made to lose it, and a network learns to undo that.
    """

    def __init__(self, steps: int, margin: Callable[[Tensor], Tensor]) -> None:
        self._steps, self._margin = steps, margin

    def _deviation(self, before: Tensor, after: Tensor) -> float | None:
        """The least smoothing after which the classifier takes the second group for the first,
        about as surely.
        """
        wanted = 0.75 * self._margin(before[:COMPARED]).median()
        margins = (
            (one, self._margin(_smoothed(after[:COMPARED], one)).median()) for one in DEVIATIONS
        )
        return next((deviation for deviation, margin in margins if margin < wanted), None)

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        if (deviation := self._deviation(before, after)) is None:
            return []
        channels = before.shape[1]
        pairs = torch.cat([after, (255 * _smoothed(after, deviation)).round() / 255], 1)
        restorer = LocalNetwork(channels, channels, depth=3).adapt_to(before)
        optimizer = Optimizer(restorer, rate=1e-2, steps=self._steps)
        for step in range(self._steps):
            whole, reduced = random_windows(pairs).rot90(2 * step, (2, 3)).chunk(2, 1)
            reduced = torch.cat([whole[:2], reduced[2:]])  # what has its detail is to be left alone
            optimizer.step(
                (restorer(with_noise(reduced)) - 3 * (whole - reduced) / restorer.spread)
                .square()
                .mean()
            )
        return [restorer.stored()]

    def change(self, state: State, images: Tensor) -> Tensor:
        restorer = LocalNetwork(images.shape[1], images.shape[1], depth=3).restored(state)
        change: Tensor = restorer(images) * restorer.spread / 3
        return change
