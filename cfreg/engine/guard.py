"""Ends a worker and all that it started, even when the run is killed.

Each worker has this file running beside it as a process: a thread could not run while C code holds
the GIL.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress

import psutil


def kill_family(worker: psutil.Process) -> None:
    """Kill a worker and every process that it started.

    Its process group holds the orphans, and its tree holds those that have left the group.
    """
    family = [worker]
    with suppress(psutil.Error):
        family += worker.children(recursive=True)
    for member in family:
        with suppress(psutil.Error):
            member.kill()
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)


class Guard:
    """A process that kills the worker `pid` as soon as the run's own process ends."""

    def __init__(self, pid: int) -> None:
        self._worker = psutil.Process(pid)
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, str(pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # a signal to the run's group must spare it
        )

    def end_worker(self) -> None:
        """Kill the worker with all that it started, and then the guard."""
        kill_family(self._worker)
        self._process.kill()
        self._process.communicate()


if __name__ == "__main__":
    guarded = psutil.Process(int(sys.argv[1]))
    sys.stdin.read()  # ends when the run's process does
    kill_family(guarded)
