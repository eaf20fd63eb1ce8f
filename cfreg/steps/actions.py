"""What steps report beside their tensors."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from cfreg.engine.job import Action
from cfreg.plugin.registry import Offer
from cfreg.plugin.settings import GivenSettings
from cfreg.plugin.specs import Counts, Site

Shape = tuple[int, int, int]
StagedSettings = dict[str, dict[str, Any]]
"""A plugin's settings, under `pretraining`, `training` and `settings`."""


class DataFacts(BaseModel):
    shape: Shape
    train: list[int]
    """Images of each class."""
    test: list[int]


class DeviceFacts(BaseModel):
    cuda: list[str]
    """The names of the GPUs."""
    mps: bool
    unusable: int = 0
    """GPUs that torch counts and cannot start."""


class Use(BaseModel):
    name: str
    settings: dict[str, Any]


class PluginFacts(BaseModel):
    settings: StagedSettings = {}
    files: list[str] = []
    """The paths among its settings."""
    pretrains: bool = False
    fits: bool = False
    needs_gradients: bool = False
    needs_recipe: bool = False
    needs_all_classes: bool = False
    explains_with_data: bool = False
    uses: dict[str, Use] = {}
    levels: list[float | None] = [None]
    draws: int = 1
    skip: str | None = None
    """Why it does not apply."""


class ClassifierFacts(BaseModel):
    built_in: bool
    dense_relu: bool = False
    """Whether the built-in network is that of format 1."""
    reads_cue: bool = False
    """Whether the built-in network is that of a run with cues."""
    wrapping: dict[str, Any]
    """The keyword arguments of `Classifier`."""
    accuracy: float
    balanced_accuracy: float
    tested_on: int
    has_gradient: bool
    identity: str
    """A digest of its weights and its normalisation."""
    behaviour: str
    """A digest of some outputs: the same weights can compute something else once the network's code
    is edited.
    """
    outputs: int = 0
    """How many classes it tells apart, which may be more than the data has. 0 in older runs."""
    advice: str = ""
    """Another reading of the network, with which it does clearly better."""
    advises_preprocessing: bool = False
    fingerprint: list[float] = []
    """Scores by which a rebuilt copy of a user's network is recognised. Older runs have none."""


class ChangeFacts(BaseModel):
    accuracy: float | None = None
    """On the images on which the classifier was tested. Format 1 did not measure it."""
    behaviour: str = ""
    """A digest of some scores, which no other model of the perturbation may share. Empty if one
    may.
    """


class SourceFacts(BaseModel):
    sources: tuple[int, ...]


class FactualFacts(BaseModel):
    ids: list[int] = []
    """Positions in the test split."""
    seed: int
    """With a factual's id, this gives its seed."""


class TruthFacts(BaseModel):
    cue: int
    """Which of the planted cues the classifier reads."""


class PixelFacts(BaseModel):
    """Counts of what an explainer returned."""

    rows: int
    values: int
    """Pixel values in the rows that are finite."""
    outside: int
    """Those of them that lay outside [0, 1]."""


class PortableFacts(BaseModel):
    problem: str = ""


def admit(images: NDArray[np.float32], clip: bool, eight_bit: bool = False) -> PixelFacts:
    """In place, blank every image that is not finite and clip and round the others.

    Returns the counts to report.
    """
    finite = np.isfinite(images).all(axis=(-3, -2, -1))
    images[~finite] = np.nan
    outside = int(((images < 0) | (images > 1)).sum())
    if clip:
        np.clip(images, 0, 1, out=images)
    if eight_bit:
        images[:] = (images * 255).round() / 255
    return PixelFacts(
        rows=finite.size,
        values=int(finite.sum()) * int(np.prod(images.shape[-3:])),
        outside=outside,
    )


Block = tuple[int, int]
"""The first factual of a block, and the one after its last."""
CUE_SOURCE, CUE_TARGET = 0, 1
"""The classes of a task with cues."""


@dataclass(frozen=True)
class LiveObjects:
    """What a step needs and its cache key cannot hold."""

    plugin: Offer | None = None
    code: str = ""
    """The digest that the plugin's code had when the step was planned."""
    uses: Mapping[str, "LiveObjects"] = field(default_factory=dict)
    user_code: Mapping[str, Any] = field(default_factory=dict)
    """The user's `classifier` and `train`: names to import, or the objects themselves."""
    given: GivenSettings | None = None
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
        return DataView(
            shape=self.shape, classes=names, keep=tuple(range(len(names))), all_classes=names
        )


class SourcesAndTarget(BaseModel, frozen=True):
    sources: tuple[int, ...]
    target: int


class OnData(Action):
    data: DataView


class OnTask(OnData):
    goal: SourcesAndTarget


class Configured(BaseModel):
    """How a plugin is set up."""

    model_config = ConfigDict(frozen=True)

    settings: StagedSettings = {}
    """Only the stages that the step may read."""
    files: tuple[str, ...] = ()
    """Digests of the files that they name."""
    uses: dict[str, "UsedPlugin"] = {}


class UsedPlugin(Configured):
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
    """An action that plants the cues in `uses`.

    Its data and goal are those of the data set as it was read.
    """

    seed: int
    """Decides where and how each image has its cues."""


class Plant(OnCues):
    kind = "planted"


class MakeClassifierData(OnCues):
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
    """On a suite every answer is rounded, so that a plugin and a folder of PNG files are judged
    alike.
    """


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
    """Sets the metric's seeds apart from the explainer's, which could else learn the noise that
    scores it.
    """
    suspect: int | None = None
    """In a run with cues, the one cue whose false alarm is wanted."""


class ScoreRealTargets(OnTask, ByPlugin):
    kind = "score-real"


ACTION_KINDS = {
    value.kind
    for value in list(globals().values())
    if isinstance(value, type) and hasattr(value, "kind")
}
