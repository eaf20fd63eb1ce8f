"""The score, its judges and its changed models, through whole runs on the toy task."""

import copy
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import cfreg
from cfreg.data.dataset import test_rows as held_out
from support import (
    SCORED,
    bench,
    cell,
    cli,
    computed,
    read_csv,
    refused,
    standing,
    toy_arrays,
    toy_flags,
)


def scored(explainers, **settings):
    return bench(explainers, **{**SCORED, **settings})


def text(run):
    return " ".join(str(run).split())


def test_the_score_is_the_formula_worked_out_from_the_images():
    run = scored(
        "nearest",
        perturbations="gaussian,retrain,execution-noise,jpeg",
        confirmed={"steps": 60, "judges": 3},
        include_private=True,
    )
    scores = np.load(run.path / "scores.npz")

    def evidence(name, key="images"):
        return load_file(run.path / f"evidence/multiclass/0/{name}.safetensors")[key]

    def part(perturbation, metric="steadiness"):
        return scores[f"multiclass/0/score/nearest/{perturbation}/{metric}"]

    x, c = evidence("factuals")[:, 0] / 255, evidence("explain/nearest/none/0")[:, 0, 0, 0]
    images, labels = toy_arrays()
    real = images[~held_out(labels) & (labels == 2)] / 255
    closeness = [
        1 - abs(c[i] - x[i]).sum() / np.mean([abs(one - x[i]).sum() for one in real])
        for i in range(10)
    ]
    execution = (part("execution-noise").mean((0, 2)) + part("jpeg").mean((0, 2))) / 2
    robustness = (
        np.nanmean(part("gaussian"), (0, 2)) + part("retrain").mean((0, 2)) + execution
    ) / 3
    expected = 100 * np.mean(part("none", "confirmed").ravel() * closeness * robustness)
    assert 0 < expected == pytest.approx(standing(run, "nearest")["score"], rel=1e-4)
    assert float(read_csv(run.path / "ranking.csv")[0]["score"]) == pytest.approx(
        expected, rel=1e-4
    )
    assert "input: gaussian; model: retrain; execution: execution-noise and jpeg" in text(run)


def test_a_score_is_the_same_alone_beside_others_and_with_a_strangers_plugins(site, monkeypatch):
    def score(explainers, cache):
        monkeypatch.setenv("CFREG_CACHE", cache)
        row = standing(
            scored(explainers, perturbations="all", metrics=[*SCORED["metrics"].split(","), *more]),
            "nearest",
        )
        return row["score"], row["low"], row["high"]

    more = []
    alone = score("nearest", "first")
    assert alone[0] > 0 and score("nearest,wachter,random", "second") == alone
    dim = (
        "import cfreg\n"
        "class Plugin(cfreg.Perturbation):\n"
        "    def perturb(self, x, level, seeds): return x * 0.5"
    )
    ink = (
        "import cfreg\n"
        "class Plugin(cfreg.Metric):\n"
        "    def score(self, r): return r.counterfactuals.sum((1, 2, 3))"
    )
    site.install("a-dim", dim, kind="perturbation", spec="site='input', headline=True")
    site.install(
        "a-ink", ink, kind="metric", spec="sites=('none', 'input'), better='lower', role='headline'"
    )
    more = ["a-ink"]
    assert score("nearest", "second") == alone


def test_abstaining_on_noisy_inputs_costs_the_whole_input_site():
    def honest(images, task):
        return 0.3 * images + 0.7 * disc

    def shy(images, task):
        noisy = ((images * 255).round() / 255 != images).flatten(1).any(1)
        return torch.where(noisy[:, None, None, None], torch.nan, honest(images, task))

    data = np.load("toy.npz")
    disc = torch.tensor(data["images"][2]) / 255
    run = scored([honest, shy], min_specificity=0)
    assert cell(run, "shy", "steadiness", "gaussian")["mean"] == 0
    assert 0 < standing(run, "shy")["score"] < 0.8 * standing(run, "honest")["score"]


