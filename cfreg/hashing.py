"""Digests of content, and seeds derived from names."""

import hashlib
import json
import os
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from cfreg.files import user_path

SETTLED_SECONDS = 3
"""Some file systems count time in steps of two seconds, within which a second change would leave no trace."""


def cache_folder() -> Path:
    return user_path(os.environ.get("CFREG_CACHE") or user_cache_path("cfreg")).absolute()


def digest(*parts: object) -> str:
    """A digest of JSON-able values that is the same in every process."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def _remembered(cache_setting: str | None, folder: str) -> tuple[Path, dict[str, str]]:
    """The cache's list of digests for one folder's files, and what it holds: a digest for each stamp."""
    listing = cache_folder() / "digests" / f"{digest(folder)}.txt"
    try:
        lines = listing.read_text().splitlines()
    except (OSError, ValueError):
        lines = []
    rows = (line.partition(" ") for line in lines)
    return listing, {stamp: found for stamp, _, found in rows if len(found) == 64}  # a line may have been cut short


def known_file_digest(path: Path) -> str:
    """As `file_digest`, but a file is read only if it has changed since any command last asked."""
    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < SETTLED_SECONDS:
        return file_digest(path)
    folder, name = os.path.split(path.absolute())
    listing, known = _remembered(os.environ.get("CFREG_CACHE"), folder)
    stamp = digest(name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)[:32]
    if stamp not in known:
        known[stamp] = file_digest(path)
        # There may be no cache yet, or one that can only be read.
        with suppress(OSError), listing.open("a") as file:
            file.write(f"{stamp} {known[stamp]}\n")
    return known[stamp]


def derive_seed(*names: object) -> int:
    """A 32-bit seed, which every random generator accepts."""
    return int(digest(*names)[:8], 16)
