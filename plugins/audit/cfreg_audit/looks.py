"""The look of an image, aspect by aspect: how each is measured, and the edit that moves it.

Each measure is made so that the other aspects leave it alone. Colours are ratios of the channels,
contrast is relative to brightness, and sharpness and noise are relative to contrast.
"""

import io

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, pad

from cfreg_audit.filters import MARGIN, blurred, each, filtered, frequencies, gaussian, spectrum
from cfreg_audit.pictures import as_picture

FAINT = 0.004
"""About one grey level. It keeps ratios finite in black or flat images."""
FINEST = 0.5
"""In cycles a pixel. Above it, a photograph holds little but noise."""
BLOCK = 8
"""The side of JPEG's blocks."""


class Look:
    name: str
    tolerance: float
    """A difference in the measure that is too small to matter."""
    needs_colour = False

    def measure(self, images: Tensor, zone: Tensor) -> Tensor:
        """`[N, D]` values, for the pixels that `zone` marks.

        They are NaN for an image that lacks the aspect.
        """
        raise NotImplementedError

    def measure_around(self, images: Tensor, zone: Tensor) -> Tensor:
        """The same for a zone around the subject."""
        return self.measure(images, zone)

    def step(self, values: Tensor, goals: Tensor) -> Tensor:
        return (goals - values).nan_to_num()

    def moved(self, images: Tensor, step: Tensor, zone: Tensor) -> Tensor:
        """The images after this step, or after as much of it as leaves them looking like
        photographs.
        """
        raise NotImplementedError

    def probes(self, images: Tensor, zone: Tensor) -> tuple[Tensor, Tensor]:
        """Two clear changes, one each way, for data in which the classes do not differ."""
        raise NotImplementedError


def _mean(images: Tensor, zone: Tensor) -> Tensor:
    """`[N, C]`."""
    return (images * zone).sum((2, 3)) / zone.sum((2, 3)).clamp(min=1e-3)


def _light(images: Tensor) -> Tensor:
    return images.mean(1, keepdim=True)


def is_grey(images: Tensor) -> Tensor:
    """A grey photograph has no colour to give or take; that is a matter of saturation."""
    return (images - _light(images)).abs().amax((1, 2, 3)) < FAINT


class _Tone(Look):
    """An aspect that is the logarithm of a factor, by which each pixel is scaled on its own."""

    probe_steps: Tensor

    def probes(self, images: Tensor, zone: Tensor) -> tuple[Tensor, Tensor]:
        first, second = (
            self.moved(images, step.expand(len(images), -1), zone) for step in self.probe_steps
        )
        return first, second


class Colour(_Tone):
    name, tolerance, needs_colour = "colour", 0.008, True
    probe_steps = torch.tensor([[0.15, 0, -0.15], [-0.15, 0, 0.15]])

    def measure(self, images: Tensor, zone: Tensor) -> Tensor:
        means = (_mean(images, zone) + FAINT).log()
        return (means - means.mean(1, keepdim=True)).masked_fill(
            is_grey(images)[:, None], torch.nan
        )

    def moved(self, images: Tensor, step: Tensor, zone: Tensor) -> Tensor:
        tinted = images * each(step.clamp(-0.7, 0.7).exp())
        tinted = tinted * each(
            (_mean(_light(images), zone) + FAINT) / (_mean(_light(tinted), zone) + FAINT)
        )
        return images.where(each(is_grey(images)), tinted)


