"""What every reader shares: its settings, its result, the limits and the split."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, field_validator

from cfreg.errors import UsageError
from cfreg.plugin.settings import Settings, split_list

MIN_SIDE, MAX_SIDE = 16, 256
MAX_IMAGES = 1_000_000
MAX_BYTES = 2**31
TEST_SHARE = 0.2

Pixels = NDArray[np.uint8]
Labels = NDArray[np.int64]
Arrays = dict[str, NDArray[Any]]


class DataSettings(Settings):
    as_frozen: ClassVar[bool] = False
    """Whether to read as suites of format 1 did, slips and all. Their checksum then vouches for the result."""

    data: str = "mnist-5k"
    """A folder of images, a CSV file of labels, an .npz file, or the name of an installed data set."""
    classes: tuple[str, ...] = ()
    """The classifier's outputs: all names in order, a .txt file of them, `imagenet`, or some as in `281=cat`."""
    label: str | None = None
    """Of several labels that an image may have, the one to explain. The classes are then `not NAME` and `NAME`."""
    file_column: str | None = None
    """The CSV column that names the image files, if its heading is not a usual one."""
    label_column: str | None = None
    """The CSV column that holds the classes, if its heading is not a usual one."""
    split_column: str | None = None
    """The CSV column that says train or test, if its heading is not a usual one; or `none`."""
    size: tuple[int, int] | None = None
    """Resize images to SIDE or HEIGHTxWIDTH, from 16 to 256."""
    crop: Literal["none", "center", "center-floor"] = "none"
    """`center` keeps proportions and cuts off what overhangs `size`. `center-floor` rounds as transformers does."""
    crop_share: float = Field(1.0, ge=0.25, le=1)
    """The share of each side that is kept. Resizing to 256 and cropping 224 is 0.875."""
    interpolation: Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"] = "bilinear"
    """The filter with which images are resized."""
    channels: int | None = None
    """Convert images to grey (1) or colour (3)."""
    layout: Literal["nchw", "nhwc"] | None = None
    """Order of an .npz file's axes, nchw or nhwc, if their sizes do not tell."""
    pixel_range: tuple[float, float] | None = None
    """LOW,HIGH: the values of black and white, in images that are not 8-bit."""
    background: Literal["black", "white"] | None = None
    """What shows through transparent pixels: black or white."""

    @field_validator("crop", "interpolation", mode="before")
    @classmethod
    def _as_spelled_here(cls, value: Any) -> Any:
        return value.lower().replace("centre", "center") if isinstance(value, str) else value

    @field_validator("size", mode="before")
    @classmethod
    def _sides(cls, value: Any) -> Any:
        sides = re.split(r"\s*[x×,]\s*", str(value).lower()) if isinstance(value, str | int) else value
        return sides * 2 if sides is not None and len(sides) == 1 else sides

    @field_validator("size")
    @classmethod
    def _within_limits(cls, size: tuple[int, int] | None) -> tuple[int, int] | None:
        if size and not all(MIN_SIDE <= side <= MAX_SIDE for side in size):
            raise ValueError(f"a side must be from {MIN_SIDE} to {MAX_SIDE} pixels")
        return size

    @field_validator("channels")
    @classmethod
    def _grey_or_colour(cls, channels: int | None) -> int | None:
        if channels not in (None, 1, 3):
            raise ValueError("must be 1 or 3")
        return channels

    @field_validator("pixel_range", mode="before")
    @classmethod
    def _low_and_high(cls, value: Any) -> Any:
        ends = split_list(value)
        if ends is not None and (len(ends) != 2 or float(ends[0]) >= float(ends[1])):
            raise ValueError("give LOW,HIGH, as in 0,255")
        return ends


@dataclass(frozen=True)
class Outputs:
    """What a data set expects of a network's outputs."""

    count: int
    or_more: bool = False
    """Whether the user numbered only some."""
    label: int | None = None
    """The output of `--label`."""


@dataclass(frozen=True)
class Split:
    images: Iterable[Pixels]
    """Each is `[C, H, W]`. They may be decoded only as they are asked for, so go through them once."""
    labels: Labels


Splits = dict[str, Split]
"""`train` and `test`."""


@dataclass(frozen=True)
class DataSet:
    classes: tuple[str, ...]
    fingerprint: Callable[[], object]
    """Changes whenever the content does."""
    read: Callable[[], Splits]
    notes: tuple[str, ...] = ()
    """What follows a colon in one names the user's files, and is shown only in the terminal."""
    outputs: Outputs | None = None
    """None until the classes have been matched with a network's outputs."""
    without_images: frozenset[int] = frozenset()
    """The classes that only stand for an output."""
    public: bool = False
    """Whether anyone can get these images, so that a file for others may hold some."""
    target: str | None = None
    sources: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """A plugin's defaults for `--target` and, in each task, for `--source`."""
    settings: DataSettings = field(default_factory=DataSettings)
    """Those with which it was opened."""
    files: Mapping[str, Sequence[Path]] = field(default_factory=dict)
    """Those of `train` and `test`, in the order of their images, if the data is image files."""
    column: Callable[[str], Mapping[Path, str]] | None = None
    """For a table of labels: each file's cell under a heading."""

    def load(self) -> Arrays:
        """All of it in memory: `train_images`, `train_labels`, `test_images` and `test_labels`."""
        arrays: Arrays = {}
        for name, split in self.read().items():
            arrays |= {f"{name}_images": np.array(list(split.images), np.uint8), f"{name}_labels": split.labels}
        return arrays


def check_limits(where: Path | str, count: int, channels: int, size: Sequence[int]) -> None:
    if not all(MIN_SIDE <= side <= MAX_SIDE for side in size):
        raise UsageError(
            f"the images of {where} are {size[0]}×{size[1]}, but a side must be from {MIN_SIDE} to {MAX_SIDE} "
            "pixels; resize them with --size"
        )
    if count > MAX_IMAGES:
        raise UsageError(f"{where} holds over {MAX_IMAGES:,} images; give --data a sample of them")
    if (needed := count * channels * size[0] * size[1]) > MAX_BYTES:
        raise UsageError(
            f"{where} would take {needed / 2**30:.1f} GiB as pixels, and the limit is {MAX_BYTES // 2**30} GiB; "
            "use a smaller --size, or give --data a sample of the images"
        )


def test_rows(labels: Labels) -> NDArray[np.bool_]:
    """A stratified split. It ignores the run's seed, so that a test image never becomes a training image."""
    is_test = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        count = min(len(rows) - 1, max(1, round(TEST_SHARE * len(rows))))
        is_test[np.random.RandomState(0).permutation(rows)[:count]] = True
    return is_test
