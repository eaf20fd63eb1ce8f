"""First guesses at how long steps take, for a cache that has not yet timed their like."""

import math
from dataclasses import replace

from cfreg.engine.job import Cost, Step
from cfreg.hashing import digest
from cfreg.planning.plan import Plan
from cfreg.steps import actions
from cfreg.steps.ids import StepId

MNIST_VALUES = 784
SEARCH_PASSES, TRAINING_PASSES, TESTING_PASSES = 100, 60_000, 3000
"""Forward passes of one image that equal a typical search, a training, and a test of accuracy."""


def _images(plan: Plan, id: StepId, action: actions.OnBlock) -> int:
    """How many a step on one block explains."""
    facts = next((one.facts for one in plan.of_kind("perturbation") if one.name == id.plugin), None)
    return (action.block[1] - action.block[0]) * (len(facts.levels) * facts.draws if facts else 1)


def _cost(plan: Plan, id: StepId, step: Step, pass_seconds: float) -> Cost:
    action, size = step.action, math.prod(plan.trial.data.shape) / MNIST_VALUES
    owner = next((one for one in plan.of_kind("explainer") if one.name == (id.explainer or id.plugin)), None)
    searches = bool(owner and any(one.facts.needs_gradients for one in owner.with_all_used()))
    search_seconds = SEARCH_PASSES * pass_seconds + 0.005 * size if searches else 0.001
    units, guess = 1, 0.05
    if isinstance(action, actions.Pretrain):
        guess = 30 * size**0.5
    elif isinstance(action, actions.Fit):
        guess = 15 * size**0.5 + TRAINING_PASSES * pass_seconds if searches else 1.0
    elif isinstance(action, actions.TrainTogether):
        units, guess = len(action.seeds), TRAINING_PASSES * pass_seconds
    elif isinstance(action, actions.Change):
        trains = action.recipe and "together" not in step.inputs
        guess = (TRAINING_PASSES if trains else TESTING_PASSES) * pass_seconds
    elif isinstance(action, actions.Explain):
        units, guess = _images(plan, id, action), search_seconds
    elif isinstance(action, actions.Perturb) and action.adaptive:
        units, guess = _images(plan, id, action), 10 * search_seconds
    elif isinstance(action, actions.Validate):
        units, guess = plan.trial.factuals * (1 + len(action.levels) * action.draws), 2 * pass_seconds
    alike = action.model_dump(mode="json", include={"data", "settings", "uses", "recipe"})
    plugin = step.live.plugin.spec.name if step.live and step.live.plugin else ""
    whose = id.explainer if isinstance(action, actions.Perturb) else ""
    family = digest(action.kind, plugin, whose, alike, "together" in step.inputs, plan.trial.user_code.digests)[:16]
    return Cost(family, units, guess, once=digest(family, step.seed) if isinstance(action, actions.Pretrain) else "")


def with_costs(plan: Plan, pass_seconds: float) -> list[Step]:
    """`pass_seconds` is what the classifier takes for one image."""
    return [replace(step, cost=_cost(plan, id, step, pass_seconds)) for id, step in plan.steps.items()]
