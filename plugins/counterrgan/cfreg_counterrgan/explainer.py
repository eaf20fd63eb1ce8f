"""CounteRGAN: a generator of residuals, trained against a discriminator and the classifier."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Literal

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss, pad, softplus

import cfreg
from cfreg.nn import Encoder, Optimizer, UNet, discriminator_loss, frozen


class Training(cfreg.Settings):
    warmup_steps: NonNegativeInt = 250
    """Batches in which the generator first learns to move toward nearby real images; 0 skips
    that.
    """
    steps: PositiveInt = 700
    """Updates of each network."""
    batch: PositiveInt = 32
    """Source images in an update."""
    width: PositiveInt = 32
    """Channels of both networks' convolutions."""
    rate: PositiveFloat = 5e-4
    """The generator's peak learning rate."""
    discriminator_rate: PositiveFloat = 1.3e-3
    """The discriminator's."""
    class_weight: NonNegativeFloat = 0.3
    """Weight of −ln p(target)."""
    temperature: PositiveFloat = 1.5
    """Divides the logits in that term, so that it does not fade as soon as the class flips."""
    noise: NonNegativeFloat = 0.05
    """Deviation of the noise on the shifted copies that the classifier sees, which keeps its
    gradient smooth.
    """
    distance_weight: NonNegativeFloat = 2.0
    """λ, the weight of the mean absolute residual."""
    slope_weight: NonNegativeFloat = 1.5
    """Weight of the penalty on the discriminator's gradient, without which that gradient is mostly
    noise.
    """
    candidates: PositiveInt = 16
    """The discriminator sees, for each input, the nearest of this many real images; 1 is a plain
    sample.
    """
    ghosts: float = Field(0.5, ge=0, le=1)
    """For each fake, how many real images the discriminator must reject because the input shows
    through them.
    """
    real: Literal["target", "all"] = "target"
    """Classes from which the discriminator's real images come. The black-box variant uses all."""
    inputs: Literal["sources", "all"] = "sources"
    """Classes on which the generator trains."""
    black_box: bool = False
    """Use no gradient of the classifier: weight real images by p(target) instead."""


class Generator(nn.Module):
    """Adds the residual m·(paint − image), for a mask m and a paint of its own.

    A free residual must cancel every stroke that it erases pixel by pixel, and leaves speckle where
    it misses.
    """

    def __init__(self, shape: Sequence[int], width: int) -> None:
        super().__init__()
        self.network = UNet((shape[0] + 1, *shape[1:]), width)

    def logits(self, images: Tensor) -> Tensor:
        """Of the mask and the paint, smoothed so that neither can change single pixels."""
        logits = self.network(torch.cat([2 * images - 1, torch.ones_like(images[:, :1])], 1))
        return smoothed(logits)

    def forward(self, images: Tensor) -> Tensor:
        return painted(images, self.logits(images))


def smoothed(images: Tensor) -> Tensor:
    """By the kernel [1, 2, 1] / 4, down and across.

    As products of matrices, that is far faster than pooling.
    """

    def matrix(size: int) -> Tensor:
        rows = torch.eye(size, device=images.device)
        return (torch.cat([rows[:1], rows[:-1]]) + 2 * rows + torch.cat([rows[1:], rows[-1:]])) / 4

    return matrix(images.shape[2]) @ images @ matrix(images.shape[3])


def painted(images: Tensor, logits: Tensor) -> Tensor:
    return images.lerp(logits[:, 1:].sigmoid(), logits[:, :1].sigmoid())


def saturation(logits: Tensor) -> Tensor:
    """A sigmoid that is driven further than this learns no more."""
    return (logits.abs() - 4).relu().square().mean()


def nearby(images: Tensor, draw_real: Callable[[int], Tensor], candidates: int) -> Tensor:
    """For each image, the nearest of its own few real ones."""
    reals = draw_real(max(candidates, 4 * len(images)))
    own = torch.rand(len(images), len(reals), device=images.device).argsort(1) < candidates
    return reals[
        torch.cdist(images.flatten(1), reals.flatten(1)).masked_fill(~own, torch.inf).argmin(1)
    ]


