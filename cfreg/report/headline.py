"""Turns a leaderboard into the main table of a report, with its caption and legend.

If the user names a row with `--against`, every other row is tested against it in every column, and
the cells are marked with the outcome.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from cfreg.log import RepeatLog
from cfreg.report.notes import hints, notes_of
from cfreg.report.tables import ADAPTED, MARKED, Table, TableCell, value_cell_in
from cfreg.results.columns import (
    ALL,
    FROM_LOG,
    SCORE,
    SECONDS,
    STANDARD_SCORE,
    ColumnValues,
    chosen_columns,
    column_values,
    columns_by_name,
    usual_columns,
)
from cfreg.results.leaderboard import Leaderboard, Standing
from cfreg.results.score import Score
from cfreg.results.statistics import SIGNIFICANCE, Paired, holm, paired_test
from cfreg.results.task import why_marked

CellsByRow = dict[str, TableCell]
"""The cells of one column, by the name of their row."""

# The marks of a value that is significantly worse or better than that of the `--against` row.
WORSE = "•"
BETTER = "◦"

COMPARISON_COLUMNS = (
    "task",
    "explainer",
    "against",
    "perturbation",
    "level",
    "metric",
    "difference",
    "low",
    "high",
    "n",
    "p",
    "p_holm",
    "outcome",
)
"""The columns that `--format differences` prints."""


@dataclass(frozen=True)
class ColumnGroup:
    """The columns that one leaderboard contributes to a table."""

    board: Leaderboard
    columns: Sequence[ColumnValues]
    data: str = ""
    """The name of the leaderboard's data, in a table of reports on different data."""
    label: str = ""
    """The heading above the group's columns in such a table."""


@dataclass(frozen=True)
class Comparison:
    """The paired test of one row against the `--against` row, in one column.

    `test` and `p_holm` are None if the two rows have no paired values there.
    """

    group: ColumnGroup
    values: ColumnValues
    row: str
    test: Paired | None
    p_holm: float | None

    @property
    def outcome(self) -> str:
        """How `row` fares: "better", "worse", "unsure" or "not tested"."""
        if self.test is None or self.p_holm is None:
            return "not tested"
        if self.p_holm > SIGNIFICANCE:
            return "unsure"
        return "better" if (self.test.difference > 0) == self.values.higher_is_better else "worse"

    def as_row(self) -> dict[str, Any]:
        """Return the `COMPARISON_COLUMNS`, after `data` if the group names its data."""
        board = self.group.board
        row = dict.fromkeys(COMPARISON_COLUMNS)
        row |= {"task": board.name, "explainer": self.row, "against": board.choice.against}
        row |= self.values.column._asdict()
        if self.test:
            row |= vars(self.test)
        row |= {"p_holm": self.p_holm, "outcome": self.outcome}
        return {"data": self.group.data} | row if self.group.data else row


def compare(groups: Sequence[ColumnGroup]) -> list[Comparison]:
    """Test every row against the `--against` row, in every column of the groups.

    The groups make up one table, so Holm's correction is over all of them together.
    """
    found = []
    for group in groups:
        against = group.board.choice.against
        factuals = [[repeat.factuals for repeat in one.task.repeats] for one in group.board.tasks]
        for values in group.columns if against else ():
            theirs = values.scores.get(against)
            for row, ours in values.scores.items():
                if row != against:
                    test = paired_test(ours, theirs, factuals) if theirs else None
                    found.append((group, values, row, test))

    corrected = iter(holm([test.p for *_, test in found if test]))
    return [
        Comparison(group, values, row, test, next(corrected) if test else None)
        for group, values, row, test in found
    ]


def _comparison_caption(comparisons: Sequence[Comparison], against: str) -> str:
    """Return the sentences that explain the marks of a comparison in a caption."""
    tested = sum(comparison.test is not None for comparison in comparisons)
    how = (
        f"{WORSE} is worse and {BETTER} is better than {against} by a two-sided paired t-test on "
        "the factuals that count for both, widened for changed models and repeats, with Holm's "
        f"correction for the {tested} comparison{'s' * (tested != 1)} of this table (p ≤ "
        f"{SIGNIFICANCE})."
    )
    if untested := len(comparisons) - tested:
        how += f" For lack of paired figures, {untested} more could not be tested."
    return how


