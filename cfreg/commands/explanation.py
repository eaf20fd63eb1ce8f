"""Brings the images that a caller hands over, in any form, to the classifier's bytes."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib import metadata
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from cfreg.data.dataset import DataSettings, Pixels
from cfreg.data.images import (
    SUFFIXES,
    as_image,
    pixels_of,
    read_header,
    read_image,
    resized,
    to_bytes,
)
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.steps.actions import Shape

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
    found = sorted(
        file for file in path.iterdir() if file.suffix.lower() in SUFFIXES and file.name[0] != "."
    )
    if not found:
        raise UsageError(f"{path} holds no image files; folders inside it are not searched")
    return found


def checked_files(paths: Iterable[Path]) -> list[Path]:
    """The images at these paths.

    A look at their headers finds a slip before anything is trained.
    """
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
            raise UsageError(
                f"{has}, which is [H, W, C]; a tensor has its channels first, so use .permute(2, "
                "0, 1)"
            )
        values = values.transpose(2, 0, 1)
    if values.ndim != 3 or min(values.shape[1:]) <= MOST_CHANNELS:
        raise UsageError(f"{has}; one image is [C, H, W], and a batch is [N, C, H, W]")
    if len(values) != channels:
        advice = "; a batch of grey images is [N, 1, H, W]" if channels == 1 else ""
        raise UsageError(
            f"{has}, so its channels number {len(values)}, but the classifier takes "
            f"{channels}{advice}"
        )
    return values


def _in_bytes(values: NDArray[Any], settings: DataSettings) -> Pixels:
    if values.dtype == np.uint8:
        return values
    if values.dtype.kind not in "fiu" or (values.dtype.kind != "f" and not settings.pixel_range):
        raise UsageError(
            f"the image's type is {values.dtype}; give uint8 from 0 to 255, or floats from 0 to 1"
        )
    if not np.isfinite(values).all():
        raise UsageError("the image holds values that are NaN or infinite")
    low, high = float(values.min()), float(values.max())
    has = f"the image's values run from {low:.3g} to {high:.3g}"
    in_unit_range = low >= -ROUNDING and high <= 1 + ROUNDING
    if settings.pixel_range:
        black, white = settings.pixel_range
        if in_unit_range and white - black > MOST_NORMALISED:
            raise UsageError(
                f"{has}, but pixel_range puts black at {black:g} and white at {white:g}"
            )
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
    # It is the classifier's input already, and must not be cropped a second time.
    if pixels.shape == shape:
        return pixels.copy()
    image = as_image(pixels)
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
        raise UsageError(
            f"an image is a tensor, an array, a PIL image or a path, and not {type(given).__name__}"
        )


@dataclass(frozen=True)
class DeferredJudgement:
    """The way to the judges' verdict, which may take minutes if they are yet to be trained."""

    ask: Callable[[], float | None] = lambda: None
    is_at_hand: Callable[[], bool] = lambda: False


def likeliest(probabilities: dict[str, float]) -> str:
    return max(probabilities, key=probabilities.__getitem__)


