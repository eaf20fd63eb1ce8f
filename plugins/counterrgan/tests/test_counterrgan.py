import math

import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_counterrgan.explainer import CounteRGAN, painted, smoothed
from known_cases import (
    Fixed,
    after_fit,
    brightness_critic,
    by_hand,
    flat,
    losses_of_fit,
    seeds,
    softplus,
)


def test_it_keeps_the_contract():
    check_plugin("countergan")


def dark_to_bright(odds, **settings):
    return by_hand(
        CounteRGAN, odds, sources=flat(0.2), targets=flat(0.8), warmup_steps=0, **settings
    )


def test_the_discriminator_alone_draws_a_dark_image_toward_bright_targets():
    countergan = dark_to_bright(
        lambda pixels: 0 * pixels[:, 0], steps=30, width=8, rate=0.01, distance_weight=0
    )
    assert after_fit(countergan).explain(flat(0.2), seeds()).mean() > 0.6


def test_the_generator_must_fool_the_discriminator_convince_the_classifier_and_stay_near(
    monkeypatch,
):
    # Logits of zero paint grey through a mask that is half open, which turns 0.2 into 0.35.
    monkeypatch.setattr("cfreg_counterrgan.explainer.UNet", lambda *sizes: Fixed(torch.zeros_like))
    monkeypatch.setattr("cfreg_counterrgan.explainer.Encoder", brightness_critic)
    weights = {"class_weight": 3, "distance_weight": 5, "temperature": 2, "noise": 0}
    losses = losses_of_fit(
        dark_to_bright(lambda pixels: 20 * pixels[:, 0] - 9, steps=4, **weights), monkeypatch
    )
    before_the_class_term = softplus(-0.35) + 5 * 0.15
    assert losses[1] == pytest.approx(before_the_class_term)
    assert losses[-1] == pytest.approx(before_the_class_term + 3 * softplus(2 / 2))


def test_the_black_box_variant_draws_real_images_by_their_score_and_needs_no_gradient():
    def odds(pixels):
        return torch.where(pixels[:, 0] > 0.5, math.log(0.6 / 0.4), math.log(0.2 / 0.8))

    countergan = after_fit(dark_to_bright(odds, black_box=True, steps=2, width=4))
    assert not countergan.needs_gradients
    assert (countergan._real_images()(10_000) > 0.5).float().mean() == pytest.approx(
        0.6 / (0.6 + 0.2), abs=0.03
    )


def test_a_closed_mask_changes_nothing_and_an_open_one_shows_the_paint():
    images, paint = torch.rand(2, 3, 4, 4), torch.randn(2, 3, 4, 4)
    for opening, expected in ((-99, images), (99, paint.sigmoid())):
        torch.testing.assert_close(
            painted(images, torch.cat([torch.full((2, 1, 4, 4), opening), paint], 1)), expected
        )


def test_smoothing_spreads_a_pixel_by_one_two_one_and_keeps_the_edges_bright():
    spot = torch.zeros(1, 1, 5, 4)
    spot[0, 0, 2, 1] = 16
    assert smoothed(spot)[0, 0, 1:4, :3].tolist() == [[1, 2, 1], [2, 4, 2], [1, 2, 1]]
    assert torch.equal(smoothed(torch.ones(2, 3, 5, 4)), torch.ones(2, 3, 5, 4))
