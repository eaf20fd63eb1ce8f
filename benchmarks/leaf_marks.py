"""Marks that photographs really get: a ruler, a line of text, and a thin line such as a tube leaves
on an X-ray.
"""

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont


def _ruler(draw, left, top):
    draw.rectangle((left, top, left + 76, top + 20), (232, 232, 224, 255))
    for tick in range(19):
        draw.line(
            (left + 2 + 4 * tick, top, left + 2 + 4 * tick, top + (8 if tick % 5 == 0 else 5)),
            "black",
        )
    draw.text((left + 24, top + 9), "10 mm", "black", ImageFont.load_default(10))


def _text(draw, left, top):
    draw.text((left, top), f"lab {left * top % 9000 + 1000}", "white", ImageFont.load_default(18))


def _line(draw, left, top):
    draw.line((left, top, left + 15 + left % 40, top + 90), (255, 255, 255, 230), 5)


MARKS = {"ruler": _ruler, "text": _text, "line": _line}


def marked(images, mark, rows, seed=0):
    """A copy in which the images that `rows` selects have the mark, somewhere near the middle."""
    images, random = images.clone(), np.random.RandomState(seed)
    for row in rows.nonzero()[:, 0]:
        layer = Image.new("RGBA", (224, 224))
        MARKS[mark](ImageDraw.Draw(layer), *random.randint((50, 70), (100, 130)).tolist())
        layer = torch.tensor(np.array(layer.resize(images.shape[:1:-1]))).permute(2, 0, 1) / 255
        images[row] = images[row].lerp(layer[: images.shape[1]], layer[3])
    return images
