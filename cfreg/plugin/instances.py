"""From a spec to a plugin object with its settings."""

import re
from collections.abc import Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from torch import Tensor

from cfreg.errors import UsageError, unknown
from cfreg.files import user_path
from cfreg.plugin.contracts import Cue, Explainer, Metric, Perturbation, Plugin, Prior
from cfreg.plugin.given import Given
from cfreg.plugin.secrets import secrets_in, without_masks
from cfreg.plugin.settings import STAGES, Settings, split_list, validate
from cfreg.plugin.specs import Spec

_BASES = {"explainer": Explainer, "perturbation": Perturbation, "metric": Metric, "prior": Prior, "cue": Cue}


def plugin_class(spec: Spec) -> type[Plugin]:
    found = spec.implementation if isinstance(spec.implementation, type) else resolve_name(spec.implementation)
    base = _BASES[spec.kind]
    if not (isinstance(found, type) and issubclass(found, base)):
        raise TypeError(f"the implementation of {spec.name!r} must be a subclass of cfreg.{base.__name__}")
    if base is Prior and found.fit is not Plugin.fit:
        raise TypeError(f"the prior {spec.name!r} is shared by all tasks, so it trains in pretrain(), not fit()")
    if base is Cue and (found.pretrain, found.fit) != (Plugin.pretrain, Plugin.fit):
        raise TypeError(f"the cue {spec.name!r} is planted before anything trains, so it has no pretrain() or fit()")
    return found


def settings_models(plugin: type[Plugin]) -> dict[str, type[Settings]]:
    hints = get_type_hints(plugin)
    models = {stage: hints[stage] for stage in STAGES}
    for stage, model in models.items():
        if not (isinstance(model, type) and issubclass(model, Settings)):
            raise TypeError(f"{plugin.__name__}.{stage} must be annotated with a subclass of cfreg.Settings")
    names = [name for model in models.values() for name in model.model_fields]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise TypeError(f"{plugin.__name__} has the setting {twice!r} in two of its models; rename one")
    return models


def _as_paths(value: Any, annotation: str, folder: Path) -> Path | list[Path] | None:
    if re.search(r"(tuple|list|set|sequence)\[", annotation, re.IGNORECASE):
        return [folder / user_path(text) for text in split_list(value)]
    return folder / user_path(value) if value else None


def _handed_over(given: Given) -> dict[str, Any]:
    """The settings that this plugin's user gives it. They hold a secret, so only the user's own code can tell them."""
    if given.handed_by is None:
        return {}
    user, role = given.handed_by
    _, settings = uses_of(instantiate(plugin_class(user.spec), **resolve_settings(user)))[role]
    return settings


def resolve_settings(given: Given) -> dict[str, Settings]:
    """By stage: the defaults, then the presets, then what was given."""
    plugin, name = plugin_class(given.spec), given.name
    models = settings_models(plugin)
    fields = {key: field for model in models.values() for key, field in model.model_fields.items()}
    for label, preset in plugin.presets.items():
        if wrong := next((key for key in preset if key not in fields), None):
            raise TypeError(f"{plugin.__name__}.presets[{label!r}]: {unknown('setting', wrong, fields)}")
    values = {key: value for label in given.presets for key, value in plugin.presets.get(label, {}).items()}
    for key, value in (without_masks(given.values) | _handed_over(given)).items():
        if key not in fields:
            raise UsageError(unknown("setting", f"{name}.{key}", (f"{name}.{known}" for known in fields)))
        if value is not None and "Path" in (annotation := repr(fields[key].annotation)):
            value = _as_paths(value, annotation, Path(given.folders.get(key, "")))
        values[key] = value
    return {
        stage: validate(model, {key: value for key, value in values.items() if key in model.model_fields}, f"{name}.")
        for stage, model in models.items()
    }


def secrets_of(given: Given) -> set[str]:
    """All that the plugin holds, wherever they come from: a default may read one from the environment."""
    own = {secret for model in resolve_settings(given).values() for secret in secrets_in(dict(model))}
    return own | (secrets_of(given.handed_by[0]) if given.handed_by else set())


def instantiate(plugin: type[Plugin], **attributes: object) -> Any:
    instance = plugin()
    vars(instance).update(attributes)
    return instance


def uses_of(plugin: Plugin) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each role's name and settings. A setting of None is left to the plugin that is used."""
    uses: dict[str, tuple[str, dict[str, Any]]] = {}
    if not isinstance(plugin.uses, Mapping):
        raise TypeError(f"uses must be a dict of roles and plugins' names, not a {type(plugin.uses).__name__}")
    for role, use in plugin.uses.items():
        name, settings = (use, {}) if isinstance(use, str) else use
        if not (isinstance(name, str) and re.fullmatch(r"[\w-]+", role)):
            raise TypeError(
                f"uses must map a plain word to a plugin's name, or to (name, settings), not {role!r} to {use!r}"
            )
        uses[role] = name, {key: value for key, value in settings.items() if value is not None}
    return uses


def checked_state(state: object, method: str) -> dict[str, Tensor]:
    """What `pretrain` or `fit` returned, in the form that is stored."""
    if not isinstance(state, Mapping):
        raise TypeError(f"{method}() must return a dict of tensors, not a {type(state).__name__}")
    for key, value in state.items():
        if not isinstance(key, str) or not isinstance(value, Tensor):
            raise TypeError(f"{method}() must return a dict of tensors, but {key!r} is a {type(value).__name__}")
    return {key: value.detach().cpu().contiguous().clone() for key, value in state.items()}


class FunctionExplainer(Explainer):
    """It has no `fit`, so it may read the training images while it explains."""
