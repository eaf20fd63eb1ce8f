"""What a step ran and read outside cfreg and the installed libraries, so that an edit to any of it
is noticed.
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
ABSENT, INSTALLED = "absent", "installed"


@cache
def _library_folders() -> tuple[str, ...]:
    """Besides every `site-packages`.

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
    """Whether an absolute path is the user's, and no part of Python, cfreg, the system or an
    installed library.
    """
    # The folder settles it for nearly all of the thousands of modules.
    return _is_own_folder(path.rpartition(os.sep)[0]) and _is_own_folder(path)


def _place_of(package: str) -> str:
    spec = find_spec(package)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or ()), None))
    if not place:
        return ABSENT
    return os.path.realpath(place) if is_own(place) else INSTALLED


def state(source: str) -> str:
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
def _asked_by(command: str) -> dict[str, str]:
    return {}


def unchanged(sources: Mapping[str, str], command: str | None = None) -> bool:
    """Whether each source is in the state that was recorded.

    One `command` looks at a source once.
    """
    states = _asked_by(command) if command else {}
    for source, recorded in sources.items():
        now = states[source] = states.get(source) or state(source)
        # The step itself puts it on the path.
        is_out_of_sight = source.startswith(PACKAGE) and now == ABSENT
        if now != recorded and not is_out_of_sight:
            return False
    return True
