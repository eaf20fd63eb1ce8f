"""The aspects of a whole image: how each is measured, and the edit that moves it.

Each is measured so that no frame or tag moves it, mostly on the middle of the image, and so that the others leave it
alone. Colours are shares of the light, contrast is relative to brightness, and sharpness and noise to contrast.
"""

import math
from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

MARGIN = 0.2
"""The share of each side that lies outside the middle, at either end."""
FAINT = 0.004
"""About one grey level. It keeps ratios finite in black or flat images."""
FINEST = 0.5
"""In cycles a pixel. Above it, a photograph holds little but noise."""


def margins(images: Tensor) -> tuple[int, int]:
    return round(MARGIN * images.shape[-2]), round(MARGIN * images.shape[-1])


def middle(images: Tensor) -> Tensor:
    rows, columns = margins(images)
    return images[..., rows:-rows, columns:-columns]


def ring(images: Tensor, share: float) -> Tensor:
    """An `[H, W]` mask of this share of each side at either end, and of at least one pixel."""
    rows, columns = (max(1, round(share * side)) for side in images.shape[-2:])
    mask = torch.ones(images.shape[-2:], dtype=torch.bool)
    mask[rows:-rows, columns:-columns] = False
    return mask


def each(values: Tensor) -> Tensor:
    """`[N]` or `[N, C]` values, shaped to multiply images."""
    return values.reshape(len(values), -1, 1, 1)


@cache
def _cosines(side: int) -> Tensor:
    """The orthonormal cosine transform, which mirrors an image at its edges and so sees no false edge there."""
    steps = torch.arange(side, dtype=torch.float32)
    waves = torch.cos(math.pi * steps[:, None] * (steps + 0.5) / side)
    return waves / waves.square().sum(1, keepdim=True).sqrt()


def _spectrum(images: Tensor) -> Tensor:
    return _cosines(images.shape[-2]) @ images @ _cosines(images.shape[-1]).T


def filtered(images: Tensor, response: Tensor) -> Tensor:
    return _cosines(images.shape[-2]).T @ (_spectrum(images) * response) @ _cosines(images.shape[-1])


def _frequencies(images: Tensor) -> Tensor:
    """In cycles a pixel, for each entry of the spectrum."""
    down, across = (torch.arange(side) / (2 * side) for side in images.shape[-2:])
    return torch.hypot(down[:, None], across)


def gaussian(images: Tensor, deviation: float | Tensor) -> Tensor:
    """What a Gaussian blur leaves of each frequency."""
    return torch.exp((-2 * (math.pi * deviation * _frequencies(images)) ** 2).clamp(min=-20))  # tinier floats are slow


def _light(images: Tensor) -> Tensor:
    return middle(images).mean(1, keepdim=True)


def _coarse_deviation(light: Tensor) -> Tensor:
    """The spread of light and dark at a scale that neither a slight blur nor noise reaches."""
    power = (_spectrum(light) * gaussian(light, min(light.shape[-2:]) / 12)).square().flatten(1)
    return (power[:, 1:].mean(1) + FAINT**2).sqrt()


def _grain(planes: Tensor) -> Tensor:
    """The deviation of white noise. It is as strong at every frequency, whereas a scene fades toward the highest."""
    power, frequencies = _spectrum(planes).square().mean(1), _frequencies(planes)
    finest, fine = (power[:, band].mean(1) for band in (frequencies > FINEST, (frequencies - 0.3).abs() < 0.05))
    scene_fades_to = 0.28  # the power of natural scenes falls with the square of the frequency, or faster
    return ((finest - scene_fades_to * fine) / (1 - scene_fades_to)).clamp(min=0).sqrt()


class Aspect:
    name: str
    tolerance: float
    """A difference in the statistic that is too small to matter."""
    edit: str
    """What is done to an image, in words that can follow "when"."""

    def measure(self, images: Tensor) -> Tensor:
        """`[N, D]` values."""
        raise NotImplementedError

    def toward(self, images: Tensor, goals: Tensor) -> Tensor:
        """The images with these values, or as near to them as the edit can get."""
        raise NotImplementedError

    def control(self, images: Tensor, edited: Tensor, values: Tensor, goals: Tensor) -> Tensor:
        """An edit as large as that from `values` to `goals`, which leads toward no other class: the opposite step."""
        return self.toward(images, 2 * values - goals)

    def in_words(self, step: Tensor) -> str:
        """What the images of a class are, whose values lie `step` from another's."""
        raise NotImplementedError


