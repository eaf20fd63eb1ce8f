"""Building blocks for plugins. Networks adapt to an image's channels, height and width."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    adaptive_avg_pool2d,
    interpolate,
    leaky_relu,
    pad,
    pixel_shuffle,
    pixel_unshuffle,
    silu,
    softplus,
)

from cfreg.classifier.built_in import Adam
from cfreg.classifier.classifier import Classifier
from cfreg.classifier.images import Images
from cfreg.classifier.torch_state import mixed_precision

__all__ = [
    "VAE",
    "Decoder",
    "Encoder",
    "Optimizer",
    "UNet",
    "discriminator_loss",
    "frozen",
    "inpainted",
    "log_odds",
    "lost_detail",
    "mixed_precision",
    "randn",
    "usual_log_odds",
]


_PATCH = 4


def _grids(shape: Sequence[int]) -> list[tuple[int, int]]:
    """The patch grid, halved until neither side is over 8."""
    grids = [(math.ceil(shape[1] / _PATCH), math.ceil(shape[2] / _PATCH))]
    while max(grids[-1]) > 8:
        grids.append((math.ceil(grids[-1][0] / 2), math.ceil(grids[-1][1] / 2)))
    return grids


def _conv(before: int, after: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(before, after, 3, stride, padding=1)


class _ToPatches(nn.Conv2d):
    """An 8×8 convolution of stride 4, in a form whose backward pass is several times faster."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__(channels * _PATCH**2, width, 2)

    def forward(self, images: Tensor) -> Tensor:
        rim = _PATCH // 2
        images = pad(
            images, (rim, rim + -images.shape[3] % _PATCH, rim, rim + -images.shape[2] % _PATCH)
        )
        return super().forward(
            pixel_unshuffle(images, _PATCH).contiguous(memory_format=torch.channels_last)
        )


class _ToPixels(nn.Conv2d):
    def __init__(self, width: int, shape: Sequence[int]) -> None:
        super().__init__(width, shape[0] * _PATCH**2, 3, padding=1)
        self._height, self._width = shape[1:]
        # Every pixel of a patch starts from the same weights, so training starts without a
        # checkerboard.
        for values in (self.weight, self.bias):
            assert values is not None
            values.data = values.data[:: _PATCH**2].repeat_interleave(_PATCH**2, 0)

    def forward(self, grid: Tensor) -> Tensor:
        return pixel_shuffle(super().forward(grid), _PATCH)[
            ..., : self._height, : self._width
        ].contiguous()


class Encoder(nn.Module):
    """`[N, *shape]` images to `[N, outputs]`: an encoder, a discriminator or a classifier."""

    def __init__(self, shape: Sequence[int], outputs: int, width: int = 32) -> None:
        super().__init__()
        grids = _grids(shape)
        self._patches = _ToPatches(shape[0], width)
        self._halvings = nn.ModuleList(_conv(width, width, 2) for _ in grids)
        self._hidden = nn.Linear(
            width * math.prod(math.ceil(side / 2) for side in grids[-1]), 4 * width
        )
        self._output = nn.Linear(4 * width, outputs)

    def forward(self, images: Tensor) -> Tensor:
        grid = leaky_relu(self._patches(2 * images - 1), 0.2)
        for convolution in self._halvings:
            grid = leaky_relu(convolution(grid), 0.2)
        outputs: Tensor = self._output(
            leaky_relu(self._hidden(grid.permute(0, 2, 3, 1).flatten(1)), 0.2)
        )
        return outputs

    if TYPE_CHECKING:

        def __call__(self, images: Tensor) -> Tensor: ...


class Decoder(nn.Module):
    """`[N, inputs]` to `[N, *shape]` logits of pixels: apply a sigmoid to get images."""

    def __init__(self, inputs: int, shape: Sequence[int], width: int = 32) -> None:
        super().__init__()
        self._grids = _grids(shape)[::-1]
        self._hidden = nn.Linear(inputs, 4 * width)
        self._spread = nn.Linear(4 * width, width * math.prod(self._grids[0]))
        self._convolutions = nn.ModuleList(_conv(width, width) for _ in self._grids)
        self._pixels = _ToPixels(width, shape)
        # torch's default is too small to start learning at once.
        for layer in (self._hidden, self._spread):
            layer.weight.data *= 1.7

    def forward(self, codes: Tensor) -> Tensor:
        grid = leaky_relu(self._spread(leaky_relu(self._hidden(codes), 0.2)), 0.2)
        grid = grid.unflatten(1, (*self._grids[0], -1)).permute(0, 3, 1, 2)
        for size, convolution in zip(self._grids, self._convolutions, strict=True):
            grid = grid if grid.shape[2:] == size else interpolate(grid, size)
            grid = grid + leaky_relu(convolution(grid), 0.2)
        logits: Tensor = self._pixels(grid)
        return logits

    if TYPE_CHECKING:

        def __call__(self, codes: Tensor) -> Tensor: ...