def _table_cell(values: ColumnValues, row: str, is_brief: bool) -> TableCell:
    if values.column.perturbation != ALL and not is_brief:
        return value_cell_in(values.cells, row)
    if row not in values.cells or (estimate := values.cells[row].estimate) is None:
        return TableCell("–")
    if values.column in FROM_LOG:
        return TableCell(
            "<0.0001" if 0 < estimate.mean < 1e-4 else f"{estimate.mean:.4f}", value=estimate.mean
        )

    digits = 1 if values.column in (SCORE, STANDARD_SCORE) else 2
    mean, low, high = (f"{value:z.{digits}f}" for value in (estimate.mean, *estimate.interval))
    return TableCell(
        mean, "" if is_brief and digits == 2 else f"[{low}, {high}]", value=estimate.mean
    )


def _with_best(group: ColumnGroup, values: ColumnValues, cells: CellsByRow) -> CellsByRow:
    """Flag the best value among the ranked rows, and all that print the same as it.

    Controls do not compete. Nothing is flagged if all values print the same, or among timings.
    """
    plugins = group.board.log.plugins
    ranked = [standing.explainer for standing in group.board.shown if standing.rank]
    means = {row: cells[row].value for row in ranked if plugins[row].family != "control"}
    sign = 1 if values.higher_is_better else -1
    signed = {row: sign * mean for row, mean in means.items() if mean is not None}
    if values.column in FROM_LOG or len({cells[row].main for row in signed}) < 2:
        return cells

    best = cells[max(signed, key=signed.__getitem__)].main
    return {
        row: replace(cell, is_best=row in signed and cell.main == best)
        for row, cell in cells.items()
    }


def value_cells(
    groups: Sequence[ColumnGroup], brief: Sequence[ColumnValues] = ()
) -> tuple[list[list[CellsByRow]], list[str]]:
    """Return the cells of each group's columns, and what a caption must say of their marks.

    In the `brief` columns, shares lose their intervals. A score keeps its own.
    """
    comparisons = compare(groups)
    marks = {
        (id(one.values), one.row): {"better": BETTER, "worse": WORSE}.get(one.outcome, "")
        for one in comparisons
    }

    def column(group: ColumnGroup, values: ColumnValues) -> CellsByRow:
        is_brief = any(values is other for other in brief)
        marked = {
            row: replace(_table_cell(values, row, is_brief), mark=marks.get((id(values), row), ""))
            for row in group.board.rows
        }
        return _with_best(group, values, marked)

    against = groups[0].board.choice.against
    columns = [[column(group, values) for values in group.columns] for group in groups]
    return columns, [_comparison_caption(comparisons, against)] if against else []


def column_group_of(board: Leaderboard, sort: str | None = None) -> ColumnGroup:
    """Return the columns of a leaderboard's table, including the one by which it is sorted."""
    columns = chosen_columns(board, usual_columns(board))
    if (
        sort
        and sort not in {column.metric for column in columns}
        and (by := columns_by_name(board).get(sort))
    ):
        columns = list(dict.fromkeys([*columns, by]))
    if not board.is_pool and not board.choice.columns and SECONDS not in columns:
        columns.append(SECONDS)
    return ColumnGroup(board, column_values(board, columns))


def _sorted_standings(group: ColumnGroup, sort: str | None) -> list[Standing]:
    standings = group.board.shown
    named = columns_by_name(group.board).get(sort) if sort else None
    by = next(
        (one for one in group.columns if one.column.metric == sort or one.column == named), None
    )
    if by is None and group.board.choice.rows:
        return standings
    if by is None:  # the unranked follow by score too
        return sorted(standings, key=lambda one: (0, 0) if one.rank else (1, -(one.score or 0)))

    sign = -1 if by.higher_is_better else 1
    means = {row: sign * cell.estimate.mean for row, cell in by.cells.items() if cell.estimate}
    return sorted(
        standings, key=lambda one: (one.rank is None, means.get(one.explainer, float("inf")))
    )


def label_cells(board: Leaderboard, standing: Standing) -> list[TableCell]:
    """Return the two cells that open a leaderboard's row: its rank and its name.

    A rank that is uncertain shows as the range of places that the row may have.
    """
    rank = str(standing.rank or (MARKED if why_marked(board.log, standing.explainer) else "–"))
    if standing.rank and (worst := board.worst_rank(standing.explainer)) > standing.rank:
        rank += f"–{worst}"
    if standing.on_front and not board.ranking.parts:
        rank += "*"

    place = board.standings.index(standing) + 1 if standing.rank else None
    plugin = board.log.plugins[standing.explainer]
    return [
        TableCell(rank, value=place),
        TableCell(standing.explainer, plugin.family, tag=ADAPTED * (plugin.origin == ADAPTED)),
    ]


