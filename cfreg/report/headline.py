"""A leaderboard as a table."""

from collections.abc import Sequence
from dataclasses import replace

from cfreg.report.comparisons import BETTER, WORSE, Panel, compare, explained
from cfreg.report.notes import hints, notes_of
from cfreg.report.tables import ADAPTED, MARKED, Table, Text, figure_in
from cfreg.runlog import RepeatLog, RunLog
from cfreg.scoring.board import Board
from cfreg.scoring.gates import marked
from cfreg.scoring.leaderboard import Leaderboard
from cfreg.scoring.measures import (
    ALL,
    SCORE,
    SECONDS,
    STANDARD_SCORE,
    Measure,
    Source,
    boards_of,
    by_name,
    chosen_columns,
    measures,
    usual_columns,
)
from cfreg.scoring.pooled import Pool
from cfreg.scoring.ranking import Standing
from cfreg.scoring.recipes import CUE
from cfreg.scoring.score import Score

Figures = dict[str, Text]
"""A column's cells, by row."""


def _text(measure: Measure, row: str, is_brief: bool) -> Text:
    if measure.column.perturbation != ALL and not is_brief:
        return figure_in(measure.cells, row)
    if row not in measure.cells or (estimate := measure.cells[row].estimate) is None:
        return Text("–")
    if measure.column == SECONDS:
        return Text("<0.0001" if estimate.mean < 1e-4 else f"{estimate.mean:.4f}", value=estimate.mean)
    digits = 1 if measure.column in (SCORE, STANDARD_SCORE) else 2
    mean, low, high = (f"{value:z.{digits}f}" for value in (estimate.mean, *estimate.interval))
    return Text(mean, "" if is_brief and digits == 2 else f"[{low}, {high}]", value=estimate.mean)


def _with_best(panel: Panel, measure: Measure, figures: Figures) -> Figures:
    """The best of the ranked rows, with all that look the same. None where all do, and none among timings."""
    plugins = boards_of(panel.source)[0].log.plugins
    ranked = [one.explainer for one in panel.source.leaderboard.shown if one.rank]
    values = {row: figures[row].value for row in ranked if plugins[row].family != "control"}
    sign = 1 if measure.higher_is_better else -1
    merits = {row: sign * value for row, value in values.items() if value is not None}
    if measure.column == SECONDS or len({figures[row].main for row in merits}) < 2:
        return figures
    best = figures[max(merits, key=merits.__getitem__)].main
    return {row: replace(text, is_best=row in merits and text.main == best) for row, text in figures.items()}


def figure_cells(panels: Sequence[Panel], brief: Sequence[Measure] = ()) -> tuple[list[list[Figures]], list[str]]:
    """Each panel's columns, and what a caption must say of their marks. Shares in `brief` lose their intervals."""
    comparisons = compare(panels)
    marks = {(id(one.measure), one.row): {"better": BETTER, "worse": WORSE}.get(one.outcome, "") for one in comparisons}

    def column(panel: Panel, measure: Measure) -> Figures:
        rows = [standing.explainer for standing in panel.source.leaderboard.shown]
        texts = {row: _text(measure, row, any(measure is other for other in brief)) for row in rows}
        marked = {row: replace(text, mark=marks.get((id(measure), row), "")) for row, text in texts.items()}
        return _with_best(panel, measure, marked)

    against = panels[0].source.leaderboard.choice.against
    columns = [[column(panel, measure) for measure in panel.measures] for panel in panels]
    return columns, [explained(comparisons, against)] if against else []


def panel_of(source: Source, sort: str | None = None) -> Panel:
    """With the column by which it is sorted."""
    columns = chosen_columns(source, usual_columns(source))
    if sort and sort not in {column.metric for column in columns} and (by := by_name(source).get(sort)):
        columns = list(dict.fromkeys([*columns, by]))
    if isinstance(source, Board) and not source.leaderboard.choice.columns and SECONDS not in columns:
        columns.append(SECONDS)
    return Panel(source, measures(source, columns))


def _in_order(panel: Panel, sort: str | None) -> list[Standing]:
    standings, named = panel.source.leaderboard.shown, by_name(panel.source).get(sort) if sort else None
    by = next((one for one in panel.measures if one.column.metric == sort or one.column == named), None)
    if by is None and panel.source.leaderboard.choice.rows:
        return standings
    if by is None:  # the unranked follow by score too
        return sorted(standings, key=lambda one: (0, 0) if one.rank else (1, -(one.score or 0)))
    sign = -1 if by.higher_is_better else 1
    means = {row: sign * cell.estimate.mean for row, cell in by.cells.items() if cell.estimate}
    return sorted(standings, key=lambda one: (one.rank is None, means.get(one.explainer, float("inf"))))


