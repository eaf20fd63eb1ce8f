"""Every row of a table against one of them, in every column."""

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

WORSE, BETTER = "•", "◦"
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


@dataclass(frozen=True)
class ColumnGroup:
    """The columns that one leaderboard gives a table."""

    board: Leaderboard
    measures: Sequence[ColumnValues]
    data: str = ""
    label: str = ""


@dataclass(frozen=True)
class Comparison:
    panel: ColumnGroup
    measure: ColumnValues
    row: str
    test: Paired | None
    p_holm: float | None

    @property
    def outcome(self) -> str:
        """For its row."""
        if self.test is None or self.p_holm is None:
            return "not tested"
        if self.p_holm > SIGNIFICANCE:
            return "unsure"
        return "better" if (self.test.difference > 0) == self.measure.higher_is_better else "worse"

    def as_row(self) -> dict[str, Any]:
        board = self.panel.board
        known = {"task": board.name, "explainer": self.row, "against": board.choice.against}
        known |= self.measure.column._asdict() | (vars(self.test) if self.test else {})
        row = (
            dict.fromkeys(COMPARISON_COLUMNS)
            | known
            | {"p_holm": self.p_holm, "outcome": self.outcome}
        )
        return {"data": self.panel.data} | row if self.panel.data else row


def compare(panels: Sequence[ColumnGroup]) -> list[Comparison]:
    """The panels make up one table, so they are corrected together."""
    found = []
    for panel in panels:
        against = panel.board.choice.against
        factuals = [[repeat.factuals for repeat in one.task.repeats] for one in panel.board.tasks]
        for measure in panel.measures if against else ():
            theirs = measure.scores.get(against)
            for row, ours in measure.scores.items():
                if row != against:
                    found.append(
                        (
                            panel,
                            measure,
                            row,
                            paired_test(ours, theirs, factuals) if theirs else None,
                        )
                    )
    corrected = iter(holm([test.p for *_, test in found if test]))
    return [
        Comparison(panel, one, row, test, next(corrected) if test else None)
        for panel, one, row, test in found
    ]


def comparison_caption(comparisons: Sequence[Comparison], against: str) -> str:
    """For a caption."""
    tested = sum(comparison.test is not None for comparison in comparisons)
    how = (
        f"{WORSE} is worse and {BETTER} is better than {against} by a two-sided paired t-test on "
        "the factuals that count for both, widened for changed models and repeats, with Holm's "
        f"correction for the {tested} comparison{'s' * (tested != 1)} of this table (p ≤ "
        f"{SIGNIFICANCE})."
    )
    untested = len(comparisons) - tested
    return how + (
        f" For lack of paired figures, {untested} more could not be tested." if untested else ""
    )


CellsByRow = dict[str, TableCell]
"""A column's cells, by row."""


def _text(measure: ColumnValues, row: str, is_brief: bool) -> TableCell:
    if measure.column.perturbation != ALL and not is_brief:
        return value_cell_in(measure.cells, row)
    if row not in measure.cells or (estimate := measure.cells[row].estimate) is None:
        return TableCell("–")
    if measure.column in FROM_LOG:
        return TableCell(
            "<0.0001" if estimate.mean < 1e-4 else f"{estimate.mean:.4f}", value=estimate.mean
        )
    digits = 1 if measure.column in (SCORE, STANDARD_SCORE) else 2
    mean, low, high = (f"{value:z.{digits}f}" for value in (estimate.mean, *estimate.interval))
    return TableCell(
        mean, "" if is_brief and digits == 2 else f"[{low}, {high}]", value=estimate.mean
    )


def _with_best(panel: ColumnGroup, measure: ColumnValues, figures: CellsByRow) -> CellsByRow:
    """The best of the ranked rows, with all that look the same.

    None where all do, and none among timings.
    """
    plugins = panel.board.log.plugins
    ranked = [one.explainer for one in panel.board.shown if one.rank]
    values = {row: figures[row].value for row in ranked if plugins[row].family != "control"}
    sign = 1 if measure.higher_is_better else -1
    merits = {row: sign * value for row, value in values.items() if value is not None}
    if measure.column in FROM_LOG or len({figures[row].main for row in merits}) < 2:
        return figures
    best = figures[max(merits, key=merits.__getitem__)].main
    return {
        row: replace(text, is_best=row in merits and text.main == best)
        for row, text in figures.items()
    }


def value_cells(
    panels: Sequence[ColumnGroup], brief: Sequence[ColumnValues] = ()
) -> tuple[list[list[CellsByRow]], list[str]]:
    """Each panel's columns, and what a caption must say of their marks.

    Shares in `brief` lose their intervals.
    """
    comparisons = compare(panels)
    marks = {
        (id(one.measure), one.row): {"better": BETTER, "worse": WORSE}.get(one.outcome, "")
        for one in comparisons
    }

    def column(panel: ColumnGroup, measure: ColumnValues) -> CellsByRow:
        rows = panel.board.rows
        texts = {row: _text(measure, row, any(measure is other for other in brief)) for row in rows}
        marked = {
            row: replace(text, mark=marks.get((id(measure), row), ""))
            for row, text in texts.items()
        }
        return _with_best(panel, measure, marked)

    against = panels[0].board.choice.against
    columns = [[column(panel, measure) for measure in panel.measures] for panel in panels]
    return columns, [comparison_caption(comparisons, against)] if against else []


