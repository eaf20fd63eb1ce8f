"""Has an explainer change a few test images, and sorts its changes into kinds by their pixels
alone.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from cfreg_audit.asking import EXAMPLES, Example
from cfreg_audit.filters import blurred, ring
from cfreg_audit.pictures import as_picture

MOST_EXPLAINED = 24
TITLES = {
    "colour": "The colour of the whole image",
    "brightness": "The brightness of the whole image",
    "contrast": "The contrast of the whole image",
    "sharpness": "The sharpness of the whole image",
    "border": "Something near the border or in a corner",
    "details": "A few small details",
    "speckle": "Fine speckle, which may only fool the model",
    "shape": "Shape or texture over a wide area",
}


@dataclass(frozen=True)
class Kind:
    name: str
    count: int
    place: str
    heat: Tensor | None
    """`[H, W]`: where the changes of this kind fall, from 0 to 1. None if they show private
    training images.
    """
    examples: Sequence[Example]

    @property
    def title(self) -> str:
        return TITLES[self.name]


@dataclass(frozen=True)
class Changes:
    explainer: str
    target: int
    tried: int
    kinds: Sequence[Kind]
    """Of the valid counterfactuals, the commonest first."""

    @property
    def valid(self) -> int:
        return sum(kind.count for kind in self.kinds)


def _accounted_for(change: Tensor, parts: Sequence[Tensor]) -> float:
    """The share of the change that is a weighted sum of these parts."""
    basis, wanted = torch.stack(list(parts)).flatten(1).T.double(), change.reshape(-1, 1).double()
    weights = torch.linalg.lstsq(basis, wanted, rcond=1e-5, driver="gelsd").solution
    return float((basis @ weights).square().sum() / wanted.square().sum())


def _whole_image_kind(image: Tensor, change: Tensor) -> str | None:
    channels = [channel * image.mean(0) for channel in torch.eye(len(image))[..., None, None]]
    parts = {
        "brightness": [image],
        "contrast": [image - image.mean((1, 2), keepdim=True)],
        "sharpness": [image - blurred(image, deviation) for deviation in (0.7, 1.5)],
    }
    if (
        _accounted_for(change, [*channels, *(part for some in parts.values() for part in some)])
        < 0.6
    ):
        return None
    shares = {name: _accounted_for(change, some) for name, some in parts.items()}
    # A tint dims the image too, and it is the tint that one sees.
    is_tinted = _accounted_for(change, [image, *channels]) > max(shares.values()) + 0.15
    return "colour" if is_tinted else max(shares, key=shares.__getitem__)


def kind_of(image: Tensor, changed: Tensor) -> str:
    change = changed - image
    energy = change.square().sum(0)
    is_compact = energy.flatten().topk(energy.numel() // 10).values.sum() > 0.75 * energy.sum()
    if blurred(change, 1.0).square().sum() < 0.11 * energy.sum() and not is_compact:
        return "speckle"
    if energy[ring(change)].sum() > 0.9 * energy.sum():
        return "border"
    return _whole_image_kind((image + changed) / 2, change) or (
        "details" if is_compact else "shape"
    )


def place_of(heat: Tensor) -> str:
    ninths = torch.stack(
        [part.sum() for band in heat.tensor_split(3, 0) for part in band.tensor_split(3, 1)]
    )
    names = (
        "top left",
        "top",
        "top right",
        "left",
        "middle",
        "right",
        "bottom left",
        "bottom",
        "bottom right",
    )
    if ninths.max() > ninths.sum() / 2:
        name = names[int(ninths.argmax())]
        return "in the middle" if name == "middle" else f"at the {name}"
    outside = heat[ring(heat)].sum() / heat.sum()
    return (
        "near the edge"
        if outside > 0.85
        else "in the middle"
        if outside < 0.35
        else "all over the image"
    )


def _kind(name: str, examples: Sequence[Example], task: Any) -> Kind:
    energies = torch.stack([(one.changed - one.image).square().sum(0) for one in examples])
    heat = (energies / energies.sum((1, 2), keepdim=True)).mean(0)
    changed, images = (
        torch.stack([one.changed for one in examples]),
        torch.stack([one.image for one in examples]),
    )
    # The map of few changes would show their outlines too.
    if task.shows_private_image(changed, images).any():
        return Kind(name, len(examples), place_of(heat), None, [])
    return Kind(
        name, len(examples), place_of(heat), (heat / heat.max()).sqrt(), examples[:EXAMPLES]
    )


def explained(
    name: str,
    explainer: Callable[..., Any],
    images: Tensor,
    predicted: Tensor,
    target: int,
    task: Any,
) -> Changes:
    by_kind = defaultdict(list)
    for image, before in zip(images, predicted.tolist(), strict=True):
        result = explainer(as_picture(image), target=task.classes[target])
        if result.is_valid:
            changed = torch.tensor(result.counterfactual) / 255
            by_kind[kind_of(image, changed)].append(Example(image, changed, before, target))
    kinds = [_kind(kind, examples, task) for kind, examples in by_kind.items()]
    return Changes(name, target, len(images), sorted(kinds, key=lambda kind: -kind.count))
