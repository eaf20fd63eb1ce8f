"""Edits that are measured in closed form.

Each makes one statistic of a group of images that of another.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, conv_transpose2d, pad

from cfreg_pinpoint.evidence import believed, difference, from_opponents, to_opponents

State = dict[str, Tensor]
WINDOW = 6


def _quantiles(values: Tensor, shares: Tensor) -> Tensor:
    """`[N, bands, shares]` from `[N, bands, H, W]`."""
    ordered = values.flatten(2).sort(2).values
    return ordered[..., (shares * (ordered.shape[2] - 1)).round().long().to(ordered.device)]


def _along_curves(values: Tensor, knots: Tensor, heights: Tensor) -> Tensor:
    """For `[N, bands, H, W]` values, the height of each band's broken line.

    It is level beyond its ends.
    """
    flat = values.transpose(0, 1).flatten(1).contiguous()
    right = torch.searchsorted(knots.contiguous(), flat).clamp(1, knots.shape[1] - 1)
    low, high = knots.gather(1, right - 1), knots.gather(1, right)
    share = ((flat - low) / (high - low).clamp_min(1e-6)).clamp(0, 1)
    found = heights.gather(1, right - 1).lerp(heights.gather(1, right), share)
    return found.view(values.shape[1], len(values), *values.shape[2:]).transpose(0, 1)


def _smoothed(maps: Tensor, reach: int) -> Tensor:
    return avg_pool2d(maps, 2 * reach + 1, 1, reach, count_include_pad=False)


class Edit:
    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        """Ways to make images like `before` look like `after`."""
        raise NotImplementedError

    def change(self, state: State, images: Tensor) -> Tensor:
        """What is to be added to the images."""
        raise NotImplementedError


class Tone(Edit):
    """A curve for each channel, which gives its values the other group's histogram."""

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        # Dense at the ends, where a drawing's ink is.
        shares = torch.linspace(-4.5, 4.5, 33).sigmoid()
        own, wanted = _quantiles(before, shares), _quantiles(after, shares)
        shift, by_chance = difference(to_opponents(own), to_opponents(wanted))
        weights = shares.to(shift) * (1 - shares.to(shift))
        shift = shift * believed(shift.square() @ weights, by_chance @ weights)[:, None]
        return [{"knots": own.mean(0), "shift": from_opponents(shift[None])[0]}]

    def change(self, state: State, images: Tensor) -> Tensor:
        return _along_curves(images, state["knots"], state["shift"])


class Shade(Edit):
    """One image that is added to all: the difference of the groups' means, wherever it is sure."""

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        def levelled(images: Tensor) -> Tensor:
            return to_opponents(images - images.flatten(2).median(2).values[..., None, None])

        shift, by_chance = difference(levelled(before), levelled(after))
        shift = shift * believed(_smoothed(shift.square(), 1), _smoothed(by_chance, 1), doubt=4)
        return [{"shift": from_opponents(shift[None])[0]}]

    def change(self, state: State, images: Tensor) -> Tensor:
        return state["shift"].expand_as(images)


class Spectrum(Edit):
    """A gain for each frequency of the whole image, which gives it the other group's power."""

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        def log_power(images: Tensor) -> Tensor:
            return torch.log(
                torch.fft.fft2(to_opponents(images), norm="ortho").abs().square() + 1e-5
            )

        shift, by_chance = difference(log_power(before), log_power(after))
        states = []
        for doubt in (3, 12):  # the second keeps only narrow peaks
            gain = (shift * believed(shift.square(), by_chance, doubt) / 2).exp()
            states.append({"gain": gain})
        return states

    def change(self, state: State, images: Tensor) -> Tensor:
        spectrum = torch.fft.fft2(to_opponents(images))
        return from_opponents(torch.fft.ifft2(spectrum * (state["gain"] - 1)).real)


def _cosines(like: Tensor) -> Tensor:
    """The orthonormal cosine basis of a window, without its constant."""
    places = torch.arange(WINDOW).to(like)
    waves = torch.nn.functional.normalize(
        torch.cos(places[:, None] * (places + 0.5) * math.pi / WINDOW)
    )
    return torch.einsum("ai,bj->abij", waves, waves).flatten(0, 1)[1:, None]


def _detail(images: Tensor, stride: int = 1) -> Tensor:
    """`[N, bands, H′, W′]`: the cosine coefficients of every window."""
    planes = pad(to_opponents(images), [WINDOW - 1] * 4, "replicate").flatten(0, 1)[:, None]
    return torch.unflatten(
        conv2d(planes, _cosines(images), stride=stride), 0, images.shape[:2]
    ).flatten(1, 2)


def _detail_levels(images: Tensor) -> Tensor:
    """`[N, bands, quantiles]`: the logarithm of each band's strength, from its faint to its strong
    places.
    """
    shares, stride = torch.linspace(-1.5, 6, 16).sigmoid(), max(2, min(images.shape[2:]) // 21)
    levels = [_quantiles(_detail(part, stride).abs(), shares) for part in images.split(16)]
    return (torch.cat(levels) + 0.002).log()


class Detail(Edit):
    """A curve for each band of fine detail, after Heeger and Bergen.

    Strong and faint detail get their own gains.
    """

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        own = _detail_levels(before)
        shift, by_chance = difference(own, _detail_levels(after))
        return [{"knots": own.mean(0), "gain": (shift * believed(shift.square(), by_chance)).exp()}]

    def change(self, state: State, images: Tensor) -> Tensor:
        detail = _detail(images)
        added = detail * (
            _along_curves((detail.abs() + 0.002).log(), state["knots"], state["gain"]) - 1
        )
        planes = conv_transpose2d(
            added.reshape(-1, WINDOW**2 - 1, *added.shape[2:]), _cosines(images)
        )
        rim = WINDOW - 1
        return from_opponents(planes[..., rim:-rim, rim:-rim].reshape(images.shape)) / WINDOW**2
