"""Finds weights that were trained ahead of time, for a step that would train just those.

A distribution names a package in the entry-point group `cfreg_weights`. Each file there is called after the step that
made it and the version of the training code, so it serves no other.
"""

from collections.abc import Mapping
from functools import cache, partial
from importlib import import_module, metadata
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file

from cfreg.engine.job import SHIPPED, Step
from cfreg.engine.resources import Resources
from cfreg.engine.store import Entry
from cfreg.hashing import digest, known_file_digest
from cfreg.steps import actions

TRAINING = (actions.TrainClassifier, actions.Change, actions.Pretrain, actions.Fit)
VERSION = 1
"""Of the code that trains them. A test of cfreg-weights fails when that code changes and this does not."""
NOTE = "note: networks that are the same for every user came ready-trained; --from-scratch trains them here"


def file_name(step: Step, inputs: Mapping[str, Entry]) -> str:
    """Of the data, the settings, the seed and the classifier's weights. Unlike a cache key, it holds on any machine."""
    plugin = step.live and step.live.plugin and str(step.live.plugin.spec.implementation)
    contents = {role: entry.checksum for role, entry in inputs.items()}
    name = digest(step.action.kind, step.action.model_dump(mode="json"), step.seed, plugin, contents)[:20]
    return f"{name}-{VERSION}.safetensors"


@cache
def _folders() -> list[Path]:
    packages = (import_module(point.module) for point in metadata.entry_points(group="cfreg_weights"))
    return [Path(folder) for package in packages for folder in package.__path__]


def shipped_weights(resources: Resources, step: Step, inputs: Mapping[str, Entry]) -> Entry | None:
    """They go through the cache, which is all that a cluster's workers can see."""
    if not isinstance(step.action, TRAINING):
        return None
    for file in (folder / file_name(step, inputs) for folder in _folders()):
        if file.is_file():
            if NOTE not in resources.display.notes:
                resources.display.say(NOTE)
            # Half precision halves the files.
            weights = {k: v.astype(np.float32) if v.dtype == np.float16 else v for k, v in load_file(file).items()}
            store, key = resources.store, known_file_digest(file)
            return store.get(SHIPPED, key) or store.put(SHIPPED, key, partial(save_file, weights), None)
    return None
