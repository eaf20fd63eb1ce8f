"""Whether other networks, the judges, agree that a counterfactual shows the target."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import torch
from pydantic import NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, interpolate

import cfreg
from cfreg.nn import Optimizer, frozen, mixed_precision
from cfreg_metrics.fakes import augmented, fakes

MOST_PIXELS = 64
REALS, FAKES = 48, 15
"""Images of each sort in a training batch."""


class Pretraining(cfreg.Settings):
    judges: PositiveInt = 3
    """Networks that vote."""
    steps: PositiveInt = 900
    """Training batches for each, of 48 real images and 15 fakes."""
    seed: NonNegativeInt = 0
    """Chooses the judges. Tune a method with another seed than the one that scores it."""


def as_seen(images: Tensor) -> Tensor:
    """Large images are reduced, so that training takes no longer for them."""
    longest = max(images.shape[2:])
    size = [max(1, side * MOST_PIXELS // longest) for side in images.shape[2:]]
    return (
        interpolate(images, size, mode="bilinear", antialias=True)
        if longest > MOST_PIXELS
        else images
    )


def new_judge(shape: Sequence[int], classes: int) -> nn.Module:
    """Strided convolutions with batch norm, and an output for each class and for "none of
    these".
    """
    channels, height, width = shape
    layers: list[nn.Module] = []
    for filters in (16, 32, 64, 64):
        layers += [
            nn.Conv2d(channels, filters, 3, 2, padding=1, bias=False),
            nn.BatchNorm2d(filters),
            nn.ReLU(),
        ]
        channels, height, width = filters, math.ceil(height / 2), math.ceil(width / 2)
        if max(height, width) <= 4:
            break
    head = [
        nn.Flatten(),
        nn.Linear(channels * height * width, 128),
        nn.ReLU(),
        nn.Linear(128, classes + 1),
    ]
    return nn.Sequential(*layers, *head)


class Confirmed(cfreg.Metric):
    """The share of judges that assign the counterfactual to the target."""

    pretraining: Pretraining
    needs_all_classes = True  # else a 9 would pass for an 8 in the task 1 → 8
    presets = {
        "check": {"judges": 2, "steps": 5},
        "smoke": {"judges": 1, "steps": 500},
        "paper": {"steps": 2000},
    }

    def _new_judges(self) -> nn.ModuleList:
        classes = len(self.task.all_classes)
        shape = as_seen(torch.zeros(1, *self.task.shape)).shape[1:]
        return nn.ModuleList(new_judge(shape, classes) for _ in range(self.pretraining.judges))

    def pretrain(self) -> Mapping[str, Tensor]:
        torch.manual_seed(torch.initial_seed() + self.pretraining.seed)
        judges, steps = self._new_judges().to(self.task.device), self.pretraining.steps
        optimizer = Optimizer(judges, rate=4e-3, steps=steps)
        # Making one costs as much as a judge's step, so they share it.
        for images, labels in self._batches():
            with mixed_precision(self.task.device):
                losses = [cross_entropy(judge(images), labels) for judge in judges]
            optimizer.step(torch.stack(losses).sum())
        return judges.state_dict()

    def _batches(self) -> Iterator[tuple[Tensor, Tensor]]:
        data, steps = self.task.train, self.pretraining.steps
        none_of_these = data.labels.new_full((FAKES,), len(self.task.all_classes))
        # Every class is drawn equally often, or a judge would never confirm a rare target.
        rarity = 1 / data.labels.bincount()[data.labels].cpu()
        balanced = data.subset(torch.multinomial(rarity, steps * REALS, replacement=True))
        for images, labels in balanced.batches(steps, REALS):
            reals = augmented(as_seen(images))
            batch = torch.cat(
                [reals, fakes(reals[torch.randperm(REALS)[:FAKES]], as_seen(data.sample(FAKES)))]
            )
            yield (
                batch.contiguous(memory_format=torch.channels_last),
                torch.cat([labels, none_of_these]),
            )

    @cached_property
    def judges(self) -> nn.ModuleList:
        return frozen(self._new_judges(), self.pretrained)

    def votes(self, images: Tensor) -> Tensor:
        """`[N, judges]`: the class that each judge sees."""
        return torch.cat(
            [
                torch.stack([judge(as_seen(part)).argmax(1) for judge in self.judges], 1)
                for part in images.split(64)
            ]
        )

    def score(self, record: cfreg.Record) -> Tensor:
        target = self.task.all_classes.index(self.task.classes[self.task.target])
        return (self.votes(record.counterfactuals) == target).float().mean(1) * record.valid
