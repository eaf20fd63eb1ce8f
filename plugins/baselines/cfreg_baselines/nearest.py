from collections.abc import Mapping, Sequence

import torch
from pydantic import PositiveInt
from torch import Tensor

import cfreg
from cfreg_baselines.pool import assigned_to_target


class Training(cfreg.Settings):
    candidates: PositiveInt = 10_000
    """Most training images to keep; a random sample if there are more."""


def _from_bytes(pixels: Tensor) -> Tensor:
    return (pixels.cpu() / 255).to(pixels.device)  # CUDA would round the division otherwise


class Nearest(cfreg.Explainer):
    """The training image, among those assigned to the target, that is nearest in L1."""

    training: Training

    def fit(self) -> Mapping[str, Tensor]:
        return {"pool": assigned_to_target(self.task, self.task.train, self.training.candidates)}

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        pool = self.state["pool"]
        distances = [
            torch.cdist(images.flatten(1), _from_bytes(part).flatten(1), p=1)
            for part in pool.split(256)
        ]
        return _from_bytes(pool[torch.cat(distances, 1).argmin(1)])
