"""T-Rex: raise the counterfactual's stability among noisy neighbours until it passes a
threshold.
"""

from collections.abc import Sequence

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from cfreg.nn import randn
from cfreg_wrappers.ascent import Ascent, Climb

FIRST_STREAM = 10_000
"""Past those that an inner explainer is likely to draw from."""


class Search(Climb):
    radius: PositiveFloat = 0.06
    """Farthest move in L2, divided by the square root of the number of values in an image."""
    neighbours: PositiveInt = 8
    """Noisy copies, drawn anew at each step."""
    deviation: PositiveFloat = 0.1
    """Standard deviation of their noise."""
    threshold: float = Field(0.9999, gt=0, le=1)
    """τ, the stability at which a row stops."""


class TRex(Ascent):
    settings: Search
    presets = {"smoke": {"steps": 4, "neighbours": 4}}

    def slope(self, points: Tensor, seeds: Sequence[int], step: int) -> Tensor:
        search, points = self.settings, points.clone().requires_grad_()
        at_centre, values = self.probability(points), []
        for neighbour in range(search.neighbours):
            noise = randn(seeds, points, FIRST_STREAM + step * search.neighbours + neighbour)
            nearby = self.probability(points + search.deviation * noise)
            values.append(nearby - (nearby - at_centre).abs())
        stability = torch.stack(values).mean(0)
        (gradient,) = torch.autograd.grad(stability.sum(), points)
        return gradient * (stability < search.threshold).view(-1, 1, 1, 1)
