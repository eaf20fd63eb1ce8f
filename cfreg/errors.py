"""The errors that cfreg tells apart, and how their messages are worded."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UsageError(Exception):
    """A mistake in the command, the settings or the user's files.

    The command line prints its message in one line, and exits with 2. A plugin's command may raise
    it for the same effect.

    Example:
        >>> try:
        ...     cfreg.bench(explainers="revize")
        ... except cfreg.UsageError as error:
        ...     print(error)
        unknown explainer 'revize'; did you mean 'revise'?
    """


class Skip(Exception):
    """What a plugin raises to say that it does not apply to this task.

    Its rows are then skipped, with the message as their reason, and the run does not fail.

    Example:
        >>> if self.task.shape[0] != 3:
        ...     raise cfreg.Skip("it needs colour images")
    """


class RunError(Exception):
    """The run cannot go on, through no mistake in the command: a full disk, say.

    The command line exits with 1.
    """


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest valid name or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(name, choices, n=1):
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {what} {name!r}; choose from: {', '.join(choices) or '(none)'}"


def one_line(error: BaseException) -> str:
    """Word an exception as its type and the start of its message, on one line."""
    text = " ".join(str(error).split())[:400]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def first_problem(error: Any) -> str:
    """Word the first problem in a pydantic `ValidationError` as its place and its message."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return ": ".join(filter(None, [place, first["msg"].removeprefix("Value error, ")]))
