"""The test behind `--against`, beside scipy and statsmodels, and on rows that differ only by
chance.
"""

import runpy

import numpy as np
import pytest
from scipy import stats
from statsmodels.stats.multitest import multipletests

from cfreg.results.statistics import holm, paired_test
from support import ROOT

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/false_marks.py"))


def of_one_repeat(ours, theirs):
    ours, theirs = (np.reshape(scores, (len(scores), -1)) for scores in (ours, theirs))
    return paired_test([[ours]], [[theirs]], [[range(len(ours))]])


def assert_agrees(found, expected):
    assert found.p == pytest.approx(expected.pvalue, rel=1e-6, abs=0)
    assert (found.low, found.high) == pytest.approx(tuple(expected.confidence_interval()))


@pytest.mark.parametrize("shift", [0, 0.4, -5])
def test_it_is_scipys_paired_t_test_on_the_factuals_that_count_for_both(shift):
    ours, theirs = np.random.RandomState(0).randn(2, 40) + np.array([[shift], [0]])
    ours[:3], theirs[2:6] = np.nan, np.nan
    found = of_one_repeat(ours, theirs)
    assert_agrees(found, stats.ttest_rel(ours[6:], theirs[6:]))
    assert (found.n, found.difference) == (34, pytest.approx((ours - theirs)[6:].mean()))


def test_where_only_the_models_or_the_repeats_vary_it_is_the_t_test_on_those():
    gains, expected = np.array([0.3, 0.1, 0.25, 0.05]), stats.ttest_1samp([0.3, 0.1, 0.25, 0.05], 0)
    assert_agrees(of_one_repeat(np.tile(gains, (30, 1)), np.zeros((30, 4))), expected)
    repeats = [np.full((30, 1), gain) for gain in gains]
    assert_agrees(paired_test([repeats], [[np.zeros((30, 1))] * 4], [[range(30)] * 4]), expected)


def test_an_image_that_two_tasks_share_counts_once():
    first, second = np.random.RandomState(0).randn(2, 20, 1) + 0.5
    found = paired_test([[first], [second]], [[0 * first]] * 2, [[range(20)]] * 2)
    assert_agrees(found, stats.ttest_1samp((first + second)[:, 0] / 2, 0))


def test_a_whole_sets_figure_has_the_freedom_of_its_ten_groups():
    groups = np.random.RandomState(0).randn(10) + 0.5
    ours = np.tile(groups, 10)
    t = ours.mean() / stats.sem(ours)
    assert of_one_repeat(ours, np.zeros(100)).p == pytest.approx(2 * stats.t.sf(t, 9))
    assert of_one_repeat(ours, np.r_[np.nan, np.zeros(99)]) is None


def test_equal_rows_equal_differences_and_too_few_pairs():
    scores = np.arange(12.0)
    assert of_one_repeat(scores, scores).p == 1
    assert of_one_repeat(scores + 1, scores).p == pytest.approx(stats.binomtest(12, 12).pvalue)
    assert of_one_repeat(scores[:9] * 2, scores[:9]) is None


def test_the_correction_is_statsmodels_holm():
    p_values = [*np.random.RandomState(0).rand(20) ** 6, 0.01, 0.01, 1]
    assert holm(p_values) == pytest.approx(multipletests(p_values, method="holm")[1].tolist())


@pytest.mark.parametrize(
    "case", ["normal, 10 factuals", "shares, 50 factuals", "3 changed models that matter"]
)
def test_at_most_one_table_in_twenty_marks_what_is_chance(case):
    tables = 300
    error = (0.05 * 0.95 / tables) ** 0.5
    assert (
        SIMULATION["share_marked"](SIMULATION["CASES"][case], tables, rows=3, columns=2)
        <= 0.05 + 2 * error
    )
