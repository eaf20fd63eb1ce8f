"""The commands `bench`, `score`, `report`, `verify`, `export` and `freeze`.

Each checks its flags, calls its function in `cfreg.commands`, and prints the outcome.
"""

from pathlib import Path
from typing import Any

import click

from cfreg.cli import assignments_of, pair, set_option
from cfreg.cli.options import SUITE, configure, empty_folder_option, setting_options
from cfreg.commands.bench import check_request, preview, run_bench
from cfreg.commands.export import EXPORT_SETTINGS, run_export
from cfreg.commands.freeze import FREEZE_SETTINGS, run_freeze
from cfreg.commands.open_run import open_reports
from cfreg.commands.score import run_score
from cfreg.commands.verify import verify_run
from cfreg.commands.verify_submission import (
    Options,
    Rescored,
    record_screen,
    verify_submissions,
    with_other_judges,
)
from cfreg.data import is_named
from cfreg.errors import UsageError, unknown
from cfreg.files import replace_file, user_path
from cfreg.log import LOG
from cfreg.plugin.registry import Registry
from cfreg.report.formats import FORMATS, figures, render
from cfreg.report.provenance import unused_citation
from cfreg.report.report import Report
from cfreg.report.tables import update_block
from cfreg.results.columns import columns_by_name
from cfreg.suites.screen import judges_of
from cfreg.suites.submission import is_submission, read_submission
from cfreg.suites.suite import open_suite
from cfreg.terminal import plain_table, printable

MOST_SHOWN = 40
"""Of more problems than this, `cfreg verify` prints only the first and the last ones."""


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
@click.option(
    "--dry-run", is_flag=True, help="Show what would run, what is cached and what is skipped."
)
def bench_command(
    files: tuple[str, ...], sort: str | None, full: bool, dry_run: bool, **options: Any
) -> int:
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
        printable(
            f"\nThe run is in {run.path}; open report.html there, or print every table with --full."
        ),
        err=True,
    )
    for remark in run.remarks:
        click.echo(printable(remark), err=True)
    if run.report.log.failed:
        advice = (
            "Some plugins failed: the notes under each table say why, and errors/ holds the "
            "tracebacks."
        )
        click.echo(advice, err=True)
    return int(run.report.log.failed)


@click.command("score")
@click.argument("sources", metavar="[RUN|SUBMISSION.json]...", nargs=-1, type=user_path)
@click.option(
    "--metrics", required=True, multiple=True, metavar="NAMES", help="The metrics to apply."
)
@click.option("--suite", metavar="NAME", help="Score all the published rows of this suite too.")
@click.option("--out", metavar="DIR", help="The new run folder. By default runs/<timestamp>.")
@click.option(
    "--data",
    metavar="PATH",
    help="Your copy of the data, for a metric that trains or a private suite.",
)
@click.option(
    "--classifier", metavar="FILE.py:NAME", help="Your own network, for a metric that asks for it."
)
@click.option("--preset", metavar="NAME", help="The budget of the metrics. By default the run's.")
@click.option("--device", metavar="DEVICE", help="auto, cpu, cuda, cuda:N or mps.")
@click.option("--workers", metavar="N", help="Processes to use; 0 stays in this one.")
@set_option(help="A metric's setting, as in lof.k=10.")
def score_command(
    sources: tuple[Path, ...],
    metrics: tuple[str, ...],
    assignments: tuple[str, ...],
    **options: str | None,
) -> int:
    """Apply metrics to stored counterfactuals, and write a new run folder."""
    given = {name: value for name, value in options.items() if value is not None}
    scored = run_score(
        sources, assignments_of(assignments) | given | {"metrics": ",".join(metrics)}
    )

    available = {name for board in scored.report.shown.boards for name in columns_by_name(board)}
    columns = [name for name in ("score", *scored.metrics) if name in available]
    click.echo(render(scored.report, headline=True, columns=columns), nl=False)
    click.echo(
        printable(f"\nThe run is in {scored.path}; print every table with cfreg report."), err=True
    )

    tasks = scored.report.log.tasks
    culprits = {one.culprit for task in tasks for one in task.series if one.status == "failed"}
    failed = culprits & set(scored.metrics)
    if failed:
        click.echo(
            f"{', '.join(sorted(failed))} failed: the notes say why, and errors/ holds the "
            "tracebacks.",
            err=True,
        )
    return int(bool(failed))


