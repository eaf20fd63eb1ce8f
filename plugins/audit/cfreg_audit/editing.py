"""Gives images one aspect of an image of another class, and makes the control edit that goes with
it.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import torch
from scipy.stats import ks_2samp
from torch import Tensor

from cfreg_audit import parts
from cfreg_audit.filters import as_stored
from cfreg_audit.looks import LOOKS, TEXTURES, Look, is_grey
from cfreg_audit.photos import Album, Photos

SUBJECT, BACKGROUND, MARKS, BORDER = "subject", "background", "marks", "border"
ASPECTS = (*(look.name for look in LOOKS), BORDER, BACKGROUND, SUBJECT, MARKS)
LEAST_ARRIVED = 1 / 3
"""The share of its step that an edit of the look must make to count as a test."""
QUANTILES = torch.tensor([0.05, 0.25, 0.5, 0.75, 0.95])
LEAST_GAPS = torch.tensor([4, 2, 2, 2, 4])
"""For each quantile, the tolerances by which classes must differ. The outer quantiles rest on few
images.
"""


@dataclass(frozen=True)
class Difference:
    """How the classes differ in one aspect of the look."""

    exists: bool
    covers_all: bool
    """Whether they differ in the same way on the subject and around it."""
    separation: float
    """How often the aspect alone tells which of two classes an image has."""


def _gaps(look: Look, values: Tensor, labels: Tensor) -> Tensor:
    """`[classes, quantiles, D]`: the step from each class to the rest."""
    pairs = ((values[labels == label], values[labels != label]) for label in labels.unique())
    return torch.stack(
        [look.step(own.quantile(QUANTILES, 0), rest.quantile(QUANTILES, 0)) for own, rest in pairs]
    )


def _separation(values: Tensor, labels: Tensor) -> float:
    classes = [values[labels == label] for label in labels.unique()]
    centres = torch.stack([one.median(0).values for one in classes])
    spread = (
        torch.cat([one - centre for one, centre in zip(classes, centres, strict=True)]).std(0)
        + 1e-6
    )
    shares = []
    for index, one in enumerate(classes):
        distances = torch.cdist(one / spread, centres / spread)
        nearer = (1 + (distances - distances[:, index, None]).sign()) / 2
        # Less the tie with its own class.
        shares.append((nearer.mean(0).sum() - 0.5) / (len(classes) - 1))
    return float(torch.stack(shares).mean())


def _differs(own: Tensor, rest: Tensor, classes: int) -> bool:
    """Whether a class's values of one measure are spread otherwise, or a part of them lies far from
    all the rest.
    """
    low, high = rest.quantile(0.02), rest.quantile(0.98)
    far_out = int(((own < low - (high - low) / 4) | (own > high + (high - low) / 4)).sum())
    return bool(ks_2samp(own, rest, method="asymp").pvalue < 0.02 / classes) or far_out >= max(
        3, 0.08 * len(own)
    )


def _difference(look: Look, inner: Tensor, outer: Tensor, labels: Tensor) -> Difference:
    known = inner.isfinite().all(1)
    inner, outer, labels = inner[known], outer[known], labels[known]
    classes = labels.unique()
    if len(classes) < 2:
        return Difference(False, False, 0.5)
    gaps, gaps_around = _gaps(look, inner, labels), _gaps(look, outer, labels)
    differs = torch.tensor(
        [
            any(
                _differs(one[labels == label], one[labels != label], len(classes))
                for one in inner.T
            )
            for label in classes
        ]
    )
    differs &= (gaps.norm(dim=2) > LEAST_GAPS * look.tolerance).any(1)
    inside, around = gaps[differs].flatten(), gaps_around[differs].flatten()
    covers_all = (
        differs.any()
        and torch.cosine_similarity(inside, around, 0) > 0.8
        and 1 / 2 < around.norm() / inside.norm() < 2
    )
    return Difference(bool(differs.any()), bool(covers_all), _separation(inner, labels))


@dataclass(frozen=True)
class Edit:
    images: Tensor
    controls: Tensor
    is_test: Tensor
    """For each image, whether the edit was really made."""

    @property
    def both(self) -> Tensor:
        return torch.stack([self.images, self.controls])


@dataclass(frozen=True)
class Batch:
    """Images, the class that each has for the model, and the rows of the album from which each
    takes an aspect.
    """

    photos: Photos
    classes: Tensor
    donors: Tensor
    """Of another class."""
    kin: Tensor
    """Of the same class, for the control."""


def _edit(photos: Photos, images: Tensor, controls: Tensor, is_made: Tensor) -> Edit:
    images, controls = as_stored(images), as_stored(controls)
    return Edit(
        images, controls, is_made & ((images - photos.pixels).abs().amax((1, 2, 3)) > 1.5 / 255)
    )


def _step_around(look: Look, photos: Photos, donors: Photos) -> Tensor:
    return look.step(*(look.measure_around(one.pixels, one.outer_zone) for one in (photos, donors)))


def _with_surroundings_of(look: Look, photos: Photos, donors: Photos) -> Tensor:
    return look.moved(photos.pixels, _step_around(look, photos, donors), photos.outer_zone).clamp(
        0, 1
    )


def _differences(
    looks: Collection[Look], batches: Iterable[Photos], labels: Tensor
) -> dict[str, Difference]:
    values: dict[Look, list[tuple[Tensor, Tensor]]] = {look: [] for look in looks}
    for photos in batches:
        pixels, inner, outer = photos.pixels, photos.inner_zone, photos.outer_zone
        for look in looks:
            values[look].append((look.measure(pixels, inner), look.measure_around(pixels, outer)))
    found = {}
    for look in looks:
        inner, outer = map(torch.cat, zip(*values[look], strict=True))
        found[look.name] = _difference(look, inner, outer, labels)
    return found


class Editor:
    def __init__(self, album: Album, rows: Tensor, more_rows: Tensor) -> None:
        """It learns how the classes differ from `rows`, with their masks, and from `more_rows`,
        without.

        Masks are slow to find, and a shortcut in a small part of a class shows only among many
        images.
        """
        self.album = album
        has_colour = not all(
            is_grey(album.images[batch]).all() for batch in rows.split(album.batch_size)
        )
        self.looks = {look.name: look for look in LOOKS if has_colour or not look.needs_colour}
        with_masks = map(album.__getitem__, rows.split(album.batch_size))
        self.differences = _differences(self.looks.values(), with_masks, album.labels[rows])
        if len(more_rows) > len(rows):
            doubtful = [
                look for name, look in self.looks.items() if not self.differences[name].covers_all
            ]
            without_masks = map(album.without_masks, more_rows.split(album.batch_size))
            found = _differences(doubtful, without_masks, album.labels[more_rows])
            self.differences |= {
                name: difference for name, difference in found.items() if difference.covers_all
            }

    def _with_look(self, look: Look, photos: Photos, donors: Photos) -> tuple[Tensor, Tensor]:
        """The images with their donors' value, and the share of the way that each went.

        It is NaN if there was none.
        """
        pixels, zone = photos.pixels, photos.inner_zone
        before = look.measure(pixels, zone)
        step = look.step(before, look.measure(donors.pixels, donors.inner_zone))
        if self.differences[look.name].covers_all and look not in TEXTURES:
            # What only the two subjects differ in must not tint the rest.
            around = _step_around(look, photos, donors)
            shared = ((around * step).sum(1) / step.square().sum(1)).nan_to_num().clamp(0, 1)
            step = step * shared.masked_fill(is_grey(donors.pixels) & look.needs_colour, 1)[:, None]
        edited = look.moved(pixels, step, zone).clamp(0, 1)
        made = ((look.measure(edited, zone) - before).nan_to_num() * step).sum(
            1
        ) / step.square().sum(1)
        # A blur also wipes out noise and JPEG's blocks, which would be blamed on it. So those are
        # put back.
        for later in TEXTURES[TEXTURES.index(look) + 1 :] if look in TEXTURES else ():
            if self.differences[later.name].covers_all:
                lost = later.step(later.measure(edited, zone), later.measure(pixels, zone))
                edited = later.moved(edited, lost, zone).clamp(0, 1)
        if not self.differences[look.name].covers_all:
            edited = pixels.lerp(edited, photos.own_pixels)
        return edited, made.where(step.norm(dim=1) > look.tolerance, torch.nan)

    def _matched(self, rows: Tensor, photos: Photos) -> tuple[Photos, Tensor]:
        """Donors in the look of the images, so that no part of them takes the blame for what covers
        the whole.

        It also says which of them could be given that look. A grey one, for example, cannot be
        given colour.
        """
        donors, is_matched = self.album[rows], torch.ones(len(rows), dtype=torch.bool)
        for name, look in self.looks.items():
            if self.differences[name].covers_all:
                pixels, made = self._with_look(look, donors, photos)
                # The subjects differ by chance too, so the rest is matched on its own.
                if look not in TEXTURES:
                    pixels = pixels.where(
                        donors.subject, _with_surroundings_of(look, donors, photos)
                    )
                donors, is_matched = (
                    replace(donors, pixels=pixels),
                    is_matched & ~(made < LEAST_ARRIVED),
                )
        return donors, is_matched

    def of_look(self, name: str, batch: Batch, by_probes: bool) -> Edit:
        look, photos = self.looks[name], batch.photos
        if by_probes:
            return _edit(photos, *look.probes(photos.pixels, photos.inner_zone), torch.tensor(True))
        edited, made = self._with_look(look, photos, self.album[batch.donors])
        return _edit(
            photos,
            edited,
            self._with_look(look, photos, self.album[batch.kin])[0],
            made >= LEAST_ARRIVED,
        )

    def of_parts(self, names: list[str], batch: Batch) -> dict[str, Edit]:
        """Those of the border, the background and the subject, which share their donors."""
        photos = batch.photos
        (donors, is_matched), (kin, _) = (
            self._matched(rows, photos) for rows in (batch.donors, batch.kin)
        )
        have_subjects = photos.has_subject & donors.has_subject & kin.has_subject
        edits = {
            BORDER: lambda given: parts.with_border(photos, given),
            BACKGROUND: lambda given: parts.with_background(photos, given),
            SUBJECT: lambda given: parts.on_background(given, photos),
        }
        return {
            name: _edit(
                photos,
                edits[name](donors),
                edits[name](kin),
                is_matched & (have_subjects | (name == BORDER)),
            )
            for name in names
        }

    def of_mark(self, kind: int, batch: Batch) -> Edit:
        """The images of the mark's class lose it, and the others get it from their donors."""
        photos, is_owner = batch.photos, batch.classes == self.album.mark_classes[kind]
        edited, controls = photos.pixels.clone(), photos.pixels.clone()
        if (rows := is_owner & photos.marks[:, kind].flatten(1).any(1)).any():
            owners = photos[rows]
            own = owners.marks[:, kind, None]
            edited[rows], controls[rows] = (
                parts.erased(owners, own),
                parts.erased(owners, parts.elsewhere(owners, own)),
            )
        if (rows := ~is_owner).any():
            others, donors = photos[rows], self.album[batch.donors[rows]]
            given = parts.landing(others, donors, kind)
            edited[rows] = parts.with_marks(others, donors, given)
            controls[rows] = parts.with_patches(others, self.album[batch.kin[rows]], given)
        return _edit(photos, edited, controls, torch.tensor(True))
