"""What steps report beside their tensors."""

from typing import Any

from pydantic import BaseModel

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
    """A digest of some outputs: the same weights can compute something else once the network's code is edited."""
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
    """A digest of some scores, which no other model of the perturbation may share. Empty if one may."""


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
