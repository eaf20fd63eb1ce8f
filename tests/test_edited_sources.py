"""The cache never answers for code, or a file that it read, that has changed."""

import importlib
import json
import os
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from cfreg.classifier.user_code import call_for_network, depend_on
from cfreg.sources import unchanged
from cfreg.sources.recording import recorder
from support import Site, bench, cell, computed
from toy_networks import FACTORY, trained

PLAIN = {"perturbations": "none", "metrics": "proximity-l1"}
THIN = """
import cfreg
{top}

class Plugin(cfreg.Explainer):
    def fit(self):
        return dict(mean=self.task.train.of_class(self.task.target)[:].mean(0))

    def explain(self, images, seeds):
        return images + {share} * (self.state["mean"] - images)
"""


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def distance(run, row):
    return cell(run, row, "proximity-l1")["mean"]


def rows_computed(run):
    return {name.split("/")[3] for name in computed(run.path) if "/explain/" in name}


@pytest.fixture(autouse=True)
def own_modules(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield
    for name, module in list(sys.modules.items()):
        known = getattr(module, "__dict__", {})
        # A namespace package has no file.
        if str(tmp_path) in str(known.get("__file__") or known.get("__path__")):
            del sys.modules[name]


@pytest.mark.parametrize("workers", [0, 1])
def test_an_edit_to_a_research_package_recomputes_all_rows_that_use_it_and_no_other(site, workers):
    write(site.path / "research/__init__.py", "from .settings import SHARE")
    write(site.path / "research/settings.py", "SHARE = 1.0")
    site.install("first", THIN.format(top="import research", share="research.SHARE"))
    site.install("second", THIN.format(top="from research import SHARE", share="SHARE"))
    site.install("other", THIN.format(top="", share="1.0"))
    before = bench("first,second,other,nearest", workers=workers, **PLAIN)
    assert not computed(bench("first,second,other,nearest", workers=workers, **PLAIN).path)
    write(site.path / "research/settings.py", "SHARE = 0.9")
    after = bench("first,second,other,nearest", workers=workers, **PLAIN)
    assert rows_computed(after) == {"first", "second"}
    for row in ("first", "second"):
        assert distance(after, row) == pytest.approx(0.9 * distance(before, row), rel=1e-3)
    assert not any(b"research" in file.read_bytes() for file in after.path.rglob("*.json"))


def test_another_copy_of_a_package_is_other_code(site, monkeypatch):
    write("old/research.py", "SHARE = 1.0")
    write("new/research.py", "SHARE = 0.9")
    site.install("thin", THIN.format(top="import research", share="research.SHARE"))
    distances = []
    for folder in ("old", "new"):
        monkeypatch.syspath_prepend(Path(folder).absolute())
        distances.append(distance(bench("thin", **PLAIN), "thin"))
        del sys.modules["research"]
        site.forget()
    assert distances[1] == pytest.approx(0.9 * distances[0], rel=1e-3)


def test_a_notebook_that_imported_a_module_before_it_was_edited_gets_the_edit(site):
    write(
        site.path / "constants.py",
        "import json, pathlib\nSHARE = json.loads(pathlib.Path('share.json').read_text())",
    )
    write(site.path / "research.py", "from constants import SHARE")
    write("share.json", "0.5")
    importlib.import_module("constants")
    site.install("thin", THIN.format(top="import research", share="research.SHARE"))
    site.install("whole", THIN.format(top="", share="1.0"))
    for share in (0.9, 0.95):
        write("share.json", str(share))
        run = bench("thin,whole", **PLAIN)
        assert distance(run, "thin") == pytest.approx(share * distance(run, "whole"), rel=1e-3)


def built(expression, top=""):
    """The bias of the network that a user's file builds from `expression`, and what was
    recorded.
    """
    text = (
        "import glob, json, os, sys, torch\n"
        f"{top}\n"
        "def build():\n"
        "    network = torch.nn.Linear(1, 1)\n"
    )
    text += f"    network.bias.data[0] = float({expression})\n    return network\n"
    write("model.py", text)
    with recorder.watching():
        return call_for_network("model.py:build").bias.item(), recorder.sources()


def as_tensors(value):
    return {"bias": torch.tensor(float(value))}


READS = {
    "inserted path": (
        "sys.path.insert(0, os.path.abspath('far'))\nimport distant",
        "distant.BIAS",
        lambda value: write("far/distant.py", f"BIAS = {value}"),
    ),
    "json": ("", "json.load(open('a.json'))", lambda value: write("a.json", str(value))),
    "torch": (
        "",
        "torch.load('a.pt')['bias']",
        lambda value: torch.save(as_tensors(value), "a.pt"),
    ),
    "safetensors": (
        "from safetensors.torch import load_file",
        "load_file('a.safetensors')['bias']",
        lambda value: save_file(as_tensors(value), "a.safetensors"),
    ),
    "latest file": ("", "max(glob.glob('saved/*'))[-1]", lambda value: write(f"saved/{value}", "")),
    "variable": ("", "os.getenv('BIAS')", lambda value: os.environ.update(BIAS=str(value))),
}


@pytest.mark.parametrize("way", READS)
def test_what_the_users_function_reads_is_a_source(way, monkeypatch):
    monkeypatch.setenv("BIAS", "")
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    top, expression, give = READS[way]
    give(1)
    bias, sources = built(expression, top)
    assert bias == 1 and unchanged(sources)
    give(2)
    assert not unchanged(sources)
    assert built(expression, top)[0] == 2


def test_a_checkpoint_that_the_function_writes_and_reads_back_is_no_source():
    _, sources = built("torch.save(3, 'best.pt') or torch.load('best.pt')")
    torch.save(4, "best.pt")
    assert unchanged(sources)


def test_a_step_that_reuses_the_network_of_an_earlier_one_has_its_sources():
    write("a.json", json.dumps(1))
    built("json.load(open('a.json'))")
    with recorder.watching():
        depend_on("model.py:build")
        sources = recorder.sources()
    write("a.json", json.dumps(2))
    assert not unchanged(sources)


def test_a_plugin_among_the_installed_libraries_is_followed_into_a_package_that_it_imports_by_name(
    site, monkeypatch
):
    installed = Site(Path("site-packages").absolute())
    installed.path.mkdir()
    monkeypatch.syspath_prepend(installed.path)
    write(site.path / "research/models/small.py", "SHARE = 1.0")
    share = "importlib.import_module('research.models.' + 'small').SHARE"
    installed.install("first", THIN.format(top="import importlib", share=share))
    installed.install(
        "second",
        THIN.format(
            top="from importlib import import_module as load",
            share="load('research.models.' + 'small').SHARE",
        ),
    )
    before = bench("first,second", **PLAIN)
    write(site.path / "research/models/small.py", "SHARE = 0.9")
    after = bench("first,second", **PLAIN)
    for row in ("first", "second"):
        assert distance(after, row) == pytest.approx(0.9 * distance(before, row), rel=1e-3)


def test_a_copy_of_the_environment_depends_on_no_variable(monkeypatch):
    monkeypatch.setenv("JOB_NUMBER", "1")
    _, sources = built("len(os.environ.copy() | dict(os.environ))")
    monkeypatch.setenv("JOB_NUMBER", "2")
    assert unchanged(sources)


OPTIONAL = """
import os, pathlib, torch

def make():
    network = build()
    if {test}:
        network.register_forward_hook(lambda _, __, scores: scores - torch.tensor([1e3, 0, 0]))
    return network
"""


@pytest.mark.parametrize(
    "test", ['os.path.exists("extra.pt")', '(pathlib.Path(__file__).parent / "extra.pt").is_file()']
)
def test_a_file_that_was_only_tested_for_counts_when_it_appears_and_when_it_goes(test):
    write("model.py", FACTORY + OPTIONAL.format(test=test))
    torch.save(trained().state_dict(), "best.pt")

    def accuracy():
        run = bench("identity", classifier="model.py:make", weights="best.pt", **PLAIN)
        return json.loads((run.path / "run.json").read_text())["tasks"][0]["repeats"][0][
            "accuracy"
        ], computed(run.path)

    assert accuracy()[0] == 1 and accuracy() == (1, set())
    Path("extra.pt").touch()
    assert accuracy()[0] == pytest.approx(2 / 3)
    Path("extra.pt").unlink()
    assert accuracy()[0] == 1
