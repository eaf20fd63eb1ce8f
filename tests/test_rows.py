"""Named rows, sweeps and several targets."""

from pathlib import Path

import numpy as np
import pytest

import cfreg
from support import (
    SCORED,
    bench,
    cell,
    cli,
    computed,
    read_csv,
    refused,
    rows_of,
    toy_arrays,
    toy_flags,
)

TINY = {"vae-prior": {"steps": 30}, "revise": {"steps": 4}, "perturbations": "jpeg"}


def trainings(run):
    return [step for step in computed(run.path) if "/pretrain/" in step]


def test_a_named_row_takes_its_plugins_settings_and_then_its_own():
    flags = [
        "--explainers=wachter, Near = wachter",
        "--set=wachter.steps=20",
        "--set=near.distance_weight=0.2",
    ]
    assert cli("bench", *flags, *toy_flags(), "--out=run").returncode == 0
    alone = bench("wachter", wachter={"steps": 20, "distance_weight": 0.2})
    in_python = bench({"near": "wachter"}, near={"steps": 20, "distance_weight": 0.2})
    expected = [row | {"explainer": "near"} for row in alone.results]
    assert rows_of(cfreg.load_run("run"), "near") == expected == in_python.results
    assert cell(cfreg.load_run("run"), "wachter", "proximity-l1") != cell(
        alone, "wachter", "proximity-l1"
    )


def test_a_sweep_trains_one_vae_and_none_if_it_is_cached():
    run = bench("revise", sweep={"revise.distance_weight": [0.05, 0.015, 0.005]}, **TINY)
    assert {row["explainer"] for row in run.ranking} == {
        "revise-0_05",
        "revise-0_015",
        "revise-0_005",
    }
    assert trainings(run) == ["multiclass/0/pretrain/vae-prior"]
    assert trainings(bench("none", sweep="revise.distance_weight=0.1,0.2", **TINY)) == []


def test_rows_share_the_training_that_their_settings_share():
    rows = {"a": "revise", "b": "revise", "c": "revise"}
    assert (
        len(
            trainings(
                bench(rows, a={"latent": 4}, b={"latent": 4, "rate": 0.1}, c={"latent": 5}, **TINY)
            )
        )
        == 2
    )


@pytest.mark.figures
def test_a_sweep_is_a_curve_in_order_of_its_values():
    result = cli(
        "bench",
        "--explainers=wachter",
        "--sweep=wachter.distance-weight=0.001,0.1",
        *toy_flags(),
        "--out=run",
    )
    table = result.stdout.partition("sweep of wachter.distance_weight")[2]
    assert (
        0 < table.index("wachter-0_001") < table.index("wachter-0_1 ") and "proximity-l1" in table
    )
    assert Path("run/figures/multiclass-sweep.pdf").exists()


def test_a_sweep_may_stand_in_a_file():
    Path("run.toml").write_text("[sweep]\nwachter.steps = [5, 6]\n")
    assert {row["explainer"] for row in bench("none", config="run.toml").ranking} == {
        "wachter-5",
        "wachter-6",
    }


def test_runs_with_differently_named_rows_merge_and_one_name_cannot_mean_two_things():
    for name, row in (
        ("first", "near=wachter"),
        ("second", "far=wachter"),
        ("third", "near=nearest"),
    ):
        bench(row, out=name, **({"far": {"steps": 5}} if name == "second" else {}))
    assert {row["explainer"] for row in cfreg.load_run("first", "second").ranking} == {
        "near",
        "far",
    }
    assert refused(cli("report", "first", "third"), "the row near's plugin differs")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--explainers=near=wachtr"], ["did you mean 'wachter'"]),
        (["--explainers=nearest=wachter"], ["name of another plugin"]),
        (["--explainers=a=wachter,a=nearest"], ["two entries", "'a'"]),
        (["--explainers=a.b=wachter"], ["cannot be a name"]),
        (["--explainers=near=wachter", "--set=near.stepz=1"], ["did you mean 'near.steps'"]),
        (["--explainers=none", "--sweep=wachter.steps"], ["ROW.SETTING=VALUES"]),
        (["--explainers=none", "--sweep=wachter.steps=1,x"], ["steps='x'"]),
        (["--explainers=nearest", "--sweep=gaussian.draws=1,2"], ["explainer"]),
    ],
)
def test_a_mistake_is_named(arguments, words):
    assert refused(cli("bench", *arguments, *toy_flags()), *words)


def test_several_targets_get_a_table_each_and_a_pooled_score():
    run = bench("nearest,wachter", source="all", target=[1, 2], **SCORED, out="run")
    titles = [line.partition(". ")[0] for line in str(run).splitlines() if "→" in line]
    assert titles == [
        "multiclass-1: 0, 2 → 1",
        "multiclass-2: 0, 1 → 2",
        "multiclass-pooled: → 1, 2",
    ]
    first, second, pooled = (
        row for row in read_csv("run/ranking.csv") if row["explainer"] == "nearest"
    )
    assert float(pooled["score"]) == pytest.approx(
        np.mean([float(first["score"]), float(second["score"])])
    )
    assert float(pooled["low"]) < float(pooled["score"]) < float(pooled["high"])
    assert sum("/classifier" in step for step in computed("run")) == 1
    assert cfreg.verify("run", workers=0) == []
    alone = bench("nearest,wachter", **SCORED)
    assert [row | {"task": "multiclass-2"} for row in alone.results] == run.results[
        len(run.results) // 2 :
    ]


def test_a_target_leaves_the_default_sources_and_all_means_every_class():
    def tasks(*flags):
        plan = cli(
            "bench",
            "--explainers=nearest",
            "--metrics=validity",
            "--workers=0",
            "--dry-run",
            *flags,
        ).stdout
        return sorted({line.split()[0] for line in plan.splitlines() if " classifier " in line})

    assert tasks("--target=1") == ["multiclass"]
    assert tasks("--target=3,8") == ["binary-3", "binary-8", "multiclass-3", "multiclass-8"]
    assert tasks("--target=all", "--source=all") == [f"multiclass-{digit}" for digit in range(10)]
    assert refused(cli("bench", "--target=1", "--tasks=both"), "'1' is among the sources")
    assert refused(cli("bench", "--source=3", "--target=3,8"), "'3' is among the sources")
    assert refused(cli("export", "--out=task", "--target=3,8", "--tasks=binary"), "one --target")


def test_a_files_named_row_may_be_overridden():
    Path("run.toml").write_text('explainers = ["near=wachter"]\n[near]\nsteps = 5\n')
    assert [row["explainer"] for row in bench("nearest", config="run.toml").ranking] == ["nearest"]


def test_a_row_that_failed_for_one_target_is_unranked_in_the_pool():
    def flaky(images, train, target):
        if target == 1 and len(images) < 10:  # the second block
            raise RuntimeError("out of luck")
        return 0.2 * images + 0.8 * train.of_class(target)[0]

    np.savez("toy.npz", **dict(zip(("images", "labels"), toy_arrays(450), strict=True)))
    run = bench(
        ["nearest", flaky], source="all", target="1,2", factuals=52, min_specificity=0, **SCORED
    )
    assert (run.ranking[-1]["task"], run.ranking[-1]["rank"]) == ("multiclass-pooled", None)
    assert "in multiclass-1, failed: RuntimeError: out of luck" in run.ranking[-1]["reason"]
