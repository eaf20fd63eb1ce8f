"""SEDC-T (Vermeire et al. 2022): removes the fewest segments of an image that change its class."""

from collections.abc import Sequence

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, max_pool2d, one_hot

import cfreg
from cfreg.nn import inpainted

WORKING_SIDE = 112
"""Larger images are segmented at this size."""
COMPACTNESS = 0.15
"""The difference in colour that counts as much as the distance from one segment to the next."""
BATCH_VALUES = 2**20
CANDIDATES = 4
"""After the first round, only so many of the most promising segments are tried for each removal."""


class Search(cfreg.Settings):
    across: int = Field(7, ge=2, le=12)
    """The image is cut into about this many segments along each side."""
    passes: int = Field(199, ge=10)
    """Most passes of the network for one image."""


def segmented(image: Tensor, across: int) -> Tensor:
    """`[S, 1, H, W]` masks of compact segments of one colour, as SLIC finds (Achanta et al. 2012).

    Each is grown a little, so that the rim of a removed thing does not colour what fills it.
    """
    size = [min(side, WORKING_SIDE) for side in image.shape[1:]]
    places = torch.meshgrid(
        *(torch.linspace(0, across * COMPACTNESS, side, device=image.device) for side in size),
        indexing="ij",
    )
    features = torch.cat([adaptive_avg_pool2d(image, (size[0], size[1])), torch.stack(places)])
    pixels, centres = features.flatten(1).T, adaptive_avg_pool2d(features, across).flatten(1).T
    for _ in range(8):
        members = one_hot(torch.cdist(pixels, centres).argmin(1)).T.float()
        members = members[members.any(1)]
        centres = members @ pixels / members.sum(1, keepdim=True)

    masks = members.view(-1, 1, *size)
    if min(size) >= WORKING_SIDE // 2:
        masks = max_pool2d(masks, 3, stride=1, padding=1)
    return interpolate(masks, image.shape[1:], mode="bilinear") >= 0.5


def without(image: Tensor, holes: Tensor) -> Tensor:
    """A copy of the image for each mask of holes, filled in 8 bits so that saving changes
    nothing.
    """
    filled = inpainted(image.expand(len(holes), -1, -1, -1), holes)
    return ((filled * 255).round() / 255).where(holes, image)


class Sedc(cfreg.Explainer):
    settings: Search

    def _leads(self, image: Tensor, holes: Tensor) -> Tensor:
        """How far the target's logit leads all others, once each of these holes is filled."""
        leads, target = [], self.task.target
        for batch in holes.split(max(1, BATCH_VALUES // image.numel())):
            logits = self.task.classifier(without(image, batch))
            others = torch.cat([logits[:, :target], logits[:, target + 1 :]], 1)
            leads.append(logits[:, target] - others.amax(1))
        return torch.cat(leads)

    def _fewest(self, image: Tensor, segments: Tensor) -> list[int] | None:
        """The segments to remove, or None if the passes run out before the target leads."""
        lead = self._leads(image, torch.zeros_like(segments[:1]))[0]
        gains = self._leads(image, segments) - lead
        passes = 1 + len(segments)
        removed: list[int] = []
        while lead <= 0:
            # One segment must stay to fill the others, and each removal keeps a pass for its check.
            left = self.settings.passes - passes - len(removed) - 1
            count = min(CANDIDATES, len(segments) - len(removed) - 1, left)
            if count < 1:
                return None
            tried = gains.topk(count).indices
            gains[tried] = self._leads(image, segments[removed].any(0) | segments[tried]) - lead
            passes += count
            best = int(tried[gains[tried].argmax()])
            removed.append(best)
            lead = lead + gains[best]
            gains[best] = -torch.inf

        for segment in removed[-2::-1]:  # a later removal may have made an earlier one needless
            rest = [other for other in removed if other != segment]
            if self._leads(image, segments[rest].any(0, keepdim=True)) > 0:
                removed = rest
        return removed

    @torch.no_grad()
    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        results = torch.full_like(images, torch.nan)
        for row, image in enumerate(images):
            segments = segmented(image, self.settings.across)
            if (removed := self._fewest(image, segments)) is not None:
                results[row] = without(image, segments[removed].any(0, keepdim=True))[0]
        return results
