"""Steps that make changed classifiers."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from cfreg.classifier.classifier import Classifier
from cfreg.classifier.images import Images, on_cpu
from cfreg.classifier.likeness import agree
from cfreg.classifier.networks import with_weights
from cfreg.classifier.probe import accuracies, predictions
from cfreg.classifier.user_code import call_for_network
from cfreg.classifier.weights import load_weights
from cfreg.engine.job import SHIPPED
from cfreg.errors import Skip
from cfreg.hashing import digest
from cfreg.plugin.instances import checked_state
from cfreg.steps.actions import Change
from cfreg.steps.classifiers import accuracy_images, examples, train_built_in
from cfreg.steps.context import Context, Result
from cfreg.steps.facts import ChangeFacts
from cfreg.steps.plugins import plugin_of
from cfreg.steps.seeding import seed_everything

_REGISTER = "weights in a plain list or attribute are not reached, so use nn.ModuleList and nn.Parameter"


class _AsTheNetworkSeesThem(Dataset[tuple[Tensor, int]]):
    """It never touches a GPU, which the forked workers of a `DataLoader` could not."""

    def __init__(self, data: Images, wrapping: dict[str, Any]) -> None:
        self._data, self._labels = on_cpu(data), data.labels.tolist()
        self._bgr, normalize = wrapping.get("bgr"), wrapping["normalize"]
        self._mean, self._std = (torch.tensor(values).view(-1, 1, 1) for values in normalize or ([0.0], [1.0]))

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = self._data[index]
        return ((image.flip(0) if self._bgr else image) - self._mean) / self._std, self._labels[index]


def _load(action: Change, context: Context, path: Path) -> Classifier:
    network = context.new_network()
    load_weights(network, Path(path), action.weights_key)
    return context.wrap(network)


def _train(action: Change, context: Context, data: Images, seed: int) -> Classifier:
    if context.classifier_facts.built_in:
        seed_everything(seed)
        return context.wrap(train_built_in(data, len(action.data.keep), action.recipe or {}))
    dataset = _AsTheNetworkSeesThem(data, context.classifier_facts.wrapping)
    # The seed is set after the import, since many training files set one of their own at the top.
    network = call_for_network(
        context.live.user_code["train"], dataset, seed, after_import=partial(seed_everything, seed)
    )
    return context.wrap(network)


@torch.no_grad()
def _checked_behaviour(
    action: Change, context: Context, changed: Classifier, rebuilt: Classifier, images: Tensor
) -> str:
    """`rebuilt` is what later steps will make of the weights of `changed`."""
    scores = rebuilt(images)
    if not agree(changed(images), scores):
        raise Skip(f"a changed model gives other scores once it is rebuilt from its state_dict; {_REGISTER}")
    if action.level == 0 and not action.recipe:  # no change was asked for
        return ""
    if torch.equal(scores, context.classifier()(images)):
        raise Skip(
            f"its model {action.draw + 1} answers exactly as the original, so it would test nothing. "
            f"Either it has the original's weights, or the network hides some: {_REGISTER}"
        )
    return digest(scores.tolist())


def change(action: Change, context: Context) -> Result:
    parts: dict[str, Callable[..., Any]] = {"load_classifier": partial(_load, action, context)}
    if action.recipe:
        parts["train_classifier"] = partial(_train, action, context)
    if context.has(SHIPPED):
        changed = context.classifier(SHIPPED)
    else:
        changed = plugin_of(context, **parts).change(action.level, action.draw, context.job.step.seed)
    if not isinstance(changed, Classifier):
        raise TypeError(f"change() returned a {type(changed).__name__}, not a cfreg.Classifier")
    weights = checked_state(changed.network.state_dict(), "change")
    # If the architecture differs, that fails here and not in every row.
    rebuilt = context.wrap(with_weights(context.new_network(), weights))
    test = accuracy_images(context, context.classifier_facts.built_in)
    behaviour = _checked_behaviour(action, context, changed, rebuilt, examples(test))
    accuracy, _ = accuracies(predictions(rebuilt, test), test)
    return Result(weights, ChangeFacts(accuracy=accuracy, behaviour=behaviour))
