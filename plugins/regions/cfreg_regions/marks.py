"""Finds kinds of mark: small things that recur in the images of one class, and that the other
classes lack.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate, max_pool2d, normalize

from cfreg.nn import inpainted

MOST_KINDS = 6
FEWEST_IMAGES, LEAST_SHARE = 3, 0.15
"""A mark is in at least so many images of its class, and in this share of them."""
LEAST_GAP, LEAST_GAP_ON_SUBJECT, LEAST_GAP_ON_EDGE = 0.3, 0.24, 0.4
"""By so much a mark's patches resemble each other more than anything in another class, in cosine
similarity.

Fainter differences are found in every backdrop and outline, so they count only well inside the
subject, as spots are.
"""
MOST_AREA = 0.15
LEAST_COLOUR_GAP = 0.12
"""A thing on the rim of the subject is told from it by a colour that differs this much."""
CANDIDATES = 1 / 4
"""The share of each image's patches that may start a kind: those that are least like the rest of
the image.
"""


@dataclass(frozen=True)
class Kind:
    label: int
    centre: Tensor
    threshold: Tensor
    """A patch shows the mark if its similarity to the centre is higher."""
    gap: float
    found: Tensor
    """`[N, P]`: the patches that show it."""


def _gaps(centres: Tensor, features: Tensor, labels: Tensor, label: int) -> tuple[Tensor, Tensor]:
    """For each centre, the similarity that the least similar class reaches, and how far its own
    class exceeds that.
    """
    best = torch.stack([(centres @ patches.T).amax(1) for patches in features], 1)
    own, others = (
        best[:, labels == label],
        [other for other in labels.unique().tolist() if other != label],
    )
    elsewhere = torch.stack([best[:, labels == other].quantile(0.85, 1) for other in others]).amin(
        0
    )
    count = max(FEWEST_IMAGES, round(LEAST_SHARE * own.shape[1]))
    # One of them is the patch's own image.
    return elsewhere, own.topk(count + 1).values[:, -1] - elsewhere


def _grown(seed: Tensor, features: Tensor, labels: Tensor, label: int) -> Kind:
    """Moves the centre from one patch to the mean of all that resemble it."""
    centre, own = seed, features[labels == label]
    for _ in range(2):
        elsewhere, gap = _gaps(centre[None], features, labels, label)
        similarity = own @ centre
        nearest = similarity > similarity.quantile(1 - MOST_AREA / 2, 1, keepdim=True)
        centre = normalize(
            own[nearest & (similarity > elsewhere + gap.clamp(min=0) / 2)].sum(0), dim=0
        )
    (elsewhere,), (gap,) = _gaps(centre[None], features, labels, label)
    threshold = elsewhere + gap.clamp(min=0) / 3
    # A striking mark colours the features of all that it lies on. What stands out from that is the
    # mark itself.
    similarity = own @ centre
    showing = similarity[similarity.amax(1) > threshold]
    if len(showing) and (around := showing.quantile(1 - MOST_AREA, 1).median()) > threshold:
        gap = showing.amax(1).median() - around
        threshold = around + gap / 2
    return Kind(
        label,
        centre,
        threshold,
        float(gap),
        (features @ centre > threshold) & (labels == label)[:, None],
    )


def _kinds_of_class(features: Tensor, labels: Tensor, label: int, inside: Tensor) -> Iterator[Kind]:
    own = features[labels == label]
    likeness = (own @ own.transpose(1, 2)).kthvalue(round((1 - MOST_AREA) * own.shape[1])).values
    is_unusual = likeness.argsort(1).argsort(1) < CANDIDATES * own.shape[1]
    seeds, is_inside = own[is_unusual], inside[labels == label][is_unusual]
    promise = _gaps(seeds, features, labels, label)[1] / torch.where(
        is_inside, LEAST_GAP_ON_SUBJECT, LEAST_GAP
    )
    for _ in range(2 * MOST_KINDS):
        best = promise.argmax()
        if promise[best] < 0.5:  # a single patch has a smaller gap than the mean of many
            return
        kind = _grown(seeds[best], features, labels, label)
        promise[(seeds @ kind.centre > kind.threshold) | (seeds @ seeds[best] > 0.8)] = 0
        areas, lies_inside = kind.found.float().mean(1), inside[kind.found].float().mean() > 0.6
        least_gap = LEAST_GAP_ON_SUBJECT if lies_inside else LEAST_GAP
        if kind.gap >= least_gap and areas[areas > 0].median() <= MOST_AREA:
            yield kind


def plain_edges(images: Tensor, subjects: Tensor, grid: tuple[int, int]) -> Tensor:
    """`[N, P]`: the patches along the subject's outline, if both sides have their usual colours."""
    subjects = subjects[:, None].float()
    cover = adaptive_avg_pool2d(subjects, grid)
    is_edge = (max_pool2d(cover, 3, 1, 1) > 0.2) & (max_pool2d(1 - cover, 3, 1, 1) > 0.2)
    foreign = torch.zeros_like(cover)
    for side in (subjects, 1 - subjects):
        shares, sums = (adaptive_avg_pool2d(one, grid) * is_edge for one in (side, images * side))
        usual = sums.sum((2, 3), keepdim=True) / shares.sum((2, 3), keepdim=True)
        foreign += (sums - shares * usual).abs().amax(1, keepdim=True)
    return (is_edge & (foreign < LEAST_COLOUR_GAP)).flatten(1)


def learn_marks(features: Tensor, labels: Tensor, inside: Tensor, edges: Tensor) -> list[Kind]:
    """The clearest kinds first.

    `features` are `[N, P, D]`, and `inside` marks the patches well inside the subject. A faint
    kind that lies mostly on `edges` is the subject's shape, as a raised finger is, and no mark.
    """
    classes = [
        label for label in labels.unique().tolist() if (labels == label).sum() > FEWEST_IMAGES
    ]
    found = [kind for label in classes for kind in _kinds_of_class(features, labels, label, inside)]
    kinds: list[Kind] = []
    for kind in sorted(found, key=lambda kind: -kind.gap):
        if kind.gap < LEAST_GAP_ON_EDGE and edges[kind.found].float().mean() > 0.5:
            continue
        if all((kind.found & other.found).sum() < kind.found.sum() / 3 for other in kinds):
            kinds.append(kind)
    return kinds[:MOST_KINDS]


def outline(image: Tensor, subject: Tensor, patches: Tensor) -> Tensor:
    """The `[H, W]` pixels of a mark: those in and beside its patches that stand out from the
    surface around them.
    """
    if not patches.any():
        return torch.zeros_like(subject)
    grids = torch.stack([patches.float(), max_pool2d(patches[None].float(), 3, 1, 1)[0]])
    core, near = interpolate(grids[None], image.shape[1:], mode="bilinear")[0]
    core, near, reach = core > 0.4, near > 0.7, max(1, round(min(image.shape[1:]) / 100))
    mask: Tensor = near
    for _ in range(3):  # the smaller the hole, the better the surface under it is known
        surface = inpainted(image[None], mask[None, None], subject[None, None])[0]
        difference = (image - surface).abs().amax(0) * near
        stands_out = (difference > max(0.08, 0.45 * float(difference[core].quantile(0.95)))).numpy(
            force=True
        )
        parts, _ = ndimage.label(ndimage.binary_dilation(stands_out, np.ones((3, 3)), reach))
        touched = np.unique(parts[core.numpy(force=True) & stands_out])
        mask = torch.tensor(ndimage.binary_fill_holes(np.isin(parts, touched)), device=image.device)
    return mask
