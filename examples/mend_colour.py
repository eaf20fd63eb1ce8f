"""Copies the training images of a folder, and replaces the colour cast of each with a random one.

python examples/mend_colour.py stained/ mended/
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

WIDEST_CAST = 0.2


def mend(folder, copy):
    chance = np.random.default_rng(0)
    for file in sorted(folder.glob("train/*/*")):
        pixels = np.asarray(Image.open(file).convert("RGB"))
        # The outermost pixels show the background, which should be grey.
        background = (
            np.median(np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]]), 0) + 1
        )
        gains = (
            background.mean() / background * np.exp(chance.uniform(-WIDEST_CAST, WIDEST_CAST, 3))
        )
        place = copy / file.relative_to(folder).with_suffix(".png")
        place.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray((pixels * gains).round().clip(0, 255).astype(np.uint8)).save(place)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds train/CLASS/*.png")
    parser.add_argument("copy", type=Path)
    mend(**vars(parser.parse_args()))
