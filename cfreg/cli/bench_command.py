from typing import Any

import click

from cfreg.cli.options import SUITE, configure, pair, setting_options
from cfreg.commands.bench import preview, run_bench
from cfreg.errors import UsageError, unknown
from cfreg.pipeline.request import check_request
from cfreg.report.formats import render
from cfreg.terminal import printable


@click.command("bench")
@setting_options(
    explainers="NAMES",
    **SUITE,
    perturbations="NAMES",
    metrics="NAMES",
    cues="NAMES",
    factuals="N",
    repeats="N",
    sweep="ROW.KEY=VALUES",
    ranking="score|mean-rank",
    train="FILE.py:NAME",
    from_scratch="",
    out="DIR",
)
@click.option(
    "--import",
    "files",
    multiple=True,
    metavar="NAME=PATH",
    help="Score counterfactuals made elsewhere: an .npz file, a folder of images or a submission.",
)
@click.option("--sort", metavar="METRIC", help="Order the printed leaderboard by one metric.")
@click.option("--full", is_flag=True, help="Print every table, not only the leaderboard.")
@click.option("--dry-run", is_flag=True, help="Show what would run, what is cached and what is skipped.")
def command(files: tuple[str, ...], sort: str | None, full: bool, dry_run: bool, **options: Any) -> int:
    """Run the benchmark, print the leaderboard and write a run folder."""
    imports = dict(pair(text, "--import", "NAME=FILE.npz or NAME=FOLDER") for text in files)
    if len(imports) != len(files):
        raise UsageError("two files of --import have the same name; rename one")
    request = check_request(configure(options, **({"imports": imports} if imports else {})))
    metrics = [name for name, plugin in request.plugins.items() if plugin.spec.kind == "metric"]
    if sort and sort.lower() not in metrics:
        raise UsageError(f"--sort: {unknown('metric', sort, metrics)}")
    if dry_run:
        click.echo(preview(request))
        return 0
    run = run_bench(request)
    click.echo(render(run.report, sort=sort, headline=not full), nl=False)
    click.echo(
        printable(f"\nThe run is in {run.path}; open report.html there, or print every table with --full."), err=True
    )
    for remark in run.remarks:
        click.echo(printable(remark), err=True)
    if run.report.log.failed:
        advice = "Some plugins failed: the notes under each table say why, and errors/ holds the tracebacks."
        click.echo(advice, err=True)
    return int(run.report.log.failed)