class Saturation(Look):
    name, tolerance, needs_colour = "saturation", 0.04, True
    HARDLY_COLOURED = 0.015
    """Ratios of fainter colours mean nothing, so this is added to every measure."""

    def measure(self, images: Tensor, zone: Tensor) -> Tensor:
        """How strong the colours are, and how much they vary.

        A tint raises only the first, and spots the second.
        """
        # The even and the odd columns share their colours but not their noise, so their product
        # holds no noise.
        chromas, weights = [], adaptive_avg_pool2d(zone, 12)
        for first in (0, 1):
            sums, shares = (
                adaptive_avg_pool2d(one[..., first::2], 12) for one in (images * zone, zone)
            )
            coarse = sums / shares.clamp(min=1e-3)
            chromas.append((coarse - _light(coarse)) / (_light(coarse) + 10 * FAINT))
        varying = [chroma - each(_mean(chroma, weights)) for chroma in chromas]
        powers = torch.stack(
            [_mean(even * odd, weights).mean(1) for even, odd in (chromas, varying)], 1
        )
        by_chance = _mean((chromas[0] - chromas[1]).square(), weights).mean(1, keepdim=True) / 8
        return ((powers - by_chance).clamp(min=0) + self.HARDLY_COLOURED**2).log() / 2

    def step(self, values: Tensor, goals: Tensor) -> Tensor:
        """The part of the difference that both measures show."""
        steps = goals - values
        return (steps.amin(1).clamp(min=0) + steps.amax(1).clamp(max=0))[:, None].expand(-1, 2)

    def moved(self, images: Tensor, step: Tensor, zone: Tensor) -> Tensor:
        now = (2 * self.measure(images, zone)).exp()
        before, after = (
            (one - self.HARDLY_COLOURED**2).clamp(min=1e-12)
            for one in (now, now * (2 * step).exp())
        )
        return _light(images) + (images - _light(images)) * each(
            (after / before).amin(1).sqrt().clamp(max=2)
        )

    def probes(self, images: Tensor, zone: Tensor) -> tuple[Tensor, Tensor]:
        return _light(images).lerp(images, 1.5), _light(images).lerp(images, 0.5)


class Brightness(_Tone):
    name, tolerance = "brightness", 0.015
    probe_steps = torch.tensor([[1.5], [0.5]]).log()

    def measure(self, images: Tensor, zone: Tensor) -> Tensor:
        return (_mean(_light(images), zone) + FAINT).log()

    def moved(self, images: Tensor, step: Tensor, zone: Tensor) -> Tensor:
        return images * each(step.exp().clamp(0.2, 5))


class Contrast(_Tone):
    name, tolerance = "contrast", 0.04
    probe_steps = torch.tensor([[1.4], [0.6]]).log()

    def measure(self, images: Tensor, zone: Tensor) -> Tensor:
        """At a scale that neither a slight blur nor noise reaches.

        Nothing outside the zone is blurred into it.
        """
        light, scale = _light(images), min(images.shape[2:]) / 24
        mean = _mean(light, zone)
        coarse = blurred((light - each(mean)) * zone, scale)
        return ((_mean(coarse.square(), zone) + FAINT**2).sqrt() / (mean + FAINT)).log()

    def moved(self, images: Tensor, step: Tensor, zone: Tensor) -> Tensor:
        light = _light(images)
        return images + (light - each(_mean(light, zone))) * each(step.exp().clamp(0.35, 2) - 1)


def _middle(images: Tensor, share: float) -> Tensor:
    """This share of each side, but at most 96 pixels a side, for speed.

    It begins at a corner of JPEG's blocks.
    """
    spans = []
    for side in images.shape[2:]:
        length = max(2 * BLOCK, min(96, round(share * side)))
        start = BLOCK * round((side - length) / 2 / BLOCK)
        spans.append(slice(start, start + length))
    return images[..., spans[0], spans[1]]


