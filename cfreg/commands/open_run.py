"""Finds the images of a run that was opened: in the evidence of its folders, or in submissions."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from cfreg.commands.bench import request_for_submissions
from cfreg.commands.verify_submission import screened_if_possible
from cfreg.engine.store import Entry
from cfreg.errors import UsageError, unknown
from cfreg.files import File, replace_file, user_path
from cfreg.log import LOG, RunLog, StepId, TaskLog
from cfreg.plugin.registry import Registry
from cfreg.report.documents import stacked
from cfreg.report.formats import differences, figures, render
from cfreg.report.report import Report
from cfreg.results.cells import levels_of, site_of
from cfreg.results.per_image import per_image_rows
from cfreg.run.plan import plan_run
from cfreg.run.prepare import open_engine
from cfreg.stored.evidence import INDEX, open_evidence, read_index, unseal
from cfreg.stored.exchange import make_questions, take_answers
from cfreg.stored.images import ReadOutput, TrialImages, pick_cases, pick_samples
from cfreg.stored.open import merged_by_data, read_log, read_report
from cfreg.stored.rescore import submission_files
from cfreg.suites.board import board_of, with_further
from cfreg.suites.submission import is_submission, read_submission
from cfreg.suites.suite import Suite, open_suite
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
    def _source(folder: Path, log: RunLog) -> ReadOutput:
        files = read_index(folder, log.format).files

        def output(id: StepId) -> Entry | None:
            if (known := files.get(str(id))) is None:
                return None
            if (entry := open_evidence(folder, str(id), known)) is None and known.nonce:
                raise UsageError(
                    f"{id.explainer} answered with private training images; open the run with "
                    "data=PATH"
                )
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
                return [
                    TrialImages(source, log, task.name, repeat).labels()
                    for repeat in range(len(task.repeats))
                ]
        return [None] * len(task.repeats)


class _NoSuiteError(UsageError):
    """A suite's data or one of its plugins is missing, which is no fault of a submission."""


class BoardImages:
    """A submission's images may be stored as differences from the suite's inputs, so they need its
    data.
    """

    def __init__(
        self, suite: Suite, board: RunLog, files: Sequence[Path], data: str | PathLike[str] | None
    ) -> None:
        self._suite, self._board, self._data = suite, board, data
        self._files = [file.absolute() for file in files]
        self._sources: dict[str, ReadOutput] = {}

    @cached_property
    def files(self) -> dict[str, Path]:
        """Each row's submission. Of several with the same images, the first is the row's."""
        return {
            self._board.submissions[read_submission(file).images_digest]: file
            for file in reversed(self._files)
        }

    def _tier(self, row: str) -> str:
        return "small" if self._board.tasks[0].explainers[row].only_first else "full"

    def _imported(self, rows: Sequence[str], with_verdicts: bool = False) -> ReadOutput:
        """The rows must be of one tier.

        A label is no name for a plugin, so they are imported under numbers.
        """
        names = {row: f"submitted-{number}" for number, row in enumerate(rows)}
        files = {name: self.files[row] for row, name in names.items()}
        settings = {"workers": 0, "device": "cpu", "data": self._data and Path(self._data)}
        with ExitStack() as stack:
            try:
                request = request_for_submissions(
                    files, self._suite.name, self._tier(rows[0]), settings, quiet=True
                )
                engine = stack.enter_context(open_engine(request))
                plans = plan_run(request, engine)
            except UsageError as error:
                raise _NoSuiteError(error) from None
            tasks = [make_questions(plan, engine) for plan in plans]
            for name in names.values():
                take_answers(plans[0].plugins[name], tasks, engine)
            for plan in plans if with_verdicts else ():
                verdicts = (id for id in plan.steps if id.kind == "validate")
                shown = [
                    id for id in verdicts if site_of(self._board, id.plugin) in ("none", "input")
                ]
                engine.run(plan.needed_for(shown))
        return lambda id: engine.history.output(
            replace(id, explainer=names.get(id.explainer, id.explainer))
        )

    def of_row(self, row: str, task: str, repeat: int) -> TrialImages:
        if row not in self._sources:
            self._sources[row] = self._imported([row])
        return TrialImages(self._sources[row], self._board, task, repeat)

    def labels(self, task: TaskLog) -> Labels:
        if len(task.sources) == 1 or not (self._suite.has_named_data or self._data):
            return [None]
        return [self.of_row(min(task.explainers, key=self._tier), task.name, 0).labels()]

    def _of_all_rows(self) -> ReadOutput:
        tiers = groupby(sorted(self.files, key=self._tier), self._tier)
        sources = {tier: self._imported(list(rows), with_verdicts=True) for tier, rows in tiers}
        # What belongs to no row comes from the full tier, of which the small one is the start.
        return lambda id: sources[self._tier(id.explainer) if id.explainer else min(sources)](id)

    def with_pictures(self, report: Report) -> Report:
        """A page is made to be passed on, so it shows private images only to one who has named
        their data.
        """
        reason = (
            "The data of this suite is private. To show its images here, make the page with --data."
        )
        if self._suite.is_public or self._data:
            try:
                source = self._of_all_rows()
                return report.with_samples(
                    pick_samples(report.log, source) | pick_cases(report.boards, source)
                )
            except _NoSuiteError as error:
                if self._data:
                    raise
                # The cause may name a folder, so it stays off the page.
                print(printable(f"note: there are no pictures, because {error}"), file=sys.stderr)
                reason = (
                    "They need the suite's data and plugins, which were not at hand where this "
                    "page was made."
                )
        report = copy(report)
        report.why_no_pictures = reason
        return report


