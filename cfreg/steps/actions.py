"""Every kind of step, with its parameters. `execute.FUNCTIONS` says which function runs each.

Urgencies put the long steps first, so that the short ones fill the gaps.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel, ConfigDict

from cfreg.engine.job import Action
from cfreg.plugin.given import Given
from cfreg.plugin.registry import Offer
from cfreg.plugin.specs import Counts, Site
from cfreg.steps.facts import Shape, StagedSettings

Block = tuple[int, int]
"""The first factual of a block, and the one after its last."""
CUE_SOURCE, CUE_TARGET = 0, 1
"""The classes of a task with cues."""


@dataclass(frozen=True)
class Live:
    """What a step needs and its cache key cannot hold."""

    plugin: Offer | None = None
    code: str = ""
    """The digest that the plugin's code had when the step was planned."""
    uses: Mapping[str, "Live"] = field(default_factory=dict)
    user_code: Mapping[str, Any] = field(default_factory=dict)
    """The user's `classifier` and `train`: names to import, or the objects themselves."""
    given: Given | None = None
    """The plugin's settings with their secrets, which an action's parameters hold only as masks."""


class DataView(BaseModel, frozen=True):
    """The part of a data set that a task uses."""

    shape: Shape
    classes: tuple[str, ...]
    keep: tuple[int, ...]
    """Which classes of the data set those are."""
    all_classes: tuple[str, ...] = ()

    def whole(self) -> "DataView":
        names = self.all_classes
        return DataView(shape=self.shape, classes=names, keep=tuple(range(len(names))), all_classes=names)


class Aim(BaseModel, frozen=True):
    sources: tuple[int, ...]
    target: int


class OnData(Action):
    data: DataView


class OnTask(OnData):
    goal: Aim


class Configured(BaseModel):
    """How a plugin is set up."""

    model_config = ConfigDict(frozen=True)

    settings: StagedSettings = {}
    """Only the stages that the step may read."""
    files: tuple[str, ...] = ()
    """Digests of the files that they name."""
    uses: dict[str, "Used"] = {}


class Used(Configured):
    plugin: str


class ByPlugin(OnData, Configured):
    """An action that runs a plugin."""


class FindDevices(Action):
    kind = "devices"

    machine: str


class Describe(Action):
    kind = "describe"

    name: str


class TrainClassifier(OnData):
    kind = "classifier"

    recipe: dict[str, Any]


class LoadClassifier(OnData):
    kind = "classifier"

    code: str
    """A digest of the file that builds it."""
    weights: str | None
    weights_digest: str = ""
    weights_key: str | None
    normalize: tuple[tuple[float, ...], tuple[float, ...]] | None
    outputs: str
    bgr: bool = False
    expected: int = 0
    """How many outputs the data leads one to expect."""
    or_more: bool = False
    label: int | None = None
    """The output of `--label`."""
    advise: bool = False
    """Whether to look for a better reading of the network."""
    knows_preprocessing: bool = False


class ChooseSources(OnData):
    kind = "sources"

    target: int
    count: int


class ChooseFactuals(OnTask):
    kind = "factuals"

    count: int
    order: int
    """The seed of the order in which test images are tried."""


class ChooseRealTargets(OnTask):
    kind = "real-targets"


class MakePortable(OnData):
    kind = "portable"


class OnCues(OnTask, Configured):
    """An action that plants the cues in `uses`. Its data and goal are those of the data set as it was read."""

    seed: int
    """Decides where and how each image has its cues."""


class Plant(OnCues):
    kind = "planted"


class MakeLessons(OnCues):
    kind = "lessons"
    cue: int


class ChooseCuedFactuals(OnCues):
    kind = "factuals"
    count: int
    order: int


class RenderTruths(OnCues):
    kind = "truths"
    cue: int


class Pretrain(ByPlugin):
    kind = "pretrain"
    urgency = 6


class Fit(OnTask, ByPlugin):
    kind = "fit"
    urgency = 5


class OnBlock(OnTask):
    block: Block


class Perturb(OnBlock, ByPlugin):
    kind = "perturb"
    urgency = 4

    name: str
    levels: list[float | None]
    draws: int
    clip: bool
    adaptive: bool


class Explain(OnBlock, ByPlugin):
    kind = "explain"
    urgency = 3

    clip: bool
    eight_bit: bool = False
    """On a suite every answer is rounded, so that a plugin and a folder of PNG files are judged alike."""


class LeaveUnanswered(OnBlock):
    kind = "unanswered"
    urgency = 3


class Change(OnTask, ByPlugin):
    kind = "change"
    urgency = 2

    level: float | None
    draw: int
    recipe: dict[str, Any] | None
    """How to train the classifier again, if the perturbation may."""
    weights_key: str | None


class OnEvidence(OnTask):
    """An action on all that one explainer gave under one perturbation."""

    site: Site
    levels: list[float | None]
    draws: int
    blocks: list[Block]


class Validate(OnEvidence):
    kind = "validate"
    urgency = 1


class Score(OnEvidence, ByPlugin):
    kind = "score"

    counts: Counts
    stream: str = ""
    """Sets the metric's seeds apart from the explainer's, which could else learn the noise that scores it."""
    suspect: int | None = None
    """In a run with cues, the one cue whose false alarm is wanted."""


class ScoreRealTargets(OnTask, ByPlugin):
    kind = "score-real"


KINDS = {value.kind for value in list(globals().values()) if isinstance(value, type) and hasattr(value, "kind")}
