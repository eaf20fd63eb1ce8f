"""REVISE: minimise class loss plus L1 distance over the latent code of a VAE."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, normalize

import cfreg
from cfreg.nn import lost_detail, mixed_precision

MNIST_VALUES = 784
MEAN_DECAY, SQUARE_DECAY = 0.7, 0.9


class Pretraining(cfreg.Settings):
    """What is left unset is the shared prior's own."""

    prior: str = "vae-prior"
    """The plugin that offers the generative model."""
    latent: PositiveInt | None = None
    """Gives this row a prior of its own, with this `vae-prior.latent`."""
    width: PositiveInt | None = None
    """Gives this row a prior of its own, with this `vae-prior.width`."""
    vae_steps: PositiveInt | None = None
    """Gives this row a prior of its own, with this `vae-prior.steps`."""
    max_epochs: PositiveInt | None = None
    """Gives this row a prior of its own, with this `vae-prior.max_epochs`."""
    kl_weight: PositiveFloat | None = None
    """Gives this row a prior of its own, with this `vae-prior.kl_weight`."""


class Search(cfreg.Settings):
    steps: PositiveInt = 40
    """Adam steps in a round."""
    rounds: PositiveInt = 4
    """Most rounds. A row gets another, with a quarter of the λ, only while it has no valid
    iterate.
    """
    rate: PositiveFloat = 0.3
    """Adam's learning rate at the start of a round; it falls linearly to zero."""
    distance_weight: NonNegativeFloat = 0.003
    """λ, the weight of the L1 distance, for an image of 784 values; scaled to others."""
    temperature: PositiveFloat = 2.5
    """Divides the logits in the class loss, so that the search goes on past the classifier's
    boundary.
    """
    class_loss: Literal["cross-entropy", "study"] = "cross-entropy"
    """`study` is the study's: a binary cross-entropy on each log-softmax output, averaged over the
    classes.
    """
    radius: PositiveFloat = 1.0
    """Bound on the code's norm, in units of a training image's. Far beyond that the VAE draws
    nothing real.
    """
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


def _adam_move(gradient: Tensor, mean: Tensor, square: Tensor, step: int) -> Tensor:
    """Updates the two running means in place.

    Torch's own optimizer would first import its compiler, for seconds.
    """
    mean.lerp_(gradient, 1 - MEAN_DECAY)
    square.lerp_(gradient.square(), 1 - SQUARE_DECAY)
    return mean / (1 - MEAN_DECAY**step) / ((square / (1 - SQUARE_DECAY**step)).sqrt() + 1e-8)


class Revise(cfreg.Explainer):
    pretraining: Pretraining
    settings: Search
    needs_gradients = True
    presets = {"check": {"steps": 10}, "smoke": {"steps": 30}}

    @property
    def uses(self) -> Mapping[str, tuple[str, Mapping[str, Any]]]:
        own = self.pretraining.model_dump()
        return {"vae": (own.pop("prior"), {"steps": own.pop("vae_steps"), **own})}

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        results, rows = (
            torch.full_like(images, torch.nan),
            torch.arange(len(images), device=images.device),
        )
        for done in range(self.settings.rounds):
            results[rows] = self._search(images[rows], self.settings.distance_weight / 4**done)
            rows = rows[results[rows, 0, 0, 0].isnan()]
            if not len(rows):
                break
        return results

    def class_loss(self, logits: Tensor) -> Tensor:
        log_probabilities = (logits / self.settings.temperature).log_softmax(1)
        if self.settings.class_loss == "cross-entropy":
            return -log_probabilities[:, self.task.target]
        wanted = torch.zeros_like(logits)
        wanted[:, self.task.target] = 1
        return binary_cross_entropy_with_logits(log_probabilities, wanted, reduction="none").mean(1)

    def _search(self, images: Tensor, distance_weight: float) -> Tensor:
        """Each row's valid iterate with the lowest loss, or NaN."""
        search, target, vae = self.settings, self.task.target, self.used["vae"]
        best, best_loss = (
            torch.full_like(images, torch.nan),
            images.new_full((len(images),), torch.inf),
        )
        codes = vae.encode(images).clone().requires_grad_()
        with mixed_precision(images.device):
            detail = lost_detail(images, vae.decode(codes), search.keep_detail)
        mean, square = torch.zeros_like(codes), torch.zeros_like(codes)
        for step in range(search.steps):
            with mixed_precision(images.device):
                candidates = (vae.decode(codes) + detail).clamp(0, 1)
                logits = self.task.classifier(candidates).float()
            distance = (candidates - images).abs().flatten(1).mean(1) * MNIST_VALUES
            loss = distance_weight * distance + self.class_loss(logits)
            (gradient,) = torch.autograd.grad(loss.sum(), codes)
            with torch.no_grad():
                better = (logits.argmax(1) == target) & (loss < best_loss)
                best[better], best_loss[better] = candidates[better], loss[better]
                # Unit gradients: else the steep first steps, far from the target, would stall Adam
                # for long.
                move = _adam_move(normalize(gradient, eps=1e-30), mean, square, step + 1)
                codes -= search.rate * (1 - step / search.steps) * move
                codes.renorm_(2, 0, search.radius * vae.typical_norm)
        # Near the boundary, float32 may decide otherwise than the search did.
        best[self.task.classifier.probabilities(best.nan_to_num()).argmax(1) != target] = torch.nan
        return best
