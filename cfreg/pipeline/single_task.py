"""The task of a loaded explainer, which may lack a target, and even data."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cfreg.classifier.user_code import call_for_network
from cfreg.data import open_data
from cfreg.data.classes import with_outputs
from cfreg.data.dataset import DataSet, Outputs, Split, Splits
from cfreg.errors import UsageError
from cfreg.pipeline.request import Request
from cfreg.plugin.registry import Registry
from cfreg.settings.goals import Goal, resolve_goals
from cfreg.settings.run import RunSettings

UNNAMED_CLASSES = ("0", "1")
STAND_INS = 8
"""Images of noise in each split, on which a network is probed if there is no data."""


def names_a_target(settings: RunSettings) -> bool:
    return settings.target is not None and settings.target.strip().lower() != "all"


def takes_default_data(settings: RunSettings) -> bool:
    """Whether the user gave a network, and said nothing of its data."""
    return bool(settings.classifier) and "data" not in settings.model_fields_set


def lacks_data(settings: RunSettings) -> bool:
    return takes_default_data(settings) and settings.size is not None


def goal_for(target: str | None, settings: RunSettings, data: DataSet) -> Goal:
    """The goal that `cfreg bench` has for this target, so that the two share their training."""
    goals = resolve_goals(settings.model_copy(update={"target": target}), data)
    if len({goal.keep[goal.target] for goal in goals}) != 1 or (len(goals) > 1 and settings.tasks):
        raise UsageError("images are explained for one task at a time; name one --target, and at most one of --tasks")
    return max(goals, key=lambda goal: len(goal.keep))


def default_goal(settings: RunSettings, data: DataSet) -> Goal | None:
    """That of a data set which has a target of its own."""
    with suppress(UsageError):
        return goal_for(None, settings, data)
    return None


def _any_goal(settings: RunSettings, data: DataSet) -> Goal:
    """One whose classifier will serve for whichever target is named later."""
    if len(data.classes) > 2:
        if settings.tasks == ("binary",):
            raise UsageError("a binary task is made of two classes, so name its --target")
        settings = settings.model_copy(update={"tasks": settings.tasks or ("multiclass",)})
    refusals = []
    for index, name in enumerate(data.classes):
        if index not in data.without_images:
            try:
                return goal_for(name, settings, data)
            except UsageError as refusal:  # it may be among the sources
                refusals.append(refusal)
    raise refusals[0]


def _classes_alone(settings: RunSettings) -> DataSet:
    """A data set without images, whose classes are the network's outputs as far as the settings name them."""
    numbered = [name.partition("=")[2].strip() for name in settings.classes if "=" in name]
    empty = DataSet(tuple(numbered) or UNNAMED_CLASSES, lambda: None, dict)
    if settings.classes or settings.label is not None:
        return replace(with_outputs(empty, settings), without_images=frozenset())
    return replace(empty, outputs=Outputs(2, or_more=True))


def find_single_task(settings: RunSettings, registry: Registry | None = None) -> tuple[DataSet, Sequence[Goal]]:
    """The data, and the goal that decides which classifier is explained."""
    if settings.cues:
        raise UsageError("--cues makes a classifier for each cue, and this takes one; use it with cfreg bench")
    if lacks_data(settings):
        data = _classes_alone(settings)
        return data, [Goal("multiclass", tuple(range(len(data.classes))), (0,), 1, outputs=data.outputs)]
    data = open_data(settings, registry)
    if names_a_target(settings):
        return data, [goal_for(settings.target, settings, data)]
    return data, [default_goal(settings, data) or _any_goal(settings, data)]


@torch.no_grad()
def _channels_taken(classifier: Any, size: Sequence[int]) -> int:
    network = call_for_network(classifier).cpu().float().eval()
    for channels in (3, 1):
        with suppress(Exception):
            network(torch.zeros(2, channels, *size))
            return channels
    return 3  # the test of the classifier will say what is wrong


def on_stand_ins(request: Request) -> Request:
    """The request with noise for its data: enough to find out how a network is called, but not how accurate it is."""
    settings = request.config.run
    assert settings.size is not None
    shape = (settings.channels or _channels_taken(request.user_code.given["classifier"], settings.size), *settings.size)

    def read() -> Splits:
        train, test = np.random.RandomState(0).randint(256, size=(2, STAND_INS, *shape), dtype=np.uint8)
        labels = np.arange(STAND_INS, dtype=np.int64) % 2
        return {"train": Split(train, labels), "test": Split(test, labels)}

    data = replace(request.data, fingerprint=lambda: ("stand-ins", shape), read=read)
    # Noise cannot tell a better preprocessing, so that of the settings counts as stated.
    settings = settings.model_copy(update={"min_accuracy": 0})
    config = replace(request.config, run=settings, asked=(*request.config.asked, "normalize"))
    return replace(request, data=data, config=config, quiet=True)
