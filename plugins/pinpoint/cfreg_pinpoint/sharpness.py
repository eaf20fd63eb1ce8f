"""The edit of focus. It blurs by a filter, and sharpens by a small network."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from cfreg.nn import Optimizer, frozen
from cfreg_pinpoint.edit import Edit, State, blurred, differ
from cfreg_pinpoint.grain import denoised, noise_level
from cfreg_pinpoint.windows import random_windows, with_noise

DEVIATIONS = tuple(0.54 * 1.08**step for step in range(30))
"""The blurs that are tried, in pixels."""
COMPARED = 2**17
"""They are tried on so many pixels."""
LEEWAY = 1.25
"""The classifier may correct the measured blur by this factor."""
WIDTH, DEPTH = 24, 3


def _sharpness(images: Tensor) -> Tensor:
    """The logarithm of each image's fine detail, relative to its coarser detail.

    It is taken at the softer of the clear edges, since what is left of a mark may be sharp.
    """
    light = images.mean(1, keepdim=True)
    softer, softest = blurred(light, 0.7), blurred(light, 1.5)
    fine, coarse = (
        blurred(band.square(), 1).flatten(1) for band in (light - softer, softer - softest)
    )
    edges = coarse.topk(coarse.shape[1] // 6).indices
    return ((fine + 1e-8) / (coarse + 1e-8)).gather(1, edges).quantile(0.3, 1).log() / 2


def _matching_blur(sharp: Tensor, goal: Tensor) -> float:
    """Return the deviation of the blur that gives sharp images this median sharpness."""
    sample = sharp[: max(8, COMPARED // sharp[0, 0].numel())]
    wanted = _sharpness(sample).median() - (_sharpness(sharp).median() - goal)
    for deviation in DEVIATIONS:
        if _sharpness(blurred(sample, deviation)).median() <= wanted:
            return deviation
    return DEVIATIONS[-1]


class _Restorer(nn.Module):
    """Gives the detail that a blur took away.

    It has no biases and sees only detail, so it works alike at any brightness and contrast.
    """

    def __init__(self, channels: int, deviation: float) -> None:
        super().__init__()
        self._deviation, spacing = deviation, max(1, round(deviation / 1.2))
        layers: list[nn.Module] = []
        for before in (channels, *[WIDTH] * (DEPTH - 1)):
            layers += [nn.Conv2d(before, WIDTH, 3, 1, spacing, spacing, bias=False), nn.ReLU()]
        self.layers = nn.Sequential(*layers, nn.Conv2d(WIDTH, channels, 1, bias=False))
        for layer in layers[::2]:
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        nn.init.zeros_(self.layers[-1].get_parameter("weight"))

    def forward(self, images: Tensor) -> Tensor:
        detail = images - blurred(images, 1.5 * self._deviation)
        lost: Tensor = self.layers(4 * detail.contiguous(memory_format=torch.channels_last))
        return lost


class Sharpness(Edit):
    """Detail is easy to take away, so the target loses it, and a network learns to undo that."""

    def __init__(self, steps: int, margin: Callable[[Tensor], Tensor]) -> None:
        self._steps, self._margin = steps, margin

    def _as_classifier_sees(self, before: Tensor, after: Tensor, deviation: float) -> float | None:
        """Return the blur near `deviation` at which the target passes for the source.

        It is None if no such blur changes the class. Sharpening, which is never exact, could then
        only sway the classifier by a side effect.
        """
        count = max(8, COMPARED // after[0, 0].numel() // 4)
        goal = self._margin(before[:count]).median()
        for near in [one for one in DEVIATIONS if deviation / LEEWAY < one < deviation * LEEWAY]:
            if (margin := self._margin(blurred(after[:count], near)).median()) < 0.8 * goal:
                return near
        return deviation if margin < 0 else None

    def measure(self, before: Tensor, after: Tensor) -> State | None:
        own, wanted = _sharpness(before), _sharpness(after)
        is_sharper = bool(own.median() > wanted.median())
        sharp, goal = (before, wanted) if is_sharper else (after, own)
        deviation = _matching_blur(sharp, goal.median())
        if not differ(own, wanted) or deviation == DEVIATIONS[0]:
            return None
        if is_sharper:
            return {"deviation": torch.tensor(deviation)}
        if (seen := self._as_classifier_sees(before, after, deviation)) is None:
            return None
        return {"deviation": torch.tensor(seen), **self._trained(after, seen).state_dict()}

    @torch.enable_grad()
    def _trained(self, sharp: Tensor, deviation: float) -> _Restorer:
        channels = sharp.shape[1]
        pairs = torch.cat([sharp, (255 * blurred(sharp, deviation)).round() / 255], 1)
        restorer = _Restorer(channels, deviation).to(sharp.device)
        optimizer = Optimizer(restorer, rate=1e-2, steps=self._steps)
        for step in range(self._steps):
            whole, soft = random_windows(pairs, 24).rot90(2 * step, (2, 3)).chunk(2, 1)
            # A noisy input is denoised before it gets here, and what is left must not be sharpened.
            given = denoised(with_noise(soft, 0.1), noise_level(soft).amax())
            errors = restorer(given) - (whole - soft)
            optimizer.step(100 * errors.square().mean())
        return restorer

    def applied(self, state: State, images: Tensor) -> Tensor:
        weights = {name: value for name, value in state.items() if name != "deviation"}
        deviation = float(state["deviation"])
        if not weights:
            return blurred(images, deviation)
        restorer = frozen(_Restorer(images.shape[1], deviation), weights).to(images.device)
        restored: Tensor = images + restorer(images)
        return restored
