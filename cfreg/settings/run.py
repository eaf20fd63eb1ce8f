"""Every setting of the core. A field's docstring is its help, on the command line and in the manual."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from cfreg.data.dataset import DataSettings
from cfreg.plugin.settings import Settings, Trait, split_list
from cfreg.settings.classifier import ClassifierSettings

MAX_FACTUALS = 10_000
MAX_SWEPT_VALUES = 100


def grids(sweeps: Mapping[str, Sequence[str]]) -> dict[str, dict[str, Sequence[str]]]:
    """The values of each `row.setting`, by row."""
    by_row: dict[str, dict[str, Sequence[str]]] = {}
    for key, values in sweeps.items():
        by_row.setdefault(key.partition(".")[0], {})[key] = values
    return by_row


class CnnSettings(Settings):
    """The recipe of the classifier that cfreg trains when none is given."""

    epochs: PositiveInt = 1
    """Passes over the training split, in batches of 64."""
    min_steps: PositiveInt | None = None
    """Fewest batches, however small the data. By default 6 passes, but between 80 and 400."""
    rate: PositiveFloat = 6e-3
    """Adam's learning rate, or its peak."""
    schedule: Literal["one-cycle", "constant"] = "one-cycle"
    """How the rate changes."""


class RunSettings(ClassifierSettings, DataSettings):
    explainers: Annotated[tuple[str, ...], Trait.FREE] = ("all",)
    """Names, `all` or `none`. `ROW=NAME` adds a row with settings of its own, as in `near=revise`."""
    perturbations: tuple[str, ...] = ("all",)
    """Names, `all` or `none`."""
    metrics: tuple[str, ...] = ("all",)
    """Names or `all`."""
    cues: tuple[str, ...] = ()
    """Cues to plant, as in `tag,dim,blur`. Each gives a task whose classifier reads only that cue."""
    imports: Annotated[dict[str, str], Trait.FREE] = {}
    """Row names, and counterfactuals made elsewhere: an `.npz` file, a folder of images or a submission."""
    sweep: Annotated[dict[str, tuple[str, ...]], Trait.FREE] = {}
    """A row for each value, as in `revise.distance_weight=0.05,0.005`. Two on one row give a grid; up to 100 rows."""
    suite: Annotated[str | None, Trait.PROTOCOL, Trait.FREE] = None
    """A frozen benchmark, such as `mnist-1`. It fixes everything but the explainers."""
    tier: Annotated[Literal["full", "small"], Trait.FREE] = "full"
    """How much of a suite to answer: full, or small for the first fifth of its factuals."""
    preset: Annotated[str, Trait.PROTOCOL] = "quick"
    """The budgets of the core and of every plugin: smoke, quick, paper, or a preset that `cfreg list` shows."""
    tasks: tuple[Literal["binary", "multiclass"], ...] = ()
    """binary, multiclass or both. By default both on a named data set, else the one that the classes imply."""
    source: tuple[str, ...] = ()
    """Classes to explain, by name or index; `all`; or `nearest:K` for the K nearest to the target."""
    target: str | None = None
    """The class that counterfactuals should reach, by name or index. Several, or `all`, give a task each."""
    factuals: Annotated[int, Trait.PROTOCOL] = Field(50, ge=1, le=MAX_FACTUALS)
    """Test images to explain in each task."""
    seed: Annotated[NonNegativeInt, Trait.PROTOCOL, Trait.DRAWN] = 0
    """The seed from which all others are derived."""
    repeats: Annotated[int, Trait.PROTOCOL] = Field(1, ge=1, le=100)
    """Times to train everything from new seeds."""
    from_scratch: Annotated[bool, Trait.FREE] = False
    """Train the built-in classifier and the metrics' networks, even where they are installed ready-trained."""
    include_private: Annotated[bool, Trait.FREE] = False
    """Let pages and run folders hold the names of your files, and counterfactuals that copy your training images."""
    clip: Annotated[bool, Trait.PROTOCOL] = True
    """Clip perturbed inputs and counterfactuals to [0, 1] before they are judged."""
    ranking: Annotated[Literal["score", "mean-rank"], Trait.DRAWN] = "score"
    """What ranks follow: score, or mean-rank. A run that cannot have a score uses mean-rank."""
    min_validity: Annotated[float, Trait.PROTOCOL, Trait.DRAWN] = Field(0.8, ge=0, le=1)
    """A row with a lower validity is not ranked."""
    min_specificity: Annotated[float, Trait.PROTOCOL, Trait.DRAWN] = Field(0.7, ge=0, le=1)
    """A row with a lower specificity is not ranked."""
    device: Annotated[str, Trait.FREE] = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """auto, cpu, cuda, cuda:N or mps."""
    workers: Annotated[int | None, Trait.FREE, Trait.NO_EFFECT] = Field(None, ge=0, le=1024)
    """Processes that run steps; 0 stays in this one. By default one for each core, or for each GPU."""
    threads: Annotated[int, Trait.PROTOCOL, Trait.FREE] = Field(1, ge=1, le=1024)
    """Torch threads in a step. Results depend on it, so it is part of the cache key."""
    timeout: Annotated[PositiveFloat | None, Trait.FREE, Trait.NO_EFFECT] = None
    """Seconds after which a plugin's step fails."""
    scheduler: Annotated[str | None, Trait.FREE] = None
    """Address or scheduler file of a Dask cluster."""
    out: Annotated[str | None, Trait.FREE, Trait.PATH] = None
    """The run folder. By default `runs/<timestamp>`."""

    @field_validator("explainers", "perturbations", "metrics", "cues", "tasks", mode="before")
    @classmethod
    def _as_a_set(cls, names: Any, field: ValidationInfo) -> Any:
        names = sorted({str(name).strip().lower() for name in names})
        return ["binary", "multiclass"] if (field.field_name, names) == ("tasks", ["both"]) else names

    @field_validator("target", mode="before")
    @classmethod
    def _as_typed(cls, targets: Any) -> Any:
        return ",".join(map(str, targets)) if isinstance(targets, list | tuple) else targets

    @field_validator("sweep", mode="before")
    @classmethod
    def _values_by_setting(cls, given: Any) -> dict[str, list[str]]:
        texts = [given] if isinstance(given, str) else given
        pairs = given.items() if isinstance(given, Mapping) else [str(text).partition("=")[::2] for text in texts]
        sweeps: dict[str, list[str]] = {}
        for key, values in pairs:
            row, _, setting = key.strip().lower().partition(".")
            if not (row and setting and split_list(values)):
                raise ValueError("give ROW.SETTING=VALUES, as in revise.distance_weight=0.05,0.005")
            key = f"{row}.{setting.replace('-', '_')}"
            if key in sweeps:
                raise ValueError(f"{key} is swept twice; give all its values at once")
            sweeps[key] = list(dict.fromkeys(map(str, split_list(values))))
        count = sum(math.prod(map(len, grid.values())) for grid in grids(sweeps).values())
        if count > MAX_SWEPT_VALUES:
            raise ValueError(
                f"a run sweeps at most {MAX_SWEPT_VALUES} values or combinations, not {count:,}; split it into several"
            )
        return sweeps

    @field_validator("suite", "tier", "preset", "ranking", "device", mode="before")
    @classmethod
    def _lower_case(cls, value: Any) -> Any:
        return value.lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> "RunSettings":
        if self.workers == 0 and (self.timeout or self.scheduler):
            raise ValueError("--workers 0 stays in one process, so it goes with neither --timeout nor --scheduler")
        if self.imports and self.repeats > 1:
            raise ValueError("an imported file answers the inputs of one repeat, so --import needs --repeats 1")
        if self.cues and self.classifier:
            raise ValueError("--cues trains classifiers whose reasons are known, so it does not go with --classifier")
        if self.tier != "full" and not self.suite:
            raise ValueError("--tier is a part of a suite, so it needs --suite")
        return self


def settings_with(trait: Trait) -> tuple[str, ...]:
    return tuple(name for name, field in RunSettings.model_fields.items() if trait in field.metadata)
