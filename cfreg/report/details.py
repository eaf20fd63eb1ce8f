"""The tables below the leaderboards: pairwise differences, changed models, and the whole
cross-product.
"""

from collections.abc import Sequence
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


def difference_tables(board: Leaderboard) -> list[Table]:
    unit, digits = board.ranking.wording.unit, board.ranking.wording.digits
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
    rows = []
    for number, repeat in enumerate(board.task.repeats):
        for name, levels in repeat.changed.items():
            for level, accuracies in zip(board.log.plugins[name].levels, levels, strict=True):
                shown = [
                    f"{one:.1%}{'' if still_works(repeat.accuracy, one) else ' (left out)'}"
                    for one in accuracies
                ]
                rows.append(
                    list(map(TableCell, (name, f"{level:g}", str(number + 1), ", ".join(shown))))
                )
    headers = list(
        map(TableCell, ("perturbation", "level", "repeat", "test accuracy of each model"))
    )
    return [Table(f"{board.task.name}, changed models", headers, rows, 4)] if rows else []


def skipped_tables(board: Leaderboard) -> list[Table]:
    rows = [[TableCell(name), TableCell(reason)] for name, reason in not_run(board).items()]
    return (
        [
            Table(
                f"{board.task.name}, not run",
                [TableCell("perturbation"), TableCell("reason")],
                rows,
                2,
            )
        ]
        if rows
        else []
    )


def cross_product_tables(board: Leaderboard) -> list[Table]:
    """A table for each perturbation that gave any figure."""
    names, tables = board.rows, []
    for perturbation, group in groupby(
        in_order(board.log, board.cells), lambda column: column.perturbation
    ):
        columns = list(group)
        if all(
            cell.status == "skipped" for column in columns for cell in board.cells[column].values()
        ):
            continue
        rows = [
            [
                TableCell(board.metric_label(column.metric), board.level_label(column)),
                *(value_cell_in(board.cells[column], name) for name in names),
            ]
            for column in columns
        ]
        plugin, left_out = (
            board.log.plugins.get(perturbation),
            board.task.left_out.get(perturbation, []),
        )
        caption = (
            f"{plugin.summary or plugin.site}. Draws at each level: {plugin.draws}."
            if plugin
            else ""
        )
        notes = [
            "perturbed inputs left out for leaving their class, by level: "
            f"{', '.join(map(str, left_out))}"
        ]
        title = f"{board.task.name}, {perturbation if plugin else 'unperturbed'}"
        headers = [TableCell("metric", "level" if board.level_label(columns[0]) else "")]
        headers += [row_name(board.log, name) for name in names]
        tables.append(Table(title, headers, rows, 1, caption, notes if any(left_out) else []))
    return tables


_CAPTION = (
    f"Each classifier reads one cue. A method misses it if under {NOTICED:g} of its change is the "
    "true one, and accuses another cue falsely if its valid counterfactuals take away "
    f"{NOTICED:g} of that cue or more."
)


def cue_rows_in_order(boards: Sequence[Leaderboard]) -> list[str]:
    """The most faithful first, and the controls last."""

    def place(row: str) -> tuple[bool, float]:
        faithful = sum(board.mean_of_role(row, "faithful") or 0 for board in boards)
        return boards[0].log.plugins[row].family == "control", -faithful

    return sorted({one.explainer for board in boards for one in board.shown}, key=place)


def _findings(boards: Sequence[Leaderboard], row: str) -> list[TableCell]:
    if any(board.mean_of_role(row, "faithful") is None for board in boards):
        return [TableCell("not measured")] * 2
    lost = ", ".join(f"{cue} ({share:.2f})" for cue, share in missed(boards, row).items())
    accused = "; ".join(
        f"{one.cue} for {one.under} ({one.weight:.2f})" for one in accusations(boards, row)
    )
    is_weighed = any(
        board.log.plugins[column.metric].role == "false-alarm"
        for board in boards
        for column in board.cells
    )
    return [
        TableCell(lost or "none"),
        TableCell(accused or ("none" if is_weighed else "not measured")),
    ]


def cue_tables(all_boards: Sequence[Leaderboard]) -> list[Table]:
    """None in a run without cues."""
    if not (boards := cue_boards(all_boards)):
        return []
    rows = [
        [row_name(boards[0].log, row), *_findings(boards, row)] for row in cue_rows_in_order(boards)
    ]
    headers = [TableCell("explainer"), TableCell("missed"), TableCell("falsely accused")]
    return [Table("cues: what each method says of the classifiers", headers, rows, 3, _CAPTION)]


@dataclass(frozen=True)
class Sweep:
    keys: tuple[str, ...]
    """Each `row.setting` that is swept."""
    points: dict[str, tuple[str, ...]]
    """Each row's values."""


def value_order(value: str) -> tuple[bool, float, str]:
    """Numbers by size, and then words by the alphabet."""
    try:
        return False, float(value), value
    except ValueError:
        return True, 0, value


def sweeps_in(board: Leaderboard) -> list[Sweep]:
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
    columns = with_role(board.log, board.cells, "proximity") + with_role(
        board.log, board.cells, "closeness"
    )
    return next(iter(columns), None)


def swept_measures(board: Leaderboard) -> list[ColumnValues]:
    """The leaderboard's columns, and the distance."""
    usual = [*usual_columns(board), *with_role(board.log, board.cells, "proximity")[:1]]
    return column_values(board, chosen_columns(board, list(dict.fromkeys(usual))))


def _value_cells(sweep: Sweep, values: tuple[str, ...]) -> list[TableCell]:
    """Each sorts by its place among its setting's values."""
    orders = [
        sorted(set(of_setting), key=value_order)
        for of_setting in zip(*sweep.points.values(), strict=True)
    ]
    return [
        TableCell(value, value=order.index(value))
        for value, order in zip(values, orders, strict=True)
    ]


def sweep_tables(board: Leaderboard) -> list[Table]:
    """None for a sweep of which one row is shown, since the leaderboard says as much."""
    made = []
    for sweep in (sweep for sweep in sweeps_in(board) if len(sweep.points) > 1):
        own = board.showing(rows=tuple(sweep.points), against="")
        panel = ColumnGroup(own, swept_measures(own))
        (columns,), _ = value_cells([panel])
        rows = [
            [
                *_value_cells(sweep, values),
                row_name(board.log, row),
                *(column[row] for column in columns),
            ]
            for row, values in sweep.points.items()
        ]
        labels = [*(TableCell(key.partition(".")[2]) for key in sweep.keys), TableCell("row")]
        headers = [
            *labels,
            *(TableCell(measure.heading, measure.condition) for measure in panel.measures),
        ]
        made.append(
            Table(f"{board.task.name}, sweep of {joined(sweep.keys)}", headers, rows, len(labels))
        )
    return made