class UNet(nn.Module):
    """`[N, *shape]` to unbounded `[N, *shape]`, optionally given `[N, conditions]` such as a time
    step.
    """

    def __init__(self, shape: Sequence[int], width: int = 32, conditions: int = 0) -> None:
        super().__init__()
        grids = _grids(shape)
        cells = math.prod(math.ceil(side / 2) for side in grids[-1])
        self._patches = _ToPatches(shape[0], width)
        self._condition = nn.Linear(conditions, 2 * width) if conditions else None
        self._down = nn.ModuleList(_conv(width, width, 2) for _ in grids)
        self._whole = nn.Sequential(
            nn.Linear(width * cells, 4 * width),
            nn.SiLU(),
            nn.Linear(4 * width, width * math.prod(grids[-1])),
        )
        self._up = nn.ModuleList(_conv(width, width) for _ in grids)
        self._pixels = _ToPixels(width, shape)

    def forward(self, images: Tensor, condition: Tensor | None = None) -> Tensor:
        grid = self._patches(images)
        if self._condition is not None:
            scale, shift = self._condition(condition)[..., None, None].chunk(2, 1)
            grid = grid * (1 + scale) + shift
        skips = []
        for convolution in self._down:
            skips.append(grid)
            grid = convolution(silu(grid))
        grid = self._whole(silu(grid).permute(0, 2, 3, 1).flatten(1))
        grid = grid.unflatten(1, (*skips[-1].shape[2:], -1)).permute(0, 3, 1, 2)
        for convolution, skip in zip(self._up, reversed(skips), strict=True):
            grid = skip + (grid if grid.shape == skip.shape else interpolate(grid, skip.shape[2:]))
            grid = grid + convolution(silu(grid))
        outputs: Tensor = self._pixels(silu(grid))
        return outputs

    if TYPE_CHECKING:

        def __call__(self, images: Tensor, condition: Tensor | None = None) -> Tensor: ...


M = TypeVar("M", bound=nn.Module)


def _to_channels_last(network: nn.Module) -> None:
    for weights in network.parameters():
        if weights.ndim == 4:
            weights.data = weights.data.to(memory_format=torch.channels_last)


class Optimizer:
    """Adam for `steps` steps, with a short warm-up and a rate that falls to zero over the second
    half.
    """

    def __init__(
        self, *networks: nn.Module, rate: float, steps: int, momentum: float = 0.9
    ) -> None:
        for network in networks:
            _to_channels_last(network)
        self._adam = Adam(
            [weights for network in networks for weights in network.parameters()], (momentum, 0.99)
        )
        self._rate, self._steps, self._taken = rate, steps, 0

    def step(self, loss: Tensor) -> None:
        """Descend `loss`. Other networks that it passes through get no gradient."""
        self._taken += 1
        done = self._taken / (self._steps + 1)
        self._adam.descend(loss, self._rate * max(0.0, min(done / 0.03, 1.0, 2 * (1 - done))))


