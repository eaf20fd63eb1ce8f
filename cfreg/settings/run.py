"""Every setting of the core. A field's docstring is its help, on the command line and in the manual."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, ValidationInfo, field_validator, model_validator

from cfreg.data.dataset import DataSettings
from cfreg.plugin.settings import Settings, split_list
from cfreg.settings.classifier import ClassifierSettings

MAX_FACTUALS = 10_000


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
    explainers: tuple[str, ...] = ("all",)
    """Names, `all` or `none`. `ROW=NAME` adds a row with settings of its own, as in `near=revise`."""
    perturbations: tuple[str, ...] = ("all",)
    """Names, `all` or `none`."""
    metrics: tuple[str, ...] = ("all",)
    """Names or `all`."""
    imports: dict[str, str] = {}
    """Row names, and counterfactuals made elsewhere: an `.npz` file, a folder of images or a submission."""
    sweep: dict[str, tuple[str, ...]] = {}
    """A row for each value of an explainer's setting, as in `revise.distance_weight=0.05,0.005`."""
    suite: str | None = None
    """A frozen benchmark, such as `mnist-1`. It fixes everything but the explainers."""
    tier: Literal["full", "small"] = "full"
    """How much of a suite to answer: full, or small for the first fifth of its factuals."""
    preset: Literal["smoke", "quick", "paper", "audit"] = "quick"
    """The budgets of the core and of every plugin."""
    tasks: tuple[Literal["binary", "multiclass"], ...] = ()
    """binary, multiclass or both. By default both on a named data set, else the one that the classes imply."""
    source: tuple[str, ...] = ()
    """Classes to explain, by name or index; `all`; or `nearest:K` for the K nearest to the target."""
    target: str | None = None
    """The class that counterfactuals should reach, by name or index. Several, or `all`, give a task each."""
    factuals: int = Field(50, ge=1, le=MAX_FACTUALS)
    """Test images to explain in each task."""
    seed: NonNegativeInt = 0
    """The seed from which all others are derived."""
    repeats: int = Field(1, ge=1, le=100)
    """Times to train everything from new seeds."""
    clip: bool = True
    """Clip perturbed inputs and counterfactuals to [0, 1] before they are judged."""
    ranking: Literal["score", "mean-rank"] = "score"
    """What ranks follow: score, or mean-rank. A run that cannot have a score uses mean-rank."""
    min_validity: float = Field(0.8, ge=0, le=1)
    """An entry with a lower validity is not ranked."""
    min_specificity: float = Field(0.7, ge=0, le=1)
    """An entry with a lower specificity is not ranked."""
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    """auto, cpu, cuda, cuda:N or mps."""
    workers: int | None = Field(None, ge=0, le=1024)
    """Processes that run steps; 0 stays in this one. By default one for each core, or for each GPU."""
    threads: int = Field(1, ge=1, le=1024)
    """Torch threads in a step. Results depend on it, so it is part of the cache key."""
    timeout: PositiveFloat | None = None
    """Seconds after which a plugin's step fails."""
    scheduler: str | None = None
    """Address or scheduler file of a Dask cluster."""
    out: str | None = None
    """The run folder. By default `runs/<timestamp>`."""

    @field_validator("explainers", "perturbations", "metrics", "tasks", mode="before")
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
            if any(other.startswith(f"{row}.") for other in sweeps):
                raise ValueError(f"a row has one sweep; for another, add a row such as --explainers other={row}")
            sweeps[f"{row}.{setting.replace('-', '_')}"] = list(dict.fromkeys(map(str, split_list(values))))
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
        if self.tier != "full" and not self.suite:
            raise ValueError("--tier is a part of a suite, so it needs --suite")
        return self
