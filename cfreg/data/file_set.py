"""A data set of image files, once a folder or a table has said which they are."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfreg.data.dataset import DataSet, DataSettings, Pixels, Split, Splits, check_limits, test_rows
from cfreg.data.image_files import Header, check_depth, decode, read_header
from cfreg.data.pixels import squash_notes, squashed
from cfreg.data.splits import HELD_OUT
from cfreg.errors import UsageError
from cfreg.hashing import known_file_digest

_SURVEYED = 2000


class Listed(NamedTuple):
    is_test: bool
    label: int
    path: Path


def _shape(where: Path, headers: Sequence[Header], settings: DataSettings) -> tuple[int, int, int]:
    sizes = Counter(header.size for header in headers)
    size = settings.size or max(sorted(sizes), key=sizes.__getitem__)
    is_stated = settings.size or "crop" in settings.model_fields_set
    if not is_stated and (odd := squashed(sorted(sizes), size)):
        raise UsageError(
            f"the images of {where} differ in their proportions, as {size[0]}×{size[1]} and {odd[0]}×{odd[1]} do; "
            "give --size to squash them all to one, and add --crop center to crop them instead"
        )
    return settings.channels or (1 if all(header.grey for header in headers) else 3), *size


def _is_test(files: Sequence[Listed]) -> NDArray[np.bool_]:
    stated = np.array([file.is_test for file in files])
    return stated if stated.any() else test_rows(np.array([file.label for file in files], np.int64))


def _read(where: Path, files: Sequence[Listed], settings: DataSettings) -> Splits:
    headers = [read_header(file.path) for file in files]
    channels, *size = _shape(where, headers, settings)
    check_limits(where, len(files), channels, size)
    check_depth([file.path for file, header in zip(files, headers, strict=True) if header.deep], settings)
    labels = np.array([file.label for file in files], np.int64)
    is_test = _is_test(files)

    def decoded(rows: Iterable[int], kept_channels: int) -> Iterator[Pixels]:
        return (decode(files[row].path, channels, size, settings)[:kept_channels] for row in rows)

    # Grey pictures of which some were saved as RGB or with a palette are still a grey set.
    may_be_grey = not settings.channels and any(header.grey or header.palette for header in headers)
    saved_in_colour = (row for row, header in enumerate(headers) if not header.grey)
    is_grey = may_be_grey and all((image == image[:1]).all() for image in decoded(saved_in_colour, channels))
    parts = {"train": np.flatnonzero(~is_test), "test": np.flatnonzero(is_test)}
    return {name: Split(decoded(rows, 1 if is_grey else channels), labels[rows]) for name, rows in parts.items()}


def open_files(
    where: Path, classes: Sequence[str], files: Sequence[Listed], notes: Sequence[str], settings: DataSettings
) -> DataSet:
    # A spread-out sample is enough to refuse a set that is too large, and takes no time.
    headers = [read_header(file.path) for file in files[:: len(files) // _SURVEYED + 1]]
    channels, *size = _shape(where, headers, settings)
    check_limits(where, len(files), channels, size)
    sizes, notes = sorted({header.size for header in headers}), list(notes)
    if len(sizes) > 1 and not settings.size:
        notes.append(f"images differ in size; all become {size[0]}×{size[1]}, the commonest (see --size)")
    notes += squash_notes(sizes, size, settings)
    if not any(file.is_test for file in files):
        notes.append(HELD_OUT)

    def fingerprint() -> object:
        return [(file.is_test, file.label, known_file_digest(file.path)) for file in files]

    is_test, paths = _is_test(files), [file.path for file in files]
    by_split = {"train": list(compress(paths, ~is_test)), "test": list(compress(paths, is_test))}
    return DataSet(tuple(classes), fingerprint, partial(_read, where, files, settings), tuple(notes), files=by_split)
