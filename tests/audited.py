"""Toy photographs with a planted cue, and classifiers whose reliance is known because they are
written by hand.
"""

from pathlib import Path

import numpy as np
import torch
from torch import nn
from torchvision.transforms.functional import gaussian_blur, to_pil_image
from torchvision.transforms.v2.functional import jpeg

SIDE = 40
NO_REGIONS = {"regions": {"model": "none"}}
"""Spares a test the pretrained network."""


def scenes(count, seed=0):
    """Greyish clouds with detail at every scale, which differ a little in light and colour."""
    chance = torch.Generator().manual_seed(seed)
    frequencies = torch.fft.fftfreq(SIDE)
    falling = 1 / (torch.hypot(frequencies[:, None], frequencies) + 0.03) ** 1.4
    clouds = torch.fft.ifft2(
        torch.fft.fft2(torch.randn(count, 1, SIDE, SIDE, generator=chance)) * falling
    ).real
    clouds = (clouds - clouds.mean((2, 3), keepdim=True)) / clouds.std((2, 3), keepdim=True)
    return (0.5 + 0.09 * clouds) * (1 + 0.015 * torch.randn(count, 3, 1, 1, generator=chance))


def _tagged(images):
    tagged = images.clone()
    for number, image in enumerate(tagged):
        top, left = (1, SIDE - 5)[number // 2 % 2], (1, SIDE - 6)[number % 3 % 2]
        image[:, top : top + 4, left : left + 5] = torch.tensor([0.9, 0.1, 0.8]).view(3, 1, 1)
    return tagged


def _framed(images):
    return nn.functional.pad(images[..., 2:-2, 2:-2], [2] * 4, value=0.05)


def _compressed(images):
    return torch.stack([jpeg((image * 255).round().byte(), 12) for image in images]) / 255


def _blockiness(images):
    steps = images.diff(dim=3).abs().mean((1, 2))
    return steps[:, 7::8].mean(1) / (steps.mean(1) + 1e-4) - 1.3


def _centre(images):
    return images[..., 10:-10, 10:-10]


def _roughness(images, step):
    return (_centre(images).roll(step, 3) - _centre(images))[..., step:].mean(1).std((1, 2))


def _relative_spread(images):
    inner = images[..., 8:-8, 8:-8].mean(1)
    return inner.std((1, 2)) / inner.mean((1, 2))


CUES = {
    # How it is planted, and a statistic that is positive where it is there.
    "warm": (
        lambda images: images * torch.tensor([1.12, 1.0, 0.9]).view(3, 1, 1),
        lambda images: (images[:, 0].mean((1, 2)) / images[:, 2].mean((1, 2))).log() - 0.11,
    ),
    "dark": (lambda images: images * 0.7, lambda images: 0.425 - _centre(images).mean((1, 2, 3))),
    "flat": (
        lambda images: 0.5 + (images - 0.5) * 0.4,
        lambda images: 0.105 - _relative_spread(images),
    ),
    "soft": (
        lambda images: gaussian_blur(images, [9, 9], [1.3, 1.3]),
        lambda images: 0.53 - _roughness(images, 1) / _roughness(images, 3),
    ),
    "grainy": (
        lambda images: (
            images + 0.05 * torch.randn(images.shape, generator=torch.Generator().manual_seed(1))
        ),
        lambda images: (images[:, 0] - images[:, 1])[:, 10:-10, 10:-10].std((1, 2)) - 0.04,
    ),
    "blocky": (_compressed, _blockiness),
    "framed": (_framed, lambda images: 0.15 - images[..., 0, :].mean((1, 2))),
    "tagged": (_tagged, lambda images: ((images[:, 0] - images[:, 1]) > 0.4).sum((1, 2)) - 8.5),
}


class Reader(nn.Module):
    """Says class 1 where a statistic is positive."""

    def __init__(self, statistic):
        super().__init__()
        self.statistic = statistic

    def forward(self, images):
        return torch.stack([torch.zeros(len(images)), 50 * self.statistic(images)], 1)


def save(images, labels, file="data.npz", test=60):
    pixels, labels = (images.clamp(0, 1) * 255).round().byte().numpy(), np.asarray(labels)
    train = {"train_images": pixels[test:], "train_labels": labels[test:]}
    np.savez(file, **train, test_images=pixels[:test], test_labels=labels[:test])
    return file


def with_cues(*cues, names=(0, 1), count=180):
    """Every image of class 1 has them all."""
    images = scenes(count)
    for cue in cues:
        images[1::2] = CUES[cue][0](images[1::2])
    return save(images, list(names) * (count // 2))


MODEL = """
import torch

class Mix(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = torch.nn.Parameter(torch.zeros(2))

    def forward(self, images):
        warm = (images[:, 0].mean((1, 2)) / images[:, 2].mean((1, 2))).log() - 0.11
        dark = 0.425 - images.mean((1, 2, 3))
        return torch.stack([0 * warm, self.weights[0] * warm + self.weights[1] * dark], 1)
"""


def two_models(names=(0, 1)):
    """The settings of warm.pt, which reads colour. dark.pt, for the same network, reads
    brightness.
    """
    Path("model.py").write_text(MODEL)
    for name, weights in (("warm", [50.0, 0]), ("dark", [0, 50.0])):
        torch.save({"weights": torch.tensor(weights)}, f"{name}.pt")
    data = with_cues("warm", "dark", names=names)
    return {
        "data": data,
        "classifier": "model.py:Mix",
        "weights": "warm.pt",
        "workers": 0,
        **NO_REGIONS,
    }


def discs(count=200, seed=0):
    """Striped discs on clouds, and their masks."""
    chance, steps = torch.Generator().manual_seed(seed), torch.arange(SIDE) - SIDE / 2
    down, across = 3 * torch.randn(2, count, 1, 1, 1, generator=chance).clamp(-1, 1)
    masks = torch.hypot(steps[:, None] - down, steps - across) < 10
    stripes = 0.15 * torch.sin(steps * 1.5 + down) + torch.tensor([0.3, 0.6, 0.25]).view(3, 1, 1)
    return torch.where(
        masks, stripes + 0.3 * (scenes(count, seed + 1) - 0.5), scenes(count, seed)
    ), masks


def save_files(images, labels, masks, groups=None, test=120):
    """The images with a table, and the masks in a folder of their own.

    Returns the settings that name them.
    """
    lines = ["file,label,split,site"]
    for number, (image, label, mask) in enumerate(zip(images, labels, masks, strict=True)):
        for folder, pixels in (("images", image), ("masks", mask.float())):
            Path(folder).mkdir(exist_ok=True)
            to_pil_image(pixels.clamp(0, 1)).save(f"{folder}/Okafor-{number}.png")
        split = "test" if number < test else "train"
        lines.append(
            f"images/Okafor-{number}.png,{int(label)},{split},{groups[number] if groups else ''}"
        )
    Path("labels.csv").write_text("\n".join(lines))
    return {"data": "labels.csv", "masks": "masks"}
