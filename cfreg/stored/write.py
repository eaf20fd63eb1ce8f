"""Writes a run folder, finds it a place, and moves it in without losing anything that was there.

The files of a run that had the place before are removed if nothing is lost with them. Otherwise
they go into `earlier/`. Start reading at `write_run`.
"""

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

RUNS = Path("runs")
"""The folder that takes runs without --out."""
PAGES = ("leaderboard.md", "leaderboard.tex", "report.html")
FIGURES = "figures"
SUBMISSIONS = "submissions"
FILE_NAMES = "private-file-names.csv"
_EMPTIED = ("figures", "evidence", "errors")
"""The folders of a run that are removed once they hold nothing."""


def _same_scores_among(earlier: Path, new: Path) -> bool:
    """Say whether the new file of scores holds all those of the earlier one, unchanged."""
    try:
        before = NpzFile(earlier).read_all()
        after = NpzFile(new).read_all()
    except UsageError:
        return False
    return all(
        name in after and np.array_equal(before[name], after[name], equal_nan=True)
        for name in before
    )


class EarlierRun:
    """What a run that is about to be replaced wrote, and whether anything would be lost with it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._index = EvidenceIndex(files={}, steps={})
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
        """The files that the run wrote, relative to its folder.

        Its submissions are not among them: they stay until a row of the same name replaces them.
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
        """Say whether nothing is lost if the files in `leaving` make way for the run in `new`.

        That is so if the new run has all this one's images and scores, and none of those files is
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


def _is_taken(out: Path) -> bool:
    """Say whether `out` holds anything that a new run must respect.

    A fresh volume has `lost+found`, and a run that was killed may have left any of its files.
    Neither counts.
    """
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


def _reserve(place: Path) -> Path:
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
    """Return the folder for a finished run: `out`, or else a new one in `runs/`.

    A run that failed goes beside a good one, where there is such a place.
    """
    if out is None:
        return _reserve(RUNS / _now())
    check_place(out)
    whole = out.resolve()
    has_room_beside = not os.path.ismount(whole) and os.access(whole.parent, os.W_OK)
    if failed and has_room_beside and (out / LOG).exists() and not read_log(out).failed:
        return _reserve(whole.with_name(f"{whole.name}-failed"))
    return out


def remove_killed_runs() -> None:
    """Remove what killed runs left in `runs/`.

    Without --out each run has a new folder, so no later one would come upon those files.
    """
    for place in {draft.parent for draft in RUNS.glob(f"*/{UNFINISHED}*")}:
        with suppress(OSError):  # a run that is still at work holds the lock
            with sole_writer(place, timeout=0):
                pass
            if not Path.cwd().samefile(place):
                place.rmdir()


def move_in(new: Path, place: Path) -> Path | None:
    """Move the run in `new` into `place`, replacing the files of an earlier run and no others.

    If the earlier run held more than the new one, returns where it went.
    """
    arriving = {file.relative_to(new) for file in new.rglob("*") if file.is_file()}
    earlier = EarlierRun(place)
    leaving = {name for name in arriving | earlier.files if os.path.lexists(place / name)}
    is_needless = earlier.is_within(new, leaving)
    aside = _reserve(place / EARLIER / _now()) if leaving else new

    # run.json leaves first and arrives last, so a mixture of two runs is never taken for one.
    outgoing = sorted(leaving, key=lambda name: name != Path(LOG))
    incoming = sorted(arriving, key=lambda name: name == Path(LOG))
    moves = [(place / name, aside / name) for name in outgoing]
    moves += [(new / name, place / name) for name in incoming]
    try:
        move_all(moves)
        if leaving and is_needless:
            shutil.move(aside, new / EARLIER)
    finally:
        folders = {folder for name in leaving | arriving for folder in name.parents[:-1]}
        remove_if_empty(top / folder for top in (place, aside) for folder in folders)
        remove_if_empty([aside, place / EARLIER] if leaving else [])
    return None if is_needless else aside


@dataclass(frozen=True)
class Finished:
    """A run that is ready to be written."""

    report: Report
    history: History
    submissions: Mapping[str, str]
    """The text of each submission, by its row."""
    has_public_data: bool
    stored: EvidenceIndex | None = None
    """The index of the runs to which `cfreg score` added a metric.

    Their samples are in the report already.
    """


def submission_file(folder: Path, row: str) -> Path:
    return folder / SUBMISSIONS / f"{row}.json"


class _Writer:
    """Writes all the files of a run into an empty folder."""

    def __init__(self, run: Finished, folder: Path, say: Callable[[str], None]) -> None:
        self._run = run
        self._folder = folder
        self._say = say
        self._checksums: dict[str, str] = {}

    def _write_file(self, name: str, content: str | bytes | Arrays) -> None:
        path = self._folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            np.savez_compressed(path, **content)  # type: ignore[arg-type]
        elif isinstance(content, str):
            path.write_bytes(content.encode(errors="backslashreplace"))
        else:
            path.write_bytes(content)
        self._checksums[name] = file_digest(path)

    def _write_error(self, name: str, text: str) -> None:
        self._write_file(f"errors/{name}.txt", redacted(text))

    @contextmanager
    def _dispensable(self, pictures: str) -> Iterator[None]:
        """Turn an error into a warning, so that a failed picture does not cost hours of work."""
        try:
            yield
        except Exception as error:
            self._write_error(pictures, traceback.format_exc())
            self._say(
                f"warning: the {pictures} could not be made, and the run is written without: "
                f"{one_line(error)}"
            )

    def _without_file_names(self) -> Report:
        """Move the names of the factuals' files out of the report, and into a file of their own.

        They may name people, so that file is for the owner alone. With `include_private` the report
        keeps them too.
        """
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
            self._write_file(FILE_NAMES, as_csv(("task", "image", "file"), rows))

        if report.log.settings.get("include_private"):
            return report
        hidden = {f"{task}/files" for task in files}
        return report.with_samples(
            {name: array for name, array in report.samples.items() if name not in hidden}
        )

    def _with_pictures(self) -> tuple[Report, str]:
        """Return the report with all the pictures that could be made, and its page."""
        report = self._without_file_names()
        source = self._run.history.output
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

    def _write_results(self) -> Report:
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
            files[BOARD_LOG] = report.suite_board.log.to_json()
            files[BOARD_SCORES] = report.suite_board.scores

        for name, content in files.items():
            self._write_file(name, content)
        for id, outcome in self._run.history.outcomes.items():
            if outcome.traceback:
                self._write_error(str(id), f"{outcome.message}\n\n{outcome.traceback}")
        return report

    def write(self) -> Report:
        run = self._run
        folder = self._folder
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
            report = self._write_results()

        write_index(copying.result().model_copy(update={"written": self._checksums}), folder)
        for row, text in run.submissions.items():
            (folder / SUBMISSIONS).mkdir(exist_ok=True)
            submission_file(folder, row).write_bytes(text.encode())
        return report


def write_run(run: Finished, out: Path | None, say: Callable[[str], None]) -> tuple[Path, Report]:
    """Write a run folder, and return it together with the report that has the pictures."""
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
