"""Turns the one task of a run with cues into a task for each cue.

This file plans the steps that plant the cues, and refuses a cue that cannot work. The functions of
the steps are in `steps/cues.py`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cfreg.engine.engine import Engine
from cfreg.engine.job import Step
from cfreg.errors import UsageError
from cfreg.files import derive_seed, digest
from cfreg.log import DATA, PLANTED, StepId
from cfreg.run.plugins import ChosenPlugin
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

CUE_TRAINING_STEPS = 500
"""A cue's classifier trains on this many batches, unless the user sets `cnn.min_steps`."""
LEAST_ACCURACY = 0.95
"""A classifier must follow its cue on this share of the test images."""


def _recipe(config: Config) -> dict[str, Any]:
    """Return how a cue's classifier is trained.

    No preset shortens the training, for a classifier that has not learnt its cue is of no use.
    """
    steps = config.cnn.min_steps if "cnn.min_steps" in config.asked else CUE_TRAINING_STEPS
    return {
        "epochs": 1,
        "min_steps": steps,
        "rate": 4e-3,
        "schedule": "one-cycle",
        "reads_cue": True,
    }


@dataclass(frozen=True)
class CueSetup:
    """Says which cues are planted in which data, and makes the trials and steps for them.

    `plain` is the trial that the run would have without cues.
    """

    plain: Trial
    cues: Mapping[str, ChosenPlugin]

    @property
    def _aim(self) -> SourcesAndTarget:
        """The sources and the target, numbered as the classes of the whole data set are."""
        goal = self.plain.goal
        return SourcesAndTarget(
            sources=tuple(goal.keep[source] for source in goal.sources),
            target=goal.keep[goal.target],
        )

    def trials(self, config: Config) -> list[Trial]:
        """Return a trial for each cue and repeat.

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

        goals = [Goal(name, keep, (CUE_SOURCE,), CUE_TARGET, pool="cues") for name in self.cues]
        return [
            replace(
                self.plain, goal=goal, repeat=repeat, view=view, recipe=_recipe(config), cue=cue
            )
            for cue, goal in enumerate(goals)
            for repeat in range(config.run.repeats)
        ]

    def _step(
        self,
        id: StepId,
        action_type: type[actions.OnCues],
        seed: int,
        inputs: Mapping[str, StepId],
        **parameters: Any,
    ) -> Step:
        """Return a step that gets the data and all the cue plugins, besides `inputs`."""
        uses = {
            name: UsedPlugin(plugin=cue.offer.name, **cue.configuration())
            for name, cue in self.cues.items()
        }
        cue_seed = derive_seed(self.plain.seed, "cues")
        action = action_type(
            data=self.plain.view.whole(), goal=self._aim, uses=uses, seed=cue_seed, **parameters
        )
        code = digest([cue.all_code for cue in self.cues.values()])
        live = LiveObjects(uses={name: cue.live() for name, cue in self.cues.items()})
        cost = self.plain.cost_of(action.kind)
        return Step(id, action, {"data": DATA, **inputs}, seed, code, live, cost=cost)

    def data_step(self) -> Step:
        """Return the step that plants the cues in the data for explainers and metrics."""
        return self._step(PLANTED, actions.Plant, derive_seed(self.plain.seed, "planted"), {})

    def classifier_data_steps(self, trials: Sequence[Trial]) -> list[Step]:
        """Return, for each trial, the step that makes its classifier's training data."""
        return [
            self._step(
                trial.classifier_data_id,
                actions.MakeClassifierData,
                trial.seed_for("lessons"),
                {},
                cue=trial.cue,
            )
            for trial in trials
        ]

    def factual_steps(self, trials: Sequence[Trial]) -> list[Step]:
        """Return, for each trial, the steps that choose its factuals and make their truths.

        The trials of one repeat have equal steps for their factuals, which therefore run once.
        """
        order = derive_seed(self.plain.seed, "factuals")
        steps = []
        for trial in trials:
            classifiers = {
                f"classifier/{one.cue}": one.classifier_id
                for one in trials
                if one.repeat == trial.repeat
            }
            choose = self._step(
                trial.factuals_id,
                actions.ChooseCuedFactuals,
                trial.seed_for("rows"),
                classifiers,
                count=trial.factuals,
                order=order,
            )
            factuals = {"factuals": trial.factuals_id}
            truths = self._step(trial.truths_id, actions.RenderTruths, 0, factuals, cue=trial.cue)
            steps += [choose, truths]
        return steps


def plant_cues(
    plain: Trial, plugins: Mapping[str, ChosenPlugin], config: Config, engine: Engine, dry_run: bool
) -> tuple[CueSetup, list[Trial]]:
    """Run the steps that plant the cues, and return the trials that take the place of `plain`."""
    cues = {plugin.offer.name: plugin for plugin in plugins.values() if plugin.spec.kind == "cue"}
    for cue in cues.values():
        if cue.problem:
            raise UsageError(f"the cue {cue.problem.message}")

    setup = CueSetup(plain, dict(sorted(cues.items())))
    trials = setup.trials(config)
    if config.run.suite:
        # A suite's classifiers are trained already, and its factuals are among the planted images.
        engine.run([setup.data_step()])
    else:
        engine.run([setup.data_step(), *setup.classifier_data_steps(trials)], cached_only=dry_run)
    return setup, trials


def require_cue_learnt(trial: Trial) -> None:
    """Stop the run if the trial's classifier has failed to learn its cue."""
    if trial.cue is not None and trial.classifier and trial.classifier.accuracy < LEAST_ACCURACY:
        raise UsageError(
            f"a classifier does not learn the cue {trial.goal.name} on this data: it follows it "
            f"on {trial.classifier.accuracy:.1%} of test images, and {LEAST_ACCURACY:.0%} are "
            "needed. Leave the cue out, make it stronger through its settings, or train longer "
            "with --set cnn.min_steps=2000"
        )
