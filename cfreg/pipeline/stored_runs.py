"""Run folders as the input of a command: their figures, their evidence and their data."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from cfreg.engine.store import Entry
from cfreg.errors import UsageError
from cfreg.hashing import file_digest
from cfreg.pipeline.submit import complete_rows
from cfreg.report.report import Report
from cfreg.report.side_by_side import by_data
from cfreg.report.stored import read_report
from cfreg.runfolder.evidence import EvidenceIndex, evidence_file, open_evidence, read_index
from cfreg.runfolder.folder import SUBMISSIONS, submission_file
from cfreg.runlog import LOG, real_key, score_key
from cfreg.suite.submission import is_submission, read_submission


@dataclass(frozen=True)
class StoredRuns:
    """One run, or several merged."""

    report: Report
    index: EvidenceIndex
    files: dict[str, Entry]
    submissions: dict[str, Path]
    """By row."""


def _checked_files(folder: Path, index: EvidenceIndex) -> dict[str, Entry]:
    files = {}
    for name, known in index.files.items():
        entry = open_evidence(folder, name, known)
        if entry is None and known.nonce:
            raise UsageError(f"{folder} holds private training images, which only its data opens; add --data PATH")
        if entry is None or file_digest(entry.path) != known.checksum:
            raise UsageError(f"{evidence_file(folder, name)} is missing or was altered, so the run cannot be scored")
        files[name] = entry
    return files


def open_runs(folders: Sequence[Path]) -> StoredRuns:
    reports = [(folder, read_report(folder)) for folder in folders]
    merged, *others = by_data(reports).values()
    if others:
        raise UsageError("these runs are on different data, and one run folder has one data set; score each alone")
    runs = StoredRuns(merged, EvidenceIndex(files={}, steps={}), {}, {})
    for folder, report in reports:
        index = read_index(folder, report.log.format)
        for name, entry in _checked_files(folder, index).items():
            if runs.files.setdefault(name, entry).checksum != entry.checksum:
                raise UsageError(f"{folder} and another of the runs differ in {name}; score each alone")
        runs.index.steps |= index.steps
        runs.index.withheld |= index.withheld
        for row in complete_rows(report.log) if report.log.settings.get("suite") else ():
            if (file := submission_file(folder, row)).is_file():
                runs.submissions[row] = file
    return runs


def without_metrics(report: Report, names: Collection[str]) -> Report:
    """A copy, whose log may be changed."""
    log, scores = report.log.model_copy(deep=True), dict(report.scores)
    log.plugins = {name: plugin for name, plugin in log.plugins.items() if name not in names}
    for task in log.tasks:
        for number, repeat in enumerate(task.repeats):
            repeat.weights = {name: digest for name, digest in repeat.weights.items() if name not in names}
            keys = [score_key(task.name, number, series) for series in task.series if series.metric in names]
            for key in (*keys, *(real_key(task.name, number, name) for name in names)):
                scores.pop(key, None)
        task.series = [series for series in task.series if series.metric not in names]
    return Report(log, scores, report.samples)


def submission_files(places: Sequence[Path]) -> list[Path]:
    """Those that are named, and those of the run folders that are. One that several places hold is listed once."""
    files: dict[tuple[str, str], Path] = {}
    for place in places:
        found = [place] if is_submission(place) else sorted((place / SUBMISSIONS).glob("*.json"))
        # `cfreg score` may have measured only published rows.
        if not found and not ((place / LOG).is_file() and read_report(place).log.submissions):
            raise UsageError(f"{place} holds no submissions; a run has them if it was made with --suite")
        for file, submission in zip(found, map(read_submission, found), strict=True):
            files.setdefault((submission.row, file_digest(file)), file)
    return list(files.values())
