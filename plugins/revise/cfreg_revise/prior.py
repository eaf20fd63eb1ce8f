"""`vae-prior`: a VAE of the training images."""

import math
from collections.abc import Mapping
from functools import cached_property

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import cfreg
from cfreg.nn import VAE, frozen


class Pretraining(cfreg.Settings):
    latent: PositiveInt = 32
    """Size of the code."""
    width: PositiveInt = 32
    """Channels of the convolutions."""
    steps: PositiveInt = 1500
    """Training batches of 64."""
    max_epochs: PositiveInt = 60
    """Most passes over the data, which shortens training on a small set."""
    kl_weight: PositiveFloat = 0.3
    """Weight of keeping the codes near a normal distribution."""


class VaePrior(cfreg.Prior):
    pretraining: Pretraining
    presets = {"check": {"steps": 40}, "smoke": {"steps": 300}, "paper": {"steps": 2500}}

    def _new_vae(self) -> VAE:
        return VAE(self.task.shape, self.pretraining.latent, self.pretraining.width)

    def pretrain(self) -> Mapping[str, Tensor]:
        budget = self.pretraining
        steps = min(budget.steps, budget.max_epochs * math.ceil(len(self.task.train) / 64))
        vae = self._new_vae().fit(self.task.train, steps, budget.kl_weight)
        norms = [
            vae.encode(images).detach().norm(dim=1) for images, _ in self.task.train.batches(8, 64)
        ]
        return {**vae.state_dict(), "typical_norm": torch.cat(norms).mean()}

    @cached_property
    def vae(self) -> VAE:
        return frozen(
            self._new_vae(), {k: v for k, v in self.pretrained.items() if k != "typical_norm"}
        )

    @property
    def typical_norm(self) -> float:
        """Of a training image's code."""
        return float(self.pretrained["typical_norm"])

    def encode(self, images: Tensor) -> Tensor:
        return self.vae.encode(images)

    def decode(self, codes: Tensor) -> Tensor:
        return self.vae.decode(codes)
