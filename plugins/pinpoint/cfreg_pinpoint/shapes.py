"""The last resort, which redraws the subject from several *donors*: training images of the target.

The donors are bent to fit the image and then averaged, so the result is none of them.
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from cfreg_pinpoint.edit import blurred

TRIED, BLENDED = 12, 5
"""So many of the nearest donors are bent, and the best of them are averaged."""
SIDE, KNOTS, STEPS = 32, 4, 12
"""They are bent at this size, by moving a grid of so many knots along each side."""
STIFFNESS = 1.0
BENDS = (1.0, 0.75, 0.5, 0.25, 0.0)
"""Shares of the best bend. A donor that is bent too far passes for the source."""


def _small(images: Tensor) -> Tensor:
    return interpolate(images, [min(SIDE, side) for side in images.shape[2:]], mode="area")


def _bent(images: Tensor, moves: Tensor) -> Tensor:
    same = torch.eye(2, 3).to(images).expand(len(images), 2, 3)
    grid = affine_grid(same, list(images.shape), align_corners=False)
    flow = interpolate(moves, images.shape[2:], mode="bicubic", align_corners=True)
    return grid_sample(images, grid + flow.permute(0, 2, 3, 1), "bicubic", "border", False).clamp(
        0, 1
    )


@torch.enable_grad()
def _best_moves(donors: Tensor, image: Tensor) -> Tensor:
    """Return the moves of the knots that bring each donor nearest to the image."""
    moves = donors.new_zeros(len(donors), 2, KNOTS, KNOTS).requires_grad_()
    pace = torch.zeros_like(moves)
    for step in range(STEPS):
        errors = (_bent(donors, moves) - image).square().mean((1, 2, 3)) / (image.var() + 1e-4)
        strain = sum(moves.diff(dim=axis).square().mean((1, 2, 3)) for axis in (2, 3))
        (gradient,) = torch.autograd.grad((errors + STIFFNESS * KNOTS**2 * strain).sum(), moves)
        size = gradient.square().mean((1, 2, 3), keepdim=True).sqrt() + 1e-6
        pace = 0.6 * pace + gradient / size
        moves = (moves - 0.01 * (1 - step / STEPS) * pace).detach().requires_grad_()
    return moves.detach()


def _blended(donors: Tensor) -> Tensor:
    """A mean is fainter than its parts, so it gets their values back, in its own order."""
    order = donors.mean(0).flatten(1).argsort(1)
    values = donors.flatten(2).sort(2).values.mean(0)
    return values.scatter(1, order, values).view(1, *donors.shape[1:])


def redrawings(image: Tensor, donors: Tensor) -> Iterator[Tensor]:
    """Yield images of the target that have ever less of the layout of one `[1, C, H, W]` image."""
    soft, soft_donors = (blurred(_small(one), 0.8) for one in (image, donors))
    nearest = (soft_donors - soft).flatten(1).norm(dim=1).argsort()[:TRIED]
    moves = _best_moves(soft_donors[nearest], soft)
    for share in BENDS:
        bent = _bent(donors[nearest], share * moves)
        yield _blended(bent[(bent - image).flatten(1).norm(dim=1).argsort()[:BLENDED]])
