"""DiME: noise the image part of the way, then denoise it under the classifier's guidance."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

import cfreg
from cfreg.nn import randn

TIMES = 1000
# The share of the image's variance left at each time of DDPM's linear schedule; time 0 is the
# image.
SIGNAL = torch.cat([torch.ones(1), (1 - torch.linspace(1e-4, 0.02, TIMES)).cumprod(0)])
MNIST_VALUES = 784


class Pretraining(cfreg.Settings):
    """What is left unset is the shared prior's own."""

    prior: str = "diffusion-prior"
    """The plugin that offers the generative model."""
    width: PositiveInt | None = None
    """Gives this row a prior of its own, with this `diffusion-prior.width`."""
    train_steps: PositiveInt | None = None
    """Gives this row a prior of its own, with this `diffusion-prior.steps`."""
    max_start: float | None = Field(None, gt=0, le=1)
    """Gives this row a prior of its own, which trains on this share of the schedule."""


class Search(cfreg.Settings):
    start: float = Field(0.48, gt=0, le=1)
    """Share of the schedule to which the image is noised."""
    steps: PositiveInt = 20
    """Denoising steps in one try."""
    class_weights: tuple[PositiveFloat, ...] = Field((60.0, 150.0, 400.0), min_length=1)
    """Values of λ, tried in turn until the result is valid."""
    temperature: PositiveFloat = 4.0
    """Divides the logits in the class loss, so that guidance does not fade as soon as the class
    flips.
    """
    distance_weight: NonNegativeFloat = 1.0
    """Weight of the L1 distance, for an image of 784 values."""
    perceptual_weight: NonNegativeFloat = 1.0
    """Weight of the relative squared distance between the classifier's early features."""
    rerun_chain: bool = False
    """Get each step's clean image as the authors do, by running the rest of the chain unguided. It
    is far slower.
    """


def deviation_at(time: int) -> float:
    """Of the noise at a time of the schedule, in pixel values."""
    return float((1 / SIGNAL[time] - 1).sqrt() / 2)


def _step_back(noisy: Tensor, clean: Tensor, time: int, earlier: int) -> tuple[Tensor, float]:
    """The mean and the variance of the image at an earlier time, given the clean one."""
    signal, earlier_signal = float(SIGNAL[time]), float(SIGNAL[earlier])
    beta = 1 - signal / earlier_signal
    mean = (
        earlier_signal**0.5 * beta * clean + (1 - beta) ** 0.5 * (1 - earlier_signal) * noisy
    ) / (1 - signal)
    return mean, beta * (1 - earlier_signal) / (1 - signal)


class DiME(cfreg.Explainer):
    pretraining: Pretraining
    settings: Search
    needs_gradients = True
    presets = {"check": {"steps": 4}, "smoke": {"steps": 15}}

    @property
    def uses(self) -> Mapping[str, tuple[str, Mapping[str, Any]]]:
        own = self.pretraining
        most_noise = own.max_start and deviation_at(math.ceil(own.max_start * TIMES))
        return {
            "denoiser": (
                own.prior,
                {"width": own.width, "steps": own.train_steps, "most_noise": most_noise},
            )
        }

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        results, rows = images.clone(), torch.arange(len(images), device=images.device)
        for class_weight in self.settings.class_weights:
            results[rows] = self._sample(
                images[rows], [seeds[row] for row in rows.tolist()], class_weight
            )
            rows = rows[self.task.classifier(results[rows]).argmax(1) != self.task.target]
            if not len(rows):
                break
        return results

    def _sample(self, images: Tensor, seeds: Sequence[int], class_weight: float) -> Tensor:
        search = self.settings
        spaced = torch.linspace(max(1, search.start * TIMES), 0, search.steps + 1).round().long()
        times = spaced.unique_consecutive().tolist()
        features = self.task.classifier.features(images, 0)
        signal = float(SIGNAL[times[0]])
        noisy: Tensor = signal**0.5 * (2 * images - 1) + (1 - signal) ** 0.5 * randn(seeds, images)

        for place, (time, earlier) in enumerate(pairwise(times)):
            clean = self._clean(noisy.requires_grad_(), time)
            mean, variance = _step_back(noisy.detach(), clean.detach(), time, earlier)
            if search.rerun_chain:
                # The chain's end stands in for the image itself, whose share of `noisy` is the root
                # of the signal.
                clean = (
                    self._unguided(noisy.detach(), times[place:], seeds)
                    + (noisy - noisy.detach()) / SIGNAL[time] ** 0.5
                )
            (gradient,) = torch.autograd.grad(
                self._loss((clean + 1) / 2, images, features, class_weight), noisy
            )
            # Guidance may not outweigh the step's own noise, or it throws the row out of what the
            # denoiser knows.
            guidance = (variance * gradient).renorm(2, 0, (variance * images[0].numel()) ** 0.5)
            noisy = mean - guidance + variance**0.5 * randn(seeds, images, stream=time)
        return ((noisy + 1) / 2).clamp(0, 1)

    def _clean(self, noisy: Tensor, time: int) -> Tensor:
        """The denoiser's estimate in one step, in [-1, 1]."""
        in_pixels = (noisy / float(SIGNAL[time]) ** 0.5 + 1) / 2
        estimate: Tensor = self.used["denoiser"].denoise(in_pixels, deviation_at(time))
        return 2 * estimate.clamp(0, 1) - 1

    def _unguided(self, noisy: Tensor, times: Sequence[int], seeds: Sequence[int]) -> Tensor:
        for time, earlier in pairwise(times):
            mean, variance = _step_back(noisy, self._clean(noisy, time), time, earlier)
            noisy = mean + variance**0.5 * randn(seeds, noisy, stream=TIMES * times[0] + time)
        return noisy

    def _loss(
        self, estimates: Tensor, images: Tensor, features: Tensor, class_weight: float
    ) -> Tensor:
        """Summed over rows, so that a row's gradient is its own."""
        classifier, search = self.task.classifier, self.settings
        class_loss = -(classifier(estimates) / search.temperature).log_softmax(1)[
            :, self.task.target
        ]
        distance = (estimates - images).abs().flatten(1).mean(1) * MNIST_VALUES
        moved = (classifier.features(estimates, 0) - features).square().flatten(1).mean(1)
        perceptual = moved / features.square().flatten(1).mean(1).add(1e-8)
        return (
            class_weight * class_loss
            + search.distance_weight * distance
            + search.perceptual_weight * perceptual
        ).sum()
