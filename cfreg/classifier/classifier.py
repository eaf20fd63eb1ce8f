"""Logits from whatever a network ends in."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cfreg.classifier.built_in import StudyCNN
from cfreg.classifier.images import batch_rows
from cfreg.errors import Skip, UsageError

_SQUASHES = {"softmax", "log_softmax", "sigmoid", "log_sigmoid"}
MULTILABEL_ADVICE = (
    "If it has a sigmoid for each label, explain one of them with --outputs multilabel --label NAME"
)


class _LastSquash(TorchFunctionMode):
    """Remembers the last softmax or sigmoid.

    Its input is exact where a log of its output saturates.
    """

    name = ""
    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in _SQUASHES and args:
            self.name, self.before, self.after = func.__name__, args[0], result
        return result

    def made(self, output: Any) -> bool:
        """Whether the network's output is this function's, at most reshaped."""
        if self.after is None or not isinstance(output, Tensor):
            return False
        return (
            output is self.after or output._base is self.after
        ) and output.numel() == self.after.numel()


def tensor_of(output: Any) -> Tensor:
    if isinstance(output, Mapping) and "logits" in output:
        output = output["logits"]
    output = getattr(output, "logits", output)
    if not isinstance(output, Tensor):
        key = repr(next(iter(output), 0)) if isinstance(output, Mapping) else "0"
        raise UsageError(
            f"the classifier returns a {type(output).__name__}, not one tensor of scores. Pick "
            "them out in your function, as in:\n"
            f"    network.register_forward_hook(lambda module, inputs, output: output[{key}])"
        )
    return output


def scores_of(output: Any, images: Tensor) -> Tensor:
    """The `[N, K]` scores in a network's output, K being 1 for a single score.

    N is that of the images, since a network that ends in `squeeze()` drops the axis for one image.
    """
    return tensor_of(output).reshape(images.shape[0], -1).float()


def logits_of(
    network: Callable[[Tensor], Any], images: Tensor, outputs: str, label: int | None = None
) -> Tensor:
    """With `label`, only that output counts, as the single score of a binary task."""
    columns = slice(None) if label is None else slice(label, label + 1)
    if outputs == "logits":
        logits = scores_of(network(images), images)[:, columns]
    else:
        with _LastSquash() as squash:
            raw = network(images)
        logits = scores_of(raw, images)[:, columns]
        if squash.made(raw) and (label is None or "sigmoid" in squash.name):
            logits = scores_of(squash.before, images)[:, columns]
        elif logits.shape[1] == 1:
            logits = torch.logit(logits if outputs == "probabilities" else logits.exp(), eps=1e-7)
        elif outputs == "probabilities":
            logits = logits.clamp_min(torch.finfo(torch.float32).tiny).log()
    return torch.cat([torch.zeros_like(logits), logits], 1) if logits.shape[1] == 1 else logits


def settle_outputs(network: Callable[[Tensor], Any], images: Tensor, given: str) -> str:
    """Logits, probabilities or log-probabilities: what `--outputs` says if real images bear it out,
    else a guess.
    """
    with _LastSquash() as squash:
        raw = network(images)
    scores, ending = scores_of(raw, images), squash.name if squash.made(raw) else ""
    in_unit_range = bool(((scores >= 0) & (scores <= 1)).all())
    if given == "probabilities" and not in_unit_range:
        raise UsageError(
            "--outputs is probabilities, but the classifier's outputs leave [0, 1]; leave the "
            "option out"
        )
    if given == "multilabel" or (scores.shape[1] == 1 and given == "auto"):
        return (
            "probabilities"
            if in_unit_range
            else "log-probabilities"
            if ending.startswith("log")
            else "logits"
        )
    if scores.shape[1] == 1:
        return given
    if "sigmoid" in ending:
        raise UsageError(
            f"the classifier ends in a sigmoid, so its outputs are no softmax. {MULTILABEL_ADVICE}"
        )
    total_of = {"probabilities": scores.sum(1), "log-probabilities": scores.exp().sum(1)}
    sums_to_one = {kind: bool(((total - 1).abs() < 1e-3).all()) for kind, total in total_of.items()}
    if given == "auto" and not in_unit_range:
        return "log-probabilities" if sums_to_one["log-probabilities"] else "logits"
    kind = "probabilities" if given == "auto" else given
    if not sums_to_one.get(kind, True):
        raise UsageError(
            f"the classifier's outputs would be {kind}, but those do not sum to 1. "
            f"{MULTILABEL_ADVICE}; if they are logits, say --outputs logits"
        )
    return kind


def _earlier(node: Any) -> list[Any]:
    return [earlier for earlier, _ in node.next_functions if earlier is not None]


def _cut_points(last: Any) -> set[Any]:
    """The operations of an autograd graph that no path from its output to its input avoids."""
    readers: Counter[Any] = Counter()
    nodes = [last]
    for node in nodes:  # grows as the graph is walked
        for earlier in _earlier(node):
            readers[earlier] += 1
            if readers[earlier] == 1:
                nodes.append(earlier)
    cuts, ready, open_ends = set(), [last], {last}
    while ready:
        node = ready.pop()
        open_ends.remove(node)
        if not open_ends:
            cuts.add(node)
        for earlier in _earlier(node):
            open_ends.add(earlier)
            readers[earlier] -= 1
            if not readers[earlier]:
                ready.append(earlier)
    return cuts


def trunk_layers(
    network: nn.Module, scores: Callable[[Tensor], Tensor], images: Tensor
) -> list[nn.Module]:
    """The layers after the first, without those inside a branch, such as a residual block or a
    gate.

    Branches show only in the gradient, so a network that has none keeps all its layers.
    """
    entered: dict[nn.Module, Any] = {}

    def record(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        entered.setdefault(layer, inputs[0].grad_fn if inputs else None)

    # In a transformer, what a block passes on enters a LayerNorm.
    layers = [
        layer
        for layer in network.modules()
        if isinstance(layer, nn.Conv2d | nn.Linear | nn.LayerNorm)
    ]
    hooks = [layer.register_forward_pre_hook(record) for layer in layers]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            last = scores(images.clone().requires_grad_()).grad_fn
    except RuntimeError:  # a network that leaves torch refuses images that need a gradient
        with torch.no_grad():
            last = scores(images).grad_fn
    finally:
        for hook in hooks:
            hook.remove()
    hidden = list(entered)[1:]
    if last is None:
        return hidden
    cuts, first_readers = _cut_points(last), dict[Any, nn.Module]()
    for layer in hidden:
        if entered[layer] in cuts:
            first_readers.setdefault(entered[layer], layer)
    return list(first_readers.values())


class _Reached(Exception):
    """Ends a forward pass at the layer that was asked for."""


class Classifier(nn.Module):
    """Frozen, in eval mode, and normalising internally: `[N, C, H, W]` pixels to `[N, K]`
    logits.
    """

    _mean: Tensor
    _std: Tensor

    def __init__(
        self,
        network: nn.Module,
        shape: Sequence[int],
        *,
        normalize: Sequence[Sequence[float]] | None = None,
        outputs: str = "logits",
        channels_last: bool = False,
        bgr: bool = False,
        label: int | None = None,
        in_place: bool = False,
        needs_batch: bool = False,
    ) -> None:
        """`label` is the one output that counts. The last two say that the network overwrites its
        input, and that it mistreats a lone image.
        """
        super().__init__()
        self.network = network.float().eval()
        self._shape, self._outputs, self._channels_last = tuple(shape), outputs, channels_last
        self._bgr, self._label, self._in_place, self._needs_batch = (
            bgr,
            label,
            in_place,
            needs_batch,
        )
        self._normalizes = normalize is not None
        for name, values in zip(("_mean", "_std"), normalize or ([0.0], [1.0]), strict=True):
            self.register_buffer(name, torch.tensor(values).view(1, -1, 1, 1), persistent=False)
        for weights in network.parameters():
            weights.requires_grad_(False)
            if channels_last and weights.ndim == 4:
                weights.data = weights.data.to(memory_format=torch.channels_last)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stay in eval mode, even inside a module that is being trained."""
        return super().train(False)

    def get_parameter(self, target: str) -> nn.Parameter:
        """Torch's own refuses the weights of a TorchScript network, which are plain tensors."""
        found = dict(self.named_parameters())
        return found[target] if target in found else super().get_parameter(target)

    def _network_input(self, images: Tensor) -> Tensor:
        """A tensor of the network's own, which it may overwrite."""
        if self._bgr:
            images = images.flip(1)
        if self._normalizes:
            images = (images - self._mean) / self._std
        layout = torch.channels_last if self._channels_last else torch.contiguous_format
        images = images.contiguous(memory_format=layout)
        return images if self._normalizes else images.clone()

    def _raw(self, images: Tensor) -> Any:
        if torch.is_autocast_enabled("cpu") and not isinstance(self.network, StudyCNN):
            # Nobody knows how a user's network bears fewer digits.
            with torch.autocast("cpu", enabled=False):
                return self._raw(images.float())
        if not (self._in_place and images.requires_grad):
            return self.network(self._network_input(images))
        # The backward pass needs tensors as they were before the network overwrote them.
        with torch.autograd.graph.saved_tensors_hooks(
            lambda saved: saved.detach().clone(), lambda kept: kept
        ):
            return self.network(self._network_input(images))

    def forward(self, images: Tensor) -> Tensor:
        if self._needs_batch and len(images) == 1:
            return self.forward(torch.cat([images, images]))[:1]
        return logits_of(self._raw, images, self._outputs, self._label)

    if TYPE_CHECKING:

        def __call__(self, images: Tensor) -> Tensor: ...

    @torch.no_grad()
    def probabilities(self, images: Tensor) -> Tensor:
        """`[N, K]` softmax probabilities of any number of images, without gradients."""
        return torch.cat([self(batch).softmax(1) for batch in images.split(batch_rows(images))])

    def features(self, images: Tensor, depth: float = 1.0) -> Tensor:
        """What enters a layer that the whole signal passes through: the second at depth 0, the last
        at depth 1.
        """
        if not 0 <= depth <= 1:
            raise ValueError(f"depth must lie in [0, 1], not {depth}")
        if self._needs_batch and len(images) == 1:
            return self.features(torch.cat([images, images]), depth)[:1]
        if not self._hidden_layers:
            raise Skip(
                "the classifier has no hidden convolution or dense layer to read features from"
            )

        def stop(_: nn.Module, inputs: tuple[Tensor, ...]) -> None:
            raise _Reached(inputs[0])

        layer = self._hidden_layers[round(depth * (len(self._hidden_layers) - 1))]
        try:
            with layer.register_forward_pre_hook(stop):
                self._raw(images)
        except _Reached as reached:
            features: Tensor = reached.args[0]
            return features
        raise Skip("the classifier does not use the same layers for every image")

    @cached_property
    def _hidden_layers(self) -> list[nn.Module]:
        return trunk_layers(self.network, self.forward, self._mean.new_zeros(2, *self._shape))


FINGERPRINT_OUTPUTS = 16


def agree(first: Tensor, second: Tensor, share: float = 0.0) -> bool:
    """To within a share of the largest score, since another batch, layout or device rounds
    otherwise.
    """
    if first.shape != second.shape:
        return False
    largest = float(first.nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(first, second, rtol=1e-3, atol=1e-4 + share * largest, equal_nan=True)


@torch.no_grad()
def fingerprint(classifier: Classifier, shape: Sequence[int], device: torch.device) -> list[float]:
    """Some logits of two fixed images of noise. They need no data, and give none away."""
    noise = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    logits = classifier(noise.to(device))[:, :FINGERPRINT_OUTPUTS]
    return logits.nan_to_num(0, 0, 0).flatten().tolist()
