"""Intervention: describe a hidden layer by Boolean concepts, flip a few, and render the result."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss, softplus

import cfreg
from cfreg.nn import Decoder, Optimizer, frozen, log_odds, lost_detail, usual_log_odds

MOST_EXAMPLES, MOST_VALUES = 2048, 2**23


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
    flips: PositiveInt = 96
    """Most concepts to flip."""
    shortlist: PositiveInt = 4
    """Flips that are rendered at each step, chosen by their gradient."""
    reach: PositiveFloat = 0.5
    """Stop at this share of the log-odds that real images of the target get."""
    confidence: float | None = Field(None, gt=0, lt=1)
    """Stop at this probability of the target instead."""
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


def pooled(layer: Tensor, cells: int) -> Tensor:
    """Adaptive average pooling.

    Torch's own fails on Apple's GPU unless the sides divide by `cells`.
    """
    for axis in (2, 3):
        side = layer.shape[axis]
        windows = [
            (cell * side // cells, math.ceil((cell + 1) * side / cells)) for cell in range(cells)
        ]
        layer = torch.stack(
            [layer.narrow(axis, start, stop - start).mean(axis) for start, stop in windows], axis
        )
    return layer


class ConceptModel(nn.Module):
    """A Boolean VAE of a hidden layer, and a generator from that layer to the image."""

    mean: Tensor
    spread: Tensor

    def __init__(self, size: int, shape: Sequence[int], settings: Training) -> None:
        super().__init__()
        hidden, concepts = settings.hidden, settings.concepts
        self.encoder = nn.Sequential(
            nn.Linear(size, hidden), nn.SiLU(), nn.Linear(hidden, concepts)
        )
        self.decoder = nn.Sequential(
            nn.Linear(concepts, hidden), nn.SiLU(), nn.Linear(hidden, size)
        )
        self.generator = Decoder(size, shape, settings.width)
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("spread", torch.ones(()))

    def standardize(self, layer: Tensor) -> Tensor:
        return (layer - self.mean) / self.spread

    def signs(self, layer: Tensor) -> Tensor:
        """The likeliest concepts, as -1 and 1."""
        return torch.where(self.encoder(self.standardize(layer)) > 0, 1.0, -1.0)

    def render(self, signs: Tensor) -> Tensor:
        """The images of concepts given as -1 and 1."""
        return self.generator(self.decoder(signs)).sigmoid()


class Intervention(cfreg.Explainer):
    training: Training
    settings: Search
    needs_gradients = True
    presets = {
        "check": {"steps": 40, "flips": 3},
        "smoke": {"steps": 200},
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
        weights = {f"model.{name}": value for name, value in model.state_dict().items()}
        return weights | {"usual": usual_log_odds(task), "examples": self._examples(model)}

    def _examples(self, model: ConceptModel) -> Tensor:
        """The concepts of training images of the target."""
        targets = self.task.train.of_class(self.task.target)
        most = min(MOST_EXAMPLES, MOST_VALUES // math.prod(self.task.shape))
        return torch.cat(
            [
                model.signs(self._layer(targets[rows]))
                for rows in torch.randperm(len(targets))[:most].split(64)
            ]
        )

    @cached_property
    def model(self) -> ConceptModel:
        weights = {
            name.removeprefix("model."): value for name, value in self.state.items() if "." in name
        }
        return frozen(ConceptModel(len(weights["mean"]), self.task.shape, self.training), weights)

    @cached_property
    def goal(self) -> Tensor:
        """The log-odds at which to stop."""
        usual, confidence = self.state["usual"], self.settings.confidence
        return (
            self.settings.reach * usual
            if confidence is None
            else usual.new_tensor(confidence).logit()
        )

    @cached_property
    def examples(self) -> tuple[Tensor, Tensor]:
        """The concepts and renderings of the examples that reach the goal, or else of the best
        one.
        """
        signs = self.state["examples"]
        images = torch.cat([self.model.render(part) for part in signs.split(64)])
        odds = torch.cat([log_odds(self.task, part) for part in images.split(64)])
        convincing = odds >= self.goal.minimum(odds.max())
        return signs[convincing], images[convincing]

    def _nearest_examples(self, images: Tensor) -> Tensor:
        signs, rendered = self.examples
        return signs[torch.cdist(images.flatten(1), rendered.flatten(1), p=1).argmin(1)]

    def _log_odds(self, signs: Tensor, detail: Tensor) -> Tensor:
        """Of the target, for the rendered image."""
        return log_odds(self.task, (self.model.render(signs) + detail).clamp(0, 1))

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        search, model = self.settings, self.model
        original = model.signs(self._layer(images))
        # Most patterns of concepts belong to no real image, and render as blurs. So flips lead
        # toward one that does.
        example = self._nearest_examples(images)
        detail = lost_detail(images, model.render(original), search.keep_detail)
        signs, rows = original.clone(), torch.arange(len(images), device=images.device)
        for _ in range(search.flips):
            current = signs[rows].requires_grad_()
            odds = self._log_odds(current, detail[rows])
            promise = -current.detach() * torch.autograd.grad(odds.sum(), current)[0]
            allowed = signs[rows] != example[rows]
            unfinished = (odds < self.goal) & allowed.any(1)
            rows, promise = rows[unfinished], promise.where(allowed, -torch.inf)[unfinished]
            if not len(rows):
                break
            best, shortlist = promise.topk(min(search.shortlist, signs.shape[1]))
            shortlist = shortlist.where(best.isfinite(), shortlist[:, :1])  # few flips may be left
            trials = torch.stack(
                [
                    signs[rows].scatter(1, bit, -original[rows].gather(1, bit))
                    for bit in shortlist.split(1, 1)
                ]
            )
            winner = torch.stack([self._log_odds(trial, detail[rows]) for trial in trials]).argmax(
                0
            )
            signs[rows] = trials[winner, torch.arange(len(rows))]
        return (model.render(signs) + detail).clamp(0, 1)
