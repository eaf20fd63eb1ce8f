"""Tests a user's network before a run relies on it.

`Probe` finds out how the network wants to be called and what it returns. It refuses a network that
fails on the images, or that draws random numbers, however rarely they change its scores. The
functions after it measure a wrapped classifier's gradient and accuracy.
"""

import copy
import inspect
import pickle
import random
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from cfreg.classifier.classifier import Classifier, agree, scores_of, settle_outputs, tensor_of
from cfreg.classifier.images import Images
from cfreg.classifier.user_code import FunctionNetwork, private_copy, tensor_attributes
from cfreg.errors import UsageError, one_line

_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
USUAL_SIDES = (224, 256, 384, 28, 32, 64, 96, 128, 299, 448, 512, 518)
"""The sizes that are tried, in this order, on a network that fails on the images."""


def _own_generators(network: nn.Module) -> list[Any]:
    """Finds the random generators that a network holds, or that its layers' files define."""
    # A deep copy lists in its memo every object that it reached. The weights need no copying for
    # that.
    tensors = (*tensor_attributes(network), *network.parameters())
    memo: dict[int, Any] = {id(tensor): tensor for tensor in tensors}
    copy.deepcopy(network, memo)
    reached = list(memo[id(memo)])

    forwards = {
        getattr(layer.forward, "__func__", None)
        for layer in network.modules()
        if "forward" in dir(layer)
    }
    for forward in forwards:
        reached += getattr(forward, "__globals__", {}).values()
    return [
        one
        for one in reached
        if isinstance(one, _GENERATORS) and not isinstance(one, random.SystemRandom)
    ]


def _random_states(own: list[Any]) -> bytes:
    """Records the states of the global generators and of `own`, to compare them later."""
    generators = [torch.default_generator, *torch.cuda.default_generators, *own]
    states = [
        one.get_state().tolist() if isinstance(one, torch.Generator) else one for one in generators
    ]
    return pickle.dumps([states, random.getstate(), np.random.get_state()])


def _draws_random_numbers(network: nn.Module, call: Callable[[], object]) -> bool:
    """Whether each of a few calls advances a random state.

    One call is no proof, since the first may draw numbers to set up a lazy layer.
    """
    own = _own_generators(network)
    for _ in range(3):
        before = _random_states(own)
        call()
        if _random_states(own) == before:
            return False
    return True


def _further_arguments(network: nn.Module) -> list[str]:
    """Names the arguments that the network's `forward` requires after the images."""
    try:
        parameters = list(inspect.signature(network.forward).parameters.values())[1:]
    except ValueError:  # TorchScript
        return []
    named = [one for one in parameters if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY)]
    return [one.name for one in named if one.default is one.empty]


