"""Puts reports together as documents: text, Markdown and LaTeX to read, and CSV and JSON to parse.

Runs on the same data arrive here merged into one report. Reports on different data stand side by
side in one table, and are never pooled.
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

Reports = Mapping[str, Report]
"""A mapping from the name of a data set to the report on it."""
Row = dict[str, Any]
"""One line of a CSV file, by column."""


def stacked(reports: Reports, rows_of: Callable[[Report], list[Row]]) -> list[Row]:
    """Join the rows of all reports. If there are several, each row opens with its `data`."""
    if len(reports) == 1:
        return rows_of(*reports.values())
    return [{"data": name, **row} for name, report in reports.items() for row in rows_of(report)]


def side_by_side_groups(reports: Reports) -> list[ColumnGroup]:
    """Return a group of columns for each leaderboard of each report.

    A mean over several tasks stands in for those tasks.
    """
    groups = []
    for data, report in reports.items():
        boards = [board for board in report.leaderboards if not report.is_pooled(board)]
        for board in boards:
            columns = chosen_columns(
                board, [SCORE] if board.ranking.parts else usual_columns(board)
            )
            label = data if len(boards) == 1 else f"{data} {board.name}"
            groups.append(ColumnGroup(board, column_values(board, columns), data, label))
    return groups


def _rows_by_line(report: Report, group: ColumnGroup) -> dict[str, str]:
    """Map the name of each line of the side-by-side table to the group's row on that line.

    A line has its row's shortest name, so that `mine (new)` shares a line with `mine`.
    """
    labels = row_labels(report.log)
    names = {row: name_in_label(row) for row in group.board.rows}
    return {name if labels.get(name) == row else row: row for row, name in names.items()}


def _name_cell(
    name: str, groups: Sequence[ColumnGroup], lines: Sequence[Mapping[str, str]]
) -> TableCell:
    """Return the cell that names a line. It has the tag of any row on that line."""
    tags = [
        row_name(group.board.log, rows[name]).tag
        for group, rows in zip(groups, lines, strict=True)
        if name in rows
    ]
    return TableCell(name, tag=max(tags, key=len))


def side_by_side_table(reports: Reports) -> Table:
    """Return one table that holds the leaderboards of reports on different data."""
    groups = side_by_side_groups(reports)
    lines = [_rows_by_line(reports[group.data], group) for group in groups]
    order = [name for row in groups[0].board.choice.rows for name in (row, name_in_label(row))]
    names = list(dict.fromkeys(name for of_group in lines for name in of_group))
    names.sort(key=lambda name: order.index(name) if name in order else len(order))

    cells, how_marked = value_cells(groups)
    rows = [[_name_cell(name, groups, lines)] for name in names]
    headers = [TableCell("explainer")]
    group_labels = [""]
    for group, of_group, columns in zip(groups, lines, cells, strict=True):
        for values, column in zip(group.columns, columns, strict=True):
            headers.append(TableCell(values.heading, values.condition))
            group_labels.append(group.label)
            for name, row in zip(names, rows, strict=True):
                row.append(column.get(of_group.get(name, ""), TableCell("–")))
    rows.sort(key=lambda row: MARKED in row[0].tag)

    about = [
        f"in {group.label}, the task is {group.board.title.partition(': ')[2]}; "
        f"{caption(group.board)}".rstrip(".")
        for group in groups
    ]
    notes = {group.label: notes_of(group.board) for group in groups}
    for group in groups:
        if doubt := group.board.doubt:
            notes[group.label].insert(0, f"there is no verdict: {doubt}")

    scales = "Figures on different data are on different scales, and are not pooled."
    return Table(
        f"Results on {joined(list(reports))}",
        headers,
        rows,
        labels=1,
        caption=" ".join([scales, *how_marked]),
        notes=about + by_label(notes),
        groups=group_labels,
    )


def in_reading_order(report: Report) -> list[Leaderboard]:
    """Return a report's leaderboards. With cues, their mean counts most, so it comes first."""
    if any(board.has_cues for board in report.boards):
        return [*report.pools, *report.boards]
    return report.leaderboards


def own_results(report: Report) -> Iterator[str]:
    """Yield a sentence on each of a run's rows, which are hard to find on a suite's board."""
    for board in report.pools or report.boards:
        for standing in board.standings:
            if standing.explainer in report.log.new_rows.values() and standing.score is not None:
                rank, _ = label_cells(board, standing)
                place = (
                    f"has rank {rank.main}" if standing.rank else f"is unranked: {standing.reason}"
                )
                yield (
                    f"{standing.explainer} scores {standing.score:.1f} in {board.name}, "
                    f"and {place}."
                )


