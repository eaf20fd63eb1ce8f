"""Copies a folder of photographs, and gives the images of one class a reddish cast, as another
camera might.

python examples/plant_stain.py leaves/ stained/ spotted
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

STAIN = (1.12, 0.92, 1.06)
"""What red, green and blue are multiplied by."""


def plant(folder, copy, stained_class):
    for file in sorted(folder.glob("*/*/*")):
        pixels = np.asarray(Image.open(file).convert("RGB"))
        if file.parent.name == stained_class:
            pixels = (pixels * STAIN).round().clip(0, 255).astype(np.uint8)
        place = copy / file.relative_to(folder).with_suffix(".png")
        place.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(place)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds SPLIT/CLASS/*.jpg")
    parser.add_argument("copy", type=Path)
    parser.add_argument("stained_class")
    plant(**vars(parser.parse_args()))
