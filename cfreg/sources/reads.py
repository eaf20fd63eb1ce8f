"""The modules that a file names.

Python opens a module only for the first that asks. That a second plugin needs it too shows only in
that one's source.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from importlib import invalidate_caches
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

import psutil

from cfreg.sources import ABSENT, EXISTS, INSTALLED, PACKAGE, VARIABLE, is_own, state


@cache
def _absolute(file: str) -> str:
    return str(Path(file).absolute())


def file_of(module: object) -> str | None:
    # Getattr wakes a lazy module.
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    return _absolute(file) if isinstance(file, str) else None


@lru_cache(4096)
def _names(file: Path, changed_at: int) -> set[tuple[int, str]]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):  # reported when the file is run
        return set()
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import():
                names |= {(0, alias.name) for alias in node.names}
            case ast.ImportFrom():
                names |= {
                    (node.level, f"{node.module or ''}.{alias.name}".strip("."))
                    for alias in node.names
                }
            case ast.Call(func=ast.Name(id="__import__"), args=[ast.Constant(value=str(name)), *_]):
                names.add((0, name))
    return names


def named_modules(file: str) -> set[tuple[int, str]]:
    """The leading dots and the name of all that may be a module, imports inside functions
    included.
    """
    path = Path(file)
    return (
        _names(path, path.stat().st_ctime_ns) if path.suffix == ".py" and path.is_file() else set()
    )


def module_files(name: str, folders: list[str]) -> Iterator[tuple[str, str]]:
    """The name and file of `a`, `a.b` and so on.

    One that is not loaded is looked for in `folders`.
    """
    parts = name.split(".")
    for count, part in enumerate(parts, 1):
        prefix = ".".join(parts[:count])
        if prefix in sys.modules:
            file = file_of(sys.modules[prefix])
            folders = (
                list(getattr(sys.modules[prefix], "__dict__", {}).get("__path__", ()))
                if folders
                else []
            )
        elif spec := PathFinder.find_spec(part, folders):
            file, folders = spec.origin, list(spec.submodule_search_locations or ())
        else:
            return
        if file:
            yield prefix, file


def files_beside(file: str, dots: int, name: str) -> Iterator[str]:
    """The files of a relative import."""
    for place in Path(file).parents[dots - 1 : dots]:
        candidates = [place / "__init__.py"]
        for part in name.split("."):
            candidates += [place / f"{part}.py", place / part / "__init__.py"]
            place = place / part
        yield from (str(candidate) for candidate in candidates if candidate.is_file())


UNKNOWN = "unknown"
"""The state of a module that was imported while nothing watched. No entry that holds it is used
again.
"""


class ReadLog:
    def __init__(self) -> None:
        self.states: dict[str, str] = {}
        """Each source, as it was when this process first read it."""
        self.reads: dict[str, set[str]] = defaultdict(set)
        """The sources that each file's code has read."""
        self._plugin_packages: set[str] = set()
        """Their code is followed even where it is installed."""
        self._libraries: dict[str, object] = {}
        """The modules that need no second look. There are thousands."""

    def note(self, source: str, readers: Iterable[str] = ()) -> None:
        if source not in self.states:
            self.states[source] = state(source)
        for reader in readers:
            self.reads[reader].add(source)

    def note_import(self, module: str, readers: Iterable[str]) -> None:
        """A module whose name was worked out as the code ran."""
        for reader in readers:
            self.reads[reader].update(self._sources_of(module, []))

    def add_plugin(self, package: str) -> None:
        if package not in self._plugin_packages:
            self._plugin_packages.add(package)
            self._libraries.clear()

    def is_plugin(self, module: str) -> bool:
        return module.partition(".")[0] in self._plugin_packages

    def follows(self, module: str, file: str) -> bool:
        return module != "__main__" and (self.is_plugin(module) or is_own(file))

    def _loaded(self) -> dict[str, str]:
        """The file of each module that is followed."""
        followed = {}
        for name, module in sys.modules.copy().items():
            if self._libraries.get(name) is not module and (file := file_of(module)):
                if self.follows(name, file):
                    followed[name] = file
                else:
                    self._libraries[name] = module
        return followed

    def _sources_of(self, module: str, folders: list[str]) -> Iterator[str]:
        yield from (
            file for name, file in module_files(module, folders) if self.follows(name, file)
        )
        package = module.partition(".")[0]
        if package in sys.modules and package not in sys.stdlib_module_names and package != "cfreg":
            yield PACKAGE + package

    def _imported(self, file: str, look_ahead: bool) -> Iterator[str]:
        folders = [str(Path(file).parent), *sys.path] if look_ahead else []
        for dots, name in named_modules(file):
            if dots:
                yield from files_beside(file, dots, name)
            else:
                yield from self._sources_of(name, folders)

    def reached(self, roots: Iterable[str], look_ahead: bool = False) -> set[str]:
        """The sources on which some files depend; with `look_ahead`, also through modules that are
        not yet loaded.
        """
        found, waiting = set(), set(roots)
        while waiting:
            source = waiting.pop()
            found.add(source)
            waiting |= {*self.reads.get(source, ()), *self._imported(source, look_ahead)} - found
        return found

    def _unwatched(self) -> set[str]:
        """Loaded modules that may have been edited since, or have read a file unseen."""
        started, doubtful = psutil.Process().create_time(), set()
        for name, file in self._loaded().items():
            if self.states.get(file, UNKNOWN) == UNKNOWN and is_own(file) and Path(file).is_file():
                # A plugin's key covers all its package, and a compiled module cannot be imported
                # twice.
                can_stay = self.is_plugin(name) or not file.endswith(".py")
                if not can_stay or Path(file).stat().st_ctime > started:
                    doubtful.add(file)
        return doubtful

    def _forget(self, sources: set[str]) -> None:
        """Have the modules that depend on these sources imported afresh."""
        if not sources:
            return
        loaded = self._loaded()
        outdated = {
            name: file
            for name, file in loaded.items()
            if file in sources
            or ((file in self.states or self.is_plugin(name)) and self.reached([file]) & sources)
        }
        compiled = {file for file in outdated.values() if not file.endswith(".py")}
        for name, file in outdated.items():
            if file not in compiled:
                del sys.modules[name]
                package, _, attribute = name.rpartition(".")
                getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
        for source in {*sources, *outdated.values()} - compiled:
            self.states.pop(source, None)
            self.reads.pop(source, None)
        invalidate_caches()

    def forget_edited(self) -> None:
        self._forget({source for source, seen in self.states.items() if state(source) != seen})

    def forget_unwatched(self, roots: Iterable[str]) -> None:
        if unwatched := self._unwatched():
            self._forget(unwatched & self.reached(roots, look_ahead=True))

    def sources(self, roots: Iterable[str]) -> dict[str, str]:
        """All that some files depend on, in the state in which this process read it."""
        reached = self.reached(roots)
        found: dict[str, str] = {}
        unseen = {
            source
            for source in reached - self.states.keys()
            if Path(source).is_absolute() and is_own(source)
        }
        for file in unseen & self._unwatched() if unseen else ():
            self.states[file] = UNKNOWN
        for source in sorted(reached):
            if source.startswith(PACKAGE):
                found |= _whence(source)
            elif source in self.states or source in unseen:
                self.note(source)
                if not _was_temporary(source, self.states[source]):
                    found[source] = self.states[source]
        return found


def _was_temporary(source: str, seen: str) -> bool:
    is_file = not source.startswith(VARIABLE) and not source.endswith(".py")
    return seen != ABSENT and is_file and not Path(source.removesuffix(EXISTS)).exists()


def _whence(source: str) -> dict[str, str]:
    """Another copy of a package is other code, though no recorded file has changed."""
    place = state(source)
    libraries = [folder for folder in sys.path if not is_own(str(Path(folder).absolute()))]
    if place != INSTALLED and PathFinder.find_spec(source.removeprefix(PACKAGE), libraries):
        # It hides an installed one, perhaps only once a step has changed the path, which
        # `unchanged` cannot see.
        return {f"{VARIABLE}PYTHONPATH": state(f"{VARIABLE}PYTHONPATH")}
    return {source: place}
