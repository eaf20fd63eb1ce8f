"""What comes before the plugins' work: their settings, the devices, the data, classifiers and factuals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from cfreg.engine.engine import Engine
from cfreg.engine.workers import LocalPool
from cfreg.errors import UsageError
from cfreg.pipeline.cues import plant_cues, require_cue_learnt
from cfreg.pipeline.describe import describe_plugins
from cfreg.pipeline.loading import load_data
from cfreg.pipeline.preflight import show_classifier
from cfreg.pipeline.request import Request
from cfreg.pipeline.thaw import require_same_data, thaw
from cfreg.planning.cue_trials import Planting
from cfreg.planning.devices import choose_devices, device_notes, devices_step
from cfreg.planning.selection import Chosen
from cfreg.planning.trials import Trial, classifier_step, factuals_step, lay_out_trials, sources_step
from cfreg.steps.facts import ClassifierFacts, DeviceFacts, FactualFacts, SourceFacts


@dataclass(frozen=True)
class Prepared:
    plugins: Mapping[str, Chosen]
    """With their facts."""
    trials: Sequence[Trial]
    gpus: Sequence[str]
    planting: Planting | None = None


def use_devices(request: Request, engine: Engine) -> list[str]:
    """Returns the names of the GPUs."""
    settings = request.config.run
    if settings.device == "cpu":
        return []
    step = devices_step(on_cluster=bool(request.scheduler))
    engine.run([step])
    found = engine.history.required(step.id).facts(DeviceFacts)
    for note in device_notes(found):
        engine.resources.display.say(note)
    engine.devices = choose_devices(settings.device, len(found.cuda), found.mps)
    if settings.workers is None and not request.scheduler and engine.devices != ("cpu",):
        engine.resources.replace_pool(LocalPool(len(engine.devices)))
    return found.cuda


def _with_classifier(trial: Trial, engine: Engine) -> Trial:
    if trial.classifier_id not in engine.history.outcomes:  # a dry run trains none
        return trial
    return replace(trial, classifier=engine.history.required(trial.classifier_id).facts(ClassifierFacts))


def with_sources(trial: Trial, engine: Engine) -> Trial:
    if not trial.goal.nearest or trial.classifier is None:
        return trial
    step = sources_step(trial)
    engine.run([step])
    outcome = engine.history.outcomes[step.id]
    if outcome.status == "skipped":
        raise UsageError(f"--source nearest:K cannot be used: {outcome.reason}")
    sources = engine.history.required(step.id).facts(SourceFacts).sources
    return replace(trial, goal=replace(trial.goal, sources=sources))


def prepare(request: Request, engine: Engine, dry_run: bool = False) -> Prepared:
    config = request.config
    plugins = describe_plugins(request.plugins, config, request.registry, engine)
    gpus = use_devices(request, engine)
    data = load_data(request, engine)
    if request.suite:
        require_same_data(request.suite, engine.history)
    trials = lay_out_trials(config, request.goals, request.data.classes, data, request.user_code)
    planting = None
    if config.run.cues:
        planting, trials = plant_cues(trials[0], plugins, config, engine, dry_run)
    if request.suite:
        thaw(request.suite, trials, engine)
    engine.run([classifier_step(t, config) for t in trials], cached_only=dry_run and not config.run.classifier)
    trials = [_with_classifier(trial, engine) for trial in trials]
    for trial in trials:
        show_classifier(trial, config, engine.resources.display)
        require_cue_learnt(trial)
    return Prepared(plugins, [with_sources(trial, engine) for trial in trials], gpus, planting)


def with_factuals(prepared: Prepared, engine: Engine, dry_run: bool = False) -> list[Trial]:
    """Choose each trial's factuals, of which there may be fewer than were asked for."""
    trials, planting = prepared.trials, prepared.planting
    engine.run(planting.factual_steps(trials) if planting else map(factuals_step, trials), cached_only=dry_run)
    counted = []
    for trial in trials:
        found = trial.factuals
        if trial.factuals_id in engine.history.outcomes:
            found = len(engine.history.required(trial.factuals_id).facts(FactualFacts).ids)
        if found < trial.factuals:
            engine.resources.display.say(
                f"note: {trial.goal.name} has {found} correctly classified factuals of the {trial.factuals} asked for"
            )
        counted.append(replace(trial, factuals=found))
    return counted
