"""The generator and the discriminator that both methods train."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from cfreg.nn import Encoder


class Mapper(nn.Module):
    """Moves a code to a bin of the target's probability, along one of several concepts.

    With the prior's encoder before it and its decoder after it, this is the generator.
    """

    def __init__(self, latent: int, bins: int, concepts: int, hidden: int) -> None:
        super().__init__()
        self._bins = bins
        self.entry = nn.Linear(latent, hidden)
        self.concept = nn.Embedding(concepts, hidden)
        self.level = nn.Linear(1, 2 * hidden)
        self.exit = nn.Sequential(
            nn.SiLU(), nn.Linear(hidden, hidden), nn.SiLU(), nn.Linear(hidden, latent)
        )

    def forward(self, codes: Tensor, bins: Tensor, concepts: Tensor) -> Tensor:
        scale, shift = self.level(2 * bins[:, None] / (self._bins - 1) - 1).chunk(2, 1)
        step: Tensor = self.exit((self.entry(codes) + self.concept(concepts)) * (1 + scale) + shift)
        # Shorter codes decode to blurs of several classes, so a code keeps its length.
        return normalize(codes + step) * codes.square().sum(1, keepdim=True).sqrt()


class OrdinalDiscriminator(nn.Module):
    """One score for being real, plus one for each threshold that the image's bin has reached."""

    def __init__(self, shape: Sequence[int], bins: int) -> None:
        super().__init__()
        self.scores = Encoder(shape, bins, 16)

    def forward(self, images: Tensor, bins: Tensor) -> Tensor:
        scores = self.scores(images)
        reached = torch.arange(scores.shape[1], device=scores.device) <= bins[:, None]
        return (scores * reached).sum(1)