if TYPE_CHECKING:
    from torch import Tensor

Names = str | Sequence[str]


@dataclass(frozen=True, repr=False)
class Figure:
    """A notebook shows it."""

    png: bytes
    pdf: bytes

    def save(self, file: File) -> None:
        """As PNG or PDF, whichever the name ends in."""
        content = {".png": self.png, ".pdf": self.pdf}.get(Path(file).suffix.lower())
        if content is None:
            raise UsageError(f"a figure is saved as .png or .pdf, not as {file}")
        replace_file(user_path(file), content)

    def _repr_png_(self) -> bytes:
        return self.png


@dataclass(frozen=True, repr=False)
class PrintedTable:
    """A notebook shows it, and `print` gives it as text."""

    text: str
    markdown: str

    def __repr__(self) -> str:
        return self.text

    def _repr_markdown_(self) -> str:
        return self.markdown


def _one_of(kind: str, given: Any, choices: Sequence[Any]) -> Any:
    """It may be left out where there is no choice."""
    if given is None and len(choices) > 1:
        raise UsageError(f"name the {kind}, one of {', '.join(map(str, choices))}")
    if given is not None and given not in choices:
        raise UsageError(unknown(kind, str(given), map(str, choices)))
    return choices[0] if given is None else given


class Run:
    """The results of a run.

    `bench`, `score` and `load_run` make one; printing it shows the leaderboard.
    """

    def __init__(
        self,
        reports: Report | dict[str, Report],
        path: Path | None = None,
        images: StoredImages | None = None,
    ) -> None:
        self._reports = reports if isinstance(reports, dict) else {"": reports}
        self._images = images or FolderImages([path] if path else [])
        self.path = path
        """The run folder; None for merged runs and for a board."""

    @property
    def _report(self) -> Report:
        report, *others = self._reports.values()
        if others:
            raise UsageError("these runs are on different data; open one of them alone for this")
        return report

    @cached_property
    def _with_pictures(self) -> dict[str, Report]:
        """Those of a board take seconds and need its data, so tables do without."""
        return {name: self._images.with_pictures(report) for name, report in self._reports.items()}

    @property
    def failed(self) -> bool:
        """Whether any plugin failed."""
        return any(report.log.failed for report in self._reports.values())

    @property
    def results(self) -> list[dict[str, Any]]:
        """The rows of `results.csv`, with None for an empty field, and the `reason` of a status."""
        return stacked(self._reports, lambda report: report.results)

    @property
    def ranking(self) -> list[dict[str, Any]]:
        """The rows of `ranking.csv`, with each entry's `mean_rank` and whether it is `on_front`.

        In a run on a suite, the ranks are those on the suite's board.
        """
        return stacked(self._reports, lambda report: report.ranking)

    def per_image(self) -> list[dict[str, Any]]:
        """Every score of every factual, as rows for `pandas.DataFrame`.

        A row has `task`, `repeat`, `explainer`, `perturbation`, `level`, `metric`, `image`,
        `source`, `target`, `draw` and `value`. `image` is the factual's position in the test split.
        `source` is the name of its class, or None if its images are not at hand. `draw` numbers the
        changed models; elsewhere it is None, and `value` is the mean over the draws. `value` is
        None where the metric does not count the factual. The leaderboard's score is the metric
        `score` under the perturbation `all`.
        """

        def rows(report: Report) -> list[dict[str, Any]]:
            return [
                row
                for one in report.boards
                for row in per_image_rows(one, self._images.labels(one.task))
            ]

        return stacked(self._reports, rows)

    def images(
        self,
        row: str,
        task: str | None = None,
        *,
        perturbation: str = "none",
        level: float | None = None,
        draw: int = 0,
        repeat: int = 0,
    ) -> tuple["Tensor", "Tensor"]:
        """A row's inputs and its counterfactuals, each `[factuals, C, H, W]` in [0, 1].

        A missing answer is NaN.
        """
        import torch

        log = self._report.log
        tasks = {one.name: one for one in log.tasks}
        chosen = tasks[_one_of("task", task, list(tasks))]
        row = _one_of("row", log.new_rows.get(row, row), list(chosen.explainers))
        _one_of(
            "perturbation",
            perturbation,
            sorted({"none", *(series.perturbation for series in chosen.series)}),
        )
        levels, is_perturbed = levels_of(log, perturbation), site_of(log, perturbation) != "none"
        place = levels.index(_one_of("level", level, levels))
        _one_of("draw", draw, range(log.plugins[perturbation].draws if is_perturbed else 1))
        _one_of("repeat", repeat, range(len(chosen.repeats)))
        cases = range(chosen.explainers[row].only_first or len(chosen.repeats[repeat].factuals))
        images = self._images.of_row(row, chosen.name, repeat)
        inputs, answers = (
            read(row, perturbation, cases, place, draw) for read in (images.inputs, images.answers)
        )
        return torch.from_numpy(inputs), torch.from_numpy(answers)

    def differences(
        self, against: str, *, rows: Names = (), columns: Names = ()
    ) -> list[dict[str, Any]]:
        """Each row's paired differences from the row `against`, with their intervals and
        p-values.
        """
        return differences(self._reports, against, rows=rows, columns=columns)

    def figure(self, name: str, *, rows: Names = (), columns: Names = ()) -> Figure:
        """One of `figures/`, such as `binary-levels`. With one task, `levels` is enough."""
        files = figures(self._with_pictures, rows=rows, columns=columns)
        drawn = sorted({Path(file).stem for file in files})
        alike = [one for one in drawn if one == name] or [
            one for one in drawn if one.endswith(f"-{name}")
        ]
        if not alike:
            raise UsageError(unknown("figure", name, drawn))
        name = _one_of("figure", None, alike)
        return Figure(files[f"{name}.png"], files[f"{name}.pdf"])

    def render(self, format: str = "text", **options: Any) -> str:
        """The report in a format of `cfreg report`.

        Options: `rows`, `columns`, `against`, `sort`, `headline`.
        """
        return render(self._with_pictures if format == "html" else self._reports, format, **options)

    def table(self, **options: Any) -> PrintedTable:
        """The leaderboard, with the `options` of `render`."""
        return PrintedTable(
            *(
                self.render(format, **{"headline": True} | options)
                for format in ("text", "markdown")
            )
        )

    def __str__(self) -> str:
        return self.render(headline=True)

    def _repr_markdown_(self) -> str:
        return self.render("markdown", headline=True)


