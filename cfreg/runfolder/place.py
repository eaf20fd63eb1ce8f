"""Finds a run folder its place, and moves it in without losing anything that was there."""

import os
import shutil
import uuid
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from cfreg.errors import UsageError
from cfreg.files import EARLIER, UNFINISHED, move_all, remove_if_empty, require_writable, sole_writer
from cfreg.runfolder.earlier import EarlierRun
from cfreg.runlog import LOG, read_log

RUNS = Path("runs")
_EMPTIED = ("figures", "evidence", "errors")
"""The folders that go once they hold nothing."""


def _is_taken(out: Path) -> bool:
    """A fresh volume has `lost+found`, and a run that was killed may have left any of its files."""
    if not out.is_dir():
        return out.exists()
    names = {path.name for path in out.iterdir()} - {"lost+found"}
    return LOG in names or (bool(names) and not any(name.startswith(UNFINISHED) for name in names))


def check_place(out: Path | None) -> None:
    """Refuse, before any work, a place that cannot take a run."""
    out = out or RUNS / uuid.uuid4().hex
    try:
        if _is_taken(out):
            read_log(out)
    except UsageError as error:
        raise UsageError(f"--out {out} exists, and only an earlier run is ever replaced: {error}") from None
    except OSError as error:
        raise UsageError(f"cannot write the run folder {out}: {error.strerror}") from None
    require_writable(out)
    if any(Path.cwd().is_relative_to(out.resolve() / name) for name in _EMPTIED):
        raise UsageError(f"--out {out} would replace the folder that you are in; run the command from another")


def _unused(place: Path) -> Path:
    """Reserve `place`, or the first of `place-2`, `place-3` and so on that is free."""
    for number in count(1):
        candidate = place if number == 1 else place.with_name(f"{place.name}-{number}")
        try:
            candidate.mkdir(parents=True)
        except FileExistsError:
            continue
        return candidate
    raise AssertionError("unreachable")


def _now() -> str:
    return datetime.now().strftime("%Y%m%d-%H%M%S")


def choose_place(out: Path | None, failed: bool) -> Path:
    """A run that failed goes beside a good one, where there is such a place."""
    if out is None:
        return _unused(RUNS / _now())
    check_place(out)
    whole = out.resolve()
    has_room_beside = not os.path.ismount(whole) and os.access(whole.parent, os.W_OK)
    if failed and has_room_beside and (out / LOG).exists() and not read_log(out).failed:
        return _unused(whole.with_name(f"{whole.name}-failed"))
    return out


def remove_killed_runs() -> None:
    """Without --out each run has a new folder, so no later one would come upon what a killed one left."""
    for place in {draft.parent for draft in RUNS.glob(f"*/{UNFINISHED}*")}:
        with suppress(OSError):  # a run that is still at work holds the lock
            with sole_writer(place, timeout=0):
                pass
            if not Path.cwd().samefile(place):
                place.rmdir()


def move_in(new: Path, place: Path) -> Path | None:
    """Replace the files of an earlier run, and no others. If it held more than the new one, returns where it went."""
    arriving = {file.relative_to(new) for file in new.rglob("*") if file.is_file()}
    earlier = EarlierRun(place)
    leaving = {name for name in arriving | earlier.files if os.path.lexists(place / name)}
    is_needless = earlier.is_within(new, leaving)
    aside = _unused(place / EARLIER / _now()) if leaving else new
    # run.json leaves first and arrives last, so a mixture of two runs is never taken for one.
    moves = [(place / name, aside / name) for name in sorted(leaving, key=lambda name: name != Path(LOG))]
    moves += [(new / name, place / name) for name in sorted(arriving, key=lambda name: name == Path(LOG))]
    try:
        move_all(moves)
        if leaving and is_needless:
            shutil.move(aside, new / EARLIER)
    finally:
        folders = {folder for name in leaving | arriving for folder in name.parents[:-1]}
        remove_if_empty(top / folder for top in (place, aside) for folder in folders)
        remove_if_empty([aside, place / EARLIER] if leaving else [])
    return None if is_needless else aside