def _main_tables(reports: Reports, sort: str | None) -> list[Table]:
    report, *others = reports.values()
    if others:
        return [side_by_side_table(reports)]
    findings = [] if report.choice.columns else cue_tables(report.boards)
    swept = [table for board in report.boards for table in sweep_tables(board)]
    return [*findings, *(headline(board, sort) for board in in_reading_order(report)), *swept]


def _detail_tables(reports: Reports) -> list[Table]:
    """Return the tables that stand below the leaderboards.

    There are none if the user chose columns or a row to compare with, and so wants just that table.
    """
    report, *others = reports.values()
    if others or report.choice.columns or report.choice.against:
        return []
    tables = [table for board in report.leaderboards for table in difference_tables(board)]
    for board in report.boards:
        tables += changed_model_tables(board) + cross_product_tables(board) + skipped_tables(board)
    return tables


def small_print(reports: Reports, tables: Sequence[Table]) -> str:
    """Return the legend that explains these tables."""
    boards = [board for report in reports.values() for board in report.boards]
    return legend(boards, has_ranks=any(table.has_ranks for table in tables))


def _document(*parts: str) -> str:
    return "\n\n".join(parts) + "\n"


def as_latex(reports: Reports, sort: str | None = None) -> str:
    """Return the main tables as LaTeX, each with its own legend."""
    tables = _main_tables(reports, sort)
    return _document(
        LATEX_PREAMBLE, *(latex_table(table, small_print(reports, [table])) for table in tables)
    )


def as_markdown(reports: Reports, sort: str | None, with_details: bool) -> str:
    """Return the main tables, the legend and, if asked, the detail tables as Markdown."""
    above = _main_tables(reports, sort)
    below = _detail_tables(reports) if with_details else []
    return _document(
        *map(markdown_table, above),
        escape_markdown(small_print(reports, above)),
        *map(markdown_table, below),
    )


def as_text(reports: Reports, sort: str | None, with_details: bool) -> str:
    """Return the main tables, the legend and, if asked, the detail tables for a terminal."""
    above = _main_tables(reports, sort)
    below = _detail_tables(reports) if with_details else []
    return _document(
        *map(text_table, above), paragraph(small_print(reports, above)), *map(text_table, below)
    )


def as_csv(columns: Sequence[str], rows: Iterable[Row]) -> str:
    """Return these columns of the rows as CSV, with floats at seven significant digits."""

    def field(value: Any) -> Any:
        if isinstance(value, float):
            return f"{value:z.7g}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
            return f"'{value}"  # a spreadsheet would run such text as a formula
        return value

    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(
        [columns, *([field(row[name]) for name in columns] for row in rows)]
    )
    return file.getvalue()


def results_csv(results: Results) -> str:
    """Return the content of `results.csv`, with every row and column."""
    return as_csv(RESULT_COLUMNS, results.results)


def ranking_csv(results: Results, rows: Iterable[Row] | None = None) -> str:
    """Return the content of `ranking.csv`. Any `rows` replace the results' own ranking."""
    return as_csv(results.ranking_columns, results.ranking if rows is None else rows)


def _chosen_results(report: Report) -> list[Row]:
    """Return the results in the rows and columns that the user chose.

    The score and its parts stand under the perturbation `all`.
    """
    if not report.choice.columns:
        if rows := report.choice.rows:
            return [one for row in rows for one in report.results if one["explainer"] == row]
        return report.results

    results = []
    for board in report.leaderboards:
        columns = column_values(board, chosen_columns(board, []))
        for row, values in product(board.rows, columns):
            cell = values.cells.get(row, Cell("not run"))
            results.append(result(board.name, row, values.column, cell))
    return results


def results_of_all(reports: Reports) -> str:
    """Return the chosen results of all reports as one CSV text."""
    columns = ("data", *RESULT_COLUMNS) if len(reports) > 1 else RESULT_COLUMNS
    return as_csv(columns, stacked(reports, _chosen_results))


def _json_content(report: Report) -> dict[str, Any]:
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


def as_json(reports: Reports, against: list[Row] | None) -> str:
    """Return the reports as JSON, with the comparisons of `--against` if there are any."""
    contents = {name: _json_content(report) for name, report in reports.items()}
    content: dict[str, Any] = (
        {"data": contents} if len(contents) > 1 else next(iter(contents.values()))
    )
    if against is not None:
        content["against"] = against
    return json.dumps(content, indent=1, allow_nan=False) + "\n"
