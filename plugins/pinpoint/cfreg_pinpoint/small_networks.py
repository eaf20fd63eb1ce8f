"""What the edits that train share: a network that sees a few pixels, and its batches."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from cfreg.nn import frozen

BATCH, WIDTH, CROP = 8, 24, 32


class LocalNetwork(nn.Module):
    """It sees `2 * depth + 1` pixels across, too few to know what an image shows."""

    mean: Tensor
    spread: Tensor

    def __init__(self, channels: int, outputs: int, depth: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for before in (channels, *[WIDTH] * (depth - 1)):
            layers += [nn.Conv2d(before, WIDTH, 3, padding=1), nn.LeakyReLU(0.1)]
        self.layers, self._depth = nn.Sequential(*layers, nn.Conv2d(WIDTH, outputs, 1)), depth
        self.register_buffer("mean", torch.zeros(1, channels, 1, 1))
        self.register_buffer("spread", torch.ones(()))

    def adapt_to(self, images: Tensor) -> "LocalNetwork":
        self.mean, self.spread = images.mean((0, 2, 3), keepdim=True), images.std().clamp_min(0.01)
        return self.to(images.device)

    def forward(self, images: Tensor) -> Tensor:
        rim = self._depth  # mirrored, so that a thin frame stays thin and a crop's edge is no edge
        padded = nn.functional.pad((images - self.mean) / self.spread, [rim] * 4, "reflect")
        outputs: Tensor = self.layers(padded.contiguous(memory_format=torch.channels_last))
        return outputs[..., rim:-rim, rim:-rim]

    def stored(self) -> dict[str, Tensor]:
        return {f"network.{name}": value for name, value in self.state_dict().items()}

    def restored(self, state: Mapping[str, Tensor]) -> "LocalNetwork":
        return frozen(
            self,
            {name.removeprefix("network."): v for name, v in state.items() if "network." in name},
        )


def random_windows(images: Tensor) -> Tensor:
    """`BATCH` crops. Half of them touch an edge of their image, which would else be seen least."""

    def window(side: int) -> slice:
        size = min(CROP, side)
        start = min(max(0, int(torch.randint(-size // 2, side - size // 2, ()))), side - size)
        return slice(start, start + size)

    chosen = images[torch.randint(len(images), (BATCH,))]
    return torch.stack(
        [image[:, window(image.shape[1]), window(image.shape[2])] for image in chosen]
    )


def with_noise(images: Tensor) -> Tensor:
    """Mostly faint, so that a network bears a noisy input and stays exact on a clean one."""
    deviations = 0.1 * torch.rand_like(images[:, :1, :1, :1]) ** 4
    return (images + deviations * torch.randn_like(images)).clamp(0, 1)
