"""Hands the engine a suite's files, as the outputs of the steps that once made them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, RootModel
from safetensors.numpy import load

from cfreg.engine.engine import Engine
from cfreg.engine.history import History
from cfreg.engine.store import Arrays, Entry, Store
from cfreg.errors import RunError, UsageError
from cfreg.hashing import digest
from cfreg.planning.trials import Trial
from cfreg.plugin.registry import installed_version
from cfreg.sealing import content_digest, key_of
from cfreg.steps.facts import TruthFacts
from cfreg.steps.ids import DATA, PLANTED, StepId
from cfreg.suite.frozen import Suite


def _picked(trial: Trial, data: Arrays, ids: list[int]) -> Arrays:
    """`ids` count within the test images of the task's classes."""
    rows = np.flatnonzero(np.isin(data["test_labels"], trial.goal.keep))[ids]
    labels = np.searchsorted(trial.goal.keep, data["test_labels"][rows])
    return {"images": data["test_images"][rows], "labels": labels, "ids": np.array(ids)}


def _truths(offsets: Arrays, factuals: NDArray[Any], cue: int) -> Arrays:
    without_each = factuals[:, None] + offsets["without_each"][: len(factuals)]
    without_any = factuals + offsets["without_any"][: len(factuals)]
    return {"images": without_each[:, cue], "without_each": without_each, "without_any": without_any}


def _images(suite: Suite, trial: Trial, data: Arrays, key: str) -> Iterator[tuple[StepId, Arrays, BaseModel | None]]:
    picks, real = suite.manifest.picks, StepId("real-targets", trial.name)
    if facts := picks.get(str(real)):
        yield real, _picked(trial, data, facts.ids), facts
    facts = picks[str(trial.factuals_id)]
    facts = facts.model_copy(update={"ids": facts.ids[: trial.factuals]})
    factuals = _picked(trial, data, facts.ids)
    yield trial.factuals_id, factuals, facts
    if suite.manifest.truths and trial.cue is not None:
        truths = _truths(load(suite.read(suite.manifest.truths, key)), factuals["images"], trial.cue)
        yield trial.truths_id, truths, TruthFacts(cue=trial.cue)
    for perturbation in suite.manifest.log.plugins:
        if frozen := suite.manifest.offsets.get(f"{trial.name}/{perturbation}"):
            offsets = load(suite.read(frozen, key))["offsets"][: len(facts.ids)]
            inputs = (factuals["images"][:, None, None] + offsets).astype(np.float32) / 255
            for number, block in enumerate(replace(trial, factuals=len(facts.ids)).blocks):
                id = StepId("perturb", trial.name, plugin=perturbation, numbers=(number,))
                yield id, {"images": inputs[slice(*block)]}, None


def _training_steps(suite: Suite, trial: Trial) -> Iterator[StepId]:
    """All of which the suite may hold the weights."""
    yield trial.classifier_id
    for name, plugin in suite.manifest.log.plugins.items():
        yield StepId("pretrain", trial.name, plugin=name)
        yield StepId("fit", trial.name, plugin=name)
        for level_and_draw in product(range(len(plugin.levels)), range(plugin.draws)):
            yield StepId("change", trial.name, plugin=name, numbers=level_and_draw)


def _weights(suite: Suite, trial: Trial, store: Store, key: str) -> Iterator[tuple[StepId, Entry]]:
    """They go through the cache, which is all that a cluster's workers can see."""
    for id in _training_steps(suite, trial):
        if frozen := suite.manifest.weights.get(str(id)):
            write = partial(Path.write_bytes, data=suite.read(frozen, key))
            facts = RootModel[dict[str, Any]](frozen.meta)
            yield id, store.put("suite", digest(suite.checksum, str(id)), write, facts)


def require_same_data(suite: Suite, history: History) -> None:
    if content_digest(history.required(DATA).arrays()) == suite.manifest.data:
        return
    then, now = suite.manifest.log.versions["pillow"], installed_version("pillow")
    raise UsageError(
        f"these are not the images and labels from which the suite {suite.name} was made. If you have the right "
        f"files, your Pillow {now} decodes or resizes them otherwise; the suite was made with Pillow {then}"
    )


def thaw(suite: Suite, trials: Sequence[Trial], engine: Engine) -> None:
    require_remade_alike(suite, engine.history)
    store, data = engine.resources.store, engine.history.required(trials[0].data_id).arrays()
    key = "" if suite.is_public else key_of(engine.history.required(DATA).arrays())
    for trial in trials:
        frozen = replace(trial, repeat=0)  # all repeats share what the suite holds
        for id, entry in _weights(suite, frozen, store, key):
            engine.history.give(replace(id, trial=trial.name), entry)
        for id, arrays, facts in _images(suite, frozen, data, key):
            name = digest(suite.checksum, str(id), trial.factuals)
            engine.history.give(replace(id, trial=trial.name), store.put_arrays("suite", name, arrays, facts))


def require_remade_alike(suite: Suite, history: History) -> None:
    made = {str(id): outcome.entry for id, outcome in history.outcomes.items()}
    for step, wanted in suite.manifest.remade.items():
        if (entry := made.get(step)) and content_digest(entry.arrays()) != wanted:
            what = "planting the cues" if step == str(PLANTED) else step
            raise RunError(f"{what} no longer gives what it gave when the suite {suite.name} was made")
