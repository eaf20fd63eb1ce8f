"""The trials of a run with cues, and the steps that plant them."""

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

CUE_POOL = "cues"
CUE_TRAINING_STEPS = 500


def _recipe(config: Config) -> dict[str, Any]:
    """No preset shortens it, for a classifier that has not learnt its cue is of no use."""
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
    """What is planted in which data. `plain` is the trial that the run would have without cues."""

    plain: Trial
    cues: Mapping[str, ChosenPlugin]

    @property
    def _aim(self) -> SourcesAndTarget:
        """In the numbers of the whole data set."""
        goal = self.plain.goal
        return SourcesAndTarget(
            sources=tuple(goal.keep[source] for source in goal.sources),
            target=goal.keep[goal.target],
        )

    def trials(self, config: Config) -> list[Trial]:
        """One for each cue and repeat. All see the same two classes."""
        aim, names = self._aim, self.plain.view.all_classes
        classes = (", ".join(names[source] for source in aim.sources), names[aim.target])
        others = (
            name for label, name in enumerate(names) if label not in (*aim.sources, aim.target)
        )
        keep = (CUE_SOURCE, CUE_TARGET)
        view = DataView(
            shape=self.plain.view.shape, classes=classes, keep=keep, all_classes=(*classes, *others)
        )
        goals = [Goal(name, keep, (CUE_SOURCE,), CUE_TARGET, pool=CUE_POOL) for name in self.cues]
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
        kind: type[actions.OnCues],
        seed: int,
        inputs: Mapping[str, StepId],
        **more: Any,
    ) -> Step:
        uses = {
            name: UsedPlugin(plugin=cue.offer.name, **cue.configuration())
            for name, cue in self.cues.items()
        }
        own_seed = derive_seed(self.plain.seed, "cues")
        action = kind(
            data=self.plain.view.whole(), goal=self._aim, uses=uses, seed=own_seed, **more
        )
        code = digest([cue.all_code for cue in self.cues.values()])
        live = LiveObjects(uses={name: cue.live() for name, cue in self.cues.items()})
        return Step(
            id,
            action,
            {"data": DATA, **inputs},
            seed,
            code,
            live,
            cost=self.plain.cost_of(action.kind),
        )

    def data_step(self) -> Step:
        return self._step(PLANTED, actions.Plant, derive_seed(self.plain.seed, "planted"), {})

    def classifier_data_steps(self, trials: Sequence[Trial]) -> list[Step]:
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
        """The cues of a repeat have equal steps for their factuals, which therefore run once."""
        steps, order = [], derive_seed(self.plain.seed, "factuals")
        for trial in trials:
            classifiers = {
                f"classifier/{one.cue}": one.classifier_id
                for one in trials
                if one.repeat == trial.repeat
            }
            choice = {"count": trial.factuals, "order": order}
            seed, factuals = trial.seed_for("rows"), {"factuals": trial.factuals_id}
            steps.append(
                self._step(
                    trial.factuals_id, actions.ChooseCuedFactuals, seed, classifiers, **choice
                )
            )
            steps.append(
                self._step(trial.truths_id, actions.RenderTruths, 0, factuals, cue=trial.cue)
            )
        return steps


LEAST_ACCURACY = 0.95


def plant_cues(
    plain: Trial, plugins: Mapping[str, ChosenPlugin], config: Config, engine: Engine, dry_run: bool
) -> tuple[CueSetup, list[Trial]]:
    cues = {plugin.offer.name: plugin for plugin in plugins.values() if plugin.spec.kind == "cue"}
    for cue in cues.values():
        if cue.problem:
            raise UsageError(f"the cue {cue.problem.message}")
    planting = CueSetup(plain, dict(sorted(cues.items())))
    trials = planting.trials(config)
    # Its classifiers have had their lessons, and its factuals are among the planted images.
    if config.run.suite:
        engine.run([planting.data_step()])
    else:
        engine.run(
            [planting.data_step(), *planting.classifier_data_steps(trials)], cached_only=dry_run
        )
    return planting, trials


def require_cue_learnt(trial: Trial) -> None:
    if trial.cue is not None and trial.classifier and trial.classifier.accuracy < LEAST_ACCURACY:
        raise UsageError(
            f"a classifier does not learn the cue {trial.goal.name} on this data: it follows it "
            f"on {trial.classifier.accuracy:.1%} of test images, and {LEAST_ACCURACY:.0%} are "
            "needed. Leave the cue out, make it stronger through its settings, or train longer "
            "with --set cnn.min_steps=2000"
        )
