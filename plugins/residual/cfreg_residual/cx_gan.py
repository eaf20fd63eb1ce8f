"""CX-GAN: a CycleGAN between the sources and the target, whose way there adds a map.

It never asks the classifier.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import l1_loss, softplus

import cfreg
from cfreg.nn import Encoder, Optimizer, UNet, discriminator_loss, frozen
from cfreg_residual.generator import BATCH, MapAdder, nearest_of, warm_up


class Training(cfreg.Settings):
    warmup_steps: NonNegativeInt = 300
    """Batches in which each generator first learns to move toward nearby real images."""
    steps: PositiveInt = 500
    """Updates of each network."""
    width: PositiveInt = 32
    """Channels of the convolutions on the way there; the way back has half as many."""
    rate: PositiveFloat = 4e-4
    """The generators' peak learning rate; the discriminators' is four times that."""
    cycle_weight: NonNegativeFloat = 1.0
    """Weight of the mean absolute difference between an image and its round trip."""
    identity_weight: NonNegativeFloat = 0.1
    """Weight of the change that a generator makes to images of the class that it draws."""


class CxGan(cfreg.Explainer):
    training: Training
    presets = {
        "check": {"warmup_steps": 10, "steps": 3},
        "smoke": {"warmup_steps": 100, "steps": 40},
        "paper": {"warmup_steps": 500, "steps": 800},
    }

    def fit(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.training
        sources, targets = task.train.of_class(*task.sources), task.train.of_class(task.target)
        there = MapAdder(task.shape, budget.width).to(task.device)
        back = nn.Sequential(UNet(task.shape, budget.width // 2 + 1), nn.Sigmoid()).to(task.device)
        spots_target = Encoder(task.shape, 1, budget.width).to(task.device)
        spots_source = Encoder(task.shape, 1, budget.width // 2 + 1).to(task.device)
        warm_up(there, sources, targets, budget.warmup_steps)
        warm_up(back, targets, sources, budget.warmup_steps)
        train_generators = Optimizer(
            there, back, rate=budget.rate, steps=budget.steps, momentum=0.5
        )
        train_critics = Optimizer(
            spots_target, spots_source, rate=4 * budget.rate, steps=budget.steps, momentum=0.5
        )

        for images, _ in sources.batches(budget.steps, BATCH):
            reals, some = nearest_of(images, targets, BATCH), len(images) // 4 + 1
            as_target, as_source = there(images), back(reals[:some])
            train_critics.step(
                discriminator_loss(spots_target, reals, as_target, 1.5)
                + discriminator_loss(spots_source, images[:some], as_source, 1.5)
            )
            adversarial = (
                softplus(-spots_target(as_target)).mean()
                + softplus(-spots_source(as_source)).mean()
            )
            cycle = l1_loss(back(as_target), images) + l1_loss(there(as_source), reals[:some])
            identity = l1_loss(there(reals[:some]), reals[:some]) + l1_loss(
                back(images[:some]), images[:some]
            )
            train_generators.step(
                adversarial + budget.cycle_weight * cycle + budget.identity_weight * identity
            )
        return there.state_dict()

    @cached_property
    def generator(self) -> MapAdder:
        return frozen(MapAdder(self.task.shape, self.training.width), self.state)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        counterfactuals: Tensor = self.generator(images)
        return counterfactuals.clamp(0, 1)
