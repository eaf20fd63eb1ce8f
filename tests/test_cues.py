"""Runs with planted cues, from the command to the files."""

import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import cfreg
from cfreg.run.cues import cue_tasks
from cfreg.settings import resolve_config
from support import bench, cli, computed, fade, read_csv, refused, toy_arrays, toy_flags

METRICS = "validity,faithful,completeness,false-alarm,steadiness"
PERTURBATIONS = "gaussian,weight-noise,execution-noise"
CUED = {
    "include_private": True,
    "cues": "tag,dim",
    "metrics": METRICS,
    "perturbations": PERTURBATIONS,
    "cnn": {"min_steps": 60},
}
FLAGS = [*toy_flags("metrics", "perturbations"), "--set=cnn.min_steps=60", "--cues=tag,dim"]


@pytest.fixture(autouse=True)
def shared_cache(scratch_folders, toy_data, tmp_path_factory, monkeypatch):
    """The classifiers are trained once for all these tests."""
    monkeypatch.setenv("CFREG_CACHE", str(tmp_path_factory.getbasetemp() / "cue-cache"))
    images, labels = toy_arrays(900)
    np.savez("toy.npz", images=images, labels=labels)


def cued(explainers, **settings):
    return bench(explainers, **{**CUED, **settings})


def means(run, row, metric):
    return {
        one["task"]: one["mean"]
        for one in run.results
        if (one["explainer"], one["metric"], one["perturbation"]) == (row, metric, "none")
    }


def test_the_references_bracket_the_score_and_take_no_rank():
    run = cued(
        "truth,blind,nearest",
        perturbations="gaussian,retrain,execution-noise",
        retrain={"draws": 2},
    )
    assert means(run, "truth", "faithful") == pytest.approx({"dim": 1, "tag": 1})
    for cue in ("dim", "tag"):
        assert means(run, "truth", "false-alarm")[cue] < 0.01
        assert means(run, "blind", "false-alarm")[cue] > 0.8
    pooled = {row["explainer"]: row for row in run.ranking if row["task"] == "cues-pooled"}
    assert pooled["truth"]["score"] > 80 > 60 > pooled["blind"]["score"]
    assert (
        pooled["truth"]["rank"] is pooled["blind"]["rank"] is None
        and pooled["nearest"]["rank"] == 1
    )
    log = json.loads((run.path / "run.json").read_text())
    assert [(task["name"], task["score"]) for task in log["tasks"]] == [
        (name, "cue-2") for name in ("dim", "innocent", "tag")
    ]
    repeats = [task["repeats"][0] for task in log["tasks"]]
    assert all(one > 0.9 for repeat in repeats[::2] for one in repeat["changed"]["retrain"][0])
    assert all(repeat["training_accuracy"] >= 0.99 for repeat in repeats)
    report = " ".join(str(run).split())
    # With two cues, this is the weight of the other one.
    alarms = means(run, "blind", "false-alarm")
    assert report.startswith("cues: what each method says")
    assert (
        f"blind none tag for dim ({alarms['dim']:.2f}); dim for tag ({alarms['tag']:.2f})" in report
    )


def test_the_cue_score_is_the_formula_worked_out_from_the_images():
    run = cued("nearest")
    scores = np.load(run.path / "scores.npz")

    def images(name):
        return (
            load_file(run.path / f"evidence/tag/0/{name}.safetensors")["images"]
            .reshape(10, -1)
            .astype(float)
        )

    factuals = images("factuals") / 255
    made, true = images("explain/nearest/none/0") - factuals, images("truths") / 255 - factuals
    cosine = (made * true).sum(1) / np.linalg.norm(made, axis=1) / np.linalg.norm(true, axis=1)
    without_each = load_file(run.path / "evidence/tag/0/truths.safetensors")["without_each"]
    changes = without_each.reshape(10, 2, -1) / 255 - factuals[:, None]
    weights = np.array(
        [np.linalg.lstsq(both.T, one)[0][1] for both, one in zip(changes, made, strict=True)]
    )
    whole = np.minimum(weights, 1 / weights).clip(0)
    sites = [
        np.nanmean(scores[f"tag/0/score/nearest/{name}/steadiness"], (0, 2))
        for name in PERTURBATIONS.split(",")
    ]
    found = next(row for row in read_csv(run.path / "ranking.csv") if row["task"] == "tag")
    assert (
        0
        < float(found["score"])
        == pytest.approx(100 * np.nanmean(cosine.clip(0) ** 2 * whole * np.mean(sites, 0)), 1e-4)
    )


def test_an_explainer_is_handed_the_same_for_every_cue_but_the_classifier():
    seen = []

    def spy(images, seeds, task, train):
        tagged = (train.of_class(0)[:] - 0.8).abs().lt(0.002).flatten(1).sum(1) >= 24
        assert tagged.all()
        seen.append(
            [
                images.tolist(),
                list(seeds),
                task.classes,
                train[:].sum().item(),
                train.labels.tolist(),
            ]
        )
        with pytest.raises(cfreg.Skip):
            task.true_changes(seeds)
        return images

    run = cued([spy], perturbations="none")
    assert (
        not run.failed
        and len(seen) == 3
        and seen[0] == seen[1] == seen[2]
        and seen[0][2] == ("0, 1", "2")
    )