@dataclass(frozen=True, repr=False)
class Explanation:
    image: Pixels
    counterfactual: Pixels | None
    before: dict[str, float]
    after: dict[str, float]
    """NaN if there is no counterfactual."""
    target: str
    file: Path | None
    reason: str = ""
    """Why there is no counterfactual."""
    _verdict: DeferredJudgement = field(default=DeferredJudgement(), compare=False)

    @property
    def is_valid(self) -> bool:
        return self.counterfactual is not None and likeliest(self.after) == self.target

    @cached_property
    def confirmed(self) -> float | None:
        """The share of the judges that see the target in the counterfactual; None if there are no
        sound judges.
        """
        return self._verdict.ask()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle cannot hold the judges, so it holds their verdict."""
        return {"confirmed": self.confirmed} | vars(self) | {"_verdict": None}

    def _probabilities(self, of: dict[str, float]) -> list[str]:
        shown = (likeliest(self.before), likeliest(of), self.target)
        return [f"p({name}) = {of[name]:.3f}" for name in dict.fromkeys(shown)]

    def _judgement(self) -> str:
        if self.counterfactual is None:
            return self.reason
        if not self.is_valid:
            return "It is not valid: the classifier does not assign it to the target."
        if "confirmed" not in vars(self) and not self._verdict.is_at_hand():
            return "No judges were asked whether it shows the target or only fools the network."
        if self.confirmed is None:
            return "The judges gave no verdict."
        said = f"{self.confirmed:.0%} of the judges see {self.target} in it."
        if self.confirmed >= 0.5:
            return f"Confirmed: {said}"
        return (
            f"Warning: {said} It may only fool your network, or show a shortcut that your network "
            "takes."
        )

    def __repr__(self) -> str:
        states = [self.before] if self.counterfactual is None else [self.before, self.after]
        change = " → ".join(", ".join(self._probabilities(state)) for state in states)
        return f"{change}. {self._judgement()}"

    def _repr_png_(self) -> bytes:
        return as_png(picture_of(self))


def picture_of(explanation: Explanation, original: Pixels | None = None) -> Image.Image:
    """`original` is the input at its file's resolution."""
    height, width = explanation.image.shape[1:]
    titles = [
        "\n".join([title, *explanation._probabilities(of)])
        for title, of in (
            (f"input, {height}×{width}", explanation.before),
            ("counterfactual", explanation.after),
        )
    ]
    return _comparison_picture(
        original, explanation.image, explanation.counterfactual, titles, explanation._judgement()
    )


def as_png(picture: Image.Image) -> bytes:
    file = io.BytesIO()
    picture.save(file, "png")
    return file.getvalue()


LEAST_PANEL_PIXELS = 288
MID_GREY = 128


def _change_panel(image: Pixels, counterfactual: Pixels) -> tuple[str, Pixels]:
    """Each channel's change about mid-grey, so that a spot which turned violet is violet."""
    change = counterfactual.astype(int) - image
    largest = int(np.abs(change).max())
    shown = MID_GREY + change * (MID_GREY - 1) / max(1, largest)
    return f"change, at most {largest} of 255:\ngrey means none", shown.round().astype(np.uint8)


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has little beyond ASCII, and class names are in any language."""
    file = metadata.distribution("matplotlib").locate_file(
        "matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf"
    )
    return ImageFont.truetype(str(file), size)


def _wrapped(text: str, font: ImageFont.FreeTypeFont, width: int) -> list[str]:
    lines = []
    for paragraph in text.split("\n"):
        first, *words = paragraph.split(" ")
        lines.append(first)
        for word in words:
            if font.getlength(f"{lines[-1]} {word}") <= width:
                lines[-1] += f" {word}"
            else:
                lines.append(word)
    return lines


def _comparison_picture(
    original: Pixels | None,
    image: Pixels,
    counterfactual: Pixels | None,
    titles: Sequence[str],
    verdict: str,
) -> Image.Image:
    """`original` is the input at its file's resolution, and `image` what the classifier saw.

    No panel is smaller.
    """
    panels = [(titles[0], image)]
    if original is not None and original.shape != image.shape:
        # Beside it alone, the lower resolution would pass for a change.
        panels.insert(0, ("original", original))
    if counterfactual is not None:
        panels += [(titles[1], counterfactual), _change_panel(image, counterfactual)]
    height, width = panels[0][1].shape[1:]
    zoom = math.ceil(LEAST_PANEL_PIXELS / width)  # whole, so that all pixels are of one size
    height, width = zoom * height, zoom * width

    gap = width // 20
    font, line = _font(gap), round(1.35 * gap)
    headings = [_wrapped(title, font, width) for title, _ in panels]
    whole_width = gap + len(panels) * (width + gap)
    footer = _wrapped(verdict, font, whole_width - 2 * gap)
    top = gap + line * max(map(len, headings))
    picture = Image.new("RGB", (whole_width, top + height + gap + line * len(footer)), "white")

    def write(lines: Sequence[str], left: int, first: int) -> None:
        for number, text in enumerate(lines):
            ImageDraw.Draw(picture).text((left, first + number * line), text, "black", font)

    for place, (_, pixels) in enumerate(panels):
        left = gap + place * (width + gap)
        write(headings[place], left, gap // 2)
        picture.paste(
            as_image(pixels).resize((width, height), Image.Resampling.NEAREST), (left, top)
        )
    write(footer, gap, top + height + gap // 2)
    return picture
