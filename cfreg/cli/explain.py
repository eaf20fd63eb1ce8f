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


def _summary(count: int, without: list[str]) -> str:
    """The cause of an exit status of 1 would otherwise be one line among hundreds."""
    done = f"{count - len(without)} of {count} images got a valid counterfactual."
    names = ", ".join(without[:MOST_NAMED]) + (" and others" if len(without) > MOST_NAMED else "")
    return f"{done} The lines above say why these did not: {names}" if without else done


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
    request = check_request(
        configure(options, explainers=explainer, **EXPLAIN_SETTINGS), find_task=find_single_task
    )
    count, without = 0, []
    for explained in explain_files(request, images, folder, judges):
        line = f"{explained.explanation.file}: {explained.explanation}"
        if explained.written:
            line += f" See {explained.written}"
        if explained.moved:
            line += f" (the earlier picture is now {explained.moved})"
        click.echo(printable(line))
        count += 1
        if not explained.explanation.is_valid:
            without.append(str(explained.explanation.file))
    if count > 1:
        click.echo(printable(_summary(count, without)), err=True)
    return int(bool(without))
