"""The one way in which counterfactuals are taken in, from a plugin or from a file."""

import numpy as np
from numpy.typing import NDArray

from cfreg.steps.facts import PixelFacts


def admit(images: NDArray[np.float32], clip: bool, eight_bit: bool = False) -> PixelFacts:
    """In place, blank every image that is not finite and clip and round the others. Returns the counts to report."""
    finite = np.isfinite(images).all(axis=(-3, -2, -1))
    images[~finite] = np.nan
    outside = int(((images < 0) | (images > 1)).sum())
    if clip:
        np.clip(images, 0, 1, out=images)
    if eight_bit:
        images[:] = (images * 255).round() / 255
    return PixelFacts(rows=finite.size, values=int(finite.sum()) * int(np.prod(images.shape[-3:])), outside=outside)
