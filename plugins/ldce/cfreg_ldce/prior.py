"""`latent-diffusion-prior`: a denoiser of a VAE's codes, which can be told a class or none."""

from collections.abc import Mapping
from functools import cached_property

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn.functional import mse_loss

import cfreg
from cfreg.nn import Optimizer, frozen

LEAST_NOISE, MOST_NOISE = 0.03, 5.0
MOST_CODES, BATCH = 20_000, 128
UNLABELLED = 0.25
"""The share of training codes whose class is withheld."""


class Pretraining(cfreg.Settings):
    autoencoder: str = "vae-prior"
    """The plugin whose codes are modelled."""
    hidden: PositiveInt = 192
    """Hidden units of the denoiser."""
    steps: PositiveInt = 2500
    """Training batches of 128."""


class NoisePredictor(nn.Module):
    """The label `classes` stands for no class."""

    def __init__(self, latent: int, classes: int, hidden: int) -> None:
        super().__init__()
        self.entry, self.label = nn.Linear(latent + 1, hidden), nn.Embedding(classes + 1, hidden)
        self.layers = nn.Sequential(
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, hidden),
            nn.SiLU(),
            nn.Linear(hidden, latent),
        )

    def forward(self, noisy: Tensor, deviations: Tensor, labels: Tensor) -> Tensor:
        total = (1 + deviations**2).sqrt()
        hidden = self.entry(torch.cat([noisy / total, deviations.log()], 1)) + 0.3 * self.label(
            labels
        )
        # The first term is right for normal codes, so the network learns only how these differ.
        noise: Tensor = (deviations * noisy / total + self.layers(hidden)) / total
        return noise


class LatentDiffusionPrior(cfreg.Prior):
    pretraining: Pretraining
    presets = {"check": {"steps": 30}, "smoke": {"steps": 600}}

    @property
    def uses(self) -> Mapping[str, str]:
        return {"vae": self.pretraining.autoencoder}

    def encode(self, images: Tensor) -> Tensor:
        codes: Tensor = self.used["vae"].encode(images)
        return codes

    def decode(self, codes: Tensor) -> Tensor:
        images: Tensor = self.used["vae"].decode(codes)
        return images

    def pretrain(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.pretraining
        chosen = torch.randperm(len(task.train))[:MOST_CODES]
        codes, labels = (
            torch.cat([self.encode(task.train[rows]) for rows in chosen.split(256)]),
            task.train.labels[chosen],
        )
        network = NoisePredictor(codes.shape[1], len(task.classes), budget.hidden).to(task.device)
        optimizer = Optimizer(network, rate=2e-3, steps=budget.steps)
        for rows in torch.randint(len(codes), (budget.steps, BATCH)):
            noise, chance = torch.randn_like(codes[rows]), torch.rand(BATCH, 2, device=task.device)
            deviations = LEAST_NOISE * (MOST_NOISE / LEAST_NOISE) ** chance[:, :1]
            told = labels[rows].where(chance[:, 1] > UNLABELLED, len(task.classes))
            optimizer.step(
                mse_loss(network(codes[rows] + deviations * noise, deviations, told), noise)
            )
        return network.state_dict()

    @cached_property
    def network(self) -> NoisePredictor:
        latent = self.pretrained["entry.weight"].shape[1] - 1
        return frozen(
            NoisePredictor(latent, len(self.task.classes), self.pretraining.hidden), self.pretrained
        )

    def predict_noise(self, noisy: Tensor, deviation: float, label: int | None = None) -> Tensor:
        """The likely noise in `codes + deviation * noise`."""
        labels = torch.full(
            (len(noisy),), len(self.task.classes) if label is None else label, device=noisy.device
        )
        noise: Tensor = self.network(noisy, noisy.new_full((len(noisy), 1), deviation), labels)
        return noise
