"""Standings as tables for people: in a terminal, in Markdown and in LaTeX."""

from collections.abc import Iterator, Mapping, Sequence

from cfreg.report import cue_findings, details, latex, markdown, side_by_side, sweeps, text
from cfreg.report.headline import headline, label_cells, legend
from cfreg.report.report import Report
from cfreg.report.tables import Table
from cfreg.scoring.measures import Source
from cfreg.scoring.recipes import CUE
from cfreg.terminal import paragraph

Reports = Mapping[str, Report]


def in_reading_order(report: Report) -> list[Source]:
    """With cues, the mean over all of them is what counts."""
    if any(board.recipe is CUE for board in report.boards):
        return [*report.pools, *report.boards]
    return report.sources


def own_results(board: Report) -> Iterator[str]:
    """A line for each of a run's rows, which are hard to find among a suite's published ones."""
    for source in board.pools or board.boards:
        leaderboard = source.leaderboard
        for one in leaderboard.standings:
            if one.explainer in board.log.new_rows.values() and one.score is not None:
                rank, _ = label_cells(board.log, leaderboard, one)
                place = f"has rank {rank.main}" if one.rank else f"is unranked: {one.reason}"
                yield f"{one.explainer} scores {one.score:.1f} in {leaderboard.name}, and {place}."


def _main_tables(reports: Reports, sort: str | None) -> list[Table]:
    report, *others = reports.values()
    if others:
        return [side_by_side.table(reports)]
    findings = [] if report.choice.columns else cue_findings.tables(report.boards)
    swept = [table for board in report.boards for table in sweeps.tables(board)]
    return [*findings, *(headline(source, sort) for source in in_reading_order(report)), *swept]


def _detail_tables(reports: Reports) -> list[Table]:
    """Whoever chooses columns or compares with a row wants just that table."""
    report, *others = reports.values()
    if others or report.choice.columns or report.choice.against:
        return []
    tables = [table for leaderboard in report.leaderboards for table in details.differences(report.log, leaderboard)]
    for board in report.boards:
        tables += details.changed_models(board) + details.cross_product(board) + details.skipped(board)
    return tables


def small_print(reports: Reports, tables: Sequence[Table]) -> str:
    boards = [board for report in reports.values() for board in report.boards]
    return legend(boards, has_ranks=any(table.has_ranks for table in tables))


def _joined(*parts: str) -> str:
    return "\n\n".join(parts) + "\n"


def as_latex(reports: Reports, sort: str | None = None) -> str:
    tables = _main_tables(reports, sort)
    return _joined(latex.PREAMBLE, *(latex.render(table, small_print(reports, [table])) for table in tables))


def as_markdown(reports: Reports, sort: str | None, with_details: bool) -> str:
    above, below = _main_tables(reports, sort), _detail_tables(reports) if with_details else []
    return _joined(
        *map(markdown.render, above), markdown.escape(small_print(reports, above)), *map(markdown.render, below)
    )


def as_text(reports: Reports, sort: str | None, with_details: bool) -> str:
    above, below = _main_tables(reports, sort), _detail_tables(reports) if with_details else []
    return _joined(*map(text.render, above), paragraph(small_print(reports, above)), *map(text.render, below))
