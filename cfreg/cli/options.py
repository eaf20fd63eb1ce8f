"""Options that several commands share. Their help comes from the settings that they set."""

import tomllib
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from typing import Any, TypeVar

import click

from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.settings import Config, RunSettings, resolve_config

F = TypeVar("F", bound=Callable[..., Any])

TASK = {
    "preset": "NAME",
    "data": "NAME|PATH",
    "tasks": "TASKS",
    "source": "CLASSES",
    "target": "CLASSES",
    "seed": "N",
    "classes": "CLASSES",
    "label": "NAME",
    "file_column": "HEADING",
    "label_column": "HEADING",
    "split_column": "HEADING",
    "size": "SIZE",
    "crop": "center|none",
    "channels": "1|3",
    "layout": "nchw|nhwc",
    "pixel_range": "LOW,HIGH",
    "background": "black|white",
    "classifier": "FILE.py:NAME|hub:NAME",
    "weights": "FILE",
    "weights_key": "KEY",
    "outputs": "KIND",
    "normalize": "MEAN/STD",
    "channel_order": "rgb|bgr",
    "min_accuracy": "SHARE",
    "include_private": "",
    "device": "DEVICE",
    "workers": "N",
    "threads": "N",
    "timeout": "SECONDS",
    "scheduler": "ADDRESS",
}
SUITE = {"suite": "NAME", "tier": "full|small"}
_LISTS = ("explainers", "perturbations", "metrics", "cues", "tasks", "source")


empty_folder_option = click.option(
    "--out", "folder", required=True, type=user_path, metavar="DIR", help="A new or empty folder."
)


def setting_options(helps: Mapping[str, str] = {}, /, **metavars: str) -> Callable[[F], F]:
    """An option for each named setting and each of a task's, and `--config` and `--set`."""
    options = [
        click.option(
            f"--{name.replace('_', '-')}",
            metavar=metavar,
            is_flag=RunSettings.model_fields[name].annotation is bool,
            default=None,
            multiple=name in (*_LISTS, "sweep"),
            help=(helps.get(name) or RunSettings.model_fields[name].description or "").replace(
                "`", ""
            ),
        )
        for name, metavar in (metavars | TASK | metavars).items()
    ]
    options += [
        click.option(
            "--config", type=user_path, metavar="FILE.toml", help="Read settings from a file."
        ),
        click.option(
            "--set",
            "assignments",
            multiple=True,
            metavar="KEY=VALUE",
            help="Any setting, as in revise.steps=300.",
        ),
    ]

    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def pair(text: str, option: str, form: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"{option} takes {form}, not {text!r}")
    return key.strip(), value.strip()


def _value(text: str) -> Any:
    """Text, which the setting's own type converts; only a list in brackets is parsed here."""
    try:
        return tomllib.loads(f"value = {text}")["value"] if text.startswith("[") else text
    except tomllib.TOMLDecodeError:
        return text.strip("[]")


def assignments_of(texts: Iterable[str]) -> dict[str, Any]:
    return {
        key: _value(value) for key, value in (pair(text, "--set", "KEY=VALUE") for text in texts)
    }


def _given(options: Mapping[str, Any]) -> dict[str, Any]:
    given = assignments_of(options["assignments"])
    for name, value in options.items():
        if name in RunSettings.model_fields and value not in (None, ()):
            given[name] = ",".join(value) if name in _LISTS else value
    return given


def configure(options: Mapping[str, Any], **fixed: Any) -> Config:
    return resolve_config(options["config"], _given(options), fixed)


def task_options(*more: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a plugin's click command the options that describe a task, and one for each setting in
    `more`.

    The command gets those that the user gave as the dict `settings`, for `cfreg.bench(**settings)`
    and the like.
    """

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(command)
        def with_settings(*arguments: Any, **options: Any) -> Any:
            ours = {name: options.pop(name) for name in {*more, *TASK, "config", "assignments"}}
            file = {"config": ours["config"]} if ours["config"] else {}
            return command(*arguments, settings=file | _given(ours), **options)

        return setting_options(**{name: name.upper() for name in more})(with_settings)

    return decorate
