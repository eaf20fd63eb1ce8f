"""What a run that is about to be replaced wrote, and whether anything would be lost with it."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import numpy as np

from cfreg.data.npz import NpzFile
from cfreg.errors import UsageError
from cfreg.hashing import file_digest
from cfreg.migrations import unrecorded_files
from cfreg.runfolder.evidence import INDEX, EvidenceIndex, evidence_file, read_index
from cfreg.runlog import FORMAT, LOG, SCORES, read_log


def _same_scores_among(earlier: Path, new: Path) -> bool:
    try:
        before, after = NpzFile(earlier).read_all(), NpzFile(new).read_all()
    except UsageError:
        return False
    return all(name in after and np.array_equal(before[name], after[name], equal_nan=True) for name in before)


class EarlierRun:
    def __init__(self, folder: Path) -> None:
        self._folder, self._index = folder, EvidenceIndex(files={}, steps={})
        names: list[str] = []
        if (folder / LOG).exists():
            log = read_log(folder)
            with suppress(UsageError):  # its evidence may have been deleted, to save space
                self._index = read_index(folder, log.format)
            names = [*self._index.written]
            if LOG not in names:
                names += unrecorded_files([task.name for task in log.tasks], log.steps)
        self._evidence = {
            Path(INDEX),
            *(evidence_file(Path(), name, one.nonce) for name, one in self._index.files.items()),
        }
        inside = (Path(name) for name in names if not Path(name).anchor and ".." not in Path(name).parts)
        self.files = {name for name in (*inside, *self._evidence) if (folder / name).is_file()}
        """Its submissions are not among them: they stay until a row of the same name replaces them."""

    def _is_as_written(self, name: Path, new: Path) -> bool:
        if not (self._folder / name).is_file():
            return False
        if name in self._evidence:
            return True
        found = file_digest(self._folder / name)
        is_made_again = (new / name).is_file() and found == file_digest(new / name)
        return is_made_again or found == self._index.written.get(name.as_posix())

    def is_within(self, new: Path, leaving: Collection[Path]) -> bool:
        """Whether the new run has all its images and scores, and none of the files that make way is the user's work."""
        if not leaving:
            return True
        evidence = {file.checksum for file in read_index(new, FORMAT).files.values()}
        return (
            all(file.checksum in evidence for file in self._index.files.values())
            and all(self._is_as_written(name, new) for name in leaving)
            and _same_scores_among(self._folder / SCORES, new / SCORES)
        )
