import click

from cfreg.cli.options import assignments_of
from cfreg.errors import UsageError
from cfreg.plugin.registry import Registry
from cfreg.terminal import printable


@click.command("check")
@click.argument("name")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="One of the plugin's settings.")
def command(name: str, assignments: tuple[str, ...]) -> int:
    """Check that an installed plugin keeps its contract."""
    offer = Registry().find(name)
    if offer.spec.kind == "suite":
        raise UsageError(
            f"{offer.spec.name} is a suite, which has no code to check; its checksums are checked in every run"
        )
    settings = {key.rpartition(".")[2]: value for key, value in assignments_of(assignments).items()}
    from cfreg.testing.checks import run_checks

    failed = False
    for result in run_checks(offer, settings):
        failed |= result.status == "failed"
        click.echo(printable(f"{result.status:8}{result.name}{f': {result.message}' if result.message else ''}"))
    return int(failed)
