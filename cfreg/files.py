"""Paths as users give them, and ways to write files so that a full disk or Ctrl-C loses nothing."""

import hashlib
import json
import os
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from cfreg.errors import RunError, UsageError

File = str | os.PathLike[str]
EARLIER = "earlier"
"""The folder that takes the files which new ones displace."""
UNFINISHED = ".cfreg-new-"
"""How the name of a folder begins in which files are still being made."""
LOCK = f"{UNFINISHED}lock"


def user_path(given: File) -> Path:
    """A path in which `~` is the home folder, as it is in a shell."""
    return Path(os.path.expanduser(given))  # noqa: PTH111 (pathlib raises for a file such as `~lock`)


def require_writable(folder: Path) -> None:
    """Refuse a folder that cannot be made or written, before any work is done for it."""
    try:
        nearest = next(
            place for place in (folder.resolve(), *folder.resolve().parents) if place.exists()
        )
        if not nearest.is_dir():
            raise UsageError(f"cannot write the folder {folder}: {nearest} is a file")
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise UsageError(f"cannot write the folder {folder}: {error.strerror}") from None


def remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in sorted(set(folders), reverse=True):  # the deepest first
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def sole_writer(place: Path, timeout: float = -1) -> Iterator[None]:
    """Commands that write into one folder take turns, so any draft that is found there was left by
    a killed one.
    """
    with FileLock(place / LOCK, timeout=timeout):
        try:
            for draft in place.glob(f"{UNFINISHED}*/"):
                shutil.rmtree(draft, ignore_errors=True)
            yield
        finally:
            with suppress(OSError):
                (place / LOCK).unlink()


@contextmanager
def staging(place: Path) -> Iterator[Path]:
    """A folder in which to make the files for `place`. Afterwards it is gone, and so is a `place`
    made in vain.

    It lies inside `place`, which may be a mount point with no room beside it.
    """
    existed = place.exists()
    try:
        place.mkdir(parents=True, exist_ok=True)
        with (
            sole_writer(place),
            tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=place) as hidden,
        ):
            Path(hidden, "files").mkdir()
            yield Path(hidden, "files")
    finally:
        if not existed:
            remove_if_empty([place])


def move_all(moves: Sequence[tuple[Path, Path]]) -> None:
    """Move each file to its destination. If one move fails, the earlier ones are undone."""
    tried = []
    try:
        for source, destination in moves:
            destination.parent.mkdir(parents=True, exist_ok=True)
            tried.append((source, destination))
            shutil.move(source, destination)
    except BaseException:
        for source, destination in reversed(tried):
            if not os.path.lexists(source):
                shutil.move(destination, source)
        raise


def replace_file(file: Path, content: bytes) -> None:
    """Give a file that the user named its new content, whole or not at all."""
    target = file.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".cfreg-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(content)
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
    except OSError as error:
        raise UsageError(f"cannot write {file}: {error.strerror}") from None


def require_empty(folder: Path) -> None:
    require_writable(folder)
    if folder.exists() and any(not entry.name.startswith(UNFINISHED) for entry in folder.iterdir()):
        raise UsageError(
            f"--out {folder} is not empty, and nothing in it is ever replaced; name a new folder"
        )


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields the place in which to make all the content of a new or empty folder."""
    try:
        with staging(folder) as draft:
            yield draft
            require_empty(folder)
            move_all([(entry, folder / entry.name) for entry in draft.iterdir()])
    except OSError as error:
        raise RunError(
            f"cannot write {folder}: {error.strerror or error}; the command can be repeated"
        ) from None


class OutputFolder:
    """The folder of a command's results. Make it before the work: it refuses a place that cannot be
    written.

    Args:
        path: The folder, which need not exist. It may hold other files, and they stay as they are.

    Example:
        >>> out = cfreg.OutputFolder("results")
        >>> out.write({"report.txt": "All is well."})
    """

    def __init__(self, path: File) -> None:
        self.path = user_path(path)
        self._written: dict[str, bytes] = {}
        require_writable(self.path)

    def write(self, files: Mapping[str, str | bytes | None]) -> Path | None:
        """Write all these files, or none of them. Other files of these names move to `earlier/1/`,
        `earlier/2/`, ….

        Args:
            files: The content of each file, by its name. None means that no file of that name may
                stay.

        Returns:
            The folder to which files were moved, or None if nothing had to make way.

        Example:
            >>> out.write({"report.txt": "All is still well.", "errors.txt": None})
        """
        contents = {
            name: content.encode(errors="backslashreplace") if isinstance(content, str) else content
            for name, content in files.items()
            if content is not None
        }
        try:
            with staging(self.path) as draft:
                for name, content in contents.items():
                    (draft / name).write_bytes(content)
                leaving = [name for name in files if os.path.lexists(self.path / name)]
                is_needless = all(
                    self._holds(name, contents.get(name), self._written.get(name))
                    for name in leaving
                )
                aside = draft.with_name("replaced") if is_needless else self._free_for(leaving)
                move_all(
                    [(self.path / name, aside / name) for name in leaving]
                    + [(draft / name, self.path / name) for name in contents]
                )
        except OSError as error:
            raise RunError(
                f"cannot write to {self.path}: {error.strerror or error}; it is as it was"
            ) from None
        self._written = contents
        return None if is_needless else aside

    def _holds(self, name: str, *contents: bytes | None) -> bool:
        return (self.path / name).is_file() and (self.path / name).read_bytes() in contents

    def _free_for(self, names: Sequence[str]) -> Path:
        numbered = (self.path / EARLIER / str(number) for number in count(1))
        return next(
            folder
            for folder in numbered
            if not any(os.path.lexists(folder / name) for name in names)
        )


SETTLED_SECONDS = 3
"""Some file systems count time in steps of two seconds, within which a second change would leave no
trace.
"""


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
    """The cache's list of digests for one folder's files, and what it holds: a digest for each
    stamp.
    """
    listing = cache_folder() / "digests" / f"{digest(folder)}.txt"
    try:
        lines = listing.read_text().splitlines()
    except (OSError, ValueError):
        lines = []
    rows = (line.partition(" ") for line in lines)
    # A line may have been cut short.
    return listing, {stamp: found for stamp, _, found in rows if len(found) == 64}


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
