"""Watches what the user's code reads while a step runs.

Python's audit events tell of each file that is opened. It counts for the user's code that asked, as
the stack shows.
"""

import functools
import os
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib.util import resolve_name, source_from_cache
from pathlib import Path
from types import FrameType
from typing import Any

import safetensors.numpy
import safetensors.torch
import torch

from cfreg.sources import EXISTS, PACKAGE, VARIABLE, is_own
from cfreg.sources.reads import ReadLog, module_files

_EVENTS = {
    "open",
    "import",
    "os.listdir",
    "os.scandir",
    "os.putenv",
    "subprocess.Popen",
    "cfreg.getenv",
    "cfreg.import",
    "cfreg.stat",
}
_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
_GO_BETWEENS = {"os", "genericpath", "posixpath", "glob", "pathlib", "collections"}
"""The parts of Python through which code lists a folder, tests for a file or reads a variable."""


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if _module(frame) != __name__:
            yield frame
        frame = frame.f_back


def _announcing(function: Callable[..., Any], announce: Callable[..., None]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def announcing(*arguments: Any, **named: Any) -> Any:
        announce(*arguments, **named)
        return function(*arguments, **named)

    return announcing


def _reads(*arguments: object, filename: object = None, f: object = None, **_: object) -> None:
    sys.audit("open", arguments[0] if arguments else filename or f, "r", os.O_RDONLY)


def _saves(obj: object = None, f: object = None, *_: object, **__: object) -> None:
    sys.audit("open", f, "w", os.O_WRONLY)


def _tests(path: object = None, *_: object, **__: object) -> None:
    sys.audit("cfreg.stat", path)


def _imports(name: str, package: str | None = None, level: int = 0) -> None:
    sys.audit("cfreg.import", resolve_name("." * level + name, package))


_SILENT: list[tuple[Any, str, Callable[..., None]]] = [
    (safetensors, "safe_open", _reads),
    (safetensors.numpy, "safe_open", _reads),
    (safetensors.torch, "safe_open", _reads),
    (torch.jit, "load", _reads),
    (torch, "save", _saves),
    *((os, name, _tests) for name in ("stat", "lstat", "access")),
    (sys.modules["importlib._bootstrap"], "_gcd_import", _imports),  # what `import_module` calls
    (type(os.environ), "__getitem__", lambda _, name: sys.audit("cfreg.getenv", name)),
]
"""Functions that have no audit event, and what gives each one while a step runs."""


class Recorder:
    def __init__(self) -> None:
        self._reads = ReadLog()
        self._written: set[str] = set()
        self._roots: set[str] | None = None  # None between steps
        self._checked: set[str] = set()  # the roots that this command has met
        self._command: object = None
        self._folder = Path()
        self._thread = threading.local()
        self._is_hooked = False

    @contextmanager
    def watching(self, command: str | None = None) -> Iterator[None]:
        """The steps of one `command` run one version of each module.

        The next command gets what has been edited.
        """
        if self._roots is not None:
            yield
            return
        if not self._is_hooked:
            sys.addaudithook(self._hook)
            self._is_hooked = True
        if command is None or command != self._command:
            self._command, self._checked, self._written = command, set(), set()
            self._reads.forget_edited()
        with ExitStack() as undo:
            for owner, name, announce in _SILENT:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, _announcing(getattr(owner, name), announce))
            undo.callback(setattr, self, "_roots", None)
            self._roots, self._folder = set(), Path.cwd()
            yield

    def runs_file(self, file: Path) -> None:
        """The step may run this file, afresh."""
        self._add_roots({str(file)})
        self._reads.note(str(file))

    def runs_module(self, name: str, is_plugin: bool = False) -> None:
        """The step may import this module, or use it as an earlier step did."""
        package = name.partition(".")[0]
        if is_plugin:
            self._reads.add_plugin(package)
        files = {
            file
            for module, file in module_files(name, sys.path)
            if self._reads.follows(module, file)
        }
        self._add_roots({PACKAGE + package, *files})

    def _add_roots(self, roots: set[str]) -> None:
        assert self._roots is not None
        self._roots |= roots
        if new := roots - self._checked:
            self._checked |= new
            with self._paused():
                self._reads.forget_unwatched(new)

    def sources(self) -> dict[str, str]:
        with self._paused():
            return self._reads.sources(self._roots or ())

    @contextmanager
    def _paused(self) -> Iterator[None]:
        self._thread.is_paused = True
        try:
            yield
        finally:
            self._thread.is_paused = False

    def _hook(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or self._roots is None or getattr(self._thread, "is_paused", False):
            return
        with self._paused():
            stack = list(_stack(sys._getframe()))
            if event == "open":
                self._opened(arguments[0], stack, is_written=bool(arguments[2] & _WRITING))
            elif event == "import":  # it names a file only for a compiled module
                self._opened(arguments[1], stack)
            elif event == "cfreg.import":
                self._reads.note_import(arguments[0], self._readers(stack))
            elif event == "subprocess.Popen":
                for word in arguments[1] or ():
                    if str(word).endswith((".py", ".sh")):
                        self._opened(word, stack)
            elif event == "os.putenv":
                self._written.add(VARIABLE + os.fsdecode(arguments[0]))
            elif event == "cfreg.getenv":
                self._looked_up(arguments[0], stack)
            elif self._own_caller(stack):
                self._opened(
                    arguments[0] or os.curdir, stack, ending=EXISTS if event == "cfreg.stat" else ""
                )

    def _own_file(self, frame: FrameType) -> str | None:
        file = frame.f_globals.get("__file__")
        file = str(self._folder / file) if isinstance(file, str) else None
        return file if file and self._reads.follows(_module(frame), file) else None

    def _own_caller(self, stack: list[FrameType]) -> str | None:
        """The user's file that asks directly.

        Libraries list folders and read variables for their own ends.
        """
        callers = [frame for frame in stack if _module(frame).partition(".")[0] not in _GO_BETWEENS]
        return self._own_file(callers[0]) if callers else None

    def _looked_up(self, name: str, stack: list[FrameType]) -> None:
        source, caller = f"{VARIABLE}{name}", self._own_caller(stack)
        # cfreg sets those.
        if not caller or source in self._written or source.endswith("_NUM_THREADS"):
            return
        # A copy of the whole environment reads variables that the code never names, and that change
        # with each login.
        with suppress(OSError):
            if not re.search(
                f"['\"]{re.escape(str(name))}['\"]", Path(caller).read_text(errors="replace")
            ):
                return
        self._reads.note(source, self._readers(stack))

    def _readers(self, stack: list[FrameType]) -> list[str]:
        """The user's files on the stack.

        What cfreg reads for them is in the key, and a library's import is its own.
        """
        readers = []
        for frame in stack:
            if file := self._own_file(frame):
                readers.append(file)
            elif (
                _module(frame).partition(".")[0] in ("cfreg", "linecache")
                or frame.f_code.co_name == "<module>"
            ):
                break
        return readers

    def _opened(
        self, given: object, stack: list[FrameType], is_written: bool = False, ending: str = ""
    ) -> None:
        if not isinstance(given, str | bytes | os.PathLike):  # it is open already
            return
        path = Path(os.fsdecode(given))
        file = str(path.absolute())
        if not is_own(file) or file in self._written:
            return
        if is_written:  # such as a checkpoint, which is no source when the training reads it back
            self._written.add(file)
        elif stack and _module(stack[0]).endswith(("_bootstrap", "_bootstrap_external")):
            self._imported(file, stack)
        elif readers := self._readers(stack):
            counts_from_here = not path.is_absolute() and Path.cwd() == self._folder
            self._reads.note((f"./{path}" if counts_from_here else file) + ending, readers)

    def _imported(self, file: str, stack: list[FrameType]) -> None:
        source = file
        with suppress(ValueError):  # unless it is bytecode
            source = source_from_cache(file)
        self._reads.note(source, self._readers(stack))
        if source != file and Path(source).stat().st_ctime_ns >= Path(file).stat().st_mtime_ns:
            # Python trusts bytecode after an edit that kept the size and the second. On this error
            # it reads the source.
            raise FileNotFoundError(file)


recorder = Recorder()
"""One for the process, as modules and audit hooks are."""
