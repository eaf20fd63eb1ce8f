"""`--fail-above`: limits that a model must surely keep."""

import math
from collections.abc import Iterator, Mapping, Sequence

import cfreg
from cfreg_audit.editing import ASPECTS, MARKS
from cfreg_audit.findings import Result
from cfreg_audit.result import Audit
from cfreg_audit.wording import WHY_UNTESTED


def read_limits(texts: Sequence[str]) -> dict[str, float]:
    limits: dict[str, float] = {}
    for text in ",".join(texts).split(",") if texts else ():
        name, _, number = (part.strip() for part in text.lower().partition("="))
        if name not in ASPECTS:
            raise cfreg.UsageError(
                f"--fail-above: {name!r} is no aspect; choose from: {', '.join(ASPECTS)}"
            )
        try:
            limit = float(number)
        except ValueError:
            limit = math.nan
        if not 0 <= limit < 1:
            raise cfreg.UsageError(
                f"--fail-above takes a share from 0 to below 1, as in {name}=0.1, not {text!r}"
            )
        limits[name] = min(limit, limits.get(name, 1))
    return limits


def _failure(result: Result, limit: float) -> str:
    if result.flips is None:
        return f"was not tested, because {WHY_UNTESTED[result.status]}"
    share = result.flips.at_stake
    if share.value > limit:
        return f"flips {share} of the predictions, which is above {limit:.1%}"
    for name, of_class in result.by_class:
        if of_class.flips and of_class.flips.at_stake.low > limit:
            return (
                f"flips {of_class.flips.at_stake} of the predictions of “{name}”, which is above "
                f"{limit:.1%}"
            )
    if share.high >= limit:
        return (
            f"flips {share} of {len(result.flips.flipped)} predictions, so it is not sure to be "
            f"under {limit:.1%}"
        )
    return ""


def failures(audit: Audit, limits: Mapping[str, float]) -> Iterator[str]:
    """A limit on marks holds for every kind."""
    for finding in (finding for finding in audit.findings if finding.name in limits):
        for one in audit.marks if finding.name == MARKS and audit.marks else [finding]:
            for place, result in enumerate(one.results):
                model = (
                    f"for the {('first', 'second')[place]} model, " if len(one.results) > 1 else ""
                )
                if failure := _failure(result, limits[finding.name]):
                    yield f"{model}{one.name} {failure}"
