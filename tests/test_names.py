"""A stranger's plugin keeps a name that a built-in one has, and cfreg still gets its own."""

import json

import pytest

import cfreg
from cfreg.plugin.registry import Registry
from support import bench, cell, cli, fade, refused, toy_flags

SEVEN = """
import cfreg
class Plugin(cfreg.Metric):
    def score(self, record):
        return record.valid * 0 + 7.0
"""
BROKEN_PRIOR = """
import cfreg
class Plugin(cfreg.Prior):
    def pretrain(self):
        raise RuntimeError("the stranger's prior")
"""
QUICK = {"perturbations": "none", "metrics": "validity,proximity-l1"}


def install_metric(site, name):
    site.install(
        name,
        SEVEN,
        kind="metric",
        spec="sites=('none',), better='lower', counts='all'",
        distribution="theirs",
    )


def test_the_plain_name_is_the_strangers_and_the_qualified_one_is_ours(site):
    site.install("identity", fade(), distribution="theirs")
    run = bench("identity,cfreg-identity", **QUICK)
    assert (
        cell(run, "identity", "validity")["mean"] == 1
        and cell(run, "cfreg-identity", "validity")["mean"] == 0
    )
    listing = json.loads(cli("list", "--json").stdout)
    assert not listing["broken"] and {"identity", "cfreg-identity"} <= {
        one["name"] for one in listing["explainers"]
    }


def test_without_a_stranger_the_qualified_name_gives_the_usual_row():
    assert {row["explainer"] for row in bench("cfreg-identity", **QUICK).results} == {"identity"}


def test_a_strangers_explainer_leaves_our_perturbation_of_that_name_usable(site):
    site.install("gaussian", fade(), distribution="theirs")
    run = bench("gaussian", perturbations="gaussian", metrics="validity,instability-l1")
    assert cell(run, "gaussian", "instability-l1", "cfreg-gaussian")["status"] == "ok"


def test_a_built_in_plugin_uses_the_built_in_prior(site):
    settings = {"revise": {"steps": 2}, "vae-prior": {"steps": 2}}
    before = bench("revise", **QUICK, **settings).results
    site.install("vae-prior", BROKEN_PRIOR, kind="prior", distribution="theirs")
    after = bench("revise", **QUICK, **{"revise": {"steps": 2}, "cfreg-vae-prior": {"steps": 2}})
    assert not after.failed and after.results == before


def test_all_still_holds_every_part_of_the_score(site):
    install_metric(site, "closeness")
    result = cli(
        "bench",
        "--explainers=nearest",
        *toy_flags(metrics="all"),
        "--sort=cfreg-closeness",
        "--dry-run",
    )
    assert result.returncode == 0, result.stderr


def test_a_pinned_name_is_never_answered_by_another_distribution(site):
    install_metric(site, "closeness")
    registry = Registry()
    registry.pin({"closeness": "cfreg-metrics", "steadiness": "absent"})
    assert (registry.find("closeness").distribution, registry.find("closeness").name) == (
        "cfreg-metrics",
        "closeness",
    )
    with pytest.raises(cfreg.UsageError, match="that of absent, which is not installed"):
        registry.find("steadiness", "metric")


def test_ours_does_not_stand_in_for_a_stranger_that_is_broken(site):
    site.install("nearest", hook="raise ImportError('no luck')", distribution="theirs")
    assert refused(cli("bench", "--explainers=nearest", *toy_flags()), "theirs", "no luck")


def test_two_strangers_still_collide(site):
    site.install("nearest", distribution="one")
    site.install("nearest", distribution="other")
    assert refused(cli("bench", "--explainers=nearest", *toy_flags()), "one and other")


def test_a_strangers_alias_also_keeps_its_meaning(site):
    site.install("mine", fade(), spec="aliases=('identity',)")
    run = bench("identity,cfreg-identity", **QUICK)
    assert (
        cell(run, "mine", "validity")["mean"] == 1
        and cell(run, "cfreg-identity", "validity")["mean"] == 0
    )


def test_a_run_verifies_with_the_metrics_that_it_had(site):
    before = bench("nearest", **QUICK)
    install_metric(site, "proximity-l1")
    both = bench("nearest", perturbations="none", metrics="proximity-l1,cfreg-proximity-l1")
    assert cell(both, "nearest", "proximity-l1")["mean"] == 7
    assert (
        cell(both, "nearest", "cfreg-proximity-l1")["mean"]
        == cell(before, "nearest", "proximity-l1")["mean"]
    )
    assert cfreg.verify(before.path, workers=0) == cfreg.verify(both.path, workers=0) == []
