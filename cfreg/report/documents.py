"""Runs on the same data are merged.

Those on different data stand side by side, and are never pooled.
"""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from cfreg.log import name_in_label
from cfreg.report.details import (
    changed_model_tables,
    cross_product_tables,
    cue_tables,
    difference_tables,
    skipped_tables,
    sweep_tables,
)
from cfreg.report.headline import ColumnGroup, caption, headline, label_cells, legend, value_cells
from cfreg.report.notes import by_label, notes_of
from cfreg.report.report import Report, row_labels
from cfreg.report.tables import (
    LATEX_PREAMBLE,
    MARKED,
    Table,
    TableCell,
    escape_markdown,
    latex_table,
    markdown_table,
    row_name,
    text_table,
)
from cfreg.results.cells import Cell
from cfreg.results.columns import SCORE, chosen_columns, column_values, usual_columns
from cfreg.results.leaderboard import RESULT_COLUMNS, Leaderboard, Results, joined, result
from cfreg.terminal import paragraph

Row = dict[str, Any]


def stacked(reports: Mapping[str, Report], rows_of: Callable[[Report], list[Row]]) -> list[Row]:
    """If there are several reports, each row opens with its `data`."""
    if len(reports) == 1:
        return rows_of(*reports.values())
    return [{"data": name, **row} for name, report in reports.items() for row in rows_of(report)]


def side_by_side_panels(reports: Mapping[str, Report]) -> list[ColumnGroup]:
    """One for each leaderboard, where a mean over several tasks stands in for those tasks."""
    made = []
    for data, report in reports.items():
        boards = [board for board in report.leaderboards if not report.is_pooled(board)]
        for board in boards:
            columns = chosen_columns(
                board, [SCORE] if board.ranking.parts else usual_columns(board)
            )
            label = data if len(boards) == 1 else f"{data} {board.name}"
            made.append(ColumnGroup(board, column_values(board, columns), data, label))
    return made


def _lines(report: Report, panel: ColumnGroup) -> dict[str, str]:
    """The rows that a panel shows, by their shortest names, so that `mine (new)` shares a line with
    `mine`.
    """
    labels = row_labels(report.log)
    shown = panel.board.rows
    names = {row: name_in_label(row) for row in shown}
    return {name if labels.get(name) == row else row: row for row, name in names.items()}


def _name_cell(
    name: str, shown: Sequence[ColumnGroup], lines: Sequence[Mapping[str, str]]
) -> TableCell:
    """It has the tag of any row on its line."""
    logs = [panel.board.log for panel in shown]
    tags = [
        row_name(log, rows[name]).tag for log, rows in zip(logs, lines, strict=True) if name in rows
    ]
    return TableCell(name, tag=max(tags, key=len))


def side_by_side_table(reports: Mapping[str, Report]) -> Table:
    shown = side_by_side_panels(reports)
    lines = [_lines(reports[panel.data], panel) for panel in shown]
    order = [name for row in shown[0].board.choice.rows for name in (row, name_in_label(row))]
    names = list(dict.fromkeys(name for of_panel in lines for name in of_panel))
    names.sort(key=lambda name: order.index(name) if name in order else len(order))
    cells, how_marked = value_cells(shown)
    rows = [[_name_cell(name, shown, lines)] for name in names]
    headers, groups = [TableCell("explainer")], [""]
    for panel, of_panel, columns in zip(shown, lines, cells, strict=True):
        for measure, column in zip(panel.measures, columns, strict=True):
            headers.append(TableCell(measure.heading, measure.condition))
            groups.append(panel.label)
            for name, row in zip(names, rows, strict=True):
                row.append(column.get(of_panel.get(name, ""), TableCell("–")))
    rows.sort(key=lambda row: MARKED in row[0].tag)
    about = [
        f"in {panel.label}, the task is {panel.board.title.partition(': ')[2]}; "
        f"{caption(panel.board)}"
        for panel in shown
    ]
    notes = {panel.label: notes_of(panel.board) for panel in shown}
    for panel in shown:
        if doubt := panel.board.doubt:
            notes[panel.label].insert(0, f"there is no verdict: {doubt}")
    scales = "Figures on different data are on different scales, and are not pooled."
    title = f"Results on {joined(list(reports))}"
    return Table(
        title,
        headers,
        rows,
        1,
        " ".join([scales, *how_marked]),
        [*(line.rstrip(".") for line in about), *by_label(notes)],
        groups=groups,
    )


Reports = Mapping[str, Report]


def in_reading_order(report: Report) -> list[Leaderboard]:
    """With cues, the mean over all of them is what counts."""
    if any(board.has_cues for board in report.boards):
        return [*report.pools, *report.boards]
    return report.leaderboards


