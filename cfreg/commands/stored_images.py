"""Finds the images of a run that was opened: in the evidence of its folders, or in submissions."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Protocol

from cfreg.engine.store import Entry
from cfreg.errors import UsageError
from cfreg.pipeline.engines import open_engine
from cfreg.pipeline.importing import take_answers
from cfreg.pipeline.measure import plan_run
from cfreg.pipeline.questions import make_questions
from cfreg.pipeline.request import check_request
from cfreg.report.report import Report
from cfreg.runfolder.cases import pick_cases
from cfreg.runfolder.evidence import INDEX, open_evidence, read_index
from cfreg.runfolder.images import Source, TrialImages
from cfreg.runfolder.samples import pick_samples
from cfreg.runlog import RunLog, StepId, TaskLog, read_log
from cfreg.scoring.cells import site_of
from cfreg.settings.config import resolve
from cfreg.suite.frozen import Suite
from cfreg.suite.submission import read_submission
from cfreg.terminal import printable

Labels = list[list[int] | None]
"""For each repeat, the classes of its factuals."""


class StoredImages(Protocol):
    def of_row(self, row: str, task: str, repeat: int) -> TrialImages:
        """The images that hold the row's."""

    def with_pictures(self, report: Report) -> Report:
        """With the samples that a page shows."""

    def labels(self, task: TaskLog) -> Labels: ...


class FolderImages:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = [folder.absolute() for folder in folders]

    @staticmethod
    def _source(folder: Path, log: RunLog) -> Source:
        files = read_index(folder, log.format).files

        def output(id: StepId) -> Entry | None:
            if (known := files.get(str(id))) is None:
                return None
            if (entry := open_evidence(folder, str(id), known)) is None and known.nonce:
                raise UsageError(f"{id.explainer} answered with private training images; open the run with data=PATH")
            return entry

        return output

    def of_row(self, row: str, task: str, repeat: int) -> TrialImages:
        for folder in self._folders:
            log = read_log(folder)
            if any(one.name == task and row in one.explainers for one in log.tasks):
                return TrialImages(self._source(folder, log), log, task, repeat)
        raise UsageError(f"no run folder holds the images of {row}")

    def with_pictures(self, report: Report) -> Report:
        return report  # a run folder has its samples

    def labels(self, task: TaskLog) -> Labels:
        for folder in self._folders:
            log = read_log(folder)
            has_task = any((one.name, one.data) == (task.name, task.data) for one in log.tasks)
            if has_task and (folder / INDEX).is_file():
                source = self._source(folder, log)
                return [TrialImages(source, log, task.name, repeat).labels() for repeat in range(len(task.repeats))]
        return [None] * len(task.repeats)


class _NoSuiteError(UsageError):
    """A suite's data or one of its plugins is missing, which is no fault of a submission."""


class BoardImages:
    """A submission's images may be stored as differences from the suite's inputs, so they need its data."""

    def __init__(self, suite: Suite, board: RunLog, files: Sequence[Path], data: str | PathLike[str] | None) -> None:
        self._suite, self._board, self._data = suite, board, data
        self._files = [file.absolute() for file in files]
        self._sources: dict[str, Source] = {}

    @cached_property
    def files(self) -> dict[str, Path]:
        """Each row's submission. Of several with the same images, the first is the row's."""
        return {self._board.submissions[read_submission(file).images_digest]: file for file in reversed(self._files)}

    def _tier(self, row: str) -> str:
        return "small" if self._board.tasks[0].explainers[row].only_first else "full"

    def _imported(self, rows: Sequence[str], with_verdicts: bool = False) -> Source:
        """The rows must be of one tier. A label is no name for a plugin, so they are imported under numbers."""
        names = {row: f"submitted-{number}" for number, row in enumerate(rows)}
        settings = {"suite": self._suite.name, "tier": self._tier(rows[0]), "workers": 0, "device": "cpu"}
        settings |= {"data": Path(self._data)} if self._data else {}
        settings |= {"imports": {name: str(self.files[row]) for row, name in names.items()}}
        with ExitStack() as stack:
            try:
                request = check_request(resolve(None, settings), quiet=True)
                engine = stack.enter_context(open_engine(request))
                planned = plan_run(request, engine)
            except UsageError as error:
                raise _NoSuiteError(error) from None
            plans = [joined.plan for joined in planned.plans]
            tasks = [make_questions(plan, engine) for plan in plans]
            for name in names.values():
                take_answers(planned.prepared.plugins[name], tasks, engine)
            for plan in plans if with_verdicts else ():
                verdicts = (id for id in plan.steps if id.kind == "validate")
                shown = [id for id in verdicts if site_of(self._board, id.plugin) in ("none", "input")]
                engine.run(plan.needed_for(shown))
        return lambda id: engine.history.output(replace(id, explainer=names.get(id.explainer, id.explainer)))

    def of_row(self, row: str, task: str, repeat: int) -> TrialImages:
        if row not in self._sources:
            self._sources[row] = self._imported([row])
        return TrialImages(self._sources[row], self._board, task, repeat)

    def labels(self, task: TaskLog) -> Labels:
        if len(task.sources) == 1 or not (self._suite.has_named_data or self._data):
            return [None]
        return [self.of_row(min(task.explainers, key=self._tier), task.name, 0).labels()]

    def _of_all_rows(self) -> Source:
        tiers = groupby(sorted(self.files, key=self._tier), self._tier)
        sources = {tier: self._imported(list(rows), with_verdicts=True) for tier, rows in tiers}
        # What belongs to no row comes from the full tier, of which the small one is the start.
        return lambda id: sources[self._tier(id.explainer) if id.explainer else min(sources)](id)

    def with_pictures(self, report: Report) -> Report:
        """A page is made to be passed on, so it shows private images only to one who has named their data."""
        reason = "The data of this suite is private. To show its images here, make the page with --data."
        if self._suite.is_public or self._data:
            try:
                source = self._of_all_rows()
                return report.with_samples(pick_samples(report.log, source) | pick_cases(report.boards, source))
            except _NoSuiteError as error:
                if self._data:
                    raise
                # The cause may name a folder, so it stays off the page.
                print(printable(f"note: there are no pictures, because {error}"), file=sys.stderr)
                reason = "They need the suite's data and plugins, which were not at hand where this page was made."
        report = copy(report)
        report.why_no_pictures = reason
        return report
