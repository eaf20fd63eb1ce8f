"""Building blocks for plugins. Networks adapt to an image's channels, height and width."""

from cfreg.classifier.precision import mixed_precision
from cfreg.nn.inpainting import inpainted
from cfreg.nn.networks import Decoder, Encoder, UNet
from cfreg.nn.odds import log_odds, usual_log_odds
from cfreg.nn.training import Optimizer, discriminator_loss, frozen, randn
from cfreg.nn.vae import VAE, lost_detail

__all__ = [
    "VAE",
    "Decoder",
    "Encoder",
    "Optimizer",
    "UNet",
    "discriminator_loss",
    "frozen",
    "inpainted",
    "log_odds",
    "lost_detail",
    "mixed_precision",
    "randn",
    "usual_log_odds",
]
