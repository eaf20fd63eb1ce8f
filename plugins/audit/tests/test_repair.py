"""`cfreg repair`, on a network that reads a backdrop although the stripes of the subject would
do.
"""

import errno
from pathlib import Path

import pytest
import torch
from audited import NO_REGIONS, Reader, discs, save_files
from safetensors.torch import load_file, save_file
from torch import nn

import cfreg
from support import cli, read_csv, refused

MODEL = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.head = torch.nn.Linear(2, 2)

    def forward(self, images):
        inner = images[:, 1, 15:25, 15:25]
        across, down = (inner.diff(dim=axis).abs().mean((1, 2)) for axis in (1, 2))
        darkness = 0.375 - images[..., :6, :].mean((1, 2, 3))
        return self.head(torch.stack([across - down, darkness], 1))
"""
LABELS = torch.arange(240) % 2
IS_ONE = LABELS.bool().view(-1, 1, 1, 1)


def photographs(is_dark=IS_ONE, turned=IS_ONE):
    images, masks = discs(240)
    images, masks = images.where(~turned, images.mT), masks.where(~turned, masks.mT)
    return images.where(masks | ~is_dark, 0.5 * images), masks


def settings_for(images, masks, groups=None):
    Path("model.py").write_text(MODEL)
    weights = {"head.weight": torch.tensor([[0.0, 0], [0, 50]]), "head.bias": torch.zeros(2)}
    save_file(weights, "v1.safetensors")
    own = {"classifier": "model.py:Net", "weights": "v1.safetensors", "normalize": "none"}
    return save_files(images, LABELS, masks, groups) | own | {"workers": 0}


def flags(settings):
    return [*(f"--{name}={value}" for name, value in settings.items()), "--set=regions.model=none"]


def network(weights):
    exec(MODEL, names := {})
    built = names["Net"]()
    built.load_state_dict(load_file(weights))
    return built


def test_the_repaired_network_is_right_where_the_shortcut_misleads():
    settings = settings_for(*photographs())
    before = Path("v1.safetensors").read_bytes()
    result = cli("repair", *flags(settings), "--ignore=Background")
    assert result.returncode == 0, result.stderr
    said = " ".join(result.stdout.split())
    assert said.startswith("The repaired model no longer follows the edit of the background")
    assert "Nobody yet knows whether it is right for the right reasons" in said.split("compared")[0]

    misleading, _ = photographs(is_dark=~IS_ONE)
    for weights, accuracy in (("v1.safetensors", 0), ("repaired/weights.safetensors", 1)):
        assert (network(weights)(misleading).argmax(1) == LABELS).float().mean() == accuracy
    row = next(row for row in read_csv("repaired/reliance.csv") if row["aspect"] == "background")
    assert (row["verdict"], row["against_verdict"]) == ("relies", "clear")
    assert Path("v1.safetensors").read_bytes() == before

    again = settings | {"weights": "repaired/weights.safetensors"}
    assert refused(cli("repair", *flags(again), "--ignore=border"), "name another --out")


def test_the_test_images_have_no_part_in_the_weights():
    images, masks = photographs()
    options = {"ignore": "background", "quiet": True, **NO_REGIONS}
    cfreg.repair(**settings_for(images, masks), **options, out="first")
    images[:120] = images[:120].flip(3) * 0.98
    cfreg.repair(**settings_for(images, masks), **options, out="second")
    first, second = (Path(out, "weights.safetensors").read_bytes() for out in ("first", "second"))
    assert first == second


def test_groups_reveal_a_repair_that_passes_and_is_wrong():
    """Here the stripes are the mark of the site too, and half of the test images part ways."""
    is_north = IS_ONE ^ ((torch.arange(240) < 120) & (torch.arange(240) % 4 < 2)).view(-1, 1, 1, 1)
    sites = ["north" if one else "south" for one in is_north]
    settings = settings_for(*photographs(is_north, is_north), sites) | NO_REGIONS
    audit = cfreg.repair(**settings, ignore="background", groups="site", min_accuracy=0, quiet=True)
    first = str(audit).partition("\n")[0]
    assert first.startswith("The repaired model no longer follows") and "Nobody" not in first
    assert "with 0% of 30 images right" in first and "So it is still wrong there" in first


def test_balanced_groups_alone_take_the_shortcut_out():
    is_north = IS_ONE ^ (torch.arange(240) % 30 < 2).view(-1, 1, 1, 1)
    sites = ["north" if one else "south" for one in is_north]
    settings = settings_for(*photographs(is_north), sites) | NO_REGIONS
    rows = cfreg.repair(**settings, groups="site", quiet=True).by_group
    assert min(row["accuracy"] for row in rows) == 0
    assert min(row["against_accuracy"] for row in rows) == 1


class Doubled(nn.Sequential):
    def forward(self, images):
        return 2 * super().forward(images)


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"ignore": "subject"}, "cannot be made to ignore 'subject'"),
        ({"ignore": ""}, "name the shortcut with --ignore"),
        ({"ignore": "mark-3"}, "mark-3 cannot be edited, because"),
        ({"classifier": Reader(lambda x: x.mean((1, 2, 3)) - 0.4)}, "calls no torch.nn.Linear"),
        (
            {"classifier": Doubled(nn.Flatten(), nn.Linear(4800, 2))},
            "not simply the outputs",
        ),
    ],
)
def test_what_cannot_be_repaired_is_refused_with_the_reason(changes, said):
    settings = settings_for(*photographs()) | NO_REGIONS | {"ignore": "background"} | changes
    if "classifier" in changes:
        settings |= {"weights": None, "min_accuracy": 0}
    with pytest.raises(cfreg.UsageError, match=said):
        cfreg.repair(**settings, quiet=True)
    assert not Path("repaired").exists()


@pytest.mark.parametrize("fault", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_full_disk_or_ctrl_c_leaves_no_half_written_weights(fault, monkeypatch):
    settings, write = settings_for(*photographs()), Path.write_bytes

    def cut_short(path, content):
        if path.name == "weights.safetensors":
            write(path, content[:20])
            raise fault
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", cut_short)
    result = cli("repair", *flags(settings), "--ignore=background")
    assert result.returncode in (1, 130) and not list(Path().rglob("weights.safetensors"))
