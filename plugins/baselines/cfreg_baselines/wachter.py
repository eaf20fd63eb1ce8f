from collections.abc import Sequence

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

import cfreg

MNIST_VALUES = 784


class Search(cfreg.Settings):
    steps: PositiveInt = 30
    """Proximal gradient steps."""
    rate: PositiveFloat = 0.5
    """Most that a pixel moves in the first step; it falls linearly to zero."""
    distance_weight: PositiveFloat = 0.001
    """λ, the weight of the L1 distance, for an image of 784 values; scaled to others."""


class Wachter(cfreg.Explainer):
    """Minimises class loss plus λ·L1 over the pixels, and returns the valid iterate with the lowest
    loss.
    """

    settings: Search
    needs_gradients = True
    presets = {"check": {"steps": 10}}

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        search, target = self.settings, self.task.target
        weight = search.distance_weight * MNIST_VALUES / images[0].numel()
        best, best_loss = (
            torch.full_like(images, torch.nan),
            images.new_full((len(images),), torch.inf),
        )
        pixels = images.clone()
        for step in range(search.steps):
            logits = self.task.classifier(pixels.requires_grad_())
            class_loss = -logits.log_softmax(1)[:, target]
            (gradient,) = torch.autograd.grad(class_loss.sum(), pixels)
            with torch.no_grad():
                loss = class_loss + weight * (pixels - images).abs().flatten(1).sum(1)
                better = (logits.argmax(1) == target) & (loss < best_loss)
                best[better], best_loss[better] = pixels[better], loss[better]
                steepest = gradient.abs().amax((1, 2, 3), keepdim=True).clamp_min(4 * weight)
                length = search.rate * (1 - step / search.steps) / steepest
                change = pixels - length * gradient - images
                # Shrinking handles the L1 term exactly: pixels that do not help keep their value.
                pixels = (images + change.sign() * (change.abs() - length * weight).relu()).clamp(
                    0, 1
                )
        return best
