"""The trials of a run, and the steps that give each its classifier, its sources and its factuals."""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from cfreg.classifier.hub_files import is_hub_name
from cfreg.data.dataset import Outputs
from cfreg.engine.job import Cost, Step
from cfreg.errors import UsageError
from cfreg.hashing import derive_seed, digest, known_file_digest
from cfreg.settings.config import Config
from cfreg.settings.goals import Goal
from cfreg.steps import actions
from cfreg.steps.actions import Aim, Block, DataView, Live
from cfreg.steps.facts import ClassifierFacts, DataFacts
from cfreg.steps.ids import DATA, PLANTED, StepId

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
        classes = (*view.classes, *(f"output {output}" for output in range(len(view.classes), count)))
        return DataView(shape=view.shape, classes=classes, keep=tuple(range(count)), all_classes=classes)

    @property
    def name(self) -> str:
        return f"{self.goal.name}/{self.repeat}"

    @property
    def aim(self) -> Aim:
        return Aim(sources=self.goal.sources, target=self.goal.target)

    @property
    def data_id(self) -> StepId:
        """The data that explainers and metrics learn from."""
        return DATA if self.cue is None else PLANTED

    @property
    def lessons_id(self) -> StepId:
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
    def live(self) -> Live:
        """For a step that builds the classifier."""
        return Live(user_code=self.user_code.given)

    @property
    def blocks(self) -> list[Block]:
        """They depend on nothing but the image size, so no batch changes when a plugin is added."""
        size = max(1, min(MOST_BLOCK_ROWS, MOST_BLOCK_VALUES // math.prod(self.data.shape)))
        return [(start, min(start + size, self.factuals)) for start in range(0, self.factuals, size)]

    def cost_of(self, kind: str) -> Cost:
        """Of a step that sets the trial up. It takes as long in every repeat, and with every seed."""
        alike = self.data.model_dump(mode="json"), self.user_code.digests
        return Cost(digest(kind, alike, self.recipe if kind == actions.TrainClassifier.kind else None)[:16])

    def seed_for(self, *names: object) -> int:
        return derive_seed(self.seed, self.repeat, *names)


def _recipe(config: Config, user_code: UserCode, images: int) -> dict[str, Any] | None:
    if not config.run.classifier:
        six_passes = min(400, max(80, 6 * images // 64))
        return config.cnn.model_dump() | {"min_steps": config.cnn.min_steps or six_passes}
    return {"code": user_code.digests["train"] or uuid.uuid4().hex} if config.run.train else None


def _with_training_images(goal: Goal, config: Config, view: DataView, data: DataFacts) -> Goal:
    """Default sources that have none are dropped; for a class that the user named, that is an error."""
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
    config: Config, goals: Sequence[Goal], classes: Sequence[str], data: DataFacts, user_code: UserCode
) -> list[Trial]:
    """Larger tasks come first, so that the small ones fill the gaps."""
    settings, trials = config.run, []
    for goal in sorted(goals, key=lambda goal: -len(goal.keep)):
        if str(settings.target).lower() == "all" and goal.pool and not data.train[goal.keep[goal.target]]:
            continue  # an output of the classifier for which the data has no images
        kept = tuple(classes[label] for label in goal.keep)
        view = DataView(shape=data.shape, classes=kept, keep=goal.keep, all_classes=tuple(classes))
        goal = _with_training_images(goal, config, view, data)
        recipe = _recipe(config, user_code, sum(data.train[label] for label in goal.keep))
        for repeat in range(settings.repeats):
            trials.append(Trial(goal, repeat, settings.seed, view, user_code, recipe, settings.factuals))
    return trials


def classifier_step(trial: Trial, config: Config) -> Step:
    settings, inputs = config.run, {"data": trial.lessons_id}
    if not settings.classifier:
        train = actions.TrainClassifier(data=trial.data, recipe=trial.recipe or {})
        return Step(trial.classifier_id, train, inputs, trial.seed_for("classifier"), cost=trial.cost_of(train.kind))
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
    # An object, or a name in an installed module, has no digest by which the cache could know it. Nor have weights
    # that a function loads by itself, if it reads them through a compiled library.
    is_known = bool(load.code and (settings.weights or is_hub_name(settings.classifier)))
    return Step(trial.classifier_id, load, inputs, live=trial.live, fresh=not is_known)


def sources_step(trial: Trial) -> Step:
    """The first repeat's classifier chooses `nearest:K` for all."""
    action = actions.ChooseSources(data=trial.data, target=trial.goal.target, count=trial.goal.nearest)
    inputs = {"data": DATA, "classifier": replace(trial, repeat=0).classifier_id}
    return Step(StepId("sources", trial.goal.name), action, inputs, live=trial.live)


def factuals_step(trial: Trial) -> Step:
    order = derive_seed(trial.seed, "factuals")
    action = actions.ChooseFactuals(data=trial.data, goal=trial.aim, count=trial.factuals, order=order)
    inputs = {"data": DATA, "classifier": trial.classifier_id}
    return Step(
        trial.factuals_id, action, inputs, trial.seed_for("rows"), live=trial.live, cost=trial.cost_of(action.kind)
    )
