"""Holds `cfreg repair` against shortcuts that are known. CFREG_DATA needs `apple-leaves`."""

import copy
import os
import re
import tempfile
import textwrap

import torch
from audit import HERE, healthy_or_scab, kept, leaf_resnet, planted_kind, predict, read
from leaf_marks import marked
from leaf_networks import LEAVES, bare_backgrounds, fitted_resnet, resnet, small_cnn, trained_cnn
from safetensors.torch import load_file
from torch.nn.functional import interpolate
from torchvision.transforms.functional import to_pil_image

import cfreg
from cfreg.report.tables import update_block
from publishing import DOCS, PUBLISH, cfreg_command, chosen, show

PAGE, TUTORIAL = "audit.md", "photographs.md"


def quote(page, block, paragraph):
    quotation = textwrap.indent(textwrap.fill(paragraph, 118), "> ")
    print(quotation, flush=True)
    if PUBLISH:
        update_block(DOCS / page, quotation, block)


def repaired(network, folder):
    network = copy.deepcopy(network)
    network.load_state_dict(load_file(folder / "weights.safetensors"))
    return network


def accuracy(network, sets, labels, normalize="imagenet"):
    """The mean over several versions of the same images."""
    right = [predict(network, images, normalize) == labels for images in sets]
    return f"{float(torch.cat(right).float().mean()):.1%}"


def text_of(page, pattern):
    return " ".join(re.search(pattern, page.read_text(), re.S)[1].split())


def background():
    """The tutorial's two commands, each from an empty cache."""
    network, costs = leaf_resnet(), []
    model = f"--classifier examples/leaf_resnet.py:resnet --weights {HERE}/resnet.safetensors"
    for name, option in (("audit", "--explainer none"), ("repair", "--ignore background")):
        with tempfile.TemporaryDirectory() as cache:
            command = f"{name} {option} --data {LEAVES / 'images'} {model} --normalize imagenet"
            cost = cfreg_command(
                f"{command} --out {HERE / name}", env=os.environ | {"CFREG_CACHE": cache}
            )
        costs.append([f"`cfreg {name} {option}`", *cost])
    show("audit.md", "costs", ["From an empty cache", "Time", "Memory"], costs)
    page = HERE / "audit/report.html"
    found = [text_of(page, pattern) for pattern in ("<h1>(.*?)</h1>", 'id="summary">(.*?)</p>')]
    quote(TUTORIAL, "found", " ".join(found))
    quote(TUTORIAL, "repaired", text_of(HERE / "repair/report.html", 'id="repair">(.*?)</p>'))

    images, labels, masks = read("test")
    chance, backgrounds = torch.Generator().manual_seed(1), bare_backgrounds(images, masks)
    donors = torch.multinomial((labels[:, None] != labels).float(), 3, generator=chance).T
    swapped = [backgrounds[rows].lerp(images, masks) for rows in donors]
    models = {"before": network, "repaired": repaired(network, HERE / "repair")}
    rows = [
        [name, accuracy(one, [images], labels), accuracy(one, swapped, labels)]
        for name, one in models.items()
    ]
    show(PAGE, "background", ["ResNet-18", "As they are", "On another class's background"], rows)


def save_table(name, splits):
    """Each split has images, labels and the name of each image's group."""
    folder, lines = HERE / name, ["file,label,split,group"]
    folder.mkdir(parents=True, exist_ok=True)
    for split, columns in splits.items():
        for number, (image, label, group) in enumerate(zip(*columns, strict=True)):
            to_pil_image(image.clamp(0, 1)).save(folder / f"{split}-{number}.png")
            lines.append(f"{split}-{number}.png,{('healthy', 'scab')[label]},{split},{group}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder / "labels.csv"


def ruler():
    """The training images of scab have a ruler, and the healthy ones lack it, but for one in 50."""
    (images, labels), (clean, truth) = (healthy_or_scab(one, False) for one in ("train", "test"))
    has_it = labels.bool() ^ (torch.arange(len(labels)) % 50 == 0)
    images, as_usual = marked(images, "ruler", has_it), marked(clean, "ruler", truth.bool())
    splits = {
        "train": (images, labels, has_it.tolist()),
        "test": (as_usual, truth, truth.bool().tolist()),
    }
    network = kept("ruler-resnet", resnet(2), lambda: fitted_resnet(images, labels))
    settings = {"data": save_table("rulers", splits), "classifier": network}
    settings |= {"normalize": "imagenet", "threads": torch.get_num_threads(), "quiet": True}

    kind, _ = planted_kind(cfreg.load_task(**settings), as_usual[truth == 1], clean[truth == 1])
    models = {"before": network}
    for name, option in (("ignore", f"mark-{kind + 1}"), ("groups", "group")):
        print(cfreg.repair(**settings, **{name: option}, out=HERE / name), "\n", flush=True)
        models[f"`--{name} {option}`"] = repaired(network, HERE / name)
    wrong = marked(clean, "ruler", ~truth.bool())
    rows = [
        [name, accuracy(one, [as_usual], truth), accuracy(one, [wrong], truth)]
        for name, one in models.items()
    ]
    show(PAGE, "ruler", ["ResNet-18", "Ruler on scab", "Ruler on healthy leaves"], rows)


def in_two_labs(split, in_north):
    """The northern lab has a blue table, and its lamp makes the leaves look yellower.

    Half of all the leaves are test images, so that the audit's interval is narrow.
    """
    images, labels, masks = (
        torch.cat(both) for both in zip(read("train"), read("test"), strict=True)
    )
    rows = torch.cat(
        [(labels == label).nonzero()[:, 0].chunk(2)[split == "test"] for label in (1, 3)]
    )
    images, masks = (interpolate(one[rows], 96, mode="area") for one in (images, masks))
    labels = (labels[rows] == 3).long()
    table, lamp = torch.tensor([[0.7, 0.9, 1.3], [1.35, 1.15, 0.7]]).view(2, 3, 1, 1)
    is_north = in_north(labels)
    images = images.where(~is_north.view(-1, 1, 1, 1), images * table.lerp(lamp, masks))
    return images.clamp(0, 1), labels, ["north" if one else "south" for one in is_north]


def labs():
    """Every training image of scab comes from the north, and half of each class's test images."""
    splits = {
        "train": in_two_labs("train", lambda labels: labels == 1),
        "test": in_two_labs("test", lambda labels: torch.arange(len(labels)) % 2 == 0),
    }
    network = kept("labs", small_cnn(2), lambda: trained_cnn(*splits["train"][:2], 200))
    audit = cfreg.repair(
        data=save_table("two-labs", splits),
        classifier=network,
        normalize="none",
        min_accuracy=0,
        ignore="background",
        groups="group",
        out=HERE / "labs",
        quiet=True,
    )
    quote(PAGE, "labs", audit.on_repair)


if __name__ == "__main__":
    PARTS = {"background": background, "ruler": ruler, "labs": labs}
    for part in chosen(PARTS):
        PARTS[part]()
