"""Lists folders without the clutter that systems leave in them."""

import os
from collections.abc import Sequence
from pathlib import Path

from cfreg.data.classes import listed
from cfreg.data.image_files import SUFFIXES
from cfreg.errors import UsageError

_CLUTTER = {"__macosx", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "system volume information",
            "__pycache__"}  # fmt: skip


def children(folder: Path) -> list[Path]:
    """In the order of torchvision's `ImageFolder`, which sorts names as they are stored."""
    try:
        found = [path for path in folder.iterdir() if path.name[0] != "." and path.name.lower() not in _CLUTTER]
    except OSError as error:
        raise UsageError(f"cannot read {folder}: {error.strerror}") from None
    return sorted(found, key=lambda path: path.name)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def leads_back(path: Path) -> bool:
    """Whether it is a link to a folder that it lies in."""
    return path.is_symlink() and path.parent.resolve().is_relative_to(path.resolve())


def subfolders(folder: Path) -> list[Path]:
    return [path for path in children(folder) if not is_image(path) and path.is_dir() and not leads_back(path)]


def listed_within(folder: Path, paths: Sequence[Path]) -> str:
    """A few paths for a note. They say nothing of where the data lies."""
    inner = [path.relative_to(folder) if path.is_relative_to(folder) else Path(path.name) for path in paths]
    return listed([os.fsencode(path.as_posix()).decode(errors="replace") for path in inner], 3)
