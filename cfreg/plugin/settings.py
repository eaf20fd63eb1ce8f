"""Which settings are secret, and the mask that stands for them in all that is written."""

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

MASK = "**********"
SHORTEST_SOUGHT = 4
"""A shorter secret is not sought in other texts, where it would match by chance."""
_SECRET_NAME = re.compile(
    r"(token|key|secret|password|passwd|passphrase|credential)s?(_|$)", re.IGNORECASE
)


def _texts(name: str, value: object) -> Iterator[tuple[str, bool]]:
    """Each text within a setting's value, and whether its type or its name says that it is
    secret.
    """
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
    return {text for text, is_secret in _texts("", settings) if is_secret and text}


def scrubbed(text: str, secrets: Collection[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):  # one may hold another
        if len(secret) >= SHORTEST_SOUGHT:
            text = text.replace(secret, MASK).replace(repr(secret)[1:-1], MASK)
    return text


def masks(settings: Mapping[str, object], secrets: Collection[str]) -> dict[str, str]:
    """The mask for each setting that is secret, or that holds one of `secrets` as an address may
    hold a token.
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
    return [name for name, value in settings.items() if isinstance(value, str) and value == MASK]


def without_masks(settings: Mapping[str, object]) -> dict[str, object]:
    """Settings that were read back from a file. Where a secret stood, the default applies."""
    masked = masked_names(settings)
    return {name: value for name, value in settings.items() if name not in masked}


LONGEST_SHOWN = 100

STAGES = ("pretraining", "training", "settings")
"""A plugin's three models of settings, in the order in which its steps come to read them."""


class Trait(Enum):
    """What the rest of the core must know of one of its settings, as in
    `seed: Annotated[int, Trait.PROTOCOL]`.
    """

    PROTOCOL = auto()
    """Runs that differ in it do not merge."""
    FREE = auto()
    """A suite leaves it to the user. It fixes every other setting."""
    NO_EFFECT = auto()
    """It changes no result, so the command that repeats a run leaves it out."""
    DRAWN = auto()
    """It changes the figures, so it is in their cache key."""
    PATH = auto()
    """It is always a path. In a settings file, it counts from that file's folder."""


class Settings(BaseModel):
    """Base of a plugin's settings: a frozen pydantic model in which unknown keys are errors."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        validate_default=True,
    )


class PerturbationSettings(Settings):
    """Base of a perturbation's settings."""

    levels: tuple[float, ...] = Field((1.0,), min_length=1)
    """Strengths, each of which gets its own rows."""
    draws: PositiveInt = 1
    """Perturbed copies at each level."""

    @field_validator("levels")
    @classmethod
    def _in_order(cls, levels: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(levels)))


S = TypeVar("S", bound=BaseModel)


def split_list(value: Any) -> Any:
    """Accept `a,b` or a single value where a list is meant."""
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return [value] if isinstance(value, int | float) else value


def validate(model: type[S], values: Mapping[str, Any], prefix: str = "") -> S:
    fields = model.model_fields
    for key in values:
        if key not in fields:
            raise UsageError(unknown("setting", prefix + key, (prefix + name for name in fields)))
    listed = {key for key in values if get_origin(fields[key].annotation) in (tuple, list)}
    try:
        return model.model_validate(
            {k: split_list(v) if k in listed else v for k, v in values.items()}
        )
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ")
        if not first["loc"]:
            raise UsageError(f"{prefix.rstrip('.') or 'settings'}: {problem}") from None
        name, shown = str(first["loc"][0]), str(first["input"])
        if first["type"] == "missing":  # its input is all the other settings
            raise UsageError(f"{prefix}{name}: {problem}") from None
        if "Secret" in repr(fields[name].annotation if name in fields else "") or secrets_in(
            {name: first["input"]}
        ):
            raise UsageError(f"{prefix}{name}: {scrubbed(problem, [shown])}") from None
        shown = shown if len(shown) <= LONGEST_SHOWN else f"{shown[:LONGEST_SHOWN]}..."
        raise UsageError(f"{prefix}{name}={shown!r}: {problem}") from None


@dataclass(frozen=True)
class GivenSettings:
    """All from which a plugin's settings follow."""

    spec: Spec
    name: str
    """Of its row."""
    presets: tuple[str, ...]
    """The entries of the plugin's `presets` that apply. Later ones win."""
    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    folders: Mapping[str, str] = field(default_factory=dict)
    """For a value that came from a file, the folder from which a path counts."""
    handed_by: tuple["GivenSettings", str] | None = None
    """The plugin that hands this one a secret through `uses`, and the role."""
    code: str = ""
    """A digest of its code, which holds its defaults."""

    def fingerprint(self, only: Collection[str] | None = None) -> str:
        """For a cache key. It changes with the values, or with those that `only` names."""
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
