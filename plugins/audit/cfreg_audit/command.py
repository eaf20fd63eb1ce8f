"""`cfreg audit` and `cfreg repair`."""

import textwrap
from collections.abc import Sequence
from typing import Any

import click

import cfreg
from cfreg_audit.auditing import DEFAULT_EXPLAINER, run_audit
from cfreg_audit.editing import ASPECTS
from cfreg_audit.findings import Result
from cfreg_audit.gate import failures, read_limits
from cfreg_audit.repairing import WEIGHTS, repair
from cfreg_audit.result import Audit


def _printable(text: str) -> str:
    """It holds users' names, of which a terminal must obey nothing."""
    return "".join(one if one.isprintable() else ascii(one)[1:-1] for one in text)


def _cell(result: Result) -> str:
    if result.flips is None:
        return result.status
    share = result.flips.net if result.verdict == "relies" else result.flips.at_stake
    return f"{share!s:21}{result.verdict}"


def show(audit: Audit) -> None:
    for paragraph in str(audit).split("\n\n"):
        click.echo(textwrap.fill(_printable(paragraph), 100) + "\n")
    rows = [["aspect", f"{'flips':21}verdict", *["second model"] * (len(audit.models) - 1)]]
    rows += [
        [finding.name, *map(_cell, finding.results)] for finding in (*audit.findings, *audit.marks)
    ]
    for name, *cells in rows:
        click.echo(f"{name:13}{''.join(f'{cell:34}' for cell in cells)}".rstrip())


masks_option = click.option(
    "--masks", metavar="DIR", help="Your own masks, named as the images, with the subject in white."
)
groups_option = click.option(
    "--groups", metavar="COLUMN", help="A column of the table of labels, such as a hospital."
)


@click.command("audit")
@click.option(
    "--against",
    metavar="FILE",
    help="The weights of a second model, to compare on the same images.",
)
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
    help=(
        "Exit with 1 unless the aspect surely flips less, in each model. The aspects are "
        f"{', '.join(ASPECTS)}."
    ),
)
@masks_option
@groups_option
@click.option(
    "--out",
    default="audit",
    show_default=True,
    metavar="DIR",
    help="Where the page and the tables go.",
)
@cfreg.task_options()
def command(fail_above: Sequence[str], settings: dict[str, Any], **options: Any) -> int:
    """Say what a classifier relies on, and how many predictions that touches."""
    limits = read_limits(fail_above)
    audit = run_audit(settings, limits, **options)
    show(audit)
    click.echo("\n" + _printable(f"Open {audit.path}/report.html"))
    failed = list(failures(audit, limits))
    for failure in failed:
        click.echo(f"failed: {_printable(failure)}", err=True)
    if limits and not failed:
        click.echo(f"passed: every limit of --fail-above is surely kept ({', '.join(limits)})")
    return 1 if failed else 0


@click.command("repair")
@click.option(
    "--ignore",
    multiple=True,
    metavar="ASPECTS",
    help="What the model should not read: aspects of the audit, or one kind of mark as in mark-1.",
)
@masks_option
@groups_option
@click.option(
    "--out",
    default="repaired",
    show_default=True,
    metavar="DIR",
    help="Where the new weights, the page and the tables go.",
)
@cfreg.task_options()
def repair_command(settings: dict[str, Any], **options: Any) -> None:
    """Fit a classifier's last layer again, so that it ignores a shortcut."""
    audit = repair(**options, **settings)
    show(audit)
    click.echo("\n" + _printable(f"Wrote {audit.path}/{WEIGHTS}. Open {audit.path}/report.html"))
