"""Trains the networks of cfreg_weights that are missing or out of date, and deletes those that no
step would use.
"""

import os
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from cfreg.commands.bench import check_request
from cfreg.run.plan import plan_run, steps_of
from cfreg.run.prepare import TRAINING_ACTIONS, open_engine, shipped_file_name
from cfreg.settings import resolve_config

FOLDER = Path(__file__).parent / "cfreg_weights"
JOB = {
    "explainers": "identity",
    "perturbations": "retrain,subsample",
    "metrics": "validity,invalidation-rate,confirmed,im1,im2,kid",
    "device": "cpu",
}
PRESETS = ("quick", "paper")


def written(step, history):
    file = FOLDER / shipped_file_name(
        step, {role: history.required(id) for role, id in step.inputs.items()}
    )
    weights = {
        name: np.asarray(array, np.float16 if array.dtype == np.float32 else None)
        for name, array in history.required(step.id).arrays().items()
    }
    assert all(np.isfinite(array).all() for array in weights.values()), (
        f"{step.id} does not fit half precision"
    )
    save_file(weights, file)
    return file


def trains_a_network(step):
    """The fit of kid holds features of images, and takes no time."""
    return isinstance(step.action, TRAINING_ACTIONS) and (step.id.kind, step.id.plugin) != (
        "fit",
        "kid",
    )


def make(preset):
    request = check_request(resolve_config(None, JOB | {"preset": preset}))
    # The classifiers come first, since the names of the other files depend on their rounded
    # weights.
    with open_engine(request) as engine:
        plans, history = plan_run(request, engine), engine.history
        files = {written(history.steps[plan.trial.classifier_id], history) for plan in plans}
    with open_engine(request) as engine:
        steps = [step for step in steps_of(plan_run(request, engine)) if trains_a_network(step)]
        engine.run(steps)
        return files | {written(step, engine.history) for step in steps}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["CFREG_CACHE"] = cache
        current = {file for preset in PRESETS for file in make(preset)}
    for file in set(FOLDER.glob("*.safetensors")) - current:
        file.unlink()
