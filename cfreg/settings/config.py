"""The settings of a run: the preset's, then a TOML file's, then the caller's."""

import tomllib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cfreg.classifier.hub_files import PREFIX, is_hub_name
from cfreg.data.named import is_named
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.plugin.settings import Trait, split_list, validate
from cfreg.settings.presets import preset_settings
from cfreg.settings.run import CnnSettings, RunSettings, settings_with

_PATHS = {"data", "classifier", "train", "scheduler", *settings_with(Trait.PATH)}
"""The settings that may name a file."""


@dataclass(frozen=True)
class Config:
    run: RunSettings
    cnn: CnnSettings
    plugins: Mapping[str, Mapping[str, Any]]
    """Each plugin's settings as they were given; its own models validate them."""
    folders: Mapping[str, Mapping[str, str]]
    """For those that came from a file, the folder from which a path counts."""
    asked: tuple[str, ...] = ()
    """The keys that the user set, in a file or directly."""


def _flat(values: Mapping[str, Any]) -> dict[str, Any]:
    """Tables become dotted keys, and one spelling is kept for each key."""
    flat = {}
    for key, value in values.items():
        owner, dot, name = key.strip().lower().rpartition(".")
        if isinstance(value, Mapping) and key.strip().lower() == "sweep":
            flat["sweep"] = _flat(value)
        elif isinstance(value, Mapping) and not dot and name not in ("imports", "import"):
            flat.update(_flat({f"{name}.{inner}": item for inner, item in value.items()}))
        else:
            flat["imports" if key == "import" else owner + dot + name.replace("-", "_")] = value
    return flat


def _is_path(key: str, value: str) -> bool:
    if key == "data":
        return not is_named(value)
    if key == "scheduler":
        return value.endswith(".json")
    return key in settings_with(Trait.PATH) or ".py:" in value


def _path_text(path: Path) -> str:
    """A Path forgets its `./`, without which a folder called `mnist` would pass for the data set."""
    return f"./{path}" if is_named(str(path)) else str(path)


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = _flat(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text, as TOML must be; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        hint = "use plain spaces and straight quotes, and single quotes for a path with backslashes"
        raise UsageError(f"{path} is not valid TOML: {error}; {hint}") from None

    def beside_file(value: Any) -> Any:
        return _path_text(path.parent / user_path(value)) if isinstance(value, str) else value

    for key in values.keys() & _PATHS:
        if _is_path(key, str(values[key])):
            values[key] = beside_file(values[key])
    if str(values.get("classes")).endswith(".txt"):
        values["classes"] = [beside_file(values["classes"])]
    classifier = values.get("classifier")
    if is_hub_name(classifier) and Path(folder := beside_file(str(classifier).removeprefix(PREFIX))).is_dir():
        values["classifier"] = PREFIX + folder
    if isinstance(values.get("imports"), Mapping):
        values["imports"] = {name: beside_file(file) for name, file in values["imports"].items()}
    return values


def _named_rows(explainers: Any) -> set[str]:
    return {str(text).partition("=")[0].strip().lower() for text in split_list(explainers) if "=" in str(text)}


def resolve(file: Path | None, given: Mapping[str, Any], fixed: Mapping[str, Any] = {}) -> Config:
    """`fixed` is what a command needs, whatever the user set."""
    from_file, given = _read_file(file) if file else {}, _flat(given)
    preset = str(given.get("preset", from_file.get("preset", "quick"))).lower()
    sections: dict[str, dict[str, Any]] = defaultdict(dict)
    folders: dict[str, dict[str, str]] = defaultdict(dict)
    for key, value in {**_flat(preset_settings(preset)), **from_file, **given, **fixed}.items():
        owner, _, name = key.rpartition(".")
        value = _path_text(value) if isinstance(value, Path) else value
        if key in _PATHS and isinstance(value, str) and value.startswith("~"):
            value = str(user_path(value))
        sections[owner][name] = value
        if file and key in from_file and key not in given:
            folders[owner][name] = str(file.parent)
    run = validate(RunSettings, sections.pop("", {}))
    for row in _named_rows(from_file.get("explainers", ())) - _named_rows(run.explainers):
        sections.pop(row, None)  # the caller chose other rows than the file's
    cnn = validate(CnnSettings, sections.pop("cnn", {}), "cnn.")
    asked = tuple(key for key in from_file | given if key not in fixed)
    return Config(run, cnn, dict(sections), dict(folders), asked)
