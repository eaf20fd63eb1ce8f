"""A user's small network, and runs that explain it."""

import copy
import functools
from pathlib import Path

import torch
from torch import nn

from support import bench, cli, toy_arrays, toy_flags

FACTORY = """
from torch import nn

def build(classes=3):
    return nn.Sequential(nn.Conv2d(1, 6, 5, 2), nn.BatchNorm2d(6), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(),
                         nn.Dropout(0.1), nn.Linear(6, classes))

def train(dataset, seed, classes=3):
    import torch
    images, labels = next(iter(torch.utils.data.DataLoader(dataset, len(dataset))))
    network = build(classes)
    optimizer = torch.optim.Adam(network.parameters(), 0.05)
    for _ in range(60):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images), labels).backward()
        optimizer.step()
    return network
"""  # noqa: E501
# `explain` would else train them for minutes.
QUICK_JUDGES = {"confirmed": {"judges": 1, "steps": 1}}
USER = {}
exec(FACTORY, USER)


@functools.cache
def _trained(classes, mean, std):
    images, labels = toy_arrays()
    torch.manual_seed(0)
    inputs = (torch.tensor(images[labels < classes, None]) / 255 - mean) / std
    return USER["train"](list(zip(inputs, labels[labels < classes], strict=True)), 0, classes)


def trained(classes=3, mean=0.0, std=1.0):
    return copy.deepcopy(_trained(classes, mean, std))


class Then(nn.Module):
    def __init__(self, network, ending):
        super().__init__()
        self.network, self.ending = network, ending

    def forward(self, images):
        return self.ending(self.network(images))


def figures(network, **settings):
    settings = {
        "perturbations": "gaussian",
        "metrics": "validity,proximity-l1,relaxed-stability,cout",
        **settings,
    }
    run = bench("wachter,nearest", classifier=network, **settings)
    assert {row["status"] for row in run.results} == {"ok"}
    return [row["mean"] for row in run.results]


def audit(*more, **changes):
    Path("model.py").write_text(FACTORY)
    return cli(
        "bench",
        "--explainers=nearest",
        "--classifier=model.py:build",
        "--weights=best.pt",
        *toy_flags(**changes),
        *more,
    )
