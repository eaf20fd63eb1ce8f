"""Intervention: describe a hidden layer by Boolean concepts, flip a few, and render the result."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss, softplus

import cfreg
from cfreg.nn import Decoder, Optimizer, frozen, lost_detail


class Training(cfreg.Settings):
    steps: PositiveInt = 1600
    """Training batches of 64."""
    depth: float = Field(0.4, ge=0, le=1)
    """Which hidden layer to explain: 0 is the first, 1 the last."""
    concepts: PositiveInt = 96
    """Boolean latents."""
    hidden: PositiveInt = 256
    """Hidden units of the concept VAE."""
    width: PositiveInt = 32
    """Channels of the generator's convolutions."""
    kl_weight: NonNegativeFloat = 0.01
    """Weight of the fair-coin prior on each concept."""


class Search(cfreg.Settings):
    flips: PositiveInt = 24
    """Most concepts to flip."""
    shortlist: PositiveInt = 4
    """Flips that are rendered at each step, chosen by their gradient."""
    confidence: float = Field(0.999, gt=0, lt=1)
    """Probability of the target at which to stop."""
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those over 32 pixels."""


def pooled(layer: Tensor, cells: int) -> Tensor:
    """Adaptive average pooling. Torch's own fails on Apple's GPU unless the sides divide by `cells`."""
    for axis in (2, 3):
        side = layer.shape[axis]
        windows = [(cell * side // cells, math.ceil((cell + 1) * side / cells)) for cell in range(cells)]
        layer = torch.stack([layer.narrow(axis, start, stop - start).mean(axis) for start, stop in windows], axis)
    return layer


class ConceptModel(nn.Module):
    """A Boolean VAE of a hidden layer, and a generator from that layer to the image."""

    mean: Tensor
    spread: Tensor

    def __init__(self, size: int, shape: Sequence[int], settings: Training) -> None:
        super().__init__()
        hidden, concepts = settings.hidden, settings.concepts
        self.encoder = nn.Sequential(nn.Linear(size, hidden), nn.SiLU(), nn.Linear(hidden, concepts))
        self.decoder = nn.Sequential(nn.Linear(concepts, hidden), nn.SiLU(), nn.Linear(hidden, size))
        self.generator = Decoder(size, shape, settings.width)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(()))

    def standardize(self, layer: Tensor) -> Tensor:
        return (layer - self.mean) / self.spread

    def render(self, signs: Tensor) -> Tensor:
        """The images of concepts given as -1 and 1."""
        return self.generator(self.decoder(signs)).sigmoid()


class Intervention(cfreg.Explainer):
    training: Training
    settings: Search
    needs_gradients = True
    presets = {
        "check": {"steps": 40, "flips": 3},
        "smoke": {"steps": 700, "confidence": 0.99},
        "paper": {"steps": 2500},
    }

    def _layer(self, images: Tensor) -> Tensor:
        layer = self.task.classifier.features(images, self.training.depth)
        if layer.ndim == 4 and max(layer.shape[2:]) > 8:
            layer = pooled(layer, 4)
        return layer.flatten(1)

    def fit(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.training
        sample = torch.cat([self._layer(images) for images, _ in task.train.batches(4, 64)])
        model = ConceptModel(sample.shape[1], task.shape, budget).to(task.device)
        model.mean, model.spread = sample.mean(0), sample.var(0).mean().sqrt() + 1e-8
        optimizer = Optimizer(model, rate=3e-3, steps=budget.steps)

        for images, _ in task.train.batches(budget.steps, 64):
            layer = model.standardize(self._layer(images))
            logits = model.encoder(layer)
            chance = logits.sigmoid()
            # Sampled bits going forward, the gradient of their probability going back.
            bits = chance.bernoulli().detach() + chance - chance.detach()
            rebuilt = model.decoder(2 * bits - 1)
            divergence = math.log(2) - softplus(logits) + chance * logits
            optimizer.step(
                mse_loss(rebuilt, layer)
                + budget.kl_weight * divergence.mean()
                + binary_cross_entropy_with_logits(model.generator(rebuilt.detach()), images)
            )
        return model.state_dict()

    @cached_property
    def model(self) -> ConceptModel:
        return frozen(ConceptModel(len(self.state["mean"]), self.task.shape, self.training), self.state)

    def _log_odds(self, signs: Tensor, detail: Tensor) -> Tensor:
        """Of the target, for the rendered image."""
        logits, target = self.task.classifier((self.model.render(signs) + detail).clamp(0, 1)), self.task.target
        return logits[:, target] - torch.cat([logits[:, :target], logits[:, target + 1 :]], 1).logsumexp(1)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        search, model = self.settings, self.model
        original = torch.where(model.encoder(model.standardize(self._layer(images))) > 0, 1.0, -1.0)
        detail = lost_detail(images, model.render(original), search.keep_detail)
        signs, rows = original.clone(), torch.arange(len(images), device=images.device)
        for done in range(min(search.flips, signs.shape[1])):
            current = signs[rows].requires_grad_()
            odds = self._log_odds(current, detail[rows])
            promise = -current.detach() * torch.autograd.grad(odds.sum(), current)[0]
            unfinished = odds.sigmoid() < search.confidence
            rows, promise = rows[unfinished], promise[unfinished]
            if not len(rows):
                break
            promise[signs[rows] != original[rows]] = -torch.inf
            shortlist = promise.topk(min(search.shortlist, signs.shape[1] - done)).indices
            trials = torch.stack(
                [signs[rows].scatter(1, bit, -original[rows].gather(1, bit)) for bit in shortlist.split(1, 1)]
            )
            winner = torch.stack([self._log_odds(trial, detail[rows]) for trial in trials]).argmax(0)
            signs[rows] = trials[winner, torch.arange(len(rows))]
        return (model.render(signs) + detail).clamp(0, 1)
