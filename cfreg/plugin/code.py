"""Digests of the core's code and of a plugin's package, read without importing them."""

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
    *(
        "__main__.py",
        "api.py",
        "cli",
        "commands",
        "engine",
        "privacy.py",
        "report",
        "results",
        "run",
    ),
    *("settings.py", "stored", "suites", "terminal.py", "testing"),
}
"""What no step runs. All else is in every key, and so is any module that is added later."""
_IMPORT_STATEMENT = re.compile(r"^[ \t]*(?:from|import)\s(?:\([^)]*\)|\\\n|.)*", re.MULTILINE)


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for child in sorted(path.iterdir()):
            if (
                child.name != "__pycache__"
                and not child.name.startswith(".")
                and not _is_linked_folder(child)
            ):
                yield from _files(child)


def _is_linked_folder(path: Path) -> bool:
    return path.is_symlink() and path.is_dir()  # it may lead in a circle, or to a whole data set


def _digest(files: Iterable[Path], root: Path) -> str:
    return digest([(file.relative_to(root).as_posix(), known_file_digest(file)) for file in files])


def core_digest(*parts: str) -> str:
    """A digest of some files and folders of the core; by default, of all that computes."""
    computing = (
        path.name
        for path in _CORE.iterdir()
        if path.suffix == ".py" or (path / "__init__.py").is_file()
    )
    chosen = parts or sorted(set(computing) - _NOT_COMPUTING)
    return _digest((file for part in chosen for file in _files(_CORE / part)), _CORE)


def _package(module: str) -> Path | None:
    """The folder of the module's top-level package, or the module's file if it stands alone."""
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
    return next(
        (file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()), None
    )


def _is_missing(package: str) -> bool:
    return package not in sys.modules and find_spec(package) is None


@cache
def _maybe_imported(file: Path, content: bytes) -> set[str]:
    """Every command asks this of every plugin, so Python's bytecode checks the syntax, and nothing
    is parsed.
    """
    SourceFileLoader(file.stem, str(file)).get_code(file.stem)
    source = content.decode(errors="replace")
    suspects = re.findall(r"^from (\w+)", source, re.MULTILINE)
    for line in re.findall(r"^import (.*)", source, re.MULTILINE):
        suspects += re.findall(r"(?:^|, *)(\w+)", line)
    return set(suspects)


def missing_import(module: str) -> str | None:
    """The first package that `module` imports at its top level and that is not installed."""
    package = _package(module)
    file = _module_file(module, package)
    if file is None or file.suffix != ".py":
        return None if package else module
    suspects = _maybe_imported(file, file.read_bytes())
    if not any(map(_is_missing, suspects)):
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
    """A digest of every file in the module's package, except other plugins' modules that it does
    not use.

    What the plugin imports from elsewhere is recorded as it runs, by `cfreg.sources`.
    """
    package, top = _package(module), module.partition(".")[0]
    if package is None:
        return "missing"
    others = {_module_file(name, package) for name in siblings if name.partition(".")[0] == top}
    others.discard(_module_file(module, package))
    files = list(_files(package))
    used = [file for file in files if file not in others or file.stem == "__init__"]
    for file in used:  # grows as imports are followed
        if others and file.suffix == ".py":
            words = _imported_words(file.read_bytes())
            used += [other for other in files if other.stem in words and other not in used]
    return _digest(sorted(used), package.parent)
