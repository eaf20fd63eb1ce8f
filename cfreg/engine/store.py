"""Keeps the cache, in which a key names a small JSON file, and that names a safetensors file.

The second is named by its digest. Both appear by atomic rename, the JSON last, so runs can share a
cache and a killed run leaves no half entry. The JSON also lists the user's files that the step
read, and the cache answers only while they are unchanged.
"""

import json
import os
import re
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from cfreg.errors import RunError
from cfreg.files import digest, file_digest, known_file_digest
from cfreg.sources import unchanged

Arrays = dict[str, NDArray[Any]]
Facts = TypeVar("Facts", bound=BaseModel)
_DAY = 86_400
SHARED = "shared-with-group"
"""The name of a file that, if it is in the cache, opens new entries to the folder's group.

The folder's mode cannot say so, since a umask may give it any mode.
"""
_ENTRY_FILE = re.compile(r"[0-9a-f]{64}\.(json|safetensors)")


@dataclass(frozen=True)
class Entry:
    """The output of a step: a file of tensors, and the facts beside them."""

    path: Path
    checksum: str
    """The digest of the file."""
    meta: Mapping[str, Any]
    """The facts, as JSON."""
    seconds: float = 0.0
    """The time inside the plugin, or a classifier's time for one image. It is not in `digest`."""

    @cached_property
    def digest(self) -> str:
        """A digest of the tensors and facts, which goes into the keys of steps that read them."""
        return digest(self.checksum, self.meta)

    def arrays(self) -> Arrays:
        return load_file(self.path)

    def facts(self, kind: type[Facts]) -> Facts:
        return kind.model_validate(self.meta)


def _publish(partial: Path, place: Path) -> None:
    """Rename a finished file into its place.

    Windows cannot replace a file that is open. In that case another worker has stored a file of
    this name, which serves as well.
    """
    try:
        partial.replace(place)
    except PermissionError:
        is_sound = place.is_file() and (place.suffix == ".json" or file_digest(place) == place.stem)
        if not is_sound:
            raise
        partial.unlink()


