"""Plugins that are broken, or that misbehave without crashing."""

import json
from pathlib import Path

import numpy as np
import pytest

from cfreg.plugin.code import plugin_digest
from support import (
    bench,
    cell,
    cli,
    computed,
    fade,
    read_csv,
    refused,
    rows_of,
    standing,
    toy_arrays,
    toy_flags,
)

HOOK = "import cfreg\n@cfreg.hookimpl\ndef cfreg_explainer():\n    return []\n"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"hook": "raise RuntimeError('no licence key')"}, "no licence key"),
        ({"hook": "import sys; sys.exit(3)"}, "SystemExit"),
        ({"hook": "import not_a_package"}, "not_a_package"),
        ({"source": "import not_a_package"}, "not_a_package"),
        ({"source": "def (:"}, "SyntaxError"),
        ({"requires": ["not-a-package>=2"]}, "not-a-package>=2"),
        ({"requires": ["cfreg>=99"]}, "needs cfreg>=99, but cfreg"),
        ({"hook": HOOK}, "unknown hook 'cfreg_explainer'; did you mean 'cfreg_explainers'"),
        ({"hook": "def cfreg_explainers(): return []"}, "@cfreg.hookimpl"),
    ],
)
def test_a_broken_plugin_is_listed_with_its_cause_and_all_else_works(site, options, cause):
    site.install("faulty", **options)
    listing = cli("list")
    assert listing.returncode == 0 and "revise" in listing.stdout
    assert "'faulty' of cfreg-faulty is broken" in listing.stdout and cause in listing.stdout
    assert refused(cli("bench", "--explainers=faulty", *toy_flags()), "cfreg-faulty", cause)
    assert cli("bench", "--explainers=nearest", *toy_flags(perturbations="none")).returncode == 0


def test_two_distributions_with_one_name_are_both_named(site):
    site.install("twice", distribution="first-lab")
    site.install("twice", distribution="second-lab")
    assert [
        entry["distribution"] for entry in json.loads(cli("list", "--json").stdout)["broken"]
    ] == [
        "first-lab",
        "second-lab",
    ]
    assert refused(
        cli("bench", "--explainers=twice", *toy_flags()), "first-lab and second-lab", "'twice'"
    )


def test_an_implementation_whose_import_raises_fails_only_its_rows(site):
    site.install("faulty", "raise RuntimeError('no weights here')")
    result = cli("bench", "--explainers=faulty,nearest", *toy_flags(), "--out=run")
    assert (
        result.returncode == 1
        and "faulty is unranked: failed: RuntimeError: no weights here" in result.stdout
    )
    assert {(row["explainer"], row["status"]) for row in read_csv("run/results.csv")} == {
        ("faulty", "failed"),
        ("nearest", "ok"),
    }


def test_a_failing_metric_or_perturbation_costs_nobody_their_rank(site):
    site.install(
        "m",
        "import cfreg\nclass Plugin(cfreg.Metric): pass",
        kind="metric",
        spec="sites=('input',), better='lower'",
    )
    site.install(
        "p",
        "import cfreg\nclass Plugin(cfreg.Perturbation): pass",
        kind="perturbation",
        spec="site='model'",
    )
    run = bench(
        "wachter", perturbations="gaussian,p", metrics="validity,specificity,invalidation-rate,m"
    )
    assert run.failed and standing(run, "wachter")["rank"] == 1
    assert {
        (row["perturbation"], row["metric"]) for row in run.results if row["status"] == "failed"
    } == {
        ("gaussian", "m"),
        ("p", "invalidation-rate"),
    }


def test_nan_images_are_invalid_and_never_dropped(site):
    site.install("some", fade("result[:2, 0, 0, 0] = float('nan')"))
    site.install("every", fade("result[:] = float('inf')"))
    run = bench(
        "some,every", metrics="all", perturbations="weight-noise,jpeg", confirmed={"steps": 5}
    )
    assert (cell(run, "some", "validity")["mean"], cell(run, "some", "validity")["n"]) == (0.8, 10)
    assert (
        cell(run, "some", "proximity-l1")["n"]
        == cell(run, "some", "invalidation-rate", "jpeg")["n"]
        == 8
    )
    after = cell(run, "some", "validity-after-retraining", "weight-noise")
    assert after["n"] == 10 and after["mean"] <= 0.8
    assert cell(run, "every", "validity")["mean"] == 0 and standing(run, "every")["rank"] is None
    count_all = ("validity", "validity-after-retraining", "confirmed", "closeness", "steadiness")
    for row in rows_of(run, "every"):
        expected = ("ok", 0, 10) if row["metric"] in count_all else ("undefined", None, 0)
        assert (row["status"], row["mean"], row["n"]) == expected
    for text in (run.render("json"), (run.path / "run.json").read_text()):
        json.loads(text, parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("change", "shape"), [("[:7]", "[7, 1, 16, 16]"), ("[:, 0]", "[10, 16, 16]")]
)
def test_a_wrong_shape_fails_that_explainer_with_both_shapes(site, change, shape):
    site.install("faulty", fade(f"result = result{change}"))
    run = bench("faulty,nearest", perturbations="none")
    row = cell(run, "faulty", "validity")
    assert (
        (row["status"], row["mean"]) == ("failed", None)
        and shape in row["reason"]
        and "[10, 1, 16, 16]" in row["reason"]
    )
    assert cell(run, "nearest", "validity")["status"] == "ok"


