"""Holds `pinpoint` against ResNets whose reliance is known, on the apple leaves at 224 pixels.

CFREG_DATA needs `apple-leaves`.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from audit import HEALTHY, HERE, SCAB, healthy_or_scab, kept, leaf_resnet, read
from leaf_marks import marked
from leaf_networks import (
    LEAVES,
    MEAN,
    STD,
    bare_backgrounds,
    fitted_resnet,
    resnet,
    small_cnn,
    trained_cnn,
)
from matplotlib.figure import Figure
from torch.nn.functional import interpolate, max_pool2d
from torchvision.transforms.functional import gaussian_blur

import cfreg
from publishing import DOCS, cfreg_command, chosen, publish_file, show

PAGE = "../plugins/pinpoint/README.md"
EXPLAINED = 30


def reads_the_leaf():
    """A ResNet whose training images have the background of an image of any class."""

    def train():
        images, labels, masks = read("train")
        others = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
        tables = [bare_backgrounds(images[rows], masks[rows]) for rows in others.split(50)]
        return fitted_resnet(torch.cat(tables).lerp(images, masks), labels)

    return kept("reads-leaf", resnet(), train)


def reads_the_background():
    """A small network that gets another leaf, of any class, on each background in every batch.

    A pretrained ResNet would go on seeing the leaf, whatever its last layer is taught.
    """

    def train():
        images, labels, masks = read("train")
        tables = torch.cat(list(map(bare_backgrounds, images.split(50), masks.split(50))))

        def with_other_leaves(batch, rows):
            others = torch.randint(len(images), (len(rows),))
            return (tables[rows].lerp(images[others], masks[others]) - MEAN) / STD

        return trained_cnn(images, labels, augment=with_other_leaves)

    return kept("reads-background-cnn", small_cnn(), train)


def with_ruler(images, rows):
    return marked(images, "ruler", rows)


def with_blur(images, rows):
    return gaussian_blur(images, 13, 2.0).where(rows.view(-1, 1, 1, 1), images)


def of_healthy_and_scab(reads, plant):
    """A ResNet that learns from images of which a random half have what `plant` adds.

    It is taught either the true class, which the spots tell, or whether that is there.
    """

    def train():
        images, labels = healthy_or_scab("train", False)
        has_it = torch.rand(len(labels), generator=torch.Generator().manual_seed(0)) < 0.5
        return fitted_resnet(plant(images, has_it), labels if reads == "spots" else has_it.long())

    return kept(f"reads-{reads}", resnet(2), train)


def planted_on_scab(plant):
    """The file of a data set in which every leaf with scab, and no other, has what `plant` adds."""
    file, arrays = HERE / f"scab-{plant.__name__}.npz", {}
    if not file.exists():
        for split in ("train", "test"):
            images, labels = healthy_or_scab(split, False)
            pixels = (255 * plant(images, labels.bool())).round().byte()
            arrays |= {f"{split}_images": pixels.numpy(), f"{split}_labels": labels.numpy()}
        np.savez(file, **arrays)
    return file


def explained(network, data, images, **settings):
    """The rows of the first images that are not called healthy, their changes, and validity."""
    explainer = cfreg.load_explainer(
        "pinpoint",
        classifier=network,
        data=data,
        normalize="imagenet",
        min_accuracy=0,
        quiet=True,
        threads=torch.get_num_threads(),
        **{"target": "healthy", **settings},
    )
    rows, results = [], []
    for row, image in enumerate(images):
        if len(rows) < EXPLAINED and (result := explainer(image)).counterfactual is not None:
            rows.append(row)
            results.append(result)
    made = torch.tensor(np.stack([one.counterfactual for one in results])) / 255
    return torch.tensor(rows), made - images[rows], torch.tensor([one.is_valid for one in results])


def share_on(masks, changes):
    """For each image, the share of its squared change that lies on its mask."""
    squares = changes.square().sum(1, keepdim=True)
    return (squares * masks).sum((1, 2, 3)) / squares.sum((1, 2, 3)).clamp(min=1e-9)


def diseased(split):
    """Leaves of the three diseases in turn, with their masks."""
    images, labels, masks = read(split)
    rows = torch.stack([(labels == one).nonzero()[:, 0] for one in range(4) if one != HEALTHY], 1)
    return images[rows.flatten()[::4]], masks[rows.flatten()[::4]]


@dataclass
class Case:
    """A network, its images, their changes, and the share of each that is in the right place."""

    reads: str
    network: torch.nn.Module
    images: torch.Tensor
    changes: torch.Tensor
    valid: torch.Tensor
    shares: torch.Tensor
    remark: str = ""

    def column(self, row, title=""):
        return title or f"it reads {self.reads}", self.network, self.images[row], self.changes[row]


def cases(split="test"):
    images, masks = diseased(split)
    parts = {"leaf": (reads_the_leaf(), masks), "background": (reads_the_background(), 1 - masks)}
    for part, (network, where) in parts.items():
        rows, changes, valid = explained(network, LEAVES / "images", images)
        shares = share_on(where[rows], changes)
        yield Case(f"the {part}", network, images[rows], changes, valid, shares)

    clean, labels = healthy_or_scab(split, False)
    clean, every = clean[labels == 1], torch.ones(int(labels.sum()), dtype=torch.bool)
    images = (255 * with_ruler(clean, every)).round() / 255
    rulers = max_pool2d(((images - clean).abs().amax(1, keepdim=True) > 0.02).float(), 5, 1, 2)
    leaves = read(split)[2][read(split)[1] == SCAB]
    for reads, where in (("ruler", rulers), ("spots", leaves * (1 - rulers))):
        network = of_healthy_and_scab(reads, with_ruler)
        rows, changes, valid = explained(network, planted_on_scab(with_ruler), images, target=0)
        true = (clean - images)[rows].flatten(1)
        is_gone = (changes.flatten(1) * true).sum(1) > true.square().sum(1) / 2
        remark = f"the ruler goes in {int(is_gone.sum())}"
        shares = share_on(where[rows], changes)
        yield Case(f"the {reads}", network, images[rows], changes, valid, shares, remark)

    network, images = of_healthy_and_scab("blur", with_blur), with_blur(clean, every)
    rows, changes, valid = explained(network, planted_on_scab(with_blur), images, target=0)
    true = (clean - images)[rows].flatten(1)
    shares = torch.cosine_similarity(changes.flatten(1), true).relu().square()
    yield Case("a blur", network, images[rows], changes, valid, shares, "this share is `faithful`")


def grad_cam(network, image):
    """Grad-CAM (Selvaraju et al. 2017) of the predicted class, on the last grid of features."""
    if isinstance(network, torch.nn.Sequential):
        body, head = network[:-3], network[-3:]
    else:
        body, head = network.forward_features, network.forward_head
    grid = body((image[None] - MEAN) / STD).detach().requires_grad_()
    (gradient,) = torch.autograd.grad(head(grid).max(), grid)
    heat = (gradient.mean((2, 3), keepdim=True) * grid).sum(1, keepdim=True).relu().detach()
    return interpolate(heat / heat.max(), image.shape[1:], mode="bilinear")[0, 0]


def draw(columns, name):
    """Each column is a title, a network, an image and its change."""
    labels = ("photograph", "counterfactual", "change", "Grad-CAM")
    figure = Figure(figsize=(1.9 * len(columns), 7.6), layout="constrained")
    for axes, (title, network, image, change) in zip(
        figure.subplots(4, len(columns)).T, columns, strict=True
    ):
        stretched = 0.5 + change / (2 * change.abs().max().clamp(min=0.1))
        for axis, label, picture in zip(
            axes, labels, (image, image + change, stretched, image), strict=True
        ):
            axis.imshow(picture.clamp(0, 1).permute(1, 2, 0))
            axis.set(xticks=[], yticks=[], ylabel=label if title == columns[0][0] else "")
        axes[0].set_title(title, fontsize=10)
        axes[3].imshow(grad_cam(network, image), cmap="inferno", alpha=0.6)
    figure.savefig(HERE / name, dpi=105, pil_kwargs={"quality": 90})
    publish_file(HERE / name, DOCS / "figures" / name)


def places():
    leaf, background, ruler, spots, blur = found = list(cases())
    rows = [
        [
            one.reads,
            f"{int(one.valid.sum())} of {len(one.valid)}",
            f"{one.shares[one.valid].mean():.0%}",
            one.remark,
        ]
        for one in found
    ]
    show(
        PAGE, "places", ["The network reads", "Valid", "Share of the change there", "Remark"], rows
    )
    draw([one.column(0) for one in (ruler, spots, background, leaf)], "pinpoint.jpg")
    order = blur.shares.argsort(descending=True)
    titles = {"a blur: its best": 0, "a blur: its median": len(order) // 2, "a blur: its worst": -1}
    draw([blur.column(order[place], title) for title, place in titles.items()], "pinpoint-blur.jpg")


def _seconds(*command):
    began = time.perf_counter()
    subprocess.run([sys.executable, *command], check=True)
    return time.perf_counter() - began


def _tenfold(folder):
    """A copy of the leaves in which every training image has nine more names."""
    for file in (LEAVES / "images").glob("*/*/*"):
        place = folder / file.relative_to(LEAVES / "images")
        place.parent.mkdir(parents=True, exist_ok=True)
        for number in range(10 if "train" in place.parts else 1):
            place.with_stem(f"{place.stem}-{number}").symlink_to(file)
    return folder


def costs():
    network = leaf_resnet()
    model = f"--classifier examples/leaf_resnet.py:resnet --weights {HERE}/resnet.safetensors"
    leaf = sorted((LEAVES / "images/test/scab").iterdir())[0]
    explain = f"explain '{leaf}' --explainer pinpoint --target healthy"
    importing = statistics.median(_seconds("-c", "import torch") for _ in range(3))
    rows = [["`import torch`", f"{importing:.1f} s", ""]]
    with tempfile.TemporaryDirectory() as scratch:
        commands = {
            "the first picture": (explain, LEAVES / "images"),
            "the same, with ten times the images": (explain, _tenfold(Path(scratch, "tenfold"))),
            "`cfreg audit`, with `pinpoint`": ("audit", LEAVES / "images"),
        }
        for number, (label, (command, data)) in enumerate(commands.items()):
            cost = cfreg_command(
                f"{command} --data {data} {model} --normalize imagenet --out {scratch}/{number}",
                env=os.environ | {"CFREG_CACHE": f"{scratch}/cache-{number}"},
            )
            rows.append([label, *cost])

    settings = {"classifier": network, "normalize": "imagenet", "target": "healthy", "quiet": True}
    explainer = cfreg.load_explainer("pinpoint", data=LEAVES / "images", **settings)
    images, times = diseased("test")[0][:13], []
    for image in images:
        began = time.perf_counter()
        explainer(image)
        times.append(time.perf_counter() - began)
    torch.set_num_threads(1)
    with torch.no_grad():
        began = time.perf_counter()
        for image in images:
            network(image[None])
    one_pass = (time.perf_counter() - began) / len(images)
    rows.append(["one pass of the network", f"{one_pass:.3f} s", ""])
    further = f"{statistics.mean(times[1:]):.1f} s, at most {max(times[1:]):.1f} s"
    rows.append(["each further picture", further, ""])
    show(PAGE, "costs", ["From an empty cache", "Time", "Memory"], rows)


if __name__ == "__main__":
    PARTS = {"places": places, "costs": costs}
    for part in chosen(PARTS):
        PARTS[part]()
