"""IM1 and IM2: realism as judged by autoencoders of single classes."""

from collections.abc import Mapping

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

import cfreg
from cfreg.nn import Decoder, Encoder, Optimizer, frozen

EPSILON = 1e-8


class Training(cfreg.Settings):
    steps: PositiveInt = 250
    """Batches of 32 for each autoencoder."""
    latent: PositiveInt = 16
    """Size of an autoencoder's code."""


def _squared_error(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().flatten(1).sum(1)


class _Autoencoders(cfreg.Metric):
    training: Training
    presets = {"check": {"steps": 3}, "smoke": {"steps": 60}, "paper": {"steps": 1000}}

    def _new(self) -> nn.Module:
        shape, latent = self.task.shape, self.training.latent
        return nn.Sequential(Encoder(shape, latent, 16), Decoder(latent, shape, 16))

    def _fit_each(self, sets: Mapping[str, cfreg.Images]) -> Mapping[str, Tensor]:
        networks = nn.ModuleDict({name: self._new() for name in sets}).to(self.task.device)
        for name, data in sets.items():
            optimizer = Optimizer(networks[name], rate=5e-3, steps=self.training.steps)
            for images, _ in data.batches(self.training.steps, 32):
                optimizer.step(binary_cross_entropy_with_logits(networks[name](images), images))
        return networks.state_dict()

    def reconstruct(self, name: str, images: Tensor) -> Tensor:
        state = {
            key.split(".", 1)[1]: value
            for key, value in self.state.items()
            if key.startswith(f"{name}.")
        }
        return torch.sigmoid(frozen(self._new(), state)(images))


class IM1(_Autoencoders):
    """‖c − A_target(c)‖₂² / ‖c − A_source(c)‖₂²"""

    def fit(self) -> Mapping[str, Tensor]:
        task = self.task
        return self._fit_each(
            {str(label): task.train.of_class(label) for label in (task.target, *task.sources)}
        )

    def score(self, record: cfreg.Record) -> Tensor:
        images = record.counterfactuals
        as_source = torch.empty_like(images)
        for label in set(record.labels.tolist()):
            as_source[record.labels == label] = self.reconstruct(
                str(label), images[record.labels == label]
            )
        as_target = self.reconstruct(str(self.task.target), images)
        return _squared_error(images, as_target) / (_squared_error(images, as_source) + EPSILON)


class IM2(_Autoencoders):
    """‖A_target(c) − A_all(c)‖₂² / ‖c‖₁"""

    def fit(self) -> Mapping[str, Tensor]:
        return self._fit_each(
            {"target": self.task.train.of_class(self.task.target), "every": self.task.train}
        )

    def score(self, record: cfreg.Record) -> Tensor:
        images = record.counterfactuals
        disagreement = _squared_error(
            self.reconstruct("target", images), self.reconstruct("every", images)
        )
        return disagreement / (images.abs().flatten(1).sum(1) + EPSILON)
