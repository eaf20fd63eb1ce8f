from pathlib import Path
from typing import Any

import click

from cfreg.cli.options import configure, empty_folder_option, setting_options
from cfreg.commands.freeze import SETTINGS, freeze
from cfreg.pipeline.request import check_request
from cfreg.terminal import printable


@click.command("freeze")
@empty_folder_option
@setting_options(
    {
        "classifier": "A function of the suite's own package that builds its network; or a model from the hub.",
        "train": "A function `(dataset, seed)` of the suite's own package that trains the network anew.",
    },
    perturbations="NAMES",
    metrics="NAMES",
    factuals="N",
    cues="NAMES",
    classifier="MODULE:NAME|hub:NAME",
    train="MODULE:NAME",
)
def command(folder: Path, **options: Any) -> None:
    """Train the classifiers, changed models and judges of a new suite, and write them with its inputs."""
    request = check_request(configure(options, **SETTINGS))
    checksum = freeze(request, folder)
    if not request.data.public:
        click.echo("Only a copy of your data opens the suite's weights and inputs. Submissions on it hold images.")
    click.echo(printable(f"Wrote the suite to {folder}. Give its SuiteSpec this checksum:"))
    click.echo(checksum)
