"""The task as a plugin sees it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from cfreg.classifier.classifier import Classifier
from cfreg.classifier.images import Images
from cfreg.errors import Skip
from cfreg.plugin.settings import PerturbationSettings, Settings
from cfreg.plugin.specs import Site

_NOT_IN_PRETRAIN = "pretrain() is shared by all classifiers and targets; move this work to fit()"
_WHY_HIDDEN = {
    "train": (
        "only pretrain(), fit() and change() see the training split; return what is needed from "
        "fit()"
    ),
    "classifier": _NOT_IN_PRETRAIN,
    "sources": _NOT_IN_PRETRAIN,
    "target": _NOT_IN_PRETRAIN,
    "train_classifier": (
        "only change() may train one, and only if the class sets needs_recipe = True"
    ),
    "load_classifier": "only change() may load one",
}


class Task:
    """Data, a classifier, source classes and a target.

    The core makes it; each part loads on first use.
    """

    def __init__(
        self,
        shape: tuple[int, int, int],
        classes: tuple[str, ...],
        device: torch.device,
        parts: Mapping[str, Callable[..., Any]],
        all_classes: tuple[str, ...] = (),
    ) -> None:
        self.all_classes = all_classes or classes
        """Those of the data set, of which `classes` may be two."""
        self.shape, self.classes, self.device, self._parts = shape, classes, device, parts

    def _part(self, name: str, *arguments: object) -> Any:
        if name not in self._parts:
            raise RuntimeError(f"task.{name} is not available here: {_WHY_HIDDEN[name]}")
        return self._parts[name](*arguments)

    @cached_property
    def train(self) -> Images:
        """The training split. No plugin sees the test split."""
        train: Images = self._part("train")
        return train

    @cached_property
    def classifier(self) -> Classifier:
        """This step's own copy of the classifier."""
        classifier: Classifier = self._part("classifier")
        return classifier

    @property
    def sources(self) -> tuple[int, ...]:
        return tuple(self._part("sources"))

    @property
    def target(self) -> int:
        return int(self._part("target"))

    def train_classifier(self, data: Images, seed: int) -> Classifier:
        """A new classifier, trained on `data` by the recipe of this one."""
        classifier: Classifier = self._part("train_classifier", data, seed)
        return classifier

    def load_classifier(self, weights: Path) -> Classifier:
        """This classifier's network with the weights in another file."""
        classifier: Classifier = self._part("load_classifier", weights)
        return classifier

    def true_changes(self, seeds: Sequence[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """For the factuals with these seeds: the change that takes away the classifier's cue, and
        all cues.
        """
        if "true_changes" not in self._parts:
            raise Skip("only a control in a run with --cues may know the true changes")
        changes: tuple[torch.Tensor, torch.Tensor] = self._part("true_changes", seeds)
        return changes


_READABLE_IN = {
    "training": "fit() and later; move the setting into the `pretraining` model",
    "settings": "explain(), perturb(), change() and score(); a setting that fit() reads belongs in "
    "a model annotated as `training`",
    "pretrained": "fit() and later, if the class defines pretrain()",
    "state": "the steps after fit(), if the class defines fit()",
    "used": "the plugin's methods, not in __init__()",
    "task": "the plugin's methods, not in __init__()",
}


class Plugin:
    """What all kinds share. Annotate `settings`, `training` or `pretraining` to declare a model."""

    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Settings by preset name. `check` is the budget of `cfreg check`, on top of `smoke`."""

    needs_all_classes: ClassVar[bool] = False
    """Whether `pretrain` sees every class of the data, even in a task that uses only two."""

    pretraining: Settings
    training: Settings
    settings: Settings
    task: Task
    pretrained: Mapping[str, Tensor]
    state: Mapping[str, Tensor]
    used: Mapping[str, Any]
    """The plugins of `uses`, trained and ready, by role. `pretrain` gets only the priors among
    them.
    """

    @property
    def uses(self) -> Mapping[str, str | tuple[str, Mapping[str, Any]]]:
        """For each role, the name of a plugin or row, or that name with settings.

        May read only the settings.
        """
        return {}

    @property
    def needs_gradients(self) -> bool:
        """Whether to skip this plugin for a classifier that has no gradient."""
        return False

    def pretrain(self) -> Mapping[str, Tensor]:
        """Learn from `self.task.train` alone, once for all classifiers and targets."""
        return {}

    def fit(self) -> Mapping[str, Tensor]:
        """Learn whatever depends on the classifier, the sources or the target."""
        return {}

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name in _READABLE_IN:
                raise AttributeError(f"self.{name} can be read only in {_READABLE_IN[name]}")
            return object.__getattribute__(self, name)


class Explainer(Plugin):
    """Turns images into counterfactuals that the classifier should assign to `self.task.target`."""

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        """Map `[N, C, H, W]` to `[N, C, H, W]`.

        Row i answers row i, and is NaN if there is no answer.
        """
        raise NotImplementedError(f"{type(self).__name__} must define explain(images, seeds)")


class Prior(Plugin):
    """A model of the data, trained by `pretrain` once for all who use it.

    Its other methods are its own.
    """


class Perturbation(Plugin):
    """Changes the inputs or the counterfactuals (`perturb`), or the classifier (`change`)."""

    settings: PerturbationSettings

    needs_recipe: ClassVar[bool] = False
    """Whether to skip this perturbation for a classifier that cfreg cannot train again."""

    @property
    def draws(self) -> int:
        """Perturbed copies at each level. May read only the settings, and may raise `Skip`."""
        return self.settings.draws

    def perturb(self, images: Tensor, level: float, seeds: Sequence[int]) -> Tensor:
        """Map `[N, C, H, W]` to `[N, C, H, W]`, drawing row i's randomness from `seeds[i]`."""
        raise NotImplementedError(
            f"{type(self).__name__} must define perturb(images, level, seeds)"
        )

    def change(self, level: float, draw: int, seed: int) -> Classifier:
        """Return a classifier of the same architecture as `self.task.classifier`."""
        raise NotImplementedError(f"{type(self).__name__} must define change(level, draw, seed)")


class Cue(Plugin):
    """A mark that is planted in images.

    It does not train, and reads only `self.settings` and `self.task.shape`.
    """

    def plant(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        """Return the `[N, C, H, W]` images with the cue, drawing row i's randomness from
        `seeds[i]`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define plant(images, seeds)")


@dataclass(frozen=True, kw_only=True)
class Record:
    """N factuals before one level of a perturbation, and after each of its D draws.

    What the perturbation leaves alone is repeated; at site `none`, D is 1 and after equals before.
    A counterfactual that was not finite is invalid, and holds its input's pixels.
    """

    site: Site
    level: float | None
    seeds: Sequence[int]
    """One for each factual; the same for all explainers."""
    labels: Tensor
    """`[N]`: the factuals' classes."""
    factuals: Tensor
    """`[N, C, H, W]`"""
    counterfactuals: Tensor
    """`[N, C, H, W]`"""
    valid: Tensor
    """`[N]`, boolean."""
    factuals_after: Tensor
    """`[N, D, C, H, W]`"""
    counterfactuals_after: Tensor
    """`[N, D, C, H, W]`"""
    valid_after: Tensor
    """`[N, D]`, boolean."""
    classifiers_after: Sequence[Classifier]
    """The classifier of each draw."""
    counted: Tensor
    """`[N, D]`, boolean: the draws that count under the metric's failure policy."""
    cue_changes: Tensor | None = None
    """`[N, K, C, H, W]`, in a run with K cues: what must be added to a factual to take each
    away.
    """
    cue_used: Tensor | None = None
    """`[N, K]`, boolean: the cue that the classifier reads."""


class Metric(Plugin):
    """Scores what a perturbation did."""

    def score(self, record: Record) -> Tensor:
        """Return `[N, D]`, `[N]`, or at site `none` one number for the whole set.

        NaN is undefined.
        """
        raise NotImplementedError(f"{type(self).__name__} must define score(record)")
