"""Edits that give an image a part of another: its background, its subject, its border or its
marks.
"""

from dataclasses import replace
from itertools import product

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from cfreg.nn import inpainted
from cfreg_audit.filters import blurred, each, ring, widened
from cfreg_audit.photos import Photos

BORDER, CORNER = 0.1, 0.2
"""The share of each side that they take up, at either end."""


def _soft(masks: Tensor) -> Tensor:
    """A hard outline would give a montage away."""
    return blurred(masks.float(), max(0.4, min(masks.shape[2:]) / 300)).clamp(0, 1)


def _painted_over(
    pixels: Tensor, holes: Tensor, grain_from: Tensor, subject: Tensor | None = None
) -> Tensor:
    """The holes are filled smoothly, and get the grain of other places, as far as `grain_from`
    marks those.
    """
    smooth = inpainted(pixels, holes, subject)
    grain = (smooth - blurred(smooth, 1.5)) * grain_from
    # Edges and shadows are cut off, or they would show as ghosts.
    typical = each(grain.abs().sum((1, 2, 3)) / (grain.shape[1] * grain_from.sum((1, 2, 3)) + 1))
    grain, bare = grain.clamp(-2 * typical, 2 * typical), holes.float()
    height, width = pixels.shape[2:]
    for down, across in (
        (4, 4),
        (0, 4),
        (4, 0),
        (2, 2),
        (-2, -2),
        (2, -2),
        (-2, 2),
        (0, 1),
        (1, 0),
    ):
        shift = (down * height // 8, across * width // 8)
        smooth = smooth + bare * grain.roll(shift, (2, 3))
        bare = bare * (1 - grain_from.roll(shift, (2, 3)))
    return smooth


def _bare_background(photos: Photos) -> Tensor:
    holes = widened(photos.subject, max(1, min(photos.pixels.shape[2:]) // 60))
    return _painted_over(photos.pixels, holes, 1 - holes)


def on_background(subjects: Photos, backgrounds: Photos) -> Tensor:
    return _bare_background(backgrounds).lerp(subjects.pixels, _soft(subjects.subject))


def with_background(photos: Photos, donors: Photos) -> Tensor:
    """Marks are tested apart, so each image keeps its own, wherever they lie."""
    return on_background(
        *(replace(one, subject=one.subject | one.any_mark) for one in (photos, donors))
    )


def with_border(photos: Photos, donors: Photos) -> Tensor:
    """The donor's frame, corners and tags, in the light and colour of the image's own backdrop.

    The subject stays.
    """
    own, given = _bare_background(photos), _bare_background(donors)
    off_band = ring(own, BORDER) | ~ring(own, 3 * BORDER) | photos.any_mark | donors.any_mark
    own_level, given_level = (
        blurred(inpainted(one, off_band), min(one.shape[2:]) / 20) + 0.02 for one in (own, given)
    )
    given = given * (own_level / given_level).clamp(0.25, 4)

    corners = ring(own, CORNER)
    corners[~corners.all(1)] = corners[:, ~corners.all(0)] = False
    tags = (photos.any_mark & ~photos.subject | donors.any_mark & ~donors.subject) & ring(
        own, CORNER
    )
    border = (ring(own, BORDER) | corners | tags).float()
    fading = (2 * blurred(border, min(own.shape[2:]) / 25)).clamp(0, 1).maximum(border)
    return photos.pixels.lerp(given, fading * (1 - _soft(photos.subject)))


def erased(photos: Photos, holes: Tensor) -> Tensor:
    # A mark may hide a part of it.
    subject = photos.subject | (inpainted(photos.subject.float(), holes) > 0.5)
    on_subject = (holes & subject).sum((1, 2, 3)) > holes.sum((1, 2, 3)) / 2
    surface = (subject == each(on_subject)) & ~photos.any_mark
    return _painted_over(photos.pixels, holes, 1 - widened(~surface, 2), subject)


def elsewhere(photos: Photos, holes: Tensor) -> Tensor:
    """The holes, shifted to where they cover the least of any mark, and stay on or off the subject
    as they were.
    """
    steps = [[part * side // 8 for part in (-2, -1, 0, 1, 2)] for side in holes.shape[2:]]
    shifted = torch.stack([holes.roll(shift, (2, 3)) for shift in product(*steps) if any(shift)])
    on_marks, on_subject = (
        (shifted & part).sum((2, 3, 4)) for part in (photos.any_mark, photos.subject)
    )
    best = (3 * on_marks + (on_subject - (holes & photos.subject).sum((1, 2, 3))).abs()).argmin(0)
    return shifted[best, torch.arange(len(holes))]


def landing(photos: Photos, donors: Photos, kind: int) -> Tensor:
    """The donors' marks of one kind, without those that lay on the donor's subject and would miss
    the image's.
    """
    masks = []
    for mark, theirs, own in zip(
        donors.marks[:, kind].numpy(),
        donors.subject[:, 0].numpy(),
        photos.subject[:, 0].numpy(),
        strict=True,
    ):
        parts, count = ndimage.label(mark)
        numbers = np.arange(1, count + 1)
        was_on, is_on = (ndimage.mean(subject, parts, numbers) for subject in (theirs, own))
        masks.append(np.isin(parts, numbers[(is_on > 0.75 * was_on) | (was_on < 0.5) | ~own.any()]))
    return torch.tensor(np.stack(masks))[:, None]


def with_marks(photos: Photos, donors: Photos, marks: Tensor) -> Tensor:
    """The surface that showed through a faint mark in the donor gives way to the image's own."""
    surface = inpainted(donors.pixels, marks, donors.subject)
    opacity = (4 * (donors.pixels - surface).abs().amax(1, keepdim=True) - 0.4).clamp(0, 1)
    is_off_its_surface = (
        donors.subject & ~photos.subject & each(photos.has_subject) & (opacity < 0.6)
    )
    return photos.pixels.where(
        ~marks | is_off_its_surface, donors.pixels + (1 - opacity) * (photos.pixels - surface)
    )


def with_patches(photos: Photos, donors: Photos, patches: Tensor) -> Tensor:
    return photos.pixels.lerp(donors.pixels, _soft(patches))