def test_the_terminal_shows_the_verdict_and_the_headline_unless_asked_for_all():
    flags = [
        "--explainers=nearest,again=nearest,identity",
        *toy_flags(metrics=SCORED["metrics"]),
        "--set=confirmed.steps=60",
    ]
    short, full = (
        cli("bench", *flags, "--out=run").stdout,
        cli("bench", *flags, "--full", "--out=run").stdout,
    )
    assert re.match(r"(nearest|again) leads with a score of \d+\.\d", short.splitlines()[1])
    assert re.search(
        "rank +explainer +score ↑ +validity ↑ +confirmed ↑ +closeness ↑ +input ↑ +model ↑ "
        "+execution ↑",
        short,
    )
    assert (
        len(short.splitlines()) < 20 and full.startswith(short) and "pairwise differences" in full
    )
    assert cli("verify", "run", "--workers=0").returncode == 0
    table = Path("run/ranking.csv")
    table.write_text(table.read_text().replace(read_csv(table)[0]["score"], "99"))
    assert "score is 99" in cli("verify", "run", "--workers=0").stdout


def test_mean_rank_is_a_setting_and_what_a_run_without_the_parts_uses():
    chosen, lacking = (
        scored("nearest,wachter", ranking="mean-rank"),
        scored("nearest,wachter", perturbations="gaussian"),
    )
    assert "by mean rank" in text(chosen) and chosen.ranking[0]["score"] is not None
    assert "there is no score, because no scored model perturbation gave figures" in text(lacking)
    assert lacking.ranking[0]["rank"] == 1 and lacking.ranking[0]["score"] is None


def test_weak_judges_are_named_and_not_ranked_on():
    class Doubts(cfreg.Metric):
        def score(self, record):
            return torch.full((len(record.valid),), 0.79)

    doubts = cfreg.MetricSpec(
        "doubts", Doubts, sites=("none",), better="higher", counts="all", role="confirmed"
    )
    run = scored(
        "nearest,wachter", metrics=["validity", "specificity", "closeness", "steadiness", doubts]
    )
    assert "There is no verdict: the judges are weak: they confirm 0.79" in text(run)
    assert "leads with" not in text(run) and "leads by" not in text(run)
    assert all(row["rank"] is None and row["score"] > 0 for row in run.ranking)
    assert "There is no verdict." in run.render("html")


def test_judges_that_fail_leave_no_rank_for_junk_to_win():
    class Crashes(cfreg.Metric):
        def score(self, record):
            raise ValueError("no")

    crashes = cfreg.MetricSpec(
        "crashes", Crashes, sites=("none",), better="higher", counts="all", role="confirmed"
    )
    run = scored(
        "nearest,wachter", metrics=["validity", "specificity", "closeness", "steadiness", crashes]
    )
    assert [row["rank"] for row in run.ranking] == [
        None,
        None,
    ] and "crashes gave no figures" in text(run)


@pytest.mark.parametrize("ranking", ["score", "mean-rank"])
def test_under_ten_factuals_the_figures_stay_and_nothing_is_sure(ranking):
    run = scored("nearest,wachter", factuals=9, ranking=ranking)
    assert all(row["rank"] is None and row["score"] is not None for row in run.ranking)
    assert "There is no verdict: 9 factuals are too few" in text(run)
    assert json.loads(run.render("json"))["differences"] == []


class Swap(cfreg.Perturbation):
    """Turns most inputs into a disc, the target."""

    def perturb(self, images, level, seeds):
        disc = torch.tensor(np.load("toy.npz")["images"][2]) / 255
        return torch.cat([images[:2], disc.expand_as(images[2:])])


def test_a_perturbation_that_most_inputs_do_not_survive_decides_no_rank():
    swap = cfreg.PerturbationSpec("swap", Swap, site="input", scored=1)
    others = ["weight-noise", "execution-noise"]
    without, beside = (
        scored("nearest", perturbations=["gaussian", *others, *more]) for more in ([], [swap])
    )
    assert standing(beside, "nearest")["score"] == standing(without, "nearest")["score"]
    assert (
        "under swap 1 only 2 of 10 inputs kept their class, so its figures decide no rank"
        in text(beside)
    )
    alone = scored("nearest", perturbations=[swap, *others])
    assert standing(alone, "nearest")["rank"] is None and "only 2 of 10" in text(alone)


