"""A report in the format that a user names."""

from collections.abc import Mapping
from typing import Any

from cfreg.errors import UsageError, unknown
from cfreg.report.documents import (
    as_csv,
    as_json,
    as_latex,
    as_markdown,
    as_text,
    results_of_all,
    side_by_side_panels,
)
from cfreg.report.headline import COMPARISON_COLUMNS, column_group_of, compare
from cfreg.report.provenance import bibliography
from cfreg.report.report import Names, Report, apply_choice, require_columns

FORMATS = ("text", "markdown", "csv", "json", "latex", "html", "bibtex", "differences")

Reports = Report | Mapping[str, Report]
"""One report, or several by the names of their data."""


def _by_data(reports: Reports) -> Mapping[str, Report]:
    return {"": reports} if isinstance(reports, Report) else reports


def _differences(shown: Mapping[str, Report]) -> list[dict[str, Any]]:
    """Table by table, as they are marked."""
    report, *others = shown.values()
    tables = (
        [side_by_side_panels(shown)]
        if others
        else [[column_group_of(one)] for one in report.leaderboards]
    )
    return [comparison.as_row() for panels in tables for comparison in compare(panels)]


def differences(
    reports: Reports, against: str | None, *, rows: Names = None, columns: Names = None
) -> list[dict[str, Any]]:
    if not against:
        raise UsageError("differences are taken against one row; name it with --against")
    return _differences(apply_choice(_by_data(reports), rows, columns, against))


def figures(reports: Reports, *, rows: Names = None, columns: Names = None) -> dict[str, bytes]:
    """PNG and PDF files by name.

    Those of several reports are numbered in the order of their data.
    """
    files: dict[str, bytes] = {}
    shown = apply_choice(_by_data(reports), rows, columns, None)
    for number, report in enumerate(shown.values(), 1):
        files |= {
            f"{number}-{name}" if len(shown) > 1 else name: data
            for name, data in report.figures.items()
        }
    return files


def render(
    reports: Reports,
    format: str = "text",
    *,
    sort: str | None = None,
    headline: bool = False,
    rows: Names = None,
    columns: Names = None,
    against: str | None = None,
) -> str:
    reports = _by_data(reports)
    shown = apply_choice(reports, rows, columns, against)
    # Files for programs hold a run's own rows, unless rows of its suite's board may have been
    # chosen.
    own = shown if rows or columns or against else reports
    report, *others = shown.values()
    if sort and others:
        raise UsageError(
            "--sort: runs on different data have no common order; give one with --rows"
        )
    if sort:
        require_columns("--sort", [sort.lower()], [report], "metric")
    match format:
        case "text":
            return as_text(shown, sort, with_details=not headline)
        case "markdown":
            return as_markdown(shown, sort, with_details=not headline)
        case "latex":
            return as_latex(shown, sort)
        case "csv":
            return results_of_all(own)
        case "differences":
            found = differences(reports, against, rows=rows, columns=columns)
            return as_csv(("data", *COMPARISON_COLUMNS) if others else COMPARISON_COLUMNS, found)
        case "json":
            return as_json(own, _differences(shown) if against else None)
        case "bibtex":
            return bibliography(*(report.log for report in shown.values()))
        case "html":
            from cfreg.report.page import render_page, render_side_by_side

            return (
                render_side_by_side(shown)
                if others
                else render_page(report, sort, with_results=not headline)
            )
    raise UsageError(unknown("format", format, FORMATS))