def ghosted(reals: Tensor, images: Tensor) -> Tensor:
    """Real images through which the inputs show, as they do through a mask that is half open."""
    return reals.lerp(images, 0.25 + 0.25 * torch.rand_like(images[:, :1, :1, :1]))


def jittered(images: Tensor, noise: float) -> Tensor:
    """Shifted by up to a pixel, with a little noise."""
    down, across = torch.randint(3, (2,)).tolist()
    height, width = images.shape[2:]
    shifted = pad(images, (1, 1, 1, 1), "replicate")[
        ..., down : down + height, across : across + width
    ]
    return shifted + noise * torch.randn_like(shifted)


class CounteRGAN(cfreg.Explainer):
    training: Training
    presets = {
        "check": {"warmup_steps": 10, "steps": 4},
        "smoke": {"warmup_steps": 100, "steps": 100},
        "paper": {"warmup_steps": 400, "steps": 1200},
    }

    @property
    def needs_gradients(self) -> bool:
        return not self.training.black_box

    def fit(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.training
        generator = Generator(task.shape, budget.width).to(task.device)
        discriminator = Encoder(task.shape, 1, budget.width).to(task.device)
        sources = task.train if budget.inputs == "all" else task.train.of_class(*task.sources)
        draw_real = self._real_images()
        self._warm_up(generator, sources, draw_real)
        train_generator = Optimizer(generator, rate=budget.rate, steps=budget.steps, momentum=0.5)
        train_discriminator = Optimizer(
            discriminator, rate=budget.discriminator_rate, steps=budget.steps, momentum=0.5
        )

        for step, (images, _) in enumerate(sources.batches(budget.steps, budget.batch)):
            logits = generator.logits(images)
            fakes = painted(images, logits)
            reals = nearby(images, draw_real, budget.candidates)
            unreal = torch.cat(
                [fakes, ghosted(reals, images)[: round(budget.ghosts * len(images))]]
            )
            train_discriminator.step(
                discriminator_loss(discriminator, reals, unreal, budget.slope_weight)
            )

            loss = (
                softplus(-discriminator(fakes)).mean()
                + budget.distance_weight * l1_loss(fakes, images)
                + 0.03 * saturation(logits)
            )
            # At first the class term is so steep that it would teach a pattern that only fools the
            # classifier.
            share = min(1.0, 2 * step / budget.steps - 0.5)
            if share > 0 and not budget.black_box:
                scores = task.classifier(jittered(fakes, budget.noise)) / budget.temperature
                loss = (
                    loss
                    - share * budget.class_weight * scores.log_softmax(1)[:, task.target].mean()
                )
            train_generator.step(loss)
        return generator.state_dict()

    def _real_images(self) -> Callable[[int], Tensor]:
        """A function that draws the discriminator's real images."""
        task = self.task
        if not self.training.black_box:
            return (
                task.train if self.training.real == "all" else task.train.of_class(task.target)
            ).sample
        # Drawing in proportion to p(target) has the expectation of weighting by it, with less
        # variance.
        batches = (task.train[start : start + 256] for start in range(0, len(task.train), 256))
        weights = (
            torch.cat([task.classifier.probabilities(batch) for batch in batches])[
                :, task.target
            ].cpu()
            + 1e-12
        )
        return lambda count: task.train[torch.multinomial(weights, count, replacement=True)]

    def _warm_up(
        self, generator: Generator, sources: cfreg.Images, draw_real: Callable[[int], Tensor]
    ) -> None:
        """From random weights, a short adversarial training collapses to one residual for all
        inputs.
        """
        optimizer = Optimizer(generator, rate=4e-3, steps=self.training.warmup_steps)
        for images, _ in sources.batches(self.training.warmup_steps, self.training.batch):
            nearest = nearby(images, draw_real, 4 * self.training.batch)
            logits = generator.logits(images)
            optimizer.step(mse_loss(painted(images, logits), nearest) + 0.001 * saturation(logits))

    @cached_property
    def generator(self) -> Generator:
        return frozen(Generator(self.task.shape, self.training.width), self.state)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        counterfactuals: Tensor = self.generator(images)
        return counterfactuals