def test_a_score_of_0_has_no_rank():
    class Nothing(cfreg.Metric):
        def score(self, record):
            return torch.zeros(len(record.valid))

    nothing = cfreg.MetricSpec(
        "nothing", Nothing, sites=("none",), better="higher", counts="all", role="closeness"
    )
    run = scored("nearest", metrics=["validity", "confirmed", "steadiness", nothing])
    assert (run.ranking[0]["rank"], run.ranking[0]["reason"]) == (None, "its score is 0")


def test_the_judges_know_every_class_in_a_binary_task_and_are_trained_once():
    def vertical_bar(images):
        return torch.tensor(np.load("toy.npz")["images"][1] / 255).float().expand_as(images)

    run = scored(["nearest", vertical_bar], source="0", tasks="both", perturbations="none")
    assert sum("pretrain/confirmed" in step for step in computed(run.path)) == 1
    rows = {(row["task"], row["explainer"], row["metric"]): row["mean"] for row in run.results}
    assert (
        rows["binary", "nearest", "confirmed"] > 0.8
        and rows["binary", "vertical_bar", "confirmed"] == 0
    )


class Wreck(cfreg.Perturbation):
    """Its first model is nearly the classifier itself, and its others always answer class 0."""

    def change(self, level, draw, seed):
        changed = copy.deepcopy(self.task.classifier)
        changed.network.output.bias[0] += 1000 * draw + 0.001
        return changed


def test_a_model_that_lost_over_five_points_is_shown_and_counts_in_no_figure():
    wreck = cfreg.PerturbationSpec("wreck", Wreck, site="model")
    run = bench("nearest", perturbations=[wreck], wreck={"draws": 3})
    assert cell(run, "nearest", "invalidation-rate", "wreck")["mean"] == 0
    assert (
        "2 of the 3 models of wreck lost more than 5 points of accuracy, and count in no figure"
        in text(run)
    )
    assert run.render().count("33.3% (left out)") == 2


def test_the_next_in_line_is_scored_where_a_perturbation_cannot_run():
    class Useless(Wreck):
        def change(self, level, draw, seed):
            return super().change(level, 1, seed)

    useless = cfreg.PerturbationSpec("useless", Useless, site="model", scored=1)
    run = scored(
        "nearest", perturbations=["gaussian", "jpeg", "checkpoints", "weight-noise", useless]
    )
    assert "model: weight-noise;" in text(run)


@pytest.mark.parametrize(
    ("plugin", "words"), [("weight-noise", "changed models"), ("confirmed", "judges")]
)
def test_runs_with_other_changed_models_or_judges_do_not_merge(plugin, words):
    scored("nearest", out="first")
    scored("wachter", out="second")
    assert cli("report", "first", "second").returncode == 0
    log = json.loads(Path("second/run.json").read_text())
    log["tasks"][0]["repeats"][0]["weights"][plugin] = "as on another processor"
    Path("second/run.json").write_text(json.dumps(log))
    assert refused(cli("report", "first", "second"), words, plugin)


def test_the_headline_shows_jpeg_at_its_lowest_quality():
    run = bench("nearest", perturbations="jpeg", jpeg={"levels": (10, 90)})
    assert "<sub>jpeg 10</sub>" in run.render("markdown", headline=True)


def test_no_two_plugins_share_a_random_stream():
    seen = {}

    def spy(base, name):
        class Spy(base):
            def fit(self):
                seen[name, "fit"] = torch.initial_seed()
                return {}

            def explain(self, images, seeds):
                seen[name, "rows"] = seeds[0]
                return images

            def score(self, record):
                seen[name, "rows"] = record.seeds[0]
                return record.valid.float()

        return Spy

    metric = cfreg.MetricSpec(
        "b", spy(cfreg.Metric, "b"), sites=("none",), better="lower", counts="all"
    )
    bench({"a": spy(cfreg.Explainer, "a")}, metrics=[metric], perturbations="none")
    assert len(set(seen.values())) == 4
