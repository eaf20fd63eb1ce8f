import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_c3lt.explainer import C3LT, Mappers, proximity
from known_cases import (
    Fixed,
    PixelCodes,
    after_fit,
    by_hand,
    flat,
    image,
    losses_of_fit,
    seeds,
    softplus,
)


def test_it_keeps_the_contract():
    check_plugin("c3lt")
    check_plugin("gan-prior")


class PixelGan(PixelCodes):
    def realism(self, images):
        return images.mean((1, 2, 3))


def c3lt(odds, sources, targets, **settings):
    return by_hand(
        C3LT, odds, sources=sources, targets=targets, used={"gan": PixelGan()}, **settings
    )


def test_the_loss_has_all_four_terms_in_both_directions(monkeypatch):
    weights = {"proximity_weight": 12, "cycle_weight": 5, "adversarial_weight": 2, "temperature": 1}
    explainer = c3lt(lambda pixels: 10 * pixels[:, 0] - 5, flat(0.2), flat(0.8), steps=1, **weights)
    # The way there adds 0.1, and the way back takes 0.3 away, so each round trip misses by 0.2.
    explainer._new_mappers = lambda: Fixed(
        lambda codes, which: codes + torch.tensor([[0.1], [-0.3]])[which]
    )
    classes = (softplus(2) + softplus(0)) / 2
    realism = sum(softplus(-brightness) for brightness in (0.3, 0.5, 0.0, 0.6)) / 2
    expected = classes + (0.1 + 0.3) / 2 + 5 * (0.2 + 0.2 + 0.2) + 2 * realism
    assert losses_of_fit(explainer, monkeypatch) == [pytest.approx(expected)]


def test_it_explains_by_the_residual_step_that_it_was_trained_with():
    explainer = after_fit(c3lt(lambda pixels: pixels[:, 0], flat(0.2), flat(0.8), steps=1))
    for weights in explainer.state.values():
        weights.zero_()
    explainer.state["second.1"][0, 0] = torch.tensor([0.6, 0.3, 0, 0])
    # The step leads to (0.6, 0.8, 0, 0), which is twice as long as the code was.
    torch.testing.assert_close(
        explainer.explain(image(0, 0.5, 0, 0), seeds()), image(0.3, 0.4, 0, 0)
    )


def test_a_step_keeps_the_norm_and_uses_its_own_class_network():
    mappers, codes = Mappers(2, 5, 8), torch.randn(1, 5).expand(2, 5)
    moved = mappers(codes, torch.tensor([0, 1]))
    torch.testing.assert_close(moved.norm(dim=1), codes.norm(dim=1))
    assert not torch.allclose(moved[0], moved[1])


def test_proximity_of_one_changed_corner():
    images = torch.zeros(1, 1, 2, 2)
    changed = torch.tensor([[[[0.5, 0], [0, 0]]]])
    # The mask is that corner: half of the neighbouring pairs differ by 1, and it is already binary.
    assert float(proximity(changed, images, 1.0)) == pytest.approx((0.125 + 10 * 0.5 + 0) / 12)
