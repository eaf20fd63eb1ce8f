"""Times a training batch of the study's classifier in three ways, on one thread.

Compiling needs a C++ compiler.
"""

import os
import tempfile
import time

import torch
from torch import nn
from torch.nn.functional import cross_entropy, dropout2d, max_pool2d

from cfreg.classifier.built_in import BATCH, DROPOUT, Adam, StudyCNN
from publishing import show

SEEDS, WARM_UP, TIMED = 10, 10, 150


class AllSeeds(nn.Module):
    """`SEEDS` classifiers as one network of grouped layers, which all see the same batch."""

    def __init__(self):
        super().__init__()
        sizes = ((1, 8, 5, 1), (8 * SEEDS, 16, 5, SEEDS), (16 * SEEDS, 32, 3, SEEDS))
        self.convolutions = nn.ModuleList(
            nn.Conv2d(before, SEEDS * after, kernel, padding=kernel // 2, groups=groups)
            for before, after, kernel, groups in sizes
        )
        self.hidden, self.output = (
            nn.Parameter(0.05 * torch.randn(SEEDS, *size)) for size in ((288, 128), (128, 10))
        )

    def forward(self, images):
        for convolution in self.convolutions:
            images = dropout2d(max_pool2d(convolution(images), 2).relu(), DROPOUT)
        features = images.reshape(len(images), SEEDS, -1).transpose(0, 1)
        return (features @ self.hidden @ self.output).flatten(0, 1)


def timed(network, copies=1, prepare=lambda network: network):
    """The time of the first batches, and then that of a batch for one classifier."""
    optimizer = Adam(network.to(memory_format=torch.channels_last).parameters())
    images, labels, call = (
        torch.rand(BATCH, 1, 28, 28),
        torch.randint(10, (BATCH * copies,)),
        prepare(network),
    )
    times = []
    for batches in (WARM_UP, TIMED):
        began = time.perf_counter()
        for _ in range(batches):
            optimizer.descend(cross_entropy(call(images), labels), 1e-3)
        times.append(time.perf_counter() - began)
    return [f"{times[0]:.1f} s", f"{1000 * times[1] / TIMED / copies:.1f} ms"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as compiled:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = compiled
        rows = [
            ["as cfreg does", *timed(StudyCNN((1, 28, 28), 10))],
            ["with `torch.compile`", *timed(StudyCNN((1, 28, 28), 10), prepare=torch.compile)],
            [f"{SEEDS} seeds in one pass", *timed(AllSeeds(), SEEDS)],
        ]
    show(
        "findings.md",
        "training",
        ["Training", f"First {WARM_UP} batches", "A batch, for each seed"],
        rows,
    )
