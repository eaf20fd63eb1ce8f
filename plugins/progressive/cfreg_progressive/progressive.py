"""Progressive exaggeration: a generator that is told how probable the target should be in its
output.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, l1_loss, mse_loss

import cfreg
from cfreg.nn import Optimizer, frozen, log_odds, lost_detail, usual_log_odds
from cfreg_progressive.networks import Mapper, OrdinalDiscriminator

BATCH = 32


class Training(cfreg.Settings):
    prior: str = "vae-prior"
    """The plugin whose encoder and decoder the generator is built on."""
    steps: PositiveInt = 400
    """Updates of each network, on 32 images."""
    bins: int = Field(10, ge=2)
    """Equal parts of the range of the target's probability."""
    hidden: PositiveInt = 128
    """Hidden units of the mapper."""
    temperature: PositiveFloat | None = None
    """Divides the log-odds, so that images fill the bins. By default a typical target is amid the
    last one.
    """
    adversarial_weight: NonNegativeFloat = 0.15
    """Weight of the hinge loss."""
    cycle_weight: NonNegativeFloat = 2.0
    """Weight of the mean absolute difference between an image and its round trip."""
    code_weight: NonNegativeFloat = 0.2
    """Weight of the squared distance between the codes of an image and of what is made from it."""
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


class Search(cfreg.Settings):
    reach: PositiveFloat = 0.5
    """The answer is the first bin with this share of the log-odds that real targets get, or else
    the best.
    """
    confidence: float | None = Field(None, ge=0, lt=1)
    """A probability of the target to reach instead. 0 takes the first flip."""


class Trip(NamedTuple):
    """A training batch, what was made of it, and that taken back to each image's own bin."""

    images: Tensor
    moved: Tensor
    returned: Tensor
    concepts: Tensor


class Progressive(cfreg.Explainer):
    training: Training
    settings: Search
    needs_gradients = True
    presets = {"check": {"steps": 5}, "smoke": {"steps": 60}, "paper": {"steps": 800}}

    @property
    def uses(self) -> Mapping[str, str]:
        return {"vae": self.training.prior}

    @property
    def concepts(self) -> int:
        return 1

    def _new_mapper(self) -> Mapper:
        latent = (
            self.used["vae"]
            .encode(torch.zeros(1, *self.task.shape, device=self.task.device))
            .shape[1]
        )
        return Mapper(latent, self.training.bins, self.concepts, self.training.hidden).to(
            self.task.device
        )

    def _new_helper(self) -> nn.Module:
        """A further network that trains with the generator. DISSECT has one."""
        return nn.Identity()

    def _helper_loss(self, helper: nn.Module, trip: Trip) -> Tensor | float:
        return 0.0

    def _drawn(self, codes: Tensor, detail: Tensor) -> Tensor:
        images: Tensor = self.used["vae"].decode(codes) + detail
        return images.clamp(0, 1)

    def fit(self) -> Mapping[str, Tensor]:
        task, budget, vae = self.task, self.training, self.used["vae"]
        mapper, helper = self._new_mapper(), self._new_helper().to(task.device)
        discriminator = OrdinalDiscriminator(task.shape, budget.bins).to(task.device)
        train_generator = Optimizer(mapper, helper, rate=3e-3, steps=budget.steps)
        train_discriminator = Optimizer(discriminator, rate=1e-3, steps=budget.steps, momentum=0.0)
        targets, usual = task.train.of_class(task.target), usual_log_odds(task)
        # If the last bin asked for less than real targets get, the generator would learn the blurs
        # that get just that.
        temperature = budget.temperature or float(usual) / math.log(2 * budget.bins - 1)

        def tempered(images: Tensor) -> Tensor:
            return log_odds(task, images) / temperature

        for sources, _ in task.train.of_class(*task.sources).batches(budget.steps, 3 * BATCH // 4):
            images = torch.cat([sources, targets.sample(BATCH // 4)])
            codes, chance = vae.encode(images), tempered(images).sigmoid()
            rebuilt = vae.decode(codes)
            detail = lost_detail(images, rebuilt, budget.keep_detail)
            own = (chance * budget.bins).long().clamp_max(budget.bins - 1)
            wanted, concepts = (
                torch.randint_like(own, budget.bins),
                torch.randint_like(own, self.concepts),
            )
            moved = self._drawn(mapper(codes, wanted, concepts), detail)
            moved_codes = vae.encode(moved)
            returned = self._drawn(mapper(moved_codes, own, concepts), detail)

            # Real images pass through the decoder too, or its blur alone would give the others
            # away.
            real, fake = discriminator(rebuilt + detail, own), discriminator(moved.detach(), wanted)
            train_discriminator.step((1 - real).relu().mean() + (1 + fake).relu().mean())
            train_generator.step(
                binary_cross_entropy_with_logits(tempered(moved), (wanted + 0.5) / budget.bins)
                + binary_cross_entropy_with_logits(tempered(returned), chance)
                - budget.adversarial_weight * discriminator(moved, wanted).mean()
                + budget.cycle_weight * l1_loss(returned, images)
                + budget.code_weight * mse_loss(moved_codes, codes)
                + self._helper_loss(helper, Trip(images, moved, returned, concepts))
            )
        return {**mapper.state_dict(), "usual": usual}

    @cached_property
    def mapper(self) -> Mapper:
        return frozen(
            self._new_mapper(),
            {name: value for name, value in self.state.items() if name != "usual"},
        )

    @cached_property
    def goal(self) -> Tensor:
        """The log-odds at which to stop."""
        usual, confidence = self.state["usual"], self.settings.confidence
        return (
            self.settings.reach * usual
            if confidence is None
            else usual.new_tensor(confidence).logit()
        )

    def series(self, images: Tensor, concept: int = 0) -> Tensor:
        """`[bins, N, C, H, W]`: the images at each bin, from the lowest."""
        vae = self.used["vae"]
        codes, rows = (
            vae.encode(images),
            torch.ones(len(images), dtype=torch.long, device=images.device),
        )
        detail = lost_detail(images, vae.decode(codes), self.training.keep_detail)
        bins = range(self.training.bins)
        return torch.stack(
            [self._drawn(self.mapper(codes, one * rows, concept * rows), detail) for one in bins]
        )

    def _first_convincing(self, series: Tensor) -> Tensor:
        odds = torch.stack([log_odds(self.task, images) for images in series])
        valid = torch.stack(
            [self.task.classifier(images).argmax(1) == self.task.target for images in series]
        )
        enough = valid & (odds >= self.goal)
        chosen = torch.where(enough.any(0), enough.int().argmax(0), odds.argmax(0))
        return series[chosen, torch.arange(series.shape[1])]

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        return self._first_convincing(self.series(images))
