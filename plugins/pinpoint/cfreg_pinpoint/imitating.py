"""The edit that learns from another explainer's answers.

It keeps what they have in common, and drops their chance.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from cfreg.nn import Optimizer
from cfreg_pinpoint.edits import Edit, State
from cfreg_pinpoint.likeness import Likeness
from cfreg_pinpoint.small_networks import LocalNetwork, random_windows

LEAST_LESSONS, MOST_LESSONS, MOST_PIXELS = 16, 56, 2**18
DEPTH, MOST_NOISE = 4, 0.06
LEEWAY = 0.1
"""The imitation may close this much less of the gap between the groups than its teacher does."""


def _change(pupil: LocalNetwork, images: Tensor) -> Tensor:
    change: Tensor = pupil(images) * pupil.spread / 3
    return change


class Imitate(Edit):
    """`teacher` gives counterfactuals.

    The pupil sees only a few pixels, so it cannot follow a change of shape.
    """

    def __init__(self, steps: int, teacher: Callable[[Tensor], Tensor]) -> None:
        self._steps, self._teacher = steps, teacher

    def measure(self, before: Tensor, after: Tensor) -> list[State]:
        count = min(MOST_LESSONS, max(LEAST_LESSONS, MOST_PIXELS // before[0, 0].numel()))
        images = before[:count]
        answers = torch.cat([self._teacher(part) for part in images.split(LEAST_LESSONS)]).detach()
        answers = answers.where(answers.isfinite(), images)
        pupil, likeness = self._trained(images, answers), Likeness(before, after)
        with torch.no_grad():
            imitations = (images + _change(pupil, images)).clamp(0, 1)
        return (
            [pupil.stored()]
            if likeness.closed(imitations) >= likeness.closed(answers) - LEEWAY
            else []
        )

    def _trained(self, images: Tensor, answers: Tensor) -> LocalNetwork:
        pupil = LocalNetwork(images.shape[1], images.shape[1], DEPTH).adapt_to(images)
        optimizer, pairs = (
            Optimizer(pupil, rate=1e-2, steps=self._steps),
            torch.cat([images, answers - images], 1),
        )
        for step in range(self._steps):
            given, wanted = random_windows(pairs).rot90(2 * step, (2, 3)).chunk(2, 1)
            # Noise must not move the change, or two photographs of one thing get two explanations.
            noise = MOST_NOISE * torch.rand_like(given[:, :1, :1, :1]) * torch.randn_like(given)
            errors = _change(pupil, (given + noise).clamp(0, 1)) - wanted
            optimizer.step((3 * errors / pupil.spread).square().mean())
        return pupil

    def change(self, state: State, images: Tensor) -> Tensor:
        return _change(
            LocalNetwork(images.shape[1], images.shape[1], DEPTH).restored(state), images
        )