def column_group_of(board: Leaderboard, sort: str | None = None) -> ColumnGroup:
    """With the column by which it is sorted."""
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


def _in_order(panel: ColumnGroup, sort: str | None) -> list[Standing]:
    standings, named = panel.board.shown, columns_by_name(panel.board).get(sort) if sort else None
    by = next(
        (one for one in panel.measures if one.column.metric == sort or one.column == named), None
    )
    if by is None and panel.board.choice.rows:
        return standings
    if by is None:  # the unranked follow by score too
        return sorted(standings, key=lambda one: (0, 0) if one.rank else (1, -(one.score or 0)))
    sign = -1 if by.higher_is_better else 1
    means = {row: sign * cell.estimate.mean for row, cell in by.cells.items() if cell.estimate}
    return sorted(
        standings, key=lambda one: (one.rank is None, means.get(one.explainer, float("inf")))
    )


def label_cells(board: Leaderboard, standing: Standing) -> list[TableCell]:
    """A rank that is uncertain shows as the range of places that the row may have."""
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
    """With the balanced one, where a rare class makes the two differ."""
    balanced = repeat.balanced_accuracy
    differs = balanced is not None and abs(balanced - repeat.accuracy) >= 0.01
    return f"{repeat.accuracy:.2%}" + (f" (balanced {balanced:.2%})" if differs else "")


def caption(board: Leaderboard) -> str:
    if board.is_pool:
        return f"The mean over the {'cues' if board.has_cues else 'targets'}."
    repeats, settings = board.task.repeats, board.log.settings
    accuracies = ", ".join(map(_accuracy, repeats))
    counts = ", ".join(dict.fromkeys(str(len(repeat.factuals)) for repeat in repeats))
    protocol = f"{settings['data']}, preset {settings['preset']}"
    if suite := settings.get("suite"):
        protocol = f"suite {suite}" + (", small tier" if settings["tier"] == "small" else "")
    return f"{protocol}; {counts} factuals; classifier accuracy {accuracies}."


def _brief(panel: ColumnGroup, is_wide: bool) -> list[ColumnValues]:
    """Only a wide table has room for the intervals of the score's parts, and none for those of what
    is beside it.
    """
    board, plugins = panel.board, panel.board.log.plugins
    if board.choice.columns or not isinstance(ranking := board.ranking, Score):
        return []
    parts = [measure for measure in panel.measures if measure.column.perturbation == ALL]
    metrics = [measure for measure in panel.measures if measure.column.perturbation != ALL]
    beside = [
        measure
        for measure in metrics
        if plugins[measure.column.metric].role in ranking.formula.beside
    ]
    return beside if is_wide else [*parts, *beside]


def headline(board: Leaderboard, sort: str | None = None, *, is_wide: bool = False) -> Table:
    sort = sort and sort.lower()
    log, panel = board.log, column_group_of(board, sort)
    (columns,), how_marked = value_cells([panel], _brief(panel, is_wide))
    rows = [
        [*label_cells(board, standing), *(column[standing.explainer] for column in columns)]
        for standing in _in_order(panel, sort)
    ]
    rows.sort(key=lambda row: row[0].main == MARKED)
    headers = [
        TableCell("rank"),
        TableCell("explainer"),
        *(TableCell(one.heading, one.condition) for one in panel.measures),
    ]
    sentences, verdict = [caption(board), *how_marked, *filter(None, [log.caveat])], board.verdict
    if board.choice.rows and not board.doubt:  # the verdict would name rows that are not shown
        sentences.insert(1, f"Ranks are among all {len(board.ranked)} ranked rows.")
        verdict = ""
    advice = hints(board) if not board.is_pool else []
    return Table(
        board.title,
        headers,
        rows,
        2,
        " ".join(sentences),
        notes_of(board),
        verdict,
        advice,
        has_ranks=True,
    )


def _covered(board: Leaderboard) -> str:
    repeats, is_on_suite = len(board.task.repeats), board.log.suite
    if repeats > 1:
        return f"cover {repeats} repeats of " + (
            "the explainers' training" if is_on_suite else "all training"
        )
    return "do not cover training again from other seeds" + (
        "" if is_on_suite else " (see --repeats)"
    )


def legend(boards: list[Leaderboard], has_ranks: bool) -> str:
    covers, *others = dict.fromkeys(map(_covered, boards))
    if others:
        covers = "cover training again from other seeds only for runs with repeats"
    sentences = [
        *dict.fromkeys(board.ranking.wording.legend for board in boards),
        *["The standard score beside it decides no rank here."]
        * any(one.other_cards for one in boards),
        f"Brackets hold 95% intervals, which {covers}. ↑ higher is better, ↓ lower is better.",
    ]
    if has_ranks:
        sentences.append(
            "A range of ranks holds the places that a row may have, given which leads are sure."
        )
    if any(
        board.log.plugins[one.explainer].origin == ADAPTED
        for board in boards
        for one in board.shown
    ):
        sentences.append(
            "An adapted method departs from its paper in a defining step; the original may score "
            "otherwise."
        )
    if any(why_marked(board.log, one.explainer) for board in boards for one in board.shown):
        sentences.append("A marked row may be an attack on the judges, so it has no rank.")
    return " ".join(sentences)
