"""A run folder names no folder of the user's, and holds no secret and no private training image."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.numpy import load_file

import cfreg
from cfreg.data import open_data
from cfreg.data.dataset import test_rows as held_out
from support import bench, cli, toy_arrays
from toy_networks import FACTORY, trained

TALKATIVE = """
import pathlib, pydantic, cfreg

class Options(cfreg.Settings):
    table: pathlib.Path
    source: str = ""
    api_token: str = ""
    login: pydantic.SecretStr = pydantic.SecretStr("")

class Plugin(cfreg.{base}):
    settings: Options

    def explain(self, images, seeds):
        raise OSError(f"{{self.settings.api_token}} cannot open {{self.settings.table}} from {{pathlib.Path.cwd()}}")

    def score(self, record):
        return record.valid.float()
"""  # noqa: E501
KEEPS_FLAT_IMAGES = """
import torch, cfreg

class Plugin(cfreg.Metric):
    def fit(self):
        return {"known": self.task.train.of_class(self.task.target)[:].flatten(1)}

    def score(self, record):
        return torch.cdist(record.counterfactuals.flatten(1), self.state["known"]).amin(1)
"""


def contents(folder):
    for file in (file for file in Path(folder).rglob("*") if file.is_file()):
        yield file, unquote(file.read_bytes().decode(errors="ignore"))
        if zipfile.is_zipfile(file):
            with zipfile.ZipFile(file) as archive:
                yield from (
                    (file, archive.read(name).decode(errors="ignore"))
                    for name in archive.namelist()
                )


def test_no_file_holds_a_folders_name_or_a_secret(site):
    folder = Path("Acme merger").absolute()
    folder.mkdir()
    shutil.move("toy.npz", folder)
    (folder / "table.csv").write_text("a,b")
    site.install("talker", TALKATIVE.format(base="Explainer"))
    site.install("absent", TALKATIVE.format(base="Explainer"))
    site.install(
        "gauge",
        TALKATIVE.format(base="Metric"),
        kind="metric",
        spec="sites=('none',), better='lower'",
    )
    given = {
        "table": folder / "table.csv",
        "source": "Acme merger/table.csv",
        "api_token": "hunter2",
        "login": "zebra9",
    }
    run = bench(
        "talker,identity",
        data=folder / "toy.npz",
        perturbations="none",
        metrics="validity,gauge",
        **dict.fromkeys(("talker", "gauge", "absent"), given),
    )
    private = ("Acme", "hunter2", "zebra9", Path.cwd().name, "site-packages")
    assert [
        (file, word) for file, text in contents(run.path) for word in private if word in text
    ] == []
    (error,) = (run.path / "errors").rglob("*.txt")
    assert (
        "********** cannot open table.csv from FOLDER" in error.read_text()
        and '"code.py", line' in error.read_text()
    )
    assert "--data toy.npz" in (run.path / "report.html").read_text()


def test_a_network_its_weights_and_a_folder_of_images_leave_no_trace_of_where_they_lie():
    folder = Path("clinic-ann").absolute()
    for number, (image, label) in enumerate(zip(*toy_arrays(), strict=True)):
        (folder / "scans" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / "scans" / str(label) / f"{number}.png")
    (folder / "model.py").write_text(FACTORY)
    torch.save(trained().state_dict(), folder / "best.pt")
    files = {
        "data": folder / "scans",
        "classifier": "clinic-ann/model.py:build",
        "weights": folder / "best.pt",
    }
    run = bench(
        "identity",
        **files,
        train=f"{folder}/model.py:train",
        perturbations="gaussian",
        metrics="validity",
    )
    assert [
        file for file, text in contents(run.path) if "clinic-ann" in text or Path.cwd().name in text
    ] == []
    page = (run.path / "report.html").read_text()
    assert "--data FOLDER" in page and "--weights best.pt" in page and "normalize=none" in page


def test_what_the_terminal_says_of_the_data_is_in_the_log_and_the_reports():
    run = bench("identity", perturbations="none", factuals=500)
    notes = json.loads((run.path / "run.json").read_text())["notes"]
    assert any(note.endswith("factuals of the 500 asked for") for note in notes)
    for report in ("report.html", "leaderboard.md", "leaderboard.tex"):
        assert "a fifth of each class is held out" in (run.path / report).read_text()


def training_images_in(folder):
    images, labels = toy_arrays()
    private = {image.tobytes() for image in images[~held_out(labels)]}
    arrays = [
        array for file in Path(folder).rglob("*.safetensors") for array in load_file(file).values()
    ]
    candidates = [
        a if a.dtype == np.uint8 else (255 * a).round().clip(0, 255)
        for a in arrays
        if a.size % 256 == 0
    ]
    return sum(
        row.tobytes() in private
        for a in candidates
        for row in np.nan_to_num(a).astype(np.uint8).reshape(-1, 256)
    )


@pytest.mark.parametrize("metric", ["closeness", "flat"])
def test_private_training_images_stay_out_and_the_data_brings_them_back(site, metric):
    site.install("flat", KEEPS_FLAT_IMAGES, kind="metric", spec="sites=('none',), better='lower'")
    run = bench("wachter", perturbations="none", metrics=f"validity,{metric}", size=16).path
    assert training_images_in("cache/fit") == 40 and training_images_in(run) == 0
    assert cfreg.verify(run, workers=0) == []
    shutil.rmtree("cache")
    (problem,) = cfreg.verify(run, workers=0)
    assert problem.startswith(f"Not recomputed: the 1 series of {metric},") and "--data" in problem
    assert cli("verify", run, "--workers=0", "--data=toy.npz").returncode == 0
    images, labels = toy_arrays()
    np.savez("other.npz", images=255 - images, labels=labels)
    with pytest.raises(cfreg.UsageError, match="does not give the training images"):
        cfreg.verify(run, workers=0, data="other.npz")


def test_public_training_images_stay_in(monkeypatch):
    monkeypatch.setattr(
        "cfreg.run.request.open_data", lambda *given: replace(open_data(*given), public=True)
    )
    run = bench("wachter", perturbations="none", metrics="validity,closeness").path
    shutil.rmtree("cache")
    assert training_images_in(run) == 40 and cfreg.verify(run, workers=0) == []
