"""The edits of what lies over a whole image as a fine layer: a pattern, noise and grain."""

import math

import torch
from torch import Tensor
from torch.nn.functional import conv2d, conv_transpose2d, max_pool2d, normalize, pad

from cfreg_pinpoint.edit import Edit, State, blurred, differ, quantiles

LEAST_PEAK = 1.2
"""By this much a pattern's frequency stands out, in the logarithm of its power."""
FEWEST_WAVES = 3.5
"""A wave that repeats less often across the image is part of its layout."""
FINER, MOST_PEAKS, MOST_PIXELS = 5, 48, 2**18
LEAST_NOISE = 0.012
WINDOW = 6
"""The side of the windows in which noise is told from detail."""


def _log_power(images: Tensor) -> Tensor:
    """Return the mean logarithm of the images' power, at `FINER` times the usual frequencies."""
    light = images[: max(16, MOST_PIXELS // images[0, 0].numel())].mean(1, keepdim=True)
    detail = light - blurred(light, 4)
    limit = quantiles(detail.abs(), 0.7)[..., None] + 0.01  # strong edges would drown a pattern
    size = [FINER * side for side in light.shape[2:]]
    spectra = (torch.fft.fft2(one[0], size).abs().square() for one in detail.clamp(-limit, limit))
    return sum(
        ((one / light[0].numel() + 1e-5).log() for one in spectra), light.new_zeros(())
    ) / len(light)


def _prominence(powers: Tensor) -> Tensor:
    """How far each frequency rises above its neighbours in both directions.

    A frame or an edge gives a ridge, which rises in one direction only.
    """
    around = [
        torch.stack([powers.roll(FINER * step, axis) for step in range(-3, 4)]).median(0).values
        for axis in (0, 1)
    ]
    return powers - torch.maximum(*around)


def _fitted_wave(light: Tensor, basis: Tensor) -> Tensor:
    """Fit each image's pattern as a sum of waves. The subject and its marks count ever less."""
    wave, weights = torch.zeros_like(light), torch.ones_like(light)
    for _ in range(12):
        rest = light - wave
        rest = rest - blurred(weights * rest, 3) / blurred(weights, 3)
        usual = 3 * quantiles(rest.abs(), 0.5)[..., None] + 0.006
        weights = (1 + (rest / usual).square()) ** -2 + 1e-6
        estimate = wave + rest.clamp(-usual, usual) * weights**0.25
        wave = (estimate.flatten(1) @ basis @ basis.T).view(light.shape)
    return wave


class Pattern(Edit):
    """Something that repeats across the image, as scan lines or the weave of a cloth do."""

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        own = _log_power(before)
        prominence = _prominence(own).minimum(_prominence(own - _log_power(after)))
        highest = max_pool2d(pad(own[None], [FINER] * 4, "circular"), 2 * FINER + 1, 1)[0]
        cycles = torch.stack(
            torch.meshgrid(*(torch.fft.fftfreq(side).to(own) for side in own.shape), indexing="ij"),
            2,
        )
        is_fine = (cycles * own.new_tensor(before.shape[2:])).norm(dim=2) > FEWEST_WAVES
        is_peak = (prominence > LEAST_PEAK) & (own == highest) & is_fine
        if not is_peak.any():
            return None

        strongest = cycles[is_peak][own[is_peak].argsort(descending=True)[:MOST_PEAKS]]
        places = torch.cartesian_prod(*(torch.arange(side).to(own) for side in before.shape[2:]))
        angles = 2 * math.pi * places @ strongest.T
        # Each peak has a mirror image, so only some of these waves are independent.
        waves, sizes, _ = torch.linalg.svd(torch.cat([angles.cos(), angles.sin()], 1), False)
        return {"basis": waves[:, sizes > 0.1 * sizes[0]]}

    def applied(self, state: State, images: Tensor) -> Tensor:
        wave = _fitted_wave(images.mean(1, keepdim=True), state["basis"])
        wave = wave - quantiles(wave, 0.5)[..., None]  # thin lines leave their gaps as they are

        # The pattern may be added to the scene or may multiply it, so its strength is fitted as a
        # straight line over the scene's brightness.
        def detail(values: Tensor) -> Tensor:
            return (values - blurred(values, 1.5)).flatten(2)

        terms = torch.stack([wave.expand_as(images), wave * blurred(images - wave, 0.7)])
        basis, wanted = torch.stack([*map(detail, terms)], 3), detail(images)[..., None]
        weights = torch.ones_like(wanted)
        for _ in range(4):
            weighted = (basis * weights).mT
            strengths = torch.linalg.solve(
                weighted @ basis + 1e-4 * torch.eye(2).to(basis), weighted @ wanted
            )
            weights = 1 / (1 + ((wanted - basis @ strengths) / 0.03).square())
        pattern: Tensor = (terms * strengths.permute(2, 0, 1, 3)[..., None]).sum(0)
        return images - pattern


def noise_level(images: Tensor) -> Tensor:
    """Estimate each image's deviation of noise from its finest diagonal detail (Donoho and
    Johnstone 1994).
    """
    diagonal = images.diff(dim=2).diff(dim=3) / 2
    return diagonal.abs().flatten(1).median(1).values / 0.6745


def denoised(images: Tensor, usual_level: Tensor) -> Tensor:
    """Take off the noise that images have beyond the usual level, by shrinking each window's cosine
    coefficients (Yu and Sapiro 2011).
    """
    excess = (noise_level(images).square() - usual_level**2).clamp_min(0).sqrt().view(-1, 1, 1, 1)
    if (excess < LEAST_NOISE).all():
        return images

    # Noise that was clipped at black or white looks fainter than it is.
    clipped = [(images == end).float().mean((1, 2, 3), keepdim=True) for end in (0, 1)]
    excess = excess * (1 + 2 * (clipped[0] + clipped[1]).clamp_max(0.4))

    places = torch.arange(WINDOW).to(images)
    waves = normalize(torch.cos(places[:, None] * (places + 0.5) * math.pi / WINDOW))
    colours = torch.arange(images.shape[1]).to(images)
    hues = normalize(torch.cos(colours[:, None] * (colours + 0.5) * math.pi / len(colours)))
    basis = torch.einsum("ai,bj,hc->habcij", waves, waves, hues).flatten(0, 2)
    rim = WINDOW - 1
    parts = conv2d(pad(images, [rim] * 4, "reflect"), basis)
    kept = (parts.abs() / excess.clamp_min(1e-6) - 2).clamp(0, 1)
    kept[:, :: WINDOW**2] = 1
    smooth = conv_transpose2d(parts * kept, basis)[..., rim:-rim, rim:-rim] / WINDOW**2
    # Noise that was clipped at black has lifted the black, by about half its deviation.
    is_dark = (1 - smooth / (2 * excess + 1e-6)).clamp(0, 1)
    smooth = smooth - excess / 2 * is_dark * (clipped[0] > 0.1)
    return smooth.clamp(0, 1).where(excess >= LEAST_NOISE, images)


class Noise(Edit):
    """A sensor's noise, of which the source has more."""

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        own, wanted = noise_level(before), noise_level(after)
        excess = (own.median().square() - wanted.median().square()).sqrt()
        is_noisier = differ(own, wanted) and excess > 2 * LEAST_NOISE
        return {"level": wanted.median()} if is_noisier else None

    def applied(self, state: State, images: Tensor) -> Tensor:
        return denoised(images, state["level"])


class Grain(Edit):
    """The finest texture, of which the target has more. No sharpening brings that back."""

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        own, wanted = _grain_level(before), _grain_level(after)
        is_lacking = differ(own, wanted) and wanted.median() > 1.3 * own.median() + 0.001
        return {"level": wanted.median()} if is_lacking else None

    def applied(self, state: State, images: Tensor) -> Tensor:
        lacking = (state["level"] ** 2 - _grain_level(images).square()).clamp_min(0).sqrt()
        # The same grain serves every image, which keeps the change steady.
        noise = torch.randn(1, 1, *images.shape[2:], generator=torch.Generator().manual_seed(0))
        grain = (noise - blurred(noise, 1)).to(images)
        return images + lacking.view(-1, 1, 1, 1) * grain / _grain_level(grain)


def _grain_level(images: Tensor) -> Tensor:
    light = images.mean(1, keepdim=True)
    return (light - blurred(light, 1)).abs().flatten(1).median(1).values
