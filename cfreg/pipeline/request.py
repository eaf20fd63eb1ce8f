"""What the user asked for, checked as far as that needs no worker."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cfreg.classifier.hub_files import is_hub_name
from cfreg.data import open_data
from cfreg.data.dataset import DataSet
from cfreg.data.table import read_text
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.hashing import digest, file_digest
from cfreg.pipeline.hub import with_hub_model
from cfreg.planning.selection import Chosen, choose
from cfreg.planning.trials import UserCode
from cfreg.plugin.registry import Offer, Registry
from cfreg.settings.config import Config
from cfreg.settings.goals import Goal, resolve_goals
from cfreg.settings.run import RunSettings
from cfreg.suite.frozen import Suite, open_suite
from cfreg.suite.protocol import on_suite


@dataclass(frozen=True)
class Request:
    config: Config
    registry: Registry
    plugins: Mapping[str, Chosen]
    user_code: UserCode
    data: DataSet
    goals: Sequence[Goal]
    scheduler: Any
    """The address or file of a Dask scheduler, a Dask client, or None."""
    quiet: bool
    suite: Suite | None = None

    def require_one_task(self, what: str) -> None:
        if len(self.goals) > 1 or self.config.run.repeats > 1:
            raise UsageError(
                f"{what} is for one repeat of one task; name one --target, and add --tasks binary or --tasks multiclass"
            )


def user_code_digest(function: Any, option: str) -> str:
    """A digest of the file that holds a user's function; empty if there is none to read.

    What the file imports and reads is recorded as it runs. A copy of it in another folder has other neighbours.
    """
    if not isinstance(function, str) or (is_hub_name(function) and option == "--classifier"):
        return ""
    place, _, name = function.rpartition(":")
    if not place or not name.isidentifier():
        raise UsageError(f"{option} {function!r} must name a function, as FILE.py:name or module:name")
    if not place.endswith(".py"):
        return ""
    file = Path(place)
    if not file.is_file():
        raise UsageError(f"{option}: there is no file {place}")
    return digest(name, file_digest(file), str(file.absolute()), str(Path.cwd()))


def _output_names(classes: tuple[str, ...]) -> tuple[str, ...]:
    """`--classes` may name a list in place of giving one."""
    if classes == ("imagenet",):
        from torchvision.models import ResNet18_Weights

        return tuple(ResNet18_Weights.DEFAULT.meta["categories"])
    if len(classes) == 1 and classes[0].endswith(".txt"):
        lines = [line.strip() for line in read_text(user_path(classes[0])).splitlines()]
        # ImageNet's lists begin a line with the name of the class's folder, as in `n01440764 tench`.
        return tuple(re.sub(r"^(n\d{8})\s+(.*)", r"\2, \1", line) for line in lines if line)
    return classes


FindTask = Callable[[RunSettings, Registry], tuple[DataSet, Sequence[Goal]]]


def _data_and_goals(settings: RunSettings, registry: Registry) -> tuple[DataSet, Sequence[Goal]]:
    data = open_data(settings, registry)
    return data, resolve_goals(settings, data)


def check_request(
    config: Config,
    *,
    live: Mapping[str, Any] = {},
    unpackaged: Sequence[Offer] = (),
    quiet: bool = False,
    find_task: FindTask = _data_and_goals,
) -> Request:
    """`live` holds the objects that were given in place of names. `find_task` is for a request without data."""
    registry = Registry()
    suite = open_suite(config.run.suite, registry) if config.run.suite else None
    config = on_suite(config, suite, registry) if suite else config
    settings = config.run
    plugins = choose(config, registry, unpackaged)
    given = {name: live.get(name, getattr(settings, name)) for name in ("classifier", "train")}
    user_code = UserCode(given, {name: user_code_digest(function, f"--{name}") for name, function in given.items()})
    if settings.weights and not Path(settings.weights).is_file():
        raise UsageError(f"--weights: there is no file {settings.weights}")
    if settings.outputs == "multilabel" and settings.label is None:
        raise UsageError("--outputs multilabel explains one output at a time; name it with --label")
    names = _output_names(settings.classes)
    if is_hub_name(given["classifier"]):
        settings, user_code, own_names = with_hub_model(settings, user_code)
        config, names = replace(config, run=settings), names or own_names
    data, goals = find_task(settings.model_copy(update={"classes": names}), registry)
    scheduler = live.get("scheduler", settings.scheduler)
    return Request(config, registry, plugins, user_code, data, goals, scheduler, quiet, suite)