class _Direct(Aspect):
    """An aspect whose edit has a formula, which is exact until pixels clip."""

    def corrected(self, images: Tensor, lack: Tensor) -> Tensor:
        raise NotImplementedError

    def toward(self, images: Tensor, goals: Tensor) -> Tensor:
        for _ in range(4):
            images = self.corrected(images, goals - self.measure(images)).clamp(0, 1)
        return images


def _by_factor(step: Tensor, quality: str) -> str:
    return f"{abs(math.expm1(float(step))):.0%} {'higher' if step > 0 else 'lower'} in {quality}"


class Colour(_Direct):
    name, tolerance = "colour", 0.001
    edit = "the whole image is tinted until its middle has the average colour of another class"

    def measure(self, images: Tensor) -> Tensor:
        means = middle(images).mean((2, 3)) + FAINT / 10
        return means / means.sum(1, keepdim=True)

    def corrected(self, images: Tensor, lack: Tensor) -> Tensor:
        """Moves light between the channels of each pixel, and so leaves their sum as it was."""
        return images + each(lack) * images.sum(1, keepdim=True)

    def in_words(self, step: Tensor) -> str:
        colours = ("red", "green", "blue")
        return f"more {colours[int(step.argmax())]} and less {colours[int(step.argmin())]}"


class BackgroundColour(Colour):
    """A cast shows best on a plain background, since in the middle the subject's own colour may hide it."""

    edit = "the whole image is tinted, subject and all, until its background is coloured as in another class"
    LARGEST_CAST = 0.1
    """Backgrounds that differ by more are of different things, and belong to the border."""

    def measure(self, images: Tensor) -> Tensor:
        band = ring(images, 0.15) & ~ring(images, 0.05)
        pixels = images[..., band] + FAINT / 10
        shares = (pixels / pixels.sum(1, keepdim=True)).median(2).values  # a median, which no tag moves
        return shares - shares.mean(1, keepdim=True) + 1 / images.shape[1]


class Brightness(_Direct):
    name, tolerance = "brightness", 0.01
    edit = "the whole image is made as light or as dark as those of another class"

    def measure(self, images: Tensor) -> Tensor:
        return (_light(images).mean((2, 3)) + FAINT / 10).log()

    def corrected(self, images: Tensor, lack: Tensor) -> Tensor:
        return images * each(lack.exp())

    def in_words(self, step: Tensor) -> str:
        return _by_factor(step, "brightness")


class Contrast(_Direct):
    name, tolerance = "contrast", 0.025
    edit = "the light and dark parts of the whole image are set as far apart as in another class"

    def measure(self, images: Tensor) -> Tensor:
        light = _light(images)
        return (_coarse_deviation(light)[:, None] / (light.mean((2, 3)) + FAINT)).log()

    def corrected(self, images: Tensor, lack: Tensor) -> Tensor:
        means = each(middle(images).mean((2, 3)))
        return means + (images - means) * each(lack.exp())

    def in_words(self, step: Tensor) -> str:
        return _by_factor(step, "contrast")


class _Searched(Aspect):
    """An aspect whose edit has a strength from 0 to 1, which is found by bisection."""

    def raised(self, images: Tensor, strength: Tensor) -> Tensor:
        raise NotImplementedError

    def lowered(self, images: Tensor, strength: Tensor) -> Tensor:
        raise NotImplementedError

    def _search(self, edit: Callable[[Tensor, Tensor], Tensor], images: Tensor, goals: Tensor, sign: int) -> Tensor:
        low, high = torch.zeros(len(images)), torch.ones(len(images))
        for _ in range(8):
            strength = (low + high) / 2
            lack = goals - self.measure(edit(images, each(strength)).clamp(0, 1))
            is_enough = sign * lack[:, 0] <= self.tolerance / 4
            low, high = low.where(is_enough, strength), strength.where(is_enough, high)
        return edit(images, each(high)).clamp(0, 1)

    def toward(self, images: Tensor, goals: Tensor) -> Tensor:
        edited, is_below = images.clone(), (self.measure(images) < goals)[:, 0]
        for rows, edit, sign in ((is_below, self.raised, 1), (~is_below, self.lowered, -1)):
            if rows.any():
                edited[rows] = self._search(edit, images[rows], goals[rows], sign)
        return edited


