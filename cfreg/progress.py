"""Lets a step report its progress, and keeps a process going when nobody reads its messages.

A step may run on another machine than the command, so it reports through a small file.
"""

import io
import os
import sys
import time
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

progress_file: ContextVar[Path | None] = ContextVar("progress_file", default=None)
"""The file to which the running step reports, if it has one."""
_last_write: ContextVar[float] = ContextVar("last_write", default=0.0)


def report_progress(fraction: float) -> None:
    """Report what share of the running step is done. At most two reports a second are written."""
    path = progress_file.get()
    now = time.monotonic()
    if path and now - _last_write.get() > 0.5:
        _last_write.set(now)
        with suppress(OSError):
            path.write_text(f"{fraction:.3f}")


def read_progress(path: Path) -> float:
    """Read the share that a step last reported, or 0 if there is none to read."""
    try:
        return float(path.read_text())
    except (OSError, ValueError):  # not started, or caught mid-write
        return 0.0


class _PipeThatMayClose(io.FileIO):
    """A file that sends its output to the null device once its reader has left."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return len(data)


def outlive_reader_of_messages() -> None:
    """Keep going if the reader of stderr leaves, as in `cfreg bench 2>&1 | head -1`."""
    original = sys.__stderr__
    if original is not None and sys.stderr is original and not original.isatty():
        file = io.BufferedWriter(_PipeThatMayClose(original.fileno(), "w", closefd=False))
        sys.stderr = io.TextIOWrapper(
            file, original.encoding, "backslashreplace", line_buffering=True
        )
