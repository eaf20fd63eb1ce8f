"""DISCOVER: traverse the few disentangled latents that drive the classifier's score."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import (
    binary_cross_entropy_with_logits,
    cross_entropy,
    mse_loss,
    normalize,
    one_hot,
    softplus,
)

import cfreg
from cfreg.nn import Decoder, Encoder, Optimizer, frozen, log_odds, lost_detail, usual_log_odds

MOST_EXAMPLES = 2048


class Training(cfreg.Settings):
    steps: PositiveInt = 1100
    """Training batches."""
    batch: PositiveInt = 64
    """Images in a batch."""
    latent: PositiveInt = 24
    """Size of the code."""
    driving: PositiveInt = 3
    """How many latents the head reads to predict the classifier's scores."""
    shift: PositiveFloat = 3.0
    """Largest shift of the one latent that is to be named, in standard deviations."""
    width: PositiveInt = 32
    """Channels of the networks' convolutions."""
    feature_weight: NonNegativeFloat = 0.05
    """Weight of reconstruction in the classifier's feature space."""
    adversarial_weight: NonNegativeFloat = 0.005
    """Weight of matching the codes to a normal prior."""
    whitening_weight: NonNegativeFloat = 0.3
    """Weight of bringing the codes' covariance to the identity."""
    disentangling_weight: NonNegativeFloat = 0.005
    """Weight of naming the one latent that was shifted."""
    head_weight: NonNegativeFloat = 0.1
    """Weight of predicting the classifier's scores."""


class Search(cfreg.Settings):
    moved: PositiveInt = 8
    """How many latents move: those most correlated with the target's score over the training
    images.
    """
    neighbours: PositiveInt = 8
    """They move toward their mean in this many training images of the target, the nearest by
    code.
    """
    stride: PositiveFloat = 0.25
    """Length of a step, in standard deviations of the code."""
    strides: PositiveInt = 48
    """Most steps."""
    reach: PositiveFloat = 0.5
    """Stop at this share of the log-odds that real images of the target get."""
    confidence: float | None = Field(None, gt=0, lt=1)
    """Stop at this probability of the target instead."""
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


class Autoencoder(nn.Module):
    correlations: Tensor
    """Of each latent with the target's log-odds."""

    def __init__(self, task: cfreg.Task, settings: Training) -> None:
        super().__init__()
        self.encoder = Encoder(task.shape, settings.latent, settings.width)
        self.decoder = Decoder(settings.latent, task.shape, settings.width)
        self.head = nn.Linear(min(settings.driving, settings.latent), 1)
        self.register_buffer("correlations", torch.zeros(settings.latent))

    def log_odds(self, codes: Tensor) -> Tensor:
        """Of the target, as the driving latents predict them."""
        logits: Tensor = self.head(codes[:, : self.head.in_features])
        return logits[:, 0]


def whitening_loss(codes: Tensor) -> Tensor:
    """Zero for codes with mean 0 and identity covariance."""
    moments = codes.T @ codes / len(codes)
    return (
        mse_loss(moments, torch.eye(len(moments), device=codes.device))
        + codes.mean(0).square().mean() / 4
    )


