"""Defines what passes between the engine and a worker, and the history of how each step ended."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict

from cfreg.engine.store import Entry, Store
from cfreg.errors import RunError

SHIPPED = "shipped"
"""The role of an input that holds shipped weights, which spare the step its training."""


class Action(BaseModel):
    """What a step computes.

    A subclass's fields are its parameters, and all of them are in the cache key.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: ClassVar[str]
    """The name of the folder in which the cache keeps the action's entries."""
    urgency: ClassVar[int] = 0
    """Of the steps that are ready, those with the highest urgency start first."""


@dataclass(frozen=True)
class Cost:
    """What is known of how long a step takes."""

    family: str = ""
    """Steps of one family take the same time for each unit."""
    units: int = 1
    once: str = ""
    """Steps that share this label will turn out to have the same key, and so run once."""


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
    """Whether to run even if the cache has the key, which cannot cover all that the step needs."""
    fallback: "Step | None" = None
    """A step that runs if this one fails, and whose output later steps then read."""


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
    """The `module:function` that takes the job and a worker's number, and returns an `Outcome`."""

    @property
    def progress_file(self) -> Path:
        return self.store.scratch / f"{self.key}.progress"


@dataclass(frozen=True)
class Outcome:
    """How a step ended: with an entry, or with a reason.

    The statuses `usage` (the user's mistake) and `fatal` end the run. `failed` and `skipped` reach
    only the steps that depend on this one.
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
    """The steps that an engine was given and their outcomes, both by the step's id."""

    steps: dict[Hashable, Step] = field(default_factory=dict)
    outcomes: dict[Hashable, Outcome] = field(default_factory=dict)
    """A step that failed still has an entry if its fallback ran."""

    def give(self, step: Hashable, entry: Entry) -> None:
        """Provide the output of a step that no worker runs."""
        self.outcomes[step] = Outcome("ok", entry, cached=True)

    def output(self, step: Hashable) -> Entry | None:
        """Return a step's entry, or None if it has not run or left none."""
        outcome = self.outcomes.get(step)
        return outcome.entry if outcome else None

    def required(self, step: Hashable) -> Entry:
        """Return the entry of a step without which the run cannot go on, or raise."""
        outcome = self.outcomes[step]
        if outcome.status != "ok" or outcome.entry is None:
            raise RunError(f"{step} {outcome.status}: {outcome.message}")
        return outcome.entry
