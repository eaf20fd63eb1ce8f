"""How a step tells the run, which may be on another machine, how far it is: through a small
file.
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
_last_write: ContextVar[float] = ContextVar("last_write", default=0.0)


def report_progress(fraction: float) -> None:
    path, now = progress_file.get(), time.monotonic()
    if path and now - _last_write.get() > 0.5:
        _last_write.set(now)
        with suppress(OSError):
            path.write_text(f"{fraction:.3f}")


def read_progress(path: Path) -> float:
    try:
        return float(path.read_text())
    except (OSError, ValueError):  # not started, or caught mid-write
        return 0.0


class _Forgiving(io.FileIO):
    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())
            return len(data)


def outlive_reader_of_messages() -> None:
    original = sys.__stderr__
    if original is not None and sys.stderr is original and not original.isatty():
        file = io.BufferedWriter(_Forgiving(original.fileno(), "w", closefd=False))
        sys.stderr = io.TextIOWrapper(
            file, original.encoding, "backslashreplace", line_buffering=True
        )
