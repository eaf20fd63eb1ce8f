"""What a run that is about to be replaced wrote, and whether anything would be lost with it."""

import errno
import os
import shutil
import traceback
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path

import numpy as np

from cfreg.data.npz import NpzFile
from cfreg.engine.job import History
from cfreg.engine.store import Arrays
from cfreg.errors import RunError, UsageError, one_line
from cfreg.files import (
    EARLIER,
    UNFINISHED,
    file_digest,
    move_all,
    remove_if_empty,
    require_writable,
    sole_writer,
    staging,
)
from cfreg.log import BOARD_LOG, BOARD_SCORES, FORMAT, LOG, SAMPLES, SCORES
from cfreg.report.documents import as_csv, ranking_csv
from cfreg.report.formats import render
from cfreg.report.provenance import BIB_FILE
from cfreg.report.report import Report
from cfreg.run.collect import redacted
from cfreg.stored.evidence import (
    INDEX,
    EvidenceIndex,
    copy_evidence,
    evidence_file,
    read_index,
    write_index,
)
from cfreg.stored.images import pick_cases, pick_samples
from cfreg.stored.old_formats import unrecorded_files
from cfreg.stored.open import read_log


def _same_scores_among(earlier: Path, new: Path) -> bool:
    try:
        before, after = NpzFile(earlier).read_all(), NpzFile(new).read_all()
    except UsageError:
        return False
    return all(
        name in after and np.array_equal(before[name], after[name], equal_nan=True)
        for name in before
    )


class EarlierRun:
    def __init__(self, folder: Path) -> None:
        self._folder, self._index = folder, EvidenceIndex(files={}, steps={})
        names: list[str] = []
        if (folder / LOG).exists():
            log = read_log(folder)
            with suppress(UsageError):  # its evidence may have been deleted, to save space
                self._index = read_index(folder, log.format)
            names = [*self._index.written]
            if LOG not in names:
                names += unrecorded_files([task.name for task in log.tasks], log.steps)
        self._evidence = {
            Path(INDEX),
            *(evidence_file(Path(), name, one.nonce) for name, one in self._index.files.items()),
        }
        inside = (
            Path(name) for name in names if not Path(name).anchor and ".." not in Path(name).parts
        )
        self.files = {name for name in (*inside, *self._evidence) if (folder / name).is_file()}
        """Its submissions are not among them: they stay until a row of the same name replaces
        them.
        """

    def _is_as_written(self, name: Path, new: Path) -> bool:
        if not (self._folder / name).is_file():
            return False
        if name in self._evidence:
            return True
        found = file_digest(self._folder / name)
        is_made_again = (new / name).is_file() and found == file_digest(new / name)
        return is_made_again or found == self._index.written.get(name.as_posix())

    def is_within(self, new: Path, leaving: Collection[Path]) -> bool:
        """Whether the new run has all its images and scores, and none of the files that make way is
        the user's work.
        """
        if not leaving:
            return True
        evidence = {file.checksum for file in read_index(new, FORMAT).files.values()}
        return (
            all(file.checksum in evidence for file in self._index.files.values())
            and all(self._is_as_written(name, new) for name in leaving)
            and _same_scores_among(self._folder / SCORES, new / SCORES)
        )


RUNS = Path("runs")
_EMPTIED = ("figures", "evidence", "errors")
"""The folders that go once they hold nothing."""


def _is_taken(out: Path) -> bool:
    """A fresh volume has `lost+found`, and a run that was killed may have left any of its files."""
    if not out.is_dir():
        return out.exists()
    names = {path.name for path in out.iterdir()} - {"lost+found"}
    return LOG in names or (bool(names) and not any(name.startswith(UNFINISHED) for name in names))


def check_place(out: Path | None) -> None:
    """Refuse, before any work, a place that cannot take a run."""
    out = out or RUNS / uuid.uuid4().hex
    try:
        if _is_taken(out):
            read_log(out)
    except UsageError as error:
        raise UsageError(
            f"--out {out} exists, and only an earlier run is ever replaced: {error}"
        ) from None
    except OSError as error:
        raise UsageError(f"cannot write the run folder {out}: {error.strerror}") from None
    require_writable(out)
    if any(Path.cwd().is_relative_to(out.resolve() / name) for name in _EMPTIED):
        raise UsageError(
            f"--out {out} would replace the folder that you are in; run the command from another"
        )


