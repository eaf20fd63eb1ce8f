"""What passes between the engine and a worker."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from cfreg.engine.store import Entry, Store
from cfreg.errors import RunError

SHIPPED = "shipped"
"""The role of an input that holds what the step would otherwise spend its time on."""


class Action(BaseModel):
    """What a step computes.

    A subclass's fields are its parameters, and all of them are in the cache key.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: ClassVar[str]
    """Its folder in the cache."""
    urgency: ClassVar[int] = 0
    """Of the steps that are ready, those with the highest start first."""


@dataclass(frozen=True)
class Cost:
    """What is known of how long a step takes."""

    family: str = ""
    """Steps of one family take the same time for each unit."""
    units: int = 1
    once: str = ""
    """Steps that share this will turn out to have the same key."""


@dataclass(frozen=True)
class Step:
    """One unit of work. Its action, inputs, seed and code make its cache key; its id does not."""

    id: Hashable
    action: Action
    inputs: Mapping[str, Hashable] = field(default_factory=dict)
    """Ids of earlier steps, by the role that they play in this one."""
    seed: int = 0
    code: str = ""
    """A digest of the code from outside the core that it runs."""
    live: Any = None
    """Objects that go to the worker as they are."""
    owner: str = ""
    """Who is to blame if it fails."""
    timeout: float | None = None
    cost: Cost = Cost()
    fresh: bool = False
    """Run even if the cache has the key: the key cannot see all that the step depends on."""
    fallback: "Step | None" = None
    """If this step fails, later ones read the output of that one."""


@dataclass(frozen=True)
class Job:
    """A step whose inputs are ready."""

    step: Step
    key: str
    inputs: Mapping[str, Entry]
    store: Store
    devices: tuple[str, ...]
    threads: int
    folder: Path
    """The working directory, from which the user's paths count."""
    runner: str
    """`module:function` that takes the job and a worker's number, and returns an `Outcome`."""

    @property
    def progress_file(self) -> Path:
        return self.store.scratch / f"{self.key}.progress"


@dataclass(frozen=True)
class Outcome:
    """`usage` and `fatal` end the run; `failed` and `skipped` reach only the steps that depend on
    them.
    """

    status: Literal["ok", "skipped", "failed", "usage", "fatal"]
    entry: Entry | None = None
    reason: str = ""
    traceback: str = ""
    seconds: float = 0.0
    cached: bool = False
    culprit: str = ""
    """The owner of the step in which the trouble began."""

    @property
    def message(self) -> str:
        return f"{self.culprit}: {self.reason}" if self.culprit else self.reason


@dataclass
class History:
    steps: dict[Hashable, Step] = field(default_factory=dict)
    outcomes: dict[Hashable, Outcome] = field(default_factory=dict)
    """A step that failed still has an entry if its fallback ran."""

    def give(self, step: Hashable, entry: Entry) -> None:
        """Provide the output of a step that no worker runs."""
        self.outcomes[step] = Outcome("ok", entry, cached=True)

    def output(self, step: Hashable) -> Entry | None:
        outcome = self.outcomes.get(step)
        return outcome.entry if outcome else None

    def required(self, step: Hashable) -> Entry:
        """The output of a step without which the run cannot go on."""
        outcome = self.outcomes[step]
        if outcome.status != "ok" or outcome.entry is None:
            raise RunError(f"{step} {outcome.status}: {outcome.message}")
        return outcome.entry
