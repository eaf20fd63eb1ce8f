"""Each metric against a value worked out another way."""

import math
from itertools import permutations, product
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from skimage.metrics import structural_similarity
from torch import nn

import cfreg
from cfreg.testing import check_plugin, fitted
from cfreg_metrics.instability import InstabilityChange, InstabilityL1
from cfreg_metrics.lipschitz import Lipschitz

NAMES = """validity instability-l1 instability-ssim instability-change lipschitz invalidation-rate
validity-after-retraining relaxed-stability proximity-l1 proximity-l2 sparsity specificity lof im1 im2 cout kid
confirmed closeness steadiness"""  # noqa: E501


@pytest.mark.parametrize("name", NAMES.split())
def test_it_keeps_the_contract(name):
    check_plugin(name)


def pixels(*rows):
    return torch.tensor(rows, dtype=torch.float32)[:, None, None]


def record(factuals, counterfactuals, **changes):
    everyone = torch.ones(len(factuals), 1, dtype=torch.bool)
    fields = {
        "site": "none",
        "level": None,
        "seeds": range(len(factuals)),
        "labels": torch.zeros(len(factuals), dtype=torch.long),
        "valid": everyone[:, 0],
        "valid_after": everyone,
        "counted": everyone,
        "classifiers_after": [],
        "factuals_after": factuals[:, None],
        "counterfactuals_after": counterfactuals[:, None],
    }
    return cfreg.Record(factuals=factuals, counterfactuals=counterfactuals, **fields | changes)


def linear(weights, bias):
    """A classifier whose log-odds of class 1 are weights·x + bias."""
    layer = nn.Linear(len(weights), 1)
    layer.weight.data, layer.bias.data = (
        torch.tensor([weights]).float(),
        torch.tensor([bias]).float(),
    )
    return cfreg.Classifier(nn.Sequential(nn.Flatten(), layer), (1, 1, len(weights)))


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def test_validity_and_invalidation():
    given = record(pixels([0]), pixels([1]), valid_after=torch.tensor([[True, False, True, True]]))
    names = ("validity", "validity-after-retraining", "invalidation-rate")
    assert [float(fitted(name).score(given).mean()) for name in names] == [0.75, 0.75, 0.25]


def test_proximity_and_sparsity():
    given = record(pixels([0.5, 0.5, 0.5, 0.5]), pixels([0.8, 0.1, 0.5, 0.5]))
    names = ("proximity-l1", "proximity-l2", "sparsity")
    assert [float(fitted(name).score(given)) for name in names] == pytest.approx([0.7, 0.5, 0.5])
    assert float(fitted("sparsity", {"threshold": 0.35}).score(given)) == 0.25


@given(st.floats(0, 1), st.integers(0, 1000))
def test_a_linear_explainer_has_exact_instabilities(a, seed):
    generator = torch.Generator().manual_seed(seed)
    x, prototype = torch.rand(2, 3, 1, 5, 5, generator=generator)
    noise = 0.1 * torch.randn(3, 4, 1, 5, 5, generator=generator)
    after = a * (x[:, None] + noise) + (1 - a) * prototype[:, None]
    counted = torch.ones(3, 4, dtype=torch.bool)
    given = record(
        x,
        a * x + (1 - a) * prototype,
        factuals_after=x[:, None] + noise,
        counterfactuals_after=after,
        counted=counted,
    )
    size = noise.abs().sum((2, 3, 4))
    torch.testing.assert_close(Lipschitz().score(given), torch.full((3,), a), atol=1e-5, rtol=0)
    torch.testing.assert_close(InstabilityL1().score(given), a * size, atol=1e-4, rtol=0)
    torch.testing.assert_close(InstabilityChange().score(given), (1 - a) * size, atol=1e-4, rtol=0)


def test_lipschitz_is_the_largest_ratio_among_counted_draws_that_moved():
    given = record(
        pixels([0]),
        pixels([0]),
        counted=torch.tensor([[True, True, False, True]]),
        factuals_after=pixels([0.1], [0.1], [0.1], [0])[None],
        counterfactuals_after=pixels([0.2], [0.3], [0.9], [0.5])[None],
    )
    assert float(Lipschitz().score(given)) == pytest.approx(3)