class _Texture(Look):
    """An aspect of the fine detail.

    It is measured on a rectangle, and its edit's strength is found by bisection.
    """

    probe_strengths: tuple[float, float]
    measured_share = 1 - 2 * MARGIN

    def of_rectangle(self, images: Tensor) -> Tensor:
        """`[N]` values."""
        raise NotImplementedError

    def raised(self, images: Tensor, strength: Tensor) -> Tensor:
        raise NotImplementedError

    def lowered(self, images: Tensor, strength: Tensor) -> Tensor:
        raise NotImplementedError

    def measure(self, images: Tensor, zone: Tensor) -> Tensor:
        return self.of_rectangle(_middle(images, self.measured_share))[:, None]

    def measure_around(self, images: Tensor, zone: Tensor) -> Tensor:
        return self.of_rectangle(images[..., : max(10, round(0.15 * images.shape[2])), :])[:, None]

    def moved(self, images: Tensor, step: Tensor, zone: Tensor) -> Tensor:
        edited = images.clone()
        for sign, edit in ((1, self.raised), (-1, self.lowered)):
            if (rows := sign * step[:, 0] > self.tolerance).any():
                middle = _middle(images[rows], self.measured_share)
                goals, low, high = (
                    self.of_rectangle(middle) + step[rows, 0],
                    torch.zeros(len(middle)),
                    torch.ones(len(middle)),
                )
                for _ in range(6):
                    strength = (low + high) / 2
                    is_enough = (
                        sign * (goals - self.of_rectangle(edit(middle, each(strength)).clamp(0, 1)))
                        <= 0
                    )
                    low, high = low.where(is_enough, strength), strength.where(is_enough, high)
                edited[rows] = edit(images[rows], each(high))
        return edited

    def probes(self, images: Tensor, zone: Tensor) -> tuple[Tensor, Tensor]:
        up, down = (
            torch.full((len(images), 1, 1, 1), strength) for strength in self.probe_strengths
        )
        return self.raised(images, up), self.lowered(images, down)


def _coarse_deviation(light: Tensor) -> Tensor:
    power = (spectrum(light) * gaussian(light, min(light.shape[-2:]) / 12)).square().flatten(1)
    return (power[:, 1:].mean(1) + FAINT**2).sqrt()


class Sharpness(_Texture):
    name, tolerance, probe_strengths = "sharpness", 0.08, (0.15, 0.25)
    WIDEST_BLUR, MOST_GAIN, MOST_CHANGE = 4, 12, 0.035

    def of_rectangle(self, images: Tensor) -> Tensor:
        """The mean, over the fine octaves, of the detail that rises above the noise."""
        light = _light(images)
        power, cycles = spectrum(light).square()[:, 0], frequencies(light)
        noise = power[:, cycles > FINEST].mean(1)
        octaves = [0.24, 0.16] + [
            lowest for lowest in (0.08, 0.04) if lowest * min(light.shape[-2:]) >= 5
        ]
        bands = torch.stack(
            [power[:, (cycles > low) & (cycles < 2 * low)].mean(1) for low in octaves]
        )
        detail = (bands - noise).maximum(bands / 10) + (FAINT / 10) ** 2
        return detail.log().mean(0) / 2 - _coarse_deviation(light).log()

    def lowered(self, images: Tensor, strength: Tensor) -> Tensor:
        return blurred(images, self.WIDEST_BLUR * strength)

    def raised(self, images: Tensor, strength: Tensor) -> Tensor:
        """Undoes a blur. The highest frequencies hold mostly rounding, so they gain no more than
        lower ones.
        """
        deviation = self.WIDEST_BLUR * strength
        least = torch.exp(-2 * (torch.pi * deviation * 0.25) ** 2).clamp(min=1 / self.MOST_GAIN)
        change = filtered(images, 1 / gaussian(images, deviation).maximum(least)) - images
        # A smooth surface cannot be made as detailed as a rough one, and would only get halos.
        return images + change * each(
            (self.MOST_CHANGE / change.std((1, 2, 3)).clamp(min=1e-6)).clamp(max=1)
        )


def _white_noise(images: Tensor) -> Tensor:
    """Seeded by each image, so that it is the same at every strength and in every batch."""
    seeds = (images * 255).round().long().sum((1, 2, 3)).tolist()
    return torch.stack(
        [
            torch.randn(images.shape[1:], generator=torch.Generator().manual_seed(one))
            for one in seeds
        ]
    )


