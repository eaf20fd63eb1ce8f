"""The errors that cfreg tells apart, and how their messages are worded."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UsageError(Exception):
    """A mistake in the command, the settings or the user's files. The CLI exits with 2."""


class Skip(Exception):
    """Raised by a plugin that does not apply to this task.

    Its rows are skipped, with the message.
    """


class RunError(Exception):
    """The run cannot go on, through no mistake in the command: a full disk, say.

    The CLI exits with 1.
    """


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that `name` is unknown, with the nearest valid name or else all of them."""
    choices = sorted(known)
    if nearest := get_close_matches(name, choices, n=1):
        return f"unknown {what} {name!r}; did you mean {nearest[0]!r}?"
    return f"unknown {what} {name!r}; choose from: {', '.join(choices) or '(none)'}"


def one_line(error: BaseException) -> str:
    text = " ".join(str(error).split())[:400]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def first_problem(error: Any) -> str:
    """The place and the message of the first problem in a pydantic `ValidationError`."""
    first = error.errors()[0]
    place = ".".join(map(str, first["loc"]))
    return ": ".join(filter(None, [place, first["msg"].removeprefix("Value error, ")]))
