"""Reads code without importing it, for the digests in cache keys and to find missing imports."""

import ast
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cache
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec
from pathlib import Path

from cfreg.files import digest, known_file_digest

_CORE = Path(__file__).parent.parent
_NOT_COMPUTING = {
    "__main__.py",
    "api.py",
    "cli",
    "commands",
    "engine",
    "privacy.py",
    "report",
    "results",
    "run",
    "settings.py",
    "stored",
    "suites",
    "terminal.py",
    "testing",
}
"""The parts of the core that no step runs.

All else is in every cache key, and so is any module that is added later.
"""
_IMPORT_STATEMENT = re.compile(r"^[ \t]*(?:from|import)\s(?:\([^)]*\)|\\\n|.)*", re.MULTILINE)


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if child.name == "__pycache__" or child.name.startswith("."):
                continue
            # A linked folder may lead in a circle, or to a whole data set.
            if not (child.is_symlink() and child.is_dir()):
                yield from _files(child)


def _digest(files: Iterable[Path], root: Path) -> str:
    return digest([(file.relative_to(root).as_posix(), known_file_digest(file)) for file in files])


def core_digest(*parts: str) -> str:
    """Digest these files and folders of the core; by default, all that a step can run."""
    computing = (
        path.name
        for path in _CORE.iterdir()
        if path.suffix == ".py" or (path / "__init__.py").is_file()
    )
    chosen = parts or sorted(set(computing) - _NOT_COMPUTING)
    return _digest((file for part in chosen for file in _files(_CORE / part)), _CORE)


def _package(module: str) -> Path | None:
    """Find the folder of the module's top-level package, or its file if it stands alone."""
    try:
        spec = find_spec(module.partition(".")[0])
    except ValueError:  # `__main__`, and modules made at run time
        return None
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)))
    return Path(spec.origin) if spec and spec.origin and spec.has_location else None


def _module_file(module: str, package: Path | None) -> Path | None:
    if package is None or package.is_file():
        return package
    path = package.joinpath(*module.split(".")[1:])
    candidates = (path / "__init__.py", path.with_suffix(".py"))
    return next(filter(Path.is_file, candidates), None)


def _is_missing(package: str) -> bool:
    return package not in sys.modules and find_spec(package) is None


@cache
def _maybe_imported(file: Path, content: bytes) -> set[str]:
    """Guess the packages that a file imports at its top level, or raise `SyntaxError`.

    Every command asks this of every plugin, so nothing is parsed, and Python's cached bytecode
    vouches for the syntax.
    """
    SourceFileLoader(file.stem, str(file)).get_code(file.stem)
    source = content.decode(errors="replace")
    suspects = re.findall(r"^from (\w+)", source, re.MULTILINE)
    for line in re.findall(r"^import (.*)", source, re.MULTILINE):
        suspects += re.findall(r"(?:^|, *)(\w+)", line)
    return set(suspects)


def missing_import(module: str) -> str | None:
    """Find the first package that `module` imports at its top level and that is not installed."""
    package = _package(module)
    file = _module_file(module, package)
    if file is None or file.suffix != ".py":
        return None if package else module
    if not any(map(_is_missing, _maybe_imported(file, file.read_bytes()))):
        return None

    for node in ast.parse(file.read_bytes()).body:
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        if isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        for name in (name.partition(".")[0] for name in names):
            if _is_missing(name):
                return name
    return None


@cache
def _imported_words(content: bytes) -> set[str]:
    statements = _IMPORT_STATEMENT.findall(content.decode(errors="replace"))
    return set(re.findall(r"\w+", " ".join(statements)))


def plugin_digest(module: str, siblings: Iterable[str]) -> str:
    """Digest every file in the module's package, except the `siblings` that it does not import.

    `siblings` are the modules of other plugins. What the plugin imports from outside its package is
    recorded as it runs, by `cfreg.sources`.
    """
    package = _package(module)
    if package is None:
        return "missing"

    top = module.partition(".")[0]
    others = {_module_file(name, package) for name in siblings if name.partition(".")[0] == top}
    others.discard(_module_file(module, package))

    files = list(_files(package))
    used = [file for file in files if file not in others or file.stem == "__init__"]
    for file in used:  # grows as imports are followed
        if others and file.suffix == ".py":
            words = _imported_words(file.read_bytes())
            used += [other for other in files if other.stem in words and other not in used]
    return _digest(sorted(used), package.parent)
