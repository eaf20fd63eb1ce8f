"""The rules that every result obeys, through whole runs."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import cfreg
from support import bench, cell, cli, computed, fade, finish, rows_of, standing, start, toy_flags


def blend(share):
    class Blend(cfreg.Explainer):
        def fit(self):
            return {"image": self.task.train.of_class(self.task.target)[:].mean(0)}

        def explain(self, images, seeds):
            return share * images + (1 - share) * self.state["image"]

    return Blend


def evidence(run, name):
    return load_file(run.path / "evidence/multiclass/0" / f"{name}.safetensors")


def test_a_linear_explainer_has_its_slope_as_lipschitz_estimate_and_scales_the_noise():
    run = bench(
        {"blend": blend(0.1)},
        perturbations="gaussian,ball",
        metrics="lipschitz,instability-l1",
        clip=False,
    )
    factuals = evidence(run, "factuals")["images"] / 255
    for perturbation in ("gaussian", "ball"):
        noisy = evidence(run, f"perturb/{perturbation}/0")["images"][:, -1]
        noise = np.abs(noisy - factuals[:, None]).sum((2, 3, 4)).mean()
        assert noisy.min() < 0
        assert cell(run, "blend", "lipschitz", perturbation)["mean"] == pytest.approx(0.1, rel=1e-4)
        assert cell(run, "blend", "instability-l1", perturbation)["mean"] == pytest.approx(
            0.1 * noise, rel=1e-4
        )


def test_invalidation_and_validity_after_retraining_sum_to_one_where_all_are_valid():
    metrics = "validity,invalidation-rate,validity-after-retraining"
    run = bench("wachter", perturbations="retrain", metrics=metrics)
    invalidated, still_valid = (
        cell(run, "wachter", name, "retrain")["mean"] for name in metrics.split(",")[1:]
    )
    assert cell(run, "wachter", "validity")["mean"] == 1
    assert invalidated > 0
    assert invalidated + still_valid == pytest.approx(1)


def test_a_constant_changed_model_has_its_probability_as_relaxed_stability(monkeypatch):
    # Such a model would else count in no figure.
    monkeypatch.setattr("cfreg.log.MOST_ACCURACY_LOST", 1)

    class Constant(cfreg.Perturbation):
        def change(self, level, draw, seed):
            classifier = self.task.classifier
            classifier.network.output.weight.zero_()
            classifier.network.output.bias.copy_(torch.tensor([0.1, 0.2, 0.7]).log())
            return classifier

    run = bench(
        "nearest",
        perturbations=[cfreg.PerturbationSpec("flat", Constant, site="model")],
        metrics="relaxed-stability",
    )
    assert cell(run, "nearest", "relaxed-stability", "flat")["mean"] == pytest.approx(0.7)


def test_results_are_identical_for_any_number_of_workers(monkeypatch):
    tiny = {"revise": {"vae_steps": 30, "steps": 5}, "countergan": {"warmup_steps": 5, "steps": 5}}
    tables = set()
    for workers in (0, 1, 2):
        monkeypatch.setenv("CFREG_CACHE", f"cache-{workers}")
        run = bench(
            "revise,countergan,random", perturbations="gaussian,retrain", workers=workers, **tiny
        )
        assert not run.failed
        tables.add((run.path / "results.csv").read_text())
    assert len(tables) == 1


def test_rows_do_not_depend_on_what_else_is_in_the_run(monkeypatch):
    alone = rows_of(bench("wachter", perturbations="gaussian"), "wachter")
    monkeypatch.setenv("CFREG_CACHE", "another-cache")
    together = rows_of(
        bench("random,wachter,nearest", perturbations="ball,gaussian,retrain"), "wachter"
    )
    assert alone == [row for row in together if row["perturbation"] in ("none", "gaussian")]


def test_the_callers_random_state_is_left_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    bench("random")
    assert (
        torch.equal(before[0], torch.get_rng_state())
        and (before[1] == np.random.get_state()[1]).all()
    )


def test_another_order_of_names_recomputes_nothing_and_a_cached_run_needs_no_torch(site):
    assert cli("bench", "--explainers=wachter,nearest", *toy_flags(), "--out=first").returncode == 0
    (site.path / "torch.py").write_text("raise ImportError('a cached run imported torch')")
    result = finish(
        start("bench", "--explainers=NEAREST,wachter", *toy_flags(workers=1), "--out=second")
    )
    assert result.returncode == 0, result.stderr
    assert computed("second") == set()
    assert Path("first/results.csv").read_text() == Path("second/results.csv").read_text()


def test_a_search_setting_retrains_nothing_and_another_target_shares_the_pretraining():
    def run(steps, **goal):
        return computed(
            bench(
                "revise", perturbations="none", revise={"vae_steps": 5, "steps": steps}, **goal
            ).path
        )

    assert "multiclass/0/pretrain/revise/vae" in run(2)
    for again in (run(3), run(3, source="1,2", target="0")):
        assert (
            "multiclass/0/explain/revise/none/0" in again
            and "multiclass/0/pretrain/revise/vae" not in again
        )


def test_installing_a_metric_recomputes_no_explanation(site):
    bench("wachter", metrics="validity,instability-l1", perturbations="gaussian")
    source = (
        "import cfreg\n"
        "class Plugin(cfreg.Metric):\n"
        "    def score(self, r): return r.counterfactuals.sum((1, 2, 3))"
    )
    site.install("ink", source, kind="metric", spec="sites=('none', 'input'), better='lower'")
    run = bench("wachter", metrics="validity,instability-l1,ink", perturbations="gaussian")
    assert computed(run.path) == {
        "describe/ink",
        *(f"multiclass/0/score/wachter/{p}/ink" for p in ("none", "gaussian")),
    }


def test_uninstalling_a_plugin_removes_its_rows_and_nothing_else(site):
    source = (
        "import cfreg\n"
        "class Plugin(cfreg.Perturbation):\n"
        "    def perturb(self, x, level, seeds): return x * 0.9"
    )
    record = site.install("dim", source, kind="perturbation", spec="site='input'")
    before = bench("nearest", perturbations="all").results
    shutil.rmtree(record)
    site.forget()
    after = bench("nearest", perturbations="all").results
    assert after == [row for row in before if row["perturbation"] != "dim"] != before


def test_factuals_are_correctly_classified_and_spread_over_the_sources():
    run = bench("identity", factuals=9)
    assert evidence(run, "factuals")["labels"].tolist() == [0, 1, 0, 1, 0, 1, 0, 1, 0]
    assert (cell(run, "identity", "validity")["mean"], cell(run, "identity", "validity")["n"]) == (
        0,
        9,
    )


def test_an_image_and_its_perturbed_copies_get_one_seed():
    assert cell(bench("random"), "random", "instability-l1", "gaussian")["mean"] == 0


def test_an_input_pushed_out_of_its_class_is_left_out_and_counted():
    class TurnHalf(cfreg.Perturbation):
        def perturb(self, images, level, seeds):
            upright = self.task.classifier(images).argmax(1) == 1
            return torch.where(upright[:, None, None, None], images.transpose(2, 3), images)

    run = bench("nearest", perturbations=[cfreg.PerturbationSpec("turn", TurnHalf, site="input")])
    assert (
        cell(run, "nearest", "validity", "turn")["n"]
        == cell(run, "nearest", "instability-l1", "turn")["n"]
        == 5
    )
    assert json.loads(run.render("json"))["tasks"][0]["left_out"] == {"turn": [5]}


def test_the_controls_are_unranked_by_the_rule_and_two_copies_of_an_explainer_tie(site):
    site.install("fade", fade())
    site.install("twin", fade())
    run = bench("fade,twin,wachter,identity,constant,random", factuals=20)
    assert standing(run, "fade")["rank"] == standing(run, "twin")["rank"] == 1
    assert standing(run, "identity")["reason"] == "validity 0.00 is under 0.8"
    assert all(
        standing(run, name)["reason"].startswith("specificity 0.")
        for name in ("constant", "random")
    )
    site.install("flat", fade('result = 0 * images + self.state["mean"]'))
    ungated = bench("constant,flat", min_specificity=0)
    assert (
        standing(ungated, "flat")["rank"] == 1
        and standing(ungated, "constant")["reason"] == "it is a control"
    )


def test_repeats_train_again_and_say_so():
    single, repeated = bench("wachter"), bench("wachter", repeats=3)
    record = json.loads((repeated.path / "run.json").read_text())
    assert len({repeat["classifier"] for repeat in record["tasks"][0]["repeats"]}) == 3
    assert not any(name.startswith("multiclass/0/") for name in computed(repeated.path))
    assert cell(repeated, "wachter", "validity")["n"] == 30
    assert "do not cover training" in " ".join(str(single).split())
    assert "cover 3 repeats" in " ".join(str(repeated).split())


def test_a_metric_of_the_whole_set_keeps_its_value_and_gets_the_interval_of_its_statistic():
    class Each(cfreg.Metric):
        def score(self, record):
            return record.factuals.sum((1, 2, 3)) * record.factuals[:, 0, 3].mean(1)

    class Whole(Each):
        def score(self, record):
            return super().score(record).mean()

    specs = [
        cfreg.MetricSpec(c.__name__, c, sites=("none",), better="lower") for c in (Each, Whole)
    ]
    run = bench("nearest", metrics=specs, factuals=10)
    for field in ("mean", "low", "high", "n"):
        assert cell(run, "nearest", "whole")[field] == pytest.approx(
            cell(run, "nearest", "each")[field], rel=1e-3
        )


def test_what_a_step_may_not_depend_on_is_out_of_its_reach():
    class Peeks(cfreg.Explainer):
        def pretrain(self):
            return {"target": torch.tensor(self.task.target)}

    class ReadsSearch(cfreg.Explainer):
        def fit(self):
            return {"steps": torch.tensor(self.settings.steps)}

    run = bench([Peeks, ReadsSearch])
    assert "move this work to fit()" in standing(run, "peeks")["reason"]
    assert "annotated as `training`" in standing(run, "readssearch")["reason"]


def test_a_function_from_a_notebook_runs_in_a_worker_and_is_never_stale():
    strength = [0.9]

    def brighten(images, classifier, target):
        assert classifier(images).shape == (len(images), 3) and target == 2
        return images + strength[0]

    def outside(**settings):
        return json.loads(bench([brighten], **settings).render("json"))["tasks"][0]["explainers"][
            "brighten"
        ]["outside_share"]

    assert outside(workers=1) > 0.1
    strength[0] = 0.0
    assert math.isclose(outside(), 0)
