"""STEEX: keep the map of regions, and move each region's style code until the class changes."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

import cfreg
from cfreg.nn import Optimizer, frozen, lost_detail, mixed_precision
from cfreg_steex.networks import RegionAutoencoder
from cfreg_steex.regions import find_centres, region_maps

BATCH_PIXELS = 10_000
CODE_NOISE = 0.05


class Pretraining(cfreg.Settings):
    regions: int = Field(12, ge=1, le=64)
    """Regions in the map."""
    code: PositiveInt = 8
    """Size of a region's style code."""
    width: PositiveInt = 16
    """Channels of the convolutions."""
    train_steps: PositiveInt = 400
    """Training batches, each of about 10,000 pixels."""


class Search(cfreg.Settings):
    steps: PositiveInt = 12
    """Adam steps."""
    rate: PositiveFloat = 0.25
    """Adam's peak learning rate."""
    distance_weight: NonNegativeFloat = 0.03
    """λ, the weight of the codes' summed squared distance from their start."""
    only: tuple[NonNegativeInt, ...] = ()
    """The regions that may change, numbered from 0, the darkest, to the brightest. By default
    all.
    """
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


class Steex(cfreg.Explainer):
    pretraining: Pretraining
    settings: Search
    needs_gradients = True
    presets = {
        "check": {"train_steps": 10, "steps": 4},
        "smoke": {"train_steps": 60, "steps": 8},
        "paper": {"train_steps": 600},
    }

    def _new_autoencoder(self) -> RegionAutoencoder:
        sizes = self.pretraining
        return RegionAutoencoder(self.task.shape[0], sizes.regions, sizes.code, sizes.width)

    def pretrain(self) -> Mapping[str, Tensor]:
        steps, (_, height, width) = self.pretraining.train_steps, self.task.shape
        centres = find_centres(self.task.train.sample(128), self.pretraining.regions)
        autoencoder = self._new_autoencoder().to(self.task.device)
        optimizer = Optimizer(autoencoder, rate=1e-2, steps=steps)
        for reals, _ in self.task.train.batches(steps, max(2, BATCH_PIXELS // (height * width))):
            # Without these casts, a short training learns only the commonest hues.
            images = (reals * torch.empty_like(reals[..., :1, :1]).uniform_(0.6, 1.3)).clamp(0, 1)
            maps = region_maps(reals, centres)
            with mixed_precision(images.device):
                codes = autoencoder.encode(images, maps)
                # With noise, the generator learns to draw the codes near a real one too, where the
                # search goes.
                drawn = autoencoder.draw(
                    autoencoder.layout(maps), maps, codes + CODE_NOISE * torch.randn_like(codes)
                )
            optimizer.step((drawn - images).square().mean())
        return {**autoencoder.state_dict(), "centres": centres}

    @cached_property
    def autoencoder(self) -> RegionAutoencoder:
        return frozen(
            self._new_autoencoder(), {k: v for k, v in self.pretrained.items() if k != "centres"}
        )

    def _may_change(self) -> Tensor:
        """`[regions, 1]`: 1 for each region that may."""
        regions, only = range(self.pretraining.regions), self.settings.only
        if only and max(only) not in regions:
            raise cfreg.UsageError(
                f"`only` names region {max(only)}, but the regions are 0 to {regions[-1]}"
            )
        return torch.tensor(
            [[float(not only or region in only)] for region in regions], device=self.task.device
        )

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        search, autoencoder, may_change = self.settings, self.autoencoder, self._may_change()
        maps = region_maps(images, self.pretrained["centres"])
        layout, codes = autoencoder.layout(maps), autoencoder.encode(images, maps)
        detail = lost_detail(images, autoencoder.draw(layout, maps, codes), search.keep_detail)
        moves = nn.Parameter(torch.zeros_like(codes))

        def restyled() -> Tensor:
            return (autoencoder.draw(layout, maps, codes + may_change * moves) + detail).clamp(0, 1)

        optimizer = Optimizer(
            nn.ParameterList([moves]), rate=search.rate, steps=search.steps, momentum=0.5
        )
        for _ in range(search.steps):
            with mixed_precision(images.device):
                logits = self.task.classifier(restyled()).float()
            class_loss = -logits.log_softmax(1)[:, self.task.target]
            optimizer.step(class_loss.sum() + search.distance_weight * moves.square().sum())
        return restyled().detach()
