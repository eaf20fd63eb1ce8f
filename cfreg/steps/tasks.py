"""Steps that give a task its classifier, and test it."""

import hashlib
import io
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from cfreg.classifier import standalone
from cfreg.classifier.built_in import CueNetwork, Recipe, StudyCNN, train_cnn, train_cue_network
from cfreg.classifier.classifier import MULTILABEL_ADVICE, Classifier, agree, fingerprint
from cfreg.classifier.images import Images, batch_rows
from cfreg.classifier.probe import Probe, accuracies, has_gradient, predictions
from cfreg.classifier.readings import better_reading
from cfreg.classifier.user_code import call_for_network, with_weights
from cfreg.classifier.weights import load_weights
from cfreg.data.dataset import MAX_SIDE
from cfreg.engine.job import SHIPPED
from cfreg.errors import Skip, UsageError, one_line
from cfreg.files import derive_seed, digest
from cfreg.plugin.building import checked_state
from cfreg.steps.actions import (
    ChooseFactuals,
    ChooseRealTargets,
    ChooseSources,
    ClassifierFacts,
    FactualFacts,
    LoadClassifier,
    MakePortable,
    PortableFacts,
    SourceFacts,
    TrainClassifier,
)
from cfreg.steps.context import Context, Result


def accuracy_images(context: Context, built_in: bool) -> Images:
    """Fewer for a user's network, which may be slow."""
    test = context.split("test")
    order = torch.randperm(len(test), generator=torch.Generator().manual_seed(0))
    return test.subset(order[: 10_000 if built_in else 2000])


def examples(test: Images) -> Tensor:
    """The images on which networks are probed and compared."""
    return test[: min(64, max(16, batch_rows(test[:1])))]


