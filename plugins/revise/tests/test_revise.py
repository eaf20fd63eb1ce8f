import math

import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_revise.explainer import Revise
from known_cases import by_hand, flat, image, seeds


def test_it_keeps_the_contract():
    check_plugin("revise")
    check_plugin("vae-prior")


class Rows:
    """A VAE that draws only images with plain rows. The code is how far each row is from grey."""

    typical_norm = 1.0

    def encode(self, images):
        return images.mean((1, 3)) - 0.5

    def decode(self, codes):
        return (codes + 0.5)[:, None, :, None].repeat(1, 1, 1, 2)


def revise(odds, **settings):
    return by_hand(
        Revise,
        odds,
        used={"vae": Rows()},
        **{"steps": 60, "rate": 0.03, "temperature": 1} | settings,
    )


def first_pixel(pixels):
    """The target has 0.8 where that pixel is 0.7."""
    return 10 * (pixels[:, 0] - 0.7) + math.log(4)


def test_it_finds_the_lowest_loss_among_the_images_that_the_vae_can_draw():
    # Each pixel's distance weighs 1, and a row has two, so the slopes cancel at 10 * (1 - 0.8) = 2.
    results = revise(first_pixel, distance_weight=4 / 784).explain(
        torch.cat([flat(0.5), flat(0.3)]), seeds(2)
    )
    expected = torch.cat([image(0.7, 0.7, 0.5, 0.5), image(0.7, 0.7, 0.3, 0.3)])
    torch.testing.assert_close(results, expected, atol=0.01, rtol=0)


def test_the_code_stays_within_the_radius():
    result = revise(first_pixel, distance_weight=0, radius=0.1, steps=10).explain(
        flat(0.5), seeds()
    )
    torch.testing.assert_close(result, image(0.6, 0.6, 0.5, 0.5))


def test_a_weight_that_is_too_heavy_is_quartered_in_the_next_round():
    once, twice = (
        revise(first_pixel, distance_weight=16 / 784, rate=0.015, rounds=rounds)
        for rounds in (1, 2)
    )
    assert once.explain(flat(0.5), seeds()).isnan().all()
    torch.testing.assert_close(
        twice.explain(flat(0.5), seeds()), image(0.7, 0.7, 0.5, 0.5), atol=0.01, rtol=0
    )


@pytest.mark.parametrize(
    ("keep_detail", "expected"), [(True, (0.8, 1, 0, 0.2)), (False, (0.9, 0.9, 0.1, 0.1))]
)
def test_what_the_vae_cannot_draw_is_kept_on_request(keep_detail, expected):
    result = revise(first_pixel, steps=1, keep_detail=keep_detail).explain(
        image(0.8, 1, 0, 0.2), seeds()
    )
    torch.testing.assert_close(result, image(*expected))


def test_the_studys_class_loss_takes_log_probabilities_for_logits():
    loss = revise(first_pixel, class_loss="study").class_loss(torch.tensor([[0.2, 0.5, 0.3]]).log())
    # The sigmoid of ln p is p / (1 + p).
    assert float(loss) == pytest.approx((math.log(1.2) + math.log(1.5 / 0.5) + math.log(1.3)) / 3)
