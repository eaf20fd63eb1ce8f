"""What both wrappers share: a climb from the inner explainer's result that stays near it and keeps
its class.
"""

from collections.abc import Mapping, Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import normalize

import cfreg


class Climb(cfreg.Settings):
    inner: str = "revise"
    """The explainer, or the named row, whose results are refined."""
    radius: PositiveFloat = 0.03
    """Farthest move in L2, divided by the square root of the number of values in an image."""
    steps: PositiveInt = 10
    """Most steps, each of 1.5 radii divided by this number."""


class Ascent(cfreg.Explainer):
    settings: Climb
    needs_gradients = True

    @property
    def uses(self) -> Mapping[str, str]:
        return {"inner": self.settings.inner}

    def slope(self, points: Tensor, seeds: Sequence[int], step: int) -> Tensor:
        """The gradient of what is climbed; zero for a row that is done."""
        raise NotImplementedError

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        results: Tensor = self.used["inner"].explain(images, seeds).detach().clone()
        answered = results.isfinite().flatten(1).all(1)
        rows = (answered & self._is_valid(results.nan_to_num().clamp(0, 1))).nonzero()[:, 0]
        start = results[rows].clamp(0, 1)
        points, radius = start, self.settings.radius * images[0].numel() ** 0.5
        for step in range(self.settings.steps):
            if not len(rows):
                break
            slope = self.slope(points, [seeds[row] for row in rows.tolist()], step)
            # A pixel that is black or white already can go no further, and should not use up the
            # step.
            slope = slope.masked_fill(
                ((points <= 0) & (slope < 0)) | ((points >= 1) & (slope > 0)), 0
            )
            going = slope.flatten(1).any(1)
            rows, start, points, slope = rows[going], start[going], points[going], slope[going]
            if not len(rows):
                break
            direction = normalize(slope.flatten(1), eps=1e-30).view(slope.shape)
            change = points - start + 1.5 * radius / self.settings.steps * direction
            points = (start + change.renorm(2, 0, radius)).clamp(0, 1)
            valid = self._is_valid(points)
            results[rows[valid]] = points[valid]
        return results

    def _is_valid(self, images: Tensor) -> Tensor:
        return self.task.classifier.probabilities(images).argmax(1) == self.task.target

    def probability(self, images: Tensor) -> Tensor:
        return torch.softmax(self.task.classifier(images), 1)[:, self.task.target]
