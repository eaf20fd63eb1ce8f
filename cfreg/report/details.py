"""Builds the tables that accompany the leaderboards.

They show pairwise differences, changed models, perturbations that did not run, every metric under
every perturbation, what each method found in a run with cues, and the rows of a sweep. Each
`..._tables` function returns a list, which is empty if there is nothing to show.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from cfreg.log import still_works
from cfreg.report.headline import ColumnGroup, value_cells
from cfreg.report.notes import not_run
from cfreg.report.tables import Table, TableCell, row_name, value_cell_in
from cfreg.results.cells import Column, in_order, with_role
from cfreg.results.columns import ColumnValues, chosen_columns, column_values, usual_columns
from cfreg.results.leaderboard import Leaderboard, joined
from cfreg.results.per_image import NOTICED, accusations, cue_boards, missed

_CUE_CAPTION = (
    f"A method misses what a classifier reads if under {NOTICED:g} of its change is the true one. "
    "It accuses another cue falsely if its valid counterfactuals take away "
    f"{NOTICED:g} of that cue or more."
)


def difference_tables(board: Leaderboard) -> list[Table]:
    """Tabulate the lead in each pair of shown rows, and whether it is sure."""
    unit = board.ranking.wording.unit
    digits = board.ranking.wording.digits
    rows = []
    for pair in board.shown_differences:
        low, high = pair.lead.interval
        lead = TableCell(
            f"{pair.lead.mean:z.{digits}f}",
            f"[{low:z.{digits}f}, {high:z.{digits}f}]",
            value=pair.lead.mean,
        )
        rows.append(
            [
                row_name(board.log, pair.ahead),
                row_name(board.log, pair.behind),
                lead,
                TableCell("yes" if pair.is_sure else "no"),
            ]
        )

    headers = list(map(TableCell, ("ahead", "behind", "lead", "sure")))
    caption = f"In {unit}, on the same factuals. A lead is sure if its 95% interval lies above 0."
    return [Table(f"{board.name}, pairwise differences", headers, rows, 2, caption)] if rows else []


def changed_model_tables(board: Leaderboard) -> list[Table]:
    """Tabulate the test accuracy of every classifier that a perturbation changed."""
    rows = []
    for number, repeat in enumerate(board.task.repeats):
        for name, levels in repeat.changed.items():
            for level, accuracies in zip(board.log.plugins[name].levels, levels, strict=True):
                shown = [
                    f"{accuracy:.1%}"
                    + ("" if still_works(repeat.accuracy, accuracy) else " (left out)")
                    for accuracy in accuracies
                ]
                rows.append(
                    list(map(TableCell, (name, f"{level:g}", str(number + 1), ", ".join(shown))))
                )

    headers = list(
        map(TableCell, ("perturbation", "level", "repeat", "test accuracy of each model"))
    )
    return [Table(f"{board.task.name}, changed models", headers, rows, 4)] if rows else []


def skipped_tables(board: Leaderboard) -> list[Table]:
    """Tabulate the perturbations that did not run, with their reasons."""
    rows = [[TableCell(name), TableCell(reason)] for name, reason in not_run(board).items()]
    headers = [TableCell("perturbation"), TableCell("reason")]
    return [Table(f"{board.task.name}, not run", headers, rows, 2)] if rows else []


def columns_by_perturbation(board: Leaderboard) -> Iterator[tuple[str, list[Column]]]:
    """Yield each perturbation with its columns, unless all of its cells were skipped."""
    ordered = in_order(board.log, board.cells)
    for perturbation, group in groupby(ordered, lambda column: column.perturbation):
        columns = list(group)
        if any(
            cell.status != "skipped" for column in columns for cell in board.cells[column].values()
        ):
            yield perturbation, columns


def cross_product_tables(board: Leaderboard) -> list[Table]:
    """Tabulate every metric, level and row, in one table for each perturbation that ran."""
    names = board.rows
    tables = []
    for perturbation, columns in columns_by_perturbation(board):
        headers = [TableCell("metric", "level" if board.level_label(columns[0]) else "")]
        headers += [row_name(board.log, name) for name in names]
        rows = [
            [
                TableCell(board.metric_label(column.metric), board.level_label(column)),
                *(value_cell_in(board.cells[column], name) for name in names),
            ]
            for column in columns
        ]

        plugin = board.log.plugins.get(perturbation)
        title = f"{board.task.name}, {perturbation if plugin else 'unperturbed'}"
        caption = ""
        if plugin:
            caption = f"{plugin.summary or plugin.site}. Draws at each level: {plugin.draws}."

        left_out = board.task.left_out.get(perturbation, [])
        notes = [
            "perturbed inputs left out for leaving their class, by level: "
            f"{', '.join(map(str, left_out))}"
        ]
        tables.append(Table(title, headers, rows, 1, caption, notes if any(left_out) else []))
    return tables


def cue_rows_in_order(boards: Sequence[Leaderboard]) -> list[str]:
    """Return the rows of a run with cues: the most faithful first, and the controls last."""

    def place(row: str) -> tuple[bool, float]:
        faithful = sum(board.mean_of_role(row, "faithful") or 0 for board in boards)
        return boards[0].log.plugins[row].family == "control", -faithful

    return sorted({row for board in boards for row in board.rows}, key=place)


def _cue_findings(boards: Sequence[Leaderboard], row: str) -> list[TableCell]:
    """Return two cells: the cues that a row missed, and those that it accused falsely."""
    scored = [board for board in boards if not board.task.is_innocent]
    if any(board.mean_of_role(row, "faithful") is None for board in scored):
        return [TableCell("not measured")] * 2

    lost = ", ".join(f"{cue} ({share:.2f})" for cue, share in missed(boards, row).items())
    believed = [board for board in boards if board.results.shows_false_alarms(row)]
    accused = "; ".join(
        f"{one.cue} for {one.under} ({one.weight:.2f})" for one in accusations(believed, row)
    )
    unknown = "" if len(believed) == len(boards) else "; unknown for innocent"
    is_weighed = any(
        board.log.plugins[column.metric].role == "false-alarm"
        for board in boards
        for column in board.cells
    )
    return [
        TableCell(lost or "none"),
        TableCell((accused or "none") + unknown if is_weighed else "not measured"),
    ]


def cue_tables(all_boards: Sequence[Leaderboard]) -> list[Table]:
    """Tabulate the cues that each method missed or accused falsely, in a run with cues."""
    if not (boards := cue_boards(all_boards)):
        return []
    rows = [
        [row_name(boards[0].log, row), *_cue_findings(boards, row)]
        for row in cue_rows_in_order(boards)
    ]
    headers = [TableCell("explainer"), TableCell("missed"), TableCell("falsely accused")]
    return [Table("cues: what each method says of the classifiers", headers, rows, 3, _CUE_CAPTION)]


@dataclass(frozen=True)
class Sweep:
    """The rows that try several values of the same settings of one explainer."""

    keys: tuple[str, ...]
    """The settings that are swept, each as `row.setting`."""
    points: dict[str, tuple[str, ...]]
    """Each row's values of those settings. The rows are in the order of their values."""


