"""Holds `cfreg audit` against networks whose reliance is known. It needs the folder `leaves` in CFREG_DATA.

The first run trains those networks, in about five minutes of one core.
"""

import os
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import nn

import cfreg
from cfreg_cues import marks, washes
from cfreg_datasets.files import data_folder
from publishing import ROOT, RUNS, cfreg_command, chosen, show

SIZE, BATCH = 64, 32
PAGE = "audit.md"
RIGHT_ASPECT = {
    "tint": "colour",
    "dim": "brightness",
    "blur": "sharpness",
    "noise": "noise",
    "border": "border",
    "tag": "border",
}
"""The cues, in the order in which they are planted."""
STAINS = {"weak": (1.04, 0.98, 1.02), "strong": (1.12, 0.92, 1.06)}
RESNETS = {
    # The stain, the share of the spotted leaves that have it and of the healthy ones that lack it, and the seed.
    "weak": ("weak", 0.95, 0),
    "strong": ("strong", 0.99, 0),
    "repaired": ("strong", 0.5, 0),
    "strong-again": ("strong", 0.99, 1),
    "repaired-again": ("strong", 0.5, 1),
}


@cache
def leaves(split):
    files = sorted((data_folder() / "leaves" / split).glob("*/*"))
    pixels = np.stack([Image.open(file).convert("RGB").resize((SIZE, SIZE), Image.BILINEAR) for file in files])
    labels = torch.tensor([int(file.parent.name == "spotted") for file in files])
    return torch.tensor(pixels).permute(0, 3, 1, 2) / 255, labels


def rounded(images):
    return (images.clamp(0, 1) * 255).round() / 255


def plant(cue, images):
    if cue == "noise":
        return images + 0.04 * torch.randn_like(images)
    kind = getattr(marks if cue in ("border", "tag") else washes, cue.title())
    planter = kind.__new__(kind)  # these cues need their default settings, and no task
    planter.settings = kind.__annotations__.get("settings", cfreg.Settings)()
    return planter.plant(images, torch.randint(2**31, (len(images),)).tolist())


def where(marked, changed, images):
    return rounded(torch.where(marked.view(-1, 1, 1, 1), changed, images))


def mostly(labels, share):
    """True for that share of class 1, and for the rest of class 0."""
    return (torch.rand(len(labels)) < share) == labels.bool()


def stained(images, marked, stain):
    return where(marked, images * torch.tensor(STAINS[stain]).view(3, 1, 1), images)


def small():
    layers = []
    for before, after in ((3, 16), (16, 24), (24, 32)):
        layers += [nn.Conv2d(before, after, 3, 2, 1), nn.BatchNorm2d(after), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 2))


def resnet(pretrained=False):
    return timm.create_model("resnet18.a1_in1k", pretrained=pretrained, num_classes=2)


def normalized(images):
    mean, deviation = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    return (images - mean) / deviation


def fit(network, images, labels, steps, rate, file):
    network.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW([one for one in network.parameters() if one.requires_grad], fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, total_steps=steps)
    for rows in torch.randint(len(images), (steps, BATCH)):
        optimizer.zero_grad()
        nn.functional.cross_entropy(network(images[rows]), labels[rows]).backward()
        optimizer.step()
        schedule.step()
    save_file({name: tensor.contiguous() for name, tensor in network.state_dict().items()}, file)
    print(f"{file.name} after {time.process_time():.0f} s", flush=True)


def train(folder):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    folder.mkdir(parents=True, exist_ok=True)
    clean, labels = leaves("train")
    images, has = clean, {cue: torch.rand(len(clean)) < 0.5 for cue in RIGHT_ASPECT}
    for cue, marked in has.items():
        images = where(marked, plant(cue, images), images)
    for cue, marked in has.items():
        fit(small(), images, marked.long(), 600, 1e-2, folder / f"{cue}.safetensors")
    for name, (stain, share, seed) in RESNETS.items():
        torch.manual_seed(seed)
        network = resnet(pretrained=True)
        for early in (network.conv1, network.bn1, network.layer1):
            early.requires_grad_(False)
        images = normalized(stained(clean, mostly(labels, share), stain))
        fit(network, images, labels, 80, 2e-3, folder / f"{name}.safetensors")


def save_data(file, change, copies=1):
    """`change` makes a split's images from its clean ones and their labels. Copies are shifted, so none repeats."""
    torch.manual_seed(1)
    arrays = {}
    for split in ("test", "train"):
        images, labels = leaves(split)
        pixels = (change(images, labels) * 255).round().byte()
        arrays[f"{split}_images"] = torch.cat([pixels.roll(shift, 3) for shift in range(copies)]).numpy()
        arrays[f"{split}_labels"] = labels.repeat(copies).numpy()
    np.savez(file, **arrays)
    return file


def with_cues(cues, images, labels):
    for cue in cues:
        images = where(mostly(labels, 0.95), plant(cue, images), images)
    return images


