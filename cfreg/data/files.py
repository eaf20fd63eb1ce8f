"""Lists folders without the clutter that systems leave in them."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cfreg.data.dataset import (
    HELD_OUT,
    DataSet,
    DataSettings,
    Pixels,
    Split,
    Splits,
    check_limits,
    listed,
    test_rows,
)
from cfreg.data.images import (
    SUFFIXES,
    Header,
    check_depth,
    decode,
    read_header,
    squash_notes,
    squashed,
)
from cfreg.errors import UsageError
from cfreg.files import known_file_digest

_CLUTTER = {
    "__macosx",
    "thumbs.db",
    "desktop.ini",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "__pycache__",
}


def children(folder: Path) -> list[Path]:
    """In the order of torchvision's `ImageFolder`, which sorts names as they are stored."""
    try:
        found = [
            path
            for path in folder.iterdir()
            if path.name[0] != "." and path.name.lower() not in _CLUTTER
        ]
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    return sorted(found, key=lambda path: path.name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def leads_back(path: Path) -> bool:
    """Whether it is a link to a folder that it lies in."""
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())


def subfolders(folder: Path) -> list[Path]:
    return [
        path
        for path in children(folder)
        if not is_image(path) and path.is_dir() and not leads_back(path)
    ]


def listed_within(folder: Path, paths: Sequence[Path]) -> str:
    """A few paths for a note. They say nothing of where the data lies."""
    inner = [
        path.relative_to(folder) if path.is_relative_to(folder) else Path(path.name)
        for path in paths
    ]
    return listed([os.fsencode(path.as_posix()).decode(errors="replace") for path in inner], 3)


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
            f"the images of {where} differ in their proportions, as {size[0]}×{size[1]} and "
            f"{odd[0]}×{odd[1]} do; give --size to squash them all to one, and add --crop center "
            "to crop them instead"
        )
    return settings.channels or (1 if all(header.grey for header in headers) else 3), *size


def _is_test(files: Sequence[Listed]) -> NDArray[np.bool_]:
    stated = np.array([file.is_test for file in files])
    return stated if stated.any() else test_rows(np.array([file.label for file in files], np.int64))


def _read(where: Path, files: Sequence[Listed], settings: DataSettings) -> Splits:
    headers = [read_header(file.path) for file in files]
    channels, *size = _shape(where, headers, settings)
    check_limits(where, len(files), channels, size)
    check_depth(
        [file.path for file, header in zip(files, headers, strict=True) if header.deep], settings
    )
    labels = np.array([file.label for file in files], np.int64)
    is_test = _is_test(files)

    def decoded(rows: Iterable[int], kept_channels: int) -> Iterator[Pixels]:
        return (decode(files[row].path, channels, size, settings)[:kept_channels] for row in rows)

    # Grey pictures of which some were saved as RGB or with a palette are still a grey set.
    may_be_grey = not settings.channels and any(header.grey or header.palette for header in headers)
    saved_in_colour = (row for row, header in enumerate(headers) if not header.grey)
    is_grey = may_be_grey and all(
        (image == image[:1]).all() for image in decoded(saved_in_colour, channels)
    )
    parts = {"train": np.flatnonzero(~is_test), "test": np.flatnonzero(is_test)}
    return {
        name: Split(decoded(rows, 1 if is_grey else channels), labels[rows])
        for name, rows in parts.items()
    }


def open_files(
    where: Path,
    classes: Sequence[str],
    files: Sequence[Listed],
    notes: Sequence[str],
    settings: DataSettings,
) -> DataSet:
    # A spread-out sample is enough to refuse a set that is too large, and takes no time.
    headers = [read_header(file.path) for file in files[:: len(files) // _SURVEYED + 1]]
    channels, *size = _shape(where, headers, settings)
    check_limits(where, len(files), channels, size)
    sizes, notes = sorted({header.size for header in headers}), list(notes)
    if len(sizes) > 1 and not settings.size:
        notes.append(
            f"images differ in size; all become {size[0]}×{size[1]}, the commonest (see --size)"
        )
    notes += squash_notes(sizes, size, settings)
    if not any(file.is_test for file in files):
        notes.append(HELD_OUT)

    def fingerprint() -> object:
        return [(file.is_test, file.label, known_file_digest(file.path)) for file in files]

    is_test, paths = _is_test(files), [file.path for file in files]
    by_split = {"train": list(compress(paths, ~is_test)), "test": list(compress(paths, is_test))}
    return DataSet(
        tuple(classes),
        fingerprint,
        partial(_read, where, files, settings),
        tuple(notes),
        files=by_split,
    )
