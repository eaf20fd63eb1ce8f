"""`cfreg check` and `cfreg new`."""

import subprocess
import sys
from pathlib import Path

import pytest

from cfreg.testing import check_plugin
from support import cli, fade, read_csv, refused, toy_flags

HEAVY_HOOK = """import torch, cfreg
@cfreg.hookimpl
def cfreg_explainers(): return [cfreg.ExplainerSpec("faulty", "cfreg_faulty.code:Plugin")]
"""
FAULTS = {
    "light-import": {"hook": HEAVY_HOOK},
    "settings": {"source": fade() + "    presets = {'paper': {'stepz': 3}}"},
    "fit": {"source": fade().replace(".mean(0)}", ".mean(0).numpy()}")},
    "shape": {"source": fade("result = result[:, 0]")},
    "dtype": {"source": fade("result = result.double()")},
    "same-seed": {"source": fade("result += 0.1 * torch.rand_like(result)")},
    "row-order": {"source": fade("result = result.flip(0)")},
    "batch-independence": {"source": fade("result += images.mean(0)")},
    "batch-of-one": {"source": fade("result = result.squeeze(0)")},
    "inputs-unchanged": {"source": fade("images += 1")},
    "classifier-unchanged": {"source": fade("next(self.task.classifier.parameters()).zero_()")},
    "stored-fit": {
        "source": fade("result *= self.kept").replace(
            "        return {", "        self.kept = 1\n        return {"
        )
    },
    "colour": {"source": fade("result = result.view(-1, 1, 28, 28)")},
}


def verdicts(name):
    result = cli("check", name)
    found = {line[8:].partition(":")[0]: line[:8].strip() for line in result.stdout.splitlines()}
    assert result.returncode == ("failed" in found.values())
    return found


def test_a_sound_plugin_passes_every_check_and_each_check_has_a_faulty_one(site):
    site.install("sound", fade())
    assert verdicts("sound") == dict.fromkeys(FAULTS, "passed") | {
        "uses": "passed",
        "unanswered-rows": "skipped",
    }


@pytest.mark.parametrize("check", FAULTS)
def test_a_faulty_plugin_fails_just_its_check(site, check):
    site.install("faulty", **FAULTS[check])
    assert [name for name, verdict in verdicts("faulty").items() if verdict == "failed"] == [check]


def test_the_pytest_form_says_what_to_change(site):
    site.install("faulty", **FAULTS["row-order"])
    with pytest.raises(AssertionError, match="row-order: row i must answer row i"):
        check_plugin("faulty")


def test_an_explainer_that_never_answers_does_not_pass_the_comparisons(site):
    site.install("mute", fade("result *= torch.nan"))
    found = verdicts("mute")
    assert {
        found[check] for check in ("same-seed", "row-order", "batch-independence", "stored-fit")
    } == {"skipped"}


def test_a_failure_names_the_line_in_the_plugin(site):
    site.install("nosy", fade("self.task.train"))
    assert "(code.py, line 10)" in cli("check", "nosy").stdout


def test_a_declared_skip_is_no_failure(site):
    site.install("grey", fade("if images.shape[1] != 1: raise cfreg.Skip('grey images only')"))
    assert verdicts("grey")["colour"] == "skipped"


@pytest.mark.parametrize("kind", ["explainer", "perturbation", "metric"])
def test_a_new_plugin_installs_with_pip_passes_its_checks_and_reaches_a_leaderboard(site, kind):
    assert cli("new", "My-Idea", f"--kind={kind}").returncode == 0
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-build-isolation",
        "--no-index",
    ]
    subprocess.run(
        [*pip, "--target", site.path, "./cfreg-my-idea"], check=True, capture_output=True
    )
    site.forget()
    assert "failed" not in verdicts("my-idea").values() and "my-idea" in cli("list").stdout
    test = {}
    exec(Path("cfreg-my-idea/tests/test_cfreg_my_idea.py").read_text(), test)
    test["test_it_keeps_the_contract"]()
    result = cli(
        "bench", "--explainers=nearest", *toy_flags(), f"--{kind}s=my-idea", "--out=run", "--full"
    )
    assert result.returncode == 0 and "my-idea" in result.stdout
    assert {row["status"] for row in read_csv("run/results.csv") if row[kind] == "my-idea"} == {
        "ok"
    }


def test_new_refuses_a_name_that_would_not_work():
    assert cli("new", "idea").returncode == 0
    for name, words in (
        ("idea", "exists"),
        ("revise", "cfreg-revise"),
        ("../up", "cannot be a name"),
        ("all", "taken"),
    ):
        assert refused(cli("new", name), words)
