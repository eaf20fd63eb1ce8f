"""ACE: attack the classifier through a denoiser, then inpaint only where the attack changed the
image.
"""

from collections.abc import Mapping, Sequence

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import max_pool2d

import cfreg
from cfreg.nn import randn, usual_log_odds

MNIST_VALUES = 784
INPAINTING_STREAM = 5000
TEMPERED_LOG_ODDS = 4.0
"""What real images of the target get after the default temperature. The class loss is nearly flat
from there on.
"""


class Search(cfreg.Settings):
    prior: str = "diffusion-prior"
    """The plugin that offers the denoiser; `hub-prior` takes a pretrained one."""
    noise: PositiveFloat = 1.2
    """Deviation of the filter's noise, in units of the deviation of a typical training image's
    pixels.
    """
    filter_steps: PositiveInt = 2
    """Denoising steps in the filter."""
    attack_steps: PositiveInt = 16
    """Steps of the attack."""
    stride: PositiveFloat = 0.25
    """How far a pixel moves in a step of the attack, in the same units as `noise`."""
    temperature: PositiveFloat | None = None
    """Divides the logits in the class loss. By default the attack goes on until it gets a real
    target's log-odds.
    """
    distance_weight: NonNegativeFloat = 0.002
    """Weight of the L1 distance, for an image of 784 values; scaled to others."""
    threshold: float = Field(0.3, ge=0, le=1)
    """The mask holds the pixels whose widened change reaches this share of the largest."""
    inpainting_steps: PositiveInt = 8
    """Denoising steps of the inpainting."""


class ACE(cfreg.Explainer):
    settings: Search
    needs_gradients = True
    presets = {"check": {"attack_steps": 2, "inpainting_steps": 2}}

    @property
    def uses(self) -> Mapping[str, str]:
        return {"denoiser": self.settings.prior}

    def fit(self) -> Mapping[str, Tensor]:
        return {
            "spread": self.task.train.sample(64).std((2, 3)).mean(),
            "usual": usual_log_odds(self.task),
        }

    def _denoised(
        self,
        images: Tensor,
        seeds: Sequence[int],
        stream: int,
        steps: int,
        keep: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """Noise the images and denoise them again.

        `keep` holds a mask, and the pixels to put back outside it.
        """
        start, clean = self.settings.noise * float(self.state["spread"]), images
        for step in range(steps):
            deviation = start * (1 - step / steps)
            if keep and step:
                clean = torch.where(keep[0], clean, keep[1])
            noisy = clean + deviation * randn(seeds, images, stream + step)
            clean = self.used["denoiser"].denoise(noisy, deviation)
        return clean

    def attack(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        search, attacked = self.settings, images.clone()
        temperature = search.temperature or self.state["usual"] / TEMPERED_LOG_ODDS
        for step in range(search.attack_steps):
            filtered = self._denoised(
                attacked.requires_grad_(), seeds, step * search.filter_steps, search.filter_steps
            )
            scores = self.task.classifier(filtered) / temperature
            distance = (attacked - images).abs().flatten(1).mean(1) * MNIST_VALUES
            loss = search.distance_weight * distance - scores.log_softmax(1)[:, self.task.target]
            (gradient,) = torch.autograd.grad(loss.sum(), attacked)
            attacked = (
                attacked.detach() - search.stride * self.state["spread"] * gradient.sign()
            ).clamp(0, 1)
        return attacked

    def mask(self, images: Tensor, attacked: Tensor) -> Tensor:
        change = (attacked - images).abs().sum(1, keepdim=True)
        reach = max(1, round(7 * max(images.shape[2:]) / 256))
        widened = max_pool2d(change, 2 * reach + 1, 1, reach)
        return widened >= self.settings.threshold * change.amax((1, 2, 3), keepdim=True)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        attacked = self.attack(images, seeds)
        mask = self.mask(images, attacked)
        start = torch.where(mask, attacked, images)
        inpainted = self._denoised(
            start, seeds, INPAINTING_STREAM, self.settings.inpainting_steps, (mask, images)
        )
        return torch.where(mask, inpainted.clamp(0, 1), images)
