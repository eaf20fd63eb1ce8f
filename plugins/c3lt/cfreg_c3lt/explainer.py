"""C3LT: cycle-consistent mappings between classes, in the latent space of a frozen GAN."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, l1_loss, leaky_relu, softplus

import cfreg
from cfreg.nn import Optimizer, frozen, lost_detail


class Pretraining(cfreg.Settings):
    """What is left unset is the shared prior's own."""

    prior: str = "gan-prior"
    """The plugin that offers the generative model."""
    latent: PositiveInt | None = None
    """Gives this row a prior of its own, with this `gan-prior.latent`."""
    width: PositiveInt | None = None
    """Gives this row a prior of its own, with this `gan-prior.width`."""
    warmup_steps: NonNegativeInt | None = None
    """Gives this row a prior of its own, with this `gan-prior.warmup_steps`."""
    gan_steps: PositiveInt | None = None
    """Gives this row a prior of its own, with this `gan-prior.gan_steps`."""
    anchor_weight: NonNegativeFloat | None = None
    """Gives this row a prior of its own, with this `gan-prior.anchor_weight`."""
    encoder_steps: PositiveInt | None = None
    """Gives this row a prior of its own, with this `gan-prior.encoder_steps`."""


class Training(cfreg.Settings):
    steps: PositiveInt = 250
    """Updates of the mappers."""
    batch: PositiveInt = 32
    """Images in each direction of an update."""
    hidden: PositiveInt = 128
    """Hidden units of a mapper."""
    proximity_weight: NonNegativeFloat = 45.0
    """Weight of the proximity term."""
    temperature: PositiveFloat = 2.0
    """Divides the logits in the class term, so that it does not fade as soon as the class flips."""
    mask_weight: NonNegativeFloat = 0.02
    """Within the proximity term, the weight of the mask's smoothness and binarity beside the L1
    distance.
    """
    cycle_weight: NonNegativeFloat = 0.1
    """Weight of the cycle term."""
    latent_cycle_weight: NonNegativeFloat = 1.0
    """Within that term, the weight of the round trip's code."""
    adversarial_weight: NonNegativeFloat = 0.1
    """Weight of the adversarial term."""
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


def _layers(count: int, inputs: int, outputs: int) -> nn.ParameterList:
    """The weights and biases of `count` dense layers, drawn as torch draws one's."""
    shapes = ((count, inputs, outputs), (count, 1, outputs))
    return nn.ParameterList(torch.empty(shape).uniform_(-1, 1) / inputs**0.5 for shape in shapes)


class Mappers(nn.Module):
    """Several small networks, of which each code takes one."""

    def __init__(self, count: int, latent: int, hidden: int) -> None:
        super().__init__()
        self.first, self.second = _layers(count, latent, hidden), _layers(count, hidden, latent)

    def forward(self, codes: Tensor, which: Tensor) -> Tensor:
        """One residual step that keeps the code's norm, in training and at inference alike."""
        hidden = leaky_relu(codes @ self.first[0] + self.first[1], 0.2)
        steps = hidden @ self.second[0] + self.second[1]
        moved = codes + steps[which, torch.arange(len(codes))]
        scaled: Tensor = (
            moved * codes.norm(dim=1, keepdim=True) / moved.norm(dim=1, keepdim=True).add(1e-8)
        )
        return scaled


def proximity(counterfactuals: Tensor, images: Tensor, mask_weight: float) -> Tensor:
    """Low for a small change whose mask is smooth and nearly binary."""
    change = counterfactuals - images
    mask = change.square() - change.square().amin((1, 2, 3), keepdim=True)
    mask = mask / mask.amax((1, 2, 3), keepdim=True).add(1e-8)
    roughness = (mask.diff(dim=2).square().mean() + mask.diff(dim=3).square().mean()) / 2
    return (
        change.abs().mean() + mask_weight * (10 * roughness + torch.minimum(mask, 1 - mask).mean())
    ) / 12


class C3LT(cfreg.Explainer):
    pretraining: Pretraining
    training: Training
    needs_gradients = True
    presets = {"check": {"steps": 5}, "smoke": {"steps": 60}, "paper": {"steps": 500}}

    @property
    def uses(self) -> Mapping[str, tuple[str, Mapping[str, Any]]]:
        return {"gan": (self.pretraining.prior, self.pretraining.model_dump(exclude={"prior"}))}

    def _new_mappers(self) -> Mappers:
        """One from each source class to the target, and then one for each way back."""
        return Mappers(2 * len(self.task.sources), self.used["gan"].latent, self.training.hidden)

    def fit(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.training
        mappers = self._new_mappers().to(task.device)
        optimizer = Optimizer(mappers, rate=5e-3, steps=budget.steps)
        targets, sources = (
            task.train.of_class(task.target),
            torch.tensor(task.sources, device=task.device),
        )
        for images, labels in task.train.of_class(*task.sources).batches(
            budget.steps, budget.batch
        ):
            there = (labels[:, None] == sources).int().argmax(1)
            back = there + len(sources)
            both = torch.cat([images, targets.sample(len(images))])
            wanted = torch.cat([torch.full_like(labels, task.target), labels])
            optimizer.step(
                self._loss(
                    both, wanted, mappers, torch.cat([there, back]), torch.cat([back, there])
                )
            )
        return mappers.state_dict()

    def _detail(self, images: Tensor, codes: Tensor) -> Tensor:
        return lost_detail(images, self.used["gan"].decode(codes), self.training.keep_detail)

    def _loss(
        self, images: Tensor, wanted: Tensor, mappers: Mappers, there: Tensor, back: Tensor
    ) -> Tensor:
        gan, classifier, weights = self.used["gan"], self.task.classifier, self.training
        codes = gan.encode(images)
        moved = mappers(codes, there)
        returned = mappers(moved, back)
        generated = gan.decode(torch.cat([moved, returned]))
        counterfactuals, round_trip = (
            generated.unflatten(0, (2, -1)) + self._detail(images, codes)
        ).clamp(0, 1)
        cycle = (
            l1_loss(round_trip, images)
            + l1_loss(classifier.features(round_trip, 0), classifier.features(images, 0))
            + weights.latent_cycle_weight * l1_loss(returned, codes)
        )
        return (
            cross_entropy(classifier(counterfactuals) / weights.temperature, wanted)
            + weights.proximity_weight * proximity(counterfactuals, images, weights.mask_weight)
            + weights.cycle_weight * cycle
            + weights.adversarial_weight * 2 * softplus(-gan.realism(generated)).mean()
        )

    @cached_property
    def mappers(self) -> Mappers:
        return frozen(self._new_mappers(), self.state)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        source = self.task.classifier(images)[:, list(self.task.sources)].argmax(1)
        gan = self.used["gan"]
        codes = gan.encode(images)
        counterfactuals: Tensor = gan.decode(self.mappers(codes, source)) + self._detail(
            images, codes
        )
        return counterfactuals.clamp(0, 1)