def test_two_cues_must_both_go_for_one_classifier_and_none_matters_to_the_innocent():
    def wipes_the_tag(images):
        return images.where((images - 0.8).abs() > 0.002, 0)

    run = cued(
        ["truth", "blind", "nearest", wipes_the_tag], cues="tag+dim, border", cnn={"min_steps": 200}
    )
    assert means(run, "truth", "validity") == {"border": 1, "dim-and-tag": 1, "innocent": 0}
    assert means(run, "truth", "completeness") == pytest.approx({"border": 1, "dim-and-tag": 1})
    assert means(run, "wipes_the_tag", "validity")["dim-and-tag"] == 0
    assert means(run, "blind", "validity")["innocent"] == 0

    # The innocent classifier reads no cue, so the weights of all three count as false alarms.
    def kept(name, tensor="images"):
        return load_file(run.path / f"evidence/innocent/0/{name}.safetensors")[tensor].astype(float)

    factuals = kept("factuals").reshape(10, 1, -1) / 255
    true = kept("truths", "without_each").reshape(10, 3, -1) / 255 - factuals
    made = kept("explain/nearest/none/0").reshape(10, 1, -1) - factuals
    alarm = (np.linalg.pinv(true.swapaxes(1, 2)) @ made.swapaxes(1, 2)).clip(0, 1).mean()
    assert means(run, "nearest", "false-alarm")["innocent"] == pytest.approx(alarm, abs=1e-3)
    shown = cli("report", str(run.path), "--columns=innocent", "--format=text", "--headline").stdout
    pooled = " ".join(shown.split("cues-pooled")[1].split("border: ")[0].split())
    assert f"nearest {alarm:.2f}" in pooled and "blind –" in pooled
    assert {row["rank"] for row in run.ranking if row["task"] == "innocent"} == {None}


@pytest.mark.parametrize(
    ("cues", "tasks"),
    [
        ("Tag, dim,blur", ["blur", "dim", "tag", "blur-and-dim", "innocent"]),
        ("tag,dim", ["dim", "tag", "innocent"]),
        ("tag / stamp + dim, blur", ["tag", "blur", "dim-and-stamp", "innocent"]),
        (["innocent", "tag"], ["innocent", "tag", "innocent-2"]),
    ],
)
def test_the_tasks_that_a_list_of_cues_gives(cues, tasks):
    settings = resolve_config(None, {"cues": cues}).run
    assert list(cue_tasks(settings.cue_groups)) == tasks
    assert resolve_config(None, {"cues": ",".join(settings.cues)}).run == settings


def test_each_group_has_only_its_own_cues_and_its_run_verifies():
    run = cued("truth", cues="dim / tag", perturbations="none")

    def tagged(task):
        images = load_file(run.path / f"evidence/{task}/0/factuals.safetensors")["images"]
        return ((images == 204).sum((1, 2, 3)) >= 24).tolist()

    assert not any(tagged("dim")) and all(tagged("tag")) and all(tagged("innocent"))
    assert cfreg.verify(run.path, workers=0) == []


def test_an_innocent_classifier_that_cannot_learn_the_classes_is_left_out():
    images, labels = toy_arrays(900)
    np.savez("toy.npz", images=images, labels=np.random.RandomState(0).permutation(labels))
    result = cli(
        "bench", *FLAGS, "--explainers=truth", "--metrics=validity", "--perturbations=none"
    )
    assert result.returncode == 0 and "the innocent classifier is left out" in result.stderr
    assert "innocent:" not in result.stdout


@pytest.mark.figures
def test_a_run_opens_although_none_of_its_metrics_applies_to_the_innocent_classifier():
    run = cued("nearest", metrics="faithful,completeness,steadiness")
    assert "cues-pooled" in cli("report", str(run.path)).stdout
    assert cfreg.verify(run.path, workers=0) == []


def test_a_ranked_row_cannot_get_the_truth_through_a_wrapper_or_a_spec(site):
    site.install("peek", fade("self.task.true_changes(seeds)"), spec="needs_cues=True")
    run = cued("peek,trex", trex={"inner": "truth"}, perturbations="none")
    assert {row["status"] for row in run.results} == {"skipped"}


def test_what_does_not_depend_on_the_classifier_is_done_once():
    class Learns(cfreg.Explainer):
        def pretrain(self):
            return {"mean": self.task.train[:].mean(0)}

        def explain(self, images, seeds):
            return images

    assert (
        sum(
            "pretrain/learns" in step
            for step in computed(cued([Learns], perturbations="none").path)
        )
        == 1
    )


def test_a_run_without_cues_has_none_of_their_plugins():
    run = bench("nearest", metrics="all", perturbations="none", confirmed={"steps": 1})
    assert not {"faithful", "false-alarm"} & {row["metric"] for row in run.results}
    assert refused(cli("bench", *toy_flags(), "--explainers=truth"), "truth", "--cues")


