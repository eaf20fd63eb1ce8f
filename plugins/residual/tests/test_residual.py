import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_residual.coin import Coin, total_variation
from cfreg_residual.cx_gan import CxGan
from cfreg_residual.generator import MapAdder
from known_cases import (
    Fixed,
    after_fit,
    brightness_critic,
    by_hand,
    flat,
    image,
    losses_of_fit,
    seeds,
    softplus,
)


@pytest.mark.parametrize("name", ["coin", "cx-gan"])
def test_it_keeps_the_contract(name):
    check_plugin(name)


def dark_to_bright(method, odds, **settings):
    return by_hand(method, odds, sources=flat(0.2), targets=flat(0.8), warmup_steps=0, **settings)


def adding(change):
    return lambda *sizes: Fixed(lambda images: images + change)


@pytest.mark.parametrize(
    ("method", "odds", "settings"),
    [
        (Coin, lambda pixels: 0 * pixels[:, 0], {"distance_weight": 0, "smoothness_weight": 0}),
        (CxGan, None, {"cycle_weight": 0, "identity_weight": 0}),  # with no classifier at all
    ],
    ids=["coin", "cx-gan"],
)
def test_the_discriminator_alone_draws_a_dark_image_toward_bright_targets(method, odds, settings):
    explainer = after_fit(dark_to_bright(method, odds, steps=30, width=8, rate=0.004, **settings))
    assert explainer.explain(flat(0.2), seeds()).mean() > 0.6


def test_coin_must_keep_its_change_small_and_smooth_and_leave_targets_alone(monkeypatch):
    monkeypatch.setattr("cfreg_residual.coin.MapAdder", adding(image(0.4, 0, 0, 0)))
    monkeypatch.setattr("cfreg_residual.coin.Encoder", brightness_critic)
    weights = {"class_weight": 3, "distance_weight": 5, "smoothness_weight": 7}
    coin = dark_to_bright(Coin, lambda pixels: 10 * pixels[:, 0] - 8, steps=1, **weights)
    once, twice, of_a_target = 0.1, 0.2, 0.1
    expected = softplus(-0.3) + 3 * softplus(2) + 5 * (once + twice + of_a_target) + 7 * (0.2 + 0.2)
    assert losses_of_fit(coin, monkeypatch)[-1] == pytest.approx(expected)


def test_cx_gan_must_undo_its_change_in_both_directions(monkeypatch):
    # The way there adds 0.1, and the way back always draws 0.5.
    monkeypatch.setattr("cfreg_residual.cx_gan.MapAdder", adding(0.1))
    monkeypatch.setattr("cfreg_residual.cx_gan.UNet", lambda *sizes: Fixed(torch.zeros_like))
    monkeypatch.setattr("cfreg_residual.cx_gan.Encoder", brightness_critic)
    cx_gan = dark_to_bright(CxGan, None, steps=1, cycle_weight=5, identity_weight=7)
    cycle, identity = (0.5 - 0.2) + (0.8 - 0.6), 0.1 + (0.5 - 0.2)
    expected = softplus(-0.3) + softplus(-0.5) + 5 * cycle + 7 * identity
    assert losses_of_fit(cx_gan, monkeypatch)[-1] == pytest.approx(expected)


def test_a_map_of_zeros_gives_the_image_back_clipped():
    generator = MapAdder((1, 2, 2), 4)
    generator.network = Fixed(torch.zeros_like)
    torch.testing.assert_close(generator(image(-1, 0.3, 0.6, 2)), image(0, 0.3, 0.6, 1))


def test_total_variation_of_one_changed_corner():
    assert total_variation(torch.tensor([[[[-0.5, 0], [0, 0]]]])) == 0.25 + 0.25
