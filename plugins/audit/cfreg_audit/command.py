"""`cfreg audit`."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

import cfreg
from cfreg_audit.aspects import NAMES
from cfreg_audit.auditing import DEFAULT_EXPLAINER, audit
from cfreg_audit.findings import NOT_REACHED, Reliance
from cfreg_audit.result import Audit


def _limits(texts: Sequence[str]) -> dict[str, float]:
    limits: dict[str, float] = {}
    for text in ",".join(texts).split(",") if texts else ():
        name, _, number = (part.strip() for part in text.lower().partition("="))
        if name not in NAMES:
            raise cfreg.UsageError(f"--fail-above: {name!r} is no aspect; choose from: {', '.join(NAMES)}")
        try:
            limit = float(number)
        except ValueError:
            limit = math.nan
        if not 0 <= limit < 1:
            raise cfreg.UsageError(f"--fail-above takes a share from 0 to below 1, as in {name}=0.1, not {text!r}")
        limits[name] = min(limit, limits.get(name, 1))
    return limits


def _failures(result: Audit, limits: Mapping[str, float]) -> Iterator[str]:
    model = "the first model's" if len(result.models) > 1 else "the"
    for finding in (finding for finding in result.findings if finding.name in limits):
        share, limit = finding.first.share, limits[finding.name]
        if finding.first.status == NOT_REACHED:
            yield f"{finding.name} could not be tested, so it is not known to be within {limit:.1%}"
        elif share and share.value > limit:
            yield f"{finding.name} flips {share.value:.1%} of {model} predictions, which is above {limit:.1%}"


def _cell(reliance: Reliance | None) -> str:
    return str(reliance.share or reliance.status) if reliance else ""


def _show(result: Audit) -> None:
    for paragraph in str(result).split("\n\n"):
        text = "".join(one if one.isprintable() else ascii(one)[1:-1] for one in paragraph)  # it holds users' names
        click.echo(textwrap.fill(text, 100) + "\n")
    rows = [("aspect", "flips", "second model" if len(result.models) > 1 else "")]
    rows += [(finding.name, _cell(finding.first), _cell(finding.second)) for finding in result.findings]
    for name, first, second in rows:
        click.echo(f"{name:12}{first:20}{second}".rstrip())


@click.command("audit")
@click.option("--against", metavar="FILE", help="The weights of a second model, to compare on the same images.")
@click.option(
    "--explainer",
    default=DEFAULT_EXPLAINER,
    show_default=True,
    metavar="NAME",
    help="The method that explains a sample, or none, which needs no training.",
)
@click.option(
    "--fail-above",
    multiple=True,
    metavar="ASPECT=SHARE",
    help=f"Exit with 1 if an aspect flips more of the first model's predictions. The aspects are {', '.join(NAMES)}.",
)
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    default="audit",
    show_default=True,
    metavar="DIR",
    help="Where the page and the tables go.",
)
@cfreg.task_options()
def command(against: str | None, explainer: str, fail_above: Sequence[str], out: Path, settings: dict[str, Any]) -> int:
    """Say what a classifier relies on, and how many predictions that touches."""
    limits = _limits(fail_above)
    settings |= {"against": against, "explainer": explainer, "out": out}
    result = audit(**settings)
    _show(result)
    click.echo(f"\nOpen {out / 'report.html'}")
    failures = list(_failures(result, limits))
    for failure in failures:
        click.echo(f"failed: {failure}", err=True)
    if limits and not failures:
        click.echo(f"passed: no limit of --fail-above is exceeded ({', '.join(limits)})")
    return 1 if failures else 0
