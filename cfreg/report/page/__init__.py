"""Renders `report.html`, one page that needs no other file and no network.

This module gathers the page's parts and fills its Jinja templates. The page's sentences come from
`texts.py`, and its pictures from `gallery.py`.
"""

from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from cfreg.report.details import cue_tables, sweep_tables
from cfreg.report.documents import (
    as_latex,
    in_reading_order,
    ranking_csv,
    results_of_all,
    side_by_side_table,
    small_print,
)
from cfreg.report.headline import headline
from cfreg.report.notes import not_run
from cfreg.report.page.gallery import Album, chart_uri, data_uri, galleries, text_uri
from cfreg.report.page.texts import (
    SiteLinks,
    describe_lead,
    glossary,
    result_sheets,
    row_descriptions,
    verdicts,
)
from cfreg.report.provenance import (
    BIB_FILE,
    bibliography,
    command_gaps,
    repeat_command,
    suite_flags,
)
from cfreg.report.report import Report, row_labels

_HERE = Path(__file__).parent
STYLE = _HERE / "style.css"
_SCRIPTS = (
    "elements.js",
    "address.js",
    "leaderboards.js",
    "scenes.js",
    "sheet.js",
    "cases.js",
    "comparison.js",
    "results.js",
)
_CHART_CAPTIONS = {
    "tradeoff": "Robustness against distance.",
    "sweep": "Robustness against distance, for each value of a swept setting.",
    "ablation": "Each figure against the values of a swept setting, with 95% intervals.",
    "columns": "The chosen columns, with 95% intervals.",
    "levels": "Each metric against the strength of the perturbation, with 95% intervals.",
    "distributions": "How the figures spread over the images: median, quartiles and range.",
    "tasks": "The main figures of both tasks side by side, with 95% intervals.",
}
"""The caption of each kind of chart, in the order of the page."""
_SCORE_CURVES_CAPTION = (
    "A curve shows how much of a method's work is confirmed and robust if only changes up to a "
    "given size count. One that rises early makes small changes, and one that ends high is "
    "convincing and robust. The area under it is the score."
)
"""The caption of the tradeoff chart in a task that has a score."""
_MAIN_CHARTS = ("tradeoff", "sweep", "ablation", "columns")
"""The charts that stand open on the page, with a PDF. The others are folded away."""


def _asset(*names: str) -> Markup:
    """Return the joined text of style sheets or scripts in this folder, to embed in the page."""
    return Markup("\n".join((_HERE / name).read_text(encoding="utf-8") for name in names))


def _charts(report: Report) -> Iterator[dict[str, Any]]:
    scored = {board.task.name for board in report.boards if board.ranking.parts}
    for kind, usual in _CHART_CAPTIONS.items():
        for task in ("", *(task.name for task in report.log.tasks)):
            name = f"{task}-{kind}".lstrip("-")
            is_main = kind in _MAIN_CHARTS
            if png := report.figures.get(f"{name}.png"):
                pdf = data_uri("application/pdf", report.figures[f"{name}.pdf"]) if is_main else ""
                caption = _SCORE_CURVES_CAPTION if kind == "tradeoff" and task in scored else usual
                yield {
                    "name": name,
                    "task": task,
                    "caption": caption,
                    "png": chart_uri(png),
                    "pdf": pdf,
                }


def _faithfulness_charts(report: Report) -> dict[str, dict[str, str]]:
    """Return the chart of the score's two halves for each leaderboard that has one."""
    names = {board.name: f"{board.name}-faithfulness" for board in report.leaderboards}
    return {
        task: {
            "name": name,
            "png": chart_uri(png),
            "pdf": data_uri("application/pdf", report.figures[f"{name}.pdf"]),
        }
        for task, name in names.items()
        if (png := report.figures.get(f"{name}.png"))
    }


