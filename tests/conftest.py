import copy
import hashlib
import os
import sys

import numpy as np
import pytest
import torch

from cfreg.classifier.built_in import train_cnn
from support import TOY_CNN, Site, toy_arrays


@pytest.fixture(autouse=True)
def toy_data(scratch_folders):
    images, labels = toy_arrays()
    np.savez("toy.npz", images=images, labels=labels)


_toy_classifiers = {}


def _train_once(data, classes, recipe):
    """Hundreds of tests train one toy classifier, from one random state.

    Workers and other recipes still train.
    """
    if (recipe.min_steps, recipe.rate) != (
        TOY_CNN["min_steps"],
        TOY_CNN["rate"],
    ) or data.labels.device.type != "cpu":
        return train_cnn(data, classes, recipe)
    content = b"".join(
        part.numpy().tobytes() for part in (data[:], data.labels, torch.get_rng_state())
    )
    key = hashlib.sha256(content).digest(), data[0].shape, classes, recipe, torch.get_num_threads()
    if key not in _toy_classifiers:
        _toy_classifiers[key] = train_cnn(data, classes, recipe), torch.get_rng_state()
    network, state_after = _toy_classifiers[key]
    torch.set_rng_state(state_after)
    return copy.deepcopy(network)


@pytest.fixture(autouse=True)
def toy_classifiers_train_once(monkeypatch):
    monkeypatch.setattr("cfreg.steps.tasks.train_cnn", _train_once)


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path / "site")
    site.path.mkdir()
    monkeypatch.syspath_prepend(site.path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONPATH", str(site.path), prepend=os.pathsep)
    yield site
    site.forget()
