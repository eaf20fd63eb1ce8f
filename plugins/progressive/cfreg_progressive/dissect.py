"""DISSECT: progressive exaggeration along several concepts, which a third network must be able to
tell apart.
"""

from collections.abc import Sequence

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot

from cfreg.nn import Encoder
from cfreg_progressive import progressive


class Training(progressive.Training):
    concepts: int = Field(2, ge=2)
    """K, the number of distinct ways to change the target's probability."""
    naming_weight: NonNegativeFloat = 0.2
    """Weight of the third network's loss in naming the concept behind a change."""


class Dissect(progressive.Progressive):
    training: Training

    @property
    def concepts(self) -> int:
        return self.training.concepts

    def _new_helper(self) -> nn.Module:
        return Encoder(self.task.shape, self.concepts, 16)

    def _helper_loss(self, helper: nn.Module, trip: progressive.Trip) -> Tensor:
        """The way there and the way back show the concept, and the round trip shows none."""
        pairs = [
            (trip.images, trip.moved),
            (trip.moved, trip.returned),
            (trip.images, trip.returned),
        ]
        # It is shown each pair's difference, in which a short training finds the concept far
        # sooner.
        named = helper(torch.cat([0.5 + 3 * (second - first) for first, second in pairs]))
        concept = one_hot(trip.concepts, self.concepts).float()
        wanted = torch.cat([concept, concept, torch.zeros_like(concept)])
        return self.training.naming_weight * binary_cross_entropy_with_logits(named, wanted)

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        """Of the concepts' counterfactuals, the nearest valid one."""
        answers = torch.stack(
            [self._first_convincing(self.series(images, one)) for one in range(self.concepts)]
        )
        valid = torch.stack(
            [
                self.task.classifier.probabilities(one).argmax(1) == self.task.target
                for one in answers
            ]
        )
        distances = (answers - images).abs().flatten(2).sum(2).masked_fill(~valid, torch.inf)
        return answers[distances.argmin(0), torch.arange(len(images))]
