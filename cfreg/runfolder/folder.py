"""Writes a run folder."""

import errno
import traceback
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cfreg.engine.history import History
from cfreg.engine.store import Arrays
from cfreg.errors import RunError, one_line
from cfreg.files import staging
from cfreg.hashing import file_digest
from cfreg.report import bibliography
from cfreg.report.data_files import as_csv, ranking_csv
from cfreg.report.formats import render
from cfreg.report.report import Report
from cfreg.runfolder.cases import pick_cases
from cfreg.runfolder.evidence import EvidenceIndex, copy_evidence, write_index
from cfreg.runfolder.place import choose_place, move_in, remove_killed_runs
from cfreg.runfolder.redaction import redacted
from cfreg.runfolder.samples import pick_samples
from cfreg.runlog import BOARD_LOG, BOARD_SCORES, LOG, SAMPLES, SCORES

PAGES = ("leaderboard.md", "leaderboard.tex", "report.html")
FIGURES = "figures"
SUBMISSIONS = "submissions"
FILE_NAMES = "private-file-names.csv"


@dataclass(frozen=True)
class Finished:
    """A run that is ready to be written."""

    report: Report
    history: History
    submissions: Mapping[str, str]
    """The text of each, by its row."""
    has_public_data: bool
    stored: EvidenceIndex | None = None
    """That of the runs to which `cfreg score` added a metric. Their samples are in the report already."""


def submission_file(folder: Path, row: str) -> Path:
    return folder / SUBMISSIONS / f"{row}.json"


class _Writer:
    def __init__(self, run: Finished, folder: Path, say: Callable[[str], None]) -> None:
        self._run, self._folder, self._say = run, folder, say
        self._checksums: dict[str, str] = {}

    def _file(self, name: str, content: str | bytes | Arrays) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            np.savez_compressed(path, **content)  # type: ignore[arg-type]
        else:
            path.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        self._checksums[name] = file_digest(path)

    def _error(self, name: str, text: str) -> None:
        self._file(f"errors/{name}.txt", redacted(text))

    @contextmanager
    def _dispensable(self, pictures: str) -> Iterator[None]:
        """Hours of work are not lost to a picture that cannot be made."""
        try:
            yield
        except Exception as error:
            self._error(pictures, traceback.format_exc())
            self._say(f"warning: the {pictures} could not be made, and the run is written without: {one_line(error)}")

    def _without_file_names(self) -> Report:
        """They may name people, so they go into a file that is for the owner alone."""
        report = self._run.report
        files = {task.name: report.samples.get(f"{task.name}/files", ()) for task in report.log.tasks}
        rows = [
            {"task": task.name, "image": image, "file": str(name)}
            for task in report.log.tasks
            for image, name in zip(task.repeats[0].factuals, files[task.name], strict=False)
        ]
        if rows:
            self._file(FILE_NAMES, as_csv(("task", "image", "file"), rows))
        if report.log.settings.get("include_private"):
            return report
        hidden = {f"{task}/files" for task in files}
        return report.with_samples({name: array for name, array in report.samples.items() if name not in hidden})

    def _with_pictures(self) -> tuple[Report, str]:
        """The report with all the pictures that could be made, and its page."""
        report, source = self._without_file_names(), self._run.history.output
        if not self._run.stored:
            with self._dispensable("samples"):
                picked = pick_samples(report.log, source) | pick_cases(report.boards, source)
                report = report.with_samples(report.samples | picked)
        figures = {}
        with self._dispensable("charts"):
            figures = report.figures
        report = report.with_figures(figures)
        with self._dispensable("page-pictures"):
            return report, render(report, "html")
        return report, render(report.with_samples({}).with_figures({}), "html")

    def _results(self) -> Report:
        report, page = self._with_pictures()
        files: dict[str, str | bytes | Arrays] = {
            LOG: report.log.to_json(),
            SCORES: report.scores,
            SAMPLES: report.samples,
            "results.csv": render(report, "csv"),
            "ranking.csv": ranking_csv(report),
            "leaderboard.md": render(report, "markdown"),
            "leaderboard.tex": render(report, "latex"),
            bibliography.FILE: render(report, "bibtex"),
            "report.html": page,
        }
        files |= {f"{FIGURES}/{name}": data for name, data in report.figures.items()}
        if report.suite_board:
            files |= {BOARD_LOG: report.suite_board.log.to_json(), BOARD_SCORES: report.suite_board.scores}
        for name, content in files.items():
            self._file(name, content)
        for id, outcome in self._run.history.outcomes.items():
            if outcome.traceback:
                self._error(str(id), f"{outcome.message}\n\n{outcome.traceback}")
        return report

    def write(self) -> Report:
        run, folder = self._run, self._folder
        with ThreadPoolExecutor(1) as background:
            copying = background.submit(
                copy_evidence,
                run.report.scores,
                run.history,
                folder,
                is_public=run.has_public_data,
                sealed_rows=run.report.log.sealed_rows,
                stored=run.stored,
            )
            report = self._results()
        write_index(copying.result().model_copy(update={"written": self._checksums}), folder)
        for row, text in run.submissions.items():
            (folder / SUBMISSIONS).mkdir(exist_ok=True)
            submission_file(folder, row).write_bytes(text.encode())
        return report


def write_run(run: Finished, out: Path | None, say: Callable[[str], None]) -> tuple[Path, Report]:
    """Returns the folder, and the report with its pictures."""
    try:
        remove_killed_runs()
        place = choose_place(out, run.report.log.failed)
        with staging(place.resolve()) as folder:
            report = _Writer(run, folder, say).write()
            aside = move_in(folder, place)
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise RunError(
            f"cannot write the run folder {out or 'in runs/'}: {error.strerror or error}. The work is cached: "
            f"{'free some space or ' * is_full}change --out, and run the command again"
        ) from None
    if aside:
        say(f"The run that was in {place} has results or edits that this one lacks, so it was moved to {aside}.")
    return place, report