def own_results(report: Report) -> Iterator[str]:
    """A line for each of a run's rows, which are hard to find among a suite's published ones."""
    for board in report.pools or report.boards:
        for one in board.standings:
            if one.explainer in report.log.new_rows.values() and one.score is not None:
                rank, _ = label_cells(board, one)
                place = f"has rank {rank.main}" if one.rank else f"is unranked: {one.reason}"
                yield f"{one.explainer} scores {one.score:.1f} in {board.name}, and {place}."


def _main_tables(reports: Reports, sort: str | None) -> list[Table]:
    report, *others = reports.values()
    if others:
        return [side_by_side_table(reports)]
    findings = [] if report.choice.columns else cue_tables(report.boards)
    swept = [table for board in report.boards for table in sweep_tables(board)]
    return [*findings, *(headline(board, sort) for board in in_reading_order(report)), *swept]


def _detail_tables(reports: Reports) -> list[Table]:
    """Whoever chooses columns or compares with a row wants just that table."""
    report, *others = reports.values()
    if others or report.choice.columns or report.choice.against:
        return []
    tables = [table for board in report.leaderboards for table in difference_tables(board)]
    for board in report.boards:
        tables += changed_model_tables(board) + cross_product_tables(board) + skipped_tables(board)
    return tables


def small_print(reports: Reports, tables: Sequence[Table]) -> str:
    boards = [board for report in reports.values() for board in report.boards]
    return legend(boards, has_ranks=any(table.has_ranks for table in tables))


def _joined(*parts: str) -> str:
    return "\n\n".join(parts) + "\n"


def as_latex(reports: Reports, sort: str | None = None) -> str:
    tables = _main_tables(reports, sort)
    return _joined(
        LATEX_PREAMBLE, *(latex_table(table, small_print(reports, [table])) for table in tables)
    )


def as_markdown(reports: Reports, sort: str | None, with_details: bool) -> str:
    above, below = _main_tables(reports, sort), _detail_tables(reports) if with_details else []
    return _joined(
        *map(markdown_table, above),
        escape_markdown(small_print(reports, above)),
        *map(markdown_table, below),
    )


def as_text(reports: Reports, sort: str | None, with_details: bool) -> str:
    above, below = _main_tables(reports, sort), _detail_tables(reports) if with_details else []
    return _joined(
        *map(text_table, above), paragraph(small_print(reports, above)), *map(text_table, below)
    )


def as_csv(columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> str:
    def field(value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:z.7g}"
        # A spreadsheet would run such text as a formula.
        return (
            f"'{value}"
            if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
            else value
        )

    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        [columns, *([field(row[name]) for name in columns] for row in rows)]
    )
    return file.getvalue()


def results_csv(standings: Results) -> str:
    return as_csv(RESULT_COLUMNS, standings.results)


def ranking_csv(standings: Results, rows: Iterable[dict[str, Any]] | None = None) -> str:
    return as_csv(standings.ranking_columns, standings.ranking if rows is None else rows)


def _chosen_results(report: Report) -> list[dict[str, Any]]:
    """The score and its parts stand under the perturbation `all`."""
    if not report.choice.columns:
        rows = report.choice.rows
        return (
            [one for row in rows for one in report.results if one["explainer"] == row]
            if rows
            else report.results
        )
    results = []
    for board in report.leaderboards:
        columns = column_values(board, chosen_columns(board, []))
        for standing, measure in product(board.shown, columns):
            cell = measure.cells.get(standing.explainer, Cell("not run"))
            results.append(result(board.name, standing.explainer, measure.column, cell))
    return results


def results_of_all(reports: Mapping[str, Report]) -> str:
    columns = ("data", *RESULT_COLUMNS) if len(reports) > 1 else RESULT_COLUMNS
    return as_csv(columns, stacked(reports, _chosen_results))


def _content(report: Report) -> dict[str, Any]:
    leaderboards = report.shown.leaderboards
    differences = [
        {
            "task": board.name,
            "ahead": pair.ahead,
            "behind": pair.behind,
            "lead": pair.lead.mean,
            "low": pair.lead.interval[0],
            "high": pair.lead.interval[1],
        }
        for board in leaderboards
        for pair in board.shown_differences
    ]
    return {
        "settings": report.log.settings,
        "tasks": [task.model_dump(exclude={"series"}) for task in report.log.tasks],
        "verdicts": {board.name: board.verdict for board in leaderboards},
        "ranking": report.ranking,
        "differences": differences,
        "results": _chosen_results(report),
    }


def as_json(reports: Mapping[str, Report], against: list[dict[str, Any]] | None) -> str:
    contents = {name: _content(report) for name, report in reports.items()}
    content: dict[str, Any] = (
        {"data": contents} if len(contents) > 1 else next(iter(contents.values()))
    )
    if against is not None:
        content["against"] = against
    return json.dumps(content, indent=1, allow_nan=False) + "\n"
