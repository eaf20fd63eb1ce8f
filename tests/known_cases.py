"""Puts an explainer on a task whose answer can be worked out by hand, with stand-ins for all that
is trained.
"""

import math
import os

import torch
from torch import nn

import cfreg
from cfreg.plugin.building import settings_models

SEED = int(os.environ.get("CFREG_TEST_SEED", "0"))
CPU = torch.device("cpu")


def image(*pixels):
    """A batch of one square grey image."""
    side = math.isqrt(len(pixels))
    return torch.tensor(pixels, dtype=torch.float32).view(1, 1, side, side)


def flat(brightness, side=2):
    return torch.full((1, 1, side, side), brightness)


def seeds(count=1):
    return [1000 * SEED + row for row in range(count)]


def softplus(value):
    """The cross-entropy of a class whose log-odds are `-value`."""
    return math.log(1 + math.exp(value))


class _Reader(nn.Module):
    """A classifier whose hidden features are the pixels themselves."""

    def __init__(self, odds):
        super().__init__()
        self.odds, self.layers = (
            odds,
            nn.Sequential(*(nn.Conv2d(1, 1, 1, bias=False) for _ in range(2))),
        )
        for layer in self.layers:
            nn.init.ones_(layer.weight)

    def forward(self, images):
        odds = self.odds(self.layers(images).flatten(1))
        return torch.stack([torch.zeros_like(odds), odds], 1)


def by_hand(plugin_class, odds, *, side=2, sources=None, targets=None, used=None, **settings):
    """The explainer, untrained, on a task from class 0 to class 1.

    `odds` maps `[N, side * side]` pixels to the log-odds of class 1. `sources` and `targets` are
    training images.
    """

    def train():
        labels = torch.tensor([0] * len(sources) + [1] * len(targets))
        return cfreg.Images((torch.cat([sources, targets]) * 255).round().byte(), labels, CPU)

    shape, plugin = (1, side, side), plugin_class()
    parts = {"train": train, "sources": lambda: (0,), "target": lambda: 1}
    if odds:
        parts["classifier"] = lambda: cfreg.Classifier(_Reader(odds), shape)
    plugin.task, plugin.used = cfreg.Task(shape, ("source", "target"), CPU, parts), used or {}
    for stage, model in settings_models(plugin_class).items():
        setattr(
            plugin,
            stage,
            model(**{name: settings.pop(name) for name in model.model_fields if name in settings}),
        )
    assert not settings, f"no such settings: {settings}"
    return plugin


def after_fit(plugin):
    plugin.state = plugin.fit()
    return plugin


class PixelCodes:
    """An autoencoder whose code is the 2×2 image itself."""

    latent = 4

    def encode(self, images):
        return images.flatten(1)

    def decode(self, codes):
        return codes.view(-1, 1, 2, 2)


class TwoImages:
    """The exact denoiser of data that holds only these two images. It is told no class."""

    knows_classes = False

    def __init__(self, first, second):
        self.both = torch.cat([first, second]).flatten(1)

    def denoise(self, noisy, deviation, labels=None):
        distances = (noisy.flatten(1)[:, None] - self.both).square().sum(2)
        return ((-distances / (2 * deviation**2)).softmax(1) @ self.both).view(noisy.shape)


class Fixed(nn.Module):
    """A function in the place of a network."""

    def __init__(self, function):
        super().__init__()
        self.forward = function


def brightness_critic(*sizes):
    """In the place of a discriminator: its logit for `real` is the image's mean."""
    return Fixed(lambda images: images.mean((1, 2, 3))[:, None])


def losses_of_fit(plugin, monkeypatch):
    """Runs `fit` without learning anything, and gives each loss that it would have descended."""
    losses = []
    monkeypatch.setattr(
        "cfreg.nn.Optimizer.step", lambda optimizer, loss: losses.append(loss.item())
    )
    plugin.fit()
    return losses