def test_ssim_against_its_formula_in_one_window():
    a, b = np.random.RandomState(0).rand(2, 11, 11) * 0.5
    b = (a + b) / 2
    line = np.exp(-((np.arange(11) - 5) ** 2) / (2 * 1.5**2))
    window = np.outer(line, line) / line.sum() ** 2
    mean_a, mean_b = (window * a).sum(), (window * b).sum()
    covariance = (window * (a - mean_a) * (b - mean_b)).sum()
    variances = (window * ((a - mean_a) ** 2 + (b - mean_b) ** 2)).sum()
    expected = (
        (2 * mean_a * mean_b + 1e-4)
        * (2 * covariance + 9e-4)
        / ((mean_a**2 + mean_b**2 + 1e-4) * (variances + 9e-4))
    )
    first, second = (torch.tensor(image).float()[None, None] for image in (a, b))
    given = record(first, first, counterfactuals_after=second[None])
    assert float(fitted("instability-ssim").score(given)) == pytest.approx(expected, rel=1e-5)


def test_ssim_of_many_colour_pairs_is_that_of_each_alone():
    before, after = torch.rand(2, 30, 3, 16, 24, generator=torch.Generator().manual_seed(0))
    after = torch.stack([(before + after) / 2, after], 1)
    given = record(
        before, before, counterfactuals_after=after, counted=torch.ones(30, 2, dtype=torch.bool)
    )
    constants = {
        "data_range": 1,
        "gaussian_weights": True,
        "sigma": 1.5,
        "use_sample_covariance": False,
    }
    expected = [
        [structural_similarity(first, second, channel_axis=0, **constants) for second in draws]
        for first, draws in zip(before.double().numpy(), after.double().numpy(), strict=True)
    ]
    assert fitted("instability-ssim").score(given).numpy() == pytest.approx(
        np.array(expected), abs=1e-6
    )


def test_relaxed_stability_of_a_constant_and_of_a_logistic_model():
    metric = fitted("relaxed-stability", {"samples": 20_000, "variance": 0.01})
    metric.task = SimpleNamespace(target=1)
    models = [linear([0], 1), linear([10], -4)]
    given = record(
        pixels([0]),
        pixels([0.5]),
        classifiers_after=models,
        counted=torch.ones(1, 2, dtype=torch.bool),
    )
    expected, _ = integrate.quad(
        lambda z: (sigmoid(1 + z) - abs(sigmoid(1) - sigmoid(1 + z))) * stats.norm.pdf(z), -9, 9
    )
    constant, logistic = metric.score(given)[0].tolist()
    assert constant == pytest.approx(sigmoid(1)) and logistic == pytest.approx(expected, abs=0.01)


def test_specificity_counts_ties_half_and_only_valid_classmates():
    given = record(
        pixels([0], [0.5], [1], [0], [0]),
        pixels([0.25], [0.75], [0.5], [0], [0]),
        labels=torch.tensor([0, 0, 0, 0, 1]),
        valid=torch.tensor([True, True, True, False, True]),
    )
    scores = fitted("specificity").score(given)
    assert scores[:3].tolist() == [1, 0.25, 0.5] and scores[4].isnan()


def test_lof_by_its_definition():
    metric = fitted("lof")
    real = (metric.state["real"].flatten(1) / 255).double()
    queries = metric.task.train[:3]

    def neighbours(point, skip):
        distances = (real - point).abs().sum(1)
        return [(int(row), float(distances[row])) for row in distances.argsort()[skip : skip + 5]]

    def density(point, skip):
        return 5 / sum(
            max(distance, neighbours(real[row], 1)[-1][1])
            for row, distance in neighbours(point, skip)
        )

    expected = [
        np.mean([density(real[row], 1) for row, _ in neighbours(point, 0)]) / density(point, 0)
        for point in queries.flatten(1)
    ]
    assert metric.score(record(queries, queries)).tolist() == pytest.approx(expected, rel=1e-3)


def test_im1_and_im2_with_known_autoencoders():
    scales = {"2": 0.9, "0": 0.5, "1": 0.8, "target": 0.9, "every": 0.6}
    given = record(pixels([0, 0], [0, 0]), pixels([1, 0.5], [1, 0.5]), labels=torch.tensor([0, 1]))
    for name, expected in (("im1", [0.01 / 0.25, 0.01 / 0.04]), ("im2", [0.09 * 1.25 / 1.5] * 2)):
        metric = fitted(name)
        metric.reconstruct = lambda which, images: scales[which] * images
        assert metric.score(given).tolist() == pytest.approx(expected, rel=1e-4)


def test_trained_im1_is_low_for_real_targets_and_high_for_real_sources():
    metric = fitted("im1", {"steps": 80})
    sources, targets = (metric.task.train.of_class(label)[:8] for label in (0, 2))
    assert (
        metric.score(record(sources, targets)).mean()
        < 1
        < metric.score(record(sources, sources)).mean()
    )


