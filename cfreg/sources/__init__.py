"""Tracks what a step ran and read outside cfreg and the libraries, so that an edit is noticed.

Each such thing is a *source*, which has nothing to do with a task's source classes. Text names it:

    PATH          a file or folder
    PATH exists   one that was only tested for
    $NAME         a variable of the environment
    import NAME   the place from which a package comes

This file tells a source's present *state*, which is text that changes when the source does.
`recording.py` watches a step as it runs, and `reads.py` keeps what was seen.
"""

import os
import re
import sysconfig
from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path

from cfreg.files import digest, known_file_digest

VARIABLE, PACKAGE, EXISTS = "$", "import ", " exists"
"""The marks in the name of a source that is not a plain path."""
ABSENT, INSTALLED = "absent", "installed"
"""The states of a source that is missing, and of a package among the installed libraries."""


@cache
def _library_folders() -> tuple[str, ...]:
    """Return the folders, besides every `site-packages`, that hold nothing of the user's.

    Torch and numpy may be built from source, or installed with `pip --target`.
    """
    specs = filter(None, map(find_spec, ("torch", "numpy")))
    folders = [Path(spec.origin).parent.parent for spec in specs if spec.origin]
    folders += [Path(sysconfig.get_path("stdlib")), Path(__file__).parent.parent]
    return (*(f"{folder.resolve()}{os.sep}" for folder in folders), "/proc/", "/sys/", "/dev/")


@cache
def _is_own_folder(folder: str) -> bool:
    real = os.path.realpath(folder) + os.sep
    return not (
        re.search(r"[/\\](site|dist)-packages[/\\]", real) or real.startswith(_library_folders())
    )


@cache
def is_own(path: str) -> bool:
    """Tell whether an absolute path is the user's.

    It is not if it belongs to Python, cfreg, the system or an installed library.
    """
    # The folder settles it for nearly all of the thousands of modules.
    return _is_own_folder(path.rpartition(os.sep)[0]) and _is_own_folder(path)


def _place_of(package: str) -> str:
    """Return the real path of a package of the user's, or else `INSTALLED` or `ABSENT`."""
    spec = find_spec(package)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if not place:
        return ABSENT
    return os.path.realpath(place) if is_own(place) else INSTALLED


def state(source: str) -> str:
    """Return a source's present state, such as the digest of a file or of a folder's listing."""
    try:
        if source.startswith(VARIABLE):
            return digest(os.environ.get(source.removeprefix(VARIABLE)))
        if source.startswith(PACKAGE):
            return _place_of(source.removeprefix(PACKAGE))
        if source.endswith(EXISTS):
            return "present" if Path(source.removesuffix(EXISTS)).exists() else ABSENT
        path = Path(source)
        if path.is_dir():
            return digest(
                sorted(child.name for child in path.iterdir() if child.name != "__pycache__")
            )
        return known_file_digest(path) if path.is_file() else ABSENT
    except (OSError, ValueError):
        return ABSENT


@lru_cache(1)
def _states_seen_by(command: str) -> dict[str, str]:
    """Return the dict in which the latest command keeps the states that it has looked up."""
    return {}


def unchanged(sources: Mapping[str, str], command: str | None = None) -> bool:
    """Tell whether each source is in the state that was recorded for it.

    Calls that name the same `command` look at each source only once.
    """
    states = _states_seen_by(command) if command else {}
    for source, recorded in sources.items():
        now = states[source] = states.get(source) or state(source)
        # A package that cannot be found from here is one that the step itself puts on the path.
        is_out_of_sight = source.startswith(PACKAGE) and now == ABSENT
        if now != recorded and not is_out_of_sight:
            return False
    return True
