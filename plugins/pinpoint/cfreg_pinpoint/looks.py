"""The edits of light and colour.

Two classes also differ in what they show. So each edit has few parameters, and measures them by
values that the size and shape of the subject hardly move.
"""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from cfreg_pinpoint.edit import Edit, State, blurred, differ, quantiles

DARK = 0.1
"""Below this brightness, a ratio of two pixels means nothing."""
LEAST_LIGHT, LEAST_TONE, LEAST_SATURATION = 0.1, 0.01, 0.15
"""The smallest differences that are worth an edit."""
LEAST_OFFSET, MOST_OFFSET = 0.5, 3


def _typical(images: Tensor) -> Tensor:
    return images.median(0).values


def usual_shift(before: Tensor, after: Tensor) -> Tensor:
    """Return by how much each channel differs between two classes at most places.

    A larger subject moves the median of an image, but not that.
    """
    return (_typical(after) - _typical(before)).flatten(1).median(1).values


def _light_field(before: Tensor, after: Tensor) -> Tensor:
    """Fit the ratio of two classes' usual brightness at each place by a parabola, as `[H, W]`."""
    own, wanted = (_typical(images.mean(1)).flatten() for images in (before, after))
    is_lit = (own > DARK) & (wanted > DARK)
    if is_lit.float().mean() < 0.5:
        return torch.ones_like(before[0, 0])

    sides = (torch.linspace(-1, 1, side).to(own) for side in before.shape[2:])
    down, across = torch.meshgrid(*sides, indexing="ij")
    terms = [down**0, down, across, down**2, across**2, down * across]
    basis = torch.stack(terms, 2).flatten(0, 1)
    ratios, weights = own / wanted.clamp_min(DARK), is_lit.float()
    for _ in range(12):  # the subject, where the classes really differ, comes to count less
        weighted = basis.T * weights
        field: Tensor = basis @ torch.linalg.solve(weighted @ basis, weighted @ ratios)
        errors = (ratios - field).abs()
        weights = is_lit / (1 + (errors / (errors[is_lit].median() + 1e-3)).square())
    return field.clamp_min(DARK).view(before.shape[2:])


class Light(Edit):
    """A smooth field of light, as from a lamp at one side or a lens that darkens the corners."""

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        field = _light_field(before, after)
        even, odd = (_light_field(before[first::2], after[first::2]) for first in (0, 1))
        by_chance = (even - odd).std() / 2
        if field.max() - field.min() < LEAST_LIGHT or field.std() < 3 * by_chance:
            return None
        # What all places have in common is left to `Tone`.
        return {"gain": torch.ones_like(field[0, 0]).clamp(field.min(), field.max()) / field}

    def applied(self, state: State, images: Tensor) -> Tensor:
        return images * state["gain"]


class Saturation(Edit):
    """The strength of the colours."""

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        def saturation(images: Tensor) -> Tensor:
            light = images.mean(1, keepdim=True)
            varying = (images - light).flatten(2).var(2).mean(1)
            return ((varying + 1e-5) / (light.flatten(1).var(1) + 1e-5)).log() / 2

        if before.shape[1] == 1:
            return None
        own, wanted = saturation(before), saturation(after)
        step = wanted.median() - own.median()
        is_different = differ(own, wanted) and step.abs() > LEAST_SATURATION
        return {"gain": step.exp().clamp_max(3)} if is_different else None

    def applied(self, state: State, images: Tensor) -> Tensor:
        return images.mean(1, keepdim=True).lerp(images, state["gain"])


class Tone(Edit):
    """A curve for each channel, which moves its shadows, its usual value and its highlights."""

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        knots, wanted = (_typical(quantiles(one, 0.01, 0.5, 0.99)) for one in (before, after))
        shifts = wanted - knots
        shifts[:, 1] = usual_shift(before, after)
        return {"knots": knots, "shifts": shifts} if shifts.abs().max() > LEAST_TONE else None

    def applied(self, state: State, images: Tensor) -> Tensor:
        low, middle, high = state["knots"].T[..., None, None]
        at_low, at_middle, at_high = state["shifts"].T[..., None, None]
        below = ((middle - images) / (middle - low).clamp_min(0.02)).clamp(0, 1)
        above = ((images - middle) / (high - middle).clamp_min(DARK)).clamp(0, 1.5)
        shifts: Tensor = at_middle + below * (at_low - at_middle) + above * (at_high - at_middle)
        return images + shifts


class Fringes(Edit):
    """Colour that lies to one side of every edge, since the channels are out of register.

    Scenes have no preferred side, so what is found comes from the camera.
    """

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        if before.shape[1] == 1:
            return None
        own, wanted = _offsets(before[:64]), _offsets(after[:64])
        offsets = own.median(0).values - wanted.median(0).values
        return {"offsets": offsets} if offsets.abs().max() > LEAST_OFFSET else None

    def applied(self, state: State, images: Tensor) -> Tensor:
        same = torch.eye(2).to(images).expand(3, 2, 2)
        moves = 2 * state["offsets"] / images.new_tensor(images.shape[:1:-1])
        grid = affine_grid(torch.cat([same, moves[..., None]], 2), [3, *images.shape[1:]], False)
        moved = grid_sample(images.transpose(0, 1), grid, "bicubic", "border", align_corners=False)
        moved = moved.transpose(0, 1)

        # What was added after the camera has no fringes, and must not get any.
        def colour_detail(one: Tensor) -> Tensor:
            hues = one - one.mean(1, keepdim=True)
            return blurred((hues - blurred(hues, 1.5)).square().sum(1, keepdim=True), 1)

        return moved.where(colour_detail(moved) < colour_detail(images), images)


def _offsets(images: Tensor) -> Tensor:
    """Return `[N, 3, 2]`: how far each channel lies across and down from the middle one."""
    detail = images - blurred(images, 1.5)
    detail = detail / (
        blurred(detail.square(), 2).sqrt() + 0.01
    )  # so that no mark outweighs the scene
    shifts = torch.cartesian_prod(*[torch.arange(-MOST_OFFSET, MOST_OFFSET + 1)] * 2)
    fits = [
        (detail.roll((-down, -across), (2, 3)) * detail[:, 1:2]).mean((2, 3))
        for across, down in shifts.tolist()
    ]
    return shifts.to(images)[torch.stack(fits, 2).argmax(2).cpu()]