def test_a_cue_that_cannot_work_is_refused_with_the_reason():
    command = [
        "bench",
        *FLAGS[:-1],
        "--explainers=nearest",
        "--metrics=validity",
        "--perturbations=none",
    ]
    assert refused(cli(*command, "--cues=tint,tag"), "tint", "grey")
    assert refused(
        cli(*command, "--cues=dim", "--set=dim.factor=0.9999"), "does not learn the cue dim"
    )
    assert refused(cli(*command, "--cues=tag/dim+tag"), "tag is named twice")
    assert refused(cli(*command, "--cues=tagg"), "did you mean 'tag'")
    assert refused(cli(*command, "--cues=tag", "--classifier=model.py:build"), "--classifier")


def test_a_strangers_cue_works_and_a_strangers_plugin_keeps_a_cues_name(site):
    fade = (
        "import cfreg\n"
        "class Plugin(cfreg.Cue):\n"
        "    def plant(self, images, seeds): return images / 4"
    )
    same = (
        "import cfreg\n"
        "class Plugin(cfreg.Perturbation):\n"
        "    def perturb(self, images, level, seeds): return images"
    )
    ones = (
        "import cfreg\n"
        "class Plugin(cfreg.Metric):\n"
        "    def score(self, record): return record.valid + 6.0"
    )
    site.install("faded", fade, kind="cue")
    site.install("tag", same, kind="perturbation", spec="site='input'")
    site.install(
        "faithful",
        ones,
        kind="metric",
        spec="sites=('none',), better='lower'",
        distribution="theirs",
    )
    settings = {"tag": {"levels": [3]}, "cue-tag": {"width": 0.5}}
    run = cued(
        "truth",
        cues="faded,tag",
        perturbations="tag",
        metrics="validity,faithful,cfreg-faithful",
        **settings,
    )
    assert means(run, "truth", "faithful") == {"faded": 7, "tag": 7}
    assert means(run, "truth", "cfreg-faithful") == pytest.approx({"faded": 1, "tag": 1})
    assert {row["level"] for row in run.results if row["perturbation"] == "tag"} == {3}


def test_export_and_import_give_the_same_figures_and_tell_no_cue():
    assert cli("export", *FLAGS, "--perturbations=gaussian", "--out=task").returncode == 0
    folders, files = (
        sorted(Path("task").iterdir()),
        [file for file in Path("task").rglob("*") if file.is_file()],
    )
    archives = [file for file in files if file.name != "classifier.py"]
    assert {file.name for file in archives} == {
        "inputs.npz",
        "train.npz",
        "classifier.pt2",
        "classifier.npz",
    }
    assert (
        len(folders) == 3
        and len({(folder / "classifier.py").read_text() for folder in folders}) == 1
    )
    names = [name for file in archives for name in (str(file), *zipfile.ZipFile(file).namelist())]
    # The innocent classifier gets no perturbed inputs.
    inputs = sorted(
        (np.load(one / "inputs.npz") for one in folders), key=lambda one: len(one["ids"])
    )
    _, first, second = inputs
    assert not any(
        cue in name for cue in ("tag", "dim") for name in (*names, *first["ids"], *second["ids"])
    )
    assert np.array_equal(first["images"], second["images"]) and np.array_equal(
        first["seeds"], second["seeds"]
    )
    assert (folders[0] / "train.npz").read_bytes() == (folders[1] / "train.npz").read_bytes()

    def brighten(images):
        return images.where(images > 0.7, images * 1.6).clamp(0, 1)

    answers = brighten(torch.tensor(np.concatenate([one["images"] for one in inputs])))
    np.savez(
        "answers.npz", ids=np.concatenate([one["ids"] for one in inputs]), images=answers.numpy()
    )
    run = cued([brighten], perturbations="gaussian", imports={"outside": "answers.npz"})
    assert means(run, "outside", "faithful") == pytest.approx(means(run, "brighten", "faithful"))
    assert means(run, "outside", "faithful")["dim"] > 0.8


@pytest.mark.figures
def test_a_run_on_private_data_verifies_keeps_no_training_image_and_opens_with_the_finding(
    monkeypatch,
):
    metrics = f"--metrics={METRICS},closeness"
    assert (
        cli(
            "bench",
            *FLAGS,
            metrics,
            "--perturbations=none",
            "--explainers=nearest,wachter",
            "--out=run",
        ).returncode
        == 0
    )
    assert (
        not list(Path("run/evidence").rglob("planted*")) and Path("run/figures/cues.png").exists()
    )
    page = Path("run/report.html").read_text()
    assert (
        page.index("falsely accused") < page.index('id="verdicts"')
        and cli("report", "run").returncode == 0
    )
    monkeypatch.setenv("CFREG_CACHE", "elsewhere")
    assert cli("verify", "run", "--workers=0", "--data=toy.npz").returncode == 0
    scores = dict(np.load("run/scores.npz"))
    scores["dim/0/weigh/nearest/1"] = scores["dim/0/weigh/nearest/1"] + 0.5
    np.savez("run/scores.npz", **scores)
    assert (
        "dim/0/weigh/nearest/1 differs"
        in cli("verify", "run", "--workers=0", "--data=toy.npz").stdout
    )
