from collections.abc import Mapping

import torch
from pydantic import PositiveInt
from torch import Tensor

import cfreg
from cfreg_metrics.real import real_targets

MOST_VALUES = 2**24
"""Of all reference images together, since a run folder keeps them."""


class Training(cfreg.Settings):
    references: PositiveInt = 500
    """Most real target images to compare with."""


class Closeness(cfreg.Metric):
    """max(0, 1 − ‖c − x‖₁ / m), where m is the mean distance from x to real images of the
    target.
    """

    training: Training

    def fit(self) -> Mapping[str, Tensor]:
        most = min(self.training.references, MOST_VALUES // self.task.train[0].numel())
        return {"real": (real_targets(self.task, most)[:] * 255).round().byte()}

    def score(self, record: cfreg.Record) -> Tensor:
        # CUDA would round the division otherwise.
        real = (self.state["real"].cpu() / 255).to(record.factuals.device)
        to_real = torch.cdist(record.factuals.flatten(1), real.flatten(1), p=1).mean(1)
        distance = (record.counterfactuals - record.factuals).abs().flatten(1).sum(1)
        return (1 - distance / to_real.clamp_min(1e-12)).relu() * record.valid
