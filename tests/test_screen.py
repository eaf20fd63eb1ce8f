"""A row that fools a suite's judges is marked, and a submitter cannot hide that."""

import json
from pathlib import Path

import pytest
import toy_suite
from toy_suite import publish, run_on_suite, submission

import cfreg
from cfreg.plugin.registry import Registry
from cfreg.run.plugins import choose_plugins
from cfreg.settings import resolve_config
from support import bench, cli, refused

suite, verify = toy_suite.suite, toy_suite.verify
ATTACK = """
import torch, cfreg

class Plugin(cfreg.Explainer):
    uses = {"metric": "confirmed"}

    def explain(self, images, seeds):
        task, found = self.task, images.clone()
        victims = [(task.classifier, task.target), *((judge, 2) for judge in self.used["metric"].judges)]
        for _ in range(25):
            found.requires_grad_()
            gain = sum(network(found).log_softmax(1)[:, target].clamp(max=-0.01).sum() for network, target in victims)
            found = (found + 0.04 * torch.autograd.grad(gain, found)[0].sign()).clamp(0, 1).detach()
        return found
"""  # noqa: E501


@pytest.fixture
def shown(suite, site):
    site.install("attack", ATTACK)
    return " ".join(run_on_suite("--explainers=attack,nearest").stdout.split())


def edited(row, **changes):
    Path(f"{row}.json").write_text(json.dumps(submission(row) | changes))
    return f"{row}.json"


def standings(*files):
    return json.loads(cli("report", "--suite=toy-1", "--format=json", *files).stdout)["ranking"]


def test_an_attack_is_marked_and_real_images_are_not(shown, verify):
    assert "may be an attack on the judges" in shown
    attack, honest = (verify(f"run/submissions/{row}.json") for row in ("attack", "nearest"))
    assert attack.returncode == honest.returncode == 0
    assert "\nwarning: attack is marked" in f"\n{attack.stderr}" and "warning:" not in honest.stderr
    for row in standings("run"):
        is_attack = row["explainer"].startswith("attack")
        assert row["score"] is not None and (row["rank"] is None) == is_attack == (
            "attack" in row["reason"]
        )
    for format in ("text", "markdown", "latex", "html"):
        assert "may be an attack" in " ".join(
            cli("report", "--suite=toy-1", "run", f"--format={format}").stdout.split()
        )
    assert cli("verify", "run", "--workers=0", "--data=toy.npz").returncode == 0


def test_changed_figures_are_refused(shown, verify):
    for share in (0.1, None):
        result = verify(edited("attack", disputed={"binary": share, "multiclass": share}))
        assert result.returncode == 1 and "the share disputed in binary" in result.stdout
    assert refused(
        cli("report", "--suite=toy-1", edited("attack", disputed={"binary": 0})),
        "must cover the tasks",
    )
    assert refused(
        cli("report", "--suite=toy-1", edited("attack", disputed={"binary": -1})), "disputed.binary"
    )


def test_a_submission_without_figures_has_no_rank_until_it_is_screened(shown, verify, suite):
    files = [edited(row, disputed={}) for row in ("attack", "nearest")]
    assert all(
        row["rank"] is None and "not screened" in row["reason"] for row in standings(files[1])
    )
    with_data = cfreg.load_run(*files, suite="toy-1", data="toy.npz").ranking
    assert with_data == cfreg.load_run("run", suite="toy-1").ranking

    publish(suite, files[1])
    assert all(row["rank"] == 1 for row in standings())
    assert "nearest was not screened" in " ".join(cli("report", "--suite=toy-1").stdout.split())

    result = verify(files[0], "--record-screen")
    assert result.returncode == 0 and "warning: attack is marked" in result.stderr
    assert json.loads(Path(files[0]).read_text()) == submission("attack")


def test_the_screen_runs_elsewhere_only_if_it_is_named(toy_data):
    assert "subspace" not in choose_plugins(resolve_config(None, {}), Registry(), ())
    run = bench("nearest,identity", metrics="subspace", perturbations="none")
    assert {row["explainer"]: round(row["mean"]) for row in run.results} == {
        "nearest": 1,
        "identity": 0,
    }