def test_rows_lost_to_an_error_count_as_invalid_and_are_marked_failed(site):
    site.install("faulty", fade("assert len(images) != 8"))
    images, labels = toy_arrays(600)
    np.savez("toy.npz", images=images, labels=labels)
    run = bench("faulty", perturbations="none", factuals=58)
    row = cell(run, "faulty", "validity")
    assert (row["status"], row["n"]) == ("failed", 58) and row["mean"] == pytest.approx(50 / 58)
    assert run.failed and standing(run, "faulty")["rank"] is None


def test_changing_the_input_or_the_classifier_in_place_changes_no_row(site, monkeypatch):
    site.install(
        "avandal",
        fade("images.zero_()\nfor weights in self.task.classifier.parameters(): weights.zero_()"),
    )
    site.install("honest", fade())
    together = bench("avandal,honest,wachter", perturbations="gaussian")
    monkeypatch.setenv("CFREG_CACHE", "another-cache")
    assert rows_of(together, "wachter") == rows_of(
        bench("wachter", perturbations="gaussian"), "wachter"
    )
    assert [row["mean"] for row in rows_of(together, "avandal")] == [
        row["mean"] for row in rows_of(together, "honest")
    ]


def test_a_pixel_out_of_range_is_clipped_before_it_is_judged_and_reported(site):
    site.install("hot", fade("result[:, 0, 8, 8] = 1.3"))
    site.install("white", fade("result[:, 0, 8, 8] = 1.0"))
    run = bench("hot,white")
    assert cell(run, "hot", "proximity-l1")["mean"] == cell(run, "white", "proximity-l1")["mean"]
    assert "hot leaves [0, 1]: 0.39% of its pixel values were clipped" in str(run)
    unclipped = bench("hot,white", clip=False)
    assert cell(unclipped, "hot", "proximity-l1")["mean"] == pytest.approx(
        cell(run, "white", "proximity-l1")["mean"] + 0.3
    )


def test_a_constant_answer_is_perfectly_robust_and_unranked():
    run = bench("constant")
    assert (
        cell(run, "constant", "validity")["mean"] == 1
        and cell(run, "constant", "instability-l1", "gaussian")["mean"] == 0
    )
    assert standing(run, "constant") | {
        "rank": None,
        "reason": "specificity 0.50 is under 0.7",
    } == standing(run, "constant")


def test_a_failure_is_not_cached(site):
    site.install("flaky", fade("import os\nassert not os.path.exists('outage')"))
    Path("outage").touch()
    assert bench("flaky").failed
    Path("outage").unlink()
    run = bench("flaky")
    assert not run.failed and cell(run, "flaky", "validity")["mean"] == 1


def test_an_edit_recomputes_that_plugins_rows_and_no_others(site):
    site.install("edited", fade())
    before = bench("edited,nearest")
    site.install("edited", fade("result = result * 0.95"))
    after = bench("edited,nearest")
    assert computed(after.path) and all("edited" in name for name in computed(after.path))
    assert (
        cell(before, "edited", "proximity-l1")["mean"]
        != cell(after, "edited", "proximity-l1")["mean"]
    )


def test_code_edited_after_its_import_is_not_cached_under_the_new_source(site):
    site.install("edited", fade())
    bench("edited")
    (site.path / "cfreg_edited/code.py").write_text(fade("result = result * 0.95"))
    assert "start it again" in standing(bench("edited"), "edited")["reason"]


def test_a_plugins_digest_follows_its_imports_but_not_its_siblings(site):
    package = site.path / "family"
    package.mkdir()
    for name, text in {
        "__init__": "",
        "a": "from .b import x",
        "b": "x = 1",
        "c": "y = 1",
        "helper": "",
    }.items():
        (package / f"{name}.py").write_text(text)
    site.forget()

    def changes_with(name):
        before = plugin_digest("family.a", ["family.b", "family.c"])
        (package / name).write_text("x = 2")
        return plugin_digest("family.a", ["family.b", "family.c"]) != before

    assert [changes_with(name) for name in ("b.py", "c.py", "helper.py", "weights.bin")] == [
        True,
        False,
        True,
        True,
    ]
