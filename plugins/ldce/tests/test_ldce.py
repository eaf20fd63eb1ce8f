import torch

from cfreg.testing import check_plugin
from cfreg_ldce.explainer import LDCE, consensus
from known_cases import by_hand, flat, seeds


def test_it_keeps_the_contract():
    check_plugin("ldce")


class NormalCodes:
    """The exact denoiser of normal codes.

    Those of the target have a brighter top row, and a darker bottom row.
    """

    def encode(self, images):
        return images.flatten(1).logit()

    def decode(self, codes):
        return codes.sigmoid().view(-1, 1, 2, 2)

    def predict_noise(self, noisy, deviation, label=None):
        mean = torch.tensor([1.0, 1, -1, -1]) if label == 1 else 0
        return deviation * (noisy - mean) / (1 + deviation**2)


def change(**settings):
    """What guidance does to an image, under a classifier that wants every pixel brighter."""

    def result(**settings):
        settings = {"start": 0.5, "steps": 10, "distance_weight": 0} | settings
        ldce = by_hand(
            LDCE, lambda pixels: pixels.sum(1) - 3, used={"prior": NormalCodes()}, **settings
        )
        return ldce.explain(flat(0.5), seeds())[0, 0]

    return result(**settings) - result(class_weight=1e-9)


def test_the_classifier_has_a_say_only_where_the_prior_agrees():
    top, bottom = change()
    assert top.sum() > 0.3 and bottom.abs().max() < 1e-6


def test_without_the_consensus_it_has_a_say_everywhere():
    assert (change(angle=180) > 0.05).all()


def test_the_distance_holds_the_change_back():
    assert change(distance_weight=3)[0].sum() < change()[0].sum() - 0.05


def test_its_prior_keeps_the_contract():
    check_plugin("latent-diffusion-prior")


def test_consensus_keeps_only_the_groups_within_the_angle():
    gradient, reference = (
        torch.tensor([[2.0, 1, 1, 2, -3, 0, 5]]),
        torch.tensor([[1.0, 0, 1, 0, 1, 0, 1]]),
    )
    assert consensus(gradient, reference, 45, 2).tolist() == [[2, 1, 0, 0, 0, 0, 5]]
