"""Steps that give a task its classifier, and test it."""

import hashlib
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor, nn

from cfreg.classifier.classifier import Classifier
from cfreg.classifier.cnn import Recipe, StudyCNN, train_cnn
from cfreg.classifier.cue_network import CueNetwork, train_cue_network
from cfreg.classifier.images import Images, batch_rows
from cfreg.classifier.likeness import agree, fingerprint
from cfreg.classifier.networks import with_weights
from cfreg.classifier.outputs import MULTILABEL_ADVICE
from cfreg.classifier.probe import Probe, accuracies, has_gradient, predictions
from cfreg.classifier.readings import better_reading
from cfreg.classifier.user_code import call_for_network
from cfreg.classifier.weights import load_weights
from cfreg.data.dataset import MAX_SIDE
from cfreg.engine.job import SHIPPED
from cfreg.errors import UsageError
from cfreg.hashing import digest
from cfreg.plugin.instances import checked_state
from cfreg.steps.actions import LoadClassifier, TrainClassifier
from cfreg.steps.context import Context, Result
from cfreg.steps.facts import ClassifierFacts


def accuracy_images(context: Context, built_in: bool) -> Images:
    """Fewer for a user's network, which may be slow."""
    test = context.split("test")
    order = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))
    return test.subset(order[: 10_000 if built_in else 2000])


def examples(test: Images) -> Tensor:
    """The images on which networks are probed and compared."""
    return test[: min(64, max(16, batch_rows(test[:1])))]


def _tested(
    context: Context, network: nn.Module, wrapping: dict[str, Any], test: Images, load: LoadClassifier | None = None
) -> Result:
    """`load` is None for the built-in network."""
    wrapped = Classifier(network, context.data.shape, **wrapping).to(context.device)
    weights = checked_state(wrapped.network.state_dict(), "the classifier's state_dict")
    began = time.perf_counter()
    predicted = predictions(wrapped, test)
    seconds_per_image = (time.perf_counter() - began) / len(test)
    accuracy, balanced = accuracies(predicted, test)
    code, better = load and load.code, None
    if load and load.advise:
        better = better_reading(network, wrapping, test, predicted, context.data.classes, load.knows_preprocessing)
    probabilities = wrapped.probabilities(examples(test))
    meaning = [(name, value) for name, value in wrapping.items() if name == "label" or (name == "bgr" and value)]
    facts = ClassifierFacts(
        built_in=code is None,
        reads_cue=isinstance(network, CueNetwork),
        wrapping=wrapping,
        accuracy=accuracy,
        balanced_accuracy=balanced,
        tested_on=len(test),
        has_gradient=has_gradient(wrapped, test[:4]),
        identity=digest(hashlib.sha256(save(weights)).hexdigest(), wrapping.get("normalize"), *meaning)[:16],
        behaviour=digest(probabilities.tolist(), code),
        outputs=probabilities.shape[1],
        advice=str(better or ""),
        advises_preprocessing=better is not None and better.is_preprocessing,
        fingerprint=[] if code is None else fingerprint(wrapped, context.data.shape, context.device),
    )
    return Result(weights, facts, seconds_per_image)


def train_built_in(data: Images, classes: int, recipe: Mapping[str, Any]) -> nn.Module:
    steps = Recipe(**recipe)
    return train_cue_network(data, steps) if steps.reads_cue else train_cnn(data, classes, steps)


def train_classifier(action: TrainClassifier, context: Context) -> Result:
    if context.has(SHIPPED):
        network = with_weights(StudyCNN(action.data.shape, len(action.data.keep)), context.load(SHIPPED))
    else:
        network = train_built_in(context.split("train"), len(action.data.keep), action.recipe)
    return _tested(context, network, {"channels_last": True}, accuracy_images(context, built_in=True))


def _check_count(action: LoadClassifier, scores: Tensor) -> None:
    """Every output must have a known meaning."""
    count, names = scores.shape[1], action.data.classes
    returns = f"for {len(scores)} images the classifier returns scores of shape {list(scores.shape)}"
    fits = count == action.expected or (action.or_more and count > action.expected)
    if action.outputs == "multilabel":
        if not fits and count > 1:
            raise UsageError(
                f"{returns}, but the data has {action.expected} labels; name all outputs in order with --classes, "
                f"or number the one to explain, as in --classes '{count - 1}={names[1]}'"
            )
    elif action.label is not None:
        if count > 2 or (count == 2 == action.expected and action.outputs == "auto"):
            raise UsageError(f"{returns}, and --label leaves two classes. {MULTILABEL_ADVICE}")
    elif not fits and (count, action.expected) != (1, 2):
        numbered = ",".join(f"{name if name.isdecimal() else 'N'}={name}" for name in names[:10])
        raise UsageError(
            f"{returns}, but the data has {len(names)} classes; name all outputs in order with --classes (a list, "
            "a .txt file or imagenet)"
            + (f", or number the data's: --classes '{numbered}'" if count > len(names) else "")
        )


def _require_rebuilt_alike(
    context: Context, network: nn.Module, weights: Mapping[str, Tensor], wrapping: dict[str, Any], images: Tensor
) -> None:
    """Every later step builds the network anew and gives it the stored weights."""
    rebuilt = with_weights(call_for_network(context.live.user_code["classifier"]), weights)
    with torch.no_grad():
        own, copied = (
            Classifier(one, context.data.shape, **wrapping).to(context.device)(images) for one in (network, rebuilt)
        )
    if not agree(own, copied):
        raise UsageError(
            "the classifier gives other scores when it is built again and given its own state_dict. Register all its "
            "weights (nn.ModuleList in place of a list, register_buffer for a tensor), and let no call of forward() "
            "or second call of eval() change them"
        )


def load_classifier(action: LoadClassifier, context: Context) -> Result:
    test = accuracy_images(context, built_in=False)
    network = call_for_network(context.live.user_code["classifier"]).cpu()
    if action.weights:
        load_weights(network, Path(action.weights), action.weights_key)
    probe = Probe(network, examples(test), action.normalize, action.bgr, MAX_SIDE)
    _check_count(action, probe.scores)
    wrapping = probe.wrapping(action.outputs)
    if action.outputs == "multilabel" and probe.scores.shape[1] > 1:
        wrapping["label"] = action.label
    result = _tested(context, network, wrapping, test, action)
    _require_rebuilt_alike(context, network, result.tensors, wrapping, examples(test))
    return result
