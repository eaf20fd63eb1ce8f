"""Holds `cfreg audit` against networks whose reliance is known.

CFREG_DATA needs `apple-leaves` and `hand-signs`.
"""

from functools import cache

import numpy as np
import torch
from leaf_marks import marked
from leaf_networks import (
    LEAVES,
    MEAN,
    STD,
    bare_backgrounds,
    fitted_resnet,
    read,
    resnet,
    small_cnn,
    trained_cnn,
)
from safetensors.torch import load_file, save_file
from torch.nn.functional import interpolate
from torchvision.transforms import v2

import cfreg
from cfreg_datasets.hand_signs import HandSigns
from cfreg_datasets.sets import Mnist5k
from publishing import RUNS, chosen, show

PAGE, HERE = "audit.md", RUNS / "audit"
HEALTHY, SCAB = 1, 3
read = cache(read)


def kept(name, network, train):
    """The network with the weights that `train` gives, which are trained only once."""
    file = HERE / f"{name}.safetensors"
    if not file.exists():
        HERE.mkdir(parents=True, exist_ok=True)
        save_file(train().state_dict(), file)
    network.load_state_dict(load_file(file))
    return network.eval()


def on_other_backgrounds():
    images, labels, masks = read("train")
    backgrounds = torch.cat(list(map(bare_backgrounds, images.split(50), masks.split(50))))

    def swapped(batch, rows):
        others = backgrounds[torch.randint(len(images), (len(rows),))]
        return others.lerp(batch, masks[rows]) if torch.rand(()) < 0.85 else batch

    return trained_cnn(images, labels, 500, augment=swapped)


def leaf_resnet():
    return kept("resnet", resnet(), lambda: fitted_resnet(*read("train")[:2]))


@torch.no_grad()
def predict(network, images, normalize="none"):
    return torch.cat(
        [
            network(batch if normalize == "none" else (batch - MEAN) / STD).argmax(1)
            for batch in images.split(16)
        ]
    )


def audited(name, data, network, **settings):
    settings = {
        "normalize": "none",
        "explainer": "none",
        "out": HERE / name,
        "quiet": True,
    } | settings
    audit = cfreg.audit(data=data, classifier=network, **settings)
    print(f"{name}: {audit}\n", flush=True)
    return audit


def flips(row):
    return f"{row['flips']:.0%} ({row['low']:.0%} to {row['high']:.0%})"


def true_background_flips(network, normalize, draws=3):
    """By the data set's own masks: the flips under another class's background, less those under the
    own class's.
    """
    images, labels, masks = read("test")
    backgrounds, before = bare_backgrounds(images, masks), predict(network, images, normalize)
    chance, shares = torch.Generator().manual_seed(1), []
    for is_donor in (before[:, None] != labels, before[:, None] == labels):
        donors = torch.multinomial(is_donor.float(), draws, generator=chance).T
        after = torch.stack(
            [predict(network, backgrounds[rows].lerp(images, masks), normalize) for rows in donors]
        )
        shares.append(float((after != before).float().mean()))
    return shares[0] - shares[1]


def backgrounds():
    networks = {
        "ResNet-18": (leaf_resnet(), "imagenet"),
        "small CNN": (kept("cnn", small_cnn(), lambda: trained_cnn(*read("train")[:2])), "none"),
        "small CNN, trained on swapped backgrounds": (
            kept("cnn-swapped", small_cnn(), on_other_backgrounds),
            "none",
        ),
    }
    rows = []
    for number, (name, (network, normalize)) in enumerate(networks.items()):
        audit = audited(f"background-{number}", LEAVES / "images", network, normalize=normalize)
        found = {row["aspect"]: row for row in audit.reliance}
        truth = true_background_flips(network, normalize)
        rows.append(
            [
                name,
                f"{truth:.0%}",
                *(flips(found[aspect]) for aspect in ("background", "border", "subject")),
            ]
        )
    show(
        PAGE,
        "backgrounds",
        ["Network", "By the true masks", "`background`", "`border`", "`subject`"],
        rows,
    )


def save_data(name, splits):
    HERE.mkdir(parents=True, exist_ok=True)
    arrays = {}
    for split, (images, labels) in splits.items():
        arrays |= {
            f"{split}_images": (images * 255).round().byte().numpy(),
            f"{split}_labels": labels.numpy(),
        }
    np.savez(HERE / f"{name}.npz", **arrays)
    return HERE / f"{name}.npz"


def healthy_or_scab(split, is_small):
    images, labels, _ = read(split)
    rows = (labels == HEALTHY) | (labels == SCAB)
    images = (
        interpolate(images[rows].mean(1, keepdim=True), 48, mode="area")
        if is_small
        else images[rows]
    )
    return images, (labels[rows] == SCAB).long()


