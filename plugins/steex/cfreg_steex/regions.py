"""Unsupervised regions: clusters of pixels by colour and place, the same for all images."""

import torch
from torch import Tensor
from torch.nn.functional import one_hot

PIXELS_TO_CLUSTER = 20_000
LEAST_CONTRAST = 0.02


def _described(images: Tensor) -> Tensor:
    """`[N, H, W, C + 2]`: each pixel's colour and place.

    Colour is relative to its image, so that a tint or a dimming belongs to the style and leaves the
    map alone.
    """
    centred = images - images.mean((2, 3), keepdim=True)
    colours = (
        centred
        / centred.std((1, 2, 3), keepdim=True).clamp(min=LEAST_CONTRAST)
        / images.shape[1] ** 0.5
    )
    axes = [torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:]]
    places = torch.stack(torch.meshgrid(axes, indexing="ij")).expand(len(images), -1, -1, -1)
    return torch.cat([colours, places], 1).permute(0, 2, 3, 1)


def find_centres(images: Tensor, count: int) -> Tensor:
    """`[count, C + 2]`: the typical pixel of each region, from the darkest to the brightest."""
    from sklearn.cluster import KMeans  # slow to import, and only training needs it

    pixels = _described(images).flatten(0, 2)
    sample = pixels[torch.randint(len(pixels), (PIXELS_TO_CLUSTER,))].cpu().numpy()
    clusters = KMeans(count, n_init=1, random_state=int(torch.randint(2**31, ()))).fit(sample)
    centres = torch.from_numpy(clusters.cluster_centers_).to(images.device)
    return centres[centres[:, :-2].sum(1).argsort()]


def region_maps(images: Tensor, centres: Tensor) -> Tensor:
    """`[N, regions, H, W]`: 1 where a pixel is nearest to that region's centre, and 0 elsewhere."""
    nearest = (centres.square().sum(1) - 2 * _described(images) @ centres.T).argmin(3)
    return one_hot(nearest, len(centres)).float().permute(0, 3, 1, 2)
