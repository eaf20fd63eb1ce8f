"""Chooses, among all edits, those that turn one group of images into the other as the classifier
sees them.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from cfreg_pinpoint.edits import Edit, State
from cfreg_pinpoint.likeness import Likeness

TRIED_ON = 32
"""Images on which each edit is tried."""
STRENGTHS = (1.0, 1.5)
MOST_EDITS = 3
ENOUGH_FLIPS = 0.8
LEAST_GAIN = 0.1
"""An edit that is not enough by itself must close this share of the gap, and its part of what a
chain must.
"""


@dataclass(frozen=True)
class Candidate:
    name: str
    state: State
    flips: float
    """The share of images that the classifier then assigns to the target."""
    reach: float
    """How much of the way to the other group's margin they go."""
    closed: float
    """The share of the gap between the groups that is gone."""
    size: float
    """The mean change of a pixel value."""

    @property
    def merit(self) -> float:
        """An edit must move the classifier, and of those that do, the most lifelike wins."""
        return (self.flips + self.reach) / (1.1 - self.closed)


class Chooser:
    """With `overshoots`, an edit may be made stronger than it was measured."""

    def __init__(
        self,
        edits: Mapping[str, Edit],
        margin: Callable[[Tensor], Tensor],
        before: Tensor,
        after: Tensor,
        overshoots: bool,
    ) -> None:
        self._edits, self._margin, self._before, self._after = edits, margin, before, after
        self._overshoots = overshoots
        self._likeness = Likeness(before, after)
        self._start, self._goal = margin(before[:TRIED_ON]), margin(after[:TRIED_ON]).median()

    def _tried(self, name: str, state: State, images: Tensor) -> Candidate:
        margins = self._margin(images)
        reach = ((margins - self._start) / (self._goal - self._start)).clamp(0, 1).mean()
        closed, size = (
            self._likeness.closed(images),
            (images - self._before[:TRIED_ON]).abs().mean(),
        )
        return Candidate(
            name, state, float((margins > 0).float().mean()), float(reach), closed, float(size)
        )

    def _candidates(self, images: Tensor) -> Iterator[Candidate]:
        sample = images[:TRIED_ON]
        for name, edit in self._edits.items():
            for state in edit.measure(images, self._after):
                change = edit.change(state, sample)
                for strength in STRENGTHS if self._overshoots else STRENGTHS[:1]:
                    how = {
                        "strength": torch.tensor(strength),
                        "overshoots": torch.tensor(self._overshoots),
                    }
                    yield self._tried(name, state | how, (sample + strength * change).clamp(0, 1))

    def single(self) -> list[Candidate]:
        """The best edit that flips most images by itself, if there is one."""
        enough = [one for one in self._candidates(self._before) if one.flips >= ENOUGH_FLIPS]
        return sorted(enough, key=lambda candidate: -candidate.merit)[:1]

    def chain(self, least_closed: float) -> list[Candidate]:
        """Adds the best edit until most images flip and enough of the gap is closed.

        Empty if that is not reached.
        """
        chain: list[Candidate] = []
        images = self._before
        while len(chain) < MOST_EDITS:
            if not (candidates := list(self._candidates(images))):
                break
            best = max(candidates, key=lambda candidate: candidate.merit)
            enough = [
                one
                for one in candidates
                if one.flips >= ENOUGH_FLIPS and one.closed >= least_closed
            ]
            # To close more would take along what merely goes with the class.
            if least_closed and enough:
                return [*chain, min(enough, key=lambda candidate: candidate.size)]
            if any(one is best for one in enough):
                return [*chain, best]
            if best.closed - (chain[-1].closed if chain else 0) < max(
                LEAST_GAIN, least_closed / MOST_EDITS
            ):
                break
            chain.append(best)
            images = torch.cat(
                [
                    applied(self._edits[best.name], best.state, part)
                    for part in images.split(TRIED_ON)
                ]
            )
        return []


def applied(edit: Edit, state: State, images: Tensor) -> Tensor:
    return (images + state["strength"] * edit.change(state, images)).clamp(0, 1)
