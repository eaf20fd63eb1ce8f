"""From the settings and the data's classes to the tasks of a run."""

import math
import re
import unicodedata
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from cfreg.classifier.hub import is_hub_name
from cfreg.data.dataset import DataSet, Outputs, listed
from cfreg.engine.job import Cost, Step
from cfreg.errors import UsageError
from cfreg.files import derive_seed, digest, known_file_digest
from cfreg.log import DATA, PLANTED, StepId
from cfreg.plugin.settings import split_list
from cfreg.settings import Config, RunSettings
from cfreg.steps import actions
from cfreg.steps.actions import (
    Block,
    ClassifierFacts,
    DataFacts,
    DataView,
    LiveObjects,
    SourcesAndTarget,
)


@dataclass(frozen=True)
class Goal:
    name: str
    keep: tuple[int, ...]
    """The data's classes that the classifier tells apart. `sources` and `target` index this."""
    sources: tuple[int, ...]
    target: int
    nearest: int = 0
    """If not 0, the classifier is yet to choose this many sources."""
    pool: str = ""
    """In a run with several targets, the name that the tasks of one kind share."""
    outputs: Outputs | None = None
    """What the data expects of the user's network."""


def describe_classes(data: DataSet) -> str:
    """The classes that have images, each with its output."""
    shown = [
        (index, name) for index, name in enumerate(data.classes) if index not in data.without_images
    ]
    text = listed([name if name == str(index) else f"{index}={name}" for index, name in shown])
    return text + (
        f" ({len(data.without_images):,} more outputs have no images)"
        if data.without_images
        else ""
    )


def class_index(text: str, classes: Sequence[str], option: str) -> int:
    text = unicodedata.normalize("NFC", text)
    if text in classes:
        return classes.index(text)
    # torchvision calls two of Fashion-MNIST's classes "T-shirt/top" and "Ankle boot".
    spellings = (text.strip().casefold(), text.casefold().removesuffix("/top").replace(" ", "-"))
    alike = [index for index, name in enumerate(classes) if name.casefold() in spellings]
    if len(alike) == 1:
        return alike[0]
    # Where some names are numbers, a number that is no name is more likely a slip than an index.
    if (
        text.isdecimal()
        and int(text) < len(classes)
        and not any(name.isdecimal() for name in classes)
    ):
        return int(text)
    raise UsageError(f"{option} {text!r} is no class of the data")


def _indices(names: Sequence[str], classes: Sequence[str], option: str = "--source") -> list[int]:
    # A class's name may itself hold commas, at which the list was cut.
    by_parts = {tuple(part.strip() for part in name.split(",")): name for name in classes}
    indices, rest = set(), tuple(names)
    while rest:
        length = next((n for n in range(len(rest), 1, -1) if rest[:n] in by_parts), 1)
        indices.add(
            class_index(by_parts[rest[:length]] if length > 1 else rest[0], classes, option)
        )
        rest = rest[length:]
    return sorted(indices)


def _means_all(text: str, classes: Sequence[str]) -> bool:
    return text.strip().lower() == "all" and not any(name.lower() == "all" for name in classes)


def _targets(settings: RunSettings, data: DataSet) -> list[int]:
    classes = data.classes
    if settings.target is None and settings.label is not None:
        return [1]
    text = data.target if settings.target is None else settings.target
    if text is None:
        raise UsageError("name the class that counterfactuals should reach with --target")
    if _means_all(text, classes):
        return list(range(len(classes)))
    return _indices([text] if text in classes else split_list(text) or [text], classes, "--target")


def _kinds(settings: RunSettings, data: DataSet, sources: int) -> Sequence[str]:
    """Binary, multiclass or both. `sources` counts those that the user gave."""
    if settings.tasks:
        return settings.tasks
    if settings.classifier:
        return ["binary" if len(data.classes) == 2 else "multiclass"]
    if data.sources and not settings.source:
        kinds = sorted(data.sources)
        return kinds[:1] if settings.preset == "smoke" or settings.cues else kinds
    return ["binary" if len(data.classes) == 2 or sources == 1 else "multiclass"]


def _goal(
    kind: str, sources: list[int], target: int, settings: RunSettings, classes: Sequence[str]
) -> Goal:
    if kind == "binary" and settings.classifier and len(classes) > 2:
        raise UsageError(
            f"your classifier tells {len(classes)} classes apart, so its task is multiclass"
        )
    if kind == "binary" and len(sources) > 1:
        raise UsageError("the binary task needs one class as --source")
    keep = tuple(sorted([*sources, target]) if kind == "binary" else range(len(classes)))
    return Goal(kind, keep, tuple(map(keep.index, sources)), keep.index(target))


