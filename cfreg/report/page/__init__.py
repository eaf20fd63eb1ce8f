"""`report.html`: one page that needs no other file and no network."""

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
from cfreg.report.page.gallery import Album, chart_uri, data_uri, gallery, text_uri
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
_CHARTS = {
    "tradeoff": "Robustness against distance.",
    "sweep": "Robustness against distance, for each value of a swept setting.",
    "ablation": "Each figure against the values of a swept setting, with 95% intervals.",
    "columns": "The chosen columns, with 95% intervals.",
    "levels": "Each metric against the strength of the perturbation, with 95% intervals.",
    "distributions": "How the figures spread over the images: median, quartiles and range.",
    "tasks": "The main figures of both tasks side by side, with 95% intervals.",
}
_SCORE_CURVES = (
    "A curve shows how much of a method's work is confirmed and robust if only changes up to a "
    "given size count. One that rises early makes small changes, and one that ends high is "
    "convincing and robust. The area under it is the score."
)
_MAIN_CHARTS = ("tradeoff", "sweep", "ablation", "columns")


def _asset(*names: str) -> Markup:
    return Markup("\n".join((_HERE / name).read_text(encoding="utf-8") for name in names))


def _charts(report: Report) -> Iterator[dict[str, Any]]:
    scored = {board.task.name for board in report.boards if board.ranking.parts}
    for kind, usual in _CHARTS.items():
        for task in ("", *(task.name for task in report.log.tasks)):
            name, is_main = f"{task}-{kind}".lstrip("-"), kind in _MAIN_CHARTS
            if png := report.figures.get(f"{name}.png"):
                pdf = data_uri("application/pdf", report.figures[f"{name}.pdf"]) if is_main else ""
                caption = _SCORE_CURVES if kind == "tradeoff" and task in scored else usual
                yield {
                    "name": name,
                    "task": task,
                    "caption": caption,
                    "png": chart_uri(png),
                    "pdf": pdf,
                }


def _halves(report: Report) -> dict[str, dict[str, str]]:
    """By leaderboard, the chart of the score's two halves."""
    names = {one.name: f"{one.name}-faithfulness" for one in report.leaderboards}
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
    texts = {
        "ranking.csv": ranking_csv(report),
        "results.csv": results_of_all({"": report}),
        "leaderboard.tex": as_latex({"": report}),
        BIB_FILE: bibliography(report.log),
    }
    return {name: text_uri(text) for name, text in texts.items()}


def _script_data(report: Report, album: Album) -> dict[str, Any]:
    leaderboards = {
        one.name: {
            "methods": one.rows,
            "unranked": {
                standing.explainer: standing.reason for standing in one.shown if not standing.rank
            },
            "leads": {
                f"{pair.ahead} {pair.behind}": describe_lead(pair, one.ranking)
                for pair in one.shown_differences
            },
        }
        for one in in_reading_order(report)
    }
    labels = row_labels(report.log)
    return {
        "leaderboards": leaderboards,
        "labels": labels,
        "tasks": gallery(report, album),
        "pictures": album.uris,
    }


@cache
def jinja_environment(*more_templates: Path) -> Environment:
    made = Environment(
        loader=FileSystemLoader([*more_templates, _HERE]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    made.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    made.filters["term"] = _term
    return made


def _term(heading: str) -> str:
    return heading.rstrip(" ↑↓")


def render_page(
    report: Report, sort: str | None, with_results: bool, site: SiteLinks | None = None
) -> str:
    boards, album, site = report.boards, Album(), site or SiteLinks()
    sources = in_reading_order(report)
    tables = [headline(board, sort, is_wide=True) for board in sources]
    swept = {board.task.name: sweep_tables(board) for board in boards}
    headers = [
        header for group in (tables, *swept.values()) for table in group for header in table.headers
    ]
    data, logs = _script_data(report, album), [run.log for run in report.runs]
    content = {
        "log": report.log,
        "site": site,
        "rows": row_descriptions(report, site),
        "halves": _halves(report),
        "why_no_pictures": report.why_no_pictures,
        "suite_options": suite_flags(report.log) if report.log.is_board else None,
        "cue_findings": cue_tables(boards),
        "cue_picture": data_uri("image/png", png)
        if (png := report.figures.get("cues.png"))
        else "",
        "verdicts": verdicts(report),
        "leaderboards": list(zip(sources, tables, strict=True)),
        "sweeps": swept,
        "has_scores": any(board.ranking.parts for board in boards),
        "scales": {board.ranking.wording.scale for board in boards if board.ranked} - {""},
        "glossary": glossary(report, {_term(header.main) for header in headers}),
        "charts": list(_charts(report)),
        "results": {board.task.name: result_sheets(board) for board in boards}
        if with_results
        else {},
        "not_run": {name: reason for board in boards for name, reason in not_run(board).items()},
        "runs": [
            (log, repeat_command(log), list(command_gaps(log))) for log in logs if not log.is_board
        ],
        "downloads": _downloads(report),
        "data": data,
        "has_jpeg": album.has_jpeg,
        "style": _asset(STYLE.name),
        "script": _asset(*_SCRIPTS),
    }
    return jinja_environment().get_template("page.html.jinja").render(content)


def render_side_by_side(reports: Mapping[str, Report]) -> str:
    """Runs on different data share one table, and each has its own page for all else."""
    content = {"content": side_by_side_table(reports), "legend": small_print(reports, [])}
    return (
        jinja_environment()
        .get_template("side_by_side.html.jinja")
        .render(content, style=_asset(STYLE.name))
    )
