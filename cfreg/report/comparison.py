"""The picture of one explanation: an input, its counterfactual, and the change.

It is drawn with Pillow, since importing matplotlib takes longer than most explanations.
"""

import math
from collections.abc import Sequence
from importlib import metadata

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

LEAST_PANEL_PIXELS = 288
MID_GREY = 128
Pixels = NDArray[np.uint8]


def as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))


def _change_panel(image: Pixels, counterfactual: Pixels) -> tuple[str, Pixels]:
    """Each channel's change about mid-grey, so that a spot which turned violet is violet."""
    change = counterfactual.astype(int) - image
    largest = int(np.abs(change).max())
    shown = MID_GREY + change * (MID_GREY - 1) / max(1, largest)
    return f"change, at most {largest} of 255:\ngrey means none", shown.round().astype(np.uint8)


def _font(size: int) -> ImageFont.FreeTypeFont:
    """Pillow's own font has little beyond ASCII, and class names are in any language."""
    file = metadata.distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")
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


def comparison(
    original: Pixels | None, image: Pixels, counterfactual: Pixels | None, titles: Sequence[str], verdict: str
) -> Image.Image:
    """`original` is the input at its file's resolution, and `image` what the classifier saw. No panel is smaller."""
    panels = [(titles[0], image)]
    if original is not None and original.shape != image.shape:
        panels.insert(0, ("original", original))  # beside it alone, the lower resolution would pass for a change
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
        picture.paste(as_image(pixels).resize((width, height), Image.Resampling.NEAREST), (left, top))
    write(footer, gap, top + height + gap // 2)
    return picture