def label_cells(log: RunLog, leaderboard: Leaderboard, standing: Standing) -> list[Text]:
    """A rank that is uncertain shows as the range of places that the row may have."""
    rank = str(standing.rank or (MARKED if marked(log, standing.explainer) else "–"))
    if standing.rank and (worst := leaderboard.worst_rank(standing.explainer)) > standing.rank:
        rank += f"–{worst}"
    if standing.on_front and not leaderboard.way.parts:
        rank += "*"
    place = leaderboard.standings.index(standing) + 1 if standing.rank else None
    plugin = log.plugins[standing.explainer]
    return [Text(rank, value=place), Text(standing.explainer, plugin.family, tag=ADAPTED * (plugin.origin == ADAPTED))]


def _accuracy(repeat: RepeatLog) -> str:
    """With the balanced one, where a rare class makes the two differ."""
    balanced = repeat.balanced_accuracy
    differs = balanced is not None and abs(balanced - repeat.accuracy) >= 0.01
    return f"{repeat.accuracy:.2%}" + (f" (balanced {balanced:.2%})" if differs else "")


def caption(board: Source) -> str:
    if isinstance(board, Pool):
        return f"The mean over the {'cues' if board.boards[0].recipe is CUE else 'targets'}."
    repeats, settings = board.task.repeats, board.log.settings
    accuracies = ", ".join(map(_accuracy, repeats))
    counts = ", ".join(dict.fromkeys(str(len(repeat.factuals)) for repeat in repeats))
    protocol = f"{settings['data']}, preset {settings['preset']}"
    if suite := settings.get("suite"):
        protocol = f"suite {suite}" + (", small tier" if settings["tier"] == "small" else "")
    return f"{protocol}; {counts} factuals; classifier accuracy {accuracies}."


def _brief(panel: Panel, is_wide: bool) -> list[Measure]:
    """Only a wide table has room for the intervals of the score's parts, and none for those of what is beside it."""
    leaderboard, plugins = panel.source.leaderboard, boards_of(panel.source)[0].log.plugins
    if leaderboard.choice.columns or not isinstance(way := leaderboard.way, Score):
        return []
    parts = [measure for measure in panel.measures if measure.column.perturbation == ALL]
    metrics = [measure for measure in panel.measures if measure.column.perturbation != ALL]
    beside = [measure for measure in metrics if plugins[measure.column.metric].role in way.recipe.beside]
    return beside if is_wide else [*parts, *beside]


def headline(source: Source, sort: str | None = None, *, is_wide: bool = False) -> Table:
    sort = sort and sort.lower()
    log, leaderboard, panel = boards_of(source)[0].log, source.leaderboard, panel_of(source, sort)
    (columns,), how_marked = figure_cells([panel], _brief(panel, is_wide))
    rows = [
        [*label_cells(log, leaderboard, standing), *(column[standing.explainer] for column in columns)]
        for standing in _in_order(panel, sort)
    ]
    rows.sort(key=lambda row: row[0].main == MARKED)
    headers = [Text("rank"), Text("explainer"), *(Text(one.heading, one.condition) for one in panel.measures)]
    sentences, verdict = [caption(source), *how_marked, *filter(None, [log.caveat])], leaderboard.verdict
    if leaderboard.choice.rows and not leaderboard.doubt:  # the verdict would name rows that are not shown
        sentences.insert(1, f"Ranks are among all {len(leaderboard.ranked)} ranked rows.")
        verdict = ""
    advice = hints(source) if isinstance(source, Board) else []
    return Table(
        leaderboard.title, headers, rows, 2, " ".join(sentences), notes_of(source), verdict, advice, has_ranks=True
    )


def _covered(board: Board) -> str:
    repeats, is_on_suite = len(board.task.repeats), board.log.settings.get("suite")
    if repeats > 1:
        return f"cover {repeats} repeats of " + ("the explainers' training" if is_on_suite else "all training")
    return "do not cover training again from other seeds" + ("" if is_on_suite else " (see --repeats)")


def legend(boards: list[Board], has_ranks: bool) -> str:
    covers, *others = dict.fromkeys(map(_covered, boards))
    if others:
        covers = "cover training again from other seeds only for runs with repeats"
    sentences = [
        *dict.fromkeys(board.way.wording.legend for board in boards),
        *["The standard score beside it decides no rank here."] * any(one.leaderboard.other_cards for one in boards),
        f"Brackets hold 95% intervals, which {covers}. ↑ higher is better, ↓ lower is better.",
    ]
    if has_ranks:
        sentences.append("A range of ranks holds the places that a row may have, given which leads are sure.")
    if any(board.log.plugins[one.explainer].origin == ADAPTED for board in boards for one in board.standings):
        sentences.append(
            "An adapted method departs from its paper in a defining step; the original may score otherwise."
        )
    if any(marked(board.log, one.explainer) for board in boards for one in board.standings):
        sentences.append("A marked row may be an attack on the judges, so it has no rank.")
    return " ".join(sentences)
