"""Commands, presets and data sets that come from a plugin."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support import cli, fade, read_csv, refused, toy_flags

COMMAND_HOOK = """import cfreg
@cfreg.hookimpl
def cfreg_commands(): return [cfreg.CommandSpec({name!r}, "cfreg_{name}.code:command", summary="Says hello.")]
"""  # noqa: E501
PRESET_HOOK = """import cfreg
SETTINGS = {"seed": 5, "metrics": "validity"}
@cfreg.hookimpl
def cfreg_presets(): return [cfreg.PresetSpec("brief", "cfreg_brief:SETTINGS", budget="smoke")]
"""
WITH_PRESETS = """
import cfreg
class Own(cfreg.Settings):
    first: int = 0
    second: int = 0
class Plugin(cfreg.Explainer):
    settings: Own
    presets = {"smoke": {"first": 1, "second": 1}, "brief": {"second": 2}, "not-installed": {"second": 3}}
    def explain(self, images, seeds):
        return images
"""  # noqa: E501


def scaffold(site, kind):
    """As a user would: `cfreg new`, pip, `cfreg check`, and the test that it came with."""
    assert cli("new", "idea", f"--kind={kind}").returncode == 0
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run([*pip, "--target", site.path, "./cfreg-idea"], check=True, capture_output=True)
    site.forget()
    checked = cli("check", "idea")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    test = {}
    exec(Path("cfreg-idea/tests/test_cfreg_idea.py").read_text(), test)
    test["test_it_keeps_the_contract"]()


def test_a_new_command_takes_the_options_of_a_task(site):
    scaffold(site, "command")
    result = cli("idea", "--explainers=identity,nearest", *toy_flags("perturbations", "metrics"))
    assert result.returncode == 0, result.stderr
    assert result.stdout.splitlines() == [
        "multiclass, identity: validity 0.0",
        "multiclass, nearest: validity 1.0",
    ]
    assert "--classifier" in cli("idea", "--help").stdout
    assert refused(cli("idea", "--data=absent.npz"), "absent.npz") and refused(
        cli("idee"), "did you mean 'idea'"
    )


def test_a_new_data_set_is_found_by_its_name(site):
    scaffold(site, "dataset")
    flags = toy_flags("source", "target", data="idea", perturbations="none", metrics="validity")
    result = cli("bench", "--explainers=nearest", *flags, "--out=run")
    assert result.returncode == 0, result.stderr
    (task,) = json.loads(Path("run/run.json").read_text())["tasks"]
    assert (task["classes"], task["target"]) == (["lying", "standing"], 1)
    assert [row["mean"] for row in read_csv("run/results.csv")] == ["1"]


def test_a_new_cue_passes_its_checks(site):
    scaffold(site, "cue")
    assert "idea" in cli("list").stdout


def test_a_command_is_imported_only_to_run_and_spoils_nothing_if_it_is_broken(site):
    site.install("hello", "raise RuntimeError('no luck')", hook=COMMAND_HOOK.format(name="hello"))
    assert "Says hello." in cli("--help").stdout and "broken" not in cli("list").stdout
    assert refused(cli("hello"), "cfreg-hello", "no luck")


def test_no_plugin_replaces_a_command_of_the_core(site):
    site.install("list", hook=COMMAND_HOOK.format(name="list"))
    assert "'list' is a command of the core" in cli("list").stdout
    assert refused(cli("new", "bench", "--kind=command"), "already has")


def test_a_preset_lies_on_its_budget_in_the_core_and_in_plugins(site):
    site.install("brief", hook=PRESET_HOOK)
    site.install("tuned", WITH_PRESETS)
    flags = toy_flags("factuals", "metrics", preset="brief", perturbations="none")
    assert cli("bench", "--explainers=tuned", *flags, "--out=run").returncode == 0
    log = json.loads(Path("run/run.json").read_text())
    assert (log["settings"]["seed"], log["settings"]["factuals"]) == (5, 12)
    assert log["plugins"]["tuned"]["settings"] == {"first": 1, "second": 2}
    assert cli("check", "brief").returncode == 0 and refused(
        cli("bench", "--preset=breif"), "did you mean 'brief'"
    )


@pytest.mark.parametrize(("label", "status"), [("smok", 1), ("audit", 0), ("not-installed", 0)])
def test_check_finds_a_misspelt_preset(site, label, status):
    site.install("tuned", fade() + f"    presets = {{{label!r}: {{}}}}")
    assert cli("check", "tuned").returncode == status
