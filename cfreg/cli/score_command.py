from pathlib import Path

import click

from cfreg.cli.options import assignments_of
from cfreg.commands.score import run_score
from cfreg.files import user_path
from cfreg.report.formats import render
from cfreg.scoring.measures import by_name
from cfreg.terminal import printable


@click.command("score")
@click.argument("sources", metavar="[RUN|SUBMISSION.json]...", nargs=-1, type=user_path)
@click.option("--metrics", required=True, multiple=True, metavar="NAMES", help="The metrics to apply.")
@click.option("--suite", metavar="NAME", help="Score all the published rows of this suite too.")
@click.option("--out", metavar="DIR", help="The new run folder. By default runs/<timestamp>.")
@click.option("--data", metavar="PATH", help="Your copy of the data, for a metric that trains or a private suite.")
@click.option("--classifier", metavar="FILE.py:NAME", help="Your own network, for a metric that asks for it.")
@click.option("--preset", metavar="NAME", help="The budget of the metrics. By default the run's.")
@click.option("--device", metavar="DEVICE", help="auto, cpu, cuda, cuda:N or mps.")
@click.option("--workers", metavar="N", help="Processes to use; 0 stays in this one.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A metric's setting, as in lof.k=10.")
def command(
    sources: tuple[Path, ...], metrics: tuple[str, ...], assignments: tuple[str, ...], **options: str | None
) -> int:
    """Apply metrics to stored counterfactuals, and write a new run folder."""
    given = {name: value for name, value in options.items() if value is not None}
    scored = run_score(sources, assignments_of(assignments) | given | {"metrics": ",".join(metrics)})
    with_figures = {name for board in scored.report.shown.boards for name in by_name(board)}
    columns = [name for name in ("score", *scored.metrics) if name in with_figures]
    click.echo(render(scored.report, headline=True, columns=columns), nl=False)
    click.echo(printable(f"\nThe run is in {scored.path}; print every table with cfreg report."), err=True)
    tasks = scored.report.log.tasks
    failed = {one.culprit for task in tasks for one in task.series if one.status == "failed"} & set(scored.metrics)
    if failed:
        click.echo(
            f"{', '.join(sorted(failed))} failed: the notes say why, and errors/ holds the tracebacks.", err=True
        )
    return int(bool(failed))
