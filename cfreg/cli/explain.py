"""The command `cfreg explain`. It has a module of its own because it imports torch."""

from pathlib import Path
from typing import Any

import click

from cfreg.cli.options import configure, setting_options
from cfreg.commands.bench import check_request
from cfreg.commands.explain import EXPLAIN_SETTINGS, explain_files
from cfreg.commands.task import find_single_task
from cfreg.files import user_path
from cfreg.terminal import printable

MOST_NAMED = 5


def _summary(count: int, invalid: list[str]) -> str:
    """Say how many images got a valid counterfactual, and name the first that did not.

    The cause of an exit status of 1 would otherwise be one line among hundreds.
    """
    done = f"{count - len(invalid)} of {count} images got a valid counterfactual."
    names = ", ".join(invalid[:MOST_NAMED]) + (" and others" if len(invalid) > MOST_NAMED else "")
    return f"{done} The lines above say why these did not: {names}" if invalid else done


@click.command("explain")
@click.argument("images", metavar="IMAGE_OR_FOLDER...", nargs=-1, required=True, type=user_path)
@click.option("--explainer", required=True, metavar="NAME", help="The explainer to use.")
@click.option(
    "--out",
    "folder",
    type=user_path,
    default="explanations",
    show_default=True,
    metavar="DIR",
    help="Where the pictures go.",
)
@click.option(
    "--judges",
    is_flag=True,
    help="Train the judges, unless they are cached, and give their verdict.",
)
@setting_options()
def explain_command(
    images: tuple[Path, ...], explainer: str, folder: Path, judges: bool, **options: Any
) -> int:
    """Write a counterfactual for each image, and a picture that compares the two."""
    config = configure(options, explainers=explainer, **EXPLAIN_SETTINGS)
    request = check_request(config, find_task=find_single_task)

    count = 0
    invalid = []
    for explained in explain_files(request, images, folder, judges):
        line = f"{explained.explanation.file}: {explained.explanation}"
        if explained.written:
            line += f" See {explained.written}"
        if explained.moved:
            line += f" (the earlier picture is now {explained.moved})"
        click.echo(printable(line))
        count += 1
        if not explained.explanation.is_valid:
            invalid.append(str(explained.explanation.file))

    if count > 1:
        click.echo(printable(_summary(count, invalid)), err=True)
    return int(bool(invalid))
