"""A run's standings, with the images that its pictures show."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from cfreg.engine.store import Arrays, Store
from cfreg.errors import RunError, UsageError, unknown
from cfreg.files import cache_folder, digest
from cfreg.log import RunLog, name_in_label
from cfreg.plugin.code import core_digest
from cfreg.plugin.settings import Trait
from cfreg.results.columns import columns_by_name
from cfreg.results.leaderboard import Choice, Results
from cfreg.settings import settings_with


def own_ranking(board: Results) -> list[dict[str, Any]]:
    """Where a run's rows stand on a suite's board, under the names that they have in the run."""
    new_rows = board.log.new_rows.items()
    return [
        one | {"explainer": row}
        for one in board.ranking
        for row, label in new_rows
        if label == one["explainer"]
    ]


class Report(Results):
    def __init__(
        self, log: RunLog, scores: Arrays, samples: Arrays, merged_from: Sequence["Report"] = ()
    ) -> None:
        super().__init__(log, scores)
        self.samples, self._merged_from = samples, merged_from
        self.suite_board: Report | None = None
        """For a run on a suite, its rows among those that were published at the time."""
        self.why_no_pictures = ""
        """For a suite's board that was opened without its images."""

    @property
    def runs(self) -> Sequence["Report"]:
        """Those that were merged into this one, or else itself."""
        return self._merged_from or [self]

    @property
    def ranking(self) -> list[dict[str, Any]]:
        return own_ranking(self.suite_board) if self.suite_board else super().ranking

    @property
    def shown(self) -> "Report":
        """What tables and pictures are made of."""
        return self.suite_board or self

    @cached_property
    def figures(self) -> dict[str, bytes]:
        return self.suite_board.figures if self.suite_board else drawn_once(self, self.samples)

    # Each of these gives a copy that shares the standings, which take seconds to work out.

    def showing(self, choice: Choice) -> Self:
        changed = super().showing(choice)
        vars(changed).pop("figures", None)
        return changed

    def on_board(self, board: "Report") -> "Report":
        changed = copy(self)
        changed.suite_board = board
        return changed.with_samples(self.samples)

    def with_samples(self, samples: Arrays) -> "Report":
        changed = copy(self)
        changed.samples = samples
        vars(changed).pop("figures", None)
        if self.suite_board:
            labelled = _under_labels(samples, self.suite_board.log)
            changed.suite_board = self.suite_board.with_samples(labelled)
            changed.suite_board._merged_from = [Report(self.log, self.scores, labelled)]
        return changed

    def with_figures(self, figures: dict[str, bytes]) -> "Report":
        changed = copy(self)
        changed.figures = figures
        changed.suite_board = self.suite_board and self.suite_board.with_figures(figures)
        return changed


def _under_labels(samples: Arrays, board: RunLog) -> Arrays:
    """The samples of a run's rows, under the labels that those have on the board."""
    labelled = {}
    for name, array in samples.items():
        task, *rest = name.split("/", 2)
        if len(rest) == 2:  # the others belong to the whole task
            rest[0] = board.new_rows.get(rest[0], rest[0])
        labelled["/".join([task, *rest])] = array
    return labelled


Names = str | Sequence[str] | None
"""A list, or text with commas."""


def row_labels(log: RunLog) -> dict[str, str]:
    """Each row's label by every name that it goes by.

    On a suite's board, `mine` finds `mine (new)`.
    """
    labels = [row for task in log.tasks for row in task.explainers]
    by_first_word = {name_in_label(label): label for label in labels}
    return by_first_word | log.new_rows | {label: label for label in labels}


def _split_names(names: Names) -> tuple[str, ...]:
    words = names.split(",") if isinstance(names, str) else names or ()
    return tuple(dict.fromkeys(filter(None, (word.strip().lower() for word in words))))


def require_columns(
    option: str, names: Sequence[str], reports: Sequence[Report], what: str = "column"
) -> None:
    known = {
        name
        for report in reports
        for board in report.leaderboards
        for name in columns_by_name(board)
    }
    for name in names:
        if name not in known:
            alike = [other for other in known if other.count(":") <= name.count(":")]
            raise UsageError(f"{option}: {unknown(what, name, alike)}")


def apply_choice(
    reports: Mapping[str, Report], rows: Names, columns: Names, against: str | None
) -> dict[str, Report]:
    """What the reports show, cut down to the choice. A name need be in only one of them."""
    shown = {name: report.shown for name, report in reports.items()}
    rows, columns, against = (
        _split_names(rows),
        _split_names(columns),
        (against or "").strip().lower(),
    )
    if not (rows or columns or against):
        return shown
    labels = {name: row_labels(report.log) for name, report in shown.items()}
    known = {row for of_report in labels.values() for row in of_report}
    for option, row in [*(("--rows", row) for row in rows), ("--against", against)]:
        if row and row not in known:
            raise UsageError(f"{option}: {unknown('row', row, known)}")
    require_columns("--columns", columns, list(shown.values()))
    for name, own in labels.items():
        choice = Choice(
            tuple(own.get(row, row) for row in rows), columns, own.get(against, against)
        )
        if rows and against in own and choice.against not in choice.rows:
            raise UsageError(
                f"--against {against}: the table must show that row, so add it to --rows"
            )
        shown[name] = shown[name].showing(choice)
    return shown


def _content(arrays: Arrays) -> dict[str, object]:
    return {
        name: (array.shape, hashlib.sha256(array.tobytes()).hexdigest())
        for name, array in arrays.items()
    }


def drawn_once(standings: Results, samples: Arrays) -> dict[str, bytes]:
    log = standings.log.model_dump(include={"format", "is_board", "plugins", "tasks"}, mode="json")
    settings = [standings.log.settings.get(name) for name in settings_with(Trait.DRAWN)]
    settings.append([standings.choice.rows, standings.choice.columns])
    key = digest(
        log,
        settings,
        _content(standings.scores),
        _content(samples),
        core_digest("report", "results"),
    )
    store = Store(cache_folder())
    if entry := store.get("figures", key):
        return {name: array.tobytes() for name, array in entry.arrays().items()}
    from cfreg.report.pictures import draw  # matplotlib is slow to import

    figures = draw(standings.boards, samples)
    with suppress(RunError), store:  # a report needs no cache
        store.put_arrays(
            "figures", key, {name: np.frombuffer(data, np.uint8) for name, data in figures.items()}
        )
    return figures
