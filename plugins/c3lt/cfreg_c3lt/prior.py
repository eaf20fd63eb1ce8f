"""`gan-prior`: a GAN, and an encoder that inverts its generator."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn
from torch.nn.functional import l1_loss, mse_loss, softplus

import cfreg
from cfreg.nn import VAE, Encoder, Optimizer, discriminator_loss, frozen


class Pretraining(cfreg.Settings):
    latent: PositiveInt = 24
    """Size of the GAN's code."""
    width: PositiveInt = 32
    """Channels of the networks' convolutions."""
    warmup_steps: NonNegativeInt = 800
    """Batches in which generator and encoder first train as a VAE; 0 starts the GAN from random
    weights.
    """
    gan_steps: PositiveInt = 300
    """Adversarial updates."""
    anchor_weight: NonNegativeFloat = 10.0
    """Weight of still reconstructing real images during those updates, which keeps the GAN
    invertible.
    """
    encoder_steps: PositiveInt = 100
    """Batches in which the encoder learns to invert the finished generator."""


class InvertibleGAN(nn.Module):
    def __init__(self, shape: Sequence[int], settings: Pretraining) -> None:
        super().__init__()
        self.settings = settings
        self.autoencoder = VAE(shape, settings.latent, settings.width)
        self.discriminator = Encoder(shape, 1, settings.width)

    def generate(self, codes: Tensor) -> Tensor:
        return self.autoencoder.decode(codes)

    def encode(self, images: Tensor) -> Tensor:
        return self.autoencoder.encode(images)

    def fit(self, data: cfreg.Images) -> None:
        self.autoencoder.fit(data, self.settings.warmup_steps)
        self._fit_adversarially(data, self.settings.gan_steps)
        self._fit_encoder(data, self.settings.encoder_steps)

    def _prior(self, like: Tensor) -> Tensor:
        return torch.randn(len(like), self.settings.latent, device=like.device)

    def _fit_adversarially(self, data: cfreg.Images, steps: int) -> None:
        generator = self.autoencoder.decoder
        train_generator = Optimizer(generator, rate=6e-4, steps=steps, momentum=0.5)
        train_discriminator = Optimizer(self.discriminator, rate=2e-3, steps=steps, momentum=0.5)
        for reals, _ in data.batches(steps, 32):
            half = reals[: len(reals) // 2 + 1]
            codes = torch.cat([self.encode(half).detach(), self._prior(reals[len(half) :])])
            fakes = generator(codes).sigmoid()
            train_discriminator.step(discriminator_loss(self.discriminator, reals, fakes, 0.3))
            anchor = self.settings.anchor_weight * l1_loss(fakes[: len(half)], half)
            train_generator.step(softplus(-self.discriminator(fakes)).mean() + anchor)

    def _fit_encoder(self, data: cfreg.Images, steps: int) -> None:
        """Learn both E(G(z)) = z and G(E(x)) = x."""
        optimizer = Optimizer(self.autoencoder.encoder, rate=2e-3, steps=steps)
        for reals, _ in data.batches(steps, 48):
            codes = self._prior(reals)
            real_codes, fake_codes = self.encode(
                torch.cat([reals, self.generate(codes).detach()])
            ).chunk(2)
            optimizer.step(
                l1_loss(self.generate(real_codes), reals) + 0.03 * mse_loss(fake_codes, codes)
            )


class GanPrior(cfreg.Prior):
    pretraining: Pretraining
    presets = {
        "check": {"warmup_steps": 30, "gan_steps": 3, "encoder_steps": 3},
        "smoke": {"warmup_steps": 250, "gan_steps": 50, "encoder_steps": 50},
        "paper": {"warmup_steps": 1500, "gan_steps": 600, "encoder_steps": 200},
    }

    def pretrain(self) -> Mapping[str, Tensor]:
        gan = InvertibleGAN(self.task.shape, self.pretraining).to(self.task.device)
        gan.fit(self.task.train)
        return gan.state_dict()

    @cached_property
    def gan(self) -> InvertibleGAN:
        return frozen(InvertibleGAN(self.task.shape, self.pretraining), self.pretrained)

    @property
    def latent(self) -> int:
        return self.pretraining.latent

    def encode(self, images: Tensor) -> Tensor:
        return self.gan.encode(images)

    def decode(self, codes: Tensor) -> Tensor:
        return self.gan.generate(codes)

    def realism(self, images: Tensor) -> Tensor:
        """The discriminator's logits."""
        return self.gan.discriminator(images)
