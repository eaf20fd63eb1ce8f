"""Stable Neighbor Search: raise the target's probability all along the line from black to the
counterfactual.
"""

from collections.abc import Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor

from cfreg_wrappers.ascent import Ascent, Climb


class Search(Climb):
    points: PositiveInt = 10
    """Evenly spaced points on the line."""


class StableNeighbor(Ascent):
    settings: Search
    presets = {"smoke": {"steps": 4, "points": 4}}

    def slope(self, points: Tensor, seeds: Sequence[int], step: int) -> Tensor:
        points = points.clone().requires_grad_()
        for place in range(1, self.settings.points + 1):
            torch.autograd.backward(self.probability(place / self.settings.points * points).sum())
        assert points.grad is not None
        return points.grad
