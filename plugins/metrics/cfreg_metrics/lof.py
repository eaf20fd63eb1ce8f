from collections.abc import Mapping

import torch
from pydantic import PositiveInt
from sklearn.neighbors import LocalOutlierFactor
from torch import Tensor

import cfreg
from cfreg_metrics.real import real_targets


class Training(cfreg.Settings):
    references: PositiveInt = 1000
    """Most real target images to compare with."""


class Neighbourhood(cfreg.Settings):
    neighbours: PositiveInt = 5
    """Size of a neighbourhood."""


class LocalOutlier(cfreg.Metric):
    """About 1 among real images, and larger away from them."""

    training: Training
    settings: Neighbourhood

    def fit(self) -> Mapping[str, Tensor]:
        return {"real": (real_targets(self.task, self.training.references)[:] * 255).round().byte()}

    def score(self, record: cfreg.Record) -> Tensor:
        model = LocalOutlierFactor(self.settings.neighbours, metric="manhattan", novelty=True)
        model.fit((self.state["real"].cpu().flatten(1) / 255).numpy())
        return -torch.from_numpy(
            model.score_samples(record.counterfactuals.flatten(1).cpu().numpy())
        )
