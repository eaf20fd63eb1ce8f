"""`cfreg explain` on a folder, the judges' verdict, and the tutorial's planted mark."""

from pathlib import Path

import torch
from PIL import Image

import cfreg
from support import TOY, TOY_CNN, cli, refused, toy_arrays, toy_flags

FLAGS = [*toy_flags("metrics", "perturbations", "factuals"), "--set=confirmed.steps=150"]


def bars(side):
    Path("photos").mkdir()
    for number, image in enumerate(toy_arrays()[0][[0, 1, 3]]):
        Image.fromarray(image).resize((side, side)).save(f"photos/{number}.png")
    Path("photos/notes.txt").write_text("no image")


def test_a_folder_is_one_command_and_a_result_that_only_fools_the_network_gets_a_warning():
    bars(500)
    real = cli("explain", "photos", "--explainer=nearest", "--judges", *FLAGS)
    assert real.returncode == 0 and real.stdout.count("Confirmed: 100% of the judges see 2") == 3
    fooling = cli(
        "explain", "photos", "--explainer=wachter", "--set=wachter.distance_weight=0.03", *FLAGS
    )
    assert fooling.returncode == 0 and fooling.stdout.count("It may only fool your network") == 3
    assert Image.open("explanations/0-nearest.png").size == (16, 16)
    assert Image.open("explanations/0-nearest-comparison.png").width > 3 * 500
    Path("empty").mkdir()
    assert refused(
        cli("explain", "empty", "--explainer=nearest", *FLAGS), "empty holds no image files"
    )


def test_judges_that_doubt_real_images_give_no_verdict(monkeypatch):
    monkeypatch.setattr(
        "cfreg_metrics.confirmed.Confirmed.votes", lambda _, images: torch.zeros(len(images), 1)
    )
    bars(16)
    task = {name: TOY[name] for name in ("data", "source", "target", "preset")}
    found = cfreg.explain(
        "photos", "nearest", **task, cnn=TOY_CNN, workers=0, confirmed={"steps": 1}
    )
    assert [(one.file.name, one.is_valid, one.confirmed) for one in found] == [
        (f"{n}.png", True, None) for n in range(3)
    ]
