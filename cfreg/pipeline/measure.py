"""Plans all that a request asks for, runs it, and gathers the outcome."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from cfreg.engine.engine import Engine
from cfreg.engine.job import Step
from cfreg.engine.store import Arrays
from cfreg.errors import UsageError
from cfreg.pipeline.importing import check_import, take_answers
from cfreg.pipeline.prepare import Prepared, prepare, with_factuals
from cfreg.pipeline.privacy import mark_copying_rows
from cfreg.pipeline.questions import make_questions
from cfreg.pipeline.request import Request
from cfreg.pipeline.screening import enter_shares, screen_rows
from cfreg.pipeline.thaw import require_remade_alike
from cfreg.planning.costs import with_costs
from cfreg.planning.join import Joined, join
from cfreg.planning.plan import Plan
from cfreg.planning.selection import require_something_to_score
from cfreg.runfolder.collect import collect
from cfreg.runfolder.machine import hardware
from cfreg.runlog import RunLog


@dataclass(frozen=True)
class Planned:
    prepared: Prepared
    plans: Sequence[Joined]


def plan_run(request: Request, engine: Engine, dry_run: bool = False) -> Planned:
    require_something_to_score(request.plugins, request.registry)
    for broken in request.registry.broken:
        engine.resources.display.say(f"warning: {broken}")
    for plugin in request.plugins.values():
        if plugin.imported:
            check_import(plugin.imported, request)
    prepared = prepare(request, engine, dry_run)
    trials = with_factuals(prepared, engine, dry_run)
    plans = [join(Plan(trial, prepared.plugins, request.config.run)) for trial in trials]
    if not plans[0].series:
        raise UsageError("none of the chosen metrics applies at the site of a chosen perturbation, or at site none")
    return Planned(prepared, plans)


def steps_of(planned: Planned) -> list[Step]:
    return [step for joined in planned.plans for step in with_costs(joined.plan)]


def measure(request: Request, planned: Planned, engine: Engine, began: float) -> tuple[RunLog, Arrays]:
    """`began` is the `time.perf_counter()` from which the run's seconds count."""
    plugins = planned.prepared.plugins
    if imported := [plugin for plugin in plugins.values() if plugin.imported]:
        tasks = [make_questions(joined.plan, engine) for joined in planned.plans]
        for plugin in imported:
            take_answers(plugin, tasks, engine)
    engine.run(steps_of(planned))
    disputed = screen_rows(request, [joined.plan for joined in planned.plans], engine)
    engine.resources.pool.close()
    if request.suite:
        require_remade_alike(request.suite, engine.history)
    log, scores = collect(
        request.config,
        plugins,
        planned.plans,
        engine.history,
        seconds=time.perf_counter() - began,
        hardware=hardware(engine.devices, planned.prepared.gpus, cluster=bool(request.scheduler)),
        broken=request.registry.broken if "all" in request.config.run.explainers else [],
        notes=engine.resources.display.notes,
    )
    if not (request.data.public or request.config.run.include_private):
        mark_copying_rows(log, [joined.plan for joined in planned.plans], engine.history)
    if disputed is not None:
        enter_shares(disputed, log)
    return log, scores
