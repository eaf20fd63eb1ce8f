"""A CSV file as spreadsheets save it: any usual separator, and a title or empty rows around the
cells.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cfreg.data.dataset import (
    MAX_IMAGES,
    DataSettings,
    Outputs,
    binary_classes,
    check_limits,
    label_output,
    label_place,
    listed,
    plain,
    refuse_lfs_pointer,
)
from cfreg.errors import UsageError

SEPARATORS = ",;\t|"
MOST_TITLE_ROWS = 30
MAX_TABLE_BYTES = 2**28


def heading_key(heading: str) -> str:
    return plain(heading).replace(" ", "")


class Line(NamedTuple):
    """Where a row begins."""

    file: Path
    number: int

    def __str__(self) -> str:
        return f"{self.file}, line {self.number}"


@dataclass(frozen=True)
class CsvTable:
    path: Path
    headings: list[str]
    rows: dict[Line, list[str]]

    def cells(self, column: int) -> dict[Line, str]:
        return {line: row[column] for line, row in self.rows.items()}

    def column(self, given: str | None, usual: Collection[str], option: str) -> int | None:
        """The column with the given heading, or else with a usual one."""
        wanted = {heading_key(given)} if given else usual
        found = [
            place for place, heading in enumerate(self.headings) if heading_key(heading) in wanted
        ]
        if len(found) > 1:
            names = " and ".join(repr(self.headings[place]) for place in found)
            raise UsageError(
                f"{self.path} has the columns {names}; rename one, or choose with {option}"
            )
        if given and not found:
            raise UsageError(
                f"{option}: {self.path} has no column {given!r}; it has {listed(self.headings)}"
            )
        return found[0] if found else None


def read_text(path: Path) -> str:
    try:
        refuse_lfs_pointer(path)
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise UsageError(
                f"{path} is larger than {MAX_TABLE_BYTES // 2**20} MiB; keep only the columns in "
                "use"
            )
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(
            f"{path} is not UTF-8 text; save it as UTF-8, which spreadsheets call 'CSV UTF-8'"
        )
    return text


def _rows(text: str, separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    first_line = 1  # a quoted cell may run over several
    try:
        for row in reader:
            if any(cells := [unicodedata.normalize("NFC", cell.strip()) for cell in row]):
                yield first_line, cells
            first_line = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {first_line}: {error}; is a quotation mark left open?"
        ) from None


def read_table(path: Path, known_headings: Collection[str]) -> CsvTable | None:
    """The header is the widest of the first rows that have one of `known_headings`.

    None if there is none.
    """
    text = read_text(path)
    headers = [
        (-sum(map(bool, cells)), line, separator)
        for separator in SEPARATORS
        for line, cells in islice(_rows(text, separator, path), MOST_TITLE_ROWS)
        if sum(map(bool, cells)) > 1 and any(heading_key(cell) in known_headings for cell in cells)
    ]
    if not headers:
        return None
    _, header_line, separator = min(headers)
    rows = ((line, cells) for line, cells in _rows(text, separator, path) if line >= header_line)
    table = CsvTable(path, next(rows)[1], {})
    width = len(table.headings)
    for line, cells in rows:
        if any(cells[width:]):
            raise UsageError(
                f"{path}, line {line}: there are more cells than the header's {width}; "
                f"put a value that holds {separator!r} in quotation marks"
            )
        table.rows[Line(path, line)] = cells + [""] * (width - len(cells))
        if len(table.rows) > MAX_IMAGES:
            check_limits(path, len(table.rows), 1, (28, 28))
    return table


def stacked_tables(tables: Sequence[CsvTable], path: Path) -> CsvTable:
    """The rows of all as one table, whose columns are matched by their headings."""
    headings: dict[str, str] = {}
    for heading in (heading for table in tables for heading in table.headings):
        headings.setdefault(heading_key(heading), heading)
    rows = {}
    for table in tables:
        keys = [heading_key(heading) for heading in table.headings]
        if repeated := [key for key in keys if key and keys.count(key) > 1]:
            raise UsageError(
                f"{table.path} has two columns called {headings[repeated[0]]!r}; rename one"
            )
        places = [keys.index(key) if key in keys else None for key in headings]
        for line, cells in table.rows.items():
            rows[line] = ["" if place is None else cells[place] for place in places]
    return CsvTable(path, list(headings.values()), rows)


_CLASSES = {
    "label",
    "labels",
    "class",
    "classname",
    "category",
    "target",
    "diagnosis",
    "dx",
    "findinglabels",
}
_FLAGS = {"1": 1, "true": 1, "yes": 1, "0": 0, "false": 0, "no": 0, "-1": -1}
_MISSING = {
    "",
    "NA",
    "N/A",
    "n/a",
    "NaN",
    "nan",
    "NULL",
    "#N/A",
    "#DIV/0!",
    "#NAME?",
    "#NUM!",
    "#REF!",
    "#VALUE!",
}

Labels = dict[Line, int]
"""The class of each line that has one."""


def whole_number(cell: str) -> str:
    """Spreadsheets, pandas and numpy write 1 as 1.0, 1,00 or 1.0e+00."""
    if re.fullmatch(r"-?\d(\.\d*)?[eE]\+0\d", cell) and float(cell).is_integer():
        return str(int(float(cell)))
    number = re.fullmatch(r"(-?\d+)[.,]0{1,2}", cell)
    return number[1] if number else cell


def _labelled(table: CsvTable, column: int) -> dict[Line, str]:
    return {
        line: whole_number(cell)
        for line, cell in table.cells(column).items()
        if cell not in _MISSING
    }


def _require_one_spelling(names: Iterable[tuple[Line, str]], settings: DataSettings) -> None:
    spellings: dict[str, str] = {}
    for line, name in names:
        sign = name[0] in "-\N{FULLWIDTH HYPHEN-MINUS}"
        first = spellings.setdefault("-" * sign + heading_key(name), name)
        if first != name and not {first, name} <= set(settings.classes) and not settings.as_frozen:
            raise UsageError(
                f"{line}: the class {name!r} is also spelled {first!r}; spell them alike, "
                "or list both in --classes if they differ"
            )


def _single_labels(
    table: CsvTable, column: int, settings: DataSettings
) -> tuple[list[str], Labels]:
    cells = _labelled(table, column)
    if broken := [line for line, cell in cells.items() if "\n" in cell]:
        raise UsageError(
            f"{broken[0]}: a class runs over several lines; is a quotation mark left open?"
        )
    _require_one_spelling(cells.items(), settings)
    names = sorted(set(cells.values()))
    if all(re.fullmatch(r"-?\d+", name) for name in names):
        names.sort(key=int)
    numbers = {name: number for number, name in enumerate(names)}
    return names, {line: numbers[name] for line, name in cells.items()}


def _flags(table: CsvTable, column: int) -> Labels:
    """Sets with all of -1, 0 and 1 mean 'uncertain' by one of them, and only their user knows what
    to do.
    """
    cells = {line: cell.lower() for line, cell in _labelled(table, column).items()}
    has_zeros = any(_FLAGS.get(cell) == 0 for cell in cells.values())
    for line, cell in cells.items():
        if cell not in _FLAGS or (has_zeros and _FLAGS[cell] < 0):
            raise UsageError(
                f"{line}: {table.headings[column]} is {cell!r}, but a label must be 0 and 1, "
                "or -1 and 1; empty the cell to leave the image out"
            )
    return {line: int(_FLAGS[cell] == 1) for line, cell in cells.items()}


def _flag_columns(table: CsvTable) -> list[int]:
    """Most cells decide, since a column that dropped out for one slip would shift the outputs after
    it.
    """

    def holds_flags(column: int) -> bool:
        counts = Counter(_labelled(table, column).values())
        return (
            2 * sum(count for cell, count in counts.items() if cell.lower() in _FLAGS)
            > counts.total()
        )

    return [
        column
        for column in range(len(table.headings))
        if table.headings[column] and holds_flags(column)
    ]


def _one_hot_labels(table: CsvTable, columns: Sequence[int]) -> Labels | None:
    """The place of each row's 1, if every row that is filled in has just one, among zeros."""
    labels = {}
    for line, row in table.rows.items():
        flags = [_FLAGS.get(whole_number(row[column]).lower()) for column in columns]
        filled = sum(row[column] not in _MISSING for column in columns)
        if flags.count(1) == 1 and flags.count(0) == filled - 1:
            labels[line] = flags.index(1)
        elif filled:
            return None
    return labels