class Probe:
    """Finds out how a user's network wants to be called, and what it returns.

    Each test runs a fresh copy of the network, since the network may keep state.
    """

    def __init__(
        self,
        network: nn.Module,
        images: Tensor,
        normalize: Sequence[Sequence[float]] | None,
        bgr: bool,
        max_side: int = 0,
    ) -> None:
        """Computes the network's `scores` for the images, or says why it cannot.

        `max_side` is the most that `--size` may be, and serves only that advice.
        """
        self._network = network
        self._images = images if len(images) > 1 else torch.cat([images, images])
        self._given: dict[str, Any] = {"normalize": normalize, "bgr": bgr}

        try:
            output = self._output(self._images)
        except UsageError:
            raise
        except Exception as error:
            raise UsageError(self._advice_on(error, max_side)) from error

        if output.shape[:1] != self._images.shape[:1]:
            raise UsageError(
                f"for {len(self._images)} images the classifier returns scores of shape "
                f"{list(output.shape)}, which is not a row for each"
            )
        if sum(side > 1 for side in output.shape[1:]) > 1:
            raise UsageError(
                f"for {len(self._images)} images the classifier returns {list(output.shape)}, "
                "which is a map of scores and not a score for each class. Pool it in your "
                "function, as in:\n"
                "    network.register_forward_hook(lambda module, inputs, output: "
                "output.flatten(2).mean(2))"
            )
        self.scores = scores_of(output, self._images)

    def _wrapped(self, **options: Any) -> Classifier:
        network = private_copy(self._network)
        wrapped = Classifier(network, self._images.shape[1:], **self._given | options)
        return wrapped.to(self._images.device)

    @torch.no_grad()
    def _output(self, images: Tensor, **options: Any) -> Tensor:
        return tensor_of(self._wrapped(**options)._raw(images))

    def _output_if_any(self, images: Tensor, **options: Any) -> Tensor | None:
        try:
            return self._output(images, **options)
        except Exception:
            return None

    def _shape_that_works(self) -> tuple[int, int | None] | None:
        """Searches for a shape of images that the network accepts.

        It returns the channels, and the side of a square or None for the images' own size.
        """
        own_channels = self._images.shape[1]
        other_channels = 3 if own_channels == 1 else 1
        for side, channels in product((None, *USUAL_SIDES), (own_channels, other_channels)):
            images = self._images[:2, :1].expand(-1, channels, -1, -1)
            if side:
                images = interpolate(images, side)
            options = {} if channels == own_channels else {"normalize": None}
            if self._output_if_any(images, **options) is not None:
                return channels, side
        return None

    @torch.no_grad()
    def _works_without_hooks(self) -> bool:
        wrapped = self._wrapped()
        for layer in wrapped.network.modules():
            layer._forward_hooks.clear()
        with suppress(Exception):
            wrapped._raw(self._images)
            return True
        return False

    def _unmoved_tensors(self) -> list[str]:
        """Names the tensors that `network.to(device)` left behind, being plain attributes."""
        return [
            f"{place}.{name}".lstrip(".")
            for place, layer in self._network.named_modules()
            for name, value in vars(layer).items()
            if isinstance(value, Tensor) and value.device != self._images.device
        ]

    def _advice_on(self, error: Exception, max_side: int) -> str:
        """Says why the network fails on the images, and what to do.

        The advice is a hook and no wrapper, since a hook leaves the weights' names as they are.
        """
        raised = f"It raised {one_line(error)}"
        if names := _further_arguments(self._network):
            values = ", ".join(f"{name}={name}" for name in names)
            return (
                f"the classifier's forward() needs {' and '.join(names)} beside the images, and "
                "cfreg gives it only images. Choose one value for all images in your function, "
                "and pass it on with:\n"
                f"    network.register_forward_pre_hook(lambda _, x, __: (x, dict({values})), "
                "with_kwargs=True)"
            )
        if self._works_without_hooks():
            return (
                "a forward hook of the classifier fails, such as a CAM tool leaves behind; remove "
                f"it. {raised}"
            )
        if "device" in str(error) and (names := self._unmoved_tensors()):
            return (
                f"the classifier's tensor {names[0]} is a plain attribute, so it does not move to "
                f"{self._images.device} with the weights; make it a buffer with register_buffer. "
                f"{raised}"
            )
        if re.search(r"half|float16|double|float64", str(error), re.IGNORECASE):
            return (
                "the classifier casts to another precision, and cfreg computes in float32; take "
                f"the cast out. {raised}"
            )

        channels, side = self._shape_that_works() or (self._images.shape[1], None)
        if channels != self._images.shape[1]:
            kind = "grey" if channels == 1 else "colour"
            return f"the classifier takes {kind} images; add --channels {channels}. {raised}"

        shape = "×".join(map(str, self._images.shape[1:]))
        fails = f"the classifier fails on images of {shape} (channels × height × width)"
        if side is None:
            is_of_shapes = re.search("shape|size|dimension|channel", str(error), re.IGNORECASE)
            return f"{fails}{'; --size or --channels may help' if is_of_shapes else ''}. {raised}"
        if side <= max_side:
            return (
                f"{fails}, and works at {side}×{side}; give --size the size that it was trained "
                f"at. {raised}"
            )
        return (
            f"{fails}. It works at {side}×{side}, which is more than --size allows, so enlarge "
            "the images in your function with:\n"
            "    network.register_forward_pre_hook(lambda _, x: "
            f"torch.nn.functional.interpolate(x[0], {side}, mode='bilinear'))"
        )

    def _needs_batch(self) -> bool:
        """Whether the network goes wrong on one image alone, but not on two copies of it.

        A network whose scores depend on the other images in the batch is refused.
        """
        one, in_batch = self._images[:1], self.scores[:1]
        alone = self._output_if_any(one)
        if (
            alone is not None
            and alone.shape[:1] == (1,)
            and agree(in_batch, scores_of(alone, one), 1e-3)
        ):
            return False

        pair = torch.cat([one, one])
        doubled = self._output_if_any(pair)
        if doubled is None or not agree(in_batch, scores_of(doubled, pair)[:1], 1e-3):
            raise UsageError(
                "the classifier's scores for an image depend on the other images in its batch; "
                "look for a mean or a softmax over the batch, a BatchNorm without running "
                "statistics, a fixed batch size, or autocast"
            )
        return True

    @torch.no_grad()
    def _writes_to_input(self) -> bool:
        wrapped = self._wrapped()
        given = wrapped._network_input(self._images)
        version = given._version
        wrapped.network(given)
        return given._version != version

    @torch.no_grad()
    def _refuse_chance(self) -> None:
        repeats = agree(self.scores, scores_of(self._output(self._images), self._images))
        wrapped = self._wrapped()
        if isinstance(self._network, FunctionNetwork):  # it may draw numbers for a request's id
            if not repeats:
                raise UsageError(
                    "the classifier answers differently each time for the same images. Look for "
                    "dropout, an augmentation or noise in it"
                )
        elif not repeats or _draws_random_numbers(
            wrapped.network, lambda: wrapped._raw(self._images[:2])
        ):
            raise UsageError(
                "the classifier is random even in eval mode: its forward() draws random numbers. "
                "Look for an augmentation or noise that ignores self.training, or for dropout "
                "called with training=True"
            )

    def wrapping(self, outputs: str) -> dict[str, Any]:
        """Finds the keyword arguments that wrap the network as a `Classifier`.

        `outputs` is the value of `--outputs`.
        """
        images, scores = self._images, self.scores
        if scores.isnan().any() or (scores.isinf().any() and outputs != "log-probabilities"):
            raise UsageError(
                "the classifier returns NaN or infinite scores; check its weights and --normalize"
            )
        self._refuse_chance()

        reordered = self._output_if_any(images, channels_last=True)  # `view` refuses that layout
        with torch.no_grad():
            outputs = settle_outputs(self._wrapped()._raw, images, outputs)
        return self._given | {
            "outputs": outputs,
            "channels_last": reordered is not None and agree(scores, scores_of(reordered, images)),
            "in_place": self._writes_to_input(),
            "needs_batch": self._needs_batch(),
        }


def has_gradient(classifier: Classifier, images: Tensor) -> bool:
    """Whether the classifier has a gradient at these images that is finite and not all zero."""
    inputs = images.clone().requires_grad_()
    try:
        (gradient,) = torch.autograd.grad(classifier(inputs).diff(dim=1)[:, 0].sum(), inputs)
    except Exception:
        return False
    return bool(gradient.isfinite().all() and gradient.any())


def predictions(classifier: Classifier, test: Images) -> Tensor:
    """Classifies all the images, and returns their classes on the CPU."""
    batches = (test[start : start + 256] for start in range(0, len(test), 256))
    return torch.cat([classifier.probabilities(batch).argmax(1) for batch in batches]).cpu()


def accuracies(predicted: Tensor, test: Images) -> tuple[float, float]:
    """Computes the accuracy, and the balanced accuracy, which is its mean over the classes."""
    labels = test.labels.cpu()
    correct = (predicted == labels).double()
    by_class = [correct[labels == label].mean() for label in labels.unique().tolist()]
    return float(correct.mean()), float(torch.stack(by_class).mean())
