"""Images with the masks of their subject and of their marks."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

import cfreg
from cfreg.nn import inpainted
from cfreg_audit.filters import blurred, ring

BATCH_VALUES = 2**20

LIKE_BACKDROP = 0.1
"""A pixel that differs less than this from the backdrop around it may be part of that."""


@dataclass(frozen=True)
class Photos:
    pixels: Tensor
    subject: Tensor
    """`[N, 1, H, W]` truth values, which are all false for an image whose subject is not known."""
    marks: Tensor
    """`[N, K, H, W]` truth values, for each kind of mark."""

    def __getitem__(self, rows: Tensor) -> "Photos":
        return Photos(self.pixels[rows], self.subject[rows], self.marks[rows])

    @property
    def has_subject(self) -> Tensor:
        """A striking mark may be all that was taken for the subject."""
        is_more_than_marks = (self.subject & ~self.any_mark).sum((1, 2, 3)) > self.subject.sum(
            (1, 2, 3)
        ) / 3
        return is_more_than_marks & ~self.subject.flatten(1).all(1)

    @property
    def any_mark(self) -> Tensor:
        return self.marks.any(1, keepdim=True)

    @property
    def inner_zone(self) -> Tensor:
        """Where the look is measured: on the subject, or else in the middle, and never on a
        mark.
        """
        return (
            self.subject.where(self.has_subject.view(-1, 1, 1, 1), ~ring(self.pixels))
            & ~self.any_mark
        ).float()

    @cached_property
    def own_pixels(self) -> Tensor:
        """Weights of the subject, or of the whole image if it has none, without the marks.

        A mask also holds the backdrop between thin parts, such as fingers or a digit's strokes.
        That is left out, since an edit there would draw a new shape.
        """
        has_subject = self.has_subject.view(-1, 1, 1, 1)
        unlike = (self.pixels - inpainted(self.pixels, self.subject)).abs().amax(1, keepdim=True)
        region = (self.subject | ~has_subject) & ~self.any_mark
        weights = blurred(region.float(), 0.6).clamp(0, 1) * ~self.any_mark
        return weights * (unlike / LIKE_BACKDROP).clamp(max=1).where(has_subject, 1)

    @property
    def outer_zone(self) -> Tensor:
        return (~self.subject & ring(self.pixels) & ~self.any_mark).float()


def mask_files(images: list[Path], folder: Path) -> list[Path]:
    """For each image, the file of its name in the folder.

    Of several, the one whose folders are named like its own.
    """
    if not folder.is_dir():
        raise cfreg.UsageError(f"--masks: there is no folder {folder}")
    by_name = defaultdict(list)
    for file in folder.rglob("*"):
        if file.suffix.lower() in Image.registered_extensions():
            by_name[file.stem.casefold()].append(file)

    def shared_folders(image: Path, mask: Path) -> int:
        return len(set(image.parent.parts) & set(mask.relative_to(folder).parent.parts))

    found = []
    for image in images:
        masks = sorted(
            by_name[image.stem.casefold()], key=lambda mask: -shared_folders(image, mask)
        )
        if not masks:
            raise cfreg.UsageError(
                f"--masks: {folder} has no image named {image.stem}, as the mask of {image} must be"
            )
        if len(masks) > 1 and shared_folders(image, masks[0]) == shared_folders(image, masks[1]):
            raise cfreg.UsageError(
                f"--masks: both {masks[0]} and {masks[1]} could be that of {image}; keep one"
            )
        found.append(masks[0])
    return found


class Album:
    """One split of a task. The masks of an image are found when it is first taken."""

    def __init__(self, task: Any, split: str, masks: Path | None) -> None:
        self._task, self.images = task, getattr(task, split)
        self.labels: Tensor = self.images.labels.cpu()
        self.batch_size = max(2, min(64, BATCH_VALUES // self.images[0].numel()))
        self._mask_files = mask_files(task.files(split), masks.expanduser()) if masks else []
        self._known: dict[int, tuple[Tensor, Tensor]] = {}
        if masks:
            self._require_white_subjects()
        self.why_no_regions, self.regions = "", None
        try:
            self.regions = task.prior("regions")
        except cfreg.Skip as skip:
            self.why_no_regions = str(skip)
        self.mark_classes: list[int] = self.regions.mark_classes if self.regions else []

    def notes(self) -> Iterator[str]:
        if self.regions is None:
            yield f"no subject or mark was looked for, because {self.why_no_regions}"
        elif unsearched := set(self.labels.tolist()) - set(self.regions.searched_classes):
            yield (
                f"marks were not looked for in {len(unsearched)} of the classes; raise "
                "regions.images to include them"
            )

    def _own_mask(self, row: int) -> Tensor:
        """Masks are saved with 1 or 255 for white, and as JPEG too, which leaves faint noise in the
        black.
        """
        grey = self._task.read_image(self._mask_files[row]).mean(0, keepdim=True)
        mask: Tensor = grey > grey.max() / 2
        return mask

    def _require_white_subjects(self) -> None:
        masks = torch.stack(
            [self._own_mask(row) for row in range(0, len(self.labels), len(self.labels) // 16 + 1)]
        ).float()
        edge = ring(masks, 0.05)
        if masks[..., edge].mean() > masks[..., ~edge].mean() + 0.1:
            raise cfreg.UsageError(
                "--masks: these are white at the edge and black inside; make the subject white"
            )

    def _find_masks(self, rows: Tensor) -> None:
        images = self.images[rows]
        nothing = torch.zeros_like(images[:, :1], dtype=torch.bool)
        subjects, marks = self.regions.find(images) if self.regions else (nothing, nothing[:, :0])
        for row, subject, own_marks in zip(rows.tolist(), subjects.cpu(), marks.cpu(), strict=True):
            self._known[row] = self._own_mask(row) if self._mask_files else subject, own_marks

    def without_masks(self, rows: Tensor) -> Photos:
        pixels = self.images[rows].cpu()
        nothing = torch.zeros_like(pixels[:, :1], dtype=torch.bool)
        return Photos(pixels, nothing, nothing[:, :0])

    def __getitem__(self, rows: Tensor) -> Photos:
        if new := sorted(set(rows.tolist()) - self._known.keys()):
            for batch in torch.tensor(new).split(8):
                self._find_masks(batch)
        subjects, marks = zip(*(self._known[row] for row in rows.tolist()), strict=True)
        return Photos(self.images[rows].cpu(), torch.stack(subjects), torch.stack(marks))