def _one_of_several(
    table: CsvTable, column: int | None, settings: DataSettings
) -> tuple[str, Outputs, Labels]:
    """Labels come as a column each, or in one column as `Edema|Mass`."""
    if column is None:
        columns = _flag_columns(table)
        named = table.column(None, {heading_key(settings.label or "")}, "--label")
        columns = sorted({*columns, named}) if named is not None else columns
        names = [table.headings[column] for column in columns]
    else:
        cells = _labelled(table, column).items()
        held = {line: {part.strip() for part in cell.split("|")} for line, cell in cells}
        _require_one_spelling(
            ((line, part) for line in held for part in sorted(held[line]) if part), settings
        )
        names = sorted(set().union(*held.values()))
    if settings.label is None:
        advice = "choose the column of classes with --label-column"
        if names:
            advice = (
                f"choose one of the labels {listed(names)} with --label, or a column with "
                "--label-column"
            )
        raise UsageError(
            f"{table.path} has no column with one class for each image; {advice} "
            f"({listed(table.headings)})"
        )
    name, outputs = label_output(settings, names)
    place = label_place(name, names)
    if column is None:
        return name, outputs, _flags(table, columns[place])
    return name, outputs, {line: int(names[place] in parts) for line, parts in held.items()}


def read_labels(
    table: CsvTable, settings: DataSettings
) -> tuple[list[str], Outputs | None, Labels]:
    column = None
    if settings.label_column or heading_key(settings.label or "?") not in map(
        heading_key, table.headings
    ):
        column = table.column(settings.label_column, _CLASSES, "--label-column")
    if column is not None and not any("|" in cell for cell in table.cells(column).values()):
        classes, labels = _single_labels(table, column, settings)
        return classes, None, labels
    if column is None and settings.label is None:
        columns = _flag_columns(table)
        if len(columns) > 1 and (one_hot := _one_hot_labels(table, columns)):
            return [table.headings[place] for place in columns], None, one_hot
    name, outputs, labels = _one_of_several(table, column, settings)
    return list(binary_classes(name)), outputs, labels
