"""A CSV file with a row for each image: its file, its class or labels, and perhaps its split."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from cfreg.data.classes import listed, plain
from cfreg.data.dataset import DataSet, DataSettings
from cfreg.data.file_set import Listed, open_files
from cfreg.data.finder import Finder
from cfreg.data.splits import role_of, test_split
from cfreg.data.table import SEPARATORS, Line, Table, heading_key, read_table, stacked
from cfreg.data.table_labels import Labels, read_labels, whole_number
from cfreg.data.tree import children, is_image, listed_within
from cfreg.errors import UsageError

_PATHS = {"file", "files", "filename", "filenames", "filepath", "filepaths", "fname", "path", "image", "images", "img",
          "imagefile", "imagename", "imagepath", "imgname", "imgpath"}  # fmt: skip
_IDS = {"id", "imageid", "imgid", "imageindex", "idcode"}
_SPLITS = {"split", "set", "subset", "partition", "dataset"}
_HOLD_OUT = "to hold out a fifth instead, give --split-column none"

Roles = dict[Line, str]
"""For each line, train, val or test; or nothing, if the data has no splits."""


def _stated_roles(table: Table, column: int, labels: Labels) -> Roles:
    roles = {}
    for line in labels:
        cell = table.rows[line][column]
        if (role := role_of(plain(cell))) is None:
            heading = table.headings[column]
            raise UsageError(f"{line}: {heading} is {cell!r}, but a split is train, val or test; {_HOLD_OUT}")
        roles[line] = role
    return roles


def _roles_of_paths(paths: Mapping[Line, Path], classes: Sequence[str], labels: Labels) -> Roles:
    """The splits that folders name, as in `train/001.png`. Those that hold all the images say nothing."""
    folders = {line: path.absolute().parent for line, path in paths.items()}
    shared = len(Path(os.path.commonpath(list(folders.values()))).parts) if folders else 0
    roles = {}
    for line, folder in folders.items():
        names = [part.casefold() for part in folder.parts[shared:]]
        own_class = classes[labels[line]].casefold()
        if own_class in names:  # a class may be called train
            names.remove(own_class)
        if role := next(filter(None, map(role_of, names)), None):
            roles[line] = role
    if roles and (stray := next((line for line in paths if line not in roles), None)):
        raise UsageError(
            f"{stray}: {paths[stray]} lies in no folder of a split, though {paths[next(iter(roles))]} does; "
            f"add a column of splits, or {_HOLD_OUT}"
        )
    return roles


def _require_closed_quotes(table: Table, column: int, finder: Finder) -> None:
    """A note may run over several lines. But if it names an image that has no row, it has swallowed that row."""
    cells = [(line, cell) for line, row in table.rows.items() for cell in row if "\n" in cell]
    if not cells:
        return
    with_rows = {path for line, cell in table.cells(column).items() for path in finder.matches(cell, line.file)}
    for line, cell in cells:
        for piece in re.split(f'[{SEPARATORS}"\n]', cell):
            if set(finder.matches(piece.strip(), line.file)) - with_rows:
                raise UsageError(
                    f"{line}: a quotation mark is left open, and its cell swallows the row of {piece.strip()!r}; "
                    "close it or remove it"
                )


def _notes(table: Table, folder: Path, paths: Mapping[Line, Path], unused: int) -> list[str]:
    notes = [f"ignored the {unused} rows of the validation split; the test split is used"] if unused else []
    without_label = defaultdict(list)
    for line in table.rows:
        if line not in paths:
            without_label[line.file].append(line.number)
    for file, numbers in without_label.items():
        name = listed_within(folder, [file])
        notes.append(f"ignored the rows of {name} that have no label, on lines {listed(numbers, 3)}")
    labelled = set(paths.values())
    beside = (path for parent in sorted({path.parent for path in labelled}) for path in children(parent))
    if unlisted := [path for path in beside if is_image(path) and path not in labelled]:
        notes.append(f"ignored images that have no label in the table: {listed_within(folder, unlisted)}")
    return notes


def _open(table: Table, folder: Path, table_roles: Mapping[Path, str], settings: DataSettings) -> DataSet:
    """`table_roles` gives the split of each file that the rows come from, if there are several."""
    column = table.column(settings.file_column, _PATHS, "--file-column")
    if column is None:
        column = table.column(None, _IDS, "--file-column")
    assert column is not None  # the header was found by it
    finder = Finder()
    if not settings.as_frozen:
        _require_closed_quotes(table, column, finder)
    classes, outputs, labels = read_labels(table, settings)

    ignores_splits = (settings.split_column or "").lower() == "none"
    split_column = None if ignores_splits else table.column(settings.split_column, _SPLITS, "--split-column")
    roles = {line: table_roles[line.file] for line in labels if table_roles}
    if split_column is not None and not table_roles:
        roles = _stated_roles(table, split_column, labels)
    lines: dict[Path, Line] = {}
    for line in labels:
        path = finder.find(table.rows[line][column], line, roles.get(line))
        if (first := lines.setdefault(path, line)) != line:
            raise UsageError(f"{first} and {line}: both name {path}; give each image one row")
    paths = {line: path for path, line in lines.items()}
    if ignores_splits:
        roles = {}
    elif not roles and not settings.as_frozen:
        roles = _roles_of_paths(paths, classes, labels)

    splits = {line: roles.get(line, "train") for line in labels}
    test = test_split(set(splits.values()))
    used = [line for line, split in splits.items() if split in ("train", test)]
    # Sorted as class folders are read, so that sorting the table changes nothing.
    files = sorted(Listed(splits[line] == test, labels[line], paths[line]) for line in used)
    if all(file.is_test for file in files):
        raise UsageError(f"{table.path} has no labelled row for training" + (f"; {_HOLD_OUT}" if files else ""))
    notes = _notes(table, folder, paths, unused=len(labels) - len(used))

    def cells(heading: str) -> dict[Path, str]:
        place = table.column(heading, (), "--groups") or 0
        return {path: whole_number(table.rows[line][place]) for line, path in paths.items()}

    return replace(open_files(table.path, classes, files, notes, settings), outputs=outputs, column=cells)


def _read(path: Path, settings: DataSettings) -> Table:
    table = read_table(path, {heading_key(settings.file_column)} if settings.file_column else _PATHS | _IDS)
    if table is None:
        raise UsageError(
            f"{path} has no header with a column {settings.file_column or 'file, path, image or id'} and one of "
            "labels, separated by commas, semicolons or tabs; add one, or name the column of files with --file-column"
        )
    return table


def open_table(path: Path, settings: DataSettings) -> DataSet:
    return _open(_read(path, settings), path.parent, {}, settings)


def open_split_tables(folder: Path, roles: Mapping[Path, str], settings: DataSettings) -> DataSet:
    """A table for each split, as Hugging Face and Roboflow export. The columns of the training table come first."""
    tables = []
    training = next(path for path, role in roles.items() if role == "train")
    for path in sorted(roles, key=lambda path: path != training):
        try:
            tables.append(_read(path, settings))
        except UsageError as error:
            way_out = "" if path == training else f"; to do without that table, give --data {training}"
            raise UsageError(f"{error}{way_out}") from None
    return _open(stacked(tables, folder), folder, roles, settings)
