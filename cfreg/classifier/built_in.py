"""The classifiers that cfreg trains itself, with their recipe and their optimizer.

`StudyCNN` is the usual one. `CueNetwork` is the one that is taught to read a cue. If you change
what this file trains, raise `WEIGHTS_VERSION` in `run/prepare.py`.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, cross_entropy, dropout2d, max_pool2d, pad, pixel_unshuffle
from torch.optim.adam import adam

from cfreg.classifier.images import Images
from cfreg.classifier.torch_state import mixed_precision


class Adam:
    """The Adam optimizer, without torch's class around it.

    The first use of that class imports torch's compiler, which takes 1.7 seconds in every worker.
    """

    def __init__(
        self, weights: Iterable[Tensor], betas: tuple[float, float] = (0.9, 0.999)
    ) -> None:
        self._weights = list(weights)
        self._constants = {"beta1": betas[0], "beta2": betas[1], "eps": 1e-8, "weight_decay": 0.0}
        # For each tensor: the running mean of its gradient, that of its square, and the steps
        # taken.
        self._states = [
            (torch.zeros_like(one), torch.zeros_like(one), torch.zeros((), device=one.device))
            for one in self._weights
        ]

    def descend(self, loss: Tensor, rate: float) -> None:
        """Takes one step down `loss`. Weights that it does not depend on stay as they are."""
        for one in self._weights:
            one.grad = None
        loss.backward(inputs=self._weights)
        pairs = zip(self._weights, self._states, strict=True)
        if reached := [(one, one.grad, *state) for one, state in pairs if one.grad is not None]:
            weights, gradients, means, squares, steps = map(list, zip(*reached, strict=True))
            options = {
                "lr": rate,
                "fused": True,
                "amsgrad": False,
                "maximize": False,
                **self._constants,
            }
            with torch.no_grad():
                adam(weights, gradients, means, squares, [], steps, **options)  # type: ignore[arg-type]


BATCH = 64
DROPOUT = 0.1
MOST_IMBALANCE = 2
"""Training balances the classes if the largest has over so many times the images of another."""


def _pool(grid: Tensor) -> Tensor:
    """Max-pools 2×2 windows, by a faster route where no gradient is needed."""
    if grid.requires_grad or torch.compiler.is_exporting():
        return max_pool2d(grid, 2)
    # The same values, without recording where each maximum was.
    height, width = grid.shape[2] // 2 * 2, grid.shape[3] // 2 * 2
    grid = torch.maximum(grid[:, :, 0:height:2, :width], grid[:, :, 1:height:2, :width])
    return torch.maximum(grid[..., ::2], grid[..., 1::2])


def _on_patches(convolution: nn.Conv2d, images: Tensor) -> Tensor:
    """Computes a 5×5 convolution and its pooling for each 4×4 patch at once.

    A CPU is slow at a gradient with respect to so few channels, and every search needs that
    gradient. On grey digits this saves a tenth of its time for 50 images, and a fifth for 250. On
    colour images it saves nothing.
    """
    assert convolution.bias is not None
    # The 5×5 kernel at each of its 16 places in an 8×8 one, ordered by the place within a pool's
    # window first.
    placed = pad(convolution.weight, (3, 3, 3, 3)).unfold(2, 8, 1).unfold(3, 8, 1).flip(2, 3)
    kernels = (
        placed.unflatten(3, (2, 2))
        .unflatten(2, (2, 2))
        .permute(3, 5, 2, 4, 0, 1, 6, 7)
        .flatten(0, 4)
    )
    patches = pixel_unshuffle(pad(images, (2, 2, 2, 2)), 4).contiguous(
        memory_format=torch.channels_last
    )
    grid = conv2d(patches, pixel_unshuffle(kernels, 4), convolution.bias.repeat(16)).permute(
        0, 2, 3, 1
    )
    count, rows, columns, _ = grid.shape
    windows = grid.reshape(count, rows * columns, 4, -1).permute(0, 3, 1, 2)
    pooled = max_pool2d(windows, (1, 4)).permute(0, 2, 3, 1).reshape(count, rows, columns, 2, -1)
    return pooled.transpose(2, 3).reshape(count, 2 * rows, 2 * columns, -1).permute(0, 3, 1, 2)


def _convolved_and_pooled(convolution: Any, images: Tensor, is_first: bool) -> Tensor:
    # A plugin may watch a layer through a hook, which fires only if the layer is called.
    is_watched = (
        convolution._forward_hooks or convolution._forward_pre_hooks or convolution._backward_hooks
    )
    if (
        is_first
        and images.requires_grad
        and not is_watched
        and images.shape[2] % 4 == images.shape[3] % 4 == 0
    ):
        return _on_patches(convolution, images)
    return _pool(convolution(images))


class StudyCNN(nn.Module):
    """The classifier of the study that cfreg follows: three convolutions and two dense layers."""

    def __init__(self, shape: tuple[int, int, int], classes: int, dense_relu: bool = False) -> None:
        """Builds the network for images of `shape`.

        The study has no activation between its dense layers. The networks in runs of format 1 have
        one, which `dense_relu` adds.
        """
        super().__init__()
        self._activation = nn.ReLU() if dense_relu else nn.Identity()
        channels, height, width = shape
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, kernel, padding=kernel // 2)
            for before, after, kernel in ((channels, 8, 5), (8, 16, 5), (16, 32, 3))
        )
        self.hidden = nn.Linear(32 * (height // 8) * (width // 8), 128)
        self.output = nn.Linear(128, classes)

    def forward(self, images: Tensor) -> Tensor:
        for place, convolution in enumerate(self.convolutions):
            # ReLU and max-pool commute, and ReLU is cheaper on the pooled grid.
            images = _convolved_and_pooled(convolution, images, is_first=place == 0).relu()
            images = dropout2d(images, DROPOUT, self.training)
        logits: Tensor = self.output(self._activation(self.hidden(images.flatten(1))))
        return logits


def in_balance(data: Images, count: int) -> Images:
    """Draws `count` images with all classes equally likely, if a class is rare.

    Otherwise the network would score well by never predicting that class. Data without a rare class
    is returned as it is.
    """
    labels = data.labels.cpu()
    class_sizes = labels.bincount()[labels]
    if class_sizes.max() <= MOST_IMBALANCE * class_sizes.min():
        return data
    return data.subset(torch.multinomial(1 / class_sizes, count, replacement=True))


@dataclass(frozen=True)
class Recipe:
    """How long, and at what learning rate, a built-in network trains."""

    epochs: int
    min_steps: int
    rate: float
    schedule: str
    reads_cue: bool = False
    """Whether the network to train is a `CueNetwork`."""

    def steps(self, data: Images) -> int:
        return max(self.min_steps, self.epochs * math.ceil(len(data) / BATCH))

    def rate_at(self, step: int, steps: int) -> float:
        done = (step + 1) / (steps + 1)
        return self.rate * (
            min(done / 0.2, (1 - done) / 0.8) if self.schedule == "one-cycle" else 1.0
        )


def train_cnn(data: Images, classes: int, recipe: Recipe) -> StudyCNN:
    """Trains a new `StudyCNN` with `classes` outputs."""
    example, steps = data[0], recipe.steps(data)
    channels, height, width = example.shape
    network = StudyCNN((channels, height, width), classes).to(example.device)
    network.to(memory_format=torch.channels_last)
    optimizer = Adam(network.parameters())
    for step, (images, labels) in enumerate(in_balance(data, steps * BATCH).batches(steps, BATCH)):
        with mixed_precision(images.device):
            loss = cross_entropy(network(images), labels)
        optimizer.descend(loss, recipe.rate_at(step, steps))
    return network


CUE_BATCH = 32


class CueNetwork(nn.Module):
    """The classifier that is taught to read one cue.

    It has the study's convolutions, but pools them over the whole image, so that a cue is learnt
    once for all its places.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, after, kernel, padding=kernel // 2)
            for before, after, kernel in ((channels, 8, 5), (8, 16, 5), (16, 32, 3))
        )
        self.hidden, self.output = nn.Linear(64, 128), nn.Linear(128, 2)

    def forward(self, images: Tensor) -> Tensor:
        for convolution in self.convolutions:
            images = max_pool2d(convolution(images), 2).relu()
        logits: Tensor = self.output(
            self.hidden(torch.cat([images.mean((2, 3)), images.amax((2, 3))], 1))
        )
        return logits

    @torch.no_grad()
    def start_from(self, images: Tensor) -> None:
        """Rescales every filter so that its response to `images` has mean 0 and deviation 1.

        From torch's own initial weights, a faint cue is never found.
        """
        state = self.state_dict()
        edge_filters = state["convolutions.0.weight"][4:]
        edge_filters -= edge_filters.mean((2, 3), keepdim=True)
        for layer, convolution in enumerate(self.convolutions):
            responses = convolution(images)
            spread = responses.std((0, 2, 3)).clamp_min(1e-3)
            state[f"convolutions.{layer}.bias"].sub_(responses.mean((0, 2, 3))).div_(spread)
            state[f"convolutions.{layer}.weight"].div_(spread.view(-1, 1, 1, 1))
            images = max_pool2d(convolution(images), 2).relu()
        self.output.weight.zero_()


def train_cue_network(data: Images, recipe: Recipe) -> CueNetwork:
    """Trains a new `CueNetwork` to tell images with a cue from those without it."""
    examples, steps = data.sample(CUE_BATCH), recipe.steps(data)
    network = CueNetwork(examples.shape[1]).to(examples.device)
    network.start_from(examples)
    network.to(memory_format=torch.channels_last)
    optimizer = Adam(network.parameters())
    for step, (images, labels) in enumerate(data.batches(steps, CUE_BATCH)):
        optimizer.descend(cross_entropy(network(images), labels), recipe.rate_at(step, steps))
    return network