def test_cout_copies_the_largest_change_first():
    metric = fitted("cout", {"steps": 2})
    metric.task = SimpleNamespace(target=1, classifier=linear([2, 4], -2))
    lead = [2 * sigmoid(odds) - 1 for odds in (-2, 2, 3)]
    expected = (lead[0] / 2 + lead[1] + lead[2] / 2) / 2
    assert float(metric.score(record(pixels([0, 0]), pixels([0.5, 1])))) == pytest.approx(expected)


def test_kid_by_its_sums_and_near_zero_only_for_real_targets():
    metric = fitted("kid", {"steps": 30, "references": 20})
    sources, targets = (metric.task.train.of_class(label)[:10] for label in (0, 2))
    ours, real = metric.features(sources).double(), metric.state["real"].double()

    def mean_kernel(pairs):
        return np.mean([(float(u @ v) / len(u) + 1) ** 3 for u, v in pairs])

    expected = (
        mean_kernel(permutations(ours, 2))
        + mean_kernel(permutations(real, 2))
        - 2 * mean_kernel(product(ours, real))
    )
    assert float(metric.score(record(sources, sources))) == pytest.approx(expected)
    assert abs(metric.score(record(sources, targets))) < expected / 10


def test_closeness_is_the_share_of_the_way_that_was_spared():
    metric = fitted("closeness")
    # 1.5 away from black, on average.
    metric.state = {"real": (255 * pixels([1, 1], [1, 0])).byte()}
    found = record(
        pixels([0, 0], [0, 0], [0, 0]),
        pixels([0.3, 0], [1, 1], [0.3, 0]),
        valid=torch.tensor([1, 1, 0]) > 0,
    )
    assert metric.score(found).tolist() == pytest.approx([0.8, 0, 0])


def test_steadiness_forgives_removing_noise_and_passing_it_on_but_not_moving_or_abstaining():
    found = record(
        pixels([0, 0]),
        pixels([0.8, 0]),
        site="input",
        factuals_after=pixels(*[[0, 0.1]] * 5)[None],
        counterfactuals_after=pixels([0.8, 0], [0.8, 0.1], [0.6, 0.1], [0, 0.9], [0.8, 0])[None],
        valid_after=torch.tensor([[True, True, True, True, False]]),
    )
    assert fitted("steadiness").score(found)[0].tolist() == pytest.approx([1, 1, 0.75, 0, 0])


def test_judges_confirm_real_targets_and_neither_sources_nor_junk():
    metric = fitted("confirmed", {"steps": 150, "judges": 1})
    discs, bars = (metric.task.train.of_class(label)[:30] for label in (metric.task.target, 0))
    speckled = (
        discs + 0.5 * torch.randn(discs.shape, generator=torch.Generator().manual_seed(0))
    ).clamp(0, 1)
    shares = [
        float(metric.score(record(bars, images)).mean())
        for images in (discs, bars, (discs + bars) / 2, speckled)
    ]
    assert shares[0] > 0.9 and max(shares[1:]) < 0.2
    assert not metric.score(record(bars, discs, valid=torch.zeros(30, dtype=torch.bool))).any()


def test_another_seed_gives_other_judges():
    first, second = (
        fitted("confirmed", {"seed": seed}).pretrained["0.0.weight"] for seed in (0, 1)
    )
    assert not torch.allclose(first, second, atol=0.05)


def test_relaxed_stability_skips_points_only_where_they_would_change_little():
    seen = []

    def counting(model):
        return SimpleNamespace(
            probabilities=lambda images: (
                seen.append((model, len(images))) or model.probabilities(images)
            )
        )

    sure, unsure = linear([1], 11), linear([10], -4)
    models = [counting(sure), counting(unsure)]
    given = record(
        pixels([0]),
        pixels([0.5]),
        classifiers_after=models,
        counted=torch.ones(1, 2, dtype=torch.bool),
    )
    scores = []
    for tolerance in (0, 2e-5):
        metric = fitted("relaxed-stability", {"samples": 1000, "tolerance": tolerance})
        metric.task = SimpleNamespace(target=1)
        seen.clear()
        scores.append(metric.score(given)[0].tolist())
    assert [sum(count for model, count in seen if model is one) for one in (sure, unsure)] == [
        51,
        1001,
    ]
    assert scores[1] == [pytest.approx(scores[0][0], abs=1e-6), scores[0][1]]
