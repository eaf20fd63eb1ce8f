"""Lists folders, and makes a data set of image files once a folder or a table has labelled them.

Listings leave out hidden files, and the clutter that systems leave in folders.
"""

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
    sample_rows,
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
_SURVEYED_HEADERS = 2000
"""At most so many files' headers are read when a data set is opened."""


def children(folder: Path) -> list[Path]:
    """Lists a folder without clutter, in the order of torchvision's `ImageFolder`.

    That order sorts the names as they are stored.
    """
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
    """Whether `path` is a link to a folder that it lies in."""
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())


def subfolders(folder: Path) -> list[Path]:
    """Lists the folders in `folder`, without links that lead back to it or above it."""
    return [
        path
        for path in children(folder)
        if not is_image(path) and path.is_dir() and not leads_back(path)
    ]


def listed_within(folder: Path, paths: Sequence[Path]) -> str:
    """Names a few paths for a note, relative to `folder`, so as not to tell where the data lies."""
    inner = [
        path.relative_to(folder) if path.is_relative_to(folder) else Path(path.name)
        for path in paths
    ]
    return listed([os.fsencode(path.as_posix()).decode(errors="replace") for path in inner], 3)


class Listed(NamedTuple):
    """An image file with its split and class. Files sort by split, then class, then path."""

    is_test: bool
    label: int
    path: Path


def _common_shape(
    where: Path, headers: Sequence[Header], settings: DataSettings
) -> tuple[int, int, int]:
    """Chooses the channels, height and width to which all the images are converted."""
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


def _read_splits(
    where: Path, files: Sequence[Listed], is_test: NDArray[np.bool_], settings: DataSettings
) -> Splits:
    """Checks every file's header, and returns splits that decode their images on demand."""
    headers = [read_header(file.path) for file in files]
    channels, *size = _common_shape(where, headers, settings)
    check_limits(where, len(files), channels, size)
    check_depth(
        [file.path for file, header in zip(files, headers, strict=True) if header.deep], settings
    )

    labels = np.array([file.label for file in files], np.int64)

    def decoded(rows: Iterable[int], kept_channels: int) -> Iterator[Pixels]:
        return (decode(files[row].path, channels, size, settings)[:kept_channels] for row in rows)

    # Grey images of which some were saved as RGB or with a palette are still a grey set.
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
    """Makes a data set of labelled image files. `where` is the folder or table that named them."""
    # A spread-out sample is enough to tell how large the set is, and takes no time.
    headers = [read_header(file.path) for file in files[:: len(files) // _SURVEYED_HEADERS + 1]]
    channels, *size = _common_shape(where, headers, settings)

    sizes = sorted({header.size for header in headers})
    notes = list(notes)
    if len(sizes) > 1 and not settings.size:
        notes.append(
            f"images differ in size; all become {size[0]}×{size[1]}, the commonest (see --size)"
        )
    notes += squash_notes(sizes, size, settings)

    labels = np.array([file.label for file in files], np.int64)
    is_test = np.array([file.is_test for file in files])
    if not is_test.any():
        is_test = test_rows(labels)
        notes.append(HELD_OUT)
    is_kept, sample_notes = sample_rows(where, labels, is_test, (channels, *size), settings)
    files, is_test = list(compress(files, is_kept)), is_test[is_kept]

    def fingerprint() -> object:
        digests = (known_file_digest(file.path) for file in files)
        return list(zip(is_test.tolist(), labels[is_kept].tolist(), digests, strict=True))

    paths = [file.path for file in files]
    by_split = {"train": list(compress(paths, ~is_test)), "test": list(compress(paths, is_test))}
    return DataSet(
        tuple(classes),
        fingerprint,
        partial(_read_splits, where, files, is_test, settings),
        (*notes, *sample_notes),
        files=by_split,
    )
