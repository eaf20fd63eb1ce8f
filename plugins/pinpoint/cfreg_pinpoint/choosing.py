"""Lets the classifier choose among the changes that the edits offer for one image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor

LEAST_WAY = 0.5
"""If all changes together go less than this share of the way to the target, no few of them work."""
LEAST_MARGIN = 0.05
"""A class has surely flipped at this share of the usual margin."""


@dataclass(frozen=True, eq=False)
class Change:
    """What an edit adds to one `[1, C, H, W]` image. It is made in full or not at all."""

    edit: str
    step: Tensor
    mark: Tensor | None = None
    """The mask of the mark that it erases. No other change touches a mark that is to stay."""
    needs: "Change | None" = None
    """Another change without which it is not made."""


@dataclass(frozen=True)
class Choice:
    image: Tensor
    margin: float
    has_flipped: bool
    edits: frozenset[str]


def fewest(
    image: Tensor,
    changes: Sequence[Change],
    margin_of: Callable[[Tensor], Tensor],
    usual: float,
    share: float,
) -> Choice:
    """Make the fewest of these changes that flip the class, or else those that come nearest.

    A *margin* is the lead of the target's logit, and `usual` is that of real images. The chosen
    changes must gain this `share` of the most that any gain. The classifier is only asked about
    whole changes, which leaves no room for an attack.
    """

    def edited(chosen: frozenset[Change]) -> Tensor:
        result = sum((one.step for one in changes if {one, one.needs or one} <= chosen), image)
        for one in changes:
            if one.mark is not None and one not in chosen:
                result = torch.where(one.mark, image, result)
        return result.clamp(0, 1)

    @cache
    def margin(chosen: frozenset[Change]) -> float:
        return float(margin_of(edited(chosen)))

    def needed(best: float) -> float:
        return max(LEAST_MARGIN * usual, start + share * (min(best, usual) - start))

    start, chosen = margin(frozenset()), frozenset(changes)
    single = max((frozenset([one]) for one in changes), key=margin)
    best = max(margin(single), margin(chosen))
    if margin(single) >= needed(best) or margin(chosen) < LEAST_WAY * start:
        chosen = single
    else:
        # Changes may work only together. So all are made, and then taken back, the weakest first.
        for one in sorted(changes, key=lambda one: margin(frozenset([one]))):
            best = max(best, margin(chosen))
            if margin(chosen - {one}) >= min(margin(chosen), needed(best)):
                chosen -= {one}

    has_flipped = margin(chosen) >= LEAST_MARGIN * usual
    return Choice(
        edited(chosen), margin(chosen), has_flipped, frozenset(one.edit for one in chosen)
    )