def _goals(settings: RunSettings, data: DataSet) -> list[Goal]:
    classes = data.classes
    with_images = [index for index in range(len(classes)) if index not in data.without_images]
    if len(set(classes)) != len(classes) or len(classes) < 2:
        raise UsageError("a task needs two or more classes of different names")
    source_text, targets = ",".join(settings.source), _targets(settings, data)
    if len(targets) == len(classes):
        targets = with_images
    rule = re.fullmatch(r"nearest:(\d+)", source_text, re.IGNORECASE)
    nearest = int(rule[1]) if rule else 0
    if rule and not 0 < nearest < len(classes):
        raise UsageError(f"--source nearest:K needs K from 1 to {len(classes) - 1}")
    given = [] if rule or _means_all(source_text, classes) else _indices(settings.source, classes)

    goals, lacking = [], {}
    for kind, target in product(_kinds(settings, data, len(given)), targets):
        sources = given or with_images
        if kind in data.sources and not settings.source:
            sources = _indices(data.sources[kind], classes)
        # A target leaves the sources, unless the user named just this one and named it among them.
        others = [source for source in sources if source != target]
        if others and not (target in given and len(targets) == 1):
            goal = replace(
                _goal(kind, others, target, settings, classes),
                nearest=nearest,
                outputs=data.outputs,
            )
            goals.append(
                replace(goal, name=f"{kind}-{target}", pool=kind) if len(targets) > 1 else goal
            )
        else:
            lacking[target] = sources
    # Only a task that the user did not ask for by name may go without a word.
    served = {goal.keep[goal.target] for goal in goals}
    for target, sources in lacking.items():
        if not _means_all(str(settings.target), classes) and (
            settings.tasks or target not in served
        ):
            raise UsageError(
                f"the target {classes[target]!r} is among the sources "
                f"({listed([classes[s] for s in sources])}); change --source or --target"
            )
    if settings.cues and (nearest or len(goals) > 1):
        raise UsageError(
            "--cues makes its tasks from one: name one --target, and its sources without nearest:K"
        )
    return goals


def resolve_goals(settings: RunSettings, data: DataSet) -> list[Goal]:
    try:
        return _goals(settings, data)
    except UsageError as error:
        raise UsageError(f"{error}; the classes are {describe_classes(data)}") from None


MOST_BLOCK_ROWS, MOST_BLOCK_VALUES = 50, 2**19


@dataclass(frozen=True)
class UserCode:
    """The user's `classifier` and `train`."""

    given: Mapping[str, Any]
    """Names to import, or the objects themselves."""
    digests: Mapping[str, str]
    """Empty for one that has no file to read."""


