import pytest
import torch

from cfreg.testing import check_plugin, fitted
from cfreg_residual.coin import total_variation


@pytest.mark.parametrize("name", ["coin", "cx-gan"])
def test_it_keeps_the_contract(name):
    check_plugin(name)


@pytest.mark.parametrize("name", ["coin", "cx-gan"])
def test_trained_on_real_digits_it_gives_valid_counterfactuals_of_its_own_inputs(on_real_digits, name):
    # The smoke classifier takes thin 8s for 1s, and cx-gan, which never asks it, cannot learn to avoid them.
    figures = on_real_digits(name, cnn={"min_steps": 400})
    assert figures["explains"], figures


def test_total_variation_of_one_changed_corner():
    assert total_variation(torch.tensor([[[[-0.5, 0], [0, 0]]]])) == 0.25 + 0.25


def test_coins_smoothness_term_smooths_its_change():
    def roughness(weight):
        coin = fitted("coin", {"warmup_steps": 30, "steps": 30, "rate": 2e-3, "smoothness_weight": weight})
        images = coin.task.train.of_class(*coin.task.sources)[:16]
        return total_variation(coin.explain(images, range(16)) - images)

    assert roughness(100) < roughness(0) / 2


def test_cx_gan_never_asks_the_classifier(monkeypatch):
    expected = fitted("cx-gan").state
    monkeypatch.setattr("cfreg.Classifier.forward", lambda *_: pytest.fail("it asked"))
    assert all(torch.equal(tensor, expected[name]) for name, tensor in fitted("cx-gan").state.items())


def test_cx_gans_cycle_term_trains_the_way_there():
    first, second = (fitted("cx-gan", {"cycle_weight": weight}).state for weight in (0, 100))
    assert any(not torch.allclose(first[name], second[name], atol=1e-4) for name in first)


def test_an_input_that_was_not_clipped_has_an_answer():
    coin = fitted("coin")
    assert coin.explain(3 * coin.task.train[:2] - 1, [0, 1]).isfinite().all()
