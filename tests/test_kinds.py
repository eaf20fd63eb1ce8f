"""Cues and data sets, whose names are apart from those of other plugins."""

import json

from support import cli

STRIPE = """
import torch, cfreg
class Plugin(cfreg.Cue):
    def plant(self, images, seeds):
        return images + {}
"""


def test_a_cue_and_a_data_set_may_have_the_name_of_an_explainer(site):
    site.install("spot")
    site.install("spot", STRIPE.format(0.1), kind="cue", distribution="spot-cue")
    site.install("spot", kind="dataset", spec="public=True", distribution="spot-data")
    listing = json.loads(cli("list", "--json").stdout)
    found = [
        one["distribution"]
        for kind in ("explainers", "cues", "datasets")
        for one in listing[kind]
        if one["name"] == "spot"
    ]
    assert found == ["cfreg-spot", "spot-cue", "spot-data"] and not listing["broken"]
    assert cli("check", "spot", "--kind=cue").returncode == 0


def test_a_cue_that_ignores_its_seeds_fails_that_check(site):
    site.install("smudge", STRIPE.format("torch.rand_like(images)"), kind="cue")
    failed = [
        line for line in cli("check", "smudge").stdout.splitlines() if line.startswith("failed")
    ]
    assert len(failed) == 1 and "same-seed" in failed[0]