def value_order(value: str) -> tuple[bool, float, str]:
    """Return a sort key that puts numbers first, by size, and then words by the alphabet."""
    try:
        return False, float(value), value
    except ValueError:
        return True, 0, value


def sweeps_in(board: Leaderboard) -> list[Sweep]:
    """Return the sweeps among a leaderboard's shown rows."""
    found: dict[tuple[str, ...], dict[str, tuple[str, ...]]] = {}
    for row in board.rows:
        if (plugin := board.log.plugins[row]).sweep:
            swept = dict([plugin.sweep]) | plugin.also_swept
            found.setdefault(tuple(swept), {})[row] = tuple(swept.values())
    return [
        Sweep(
            keys, dict(sorted(points.items(), key=lambda point: list(map(value_order, point[1]))))
        )
        for keys, points in sorted(found.items())
    ]


def distance_column(board: Leaderboard) -> Column | None:
    """Return the column that says how far counterfactuals are from their inputs, if any."""
    columns = with_role(board.log, board.cells, "proximity")
    columns += with_role(board.log, board.cells, "closeness")
    return next(iter(columns), None)


def sweep_columns(board: Leaderboard) -> list[ColumnValues]:
    """Return the columns that a sweep shows: the leaderboard's own, and the distance."""
    usual = [*usual_columns(board), *with_role(board.log, board.cells, "proximity")[:1]]
    return column_values(board, chosen_columns(board, list(dict.fromkeys(usual))))


def _setting_cells(sweep: Sweep, values: tuple[str, ...]) -> list[TableCell]:
    """Return the cells of a row's swept values, each of which sorts by `value_order`."""
    orders = [
        sorted(set(of_setting), key=value_order)
        for of_setting in zip(*sweep.points.values(), strict=True)
    ]
    return [
        TableCell(value, value=order.index(value))
        for value, order in zip(values, orders, strict=True)
    ]


def sweep_tables(board: Leaderboard) -> list[Table]:
    """Tabulate the rows of each sweep, in the order of their values.

    A sweep of which only one row is shown gets no table, since the leaderboard says as much.
    """
    tables = []
    for sweep in sweeps_in(board):
        if len(sweep.points) < 2:
            continue

        own = board.showing(rows=tuple(sweep.points), against="")
        group = ColumnGroup(own, sweep_columns(own))
        (columns,), _ = value_cells([group])
        rows = [
            [
                *_setting_cells(sweep, values),
                row_name(board.log, row),
                *(column[row] for column in columns),
            ]
            for row, values in sweep.points.items()
        ]

        labels = [*(TableCell(key.partition(".")[2]) for key in sweep.keys), TableCell("row")]
        headers = [
            *labels,
            *(TableCell(values.heading, values.condition) for values in group.columns),
        ]
        tables.append(
            Table(f"{board.task.name}, sweep of {joined(sweep.keys)}", headers, rows, len(labels))
        )
    return tables
