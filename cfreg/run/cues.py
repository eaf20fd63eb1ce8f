"""Turns the one task of a run with cues into a task for each classifier of the cue protocol.

This file lays those tasks out, plans the steps that plant the cues, and refuses a cue that cannot
work. The functions of the steps are in `steps/cues.py`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cfreg.engine.engine import Engine
from cfreg.engine.job import Step
from cfreg.errors import UsageError
from cfreg.files import derive_seed, digest
from cfreg.log import DATA, CueLog, StepId
from cfreg.run.plugins import ChosenPlugin
from cfreg.run.request import Request
from cfreg.run.trials import Goal, Trial
from cfreg.settings import Config
from cfreg.steps import actions
from cfreg.steps.actions import (
    CUE_SOURCE,
    CUE_TARGET,
    DataView,
    LiveObjects,
    SourcesAndTarget,
    UsedPlugin,
)

CUE_TRAINING_STEPS = 1000
"""A cue's classifier trains on this many batches, unless the user sets `cnn.min_steps`."""
INNOCENT_TRAINS_LONGER = 2
"""The shape of a thing takes so many times as long to learn as a cue."""
LEAST_ACCURACY, LEAST_INNOCENT_ACCURACY = 0.95, 0.9
"""A classifier must follow its cue, or the true class, on this share of the test images."""
LEAST_TRAINING_ACCURACY = 0.99
"""It must get this share of the explainers' training images right, as a real classifier does."""


def _tasks_of_group(items: Sequence[str], group: int, extra: Sequence[str]) -> Iterator[CueLog]:
    """Yield a task for each of a group's `items` and of the `extra` ones.

    An item names the cues that one classifier reads, as in `tag` or `blur+dim`. It is empty for the
    innocent classifier.
    """
    names = [name for item in items for name in item.split("+")]
    for item in (*items, *extra):
        ignored = [name for name in names if name not in item.split("+")]
        planted = sorted(filter(None, [item, *ignored]))
        yield CueLog(planted=planted, read=planted.index(item) if item else None, group=group)


def cue_tasks(groups: Sequence[Sequence[str]]) -> dict[str, CueLog]:
    """Return the tasks for the groups of `--cues`, by name.

    The last group also gets the innocent classifier and, unless the user has joined two cues, one
    that reads its first two. That takes a third cue, which this classifier can ignore.
    """
    has_pair = any("+" in item for items in groups for item in items)
    pair = [] if has_pair or len(groups[-1]) < 3 else ["+".join(groups[-1][:2])]
    tasks: dict[str, CueLog] = {}
    for number, items in enumerate(groups):
        for task in _tasks_of_group(items, number, [*pair, ""] if items is groups[-1] else []):
            name = "-and-".join(task.read_names) or "innocent"
            while name in tasks:  # a stranger's cue keeps its name
                name += "-2"
            tasks[name] = task
    return tasks


def _recipe(config: Config, cues: CueLog) -> dict[str, Any]:
    """Return how a classifier is trained.

    No preset shortens the training, for a classifier that has not learnt its cue is of no use.
    """
    steps = config.cnn.min_steps if "cnn.min_steps" in config.asked else CUE_TRAINING_STEPS
    return {
        "epochs": 1,
        "min_steps": (steps or 0) * (INNOCENT_TRAINS_LONGER if cues.is_innocent else 1),
        "rate": 4e-3,
        "schedule": "one-cycle",
        "reads_cue": True,
    }


def _cues_of(trial: Trial) -> CueLog:
    assert trial.cues is not None
    return trial.cues