def _unused(place: Path) -> Path:
    """Reserve `place`, or the first of `place-2`, `place-3` and so on that is free."""
    for number in count(1):
        candidate = place if number == 1 else place.with_name(f"{place.name}-{number}")
        try:
            candidate.mkdir(parents=True)
        except FileExistsError:
            continue
        return candidate
    raise AssertionError("unreachable")


def _now() -> str:
    return datetime.now().strftime("%Y%m%d-%H%M%S")


def choose_place(out: Path | None, failed: bool) -> Path:
    """A run that failed goes beside a good one, where there is such a place."""
    if out is None:
        return _unused(RUNS / _now())
    check_place(out)
    whole = out.resolve()
    has_room_beside = not os.path.ismount(whole) and os.access(whole.parent, os.W_OK)
    if failed and has_room_beside and (out / LOG).exists() and not read_log(out).failed:
        return _unused(whole.with_name(f"{whole.name}-failed"))
    return out


def remove_killed_runs() -> None:
    """Without --out each run has a new folder, so no later one would come upon what a killed one
    left.
    """
    for place in {draft.parent for draft in RUNS.glob(f"*/{UNFINISHED}*")}:
        with suppress(OSError):  # a run that is still at work holds the lock
            with sole_writer(place, timeout=0):
                pass
            if not Path.cwd().samefile(place):
                place.rmdir()


def move_in(new: Path, place: Path) -> Path | None:
    """Replace the files of an earlier run, and no others.

    If it held more than the new one, returns where it went.
    """
    arriving = {file.relative_to(new) for file in new.rglob("*") if file.is_file()}
    earlier = EarlierRun(place)
    leaving = {name for name in arriving | earlier.files if os.path.lexists(place / name)}
    is_needless = earlier.is_within(new, leaving)
    aside = _unused(place / EARLIER / _now()) if leaving else new
    # run.json leaves first and arrives last, so a mixture of two runs is never taken for one.
    moves = [
        (place / name, aside / name) for name in sorted(leaving, key=lambda name: name != Path(LOG))
    ]
    moves += [
        (new / name, place / name) for name in sorted(arriving, key=lambda name: name == Path(LOG))
    ]
    try:
        move_all(moves)
        if leaving and is_needless:
            shutil.move(aside, new / EARLIER)
    finally:
        folders = {folder for name in leaving | arriving for folder in name.parents[:-1]}
        remove_if_empty(top / folder for top in (place, aside) for folder in folders)
        remove_if_empty([aside, place / EARLIER] if leaving else [])
    return None if is_needless else aside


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
    """That of the runs to which `cfreg score` added a metric. Their samples are in the report
    already.
    """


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
            path.write_bytes(
                content.encode(errors="backslashreplace") if isinstance(content, str) else content
            )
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
            self._say(
                f"warning: the {pictures} could not be made, and the run is written without: "
                f"{one_line(error)}"
            )

    def _without_file_names(self) -> Report:
        """They may name people, so they go into a file that is for the owner alone."""
        report = self._run.report
        files = {
            task.name: report.samples.get(f"{task.name}/files", ()) for task in report.log.tasks
        }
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
        return report.with_samples(
            {name: array for name, array in report.samples.items() if name not in hidden}
        )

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
            BIB_FILE: render(report, "bibtex"),
            "report.html": page,
        }
        files |= {f"{FIGURES}/{name}": data for name, data in report.figures.items()}
        if report.suite_board:
            files |= {
                BOARD_LOG: report.suite_board.log.to_json(),
                BOARD_SCORES: report.suite_board.scores,
            }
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
            f"cannot write the run folder {out or 'in runs/'}: {error.strerror or error}. The "
            f"work is cached: {'free some space or ' * is_full}change --out, and run the command "
            "again"
        ) from None
    if aside:
        say(
            f"The run that was in {place} has results or edits that this one lacks, so it was "
            f"moved to {aside}."
        )
    return place, report
