from types import SimpleNamespace

import pytest
import torch
from scipy import ndimage, stats

from cfreg.testing import check_plugin, fitted

NAMES = (
    "gaussian ball masking affine gradient worst-case retrain subsample weight-noise "
    "execution-noise jpeg"
)


@pytest.mark.parametrize("name", NAMES.split())
def test_it_keeps_the_contract(name):
    check_plugin(name)


def test_checkpoints_keeps_the_contract():
    torch.save(fitted("retrain").change(0, 0, 1).network.state_dict(), "other.pt")
    plugin = fitted("checkpoints", {"files": "other.pt"})
    assert plugin.draws == 1
    assert torch.equal(
        plugin.change(1, 0, 0).network.output.bias, torch.load("other.pt")["output.bias"]
    )
    check_plugin("checkpoints")


def test_gaussian_levels_are_standard_deviations():
    noise = fitted("gaussian").perturb(torch.zeros(50, 1, 28, 28), 0.05, range(50))
    assert float(noise.std()) == pytest.approx(0.05, rel=0.02)


def test_ball_draws_are_uniform_in_the_ball():
    radii = (
        fitted("ball").perturb(torch.zeros(2000, 1, 2, 2), 0.5, range(2000)).flatten(1).norm(dim=1)
    )
    assert radii.max() <= 1  # 0.5·√4
    assert stats.kstest(radii.numpy() ** 4, "uniform").pvalue > 0.01


def test_masking_blacks_out_its_share_of_whole_pixels():
    masked = fitted("masking").perturb(torch.ones(3, 3, 10, 20), 0.1, range(3))
    assert (masked.sum(1) == 0).sum((1, 2)).tolist() == [20] * 3 and set(
        masked.sum(1).unique().tolist()
    ) == {0, 3}


def test_affine_moves_a_bar_within_its_limits_and_keeps_its_ink():
    images = torch.zeros(100, 1, 21, 41)
    images[:, :, 9:12, 12:29] = 1
    moved = fitted("affine").perturb(images, 2, range(100))
    shifts = torch.tensor(
        [ndimage.center_of_mass(image[0].numpy()) for image in moved]
    ) - torch.tensor([10, 20])
    assert (shifts.abs().amax(0) > 1.7).all() and shifts.abs().max() < 2.3
    assert moved.sum((1, 2, 3)).tolist() == pytest.approx([51] * 100, rel=0.02)


def test_gradient_has_the_balls_radius_and_gains_far_more_than_a_random_step():
    plugin = fitted("gradient")
    task = plugin.task
    images = task.train.of_class(*task.sources)[:8]
    stepped, drawn = (p.perturb(images, 0.0316, range(8)) for p in (plugin, fitted("ball")))
    assert (stepped - images).flatten(1).norm(dim=1).tolist() == pytest.approx(
        [0.885] * 8, rel=1e-3
    )
    base, by_step, by_chance = (
        task.classifier(x).log_softmax(1)[:, task.target] for x in (images, stepped, drawn)
    )
    assert (by_step - base).mean() > 5 * (by_chance - base).abs().mean()


def test_jpeg_loses_more_at_a_lower_quality():
    plugin = fitted("jpeg")
    images = plugin.task.train[:4]
    high, low = (
        (plugin.perturb(images, quality, range(4)) - images).abs().mean() for quality in (95, 10)
    )
    assert 0 < high < 0.01 < low < 0.1


def test_subsample_drops_its_share_and_retrain_none():
    for name, level, size in (("retrain", 0, 192), ("subsample", 0.25, 144)):
        plugin = fitted(name)
        plugin.task.train_classifier = lambda data, seed: (len(data), seed)
        assert plugin.change(level, 0, 5) == (size, 5)


def test_weight_noise_is_relative_to_each_layer():
    plugin = fitted("weight-noise", {"levels": 0.1})
    before, after = plugin.task.classifier.network.hidden, plugin.change(0.1, 0, 0).network.hidden
    assert float((after.weight - before.weight).std() / before.weight.std()) == pytest.approx(
        0.1, rel=0.03
    )
    assert torch.equal(after.bias, before.bias)


@pytest.mark.parametrize("fragility", [1, 30])
def test_weight_noise_is_calibrated_to_the_network(fragility):
    plugin = fitted("weight-noise", {"accuracy_loss": 0.02})
    task = plugin.task
    # The same shift of every row changes no decision, but widens the spread by which the noise is
    # scaled.
    output = task.classifier.network.output.weight
    output += (fragility - 1) * output[0]

    def lost(level, seed):
        right = [
            (model(task.train[:]).argmax(1) == task.train.labels)
            for model in (task.classifier, plugin.change(level, 0, seed))
        ]
        return float(right[0].float().mean() - right[1].float().mean())

    assert all(lost(1, seed) <= 0.02 < lost(2, seed) for seed in range(3))


def test_worst_case_finds_an_explainers_sensitive_direction_within_its_radius_and_queries():
    plugin, calls = fitted("worst-case", {"queries": 10}), []
    images, discs = (plugin.task.train.of_class(label)[:4] for label in (0, plugin.task.target))
    sensitive = torch.nn.functional.normalize(
        torch.linspace(-1, 1, 28).expand(28, 28).flatten(), dim=0
    ).view(28, 28)

    def explain(tried, seeds):
        calls.append(tried)
        return discs + ((tried - images) * sensitive).sum((2, 3), keepdim=True) * sensitive

    plugin.used["explainer"] = SimpleNamespace(explain=explain)
    worst, drawn = (one.perturb(images, 0.0316, range(4)) for one in (plugin, fitted("ball")))
    assert len(calls) == 10 and (worst - images).flatten(1).norm(dim=1).max() <= 0.0316 * 28 + 1e-4
    assert (explain(worst, None) - discs).abs().sum() > 5 * (
        explain(drawn, None) - discs
    ).abs().sum()