def _less_power(planes: Tensor, variance: Tensor) -> Tensor:
    power = spectrum(planes).square().mean(1, keepdim=True)
    response = (1 - variance / blurred(power, 2.5).clamp(min=1e-10)).clamp(min=0).sqrt()
    response[..., 0, 0] = 1
    return filtered(planes, response)


class Noise(_Texture):
    name, tolerance, probe_strengths = "noise", 0.1, (0.5, 0.4)
    MOST_NOISE = 0.1

    def of_rectangle(self, images: Tensor) -> Tensor:
        """White noise is as strong at every frequency, whereas a scene fades toward the highest."""
        power, cycles = spectrum(images).square().mean(1), frequencies(images)
        finest, fine = (
            power[:, band].mean(1) for band in (cycles > FINEST, (cycles - 0.3).abs() < 0.05)
        )
        # The power of natural scenes falls with the square of the frequency, or faster.
        scene_fades_to = 0.28
        grain = ((finest - scene_fades_to * fine) / (1 - scene_fades_to)).clamp(min=0).sqrt()
        # Noise far below a tenth of the contrast cannot be told from fine texture, so it counts for
        # little.
        return torch.hypot(grain / _coarse_deviation(_light(images)), torch.tensor(0.1)).log()

    def raised(self, images: Tensor, strength: Tensor) -> Tensor:
        return images + self.MOST_NOISE * strength**2 * _white_noise(images)

    def lowered(self, images: Tensor, strength: Tensor) -> Tensor:
        """Takes the power of white noise off every frequency, so the scene keeps its own and does
        not blur.
        """
        variance, grey, channels = (
            (self.MOST_NOISE * strength**2) ** 2,
            _light(images),
            images.shape[1],
        )
        return _less_power(grey, variance / channels) + _less_power(
            images - grey, variance * (1 - 1 / channels)
        )


def _as_jpeg(image: Tensor, quality: int) -> Tensor:
    as_picture(image.clamp(0, 1)).save(file := io.BytesIO(), "JPEG", quality=quality)
    return torch.tensor(np.atleast_3d(np.array(Image.open(file)))).permute(2, 0, 1) / 255


def _without_seams(images: Tensor, strength: Tensor) -> Tensor:
    """Spreads each step between two blocks over those blocks, along the rows."""
    steps = images.diff(dim=3)
    at_seams = torch.arange(steps.shape[3]) % BLOCK == BLOCK - 1
    excess = (steps - (steps.roll(1, 3) + steps.roll(-1, 3)) / 2) * at_seams
    stairs = pad(excess.cumsum(3), (1, 0))
    smooth = (
        pad(stairs.flatten(0, 1), (3, 3), mode="replicate").unfold(2, 7, 1).mean(3).view_as(stairs)
    )
    return images + strength * (smooth - stairs)


class Compression(_Texture):
    name, tolerance, probe_strengths = "compression", 0.12, (0.4, 1.0)
    measured_share = 1.0  # the middle of a small image has too few blocks

    def of_rectangle(self, images: Tensor) -> Tensor:
        """How much larger the steps are between JPEG's blocks than within them."""
        between = within = torch.zeros(len(images))
        for light in (_light(images), _light(images).mT):
            steps = light.diff(dim=3).abs().mean((1, 2))
            between, within = between + steps[:, BLOCK - 1 :: BLOCK].mean(1), within + steps.mean(1)
        # Scenes have that by chance.
        return ((between + FAINT / 2) / (within + FAINT / 2)).log().clamp(min=0.1)

    def raised(self, images: Tensor, strength: Tensor) -> Tensor:
        qualities = (90 * (5 / 90) ** strength.flatten()).round().int().tolist()
        return torch.stack(list(map(_as_jpeg, images, qualities)))

    def lowered(self, images: Tensor, strength: Tensor) -> Tensor:
        return _without_seams(_without_seams(images, strength).mT, strength).mT


TEXTURES = (Sharpness(), Noise(), Compression())
LOOKS = (Colour(), Saturation(), Brightness(), Contrast(), *TEXTURES)
"""In the order in which a camera leaves them on a photograph."""