class Sharpness(_Searched):
    name, tolerance = "sharpness", 0.06
    edit = "the whole image is made as sharp or as blurred as those of another class"

    def measure(self, images: Tensor) -> Tensor:
        """The mean, over the fine octaves, of the detail that rises above the noise."""
        light = _light(images)
        power, frequencies = _spectrum(light).square()[:, 0], _frequencies(light)
        noise = power[:, frequencies > FINEST].mean(1)
        octaves = [0.16] + [lowest for lowest in (0.08, 0.04) if lowest * min(light.shape[-2:]) >= 5]
        bands = torch.stack([power[:, (frequencies > low) & (frequencies < 2 * low)].mean(1) for low in octaves])
        detail = (bands - noise).maximum(bands / 10) + (FAINT / 10) ** 2
        return (detail.log().mean(0) / 2 - _coarse_deviation(light).log())[:, None]

    def _blur(self, images: Tensor, strength: Tensor) -> Tensor:
        return gaussian(images, strength * max(3, min(images.shape[-2:]) / 20))

    def lowered(self, images: Tensor, strength: Tensor) -> Tensor:
        return filtered(images, self._blur(images, strength))

    def raised(self, images: Tensor, strength: Tensor) -> Tensor:
        """Undoes a blur. The highest frequencies hold mostly rounding, so they gain no more than lower ones."""
        kept = self._blur(images, strength)
        least = kept[..., 0, round(2 * 0.32 * images.shape[-1])].clamp(min=1 / 25)  # at 0.32 cycles a pixel
        return filtered(images, 1 / kept.maximum(each(least)))

    def control(self, images: Tensor, edited: Tensor, values: Tensor, goals: Tensor) -> Tensor:
        """A blur is compared with adding what it took away."""
        controls, sharpened = 2 * images - edited, (goals > values)[:, 0] & (edited != images).flatten(1).any(1)
        if sharpened.any():
            controls[sharpened] = self.toward(images[sharpened], (2 * values - goals)[sharpened])
        return controls

    def in_words(self, step: Tensor) -> str:
        return _by_factor(step, "sharpness")


def _white_noise(images: Tensor) -> Tensor:
    """Seeded by each image, so that it is the same at every strength and in every batch."""
    seeds = (images * 255).round().long().sum((1, 2, 3)).tolist()
    return torch.stack([torch.randn(images.shape[1:], generator=torch.Generator().manual_seed(one)) for one in seeds])


def _size(change: Tensor) -> Tensor:
    return each(change.square().mean((1, 2, 3)).sqrt())


def _less_power(planes: Tensor, variance: Tensor) -> Tensor:
    power = _spectrum(planes).square().mean(1, keepdim=True)
    local_power = filtered(power, gaussian(power, 2.5)).clamp(min=1e-10)
    response = (1 - variance / local_power).clamp(min=0).sqrt()
    response[..., 0, 0] = 1
    return filtered(planes, response)


class Noise(_Searched):
    name, tolerance = "noise", 0.08
    edit = "the whole image is made as grainy or as smooth as those of another class"

    def measure(self, images: Tensor) -> Tensor:
        relative = _grain(middle(images)) / _coarse_deviation(_light(images))
        # Noise far below a tenth of the contrast cannot be told from fine texture, so it counts for little.
        return torch.hypot(relative, torch.tensor(0.1)).log()[:, None]

    def raised(self, images: Tensor, strength: Tensor) -> Tensor:
        return images + 0.4 * strength**2 * _white_noise(images)

    def lowered(self, images: Tensor, strength: Tensor) -> Tensor:
        """Takes the power of white noise off every frequency, so the scene keeps its own and does not blur."""
        variance, grey = (0.4 * strength**2) ** 2, images.mean(1, keepdim=True)
        colour, channels = images - grey, images.shape[1]
        return _less_power(grey, variance / channels) + _less_power(colour, variance * (1 - 1 / channels))

    def control(self, images: Tensor, edited: Tensor, values: Tensor, goals: Tensor) -> Tensor:
        """Added noise is noise either way round, so it is compared with broad patches of light and shade."""
        patches = filtered(_white_noise(images)[:, :1], gaussian(images, min(images.shape[-2:]) / 8))
        as_large = patches * _size(edited - images) / _size(patches)
        return images + torch.where(each(goals > values), as_large, images - edited)

    def in_words(self, step: Tensor) -> str:
        return "noisier" if step > 0 else "less noisy"


COLOUR = Colour()
ASPECTS = (COLOUR, Brightness(), Contrast(), Sharpness(), Noise())
BORDER = "border"
BORDER_EDIT = "an image's edges and corners are replaced with those of an image of another class"
NAMES = (*(aspect.name for aspect in ASPECTS), BORDER)
