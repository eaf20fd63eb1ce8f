"""Makes a surface of the target's for a zone of an image, such as its subject or its background.

The surface is a blend of several *donors*, which are training images of the target, so it shows no
one of them.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, affine_grid, grid_sample, interpolate

from cfreg.nn import inpainted
from cfreg_pinpoint.edit import blurred

BLENDED = 3
MOST_GRAIN = 3.0
"""A background's grain is cut off at this multiple of its median, or edges would show as ghosts."""
OVERSIZE = 1.25
"""A donor's subject is laid over the image's this much larger, so that it covers the outline."""
MOST_LAYOUT = 0.05
"""In a class of textures, the mean image holds at most this share of an image's contrast."""


def are_textures(images: Tensor) -> bool:
    """Tell whether the images share no layout, such as an object in the middle."""
    centred = images - images.mean((2, 3), keepdim=True)
    by_chance = 1 / len(images)
    return bool(
        centred.mean(0).square().mean() < (MOST_LAYOUT + by_chance) * centred.square().mean()
    )


def _frames(masks: Tensor) -> tuple[Tensor, Tensor]:
    """Return each mask's `[N, 2, 1]` centre, and its `[N, 2, 2]` axes, as long as it is wide."""
    same = torch.eye(2, 3).to(masks)[None]
    places = affine_grid(same, [1, *masks.shape[1:]], align_corners=False).flatten(1, 2).mT
    weights = masks.flatten(2) / masks.sum((2, 3))[..., None]
    centres = (places * weights).sum(2, keepdim=True)
    variances, axes = torch.linalg.eigh((weights * (places - centres)) @ (places - centres).mT)
    return centres, axes * (variances[:, None] + 1e-4).sqrt()


def _laid_over(subject: Tensor, donors: Tensor, subjects: Tensor) -> tuple[Tensor, Tensor]:
    """Move, turn and stretch donors and their masks until their subjects cover this one."""
    (centre, axes), (centres, their_axes) = _frames(subject), _frames(subjects)
    turns = their_axes @ torch.linalg.inv(axes) / OVERSIZE
    both = torch.cat([donors, subjects], 1)
    grid = affine_grid(torch.cat([turns, centres - turns @ centre], 2), list(both.shape), False)
    moved = grid_sample(both, grid, "bicubic", "reflection", align_corners=False).clamp(0, 1)
    return moved[:, :-1], moved[:, -1:]


@dataclass(frozen=True)
class Zone:
    """A part of one image, and the same part of each donor. Masks are floats of `[N, 1, H, W]`."""

    mask: Tensor
    donors: Tensor
    donor_masks: Tensor
    is_subject: bool = False

    def groups(self, image: Tensor) -> tuple[Tensor, ...]:
        """Return the donors' rows in groups to blend, beginning with the most similar colours."""

        def colour(images: Tensor, masks: Tensor) -> Tensor:
            return (images * masks).sum((2, 3)) / masks.sum((2, 3))

        distances = (colour(self.donors, self.donor_masks) - colour(image, self.mask)).norm(dim=1)
        return tuple(distances.argsort()[: len(distances) // BLENDED * BLENDED].split(BLENDED))

    def surface(self, rows: Tensor) -> Tensor:
        """Blend this zone of some donors into one `[1, C, H, W]` surface that fills the image."""
        donors, masks = self.donors[rows], self.donor_masks[rows]
        if self.is_subject:
            donors, masks = _laid_over(self.mask, donors, masks)
        masks = (blurred(masks, 1.5) > 0.95).float()  # an outline would show as a ghost
        filled = inpainted(donors, 1 - masks)
        smooth = blurred(filled, min(donors.shape[2:]) / 50)
        grain = (filled - smooth) * masks
        if not self.is_subject and not masks.all():
            limit = MOST_GRAIN * grain.abs()[masks.expand_as(grain) > 0].median()
            grain, smooth = grain.clamp(-limit, limit), _coarse(filled)
        # A mean has less grain than its parts, so the grain is summed nearly as noise is.
        return (smooth.mean(0) + grain.sum(0) / masks.sum(0).clamp_min(1) ** 0.6).clamp(0, 1)[None]

    def steps(self, image: Tensor, surface: Tensor) -> tuple[Tensor, Tensor]:
        """Split the change to a surface in two: that of the colour, and that of finer things."""
        colour = _coarse(inpainted(surface - image, 1 - self.mask))
        soft_mask = blurred(self.mask, 0.8)
        return colour * soft_mask, (surface - image - colour) * soft_mask


def _coarse(images: Tensor) -> Tensor:
    """Blur images so much that only their colours and light are left."""
    return interpolate(adaptive_avg_pool2d(images, 4), images.shape[2:], mode="bicubic")
