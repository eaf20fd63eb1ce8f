"""Finds what is private in a run: the names of the factuals' files, and answers that are training images."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from cfreg.data.copies import TrainingImages
from cfreg.data.dataset import DataSet
from cfreg.engine.engine import Engine
from cfreg.engine.history import History
from cfreg.engine.store import Arrays
from cfreg.pipeline.stored_data import test_files
from cfreg.planning.plan import Plan
from cfreg.planning.trials import Trial
from cfreg.runlog import RunLog, StepId
from cfreg.steps.facts import FactualFacts
from cfreg.steps.ids import DATA


def _short_names(files: Sequence[Path]) -> list[str]:
    """A name has only as many of its folders as it takes to tell the files apart."""
    depth = 1
    while len({file.parts[-depth:] for file in files}) < len(set(files)):
        depth += 1
    return ["/".join(file.parts[-depth:]) for file in files]


def file_names(data: DataSet, trials: Sequence[Trial], engine: Engine) -> Arrays:
    """Samples named `task/files`, for the first repeat. There are none unless the data is image files."""
    history, samples = engine.history, {}
    names = np.array(_short_names(test_files(data, history.required(DATA), engine.resources.store)))
    for trial in trials:
        if len(names) and trial.repeat == 0 and (own := history.output(trial.data_id)):
            with safe_open(own.path, "numpy") as file:
                of_task = names[np.isin(file.get_tensor("test_labels"), trial.goal.keep)]
            samples[f"{trial.goal.name}/files"] = of_task[history.required(trial.factuals_id).facts(FactualFacts).ids]
    return samples


def _answers(plan: Plan, row: str, history: History) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each block of a row's counterfactuals, beside their factuals."""
    factuals = history.required(plan.trial.factuals_id).arrays()["images"]
    for id in (id for id in history.outcomes if isinstance(id, StepId)):  # an imported row has no steps in the plan
        if (id.trial, id.kind, id.explainer) == (plan.trial.name, "explain", row) and (entry := history.output(id)):
            answers, block = entry.arrays()["images"], slice(*plan.trial.blocks[id.numbers[0]])
            inputs = factuals[block].repeat(math.prod(answers.shape[1:3]), 0) / np.float32(255)
            yield answers.reshape(inputs.shape), inputs


def mark_copying_rows(log: RunLog, plans: Sequence[Plan], history: History) -> None:
    """Mark each row, whatever its method, that answered with a training image in any task."""
    rows = {row for task in log.tasks for row in task.explainers}
    training = TrainingImages(history.required(plans[0].trial.data_id).path) if rows else None
    for row in rows:
        blocks = (block for plan in plans for block in _answers(plan, row, history))
        is_copying = any(training and training.are_copied_in(*block).any() for block in blocks)
        for task in log.tasks:
            task.explainers[row].is_sealed = is_copying
