"""Plugins that use plugins: priors, wrappers and adaptive perturbations."""

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import cfreg
from cfreg.testing import check_plugin
from support import bench, cell, cli, computed, fade, refused, rows_of, standing, toy_flags

WRAPPER = """
import cfreg

class Choice(cfreg.Settings):
    inner: str = "fade"

class Plugin(cfreg.Explainer):
    settings: Choice

    @property
    def uses(self):
        return {"inner": self.settings.inner}

    def explain(self, images, seeds):
        return self.used["inner"].explain(images, seeds)
"""
PRIOR = """
import cfreg

class Size(cfreg.Settings):
    count: int = 50

class Plugin(cfreg.Prior):
    pretraining: Size

    def pretrain(self):
        return {"discs": self.task.train.of_class(2)[: self.pretraining.count]}
"""


class Disc(cfreg.Explainer):
    uses = {"prior": "discs"}

    def explain(self, images, seeds):
        return 0.1 * images + 0.9 * self.used["prior"].pretrained["discs"].mean(0)


@pytest.fixture
def plugins(site):
    site.install("fade", fade())
    site.install("wrap", WRAPPER)
    site.install("discs", PRIOR, kind="prior")
    return site


def test_a_wrapper_gets_the_row_that_it_names_with_that_rows_settings_and_seeds(plugins):
    run = bench(
        "random,a=wrap,b=wrap,c=wrap",
        a={"inner": "random"},
        b={"inner": "a"},
        c={"inner": "wachter"},
        wachter={"steps": 1},
    )
    for row in "ab":
        assert rows_of(run, row) == [one | {"explainer": row} for one in rows_of(run, "random")]
    assert cell(run, "c", "validity")["mean"] == 0


def test_editing_a_wrapped_plugin_recomputes_its_wrapper_and_nothing_else(plugins):
    bench("wrap,nearest")
    assert not computed(bench("wrap,nearest").path)
    plugins.install("fade", fade("result = result * 0.99"))
    again = computed(bench("wrap,nearest").path)
    assert "multiclass/0/explain/wrap/none/0" in again and not any(
        "nearest" in step for step in again
    )


def test_a_prior_is_trained_once_for_all_its_users_and_again_for_other_settings(plugins):
    class Own(Disc):
        uses = {"prior": ("discs", {"count": 1})}

    run = bench({"one": Disc, "two": Disc, "own": Own})
    trained = {
        step.removeprefix("multiclass/0/pretrain/")
        for step in computed(run.path)
        if "/pretrain/" in step
    }
    assert trained == {"discs", "own/prior"}
    distances = {row: cell(run, row, "proximity-l1")["mean"] for row in ("one", "two", "own")}
    assert distances["one"] == distances["two"] != distances["own"]
    assert (
        cell(bench({"one": Disc}, discs={"count": 1}), "one", "proximity-l1")["mean"]
        == distances["own"]
    )


def test_a_metric_that_uses_a_prior_verifies(plugins):
    source = (
        "import cfreg\n"
        "class Plugin(cfreg.Metric):\n"
        "    uses = {'p': 'discs'}\n"
        "    def score(self, r): return (r.counterfactuals * "
        "self.used['p'].pretrained['discs'][0]).sum((1, 2, 3))"
    )
    plugins.install("overlap", source, kind="metric", spec="sites=('none',), better='higher'")
    run = bench("nearest", metrics="overlap")
    assert not run.failed and cfreg.verify(run.path, workers=0) == []


def test_trouble_in_what_is_used_is_named(plugins):
    def attempt(*settings):
        return cli(
            "bench",
            "--explainers=wrap,other=wrap",
            *toy_flags(),
            *(f"--set={one}" for one in settings),
        )

    assert refused(attempt("wrap.inner=wachtr"), "uses wachtr", "did you mean 'wachter'")
    assert refused(attempt("wrap.inner=other", "other.inner=wrap"), "would use itself")
    plugins.install("fade", "raise ImportError('no such library')")
    assert "it uses fade: ImportError: no such library" in standing(bench("wrap"), "wrap")["reason"]
    plugins.install("wrap", WRAPPER.replace('"fade"', '"absent"'))
    assert standing(bench("wrap"), "wrap")["reason"].startswith(
        "skipped: it uses the plugin absent"
    )


def test_the_checks_cover_wrappers_and_priors(plugins):
    class Centres(Disc):
        uses = {"inner": "fade"}

        def explain(self, images, seeds):
            results = self.used["inner"].explain(images, seeds)
            return results + 0 * results.mean()

    class Empty(cfreg.Prior):
        pass

    for name in ("wrap", "discs", cfreg.ExplainerSpec("disc", Disc)):
        check_plugin(name)
    with pytest.raises(AssertionError, match="unanswered-rows: a row of NaN"):
        check_plugin(cfreg.ExplainerSpec("centres", Centres))
    with pytest.raises(AssertionError, match="prior-state: a prior must define pretrain"):
        check_plugin(cfreg.PriorSpec("empty", Empty))
    with pytest.raises(AssertionError, match=r"uses: unknown installed plugin 'absent'"):
        check_plugin("wrap", {"inner": "absent"})


def test_an_adaptive_perturbation_meets_each_explainer_as_it_will_be_scored():
    class Echo(cfreg.Perturbation):
        def perturb(self, images, level, seeds):
            return 0.99 * images + 0.01 * self.used["explainer"].explain(images, seeds)

    run = bench(
        "random,nearest",
        perturbations=[cfreg.PerturbationSpec("echo", Echo, site="input", adaptive=True)],
        include_private=True,
    )

    def evidence(name):
        return load_file(run.path / f"evidence/multiclass/0/{name}.safetensors")["images"].squeeze()

    for row in ("random", "nearest"):
        expected = 0.99 * evidence("factuals") / 255 + 0.01 * evidence(f"explain/{row}/none/0")
        assert evidence(f"perturb/{row}/echo/0") == pytest.approx(expected, abs=1e-6)


def test_worst_case_is_skipped_for_an_imported_row_which_is_ranked_all_the_same():
    flags = toy_flags("metrics", perturbations="gaussian,worst-case")
    assert cli("export", "--out=task", *flags).returncode == 0
    inputs = np.load("task/inputs.npz")
    disc = np.load("toy.npz")["images"][2] / 255
    np.savez("answers.npz", ids=inputs["ids"], images=0.2 * inputs["images"] + 0.8 * disc)
    run = bench("nearest", imports={"mine": "answers.npz"}, perturbations="gaussian,worst-case")
    assert [cell(run, row, "validity", "worst-case")["status"] for row in ("mine", "nearest")] == [
        "skipped",
        "ok",
    ]
    assert standing(run, "mine")["rank"] and not run.failed


def test_a_plain_function_reads_the_training_images_and_keeps_a_flag_of_its_own():
    def lookup(images, train, target):
        pool = train.of_class(target)[:]
        return pool[torch.cdist(images.flatten(1), pool.flatten(1), p=1).argmin(1)]

    def through_task(images, task, train=False):
        assert train is False
        return lookup(images, task.train, task.target)

    run = bench(["nearest", lookup, through_task])
    assert (
        len(
            {
                cell(run, row, "proximity-l1")["mean"]
                for row in ("nearest", "lookup", "through_task")
            }
        )
        == 1
    )
