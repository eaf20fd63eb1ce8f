"""COIN: a GAN that inpaints in one direction only, and leaves alone what is in the target class
already.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import l1_loss, softplus

import cfreg
from cfreg.nn import Encoder, Optimizer, discriminator_loss, frozen
from cfreg_residual.generator import BATCH, MapAdder, nearest_of, warm_up


class Training(cfreg.Settings):
    warmup_steps: NonNegativeInt = 300
    """Batches in which the generator first learns to move toward nearby real images."""
    steps: PositiveInt = 500
    """Updates of each network."""
    width: PositiveInt = 32
    """Channels of both networks' convolutions."""
    rate: PositiveFloat = 4e-4
    """The generator's peak learning rate; the discriminator's is four times that."""
    class_weight: NonNegativeFloat = 0.3
    """Weight of −ln p(target)."""
    distance_weight: NonNegativeFloat = 1.0
    """Weight of the mean absolute change, after one pass through the generator and after two."""
    smoothness_weight: NonNegativeFloat = 1.0
    """Weight of the total variation of the change's size."""


def total_variation(change: Tensor) -> Tensor:
    size = change.abs()
    return size.diff(dim=2).abs().mean() + size.diff(dim=3).abs().mean()


class Coin(cfreg.Explainer):
    training: Training
    needs_gradients = True
    presets = {
        "check": {"warmup_steps": 10, "steps": 3},
        "smoke": {"warmup_steps": 100, "steps": 60},
        "paper": {"warmup_steps": 500, "steps": 1000},
    }

    def fit(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.training
        sources, targets = task.train.of_class(*task.sources), task.train.of_class(task.target)
        generator = MapAdder(task.shape, budget.width).to(task.device)
        discriminator = Encoder(task.shape, 1, budget.width).to(task.device)
        warm_up(generator, sources, targets, budget.warmup_steps)
        train_generator = Optimizer(generator, rate=budget.rate, steps=budget.steps, momentum=0.5)
        train_discriminator = Optimizer(
            discriminator, rate=4 * budget.rate, steps=budget.steps, momentum=0.5
        )

        for images, _ in sources.batches(budget.steps, BATCH):
            once = generator(images)
            reals = nearest_of(images, targets, BATCH)
            train_discriminator.step(discriminator_loss(discriminator, reals, once, 1.5))
            # A second pass, and a pass over real targets, must change nothing more.
            some = len(images) // 4 + 1
            twice, kept = generator(torch.cat([once[:some], reals[:some]])).chunk(2)
            distance = (
                l1_loss(once, images) + l1_loss(twice, images[:some]) + l1_loss(kept, reals[:some])
            )
            train_generator.step(
                softplus(-discriminator(once)).mean()
                - budget.class_weight * task.classifier(once).log_softmax(1)[:, task.target].mean()
                + budget.distance_weight * distance
                + budget.smoothness_weight * total_variation(once - images)
            )
        return generator.state_dict()

    @cached_property
    def generator(self) -> MapAdder:
        return frozen(MapAdder(self.task.shape, self.training.width), self.state)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        counterfactuals: Tensor = self.generator(images)
        return counterfactuals.clamp(0, 1)