def discriminator_loss(
    discriminator: nn.Module, reals: Tensor, fakes: Tensor, slope_weight: float = 1.0
) -> Tensor:
    """A GAN's logistic loss, plus a penalty on the discriminator's gradient, which is otherwise
    mostly noise.
    """
    images = torch.cat([reals, fakes]).detach().requires_grad_()
    logits: Tensor = discriminator(images)
    (slopes,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
    mistakes = softplus(-logits[: len(reals)]).mean() + softplus(logits[len(reals) :]).mean()
    return mistakes + slope_weight * slopes.square().sum() / len(images)


def frozen(network: M, state: Mapping[str, Tensor]) -> M:
    """`network` with the weights in `state`: on their device, in eval mode and without
    gradients.
    """
    network.to(next(iter(state.values())).device).load_state_dict(state)
    _to_channels_last(network)
    return network.eval().requires_grad_(False)


def randn(seeds: Sequence[int], like: Tensor, stream: int = 0) -> Tensor:
    """Standard normal noise shaped like `like`. Row i depends only on `seeds[i]` and `stream`.

    It is drawn on the CPU, so it is the same on every device.
    """
    generator = torch.Generator()
    rows = [
        torch.randn(
            like.shape[1:], generator=generator.manual_seed((seed + stream * 0x9E3779B1) % 2**32)
        )
        for seed in seeds
    ]
    return torch.stack(rows).to(like.device)


class VAE(nn.Module):
    """A VAE with a Gaussian latent and a Bernoulli likelihood."""

    def __init__(self, shape: Sequence[int], latent: int, width: int = 32) -> None:
        super().__init__()
        self.encoder = Encoder(shape, 2 * latent, width)
        self.decoder = Decoder(latent, shape, width)

    def encode(self, images: Tensor) -> Tensor:
        """The posterior mean, `[N, latent]`."""
        return self.encoder(images).chunk(2, 1)[0]

    def decode(self, codes: Tensor) -> Tensor:
        """Images in [0, 1]."""
        return self.decoder(codes).float().sigmoid()

    def fit(self, data: Images, steps: int, kl_weight: float = 1.0) -> Self:
        """Train on batches of 64, on the data's device."""
        self.to(data.labels.device)
        optimizer = Optimizer(self, rate=3e-3, steps=steps)
        for step, (images, _) in enumerate(data.batches(steps, 64)):
            with mixed_precision(images.device):
                mean, log_variance = self.encoder(images).float().chunk(2, 1)
                log_variance = log_variance.clamp(-12, 4)
                logits = self.decoder(
                    mean + torch.randn_like(mean) * (log_variance / 2).exp()
                ).float()
            # This has the gradient of the binary cross-entropy, whose value is slow and is not
            # needed.
            error = (logits * (logits.detach().sigmoid() - images)).sum()
            divergence = (mean.square() + log_variance.exp() - log_variance - 1).sum() / 2
            # Phasing the prior in keeps latents from collapsing before the decoder can use them.
            optimizer.step(
                (error + kl_weight * min(1.0, 3 * step / steps) * divergence) / len(images)
            )
        return self


def lost_detail(images: Tensor, rebuilt: Tensor, keep: bool | None = None) -> Tensor:
    """The detail that an autoencoder fails to draw. Added to a decoded counterfactual, it keeps
    that sharp.

    It is zero for grey images of at most 32 pixels a side. `keep` overrides that rule.
    """
    is_photograph = images.shape[1] > 1 or max(images.shape[2:]) > 32
    return (images - rebuilt).detach() * (is_photograph if keep is None else keep)


SAMPLE, BATCH = 256, 32


class Task(Protocol):
    """What is needed here of a `cfreg.Task`."""

    @property
    def classifier(self) -> Classifier: ...
    @property
    def train(self) -> Images: ...
    @property
    def target(self) -> int: ...


def log_odds(task: Task, images: Tensor) -> Tensor:
    """Of the target against all other classes. Unlike a probability, it does not saturate."""
    logits, target = task.classifier(images), task.target
    return logits[:, target] - torch.cat(
        [logits[:, :target], logits[:, target + 1 :]], 1
    ).logsumexp(1)


def usual_log_odds(task: Task) -> Tensor:
    """The median for training images of the target, and at least 1. Call it in `fit`.

    It is a better goal than a fixed probability. Between two classes that are easy to tell apart
    lies a wide gap, in which a classifier is already 99.9% sure of blurs.
    """
    targets = task.train.of_class(task.target)
    rows = torch.linspace(0, len(targets) - 1, min(SAMPLE, len(targets))).long()
    return (
        torch.cat([log_odds(task, targets[part]) for part in rows.split(BATCH)])
        .median()
        .detach()
        .clamp_min(1)
    )


def inpainted(images: Tensor, holes: Tensor, subject: Tensor | None = None) -> Tensor:
    """The images with their holes filled smoothly from the pixels around them.

    Args:
        images: `[N, C, H, W]` pixels.
        holes: `[N, 1, H, W]`, which is 1 or true where the pixels are to go.
        subject: A mask like `holes`. With it, each side of its outline is filled only from that
            side.

    Returns:
        `[N, C, H, W]` pixels, which are the given ones outside the holes.

    Example:
        >>> without_mark = inpainted(images, mark)
    """
    if subject is not None:
        holes, subject = holes.bool(), subject.bool()
        return inpainted(images, holes | ~subject).where(
            subject, inpainted(images, holes | subject)
        )
    known = 1 - holes.to(images.dtype)
    levels = [torch.cat([images * known, known], 1)]
    while max(levels[-1].shape[2:]) > 1:
        height, width = ((side + 1) // 2 for side in levels[-1].shape[2:])
        levels.append(adaptive_avg_pool2d(levels[-1], (height, width)))
    # From the whole image's mean to single pixels, each level replaces the coarser one as far as it
    # has known pixels.
    filled = images.mean((2, 3), keepdim=True)
    for level in reversed(levels[1:]):
        sums, weights = level[:, :-1], level[:, -1:]
        coarser = interpolate(filled, level.shape[2:], mode="bilinear")
        filled = coarser.lerp(sums / weights.clamp(min=1e-6), (2 * weights).clamp(max=1))
    return interpolate(filled, images.shape[2:], mode="bilinear").lerp(images, known)
