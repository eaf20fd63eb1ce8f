"""LDCE: denoise the image's code under the classifier's guidance, but only where the prior agrees
with it.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cosine_similarity, normalize, pad

import cfreg
from cfreg.nn import lost_detail, randn


class Search(cfreg.Settings):
    prior: str = "latent-diffusion-prior"
    """The plugin that offers the denoiser of codes."""
    start: float = Field(1.6, gt=0, le=5)
    """Deviation of the noise that is added to the code."""
    steps: PositiveInt = 30
    """Deterministic denoising steps."""
    class_weight: PositiveFloat = 4.0
    """λ_c, the weight of the classifier's gradient."""
    margin: PositiveFloat = 6.0
    """The log-odds of the target at which that weight has half faded."""
    distance_weight: NonNegativeFloat = 1.2
    """λ_d, the weight of the L1 distance's."""
    angle: float = Field(45.0, gt=0, le=180)
    """Degrees beyond which the classifier and the prior disagree; 180 turns the consensus off."""
    group: PositiveInt = 2
    """Values of the code that are compared together, as the channels of one position are in a
    larger model.
    """
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


def consensus(gradient: Tensor, reference: Tensor, angle: float, group: int) -> Tensor:
    """The gradient, with zeros in each group of values that points too far away from the
    reference's.
    """
    size = gradient.shape[1]
    ours, theirs = (
        pad(values, (0, -size % group)).unflatten(1, (-1, group))
        for values in (gradient, reference)
    )
    agree = (
        cosine_similarity(ours, theirs, dim=2, eps=1e-30) >= math.cos(math.radians(angle)) - 1e-6
    )
    return torch.where(agree[..., None], ours, 0).flatten(1)[:, :size]


class LDCE(cfreg.Explainer):
    settings: Search
    needs_gradients = True
    presets = {"check": {"steps": 3}, "smoke": {"steps": 15}}

    @property
    def uses(self) -> Mapping[str, str]:
        return {"prior": self.settings.prior}

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        search, prior, target = self.settings, self.used["prior"], self.task.target
        codes = prior.encode(images)
        detail = lost_detail(images, prior.decode(codes), search.keep_detail)
        noisy = codes + search.start * randn(seeds, codes)
        for deviation, following in pairwise(
            torch.linspace(search.start, 0, search.steps + 1).tolist()
        ):
            noise = prior.predict_noise(noisy.requires_grad_(), deviation)
            estimate = (prior.decode(noisy - deviation * noise) + detail).clamp(0, 1)
            logits = self.task.classifier(estimate)
            odds = logits[:, target] - torch.cat(
                [logits[:, :target], logits[:, target + 1 :]], 1
            ).logsumexp(1)
            (toward,) = torch.autograd.grad(-odds.sum(), noisy, retain_graph=True)
            (back,) = torch.autograd.grad((estimate - images).abs().sum(), noisy)
            with torch.no_grad():
                reference = prior.predict_noise(noisy, deviation, target) - noise
                agreed = consensus(
                    normalize(toward, eps=1e-30), reference, search.angle, search.group
                )
                class_weight = search.class_weight * (search.margin - odds[:, None]).sigmoid()
                guidance = class_weight * normalize(agreed) + search.distance_weight * normalize(
                    back
                )
                guided = noise + 3 * reference.norm(dim=1, keepdim=True) * guidance
                noisy = noisy + (following - deviation) * guided
        counterfactuals: Tensor = prior.decode(noisy) + detail
        return counterfactuals.clamp(0, 1)
