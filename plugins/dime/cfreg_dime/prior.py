"""`diffusion-prior`: a denoiser of the training images, which can be told a class or none."""

import math
from collections.abc import Mapping
from functools import cached_property

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

import cfreg
from cfreg.nn import Optimizer, frozen, mixed_precision
from cfreg_dime.denoiser import SPREAD, Denoiser

BATCH = 32
LEAST_NOISE = 0.02
UNLABELLED = 0.3
"""The share of training images whose class is withheld."""


class Pretraining(cfreg.Settings):
    width: PositiveInt = 32
    """Channels at the finest scale."""
    steps: PositiveInt = 3000
    """Training batches of 32 crops."""
    max_epochs: PositiveInt = 60
    """Most passes over the data's pixels, which shortens training on a small set."""
    crop: int = Field(32, ge=8)
    """Side of the crops. The cost of training follows this, and not the images' size."""
    most_noise: PositiveFloat = 1.8
    """Largest deviation of noise that it learns to remove, in pixel values."""


def _cropped(images: Tensor, side: int) -> Tensor:
    height, width = (min(side, size) for size in images.shape[2:])
    tops, lefts = (
        torch.randint(size - min(side, size) + 1, (len(images),)).tolist()
        for size in images.shape[2:]
    )
    places = zip(images, tops, lefts, strict=True)
    return torch.stack(
        [image[:, top : top + height, left : left + width] for image, top, left in places]
    )


class DiffusionPrior(cfreg.Prior):
    pretraining: Pretraining
    knows_classes = True
    presets = {
        "check": {"steps": 20, "width": 8},
        "smoke": {"steps": 300, "width": 16},
        "paper": {"steps": 6000},
    }

    def _new_network(self) -> Denoiser:
        return Denoiser(self.task.shape[0], len(self.task.classes), self.pretraining.width)

    def pretrain(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.pretraining
        crops = len(task.train) * math.prod(
            math.ceil(side / budget.crop) for side in task.shape[1:]
        )
        steps = min(budget.steps, budget.max_epochs * math.ceil(crops / BATCH))
        network = self._new_network().to(task.device)
        optimizer = Optimizer(network, rate=3e-3, steps=steps)
        for images, labels in task.train.batches(steps, BATCH):
            clean = _cropped(images, budget.crop)
            # Log-uniform, but for a lean toward strong noise, where shapes are decided.
            deviations = LEAST_NOISE * (budget.most_noise / LEAST_NOISE) ** (
                torch.rand_like(clean[:, 0, 0, 0]) ** 0.7
            )
            labels = labels.where(torch.rand_like(deviations) > UNLABELLED, len(task.classes))
            noisy = clean + deviations.view(-1, 1, 1, 1) * torch.randn_like(clean)
            with mixed_precision(task.device):
                errors = (network(noisy, deviations, labels) - clean).square().mean((1, 2, 3))
            optimizer.step((errors * (1 / deviations**2 + 1 / SPREAD**2)).mean())
        return network.state_dict()

    @cached_property
    def network(self) -> Denoiser:
        return frozen(self._new_network(), self.pretrained)

    def denoise(self, noisy: Tensor, deviation: float, labels: Tensor | None = None) -> Tensor:
        """The likely clean images behind `images + deviation * noise`, optionally given each one's
        class.
        """
        if deviation > self.pretraining.most_noise:
            raise ValueError(
                f"the prior has not learnt noise of {deviation:.2f}: raise "
                "diffusion-prior.most_noise"
            )
        if labels is None:
            labels = torch.full((len(noisy),), len(self.task.classes), device=noisy.device)
        clean: Tensor = self.network(noisy, noisy.new_full((len(noisy),), deviation), labels)
        return clean
