"""Shares of flipped predictions, how sure they are, and whether two models differ in them."""

import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist

from torch import Tensor

NOTABLE = 0.05
"""A smaller share of the predictions is not called a reliance, nor a change between two models."""
CLEARED = 0.1
"""An aspect is cleared if it surely flips less than this."""
LARGE_CHANGE = 0.25
RELIES, SENSITIVE, CLEAR, UNSURE, UNTESTED = "relies", "sensitive", "clear", "unsure", "untested"


def _deviations(intervals: int) -> float:
    """How many standard errors make this many 95% intervals hold all at once, by Bonferroni's
    rule.
    """
    return NormalDist().inv_cdf(1 - 0.025 / intervals)


@dataclass(frozen=True)
class Share:
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"


def _wilson(share: float, count: int, deviations: float) -> tuple[float, float]:
    """How far Wilson's interval reaches below and above a share."""
    weight = deviations**2 / count
    centre = (share + weight / 2) / (1 + weight)
    half = math.sqrt(weight * share * (1 - share) + weight**2 / 4) / (1 + weight)
    return share - centre + half, centre + half - share


def net_share(net: Tensor, intervals: int = 1) -> Share:
    """The share of 1s less that of -1s, at least 0, with Newcombe's way of joining their two
    intervals.
    """
    gained, lost = (int((net == sign).sum()) / len(net) for sign in (1, -1))
    (gained_down, gained_up), (lost_down, lost_up) = (
        _wilson(one, len(net), _deviations(intervals)) for one in (gained, lost)
    )
    opposed = math.sqrt(gained * lost / ((1 - gained) * (1 - lost))) if gained and lost else 0
    down, up = (
        math.sqrt(a**2 + b**2 + 2 * opposed * a * b)
        for a, b in ((gained_down, lost_up), (gained_up, lost_down))
    )
    value = gained - lost
    return Share(*(min(1.0, max(0.0, share)) for share in (value, value - down, value + up)))


@dataclass(frozen=True, eq=False)
class Flips:
    """What an edit and its control did to the predictions on which they were tested, of which there
    is at least one.
    """

    flipped: Tensor
    control_flipped: Tensor
    intervals: int
    """Of how many this interval is one: each look at the counts, each class and each kind of mark
    has its own.
    """
    are_probes: bool = False
    """Whether they are two changes that lead to no class, made because the classes do not
    differ.
    """

    @cached_property
    def gross(self) -> Share:
        """Without the control's flips taken off."""
        return net_share(
            (self.flipped | self.control_flipped if self.are_probes else self.flipped).int(),
            self.intervals,
        )

    @cached_property
    def net(self) -> Share:
        if self.are_probes:
            return Share(0.0, 0.0, self.gross.high)
        return net_share(self.flipped.int() - self.control_flipped.int(), self.intervals)

    @property
    def control_share(self) -> float:
        return float(self.control_flipped.float().mean())

    @property
    def at_stake(self) -> Share:
        """What a limit is held against.

        A control that flips about as much as the edit excuses nothing.
        """
        return (
            self.gross
            if self.are_probes or self.control_share >= self.gross.value / 2
            else self.net
        )

    @property
    def verdict(self) -> str:
        if self.net.value >= NOTABLE and self.net.low > 0:
            return RELIES
        if self.at_stake.high <= CLEARED:
            return CLEAR
        return SENSITIVE if self.at_stake.low >= NOTABLE else UNSURE


@dataclass(frozen=True)
class Change:
    """From the first model to the second, on the images that were tested with both."""

    value: float
    low: float
    high: float
    verdict: str
    """`less` or `more`; `slightly less` or `slightly more`, which training again can cause by
    itself; or `same`.
    """

    def __str__(self) -> str:
        return (
            f"{round(100 * self.value):+d} points ({round(100 * self.low):+d} to "
            f"{round(100 * self.high):+d})"
        )


def change_between(first: Tensor, second: Tensor, intervals: int) -> Change:
    """Each tensor has 1 where the edit flipped that model's prediction, less 1 where the control
    did.
    """
    shares = [net_share(net).value for net in (first, second)]
    value = shares[1] - shares[0]
    # One made-up image each way keeps the interval from vanishing where the models always agree.
    differences = [*(second - first).tolist(), -1, 1]
    half = (
        _deviations(intervals)
        * NormalDist.from_samples(differences).stdev
        / math.sqrt(len(differences))
    )
    verdict = "less" if value < 0 else "more"
    if abs(value) <= half or abs(value) < NOTABLE:
        verdict = "same"
    elif abs(value) < LARGE_CHANGE and min(shares) > max(shares) / 2:
        verdict = f"slightly {verdict}"
    return Change(value, max(-1.0, value - half), min(1.0, value + half), verdict)
