"""A classifier and its data, prepared once, on which plugins can later be trained for any target."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import torch
from torch import nn

from cfreg.classifier.user_code import call_for_network
from cfreg.engine.engine import Engine
from cfreg.engine.job import Job, Step
from cfreg.errors import UsageError
from cfreg.pipeline.engines import open_engine
from cfreg.pipeline.prepare import prepare
from cfreg.pipeline.request import Request
from cfreg.pipeline.single_task import UNNAMED_CLASSES, goal_for, lacks_data, on_stand_ins, takes_default_data
from cfreg.planning.costs import with_costs
from cfreg.planning.plan import Plan
from cfreg.planning.trials import Trial, factuals_step, lay_out_trials, sources_step
from cfreg.steps.actions import DataView
from cfreg.steps.context import Context
from cfreg.steps.facts import DataFacts, SourceFacts
from cfreg.steps.ids import DATA, StepId
from cfreg.steps.seeding import known_state

IMAGENET_CLASSES = 1000


@contextmanager
def apart_from_caller(threads: int) -> Iterator[None]:
    """Neither side's modes, random states or thread count reach the other, on a GPU either."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    kind, count = (accelerator.type, torch.accelerator.device_count()) if accelerator else ("cuda", 0)
    with (
        torch.random.fork_rng(range(count), device_type=kind),
        torch.autocast(kind, enabled=False),
        known_state(0, threads),
    ):
        yield


def _without_workers(request: Request) -> Request:
    """For steps that are quicker than a worker's start. A cluster is started already, and has the devices."""
    if request.scheduler:
        return request
    return replace(request, config=replace(request.config, run=request.config.run.model_copy(update={"workers": 0})))


def _with_own_network(request: Request) -> Request:
    """The caller may go on training a live network, and later targets must explain the one that was loaded."""
    given = request.user_code.given
    if not isinstance(given["classifier"], nn.Module):
        return request
    copied = {**given, "classifier": call_for_network(given["classifier"])}
    return replace(request, user_code=replace(request.user_code, given=copied))


def without_input(step: Step, role: str) -> Step:
    return replace(step, inputs={other: id for other, id in step.inputs.items() if other != role})


class PreparedTask:
    """It holds no worker and no scratch space between calls, so it needs no closing."""

    def __init__(self, request: Request) -> None:
        self.request, self.settings = _with_own_network(request), request.config.run
        self.has_data = not lacks_data(self.settings)
        first = self.request if self.has_data else on_stand_ins(self.request)
        # Only the built-in classifier is trained here. A user's will be called in this process anyway.
        with open_engine(_without_workers(first) if self.settings.classifier else first) as engine:
            try:
                prepared = prepare(first, engine)
            except UsageError as error:
                if self.has_data and takes_default_data(self.settings):
                    raise UsageError(
                        f"{error}. The data is {self.settings.data}, since none was given; "
                        "give --data, or for a method that needs none, --size"
                    ) from None
                raise
        self.plugins, self.trial, self._devices = prepared.plugins, prepared.trials[0], engine.devices
        self._outcomes = {id: engine.history.outcomes[id] for id in (DATA, self.trial.classifier_id)}
        self.notes = engine.resources.display.notes
        self.data_entry = engine.history.required(DATA)
        self._data = engine.history.required(DATA).facts(DataFacts)
        self.device = torch.device("cpu" if request.scheduler else engine.devices[0])
        """That of the work in this process."""
        if not self.has_data:
            self._require_stated_normalization()
        has_names = self.settings.classes or self.settings.label or request.data.classes != UNNAMED_CLASSES
        if not (self.has_data or has_names):
            outputs = tuple(range(len(self.classes)))
            names = tuple(map(str, outputs))
            view = DataView(shape=self.trial.data.shape, classes=names, keep=outputs, all_classes=names)
            self.trial = replace(self.trial, view=view)

    def _require_stated_normalization(self) -> None:
        """Without data no accuracy shows a wrong one, and for a network of ImageNet the default surely is."""
        is_stated = self.settings.normalize or "normalize" in self.request.config.asked
        if len(self.classes) == IMAGENET_CLASSES and not is_stated:
            raise UsageError(
                "the classifier has ImageNet's 1,000 outputs, and such networks take normalised images; "
                "give --normalize imagenet (in Python, normalize='imagenet'), or none if it normalises by itself"
            )

    @property
    def classes(self) -> tuple[str, ...]:
        return self.trial.data.classes

    @contextmanager
    def engine(self, workers: bool = False, read_only: bool = False, quiet: bool = False) -> Iterator[Engine]:
        """An engine that has the data and the classifier."""
        request = replace(self.request, quiet=self.request.quiet or quiet)
        with open_engine(request if workers else _without_workers(request), read_only) as engine:
            engine.devices = self._devices
            engine.history.outcomes.update(self._outcomes.items())
            yield engine

    def _trial_for(self, target: int) -> Trial:
        trial, count = self.trial, len(self.classes)
        if not self.has_data or count == 2:
            others = tuple(other for other in range(count) if other != target)
            return replace(trial, goal=replace(trial.goal, sources=others, target=target))
        if target == trial.goal.target:
            return trial
        request, settings = self.request, self.settings.model_copy(update={"tasks": ("multiclass",), "target": None})
        goal = goal_for(self.classes[target], settings, request.data)
        config = replace(request.config, run=settings)
        (aimed,) = lay_out_trials(config, [goal], request.data.classes, self._data, request.user_code)
        goal = aimed.goal
        if goal.nearest:
            step = sources_step(replace(trial, goal=goal))
            with self.engine() as engine:
                engine.run([step])
            goal = replace(goal, sources=engine.history.required(step.id).facts(SourceFacts).sources)
        return replace(trial, goal=goal)

    def plan(self, target: int) -> Plan:
        """An empty plan for one image."""
        return Plan(replace(self._trial_for(target), factuals=1), self.plugins, self.settings)

    def steps(self, plan: Plan, ids: Iterable[StepId]) -> list[Step]:
        """These steps and all that lead to them, with the costs from which the time left is told."""
        needed = {step.id for step in plan.needed_for(ids)}
        steps = [step for step in with_costs(plan) if step.id in needed]
        # No plugin may learn from the stand-ins.
        return steps if self.has_data else [without_input(step, "data") for step in steps]

    def context(self, step: Step, engine: Engine) -> Context:
        """What a worker would be handed for this step."""
        job = engine.job_or_outcome(replace(step, fresh=True))
        assert isinstance(job, Job)
        return Context(job, self.device)

    def classifier_context(self) -> Context:
        """A context that can build the classifier, and nothing of a plugin."""
        with self.engine() as engine:
            return self.context(factuals_step(self.trial), engine)