@dataclass(frozen=True)
class Trial:
    """One repeat of one task."""

    goal: Goal
    repeat: int
    seed: int
    view: DataView
    user_code: UserCode
    recipe: dict[str, Any] | None
    """What decides how its classifier is trained; None if cfreg cannot train it."""
    factuals: int
    classifier: ClassifierFacts | None = None
    """None until it has been tested, which a dry run may leave undone."""
    cue: int | None = None
    """In a run with cues, the place of the one that its classifier reads."""

    @property
    def data(self) -> DataView:
        """With a class for each further output that the network turned out to have."""
        view, count = self.view, self.classifier.outputs if self.classifier else 0
        if count <= len(view.classes):
            return view
        classes = (
            *view.classes,
            *(f"output {output}" for output in range(len(view.classes), count)),
        )
        return DataView(
            shape=view.shape, classes=classes, keep=tuple(range(count)), all_classes=classes
        )

    @property
    def name(self) -> str:
        return f"{self.goal.name}/{self.repeat}"

    @property
    def aim(self) -> SourcesAndTarget:
        return SourcesAndTarget(sources=self.goal.sources, target=self.goal.target)

    @property
    def data_id(self) -> StepId:
        """The data that explainers and metrics learn from."""
        return DATA if self.cue is None else PLANTED

    @property
    def classifier_data_id(self) -> StepId:
        """The data that its classifier learns from."""
        return DATA if self.cue is None else StepId("lessons", self.name)

    @property
    def truths_id(self) -> StepId:
        return StepId("truths", self.name)

    @property
    def classifier_id(self) -> StepId:
        return StepId("classifier", self.name)

    @property
    def factuals_id(self) -> StepId:
        return StepId("factuals", self.name)

    @property
    def live(self) -> LiveObjects:
        """For a step that builds the classifier."""
        return LiveObjects(user_code=self.user_code.given)

    @property
    def blocks(self) -> list[Block]:
        """They depend on nothing but the image size, so no batch changes when a plugin is added."""
        size = max(1, min(MOST_BLOCK_ROWS, MOST_BLOCK_VALUES // math.prod(self.data.shape)))
        return [
            (start, min(start + size, self.factuals)) for start in range(0, self.factuals, size)
        ]

    def cost_of(self, kind: str) -> Cost:
        """Of a step that sets the trial up.

        It takes as long in every repeat, and with every seed.
        """
        alike = self.data.model_dump(mode="json"), self.user_code.digests
        return Cost(
            digest(kind, alike, self.recipe if kind == actions.TrainClassifier.kind else None)[:16]
        )

    def seed_for(self, *names: object) -> int:
        return derive_seed(self.seed, self.repeat, *names)


def _recipe(config: Config, user_code: UserCode, images: int) -> dict[str, Any] | None:
    if not config.run.classifier:
        six_passes = min(400, max(80, 6 * images // 64))
        return config.cnn.model_dump() | {"min_steps": config.cnn.min_steps or six_passes}
    return {"code": user_code.digests["train"] or uuid.uuid4().hex} if config.run.train else None


def _with_training_images(goal: Goal, config: Config, view: DataView, data: DataFacts) -> Goal:
    """Default sources that have none are dropped; for a class that the user named, that is an
    error.
    """
    has_images = [data.train[label] > 0 for label in goal.keep]
    named_sources = [name for name in config.run.source if name.lower() != "all"]
    if not named_sources and len(goal.sources) > 1:
        goal = replace(goal, sources=tuple(source for source in goal.sources if has_images[source]))
    needed = [goal.target] if goal.nearest else [goal.target, *goal.sources]
    for label in needed:
        if not has_images[label]:
            raise UsageError(f"the class {view.classes[label]!r} has no training images")
    return goal


def lay_out_trials(
    config: Config,
    goals: Sequence[Goal],
    classes: Sequence[str],
    data: DataFacts,
    user_code: UserCode,
) -> list[Trial]:
    """Larger tasks come first, so that the small ones fill the gaps."""
    settings, trials = config.run, []
    for goal in sorted(goals, key=lambda goal: -len(goal.keep)):
        if (
            str(settings.target).lower() == "all"
            and goal.pool
            and not data.train[goal.keep[goal.target]]
        ):
            continue  # an output of the classifier for which the data has no images
        kept = tuple(classes[label] for label in goal.keep)
        view = DataView(shape=data.shape, classes=kept, keep=goal.keep, all_classes=tuple(classes))
        goal = _with_training_images(goal, config, view, data)
        recipe = _recipe(config, user_code, sum(data.train[label] for label in goal.keep))
        for repeat in range(settings.repeats):
            trials.append(
                Trial(goal, repeat, settings.seed, view, user_code, recipe, settings.factuals)
            )
    return trials


def classifier_step(trial: Trial, config: Config) -> Step:
    settings, inputs = config.run, {"data": trial.classifier_data_id}
    if not settings.classifier:
        train = actions.TrainClassifier(data=trial.data, recipe=trial.recipe or {})
        return Step(
            trial.classifier_id,
            train,
            inputs,
            trial.seed_for("classifier"),
            cost=trial.cost_of(train.kind),
        )
    expected = trial.goal.outputs or Outputs(len(trial.view.classes))
    takes_any_accuracy = settings.min_accuracy == 0 and "normalize" in config.asked
    load = actions.LoadClassifier(
        data=trial.view,
        code=trial.user_code.digests["classifier"],
        weights=settings.weights,
        weights_digest=known_file_digest(Path(settings.weights)) if settings.weights else "",
        weights_key=settings.weights_key,
        normalize=settings.normalize,
        outputs=settings.outputs,
        bgr=settings.channel_order == "bgr",
        expected=expected.count,
        or_more=expected.or_more,
        label=expected.label,
        advise=not takes_any_accuracy,
        knows_preprocessing=is_hub_name(settings.classifier),
    )
    # An object, or a name in an installed module, has no digest by which the cache could know it.
    # Nor have weights that a function loads by itself, if it reads them through a compiled library.
    is_known = bool(load.code and (settings.weights or is_hub_name(settings.classifier)))
    return Step(trial.classifier_id, load, inputs, live=trial.live, fresh=not is_known)


def sources_step(trial: Trial) -> Step:
    """The first repeat's classifier chooses `nearest:K` for all."""
    action = actions.ChooseSources(
        data=trial.data, target=trial.goal.target, count=trial.goal.nearest
    )
    inputs = {"data": DATA, "classifier": replace(trial, repeat=0).classifier_id}
    return Step(StepId("sources", trial.goal.name), action, inputs, live=trial.live)


def factuals_step(trial: Trial) -> Step:
    order = derive_seed(trial.seed, "factuals")
    action = actions.ChooseFactuals(
        data=trial.data, goal=trial.aim, count=trial.factuals, order=order
    )
    inputs = {"data": DATA, "classifier": trial.classifier_id}
    return Step(
        trial.factuals_id,
        action,
        inputs,
        trial.seed_for("rows"),
        live=trial.live,
        cost=trial.cost_of(action.kind),
    )