def _downloads(report: Report) -> dict[str, str]:
    """Return the files that the page offers for download, as data URIs by file name."""
    texts = {
        "ranking.csv": ranking_csv(report),
        "results.csv": results_of_all({"": report}),
        "leaderboard.tex": as_latex({"": report}),
        BIB_FILE: bibliography(report.log),
    }
    return {name: text_uri(text) for name, text in texts.items()}


def _script_data(report: Report, album: Album) -> dict[str, Any]:
    """Return the data that the page's scripts read as JSON, and add its pictures to `album`."""
    leaderboards = {
        board.name: {
            "methods": board.rows,
            "unranked": {
                standing.explainer: standing.reason for standing in board.shown if not standing.rank
            },
            "leads": {
                f"{pair.ahead} {pair.behind}": describe_lead(pair, board.ranking)
                for pair in board.shown_differences
            },
        }
        for board in in_reading_order(report)
    }
    return {
        "leaderboards": leaderboards,
        "labels": row_labels(report.log),
        "tasks": galleries(report, album),
        "pictures": album.uris,
    }


@cache
def jinja_environment(*more_templates: Path) -> Environment:
    """Return the Jinja environment of the page's templates, and of those in further folders."""
    environment = Environment(
        loader=FileSystemLoader([*more_templates, _HERE]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.filters["term"] = _term
    return environment


def _term(heading: str) -> str:
    """Return the glossary's term for a column's heading, which is the heading without its arrow."""
    return heading.rstrip(" ↑↓")


def render_page(
    report: Report, sort: str | None, with_results: bool, site: SiteLinks | None = None
) -> str:
    """Return the HTML page of a report.

    `with_results` adds the tables of every metric under every perturbation, and `site` links the
    page to the others of a website.
    """
    boards = report.boards
    site = site or SiteLinks()
    leaderboards = in_reading_order(report)
    tables = [headline(board, sort, is_wide=True) for board in leaderboards]
    swept = {board.task.name: sweep_tables(board) for board in boards}
    headers = [
        header for group in (tables, *swept.values()) for table in group for header in table.headers
    ]

    album = Album()
    data = _script_data(report, album)  # this fills the album
    logs = [run.log for run in report.runs if not run.log.is_board]
    cue_png = report.figures.get("cues.png")
    sheets = {board.task.name: result_sheets(board) for board in boards if with_results}

    content = {
        "log": report.log,
        "site": site,
        "rows": row_descriptions(report, site),
        "halves": _faithfulness_charts(report),
        "why_no_pictures": report.why_no_pictures,
        "suite_options": suite_flags(report.log) if report.log.is_board else None,
        "cue_findings": cue_tables(boards),
        "cue_picture": data_uri("image/png", cue_png) if cue_png else "",
        "verdicts": verdicts(report),
        "leaderboards": list(zip(leaderboards, tables, strict=True)),
        "sweeps": swept,
        "has_scores": any(board.ranking.parts for board in boards),
        "scales": {board.ranking.wording.scale for board in boards if board.ranked} - {""},
        "glossary": glossary(report, {_term(header.main) for header in headers}),
        "charts": list(_charts(report)),
        "results": sheets,
        "not_run": {name: reason for board in boards for name, reason in not_run(board).items()},
        "runs": [(log, repeat_command(log), list(command_gaps(log))) for log in logs],
        "downloads": _downloads(report),
        "data": data,
        "has_jpeg": album.has_jpeg,
        "style": _asset(STYLE.name),
        "script": _asset(*_SCRIPTS),
    }
    return jinja_environment().get_template("page.html.jinja").render(content)


def render_side_by_side(reports: Mapping[str, Report]) -> str:
    """Return a page with the one table that runs on different data share.

    For all else, each run has its own page.
    """
    template = jinja_environment().get_template("side_by_side.html.jinja")
    return template.render(
        content=side_by_side_table(reports),
        legend=small_print(reports, []),
        style=_asset(STYLE.name),
    )