class Store:
    """The cache in the folder `root`. Entered as a context, it has a scratch folder and can write.

    With `write_to`, new entries go there and `root` is only read.
    """

    def __init__(self, root: Path, write_to: Path | None = None) -> None:
        self.root = root
        self._write_to = write_to or root
        self.timings = root / "timings.json"
        """How long steps took, from which the time left is estimated."""
        self.scratch = self._write_to / "scratch" / uuid.uuid4().hex
        """This command's own folder for temporary files. Its name identifies the command."""

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failure to write, within this block, into an error that gives advice."""
        try:
            yield
        except (OSError, SafetensorError) as error:
            cause = getattr(error, "strerror", None) or error
            raise RunError(
                f"cannot write to the cache in {self._write_to}: {cause}. Free some space (`cfreg "
                "cache prune`) or set CFREG_CACHE, then run the same command again"
            ) from None

    @cached_property
    def _is_shared(self) -> bool:
        return (self._write_to / SHARED).exists()

    def _make_folder(self, folder: Path) -> None:
        """Make a private folder. One that exists may be somebody else's, so it keeps its mode."""
        # If the folder cannot be made, the write to it reports that.
        with suppress(FileExistsError, PermissionError):
            folder.mkdir(mode=0o700)
            folder.chmod(0o2770 if self._is_shared else 0o700)

    def _make_entries_private(self) -> None:
        """Take away other users' access to the entries, which hold copies of the user's data.

        An earlier release may have left them open.
        """
        others = 0o007 if self._is_shared else 0o077
        for folder in self._write_to.iterdir():
            with suppress(OSError):  # it is another user's, or its file system has no modes
                if not (folder.is_dir() and folder.stat().st_mode & others):
                    continue
                for file in folder.iterdir():
                    if (
                        _ENTRY_FILE.fullmatch(file.name)
                        and (status := file.stat()).st_mode & others
                    ):
                        with suppress(PermissionError):
                            file.chmod(status.st_mode & ~others)

    def __enter__(self) -> "Store":
        with self.writing():
            self._write_to.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._make_entries_private()
            for folder in (self._write_to / "digests", self.scratch.parent):
                self._make_folder(folder)
            self.scratch.mkdir(mode=0o700)
        return self

    def __exit__(self, *_: object) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)

    def get(self, kind: str, key: str) -> Entry | None:
        """Return a key's entry, or None if it is missing or damaged or its sources changed."""
        pointer = self.root / kind / f"{key}.json"
        try:
            fields = json.loads(pointer.read_bytes())
            path = pointer.with_name(f"{fields['checksum']}.safetensors")
            entry = Entry(path, known_file_digest(path), fields["meta"], float(fields["seconds"]))
            is_intact = entry.digest == fields["digest"]
            if not is_intact or not unchanged(fields["sources"], self.scratch.name):
                return None
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return None
        with suppress(OSError):  # pruning goes by the time of last use
            os.utime(pointer)
        return entry

    def put(
        self,
        kind: str,
        key: str,
        save: Callable[[Path], object],
        facts: BaseModel | None,
        seconds: float = 0.0,
        sources: Mapping[str, str] = {},
    ) -> Entry:
        """Store an entry, whose tensors `save` writes to the path that it is given.

        `sources` are what the step ran or read; see `cfreg.sources`. They hold paths of this
        machine, so they stay in the cache and are no part of the entry.
        """
        meta = facts.model_dump(mode="json") if facts else {}
        folder = self._write_to / kind
        partial = self.scratch / uuid.uuid4().hex
        with self.writing(), ExitStack() as undo:
            self._make_folder(folder)
            undo.callback(partial.unlink, missing_ok=True)
            mode = 0o660 if self._is_shared else 0o600

            save(partial)
            partial.chmod(mode)
            checksum = file_digest(partial)
            entry = Entry(folder / f"{checksum}.safetensors", checksum, meta, seconds)
            _publish(partial, entry.path)

            fields = {
                "checksum": checksum,
                "meta": entry.meta,
                "seconds": seconds,
                "digest": entry.digest,
                "sources": dict(sources),
            }
            partial.write_text(json.dumps(fields))
            partial.chmod(mode)
            _publish(partial, folder / f"{key}.json")
        return entry

    def put_arrays(
        self, kind: str, key: str, arrays: Arrays, facts: BaseModel | None = None
    ) -> Entry:
        """Store numpy arrays as an entry."""
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        return self.put(kind, key, lambda path: save_file(contiguous, path), facts)

    def files(self) -> Iterator[Path]:
        """Yield the files of all entries, and nothing else that a user may keep in the folder."""
        return (f for f in self.root.glob("*/*") if _ENTRY_FILE.fullmatch(f.name))

    def prune(self, days: float, kinds: tuple[str, ...] = ()) -> int:
        """Delete what was last used at least `days` ago, and return the bytes freed."""
        now = time.time()
        cutoff = now - days * _DAY
        freed = 0
        files = [file for file in self.files() if not kinds or file.parent.name in kinds]
        in_use: set[Path] = set()
        # The JSON files come first, since a use renews only their time.
        for file in sorted(files, key=lambda file: file.suffix):
            with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
                status = file.stat()
                if status.st_mtime <= cutoff and file not in in_use:
                    file.unlink()
                    freed += status.st_size
                elif file.suffix == ".json":
                    checksum = json.loads(file.read_bytes())["checksum"]
                    in_use.add(file.with_name(f"{checksum}.safetensors"))

        if not kinds:
            for listing in self.root.glob("digests/" + "[0-9a-f]" * 64 + ".txt"):
                if listing.stat().st_mtime <= cutoff:
                    listing.unlink()
        if not days and not kinds:
            self.timings.unlink(missing_ok=True)
        for left_behind in self.root.glob("scratch/" + "[0-9a-f]" * 32):
            if left_behind.stat().st_mtime < now - _DAY:
                shutil.rmtree(left_behind, ignore_errors=True)
        return freed