def _open_board(
    places: Sequence[Path], name: str | None, data: File | None
) -> tuple[Report, Suite, list[Path]]:
    """With its suite and its submissions.

    Without the suite's name, it has only the rows of these places.
    """
    files = submission_files(places)
    suite = open_suite(name or read_submission(files[0]).suite, Registry())
    published, new = (suite.published, files) if name else (files, [])
    if not (published or new):
        raise UsageError(f"the suite {suite.name} has no published rows yet")
    board = board_of(suite, published, new)  # which refuses a damaged file by its name
    screened = [
        screened_if_possible(file, suite, {"workers": 0, "data": data and str(data)})
        for file in files
    ]
    if screened != files:
        board = board_of(suite, published, screened) if name else board_of(suite, screened)
    for place in places:
        if (place / LOG).is_file():
            board = with_further(board, read_report(place))
    return board, suite, [*published, *new]


def load_run(*places: File, suite: str | None = None, data: File | None = None) -> Run:
    """Open run folders or submissions. Runs on the same data are merged, and others stand side by
    side.

    With `suite`, they are set among its published rows. `data` is your copy of a private suite's
    data, for its images. No explainer or metric need be installed.
    """
    paths, data = list(map(user_path, places)), data and user_path(data)
    if suite or any(map(is_submission, paths)):
        board, frozen, files = _open_board(paths, suite, data)
        return Run(board, images=BoardImages(frozen, board.log, files, data))
    if not paths:
        raise UsageError("name at least one run folder")
    for path in paths if data else ():
        unseal(path, str(data))
    reports = merged_by_data([(path, read_report(path)) for path in paths])
    return Run(reports, paths[0] if len(paths) == 1 else None, FolderImages(paths))


def open_reports(
    places: Sequence[Path], suite: str | None, data: Path | None, *, with_pictures: bool
) -> dict[str, Report]:
    """What `load_run` shows, by the name of its data."""
    run = load_run(*places, suite=suite, data=data)
    return run._with_pictures if with_pictures else run._reports