class Discover(cfreg.Explainer):
    training: Training
    settings: Search
    needs_gradients = True
    presets = {
        "check": {"steps": 25, "strides": 8},
        "smoke": {"steps": 150},
        "paper": {"steps": 1500},
    }

    def fit(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.training
        model = Autoencoder(task, budget).to(task.device)
        namer = Encoder(task.shape, budget.latent, budget.width // 2 + 1).to(task.device)
        critic = nn.Sequential(
            nn.Linear(budget.latent, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1)
        ).to(task.device)
        train_model = Optimizer(model, namer, rate=3e-3, steps=budget.steps)
        train_critic = Optimizer(critic, rate=1e-3, steps=budget.steps, momentum=0.5)

        for images in self._balanced_batches(budget.steps):
            codes = model.encoder(images)
            chance = task.classifier.probabilities(images)[:, task.target]
            prior = torch.randn_like(codes)
            train_critic.step(
                softplus(-critic(prior)).mean() + softplus(critic(codes.detach())).mean()
            )

            logits = model.decoder(codes + 0.2 * prior)
            # The costlier terms see a part of the batch.
            some = slice(len(images) // 4 + 1)
            rebuilt = logits[some].sigmoid()
            features = task.classifier.features(images[some], 0.5)
            feature_error = mse_loss(task.classifier.features(rebuilt, 0.5), features)
            train_model.step(
                binary_cross_entropy_with_logits(logits, images)
                + budget.feature_weight * feature_error / features.var().add(1e-8)
                + budget.adversarial_weight * softplus(-critic(codes)).mean()
                + budget.whitening_weight * whitening_loss(codes)
                + budget.disentangling_weight
                * self._naming_loss(model, namer, (codes + 0.2 * prior)[some], rebuilt)
                + budget.head_weight
                * binary_cross_entropy_with_logits(model.log_odds(codes), chance)
            )
        sample = [
            (model.encoder(images).detach(), log_odds(task, images))
            for images in self._balanced_batches(16)
        ]
        columns = torch.cat([torch.column_stack([odds, codes]) for codes, odds in sample])
        model.correlations = torch.corrcoef(columns.T)[0, 1:].nan_to_num()
        weights = {f"model.{name}": value for name, value in model.state_dict().items()}
        return weights | {"usual": usual_log_odds(task), "examples": self._examples(model)}

    def _examples(self, model: Autoencoder) -> Tensor:
        """The codes of training images of the target."""
        targets = self.task.train.of_class(self.task.target)
        parts = torch.randperm(len(targets))[:MOST_EXAMPLES].split(64)
        return torch.cat([model.encoder(targets[rows]).detach() for rows in parts])

    def _balanced_batches(self, steps: int) -> Iterator[Tensor]:
        """Half of the target and half of the sources, since the method explains a binary score."""
        train, half = self.task.train, self.training.batch // 2 + 1
        targets = train.of_class(self.task.target)
        for sources, _ in train.of_class(*self.task.sources).batches(steps, half):
            yield torch.stack([sources, targets.sample(len(sources))], 1).flatten(0, 1)

    def _naming_loss(
        self, model: Autoencoder, namer: Encoder, codes: Tensor, rebuilt: Tensor
    ) -> Tensor:
        """Shift one latent of each code; `namer` must tell which from the change in the image."""
        which = torch.randint(codes.shape[1], (len(codes),), device=codes.device)
        shift = (
            one_hot(which, codes.shape[1]) * self.training.shift * (2 * torch.rand_like(codes) - 1)
        )
        change = model.decoder(codes + shift).sigmoid() - rebuilt
        return cross_entropy(namer(change.abs()), which)

    @cached_property
    def model(self) -> Autoencoder:
        weights = {
            name.removeprefix("model."): value for name, value in self.state.items() if "." in name
        }
        return frozen(Autoencoder(self.task, self.training), weights)

    @cached_property
    def goal(self) -> Tensor:
        """The log-odds at which to stop."""
        usual, confidence = self.state["usual"], self.settings.confidence
        return (
            self.settings.reach * usual
            if confidence is None
            else usual.new_tensor(confidence).logit()
        )

    def directions(self, codes: Tensor) -> Tensor:
        """A unit step for each code, in the few latents that follow the target's score most
        closely.

        One direction for all images would lead most of them to codes that no real image has, which
        decode to blurs.
        """
        correlations, examples = self.model.correlations, self.state["examples"]
        distances = (codes[:, None] - examples).square().sum(2)
        nearest = distances.topk(
            min(self.settings.neighbours, len(examples)), largest=False
        ).indices
        strongest = correlations.abs().topk(min(self.settings.moved, len(correlations))).indices
        moves = torch.zeros_like(correlations).index_fill(0, strongest, 1)
        return normalize(moves * (examples[nearest].mean(1) - codes))

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        codes = self.model.encoder(images)
        detail = lost_detail(images, self.model.decoder(codes).sigmoid(), self.settings.keep_detail)
        best, best_score = images.clone(), images.new_full((len(images),), -torch.inf)
        rows, directions = torch.arange(len(images), device=images.device), self.directions(codes)
        for _ in range(self.settings.strides):
            codes = codes + self.settings.stride * directions[rows]
            candidates = (self.model.decoder(codes).sigmoid() + detail[rows]).clamp(0, 1)
            score = log_odds(self.task, candidates)
            better = score > best_score[rows]
            best[rows[better]], best_score[rows[better]] = candidates[better], score[better]
            unfinished = score < self.goal
            rows, codes = rows[unfinished], codes[unfinished]
            if not len(rows):
                break
        return best
