"""The apple leaves at 224 pixels, and networks that are trained on them as users train theirs."""

import runpy
from itertools import pairwise

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import cross_entropy, max_pool2d

from cfreg_datasets.files import data_folder
from publishing import ROOT

LEAVES = data_folder() / "apple-leaves"
_EXAMPLE = runpy.run_path(str(ROOT / "examples/leaf_resnet.py"))
MEAN, STD, resnet, fitted_resnet = map(_EXAMPLE.get, ("MEAN", "STD", "resnet", "fitted_resnet"))


def read(split):
    """The images, their labels, and their masks, which are 1 on the leaf."""
    files = sorted((LEAVES / "images" / split).glob("*/*"))
    classes = sorted({file.parent.name for file in files})
    masks = [
        next((LEAVES / "masks" / split / file.parent.name).glob(f"{file.stem}.*")) for file in files
    ]
    pixels = np.stack([Image.open(file).convert("RGB") for file in files]).transpose(0, 3, 1, 2)
    on_leaf = np.stack([Image.open(file).convert("L") for file in masks])[:, None] > 127
    labels = torch.tensor([classes.index(file.parent.name) for file in files])
    return torch.tensor(pixels) / 255, labels, torch.tensor(on_leaf).float()


def bare_backgrounds(images, masks):
    """Each image without its leaf.

    The hole is filled with blurs of what lies around it, from narrow to wide.
    """
    known = 1 - max_pool2d(max_pool2d(masks, (7, 1), 1, (3, 0)), (1, 7), 1, (0, 3))
    filled = (images * known).sum((2, 3), keepdim=True) / known.sum((2, 3), keepdim=True).clamp(
        min=1
    )
    for side in (4, 8, 16, 32):
        sums, weights = (
            nn.functional.interpolate(
                nn.functional.adaptive_avg_pool2d(one, side), 224, mode="bilinear"
            )
            for one in (images * known, known)
        )
        filled = torch.lerp(
            filled.expand_as(images), sums / weights.clamp(min=1e-4), (2 * weights).clamp(max=1)
        )
    return torch.lerp(filled, images, known)


def small_cnn(classes=4, channels=3):
    widths, layers = (channels, 16, 32, 64, 64), []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Conv2d(inputs, outputs, 3, 2, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(
        *layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], classes)
    )


def trained_cnn(images, labels, steps=300, seed=0, augment=lambda batch, rows: batch):
    """A small network, trained from nothing with flips. It takes pixels in [0, 1]."""
    torch.manual_seed(seed)
    network = small_cnn(int(labels.max()) + 1, images.shape[1])
    optimizer = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.005, total_steps=steps)
    for _ in range(steps):
        rows = torch.randint(len(images), (24,))
        batch = augment(images[rows], rows)
        batch = batch.flip(3) if torch.rand(()) < 0.5 else batch
        optimizer.zero_grad()
        cross_entropy(network(batch), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    return network.eval()
