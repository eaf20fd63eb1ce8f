"""The edit that takes out what only one group has, and fills the gap from its surroundings."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, interpolate, max_pool2d, softplus

from cfreg.nn import Optimizer
from cfreg_pinpoint.edits import Edit, State
from cfreg_pinpoint.small_networks import LocalNetwork, random_windows, with_noise

THRESHOLDS = (0.5, 1.2, 2.5)
"""Log-odds above which a place counts as foreign to the other group."""
PATH_POINTS = (0.15, 0.5, 0.85)
"""Shares of the change at which the classifier's gradient is taken."""
LEAST_GAIN = 0.15
"""A patch is erased if that gains this share of what the most telling patch gains."""


def filled(images: Tensor, known: Tensor) -> Tensor:
    """Where `known` is 0, the mean of the nearest known pixels."""
    if max(images.shape[2:]) == 1:
        return images
    weights = avg_pool2d(known, 3, 2, 1)
    means = avg_pool2d(images * known, 3, 2, 1) / weights.clamp_min(1e-6)
    coarse = filled(means, (8 * weights).clamp_max(1))
    return interpolate(coarse, images.shape[2:], mode="bilinear").lerp(images, known)


def _patches(mask: Tensor) -> Tensor:
    """A number for each connected patch of a `[N, 1, H, W]` mask, and 0 outside it."""
    numbers = (
        mask * torch.arange(1, mask[0].numel() + 1, device=mask.device).view(mask.shape[1:]).float()
    )
    while not torch.equal(spread := max_pool2d(numbers, 3, 1, 1) * mask, numbers):
        # A number is a pixel of the same patch, so taking that pixel's number doubles the distance
        # covered.
        numbers = (
            spread.flatten(1).gather(1, (spread.flatten(1).long() - 1).clamp_min(0)).view_as(mask)
            * mask
        )
    return numbers.long()


class Erase(Edit):
    def __init__(self, steps: int, margin: Callable[[Tensor], Tensor]) -> None:
        self._steps, self._margin = steps, margin

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        finder = LocalNetwork(before.shape[1], 1, depth=2).adapt_to(before)
        optimizer = Optimizer(finder, rate=1.5e-2, steps=self._steps)
        for _ in range(self._steps):
            own, other = finder(
                with_noise(torch.cat([random_windows(before), random_windows(after)]))
            ).chunk(2)
            optimizer.step(softplus(-own).mean() + softplus(other).mean())
        return [
            finder.stored() | {"threshold": torch.tensor(threshold), "grow": torch.tensor(grow)}
            for threshold in THRESHOLDS
            for grow in (False, True)
        ]

    def change(self, state: State, images: Tensor) -> Tensor:
        odds = LocalNetwork(images.shape[1], 1, depth=2).restored(state)(images)
        foreign = (2 * (odds - state["threshold"]) + 0.5).clamp(0, 1)
        if state["grow"]:
            foreign = max_pool2d(foreign, 3, 1, 1)
        change: Tensor = foreign * (filled(images, (foreign == 0).float()) - images)
        return change * self._noticed(images, change, _patches(foreign > 0))

    def _noticed(self, images: Tensor, change: Tensor, patches: Tensor) -> Tensor:
        """The patches whose erasure matters to the classifier, as a weight for each pixel."""
        gains = torch.zeros_like(images[:, :1])
        for share in PATH_POINTS:
            with torch.enable_grad():
                point = (images + share * change).requires_grad_()
                margin = self._margin(point).sum()
            if not margin.requires_grad:  # nothing then tells the patches apart
                return torch.ones_like(gains)
            gains += (torch.autograd.grad(margin, point)[0] * change).sum(1, keepdim=True)
        numbers = patches.flatten(1)
        totals = gains.new_zeros(len(images), numbers.shape[1] + 1).scatter_add(
            1, numbers, gains.flatten(1)
        )
        shares = totals / totals.amax(1, keepdim=True).clamp_min(1e-12)
        return (2 * shares / LEAST_GAIN - 1).clamp(0, 1).gather(1, numbers).view(patches.shape)