@dataclass(frozen=True)
class CueSetup:
    """Says which cues are planted in which data, and makes the trials and steps for them.

    `plain` is the trial that the run would have without cues.
    """

    plain: Trial
    plugins: Mapping[str, ChosenPlugin]

    @property
    def _aim(self) -> SourcesAndTarget:
        """The sources and the target, numbered as the classes of the whole data set are."""
        goal = self.plain.goal
        return SourcesAndTarget(
            sources=tuple(goal.keep[source] for source in goal.sources),
            target=goal.keep[goal.target],
        )

    def trials(self, tasks: Mapping[str, CueLog], config: Config) -> list[Trial]:
        """Return a trial for each task and repeat.

        All have the same two classes: the sources taken together, and the target.
        """
        aim = self._aim
        names = self.plain.view.all_classes
        classes = (", ".join(names[source] for source in aim.sources), names[aim.target])
        others = (
            name for label, name in enumerate(names) if label not in (*aim.sources, aim.target)
        )
        keep = (CUE_SOURCE, CUE_TARGET)
        view = DataView(
            shape=self.plain.view.shape, classes=classes, keep=keep, all_classes=(*classes, *others)
        )
        return [
            replace(
                self.plain,
                goal=Goal(name, keep, (CUE_SOURCE,), CUE_TARGET, pool="cues"),
                repeat=repeat,
                view=view,
                recipe=_recipe(config, cues),
                cues=cues,
            )
            # The first trial stands for all, and the innocent one lacks some plugins.
            for name, cues in sorted(tasks.items(), key=lambda task: task[1].is_innocent)
            for repeat in range(config.run.repeats)
        ]

    def _step(
        self,
        trial: Trial,
        id: StepId,
        action_type: type[actions.OnCues],
        seed: int,
        inputs: Mapping[str, StepId],
        **parameters: Any,
    ) -> Step:
        """Return a step that gets the data and the plugins of a trial's cues, besides `inputs`."""
        cues = {name: self.plugins[name] for name in _cues_of(trial).names}
        uses = {
            name: UsedPlugin(plugin=cue.offer.name, **cue.configuration())
            for name, cue in cues.items()
        }
        cue_seed = derive_seed(self.plain.seed, "cues")
        action = action_type(
            data=self.plain.view.whole(), goal=self._aim, uses=uses, seed=cue_seed, **parameters
        )
        code = digest([cue.all_code for cue in cues.values()])
        live = LiveObjects(uses={name: cue.live() for name, cue in cues.items()})
        cost = self.plain.cost_of(action.kind)
        return Step(id, action, {"data": DATA, **inputs}, seed, code, live, cost=cost)

    def data_step(self, trial: Trial) -> Step:
        """Return the step that plants a trial's cues in the data for explainers and metrics."""
        seed = derive_seed(self.plain.seed, "planted")
        has_exceptions = _cues_of(trial).has_exceptions
        return self._step(
            trial, trial.data_id, actions.Plant, seed, {}, has_exceptions=has_exceptions
        )

    def classifier_data_step(self, trial: Trial) -> Step:
        """Return the step that makes the training data of a trial's classifier."""
        return self._step(
            trial,
            trial.classifier_data_id,
            actions.MakeClassifierData,
            trial.seed_for("lessons"),
            {},
            read=_cues_of(trial).read_names,
        )

    def factual_steps(self, trials: Sequence[Trial]) -> Iterator[Step]:
        """Yield, for each trial, the steps that choose its factuals and make their truths.

        The trials of one group and repeat have equal steps for their factuals, which run once.
        """
        for trial in trials:
            cues = _cues_of(trial)
            group = {
                f"classifier/{one.goal.name}": one
                for one in trials
                if (one.repeat, one.data_id) == (trial.repeat, trial.data_id)
            }
            yield self._step(
                trial,
                trial.factuals_id,
                actions.ChooseCuedFactuals,
                trial.seed_for("rows"),
                {role: one.classifier_id for role, one in group.items()},
                read={role: _cues_of(one).read_names for role, one in group.items()},
                count=trial.factuals,
                order=derive_seed(self.plain.seed, "factuals", cues.group),
            )
            yield self._step(
                trial,
                trial.truths_id,
                actions.RenderTruths,
                0,
                {"factuals": trial.factuals_id},
                planted=[item.split("+") for item in cues.planted],
                cue=cues.read,
            )


def plant_cues(
    plain: Trial,
    plugins: Mapping[str, ChosenPlugin],
    request: Request,
    engine: Engine,
    dry_run: bool,
) -> tuple[CueSetup, list[Trial]]:
    """Run the steps that plant the cues, and return the trials that take the place of `plain`."""
    cues = {plugin.offer.name: plugin for plugin in plugins.values() if plugin.spec.kind == "cue"}
    for cue in cues.values():
        if cue.problem:
            raise UsageError(f"the cue {cue.problem.message}")

    setup, suite = CueSetup(plain, cues), request.frozen
    tasks = suite.cue_tasks if suite else cue_tasks(request.config.run.cue_groups)
    trials = setup.trials(tasks, request.config)
    planting = {trial.data_id: setup.data_step(trial) for trial in trials}.values()
    if suite:
        # A suite's classifiers are trained already, and its factuals are among the planted images.
        engine.run(planting)
    else:
        engine.run([*planting, *map(setup.classifier_data_step, trials)], cached_only=dry_run)
    return setup, trials


def _shortcoming(trial: Trial) -> str:
    """Say how a trial's classifier falls short of the protocol, if it does."""
    if not (trial.cues and trial.classifier):
        return ""
    accuracy, on_training = trial.classifier.accuracy, trial.classifier.training_accuracy
    least = LEAST_INNOCENT_ACCURACY if trial.cues.is_innocent else LEAST_ACCURACY
    if accuracy < least:
        return f"it gets {accuracy:.1%} of test images right, and {least:.0%} are needed"
    if on_training is not None and on_training < LEAST_TRAINING_ACCURACY:
        return (
            f"it gets {on_training:.1%} of the explainers' training images right, and "
            f"{LEAST_TRAINING_ACCURACY:.0%} are needed"
        )
    return ""


def with_sound_classifiers(trials: Sequence[Trial], say: Callable[[str], None]) -> list[Trial]:
    """Stop the run if a classifier has failed to learn its cue, and return the trials that remain.

    Some classes are too hard for the small innocent classifier. No score needs its task, so that
    task is then left out.
    """
    left_out = {}
    longer = "train longer with --set cnn.min_steps=2000"
    for trial in trials:
        if not (shortcoming := _shortcoming(trial)):
            continue
        if not _cues_of(trial).is_innocent:
            raise UsageError(
                f"a classifier does not learn the cue {trial.goal.name} on this data: "
                f"{shortcoming}. Leave the cue out, make it stronger through its settings, or "
                f"{longer}"
            )
        left_out[trial.goal.name] = shortcoming

    for shortcoming in left_out.values():
        say(f"note: the innocent classifier is left out, since {shortcoming}; {longer}")
    return [trial for trial in trials if trial.goal.name not in left_out]
