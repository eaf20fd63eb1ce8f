"""Brings the images that a caller hands over, in any form, to the classifier's bytes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from cfreg.data.dataset import DataSettings, Pixels
from cfreg.data.image_files import SUFFIXES, pixels_of, read_header, read_image
from cfreg.data.pixels import resized, to_bytes
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.steps.facts import Shape

MOST_CHANNELS = 4
"""An axis that is no longer than this holds channels, and a longer one is a side."""
ROUNDING = 1e-3
"""How far resampling or half precision may carry a value beyond [0, 1]."""
MOST_NORMALISED = 16
"""Standardised pixels stay well below this, and those from 0 to 255 rise above it."""


@dataclass(frozen=True)
class GivenImage:
    pixels: Pixels
    file: Path | None = None


def _image_files(path: Path) -> list[Path]:
    """The images in a folder, or else the path itself."""
    if not path.is_dir():
        return [path]
    found = sorted(file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and file.name[0] != ".")
    if not found:
        raise UsageError(f"{path} holds no image files; folders inside it are not searched")
    return found


def checked_files(paths: Iterable[Path]) -> list[Path]:
    """The images at these paths. A look at their headers finds a slip before anything is trained."""
    files = [file for path in paths for file in _image_files(path)]
    for file in files:
        read_header(file)
    return files


def is_one_image(given: object) -> bool:
    if isinstance(given, str | PathLike):
        return not user_path(given).is_dir()
    if isinstance(given, np.ndarray | torch.Tensor):
        return given.ndim < 4
    return isinstance(given, Image.Image)


def _channels_first(values: NDArray[Any], channels: int, is_tensor: bool) -> NDArray[Any]:
    """`[C, H, W]`. Torch has one order of axes, and numpy's users have two."""
    has = f"the image has the shape {list(values.shape)}"
    values = values[None] if values.ndim == 2 else values
    if values.ndim == 3 and values.shape[2] <= MOST_CHANNELS < min(values.shape[:2]):
        if is_tensor:
            raise UsageError(f"{has}, which is [H, W, C]; a tensor has its channels first, so use .permute(2, 0, 1)")
        values = values.transpose(2, 0, 1)
    if values.ndim != 3 or min(values.shape[1:]) <= MOST_CHANNELS:
        raise UsageError(f"{has}; one image is [C, H, W], and a batch is [N, C, H, W]")
    if len(values) != channels:
        advice = "; a batch of grey images is [N, 1, H, W]" if channels == 1 else ""
        raise UsageError(f"{has}, so its channels number {len(values)}, but the classifier takes {channels}{advice}")
    return values


def _in_bytes(values: NDArray[Any], settings: DataSettings) -> Pixels:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "fiu" or (values.dtype.kind != "f" and not settings.pixel_range):
        raise UsageError(f"the image's type is {values.dtype}; give uint8 from 0 to 255, or floats from 0 to 1")
    if not np.isfinite(values).all():
        raise UsageError("the image holds values that are NaN or infinite")
    low, high = float(values.min()), float(values.max())
    has = f"the image's values run from {low:.3g} to {high:.3g}"
    in_unit_range = low >= -ROUNDING and high <= 1 + ROUNDING
    if settings.pixel_range:
        black, white = settings.pixel_range
        if in_unit_range and white - black > MOST_NORMALISED:
            raise UsageError(f"{has}, but pixel_range puts black at {black:g} and white at {white:g}")
        return to_bytes(values, black, white)
    if in_unit_range:
        return to_bytes(values, 0, 1)
    if low >= 0 and MOST_NORMALISED < high <= 255:
        raise UsageError(f"{has}, but floats must lie in [0, 1]; divide it by 255")
    raise UsageError(
        f"{has}, but floats must lie in [0, 1]. If it is normalised, give it as it was before, "
        "and load the explainer with normalize='imagenet' or normalize=(mean, std)"
    )


def _from_array(given: NDArray[Any] | torch.Tensor, shape: Shape, settings: DataSettings) -> Pixels:
    if isinstance(given, torch.Tensor):
        values = (given.float() if given.is_floating_point() else given).numpy(force=True)
    else:
        values = np.asarray(given)
    pixels = _in_bytes(_channels_first(values, shape[0], isinstance(given, torch.Tensor)), settings)
    if pixels.shape == shape:  # it is the classifier's input already, and must not be cropped a second time
        return pixels.copy()
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    return resized(image, shape[0], shape[1:], settings, "the image")


def given_images(given: object, shape: Shape, settings: DataSettings) -> Iterator[GivenImage]:
    """Each image in a file, a folder, a PIL image, an array, a tensor, or a list of those."""
    if isinstance(given, str | PathLike):
        for file in _image_files(user_path(given)):
            yield GivenImage(read_image(file, shape[0], shape[1:], settings), file)
    elif isinstance(given, Image.Image):
        yield GivenImage(pixels_of(given, shape[0], shape[1:], settings, "the image"))
    elif isinstance(given, np.ndarray | torch.Tensor):
        for image in given if given.ndim == 4 else [given]:
            yield GivenImage(_from_array(image, shape, settings))
    elif isinstance(given, list | tuple | Iterator):
        for item in given:
            yield from given_images(item, shape, settings)
    else:
        raise UsageError(f"an image is a tensor, an array, a PIL image or a path, and not {type(given).__name__}")