def planted_kind(task, images, clean):
    """The kind of mark that has most of the planted pixels, and each kind's share of them."""
    found = torch.cat([task.prior("regions").find(batch)[1] for batch in images.split(40)])
    planted = (images - clean).abs().amax(1, keepdim=True) > 0.15
    cover = (found & planted).sum((0, 2, 3)) / planted.sum()
    return int(cover.argmax()), cover


def with_mark(mark):
    """A row of the table, for a mark on 40% of the leaves with scab."""
    clean = {split: healthy_or_scab(split, mark == "line") for split in ("train", "test")}
    has_it = {
        split: (labels == 1) & (torch.arange(len(labels)) % 5 < 2)
        for split, (_, labels) in clean.items()
    }
    splits = {
        split: (marked(images, mark, has_it[split]), labels)
        for split, (images, labels) in clean.items()
    }
    network = kept(
        mark, small_cnn(2, splits["train"][0].shape[1]), lambda: trained_cnn(*splits["train"], 200)
    )
    audit = audited(mark, save_data(mark, splits), network)

    images, before = splits["test"][0], predict(network, splits["test"][0])
    toggled = marked(clean["test"][0], mark, ~has_it["test"], seed=1)
    truth = (predict(network, toggled) != before)[has_it["test"] == before.bool()].float().mean()

    task = cfreg.load_task(
        data=HERE / f"{mark}.npz", classifier=network, normalize="none", quiet=True
    )
    kind, cover = planted_kind(task, images[has_it["test"]], clean["test"][0][has_it["test"]])
    others = f"{len(cover) - 1}, covering {float(cover.sum() - cover[kind]):.0%} of it"
    return [
        mark,
        f"{float(cover[kind]):.0%}",
        others,
        f"{float(truth):.0%}",
        flips(audit.by_mark[kind]),
    ]


def marks():
    header = [
        "Mark",
        "Share of it found",
        "Other kinds of mark",
        "True flips",
        "`flips` of that kind",
    ]
    show(PAGE, "marks", header, [with_mark(mark) for mark in ("ruler", "text", "line")])


def shapes(name, arrays, classes, side):
    splits = {}
    for split in ("train", "test"):
        images, labels = (
            torch.tensor(arrays[f"{split}_images"]) / 255,
            torch.tensor(arrays[f"{split}_labels"]),
        )
        rows = torch.isin(labels, torch.tensor(classes))
        splits[split] = (
            interpolate(images[rows], side, mode="area"),
            torch.searchsorted(torch.tensor(classes), labels[rows].long()),
        )
    return save_data(name, splits), splits["train"]


def subjects():
    """Signs and digits differ only in shape, and their networks are trained under random changes of
    the look.
    """
    hands, digits = HandSigns().load(), Mnist5k().load()
    tasks = [
        ("signs 0, 2 and 5", shapes("signs-a", hands, [0, 2, 5], 48), 4),
        ("signs 1 and 4", shapes("signs-b", hands, [1, 4], 48), 3),
        ("digits 3 and 8", shapes("digits", digits, [3, 8], 28), 3),
    ]
    vary = v2.Compose(
        [
            v2.ColorJitter(0.5, 0.5, 0.5, 0.05),
            v2.RandomApply([v2.GaussianBlur(5)]),
            v2.RandomApply([v2.GaussianNoise(sigma=0.04)]),
        ]
    )
    rows = []
    for name, (data, (images, labels)), seeds in tasks:
        for seed in range(seeds):

            def train(images=images, labels=labels, seed=seed):
                return trained_cnn(
                    images,
                    labels,
                    400,
                    seed,
                    lambda batch, _: torch.cat([*map(vary, batch.split(6))]),
                )

            network = kept(
                f"{data.stem}-{seed}", small_cnn(int(labels.max()) + 1, images.shape[1]), train
            )
            found = {
                row["aspect"]: row for row in audited(f"{data.stem}-{seed}", data, network).reliance
            }
            others = [
                aspect
                for aspect, row in found.items()
                if row["verdict"] == "relies" and aspect != "subject"
            ]
            rows.append(
                [f"{name}, seed {seed}", flips(found["subject"]), ", ".join(others) or "none"]
            )
    show(PAGE, "subjects", ["Network", "`subject`", "Other reliances"], rows)


if __name__ == "__main__":
    PARTS = {"backgrounds": backgrounds, "marks": marks, "subjects": subjects}
    for part in chosen(PARTS):
        PARTS[part]()
