"""Retouch: repaint the image toward the target by guided diffusion, then keep only the part that
matters.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import avg_pool2d, normalize, pad

import cfreg
from cfreg.nn import randn

LAST_NOISE = 0.03
LEAST_MARGIN = 1.0
PATH_POINTS = (0.125, 0.375, 0.625, 0.875)
"""Shares of the change at which the classifier's gradient is taken for the mask."""
THRESHOLDS = (0.01, 0.02, 0.03, 0.05, 0.08, 0.12, 0.18, 0.27, 0.4)
"""Shares of the greatest importance, each of which gives a smaller mask to try."""
FAINT = 0.03
"""Pixels under this share go even if they add margin, so that one decisive region is shown by
itself.
"""


class Search(cfreg.Settings):
    prior: str = "diffusion-prior"
    """The plugin that offers the denoiser; `hub-prior` takes a pretrained one."""
    starts: tuple[PositiveFloat, ...] = ()
    """Deviations of the first noise, tried in turn. By default 0.3, 0.6 and 1.2; for small grey
    images 0.75 and 1.2.
    """
    steps: PositiveInt = 12
    """Falling noise levels in one try."""
    margin: PositiveFloat = 6.0
    """The lead of the target's logit at which guidance has half faded. A try that reaches half of
    it is enough.
    """
    guidance: NonNegativeFloat = 0.4
    """Length of a step along the classifier's gradient, relative to the noise."""
    emphasis: NonNegativeFloat = 2.0
    """Weight of the difference between denoising as the target and as the input's class."""
    share: float = Field(0.95, gt=0, le=1)
    """The mask is the smallest that keeps this share of what the whole repainting gains in
    margin.
    """


def _smoothed(maps: Tensor) -> Tensor:
    """Over about a twelfth of the image's side."""
    reach = max(1, round(max(maps.shape[2:]) / 64))
    for _ in range(2):
        maps = avg_pool2d(pad(maps, [reach] * 4, "replicate"), 2 * reach + 1, 1)
    return maps


class Retouch(cfreg.Explainer):
    settings: Search
    needs_gradients = True
    presets = {"check": {"steps": 3}, "smoke": {"steps": 8}}

    @property
    def uses(self) -> Mapping[str, str]:
        return {"denoiser": self.settings.prior}

    @property
    def starts(self) -> Sequence[float]:
        """A photograph changes class by its texture, but a digit only by its shape, which takes
        more noise.
        """
        channels, *sides = self.task.shape
        return self.settings.starts or (
            (0.3, 0.6, 1.2) if channels > 1 or max(sides) > 32 else (0.75, 1.2)
        )

    def _margin(self, images: Tensor) -> Tensor:
        """How far the target's logit leads all others."""
        logits, target = self.task.classifier(images), self.task.target
        return logits[:, target] - torch.cat([logits[:, :target], logits[:, target + 1 :]], 1).amax(
            1
        )

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        results, best = images.clone(), self._margin(images)
        for start in self.starts:
            rows = (best < self.settings.margin / 2).nonzero()[:, 0]
            if not len(rows):
                break
            repainted = self._repaint(images[rows], [seeds[row] for row in rows.tolist()], start)
            margins = self._margin(repainted)
            better = margins > best[rows]
            results[rows[better]], best[rows[better]] = repainted[better], margins[better]
        return self._masked(images, results)

    def _repaint(self, images: Tensor, seeds: Sequence[int], start: float) -> Tensor:
        """Denoises the input and the repainting side by side, with the same noise."""
        search, prior = self.settings, self.used["denoiser"]
        own = self.task.classifier.probabilities(images).argmax(1)
        deviations = [
            start * (LAST_NOISE / start) ** (step / search.steps)
            for step in range(search.steps + 1)
        ]
        painting = images
        for step, (deviation, following) in enumerate(pairwise(deviations)):
            noise = deviation * randn(seeds, images, step)
            noisy = (painting + noise).requires_grad_()
            estimate = prior.denoise(noisy, deviation, torch.full_like(own, self.task.target))
            margin = self._margin(estimate.clamp(0, 1))
            (gradient,) = torch.autograd.grad(margin.sum(), noisy)
            with torch.no_grad():
                length = (
                    search.guidance
                    * deviation
                    * images[0].numel() ** 0.5
                    * (search.margin - margin).sigmoid()
                )
                aim = estimate + (length[:, None] * normalize(gradient.flatten(1))).view(
                    images.shape
                )
                if prior.knows_classes:
                    aim += search.emphasis * (estimate - prior.denoise(noisy, deviation, own))
                # What the denoiser cannot see of the input goes back in, which keeps the image
                # sharp. Only its brightness does, for its colour is that of the small marks that
                # are to go.
                aim += (images - prior.denoise(images + noise, deviation, own)).mean(
                    1, keepdim=True
                )
                painting = painting.lerp(aim, 1 - (following / deviation) ** 2).clamp(0, 1)
        return painting

    def _importance(self, images: Tensor, change: Tensor) -> Tensor:
        """For each pixel, from 0 to 1: how much it changed, times how much the classifier heeds it
        on the way.
        """
        heed = torch.zeros_like(images[:, :1])
        for share in PATH_POINTS:
            point = (images + share * change).requires_grad_()
            heed += (
                torch.autograd.grad(self._margin(point).sum(), point)[0].abs().sum(1, keepdim=True)
            )
        importance = _smoothed(_smoothed(heed) * change.square().sum(1, keepdim=True))
        return importance / importance.amax((1, 2, 3), keepdim=True).clamp_min(1e-30)

    def _masked(self, images: Tensor, repainted: Tensor) -> Tensor:
        """Outside the mask, every pixel is the input's own."""
        change, results = repainted - images, repainted.clone()
        importance, before, after = (
            self._importance(images, change),
            self._margin(images),
            self._margin(repainted),
        )
        needed = torch.maximum(before.lerp(after, self.settings.share), after / 2)
        for threshold in THRESHOLDS:
            candidates = images + change * (2 * importance / threshold - 1).clamp(0, 1)
            enough = self._margin(candidates) >= (
                needed if threshold > FAINT else needed.clamp_max(LEAST_MARGIN)
            )
            results[enough] = candidates[enough]
        return results
