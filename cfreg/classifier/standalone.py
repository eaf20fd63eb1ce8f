"""cfreg's built-in classifier. It needs only numpy and torch, and uses nothing that is newer than
torch 1.9.

from classifier import load

logits = load()(images)  # images are float32 [N, C, H, W] in [0, 1]
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn


class Network(nn.Module):
    def __init__(self, channels: int, features: int, classes: int, pooled: bool) -> None:
        super().__init__()
        self.pooled = pooled
        self.convolutions = nn.ModuleList(
            [
                nn.Conv2d(channels, 8, 5, padding=2),
                nn.Conv2d(8, 16, 5, padding=2),
                nn.Conv2d(16, 32, 3, padding=1),
            ]
        )
        self.hidden = nn.Linear(features, 128)
        self.output = nn.Linear(128, classes)

    def forward(self, images: Tensor) -> Tensor:
        for convolution in self.convolutions:
            images = nn.functional.max_pool2d(convolution(images).relu(), 2)
        if self.pooled:
            images = torch.cat([images.mean((2, 3)), images.amax((2, 3))], 1)
        logits: Tensor = self.output(self.hidden(images.flatten(1)))
        return logits


def load() -> Network:
    """The network with the weights in `classifier.npz`, which lies beside this file."""
    with np.load(Path(__file__).with_name("classifier.npz")) as file:
        weights = {name: torch.from_numpy(file[name]) for name in file.files}
    network = Network(
        channels=weights["convolutions.0.weight"].shape[1],
        features=weights["hidden.weight"].shape[1],
        classes=weights["output.weight"].shape[0],
        pooled=bool(weights.pop("pooled", False)),
    )
    network.load_state_dict(weights)
    return network.eval().requires_grad_(False)
