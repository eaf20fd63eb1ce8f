from pathlib import Path

import click

from cfreg.commands.verify import verify
from cfreg.commands.verify_submission import Options, Rescored, record_screen, verify_submissions, with_other_judges
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.plugin.registry import Registry
from cfreg.report.bibliography import unused_citation
from cfreg.report.report import Report
from cfreg.suite.frozen import open_suite
from cfreg.suite.screen import judges_of
from cfreg.suite.submission import is_submission, read_submission
from cfreg.terminal import plain_table, printable

MOST_SHOWN = 40


def _show(problems: list[str], if_none: str) -> None:
    if len(problems) > MOST_SHOWN:
        half = MOST_SHOWN // 2
        problems = [*problems[:half], f"... and {len(problems) - MOST_SHOWN} more ...", *problems[-half:]]
    click.echo(printable("\n".join(problems)) or if_none)


def _judges_compared(frozen: Report, other: Report) -> str:
    rows = []
    for before, after in zip(frozen.boards, other.boards, strict=True):
        for row, old in before.leaderboard.cards.items():
            new = after.leaderboard.cards[row]
            for whose, board, card in (("the suite's", before, old), ("new", after, new)):
                change = f"{new.score.mean - old.score.mean:+.1f}" if card is new else ""
                shares = [f"{card.parts['confirmed']:.2f}", f"{board.real_share:.2f}"]
                rows.append([board.task.name, whose, f"{card.score.mean:.1f}", change, *shares])
    return plain_table(["task", "judges", "score", "change", "confirmed", "real images confirmed"], rows)


def _on_the_screen(found: Rescored) -> list[str]:
    (shares,) = found.disputed.values()
    lines = [
        f"The screen rejects too many real images in {task} to be asked." for task in shares if shares[task] is None
    ]
    if figures := [f"{share:.0%} in {task}" for task, share in shares.items() if share is not None]:
        lines.append(f"Confirmed by the judges and rejected by the screen: {', '.join(figures)}.")
    return [*lines, *found.warnings]


def _verify_submission(file: Path, options: Options, judges_seed: int | None, record: bool) -> int:
    if judges_seed is not None:
        suite = open_suite(read_submission(file).suite, Registry())
        if not judges_of(suite.manifest.log):
            raise UsageError(f"the suite {suite.name} has no judges; leave out --judges-seed")
    found = verify_submissions([file], options)
    _show(found.problems, f"Every score follows from the images, on the suite {found.report.log.settings['suite']}.")
    for line in _on_the_screen(found):
        click.echo(printable(line), err=line.startswith("warning:"))
    if found.problems:
        click.echo("Refused: the scores do not follow from the images.", err=True)
        return 1
    click.echo("Not checked: how the images were made, the plugin's settings and the seconds per image.", err=True)
    if record:
        record_screen(file, found)
    elif any(found.disputed.values()) and not read_submission(file).disputed:
        click.echo("note: the file lacks the screen's figures, which a board needs; add --record-screen.", err=True)
    if remark := unused_citation(read_submission(file).plugin):
        click.echo(printable(f"note: {remark}; edit `bibtex` too, or delete it."), err=True)
    if judges_seed is not None:
        click.echo(f"\n{_judges_compared(found.report, with_other_judges([file], judges_seed, options))}")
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
@click.option("--record-screen", "record", is_flag=True, help="Write the screen's figures into an older submission.")
@click.option("--data", metavar="PATH", help="Your copy of the data, if its images are not public.")
@click.option("--workers", type=click.IntRange(min=0), metavar="N", help="Processes to use; 0 stays in this one.")
def command(
    run: Path, classifier: str | None, judges_seed: int | None, record: bool, data: str | None, workers: int | None
) -> int:
    """Recompute a run's results and ranking from its images and models, or a submission's on its suite."""
    if is_submission(run):
        return _verify_submission(run, {"workers": workers, "data": data}, judges_seed, record)
    if judges_seed is not None or record:
        option = "--record-screen" if record else "--judges-seed"
        raise UsageError(f"{option} is for a submission, such as RUN/submissions/NAME.json")
    verification = verify(run, classifier, workers, data)
    _show(verification.problems, f"All {verification.figures} results and the ranking follow from the evidence.")
    click.echo(verification.unchecked, err=True)
    return int(bool(verification.problems))