def _accuracy(repeat: RepeatLog) -> str:
    """Format a classifier's accuracy, with the balanced one if a rare class makes them differ."""
    balanced = repeat.balanced_accuracy
    differs = balanced is not None and abs(balanced - repeat.accuracy) >= 0.01
    return f"{repeat.accuracy:.2%}" + (f" (balanced {balanced:.2%})" if differs else "")


def caption(board: Leaderboard) -> str:
    """Say what a leaderboard was measured on."""
    if board.is_pool:
        return f"The mean over the {'cues' if board.has_cues else 'targets'}."

    repeats = board.task.repeats
    settings = board.log.settings
    accuracies = ", ".join(map(_accuracy, repeats))
    counts = ", ".join(dict.fromkeys(str(len(repeat.factuals)) for repeat in repeats))
    protocol = f"{settings['data']}, preset {settings['preset']}"
    if suite := settings.get("suite"):
        protocol = f"suite {suite}" + (", small tier" if settings["tier"] == "small" else "")
    return f"{protocol}; {counts} factuals; classifier accuracy {accuracies}."


def _brief_columns(group: ColumnGroup, is_wide: bool) -> list[ColumnValues]:
    """Return the columns that have no room for their intervals.

    Only a wide table has room for those of the score's parts, and no table for those of the metrics
    that stand beside the score.
    """
    board = group.board
    if board.choice.columns or not isinstance(ranking := board.ranking, Score):
        return []

    parts = [values for values in group.columns if values.column.perturbation == ALL]
    beside = [
        values
        for values in group.columns
        if values.column.perturbation != ALL
        and board.log.plugins[values.column.metric].role in ranking.formula.beside
    ]
    return beside if is_wide else parts + beside


def headline(board: Leaderboard, sort: str | None = None, *, is_wide: bool = False) -> Table:
    """Return the table of a leaderboard, sorted by rank or by the column that `sort` names."""
    sort = sort and sort.lower()
    group = column_group_of(board, sort)
    (columns,), how_marked = value_cells([group], _brief_columns(group, is_wide))
    rows = [
        [*label_cells(board, standing), *(column[standing.explainer] for column in columns)]
        for standing in _sorted_standings(group, sort)
    ]
    rows.sort(key=lambda row: row[0].main == MARKED)
    headers = [
        TableCell("rank"),
        TableCell("explainer"),
        *(TableCell(one.heading, one.condition) for one in group.columns),
    ]

    sentences = [caption(board), *how_marked, *filter(None, [board.log.caveat])]
    verdict = board.verdict
    if board.choice.rows and not board.doubt:  # the verdict would name rows that are not shown
        sentences.insert(1, f"Ranks are among all {len(board.ranked)} ranked rows.")
        verdict = ""

    return Table(
        board.title,
        headers,
        rows,
        labels=2,
        caption=" ".join(sentences),
        notes=notes_of(board),
        verdict=verdict,
        hints=[] if board.is_pool else hints(board),
        has_ranks=True,
    )


def _what_intervals_cover(board: Leaderboard) -> str:
    repeats = len(board.task.repeats)
    if repeats > 1:
        trained = "the explainers' training" if board.log.suite else "all training"
        return f"cover {repeats} repeats of {trained}"
    hint = "" if board.log.suite else " (see --repeats)"
    return f"do not cover training again from other seeds{hint}"


def legend(boards: list[Leaderboard], has_ranks: bool) -> str:
    """Explain the score, the intervals and the tags in the tables of these leaderboards."""
    covers, *others = dict.fromkeys(map(_what_intervals_cover, boards))
    if others:
        covers = "cover training again from other seeds only for runs with repeats"

    sentences = list(dict.fromkeys(board.ranking.wording.legend for board in boards))
    if any(board.other_cards for board in boards):
        sentences.append("The standard score beside it decides no rank here.")
    sentences.append(
        f"Brackets hold 95% intervals, which {covers}. ↑ higher is better, ↓ lower is better."
    )
    if has_ranks:
        sentences.append(
            "A range of ranks holds the places that a row may have, given which leads are sure."
        )
    if any(board.log.plugins[row].origin == ADAPTED for board in boards for row in board.rows):
        sentences.append(
            "An adapted method departs from its paper in a defining step; the original may score "
            "otherwise."
        )
    if any(why_marked(board.log, row) for board in boards for row in board.rows):
        sentences.append("A marked row may be an attack on the judges, so it has no rank.")
    return " ".join(sentences)
