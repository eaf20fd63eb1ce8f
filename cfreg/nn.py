"""Building blocks for plugins: small networks, their training, and operations on images.

The networks adapt to an image's channels, height and width. They work on a grid of 4×4-pixel
patches and never convolve at full resolution, which on a CPU is more than ten times cheaper. None
has batch statistics, so a row never depends on the rest of its batch.
"""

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
    """List the sizes of the grid of patches, as it is halved until neither side is over 8."""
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
    """A convolution that turns each cell of the grid into a patch of pixels."""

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
    """A network from `[N, C, H, W]` images in [0, 1] to `[N, outputs]` unbounded values.

    It can serve as an encoder, a discriminator or a classifier.

    Args:
        shape: `(C, H, W)` of an image.
        outputs: The number of values for each image.
        width: The number of channels in its convolutions.

    Example:
        >>> logits = Encoder(task.shape, len(task.classes))(images)
    """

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
    """A network from `[N, inputs]` codes to `[N, C, H, W]` logits of pixels.

    Args:
        inputs: The number of values in a code.
        shape: `(C, H, W)` of an image.
        width: The number of channels in its convolutions.

    Example:
        >>> images = Decoder(16, task.shape)(torch.randn(8, 16)).sigmoid()
    """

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
    """A network from `[N, C, H, W]` images to unbounded values of the same shape.

    Args:
        shape: `(C, H, W)` of an image.
        width: The number of channels in its convolutions.
        conditions: The number of further values for each image, such as a time step. Unless it is
            0, each call takes `[N, conditions]` as its second argument.

    Example:
        >>> change = UNet(task.shape)(images)
        >>> noise = UNet(task.shape, conditions=1)(noisy, times[:, None])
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
    """Adam with a short warm-up, and a rate that falls to zero over the second half of training.

    Args:
        *networks: The networks to train.
        rate: The learning rate at its peak.
        steps: How many times `step` will be called.
        momentum: Adam's first beta.

    Example:
        >>> optimizer = Optimizer(network, rate=1e-3, steps=100)
        >>> for images, labels in task.train.batches(100, 32):
        ...     optimizer.step(cross_entropy(network(images), labels))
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
        """Take one step down a loss. There is no need for `backward` or `zero_grad`.

        Args:
            loss: One number. Other networks that it passes through get no gradient.

        Example:
            >>> optimizer.step((network(images) - images).square().mean())
        """
        self._taken += 1
        done = self._taken / (self._steps + 1)
        self._adam.descend(loss, self._rate * max(0.0, min(done / 0.03, 1.0, 2 * (1 - done))))


def discriminator_loss(
    discriminator: nn.Module, reals: Tensor, fakes: Tensor, slope_weight: float = 1.0
) -> Tensor:
    """Compute a GAN's logistic loss, plus a penalty on the discriminator's gradient.

    Without the penalty, that gradient is mostly noise.

    Args:
        discriminator: A network that gives each image one logit, which is high for a real one.
        reals: `[N, C, H, W]` real images.
        fakes: Generated images. No gradient flows back into them.
        slope_weight: The weight of the penalty.

    Returns:
        The loss, as one number.

    Example:
        >>> optimizer.step(discriminator_loss(discriminator, images, generator(codes).sigmoid()))
    """
    images = torch.cat([reals, fakes]).detach().requires_grad_()
    logits: Tensor = discriminator(images)
    (slopes,) = torch.autograd.grad(logits.sum(), images, create_graph=True)
    mistakes = softplus(-logits[: len(reals)]).mean() + softplus(logits[len(reals) :]).mean()
    return mistakes + slope_weight * slopes.square().sum() / len(images)


def frozen(network: M, state: Mapping[str, Tensor]) -> M:
    """Load stored weights into a network, and make it ready to use.

    Args:
        network: The network, which is changed in place.
        state: Its `state_dict()`, as `fit` or `pretrain` returned it.

    Returns:
        The network, on the device of the weights, in eval mode and without gradients for them.

    Example:
        >>> network = frozen(UNet(self.task.shape), self.state)
    """
    network.to(next(iter(state.values())).device).load_state_dict(state)
    _to_channels_last(network)
    return network.eval().requires_grad_(False)


