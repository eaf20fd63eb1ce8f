"""Paths as users give them, and ways to write files so that a full disk or Ctrl-C loses nothing."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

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
        nearest = next(place for place in (folder.resolve(), *folder.resolve().parents) if place.exists())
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
    """Commands that write into one folder take turns, so any draft that is found there was left by a killed one."""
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
    """A folder in which to make the files for `place`. Afterwards it is gone, and so is a `place` made in vain.

    It lies inside `place`, which may be a mount point with no room beside it.
    """
    existed = place.exists()
    try:
        place.mkdir(parents=True, exist_ok=True)
        with sole_writer(place), tempfile.TemporaryDirectory(prefix=UNFINISHED, dir=place) as hidden:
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
        raise UsageError(f"--out {folder} is not empty, and nothing in it is ever replaced; name a new folder")


@contextmanager
def filling(folder: Path) -> Iterator[Path]:
    """Yields the place in which to make all the content of a new or empty folder."""
    try:
        with staging(folder) as draft:
            yield draft
            require_empty(folder)
            move_all([(entry, folder / entry.name) for entry in draft.iterdir()])
    except OSError as error:
        raise RunError(f"cannot write {folder}: {error.strerror or error}; the command can be repeated") from None


class OutputFolder:
    """The folder of a command's results. Make it before the work: it refuses a place that cannot be written.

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
        """Write all these files, or none of them. Other files of these names move to `earlier/1/`, `earlier/2/`, ….

        Args:
            files: The content of each file, by its name. None means that no file of that name may stay.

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
                is_needless = all(self._holds(name, contents.get(name), self._written.get(name)) for name in leaving)
                aside = draft.with_name("replaced") if is_needless else self._free_for(leaving)
                move_all(
                    [(self.path / name, aside / name) for name in leaving]
                    + [(draft / name, self.path / name) for name in contents]
                )
        except OSError as error:
            raise RunError(f"cannot write to {self.path}: {error.strerror or error}; it is as it was") from None
        self._written = contents
        return None if is_needless else aside

    def _holds(self, name: str, *contents: bytes | None) -> bool:
        return (self.path / name).is_file() and (self.path / name).read_bytes() in contents

    def _free_for(self, names: Sequence[str]) -> Path:
        numbered = (self.path / EARLIER / str(number) for number in count(1))
        return next(folder for folder in numbered if not any(os.path.lexists(folder / name) for name in names))
