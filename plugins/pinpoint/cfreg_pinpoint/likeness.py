"""How far a group of images is from another, in statistics that no edit was fitted to."""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, normalize, unfold

FILTERS, PATCH, RIDGE = 48, 4, 0.1


def _pyramid(images: Tensor) -> list[Tensor]:
    levels = [images]
    while min(levels[-1].shape[2:]) >= 14:
        levels.append(avg_pool2d(levels[-1], 2))
    return levels


def _detectors(images: Tensor) -> tuple[Tensor, Tensor]:
    """Filters that respond to patches of these images, the unusual ones above all, and their
    thresholds.
    """
    patches = unfold(images, PATCH, stride=3).mT.flatten(0, 1)
    patches = patches[torch.randperm(len(patches))[:20_000]].cpu()
    mean = patches.mean(0)
    variances, axes = torch.linalg.eigh(torch.cov(patches.T))
    whitening = axes * (variances + 1e-4) ** -0.5
    white = (patches - mean) @ whitening
    chosen = white[torch.multinomial(white.square().sum(1) + 1e-6, FILTERS, replacement=True)]
    filters = normalize(chosen) @ whitening.T
    thresholds = 0.7 * torch.rand(FILTERS) * chosen.norm(dim=1) + filters @ mean
    return filters.view(FILTERS, -1, PATCH, PATCH).to(images), -thresholds.to(images)


class Likeness:
    """A Mahalanobis distance between the groups' mean responses to those filters."""

    def __init__(self, before: Tensor, after: Tensor) -> None:
        self._detectors = [
            _detectors(level) for level in _pyramid(torch.cat([before[:48], after[:48]]))
        ]
        own, wanted = self._responses(before), self._responses(after)
        self._scale = ((own.var(0) + wanted.var(0)) / 2).sqrt() + 1e-3
        within = torch.cat([own - own.mean(0), wanted - wanted.mean(0)]) / self._scale
        covariance = within.T @ within / len(within)
        self._precision = torch.linalg.inv(
            covariance + RIDGE * torch.eye(len(covariance)).to(covariance)
        )
        self._own = own
        self._gap = (wanted.mean(0) - own.mean(0)) / self._scale

    def _responses(self, images: Tensor) -> Tensor:
        def of_batch(batch: Tensor) -> Tensor:
            pairs = zip(_pyramid(batch), self._detectors, strict=True)
            maps = [
                conv2d(level, *detector, stride=1 + min(level.shape[2:]) // 48)
                for level, detector in pairs
            ]
            return torch.cat([one.relu_().mean((2, 3)) for one in maps], 1)

        return (torch.cat([of_batch(batch) for batch in images.split(32)]) + 0.003).sqrt()

    def closed(self, edited: Tensor) -> float:
        """The share of the squared distance that goes if the first images of the first group are
        edited so.
        """
        left = (
            self._gap - (self._responses(edited) - self._own[: len(edited)]).mean(0) / self._scale
        )
        return float(
            1 - (left @ self._precision @ left) / (self._gap @ self._precision @ self._gap)
        )
