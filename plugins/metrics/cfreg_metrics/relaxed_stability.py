from collections.abc import Iterator, Sequence

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import cfreg
from cfreg.nn import randn

BATCH = 256
MOST_VALUES = 2**22
CHECKS = (50, 100, 200, 400)
"""The counts of points after which a model may stop."""


class Sampling(cfreg.Settings):
    samples: PositiveInt = 20
    """k, the points drawn around each counterfactual."""
    variance: PositiveFloat = 0.001
    """σ² of those points, which are not clipped."""
    tolerance: NonNegativeFloat = 0.0
    """A model stops at 50, 100, 200 or 400 points if they give its figure with a smaller standard
    error than this.
    """


class RelaxedStability(cfreg.Metric):
    """The mean over cᵢ ~ N(c, σ²I) of m(cᵢ) − |m(c) − m(cᵢ)|, where m is the target's
    probability.
    """

    settings: Sampling
    presets = {"paper": {"samples": 1000, "tolerance": 1e-3}}

    def _points(self, centres: Tensor, seeds: Sequence[int]) -> Iterator[Tensor]:
        """`[N, points, C, H, W]`, in parts that fit in memory."""
        samples, most = self.settings.samples, max(1, MOST_VALUES // centres[0].numel())
        for start in range(0, samples, most):
            noise = randn(
                seeds, centres[:, None].expand(-1, min(most, samples - start), -1, -1, -1), start
            )
            points = centres[:, None] + self.settings.variance**0.5 * noise
            yield from points.tensor_split(
                [n - start for n in CHECKS if 0 < n - start < points.shape[1]], 1
            )

    def _stability(
        self, centres: Tensor, seeds: Sequence[int], models: Sequence[cfreg.Classifier]
    ) -> Tensor:
        """`[N, models]`. One set of points serves every model."""
        target, values = self.task.target, [centres.new_empty(len(centres), 0) for _ in models]
        at_centres = [model.probabilities(centres)[:, target, None] for model in models]
        for points in self._points(centres, seeds):
            for place, model in enumerate(models):
                if not self._is_settled(values[place]):
                    m = model.probabilities(points.flatten(0, 1))[:, target].view(points.shape[:2])
                    values[place] = torch.cat([values[place], m - (at_centres[place] - m).abs()], 1)
        return torch.stack([found.mean(1) for found in values], 1)

    def _is_settled(self, values: Tensor) -> bool:
        """Far from the boundary all points give nearly the same value, and more of them would
        change little.
        """
        count = values.shape[1]
        return (
            count >= CHECKS[0] and float(values.std(1).max()) < self.settings.tolerance * count**0.5
        )

    def score(self, record: cfreg.Record) -> Tensor:
        most = min(BATCH, MOST_VALUES // record.counterfactuals[0].numel())
        scores, valid = (
            torch.full(record.counted.shape, torch.nan),
            record.valid.nonzero()[:, 0].tolist(),
        )
        together = max(1, most // self.settings.samples)
        for first in range(0, len(valid), together):
            rows = valid[first : first + together]
            seeds = [record.seeds[row] for row in rows]
            scores[rows] = self._stability(
                record.counterfactuals[rows], seeds, record.classifiers_after
            ).cpu()
        return scores