@click.command("report")
@click.argument("runs", metavar="RUN...", nargs=-1, type=user_path)
@click.option(
    "--suite",
    metavar="NAME",
    help="Print a suite's board, with any runs or submissions that you name.",
)
@click.option(
    "--data",
    type=user_path,
    help="Your copy of a private suite's data. The page and the figures then show its images.",
)
@click.option(
    "--format",
    "format_",
    type=click.Choice(FORMATS, case_sensitive=False),
    default="markdown",
    show_default=True,
)
@click.option(
    "--rows",
    metavar="NAMES",
    help="Show these rows, in this order. Ranks stay those of the whole board.",
)
@click.option(
    "--columns",
    metavar="NAMES",
    help="Show these columns: score, its parts, or METRIC[:PERTURBATION[:LEVEL]].",
)
@click.option(
    "--against",
    metavar="ROW",
    help="Mark what differs from this row, corrected for the number of tests.",
)
@click.option(
    "--figures",
    "folder",
    type=user_path,
    metavar="FOLDER",
    help="Also write the figures here, as PNG and PDF.",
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
def report_command(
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
        raise UsageError(
            f"--figures {folder} would replace a run's own figures; name another folder"
        )

    reports = open_reports(runs, suite, data, with_pictures=format_ == "html" or bool(folder))
    report = render(
        reports, format_, sort=sort, headline=headline, rows=rows, columns=columns, against=against
    )
    if folder:
        files = figures(reports, rows=rows, columns=columns)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                replace_file(folder / name, content)
        except OSError as error:
            raise UsageError(f"cannot write figures to {folder}: {error.strerror}") from None

    if update:
        update_block(update, report, block)
    else:
        click.echo(report, nl=False)


def _show_problems(problems: list[str], if_none: str) -> None:
    if len(problems) > MOST_SHOWN:
        half = MOST_SHOWN // 2
        problems = [
            *problems[:half],
            f"... and {len(problems) - MOST_SHOWN} more ...",
            *problems[-half:],
        ]
    click.echo(printable("\n".join(problems)) or if_none)


def _judges_compared(frozen: Report, other: Report) -> str:
    """Make a table of the scores under the suite's judges and under new ones."""
    rows = []
    for before, after in zip(frozen.boards, other.boards, strict=True):
        for row, old in before.cards.items():
            new = after.cards[row]
            for whose, board, card in (("the suite's", before, old), ("new", after, new)):
                change = f"{new.score.mean - old.score.mean:+.1f}" if card is new else ""
                shares = [f"{card.parts['confirmed']:.2f}", f"{board.results.real_share:.2f}"]
                rows.append([board.task.name, whose, f"{card.score.mean:.1f}", change, *shares])
    return plain_table(
        ["task", "judges", "score", "change", "confirmed", "real images confirmed"], rows
    )


def _screening_lines(found: Rescored) -> list[str]:
    """Say what the screen made of one submission, followed by any warnings."""
    (shares,) = found.disputed.values()
    lines = [
        f"The screen rejects too many real images in {task} to be asked."
        for task in shares
        if shares[task] is None
    ]
    if phrases := [f"{share:.0%} in {task}" for task, share in shares.items() if share is not None]:
        lines.append(f"Confirmed by the judges and rejected by the screen: {', '.join(phrases)}.")
    return [*lines, *found.warnings]


def _verify_submission(file: Path, options: Options, judges_seed: int | None, record: bool) -> int:
    """Verify a submission on its suite, print the findings and return the exit status."""
    if judges_seed is not None:
        suite = open_suite(read_submission(file).suite, Registry())
        if not judges_of(suite.manifest.log):
            raise UsageError(f"the suite {suite.name} has no judges; leave out --judges-seed")

    found = verify_submissions([file], options)
    _show_problems(
        found.problems,
        f"Every score follows from the images, on the suite {found.report.log.settings['suite']}.",
    )
    for line in _screening_lines(found):
        click.echo(printable(line), err=line.startswith("warning:"))
    if found.problems:
        click.echo("Refused: the scores do not follow from the images.", err=True)
        return 1

    click.echo(
        "Not checked: how the images were made, the plugin's settings and the seconds per image.",
        err=True,
    )
    if record:
        record_screen(file, found)
    elif any(found.disputed.values()) and not read_submission(file).disputed:
        click.echo(
            "note: the file lacks the screen's figures, which a board needs; add --record-screen.",
            err=True,
        )
    if remark := unused_citation(read_submission(file).plugin):
        click.echo(printable(f"note: {remark}; edit `bibtex` too, or delete it."), err=True)
    if judges_seed is not None:
        rejudged = with_other_judges([file], judges_seed, options)
        click.echo(f"\n{_judges_compared(found.report, rejudged)}")
    return 0


@click.command("verify")
@click.argument("run", metavar="RUN|SUBMISSION.json", type=user_path)
@click.option("--classifier", metavar="FILE.py:NAME", help="Your own network, as the run had it.")
@click.option(
    "--judges-seed",
    type=click.IntRange(min=0),
    metavar="N",
    help="Also score a submission with new judges from this seed.",
)
@click.option(
    "--record-screen",
    "record",
    is_flag=True,
    help="Write the screen's figures into an older submission.",
)
@click.option("--data", metavar="PATH", help="Your copy of the data, if its images are not public.")
@click.option(
    "--workers",
    type=click.IntRange(min=0),
    metavar="N",
    help="Processes to use; 0 stays in this one.",
)
def verify_command(
    run: Path,
    classifier: str | None,
    judges_seed: int | None,
    record: bool,
    data: str | None,
    workers: int | None,
) -> int:
    """Recompute a run's results and ranking from its images and models, or a submission's on its
    suite.
    """
    if is_submission(run):
        return _verify_submission(run, {"workers": workers, "data": data}, judges_seed, record)
    if judges_seed is not None or record:
        option = "--record-screen" if record else "--judges-seed"
        raise UsageError(f"{option} is for a submission, such as RUN/submissions/NAME.json")

    verification = verify_run(run, classifier, workers, data)
    _show_problems(
        verification.problems,
        f"All {verification.figures} results and the ranking follow from the evidence.",
    )
    click.echo(verification.unchecked, err=True)
    return int(bool(verification.problems))


@click.command("export")
@empty_folder_option
@setting_options(**SUITE, perturbations="NAMES", factuals="N", cues="NAMES")
def export_command(folder: Path, **options: Any) -> None:
    """Write the inputs, training images and classifier of a task or a suite, for a method that runs
    elsewhere.
    """
    request = check_request(configure(options, **EXPORT_SETTINGS))
    count = run_export(request, folder)
    settings = request.config.run

    if not request.data.public:
        click.echo(
            "The export holds your training images, test images and classifier. Share it as you "
            "would them."
        )
    if not settings.suite:
        where = f"{folder}, in a folder for each task" if settings.cues else folder / "inputs.npz"
        click.echo(
            f"Wrote {count} inputs to {where}. Save all answers in one file, and score it with "
            "the same options:"
        )
        click.echo("\n    cfreg bench OPTIONS --explainers none --import NAME=answers.npz")
        return

    tier = " --tier small" if settings.tier == "small" else ""
    data = "" if is_named(settings.data) else " --data PATH"
    click.echo(f"Wrote {count} inputs to {folder}, in a folder for each task.")
    click.echo(
        "Save each counterfactual under its input's file name, in a folder of your own, and score "
        "them with:"
    )
    click.echo(f"\n    cfreg bench --suite {settings.suite}{tier}{data} --import NAME=FOLDER")


@click.command("freeze")
@empty_folder_option
@setting_options(
    {
        "data": "A folder of images, a CSV file of labels, an .npz file, or an installed data set.",
        "classifier": (
            "A function of the suite's own package that builds its network; or a model from the "
            "hub."
        ),
        "train": (
            "A function `(dataset, seed)` of the suite's own package that trains the network anew."
        ),
    },
    perturbations="NAMES",
    metrics="NAMES",
    factuals="N",
    cues="NAMES",
    classifier="MODULE:NAME|hub:NAME",
    train="MODULE:NAME",
)
def freeze_command(folder: Path, **options: Any) -> None:
    """Train the classifiers, changed models and judges of a new suite, and write them with its
    inputs.
    """
    request = check_request(configure(options, **FREEZE_SETTINGS))
    checksum = run_freeze(request, folder)
    if not request.data.public:
        click.echo(
            "Only a copy of your data opens the suite's weights and inputs. Submissions on it "
            "hold images."
        )
    click.echo(printable(f"Wrote the suite to {folder}. Give its SuiteSpec this checksum:"))
    click.echo(checksum)
