"""A judge that is no network: the class whose real images add up to the counterfactual best.

It has no settings, since submissions record its figures and `cfreg verify` must find the same ones.
"""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import torch
from torch import Tensor

import cfreg

MOST_REFERENCES, MOST_VALUES = 3300, 2**25
"""Training images of each class, and the pixel values of them all."""
HELD_OUT_EVERY = 11
NEIGHBOURS, RIDGE = 24, 0.5
BLUR, MOST_PIXELS = 0.8, 32
USUAL_SHARE = 0.99
"""Of a class's real images, the share that must fit well enough to be accepted."""


def _blurring(side: int) -> Tensor:
    """The matrix that blurs a line of pixels, and shortens it if it is long."""
    step = max(1, side / MOST_PIXELS)
    centres = (torch.arange(min(side, MOST_PIXELS), dtype=torch.double) + 0.5) * step
    distances = centres[:, None] - (torch.arange(side) + 0.5)
    return (-((distances / (BLUR * step)) ** 2) / 2).softmax(1)


def blurred(images: Tensor) -> Tensor:
    """`[N, values]`, in double precision so that processors agree on the verdicts."""
    height, width = images.shape[2:]
    return (_blurring(height) @ images.cpu().double() @ _blurring(width).T).flatten(1)


def misfit(points: Tensor, references: Tensor) -> Tensor:
    """What is left of each point after a ridge fit by its nearest references."""
    if not len(references):
        return torch.full_like(points[:, 0], torch.inf)
    # The squared distance, less a constant.
    remoteness = references.norm(dim=1) ** 2 - 2 * points @ references.T
    nearest = remoteness.topk(min(NEIGHBOURS, len(references)), largest=False).indices
    basis = references[nearest]
    gram = basis @ basis.mT + RIDGE * torch.eye(basis.shape[1])
    weights = torch.linalg.solve(gram, basis @ points[:, :, None])
    left: Tensor = (points - (weights * basis).sum(1)).norm(dim=1)
    return left


class NearestSubspace(cfreg.Metric):
    """1 if the target's images fit a valid counterfactual best, and as well as they fit one
    another.
    """

    needs_all_classes = True

    def pretrain(self) -> Mapping[str, Tensor]:
        """The first images of each class, so that no seed has a part in a verdict."""
        classes = range(len(self.task.all_classes))
        most = min(
            MOST_REFERENCES, max(2, MOST_VALUES // (len(classes) * math.prod(self.task.shape)))
        )
        return {
            str(label): (self.task.train.of_class(label)[:most] * 255).round().byte()
            for label in classes
        }

    def _split(self, label: int) -> tuple[Tensor, Tensor]:
        """A class's references, and other real images of it."""
        pixels = self.pretrained[str(label)].cpu()
        is_held_out = torch.arange(len(pixels)) % HELD_OUT_EVERY == 1
        return blurred(pixels[~is_held_out]).div_(255), blurred(pixels[is_held_out]).div_(255)

    @cached_property
    def _classes(self) -> Sequence[tuple[Tensor, Tensor]]:
        return [self._split(label) for label in range(len(self.task.all_classes))]

    def votes(self, images: Tensor) -> Tensor:
        """`[N]`: the class that it sees, or -1 for none."""
        points = blurred(images)
        misfits = torch.stack([misfit(points, references) for references, _ in self._classes])
        least, votes = misfits.min(0)
        for label in votes.unique().tolist():
            references, held_out = self._classes[label]
            usual = misfit(held_out, references).quantile(USUAL_SHARE) if len(held_out) else 0
            votes[(votes == label) & (least > usual)] = -1
        return votes.to(images.device)

    def score(self, record: cfreg.Record) -> Tensor:
        target = self.task.all_classes.index(self.task.classes[self.task.target])
        return ((self.votes(record.counterfactuals) == target) & record.valid).float()