def _tested(
    context: Context,
    network: nn.Module,
    wrapping: dict[str, Any],
    test: Images,
    load: LoadClassifier | None = None,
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
        better = better_reading(
            network, wrapping, test, predicted, context.data.classes, load.knows_preprocessing
        )
    probabilities = wrapped.probabilities(examples(test))
    meaning = [
        (name, value)
        for name, value in wrapping.items()
        if name == "label" or (name == "bgr" and value)
    ]
    facts = ClassifierFacts(
        built_in=code is None,
        reads_cue=isinstance(network, CueNetwork),
        wrapping=wrapping,
        accuracy=accuracy,
        balanced_accuracy=balanced,
        tested_on=len(test),
        has_gradient=has_gradient(wrapped, test[:4]),
        identity=digest(
            hashlib.sha256(save(weights)).hexdigest(), wrapping.get("normalize"), *meaning
        )[:16],
        behaviour=digest(probabilities.tolist(), code),
        outputs=probabilities.shape[1],
        advice=str(better or ""),
        advises_preprocessing=better is not None and better.is_preprocessing,
        fingerprint=[]
        if code is None
        else fingerprint(wrapped, context.data.shape, context.device),
    )
    return Result(weights, facts, seconds_per_image)


def train_built_in(data: Images, classes: int, recipe: Mapping[str, Any]) -> nn.Module:
    steps = Recipe(**recipe)
    return train_cue_network(data, steps) if steps.reads_cue else train_cnn(data, classes, steps)


def train_classifier(action: TrainClassifier, context: Context) -> Result:
    if context.has(SHIPPED):
        network = with_weights(
            StudyCNN(action.data.shape, len(action.data.keep)), context.load(SHIPPED)
        )
    else:
        network = train_built_in(context.split("train"), len(action.data.keep), action.recipe)
    return _tested(
        context, network, {"channels_last": True}, accuracy_images(context, built_in=True)
    )


def _check_count(action: LoadClassifier, scores: Tensor) -> None:
    """Every output must have a known meaning."""
    count, names = scores.shape[1], action.data.classes
    returns = (
        f"for {len(scores)} images the classifier returns scores of shape {list(scores.shape)}"
    )
    fits = count == action.expected or (action.or_more and count > action.expected)
    if action.outputs == "multilabel":
        if not fits and count > 1:
            raise UsageError(
                f"{returns}, but the data has {action.expected} labels; name all outputs in order "
                "with --classes, or number the one to explain, as in --classes "
                f"'{count - 1}={names[1]}'"
            )
    elif action.label is not None:
        if count > 2 or (count == 2 == action.expected and action.outputs == "auto"):
            raise UsageError(f"{returns}, and --label leaves two classes. {MULTILABEL_ADVICE}")
    elif not fits and (count, action.expected) != (1, 2):
        numbered = ",".join(f"{name if name.isdecimal() else 'N'}={name}" for name in names[:10])
        raise UsageError(
            f"{returns}, but the data has {len(names)} classes; name all outputs in order with "
            "--classes (a list, a .txt file or imagenet)"
            + (f", or number the data's: --classes '{numbered}'" if count > len(names) else "")
        )


def _require_rebuilt_alike(
    context: Context,
    network: nn.Module,
    weights: Mapping[str, Tensor],
    wrapping: dict[str, Any],
    images: Tensor,
) -> None:
    """Every later step builds the network anew and gives it the stored weights."""
    rebuilt = with_weights(call_for_network(context.live.user_code["classifier"]), weights)
    with torch.no_grad():
        own, copied = (
            Classifier(one, context.data.shape, **wrapping).to(context.device)(images)
            for one in (network, rebuilt)
        )
    if not agree(own, copied):
        raise UsageError(
            "the classifier gives other scores when it is built again and given its own "
            "state_dict. Register all its weights (nn.ModuleList in place of a list, "
            "register_buffer for a tensor), and let no call of forward() or second call of eval() "
            "change them"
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


def nearest_classes(classifier: Classifier, train: Images, target: int, count: int) -> list[int]:
    """The classes whose mean penultimate features are nearest to the target's, by cosine."""
    means = {}
    for label in train.labels.unique().tolist():
        members = train.of_class(label)
        parts = torch.arange(min(len(members), 2000)).split(batch_rows(members[:1]))
        means[label] = torch.cat(
            [classifier.features(members[rows]).flatten(1) for rows in parts]
        ).mean(0)
    others = [label for label in means if label != target]
    others.sort(
        key=lambda label: -float(torch.cosine_similarity(means[label], means[target], dim=0))
    )
    return sorted(others[:count])


def _correct_rows(classifier: Classifier, test: Images, label: int, seed: int) -> Iterator[int]:
    rows = sorted(
        (test.labels == label).nonzero()[:, 0].tolist(), key=lambda row: derive_seed(seed, row)
    )
    for batch in torch.tensor(rows).split(32) if rows else ():
        yield from batch[classifier.probabilities(test[batch]).argmax(1).cpu() == label].tolist()


def correctly_classified(
    classifier: Classifier, test: Images, sources: Sequence[int], count: int, seed: int
) -> list[int]:
    """Positions of correctly classified test images, taken from the source classes in turn."""
    queues = [_correct_rows(classifier, test, label, seed) for label in sources]
    chosen: list[int] = []
    while len(chosen) < count and (turn := [row for queue in queues for row in islice(queue, 1)]):
        chosen += turn
    return chosen[:count]


def _strip(module: torch.fx.GraphModule) -> None:
    """Keep the computation alone."""
    for node in list(module.graph.nodes):
        # Every cast leaves an assertion of the device and the precision with which the network was
        # traced.
        if node.target is torch.ops.aten._assert_tensor_metadata.default:
            module.graph.erase_node(node)
        # These hold the user's paths, lines of source and names of packages.
        for key in ("stack_trace", "nn_module_stack", "source_fn_stack", "from_node"):
            node.meta.pop(key, None)
    module.recompile()


def exported_program(classifier: nn.Module, shape: Sequence[int]) -> bytes:
    """A `torch.export` program that takes any number of images."""
    example, file = torch.zeros(2, *shape), io.BytesIO()
    program = torch.export.export(
        classifier, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
    )
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            _strip(module)
    torch.export.save(program, file)
    return file.getvalue()


def plain_files(cnn: nn.Module) -> dict[str, bytes]:
    """The built-in network's weights and a module that loads them, for a torch that cannot read
    such a program.
    """
    file = io.BytesIO()
    weights: dict[str, Any] = {name: tensor.numpy() for name, tensor in cnn.state_dict().items()}
    if isinstance(cnn, CueNetwork):
        weights["pooled"] = np.array(True)
    np.savez(file, **weights)
    return {
        "classifier.npz": file.getvalue(),
        "classifier.py": Path(standalone.__file__).read_bytes(),
    }


MOST_REAL_TARGETS, MOST_REAL_VALUES = 500, 2**24


def _as_factuals(test: Images, ids: list[int], context: Context) -> Result:
    rows = torch.tensor(ids)
    tensors = {
        "images": (test[rows] * 255).round().byte(),
        "labels": test.labels[rows],
        "ids": rows,
    }
    return Result(tensors, FactualFacts(ids=ids, seed=context.job.step.seed))


def choose_sources(action: ChooseSources, context: Context) -> Result:
    nearest = nearest_classes(
        context.classifier(), context.split("train"), action.target, action.count
    )
    return Result(facts=SourceFacts(sources=tuple(nearest)))


def choose_factuals(action: ChooseFactuals, context: Context) -> Result:
    test = context.split("test")
    ids = correctly_classified(
        context.classifier(), test, action.goal.sources, action.count, action.order
    )
    if not ids:
        raise UsageError(
            "no test image of the source classes is classified correctly, so there is nothing to "
            "explain"
        )
    return _as_factuals(test, ids, context)


def choose_real_targets(action: ChooseRealTargets, context: Context) -> Result:
    """Test images of the target, by which the judges are judged."""
    test = context.split("test")
    rows = (test.labels == action.goal.target).nonzero()[:, 0].cpu()
    if not len(rows):
        raise Skip("the test split has no image of the target")
    most = min(MOST_REAL_TARGETS, MOST_REAL_VALUES // math.prod(action.data.shape))
    return _as_factuals(test, rows[torch.randperm(len(rows))[:most]].tolist(), context)


def make_portable(action: MakePortable, context: Context) -> Result:
    """The files from which the classifier loads without cfreg and without its own code, as bytes by
    name.
    """
    network = with_weights(context.new_network(), context.load("classifier"))
    files, problem = plain_files(network) if context.classifier_facts.built_in else {}, ""
    wrapping: dict[str, Any] = context.classifier_facts.wrapping | {
        "channels_last": False,
        "needs_batch": False,
    }
    try:
        files["classifier.pt2"] = exported_program(
            Classifier(network, action.data.shape, **wrapping), action.data.shape
        )
    except Exception as error:
        problem = one_line(error)
    tensors = {
        name: torch.frombuffer(bytearray(content), dtype=torch.uint8)
        for name, content in files.items()
    }
    return Result(tensors, PortableFacts(problem=problem))
