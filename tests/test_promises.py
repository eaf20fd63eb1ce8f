"""What later releases must keep. Add to these lists; never take from them."""

import ast
import importlib
import inspect
import json
import re
import shutil
from pathlib import Path

import grimp
import pytest

import cfreg
from cfreg.log import FORMAT
from cfreg.plugin.code import core_digest
from support import ROOT, bench, cell, cli, read_csv

PUBLIC = {
    "cfreg": (
        "Classifier CommandSpec Cue CueSpec Dataset DatasetSpec Explainer ExplainerSpec Images "
        "Metric MetricSpec OutputFolder Perturbation PerturbationSettings PerturbationSpec "
        "PresetSpec Prior PriorSpec Record Run Settings Skip SuiteSpec Task UsageError bench "
        "explain export hookimpl load_explainer load_run load_task score task_options verify"
    ),
    "cfreg.nn": (
        "VAE Decoder Encoder Optimizer UNet discriminator_loss frozen log_odds lost_detail "
        "mixed_precision inpainted randn usual_log_odds"
    ),
    "cfreg.testing": "check_plugin fitted",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_public_names_exist_and_are_documented(name):
    module, manual = importlib.import_module(name), (ROOT / "docs/python.md").read_text()
    assert sorted(module.__all__) == sorted(PUBLIC[name].split())
    assert all(
        getattr(module, public) and re.search(rf"`{public}\b", manual) for public in module.__all__
    )


def test_pip_can_install_all_that_lies_in_the_plugins_folder():
    """The manual says `pip install . plugins/*`."""
    assert [
        path.name for path in ROOT.glob("plugins/[!.]*") if not (path / "pyproject.toml").is_file()
    ] == []


def test_plugins_import_only_the_public_api_and_never_each_other():
    for file in ROOT.glob("plugins/*/cfreg_*/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            modules = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            for module in [node.module] if isinstance(node, ast.ImportFrom) else modules:
                assert (
                    not module.startswith("cfreg")
                    or module in PUBLIC
                    or module.startswith(file.parent.name)
                ), file


@pytest.mark.parametrize("format", range(1, FORMAT + 1))
def test_a_run_of_every_format_opens_whole_and_verifies(format):
    folder = Path(__file__).parent / f"runs/format-{format}"
    run = cfreg.load_run(folder)
    written = read_csv(folder / "results.csv")
    assert [row["mean"] for row in run.results] == pytest.approx(
        [float(row["mean"]) if row["mean"] else None for row in written]
    )
    assert [str(row["rank"] or "") for row in run.ranking] == [
        row["rank"] for row in read_csv(folder / "ranking.csv")
    ]
    assert all(run.render(format) for format in ("text", "markdown", "json", "latex", "html"))
    # From then on, a run holds no private training images.
    private = ["--data=toy.npz"] if format >= 3 else []
    assert cli("verify", folder, "--workers=0", *private).returncode == 0


def test_a_run_of_format_1_is_shown_by_todays_rules_and_verified_by_its_own():
    folder = Path(shutil.copytree(Path(__file__).parent / "runs/format-1", "old"))
    run = cfreg.load_run(folder)
    assert cell(run, "nearest", "validity")["low"] < 1 and "format 1" in str(run)
    assert "weight-noise" in json.loads(run.render("json"))["tasks"][0]["repeats"][0]["weights"]
    table = folder / "results.csv"
    table.write_text(
        table.read_text().replace("nearest,none,,validity,1,1,", "nearest,none,,validity,1,0.9,")
    )
    assert "low is 0.9, but the evidence gives 1" in cli("verify", folder, "--workers=0").stdout


def test_the_cache_key_covers_every_module_that_a_step_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "cfreg.plugin.code._CORE", shutil.copytree(ROOT / "cfreg", tmp_path / "cfreg")
    )
    imported = grimp.build_graph("cfreg", cache_dir=None).find_upstream_modules(
        "cfreg.steps.execute"
    )
    carriers = {"cfreg.engine.job", "cfreg.engine.store"}  # they compute nothing
    for module in {"cfreg.steps.execute", *imported} - carriers:
        file, before = tmp_path.joinpath(*module.split(".")), core_digest()
        with (file / "__init__.py" if file.is_dir() else file.with_suffix(".py")).open(
            "a"
        ) as source:
            source.write("# edited\n")
        assert core_digest() != before, module


def test_an_older_plugin_keeps_the_names_that_later_releases_took():
    class Counts(cfreg.Explainer):
        def explain(self, images, seeds):
            return images

    class Own(cfreg.Metric):
        def score(self, record):
            return record.valid + 7.0

    own = cfreg.MetricSpec("closeness", Own, sites=("none",), better="lower", counts="all")
    run = bench([Counts], metrics=["all", own], perturbations="none", confirmed={"steps": 1})
    assert not run.failed and cell(run, "counts", "closeness")["mean"] == 7


def test_no_distribution_allows_a_pillow_that_turns_images_wrongly():
    texts = [
        file.read_text()
        for file in (ROOT / "pyproject.toml", *ROOT.glob("plugins/*/pyproject.toml"))
    ]
    assert set(re.findall(r'"pillow(.*?)"', "".join(texts))) == {">=11.2.1"}


@pytest.mark.parametrize("name", PUBLIC)
def test_every_public_function_and_class_has_an_example_and_names_its_arguments(name):
    module = importlib.import_module(name)
    for public in (getattr(module, one) for one in module.__all__):
        if inspect.isclass(public) or inspect.isfunction(public):
            assert ">>>" in public.__doc__, public
        if inspect.isfunction(public):
            assert all(one in public.__doc__ for one in inspect.signature(public).parameters), (
                public
            )
