"""Finds a classifier's last layer, and fits it again so that it ignores some edits."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

import cfreg

FOLDS = 3
PAIRINGS, DECAYS = (0.1, 1.0, 10.0), (0.001, 0.01, 0.1)
"""The strengths that are tried for the two penalties of `_fit`."""


def _refusal(reason: str) -> cfreg.UsageError:
    return cfreg.UsageError(
        f"the last layer cannot be fitted again, because {reason}; train the network anew on "
        "images in which the shortcut does not go with the class"
    )


class LastLayer:
    """The dense layer whose outputs are the classifier's scores."""

    def __init__(self, classifier: cfreg.Classifier, images: Tensor) -> None:
        self._classifier = classifier
        layers = {
            layer: name
            for name, layer in classifier.network.named_modules()
            if isinstance(layer, nn.Linear)
        }
        calls, probabilities = self._calls(list(layers), images)
        if not calls:
            raise _refusal("the classifier calls no torch.nn.Linear")
        self.layer, _, scores = calls[-1]
        if scores.shape[1:] == (1,):
            scores = torch.cat([torch.zeros_like(scores), scores], 1)
        if scores.shape != probabilities.shape or not torch.allclose(
            scores.softmax(1), probabilities, atol=1e-3
        ):
            raise _refusal(f"the scores are not simply the outputs of {layers[self.layer]!r}")

        uses = sum(
            weights is self.layer.weight
            for _, weights in classifier.named_parameters(remove_duplicate=False)
        )
        if uses != 1 or sum(layer is self.layer for layer, _, _ in calls) > 1:
            raise _refusal(f"the weights of {layers[self.layer]!r} are shared or computed")

    @torch.no_grad()
    def _calls(
        self, layers: Sequence[nn.Linear], images: Tensor
    ) -> tuple[list[tuple[nn.Linear, Tensor, Tensor]], Tensor]:
        """Each call of these layers with its input and output, and the classifier's answer."""
        calls = []

        def record(layer: nn.Linear, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            calls.append((layer, inputs[0][: len(images)], output[: len(images)].clone()))

        hooks = [layer.register_forward_hook(record) for layer in layers]
        try:
            return calls, self._classifier(images).softmax(1)
        finally:
            for hook in hooks:
                hook.remove()

    def inputs(self, images: Tensor) -> Tensor:
        """`[N, D]`: what enters the layer."""
        calls, _ = self._calls([self.layer], images.to(self.layer.weight.device))
        return calls[0][1].cpu()

    @torch.no_grad()
    def refit(self, examples: "Examples") -> None:
        """Replace the layer's weights, with the penalties that do best on held-out examples."""
        outputs, has_bias = self.layer.out_features, self.layer.bias is not None
        candidates = product(PAIRINGS if len(examples.edited) else PAIRINGS[:1], DECAYS)
        best = max(candidates, key=lambda pair: _held_out(examples, outputs, has_bias, *pair))
        weight, bias = _fit(examples, outputs, has_bias, *best)
        self.layer.weight.copy_(weight)
        if has_bias:
            self.layer.bias.copy_(bias)


@dataclass(frozen=True)
class Examples:
    """What enters the last layer for training images, and for edited copies of some of them."""

    plain: Tensor
    labels: Tensor
    weights: Tensor
    """How much each image counts."""
    edited: Tensor
    origins: Tensor
    """For each edited copy, the place of its image."""

    def subset(self, is_kept: Tensor) -> "Examples":
        new_places, copies = is_kept.cumsum(0) - 1, is_kept[self.origins]
        return Examples(
            self.plain[is_kept],
            self.labels[is_kept],
            self.weights[is_kept],
            self.edited[copies],
            new_places[self.origins[copies]],
        )

    def mean(self, of_plain: Tensor, of_edited: Tensor) -> Tensor:
        """A weighted mean of values, in which the images count as much as their copies."""
        parts = [(of_plain, self.weights), (of_edited, self.weights[self.origins])]
        means = [values @ weights / weights.sum() for values, weights in parts if len(values)]
        return torch.stack(means).mean()


def _losses(scores: Tensor, labels: Tensor) -> Tensor:
    if scores.shape[1] == 1:
        return binary_cross_entropy_with_logits(scores[:, 0], labels.float(), reduction="none")
    return cross_entropy(scores, labels, reduction="none")


@torch.enable_grad()
def _fit(
    examples: Examples, outputs: int, has_bias: bool, pairing: float, decay: float
) -> tuple[Tensor, Tensor]:
    """Logistic regression on the images and their copies. Returns its weights and its bias.

    `pairing` penalises any difference between the scores of an image and of its copy (Kannan et al.
    2018), and `decay` penalises large weights.
    """
    centre = examples.plain.mean(0) * has_bias
    spread = examples.plain.std(0)
    spread = spread + 0.1 * spread.mean() + 1e-6  # so that a rare feature is not blown up
    plain, edited = ((one - centre) / spread for one in (examples.plain, examples.edited))
    weight = torch.zeros(outputs, len(centre), requires_grad=True)
    bias = torch.zeros(outputs, requires_grad=True)
    optimizer = torch.optim.LBFGS([weight, bias], max_iter=80, line_search_fn="strong_wolfe")

    def objective() -> Tensor:
        optimizer.zero_grad()
        before, after = (one @ weight.T + has_bias * bias for one in (plain, edited))
        loss = examples.mean(
            _losses(before, examples.labels), _losses(after, examples.labels[examples.origins])
        )
        moved = (after - before[examples.origins]).square().sum() / max(1, after.numel())
        total = loss + pairing * moved + decay * weight.square().sum()
        total.backward()
        return total

    optimizer.step(objective)
    unscaled = weight.detach() / spread
    return unscaled, bias.detach() - unscaled @ centre


def _held_out(
    examples: Examples, outputs: int, has_bias: bool, pairing: float, decay: float
) -> float:
    """The accuracy of `_fit` on images that it did not see and on their copies, over all folds."""
    folds, accuracies = torch.arange(len(examples.labels)) % FOLDS, []
    for fold in range(FOLDS):
        weight, bias = _fit(examples.subset(folds != fold), outputs, has_bias, pairing, decay)
        unseen, are_right = examples.subset(folds == fold), []
        for inputs, rows in ((unseen.plain, slice(None)), (unseen.edited, unseen.origins)):
            scores = inputs @ weight.T + bias
            predicted = scores.argmax(1) if outputs > 1 else (scores[:, 0] > 0).long()
            are_right.append((predicted == unseen.labels[rows]).float())
        accuracies.append(float(unseen.mean(*are_right)))
    return sum(accuracies) / FOLDS
