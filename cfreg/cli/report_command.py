from pathlib import Path

import click

from cfreg.commands.open_run import open_reports
from cfreg.errors import UsageError
from cfreg.files import replace_file, user_path
from cfreg.report.formats import FORMATS, figures, render
from cfreg.report.markdown import update_block
from cfreg.runlog import LOG


def _write_figures(folder: Path, files: dict[str, bytes]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            replace_file(folder / name, content)
    except OSError as error:
        raise UsageError(f"cannot write figures to {folder}: {error.strerror}") from None


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, type=user_path)
@click.option("--suite", metavar="NAME", help="Print a suite's board, with any runs or submissions that you name.")
@click.option(
    "--data", type=user_path, help="Your copy of a private suite's data. The page and the figures then show its images."
)
@click.option(
    "--format", "format_", type=click.Choice(FORMATS, case_sensitive=False), default="markdown", show_default=True
)
@click.option("--rows", metavar="NAMES", help="Show these rows, in this order. Ranks stay those of the whole board.")
@click.option(
    "--columns", metavar="NAMES", help="Show these columns: score, its parts, or METRIC[:PERTURBATION[:LEVEL]]."
)
@click.option("--against", metavar="ROW", help="Mark what differs from this row, corrected for the number of tests.")
@click.option(
    "--figures", "folder", type=user_path, metavar="FOLDER", help="Also write the figures here, as PNG and PDF."
)
@click.option("--sort", metavar="METRIC", help="Order the leaderboard by one metric.")
@click.option("--headline", is_flag=True, help="Leave out the full cross-product.")
@click.option(
    "--update",
    type=user_path,
    metavar="FILE.md",
    help="Rewrite what stands between <!-- cfreg:start --> and <!-- cfreg:end --> in this file.",
)
@click.option(
    "--block",
    metavar="NAME",
    help="With --update, use the marks <!-- cfreg:start NAME --> and <!-- cfreg:end NAME -->.",
)
def command(
    runs: tuple[Path, ...],
    suite: str | None,
    data: Path | None,
    format_: str,
    rows: str | None,
    columns: str | None,
    against: str | None,
    folder: Path | None,
    sort: str | None,
    headline: bool,
    update: Path | None,
    block: str | None,
) -> None:
    """Print a run's report, or that of several: merged, or side by side if their data differs."""
    if (update and format_ != "markdown") or (block and not update):
        raise UsageError("--update writes Markdown, and --block goes with --update")
    if folder and (folder.resolve().parent / LOG).exists() and folder.resolve().name == "figures":
        raise UsageError(f"--figures {folder} would replace a run's own figures; name another folder")
    reports = open_reports(runs, suite, data, with_pictures=format_ == "html" or bool(folder))
    report = render(reports, format_, sort=sort, headline=headline, rows=rows, columns=columns, against=against)
    if folder:
        _write_figures(folder, figures(reports, rows=rows, columns=columns))
    if update:
        update_block(update, report, block)
    else:
        click.echo(report, nl=False)
