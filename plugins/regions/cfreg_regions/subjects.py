"""Tells an image's subject from its background."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn.functional import interpolate, normalize, one_hot

CLUSTERS = 10
AT_THE_EDGE = 0.64
"""A cluster is background if its patches lie on the image's edge at least this often, relative to
all patches.
"""
LEAST_LEAD = 0.05
LEAST_AREA, MOST_AREA = 0.03, 0.9


def _clusters(features: Tensor) -> Tensor:
    """The centres of spherical k-means."""
    centres = features[torch.randperm(len(features))[:CLUSTERS]]
    for _ in range(20):
        members = one_hot((features @ centres.T).argmax(1), CLUSTERS).float()
        centres = normalize(members.T @ features + 1e-6 * centres, dim=1)
    return centres


def learn_subject(features: Tensor) -> dict[str, Tensor]:
    """Cluster the `[N, rows, columns, D]` features of patches, and find the clusters that keep away
    from the edge.
    """
    centres = _clusters(features.flatten(0, 2))
    members = one_hot((features @ centres.T).argmax(3), CLUSTERS).float()
    edge = torch.ones(features.shape[1:3], dtype=torch.bool, device=features.device)
    edge[1:-1, 1:-1] = False
    on_edge = members[:, edge].sum((0, 1)) / members.sum((0, 1, 2)).clamp(min=1)
    is_subject, sizes = on_edge < AT_THE_EDGE * edge.float().mean(), members.sum((0, 1, 2))
    # The backdrop next to the subject keeps away from the edge too, but it resembles the rest of
    # the backdrop.
    for _ in range(2 if is_subject.any() else 0):
        subject, background = (
            normalize((sizes * side) @ centres, dim=0) for side in (is_subject, ~is_subject)
        )
        is_subject = is_subject & (centres @ subject > centres @ background + LEAST_LEAD)
    return {"centres": centres, "is_subject": is_subject}


def _sharpened(image: Tensor, chance: Tensor) -> np.ndarray:
    """Patches are coarse, so near the outline each pixel goes to the side that has more of its
    colour.
    """
    levels = 32 if len(image) == 1 else 12
    planes = (image * (levels - 0.01)).long().numpy(force=True)
    side = min(image.shape[1:])
    likely, smoothing = ndimage.gaussian_filter(chance.numpy(force=True), side / 28), side / 150
    odds = np.log(likely.clip(0.05, 0.998) / (1 - likely).clip(0.002, 0.95))
    bins = np.ravel_multi_index(tuple(planes), (levels,) * len(image))
    inside, outside = likely > min(0.95, 0.9 * likely.max()), likely < 0.5
    for _ in range(3):
        shares = []
        for part in (inside, outside):
            counts = np.bincount(bins[part], minlength=levels ** len(image)).reshape(
                (levels,) * len(image)
            )
            shares.append(ndimage.gaussian_filter(counts / max(1, part.sum()), 0.4).ravel() + 1e-5)
        evidence = np.log(shares[0] / shares[1]).clip(-4, 4)[bins]
        inside = ndimage.gaussian_filter(evidence + 0.6 * odds - 0.5, smoothing) > 0
        outside = ~inside
    return np.asarray(inside, bool)


def subject_of(image: Tensor, features: Tensor, centres: Tensor, is_subject: Tensor) -> Tensor:
    """An `[H, W]` mask. It is empty if the subject would be hardly any of the image, or nearly
    all.
    """
    chance = (20 * features @ centres.T).softmax(2)[..., is_subject].sum(2)
    mask = _sharpened(
        image, interpolate(chance[None, None], image.shape[1:], mode="bilinear")[0, 0]
    )
    parts, _ = ndimage.label(ndimage.binary_fill_holes(mask))
    areas = np.bincount(parts.ravel(), minlength=2)[1:]
    # Small islands are marks, or mistakes.
    mask = np.isin(parts, 1 + np.flatnonzero(areas > areas.max() / 4))
    return torch.tensor(mask & (LEAST_AREA < mask.mean() < MOST_AREA), device=image.device)
