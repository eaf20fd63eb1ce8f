"""What people send to others tells nothing of their folders and secrets."""

import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from toy_suite import install_suite

from support import cli, refused, toy_arrays, toy_flags
from toy_networks import FACTORY, USER

TELLING, SECRET = "ward-seven-patients", "hunter2-s3cr3t"
WITH_SECRET = """
import pydantic, torch, cfreg

class Login(cfreg.Settings):
    login: pydantic.SecretStr = pydantic.SecretStr("")
    {more}

def check(settings):
    if settings.login.get_secret_value() != {secret!r}:
        raise ValueError("wrong login")
"""
EXPLAINER = """
class Plugin(cfreg.Explainer):
    settings: Login

    def fit(self):
        return {"mean": self.task.train.of_class(self.task.target)[:].mean(0)}

    def explain(self, images, seeds):
        check(self.settings)
        return 0.1 * images + 0.9 * self.state["mean"]
"""
METRIC = """
class Plugin(cfreg.Metric):
    settings: Login

    def score(self, record):
        check(self.settings)
        return record.counterfactuals.mean((1, 2, 3))
"""
BROKEN = """
class Plugin(cfreg.Explainer):
    settings: Login

    def explain(self, images, seeds):
        raise OSError(f"{self.settings.login.get_secret_value()} cannot open {self.settings.table}")
"""


@pytest.fixture
def home(tmp_path, monkeypatch, site):
    """A folder with a telling name.

    It holds images, their classes, a network with its weights, and the plugins.
    """
    home = tmp_path / TELLING
    for number, (image, label) in enumerate(zip(*toy_arrays(), strict=True)):
        (home / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(home / "images" / str(label) / f"{number}.png")
    (home / "classes.txt").write_text("0\n1\n2\n")
    (home / "network.py").write_text(FACTORY)
    images, labels = toy_arrays()
    torch.manual_seed(0)
    network = USER["train"](list(zip(torch.tensor(images[:, None]) / 255, labels, strict=True)), 0)
    torch.save(network.state_dict(), home / "weights.pt")

    site.path = home / "site"
    site.path.mkdir()
    monkeypatch.syspath_prepend(site.path)
    with_file = WITH_SECRET.format(secret=SECRET, more="table: pydantic.FilePath | None = None")
    site.install("remote", with_file + EXPLAINER)
    site.install("broken", with_file + BROKEN)
    metric = WITH_SECRET.format(secret=SECRET, more="") + METRIC
    site.install("brightness", metric, kind="metric", spec="sites=('none',), better='higher'")
    (site.path / "ward_network.py").write_text(FACTORY)
    monkeypatch.chdir(home)
    return home


def contents(name, content):
    """A file, and every file inside it."""
    yield name, content
    if zipfile.is_zipfile(io.BytesIO(content)):
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                yield from contents(f"{name}/{member}", archive.read(member))


def leaks(folder, home):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert files
    # NumPy stores texts with four bytes to a letter.
    sought = {
        (text, text.encode(encoding))
        for text in (TELLING, SECRET, str(home.parent), str(Path(torch.__file__).parents[1]))
        for encoding in ("utf-8", "utf-32-le")
    }
    return sorted(
        (name, text)
        for file in files
        for name, content in contents(str(file), file.read_bytes())
        for text, encoded in sought
        if encoded in content or text in name
    )


def own_files(home, classifier):
    files = {
        "data": home / "images",
        "weights": home / "weights.pt",
        "classes": home / "classes.txt",
    }
    return toy_flags(
        "metrics", classifier=classifier, source="0", perturbations="masking,weight-noise", **files
    )


def settings_of(plugin, home):
    return [f"--set={plugin}.login={SECRET}", f"--set={plugin}.table={home / 'classes.txt'}"]


def test_the_search_finds_a_text_in_an_array_in_an_archive(tmp_path):
    Path("sent").mkdir()
    np.savez_compressed("sent/names.npz", names=np.array([f"of {TELLING}"]))
    assert leaks("sent", tmp_path) == [("sent/names.npz/names.npy", TELLING)]


def test_a_run_holds_no_folder_and_no_secret(home):
    rows = [
        "--explainers=remote,broken",
        *settings_of("remote", home),
        *settings_of("broken", home),
    ]
    flags = own_files(home, f"{home / 'network.py'}:build")
    result = cli("bench", *rows, *flags, "--metrics=validity", f"--out={home / 'run'}")
    assert (
        result.returncode == 1
        and "cannot open" in result.stdout
        and "wrong login" not in result.stdout
    )
    assert any(Path("run/errors").iterdir())
    assert leaks("run", home) == []


def test_an_export_holds_no_folder(home):
    assert (
        cli(
            "export", *own_files(home, f"{home / 'network.py'}:build"), f"--out={home / 'task'}"
        ).returncode
        == 0
    )
    assert Path("task/classifier.pt2").exists()
    assert leaks("task", home) == []


def test_a_suite_and_its_submissions_hold_no_folder_and_no_secret(home, site):
    login = f"--set=brightness.login={SECRET}"
    flags = [*own_files(home, "ward_network:build"), "--metrics=validity,brightness", login]
    frozen = cli("freeze", *flags, f"--out={home / 'toy-1'}")
    assert frozen.returncode == 0, frozen.stderr
    install_suite(site, "toy-1", frozen.stdout.split()[-1])
    Path("classes.txt").rename("table.txt")  # the suite's users lack it
    on_suite = ["--suite=toy-1", f"--data={home / 'images'}", "--workers=0", login]
    row = [
        "--explainers=remote",
        f"--set=remote.login={SECRET}",
        f"--set=remote.table={home / 'table.txt'}",
    ]
    result = cli("bench", *on_suite, *row, "--out=run")
    assert result.returncode == 0, result.stdout + result.stderr
    assert Path("run/submissions/remote.json").exists()
    assert refused(cli("bench", *on_suite, *row, "--set=masking.levels=0.5"), "toy-1 fixes")
    assert cli("export", *on_suite, "--out=task").returncode == 0
    assert leaks("toy-1", home) + leaks("run", home) + leaks("task", home) == []