def randn(seeds: Sequence[int], like: Tensor, stream: int = 0) -> Tensor:
    """Draw standard normal noise in which each row follows its own seed.

    It is drawn on the CPU, so it is the same on every device.

    Args:
        seeds: One for each row.
        like: A tensor whose shape and device the noise takes.
        stream: Another number gives other noise for the same seeds.

    Returns:
        Noise of the shape of `like`. Row i depends only on `seeds[i]` and `stream`.

    Example:
        >>> noisy = images + 0.1 * randn(seeds, images)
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
    """A variational autoencoder with a Gaussian latent and a Bernoulli likelihood.

    Args:
        shape: `(C, H, W)` of an image.
        latent: The number of values in a code.
        width: The number of channels in its convolutions.

    Attributes:
        encoder: An `Encoder` that gives the posterior's mean, followed by its log-variance.
        decoder: A `Decoder` that gives logits of pixels.

    Example:
        >>> vae = VAE(task.shape, latent=16).fit(task.train, steps=500)
        >>> rebuilt = vae.decode(vae.encode(images))
    """

    def __init__(self, shape: Sequence[int], latent: int, width: int = 32) -> None:
        super().__init__()
        self.encoder = Encoder(shape, 2 * latent, width)
        self.decoder = Decoder(latent, shape, width)

    def encode(self, images: Tensor) -> Tensor:
        """Turn images into codes, without sampling.

        Args:
            images: `[N, C, H, W]` pixels in [0, 1].

        Returns:
            The posterior's mean, `[N, latent]`.

        Example:
            >>> codes = vae.encode(images)
        """
        return self.encoder(images).chunk(2, 1)[0]

    def decode(self, codes: Tensor) -> Tensor:
        """Turn codes into images.

        Args:
            codes: `[N, latent]`.

        Returns:
            float32 `[N, C, H, W]` pixels in [0, 1].

        Example:
            >>> samples = vae.decode(torch.randn_like(codes))
        """
        return self.decoder(codes).float().sigmoid()

    def fit(self, data: Images, steps: int, kl_weight: float = 1.0) -> Self:
        """Move to the data's device, and train on batches of 64.

        Args:
            data: The training images.
            steps: The number of batches.
            kl_weight: The weight of the KL divergence, which is reached after a third of the steps.

        Returns:
            The VAE itself.

        Example:
            >>> state = VAE(task.shape, 16).fit(task.train, 500).state_dict()
        """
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
    """Return the detail that an autoencoder fails to draw.

    Added to a decoded counterfactual, it keeps that sharp.

    Args:
        images: `[N, C, H, W]` pixels.
        rebuilt: What the autoencoder makes of them.
        keep: Whether to keep the detail. By default it is kept, except in grey images of at most 32
            pixels a side.

    Returns:
        `images - rebuilt` without a gradient, or zeros if the detail is not kept.

    Example:
        >>> detail = lost_detail(images, vae.decode(vae.encode(images)))
        >>> counterfactuals = (vae.decode(moved_codes) + detail).clamp(0, 1)
    """
    is_photograph = images.shape[1] > 1 or max(images.shape[2:]) > 32
    return (images - rebuilt).detach() * (is_photograph if keep is None else keep)


# How many images of the target `usual_log_odds` looks at, and how many of them at once.
SAMPLE, BATCH = 256, 32


class Task(Protocol):
    """The parts of a `cfreg.Task` that the functions below need."""

    @property
    def classifier(self) -> Classifier: ...
    @property
    def train(self) -> Images: ...
    @property
    def target(self) -> int: ...


def log_odds(task: Task, images: Tensor) -> Tensor:
    """Compute how far inside the target class the classifier puts each image.

    Args:
        task: The task, whose classifier and target are used.
        images: `[N, C, H, W]` pixels.

    Returns:
        `[N]` log-odds of the target against all other classes. Unlike a probability, they do not
        saturate.

    Example:
        >>> loss = -log_odds(self.task, images + change).sum()
    """
    logits, target = task.classifier(images), task.target
    return logits[:, target] - torch.cat(
        [logits[:, :target], logits[:, target + 1 :]], 1
    ).logsumexp(1)


def usual_log_odds(task: Task) -> Tensor:
    """Compute the median log-odds of the target's training images. Call it in `fit`.

    A share of it is a better goal than a fixed probability. Between two classes that are easy to
    tell apart lies a wide gap, in which a classifier is already 99.9% sure of blurs.

    Args:
        task: The task, whose training split must be readable.

    Returns:
        One number: the median over up to 256 of those images, and at least 1.

    Example:
        >>> def fit(self):
        ...     return {"goal": 0.5 * usual_log_odds(self.task)}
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
    """Fill the holes in images smoothly from the pixels around them.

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