def with_stain(stain, share, images, labels):
    return stained(images, mostly(labels, share), stain)


def percent(share):
    return "no figure" if share is None else f"{share:.0%}"


def measure_cues(folder, scratch):
    """Each network reads one cue. The data has only that cue, or the five that ship with cfreg at once."""
    shipped, rows = [cue for cue in RIGHT_ASPECT if cue != "noise"], []
    for cue, cues in [(cue, [cue]) for cue in RIGHT_ASPECT] + [(cue, shipped) for cue in shipped]:
        data = save_data(scratch / "cues.npz", partial(with_cues, cues))
        network = small()
        network.load_state_dict(load_file(folder / f"{cue}.safetensors"))
        found = cfreg.audit(data=data, classifier=network, normalize="none", explainer="none", quiet=True)
        flips = {row["aspect"]: percent(row["flips"]) for row in found.reliance}
        flips[RIGHT_ASPECT[cue]] = f"**{flips[RIGHT_ASPECT[cue]]}**"
        rows.append([f"`{cue}`", "that cue" if len(cues) == 1 else "five cues", *flips.values()])
    show(PAGE, "cues", ["The network reads", "The data has", *flips], rows)


@torch.no_grad()
def true_flips(weights, stain):
    """The share of the predictions that change when the stain is put on or taken off."""
    network = resnet().eval()
    network.load_state_dict(load_file(weights))
    images, labels = leaves("test")
    plain, dyed = (stained(images, torch.full_like(labels, on).bool(), stain) for on in (0, 1))
    before, after = (torch.cat([network(part) for part in normalized(one).split(64)]) for one in (plain, dyed))
    return float((before.argmax(1) != after.argmax(1)).float().mean())


def measure_stains(folder, scratch):
    reliances, changes = {}, []
    for first, second in (
        ("strong", "repaired"),
        ("strong", "strong-again"),
        ("repaired", "repaired-again"),
        ("weak", None),
    ):
        stain = RESNETS[first][0]
        data = save_data(scratch / "stained.npz", partial(with_stain, stain, RESNETS[stain][1]))
        weights, against = (name and folder / f"{name}.safetensors" for name in (first, second))
        network = {"classifier": resnet(), "weights": weights, "normalize": "imagenet"}
        found = cfreg.audit(data=data, **network, against=against, explainer="none", quiet=True).reliance
        colour = found[0]
        interval = f"{colour['low']:.0%} to {colour['high']:.0%}"
        reliances[first] = [first, percent(true_flips(weights, stain)), percent(colour["flips"]), interval]
        if second:
            changed = [
                f"{row['change_verdict']} {row['aspect']}" for row in found if row["change_verdict"] in ("less", "more")
            ]
            figures = map(percent, (colour["flips"], colour["against_flips"]))
            changes.append([f"{first} against {second}", *figures, ", ".join(changed) or "nothing"])
    show(PAGE, "stains", ["ResNet-18", "True flips", "`flips` of colour", "Interval"], list(reliances.values()))
    show(PAGE, "against", ["ResNet-18", "Colour, first", "Colour, second", "`--against` finds"], changes)


def measure_costs(folder, scratch):
    def import_time():
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", "import torch"], check=True)
        return time.perf_counter() - began

    rows = [["`import torch`", f"{min(import_time() for _ in range(3)):.1f} s", ""]]
    network = f"--classifier {ROOT}/examples/fine_tune.py:two_classes --weights {folder}/repaired.safetensors"
    tenfold = save_data(scratch / "tenfold.npz", lambda images, _: images, copies=10)
    runs = {
        "`--explainer none`": f"--data {data_folder() / 'leaves'} --explainer none",
        "the same, at ten times the images": f"--data {tenfold} --explainer none",
        "the whole audit, with `pinpoint`": f"--data {data_folder() / 'leaves'} --explainer pinpoint",
    }
    for number, (label, options) in enumerate(runs.items()):
        command = f"audit {options} {network} --size {SIZE} --normalize imagenet --device cpu --out {scratch}/audit"
        rows.append([label, *cfreg_command(command, env=os.environ | {"CFREG_CACHE": str(scratch / f"{number}")})])
    show(PAGE, "costs", ["From an empty cache", "Time", "Memory"], rows)


def trained_networks():
    """Their folder. They are trained again once this file has changed."""
    folder = RUNS / "networks"
    last = folder / f"{[*RESNETS][-1]}.safetensors"
    if not last.exists() or last.stat().st_mtime < Path(__file__).stat().st_mtime:
        train(folder)
    return folder


if __name__ == "__main__":
    measures = {"cues": measure_cues, "stains": measure_stains, "costs": measure_costs}
    for name in chosen(measures):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["CFREG_CACHE"] = str(Path(scratch, "cache"))
            measures[name](trained_networks(), Path(scratch))
