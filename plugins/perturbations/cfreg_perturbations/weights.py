"""Changed classifiers that need no training recipe."""

import copy
import math
from typing import Any

import torch
from pydantic import Field, FilePath, NonNegativeFloat, PositiveInt, model_validator

import cfreg
from cfreg.nn import randn

WEAKEST, STRONGEST, HALVINGS = 0.004, 4.0, 7
"""The deviations between which calibration searches, and how often it halves that range."""


class WeightNoiseSettings(cfreg.PerturbationSettings):
    levels: tuple[NonNegativeFloat, ...] = Field((1.0,), min_length=1)
    """Standard deviations, as shares of that of each weight matrix or kernel; if calibrated,
    multiples of that.
    """
    draws: PositiveInt = 5
    """Models at each level."""
    calibrated: bool = True
    """Find for each model the noise that costs `accuracy_loss`. It is off by default if you give
    `levels`.
    """
    accuracy_loss: float = Field(0.01, gt=0, lt=1)
    """The accuracy to lose on training images. Test images, which the network fits less well, lose
    a little more.
    """

    @model_validator(mode="before")
    @classmethod
    def _given_levels_are_absolute(cls, values: dict[str, Any]) -> dict[str, Any]:
        return {"calibrated": "levels" not in values, **values}


class WeightNoise(cfreg.Perturbation):
    settings: WeightNoiseSettings
    presets = {"smoke": {"draws": 2}, "audit": {"draws": 3}}

    def change(self, level: float, draw: int, seed: int) -> cfreg.Classifier:
        noise = {
            name: weights.std(correction=0) * randn([seed], weights[None], stream)[0]
            for stream, (name, weights) in enumerate(self.task.classifier.named_parameters())
            if weights.ndim > 1
        }
        return self._noisy(
            noise, level * self._calibrated(noise, seed) if self.settings.calibrated else level
        )

    def _noisy(self, noise: dict[str, torch.Tensor], deviation: float) -> cfreg.Classifier:
        changed = copy.deepcopy(self.task.classifier)
        for name, values in noise.items():
            changed.get_parameter(name).add_(deviation * values)
        return changed

    def _calibrated(self, noise: dict[str, torch.Tensor], seed: int) -> float:
        """The strongest noise found that costs no more than `accuracy_loss`.

        Networks differ a hundredfold in it.
        """
        train = self.task.train
        count = max(256, min(1000, 2**22 // math.prod(self.task.shape)))
        rows = torch.randperm(len(train), generator=torch.Generator().manual_seed(seed))[:count]
        images, labels = train[rows], train.labels[rows]

        def accuracy(classifier: cfreg.Classifier) -> float:
            return float((classifier.probabilities(images).argmax(1) == labels).float().mean())

        least = accuracy(self.task.classifier) - self.settings.accuracy_loss
        harmless, harmful = WEAKEST, STRONGEST
        for _ in range(HALVINGS):
            middle = math.sqrt(harmless * harmful)
            if accuracy(self._noisy(noise, middle)) >= least:
                harmless = middle
            else:
                harmful = middle
        return harmless


class CheckpointSettings(cfreg.PerturbationSettings):
    files: tuple[FilePath, ...] = ()
    """Weight files for the same network; each is one draw."""


class Checkpoints(cfreg.Perturbation):
    settings: CheckpointSettings

    @property
    def draws(self) -> int:
        if not self.settings.files:
            raise cfreg.Skip("no other weight files were given (--set checkpoints.files=A.pt,B.pt)")
        return len(self.settings.files)

    def change(self, level: float, draw: int, seed: int) -> cfreg.Classifier:
        return self.task.load_classifier(self.settings.files[draw])
