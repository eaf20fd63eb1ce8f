"""Linear interpolation: walk from the image's code toward that of a real target image."""

from collections.abc import Mapping, Sequence

import torch
from pydantic import Field, PositiveInt
from torch import Tensor

import cfreg
from cfreg.nn import lost_detail


class Training(cfreg.Settings):
    prior: str = "vae-prior"
    """The plugin that offers the autoencoder."""
    candidates: PositiveInt = 1000
    """Most real target images to head for. Each input takes the one whose code is nearest."""


class Search(cfreg.Settings):
    points: PositiveInt = 20
    """Evenly spaced points on the line."""
    confidence: float = Field(0.99, ge=0, lt=1)
    """Probability of the target at which to stop; 0 stops at the first valid point."""
    keep_detail: bool | None = None
    """Add back what the decoder cannot draw of the input. By default on for colour images and those
    over 32 pixels.
    """


class Interpolation(cfreg.Explainer):
    training: Training
    settings: Search

    @property
    def uses(self) -> Mapping[str, str]:
        return {"vae": self.training.prior}

    def fit(self) -> Mapping[str, Tensor]:
        task, vae = self.task, self.used["vae"]
        targets = task.train.of_class(task.target)
        batches = torch.randperm(len(targets))[: self.training.candidates].split(64)
        codes = torch.cat([vae.encode(targets[rows]) for rows in batches])
        drawn = torch.cat(
            [task.classifier.probabilities(vae.decode(part)) for part in codes.split(64)]
        )
        # A line can reach the wanted confidence only if its end does, so keep the more convincing
        # half.
        return {"codes": codes[drawn[:, task.target] >= drawn[:, task.target].median()]}

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        search, vae, target = self.settings, self.used["vae"], self.task.target
        starts = vae.encode(images)
        ends = self.state["codes"][torch.cdist(starts, self.state["codes"]).argmin(1)]
        detail = lost_detail(images, vae.decode(starts), search.keep_detail)
        results, rows = (
            torch.full_like(images, torch.nan),
            torch.arange(len(images), device=images.device),
        )
        for point in range(1, search.points + 1):
            candidates = (
                vae.decode(starts[rows].lerp(ends[rows], point / search.points)) + detail[rows]
            ).clamp(0, 1)
            probabilities = self.task.classifier.probabilities(candidates)
            valid = probabilities.argmax(1) == target
            results[rows[valid]] = candidates[valid]
            rows = rows[~(valid & (probabilities[:, target] >= search.confidence))]
            if not len(rows):
                break
        return results
