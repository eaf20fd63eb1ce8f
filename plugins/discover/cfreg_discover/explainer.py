"""DISCOVER: traverse the few disentangled latents that drive the classifier's score."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, mse_loss, one_hot, softplus

import cfreg
from cfreg.nn import Decoder, Encoder, Optimizer, frozen, lost_detail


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
    moved: PositiveInt = 3
    """How many latents move: those most correlated with the target's score over the training images."""
    stride: PositiveFloat = 0.25
    """Length of a step, in standard deviations of the code."""
    strides: PositiveInt = 48
    """Most steps."""
    confidence: float = Field(0.999, gt=0, lt=1)
    """Probability of the target at which to stop."""
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those over 32 pixels."""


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
    return mse_loss(moments, torch.eye(len(moments), device=codes.device)) + codes.mean(0).square().mean() / 4


class Discover(cfreg.Explainer):
    training: Training
    settings: Search
    needs_gradients = True
    presets = {"check": {"steps": 25, "strides": 8}, "smoke": {"steps": 500}, "paper": {"steps": 1500}}

    def fit(self) -> Mapping[str, Tensor]:
        task, budget = self.task, self.training
        model = Autoencoder(task, budget).to(task.device)
        namer = Encoder(task.shape, budget.latent, budget.width // 2 + 1).to(task.device)
        critic = nn.Sequential(nn.Linear(budget.latent, 64), nn.LeakyReLU(0.2), nn.Linear(64, 1)).to(task.device)
        train_model = Optimizer(model, namer, rate=3e-3, steps=budget.steps)
        train_critic = Optimizer(critic, rate=1e-3, steps=budget.steps, momentum=0.5)

        for images in self._balanced_batches(budget.steps):
            codes = model.encoder(images)
            chance = task.classifier.probabilities(images)[:, task.target]
            prior = torch.randn_like(codes)
            train_critic.step(softplus(-critic(prior)).mean() + softplus(critic(codes.detach())).mean())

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
                + budget.disentangling_weight * self._naming_loss(model, namer, (codes + 0.2 * prior)[some], rebuilt)
                + budget.head_weight * binary_cross_entropy_with_logits(model.log_odds(codes), chance)
            )
        sample = [(model.encoder(images).detach(), self._log_odds(images)) for images in self._balanced_batches(16)]
        columns = torch.cat([torch.column_stack([odds, codes]) for codes, odds in sample])
        model.correlations = torch.corrcoef(columns.T)[0, 1:].nan_to_num()
        return model.state_dict()

    def _balanced_batches(self, steps: int) -> Iterator[Tensor]:
        """Half of the target and half of the sources, since the method explains a binary score."""
        train, half = self.task.train, self.training.batch // 2 + 1
        targets = train.of_class(self.task.target)
        for sources, _ in train.of_class(*self.task.sources).batches(steps, half):
            yield torch.stack([sources, targets.sample(len(sources))], 1).flatten(0, 1)

    def _log_odds(self, images: Tensor) -> Tensor:
        logits, target = self.task.classifier(images), self.task.target
        return logits[:, target] - torch.cat([logits[:, :target], logits[:, target + 1 :]], 1).logsumexp(1)

    def _naming_loss(self, model: Autoencoder, namer: Encoder, codes: Tensor, rebuilt: Tensor) -> Tensor:
        """Shift one latent of each code; `namer` must tell which from the change in the image."""
        which = torch.randint(codes.shape[1], (len(codes),), device=codes.device)
        shift = one_hot(which, codes.shape[1]) * self.training.shift * (2 * torch.rand_like(codes) - 1)
        change = model.decoder(codes + shift).sigmoid() - rebuilt
        return cross_entropy(namer(change.abs()), which)

    @cached_property
    def model(self) -> Autoencoder:
        return frozen(Autoencoder(self.task, self.training), self.state)

    @cached_property
    def direction(self) -> Tensor:
        """A unit step along the few latents that follow the target's score most closely; the same for all images."""
        correlations = self.model.correlations
        strongest = correlations.abs().topk(min(self.settings.moved, len(correlations))).indices
        step = torch.zeros_like(correlations).index_copy(0, strongest, correlations[strongest])
        return torch.nn.functional.normalize(step, dim=0)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        codes = self.model.encoder(images)
        detail = lost_detail(images, self.model.decoder(codes).sigmoid(), self.settings.keep_detail)
        best, best_score = images.clone(), images.new_full((len(images),), -1.0)
        rows = torch.arange(len(images), device=images.device)
        for _ in range(self.settings.strides):
            codes = codes + self.settings.stride * self.direction
            candidates = (self.model.decoder(codes).sigmoid() + detail[rows]).clamp(0, 1)
            score = self.task.classifier.probabilities(candidates)[:, self.task.target]
            better = score > best_score[rows]
            best[rows[better]], best_score[rows[better]] = candidates[better], score[better]
            unfinished = score < self.settings.confidence
            rows, codes = rows[unfinished], codes[unfinished]
            if not len(rows):
                break
        return best
