"""Models of settings, their validation, and the masking of the secrets among them.

Validation names a mistake in one line. A plugin's settings travel to the workers whole, secrets
included, but all that is written holds a mask in place of each secret.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, TypeVar, get_origin

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, ValidationError, field_validator
from pydantic_core import to_jsonable_python

from cfreg.errors import UsageError, unknown
from cfreg.files import digest
from cfreg.plugin.specs import Spec

S = TypeVar("S", bound=BaseModel)

STAGES = ("pretraining", "training", "settings")
"""A plugin's three models of settings, in the order in which its steps come to read them."""
LONGEST_SHOWN = 100
"""The most characters of a bad value that an error message quotes."""
MASK = "**********"
"""The text that stands for a secret in all that is written."""
SHORTEST_SOUGHT = 4
"""A shorter secret is not sought in other texts, where it would match by chance."""
_SECRET_NAME = re.compile(
    r"(token|key|secret|password|passwd|passphrase|credential)s?(_|$)", re.IGNORECASE
)


class Trait(Enum):
    """What the core must know of one of its own settings.

    A setting gets a trait in its annotation, as in `seed: Annotated[int, Trait.PROTOCOL]`.
    """

    PROTOCOL = auto()
    """Runs that differ in it do not merge."""
    FREE = auto()
    """A suite leaves it to the user. It fixes every other setting."""
    NO_EFFECT = auto()
    """It changes no result, so the command that repeats a run leaves it out."""
    DRAWN = auto()
    """It changes the plots, so it is in their cache key."""
    PATH = auto()
    """It is always a path. In a settings file, it counts from that file's folder."""


class Settings(BaseModel):
    """The base class of a plugin's settings: a frozen pydantic model that refuses unknown keys.

    Each field is a setting, which users give as `--set NAME.FIELD=VALUE`, and its docstring is its
    help. The content of a file in a `Path` field is part of the cache key. A `SecretStr` field is
    masked in all that cfreg writes.

    Example:
        >>> class Search(cfreg.Settings):
        ...     steps: int = 30
        >>> class Shift(cfreg.Explainer):
        ...     settings: Search
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_default=True,
    )


class PerturbationSettings(Settings):
    """The base class of a perturbation's settings.

    Attributes:
        levels: The strengths at which it is applied. They are sorted, and repeats are dropped.
        draws: The number of perturbed copies at each level.

    Example:
        >>> class Shares(cfreg.PerturbationSettings):
        ...     levels: tuple[float, ...] = (0.2, 0.4)
    """

    levels: tuple[float, ...] = Field((1.0,), min_length=1)
    """Strengths, each of which gets its own rows."""
    draws: PositiveInt = 1
    """Perturbed copies at each level."""

    @field_validator("levels")
    @classmethod
    def _in_order(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(levels)))


def _texts(name: str, value: object) -> Iterator[tuple[str, bool]]:
    """Yield each text in a setting's value, and whether its type or its name makes it secret."""
    if reveal := getattr(value, "get_secret_value", None):
        yield str(reveal()), True
    elif isinstance(value, str):
        yield value, bool(_SECRET_NAME.search(name))
    elif isinstance(value, BaseModel | Mapping):
        for key, item in dict(value).items():
            yield from _texts(f"{name}_{key}", item)
    elif isinstance(value, tuple | list | set | frozenset):
        for item in value:
            yield from _texts(name, item)


def secrets_in(settings: Mapping[str, object]) -> set[str]:
    """Collect the texts in these settings that are secret by their type or their name."""
    return {text for text, is_secret in _texts("", settings) if is_secret and text}


def scrubbed(text: str, secrets: Collection[str]) -> str:
    """Put the mask in place of each secret that a text quotes."""
    for secret in sorted(secrets, key=len, reverse=True):  # one may hold another
        if len(secret) >= SHORTEST_SOUGHT:
            text = text.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
    return text


def masks(settings: Mapping[str, object], secrets: Collection[str]) -> dict[str, str]:
    """Map each setting that must not be written to the mask.

    Such a setting is secret itself, or holds one of `secrets`, as an address may hold a token.
    """
    return {
        name: MASK
        for name, value in settings.items()
        if any(
            text and (is_secret or scrubbed(text, secrets) != text)
            for text, is_secret in _texts(name, value)
        )
    }


def masked_names(settings: Mapping[str, object]) -> list[str]:
    """List the settings whose value is the mask."""
    return [name for name, value in settings.items() if isinstance(value, str) and value == MASK]


def without_masks(settings: Mapping[str, object]) -> dict[str, object]:
    """Drop the masks from settings that were read back from a file, so that defaults apply."""
    masked = masked_names(settings)
    return {name: value for name, value in settings.items() if name not in masked}


def split_list(value: Any) -> Any:
    """Accept `a,b` or a single value where a list is meant."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def validate(model: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    """Fill a model with `values`, or raise a one-line `UsageError` that shows no secret.

    `prefix` goes before a setting's name in that message, as in `revise.`.
    """
    fields = model.model_fields
    for key in values:
        if key not in fields:
            raise UsageError(unknown("setting", prefix + key, (prefix + name for name in fields)))

    values = {
        key: split_list(value) if get_origin(fields[key].annotation) in (tuple, list) else value
        for key, value in values.items()
    }
    try:
        return model.model_validate(values)
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise UsageError(f"{prefix.rstrip('.') or 'settings'}: {problem}") from None

        name = str(first["loc"][0])
        if first["type"] == "missing":  # its input is all the other settings
            raise UsageError(f"{prefix}{name}: {problem}") from None

        shown = str(first["input"])
        has_secret_type = name in fields and "Secret" in repr(fields[name].annotation)
        if has_secret_type or secrets_in({name: first["input"]}):
            raise UsageError(f"{prefix}{name}: {scrubbed(problem, [shown])}") from None

        if len(shown) > LONGEST_SHOWN:
            shown = f"{shown[:LONGEST_SHOWN]}..."
        raise UsageError(f"{prefix}{name}={shown!r}: {problem}") from None


@dataclass(frozen=True)
class GivenSettings:
    """A plugin's settings as they were given, before its own models validate them.

    They hold the secrets, and so are never written.
    """

    spec: Spec
    name: str
    """The name of the plugin's row."""
    presets: tuple[str, ...]
    """The entries of the plugin's `presets` that apply. Later ones win."""
    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    folders: Mapping[str, str] = field(default_factory=dict)
    """For a value that came from a file, the folder from which a path counts."""
    handed_by: tuple["GivenSettings", str] | None = None
    """The plugin that hands this one a secret through `uses`, and the role."""
    code: str = ""
    """A digest of the plugin's code, which holds its defaults."""

    def fingerprint(self, only: Collection[str] | None = None) -> str:
        """Digest these settings for a cache key. Of the values, `only` names those that count."""
        values = {
            name: value for name, value in self.values.items() if only is None or name in only
        }
        folders = {name: folder for name, folder in self.folders.items() if name in values}
        user = self.handed_by and self.handed_by[0].fingerprint()
        return digest(
            self.code,
            self.presets,
            to_jsonable_python(values, fallback=str),
            sorted(secrets_in(values)),
            folders,
            user,
        )
