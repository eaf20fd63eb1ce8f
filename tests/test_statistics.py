"""Intervals, in seeded simulations, and the ranking rule on made-up scores."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import binomtest

from cfreg.log import ExplainerLog, PluginLog, RepeatLog, RunLog, Series, TaskLog, score_key
from cfreg.report.report import Report
from cfreg.results.statistics import Bootstrap

SIMULATIONS = {
    "normal": (1, lambda random: random.normal(1, 1, (50, 1))),
    "shares": (1, lambda random: (random.rand(50, 1) < 0.4) + 0.6),
    "skewed": (1, lambda random: random.gamma(4, 0.25, (50, 1))),
    "models differ": (
        1,
        lambda random: 1 + random.randn(50, 1) + random.randn(1, 5) + random.randn(50, 5),
    ),
    "models alike": (1, lambda random: 1 + random.randn(50, 1) + 0.5 * random.randn(50, 5)),
    "repeats differ": (3, lambda random: 1 + random.randn() + random.randn(50, 1)),
}


@pytest.mark.parametrize("name", SIMULATIONS)
def test_the_interval_covers_the_true_mean_95_times_in_100(name):
    repeats, draw = SIMULATIONS[name]
    random, bootstrap = np.random.RandomState(0), Bootstrap(0, [range(50)] * repeats)
    intervals = [
        bootstrap.estimate([draw(random) for _ in range(repeats)]).interval for _ in range(1000)
    ]
    assert 0.92 <= np.mean([low <= 1 <= high for low, high in intervals]) <= 0.98


@pytest.mark.parametrize(("repeats", "models"), [(0, 0), (0, 1), (0.1, 0.3), (0.3, 0.3), (1, 0)])
def test_it_does_so_with_repeats_and_changed_models_together(repeats, models):
    random, bootstrap = np.random.RandomState(0), Bootstrap(0, [range(50)] * 3)

    def interval():
        factuals = random.randn(50, 1)
        shifts = (
            repeats * random.randn(3, 1, 1)
            + models * random.randn(3, 1, 10)
            + random.randn(3, 50, 1)
        )
        return bootstrap.estimate(list(factuals + shifts + random.randn(3, 50, 10))).interval

    assert (
        0.92
        <= np.mean([low <= 0 <= high for low, high in (interval() for _ in range(600))])
        <= 0.98
    )


def test_a_share_of_all_or_none_has_wilsons_interval_however_often_it_is_repeated():
    wilson = binomtest(50, 50).proportion_ci(method="wilson").low
    for repeats in (1, 3):
        bootstrap = Bootstrap(0, [range(50)] * repeats)
        everyone, nobody = (
            bootstrap.estimate([np.full((50, 1), share)] * repeats, bounds=(0, 1))
            for share in (1, 0)
        )
        assert (*everyone.interval, *nobody.interval) == pytest.approx(
            (wilson, 1, 0, 1 - wilson), abs=1e-4
        )


def test_repeats_that_disagree_widen_the_interval():
    scores = np.random.RandomState(0).randn(50, 1)
    single = Bootstrap(0, [range(50)]).estimate([scores]).interval
    repeated = Bootstrap(0, [range(50)] * 3)
    assert repeated.estimate([scores] * 3).interval == pytest.approx(single)
    low, high = repeated.estimate([scores - 0.2, scores, scores + 0.2]).interval
    assert low < single[0] - 0.1 and high > single[1] + 0.1


@given(
    arrays(
        float,
        st.tuples(st.integers(1, 6), st.integers(1, 3)),
        elements=st.sampled_from([0, 0.25, 1, np.nan]),
    )
)
def test_an_estimate_counts_the_defined_rows_and_stays_in_bounds(scores):
    estimate = Bootstrap(0, [range(len(scores))]).estimate([scores], bounds=(0, 1))
    rows = [row[~np.isnan(row)].mean() for row in scores if not np.isnan(row).all()]
    if not rows:
        assert estimate is None
    else:
        assert (estimate.n, estimate.mean) == (len(rows), pytest.approx(np.mean(rows)))
        assert 0 <= estimate.interval[0] <= estimate.mean <= estimate.interval[1] <= 1


PERTURBATIONS = {
    "in1": "input",
    "in2": "input",
    "in3": "input",
    "mod": "model",
    "exe": "counterfactual",
}


def ranking(**explainers):
    """Each explainer maps a perturbation to its loss there, or a metric to its unperturbed
    score.
    """
    plugins = {
        name: PluginLog(kind="perturbation", site=site, levels=[1])
        for name, site in PERTURBATIONS.items()
    }
    plugins |= {
        role: PluginLog(kind="metric", role=role)
        for role in ("validity", "specificity", "proximity")
    }
    plugins |= {
        "loss": PluginLog(kind="metric"),
        **dict.fromkeys(explainers, PluginLog(kind="explainer")),
    }
    series, scores = [], {}
    for explainer, values in explainers.items():
        for name, value in {"validity": 1, "specificity": 1, "proximity": 1, **values}.items():
            where = (name, "loss") if name in PERTURBATIONS else ("none", name)
            series.append(Series(explainer=explainer, perturbation=where[0], metric=where[1]))
            scores[score_key("t", 0, series[-1])] = (
                np.broadcast_to(value, 40).reshape(1, 40, 1).astype(float)
            )
    task = TaskLog(
        name="t",
        data="",
        classes=["a", "b"],
        sources=[0],
        target=1,
        series=series,
        repeats=[RepeatLog(classifier="", accuracy=1, factuals=list(range(40)))],
        explainers=dict.fromkeys(explainers, ExplainerLog()),
    )
    settings = {"seed": 0, "ranking": "mean-rank", "min_validity": 0.8, "min_specificity": 0.7}
    record = RunLog.model_construct(
        format=3,
        created="",
        seconds=0,
        settings=settings,
        versions={},
        hardware={},
        plugins=plugins,
        tasks=[task],
    )
    return {row["explainer"]: row for row in Report(record, scores, {}).ranking}


def test_the_three_sites_weigh_the_same_however_many_perturbations_each_has():
    found = ranking(
        a={"in1": 0, "in2": 0, "in3": 0, "mod": 1, "exe": 1},
        b={"in1": 1, "in2": 1, "in3": 1, "mod": 0, "exe": 0},
    )
    assert [(name, row["rank"], row["mean_rank"]) for name, row in found.items()] == [
        ("b", 1, pytest.approx(4 / 3)),
        ("a", 2, pytest.approx(5 / 3)),
    ]


def test_pairing_separates_a_small_steady_gap_but_not_noise():
    random = np.random.RandomState(0)
    base, noise = 10 * random.randn(40), random.randn(40)
    found = ranking(
        a={"in1": base}, b={"in1": base + noise - noise.mean() + 0.01}, c={"in1": base + 1}
    )
    assert [found[name]["rank"] for name in "abc"] == [1, 1, 3]


def test_an_entry_that_cannot_be_placed_does_not_tie_those_that_can():
    noise = np.random.RandomState(0).randn(40)
    found = ranking(a={"in1": 0}, b={"in1": 1}, vague={"in1": 0.5 + 50 * (noise - noise.mean())})
    assert {name: row["rank"] for name, row in found.items()} == {"a": 1, "vague": 1, "b": 2}


def test_an_undefined_specificity_keeps_nobody_out():
    assert ranking(a={"in1": 0, "specificity": np.nan})["a"]["rank"] == 1


def test_gates_missing_results_and_the_front():
    found = ranking(
        stable={"in1": 0, "proximity": 9},
        near={"in1": 1, "proximity": 1, "validity": 0.8},
        beaten={"in1": 2, "proximity": 5},
        invalid={"in1": 0, "validity": 0.799},
        lacking={"in1": np.nan},
    )
    assert [(name, row["rank"], row["on_front"]) for name, row in found.items() if row["rank"]] == [
        ("stable", 1, True),
        ("near", 2, True),
        ("beaten", 3, False),
    ]
    assert found["invalid"]["reason"] == "validity 0.799 is under 0.8"
    assert found["lacking"]["reason"] == "missing results: loss under in1"
