import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_intervention.explainer import Intervention
from known_cases import by_hand, flat, image, seeds

WEIGHTS = torch.tensor([9.0, 3, 6, 1])


class PixelConcepts:
    """Each concept says whether a pixel is white."""

    def signs(self, layer):
        return torch.where(layer > 0.5, 1.0, -1.0)

    def render(self, signs):
        return (signs.view(-1, 1, 2, 2) + 1) / 2


def flipped(examples, **settings):
    explainer = by_hand(Intervention, lambda pixels: pixels @ WEIGHTS - 4, **settings)
    explainer.model = PixelConcepts()
    explainer.state = {"usual": torch.tensor(6.0), "examples": 2 * torch.tensor(examples) - 1.0}
    return explainer.explain(flat(0.0), seeds())


def test_it_keeps_the_contract():
    check_plugin("intervention")


@pytest.mark.parametrize(
    ("settings", "pixels"),
    [
        ({"reach": 0.5}, (0, 1, 1, 0)),
        ({"flips": 1}, (0, 0, 1, 0)),
        ({"confidence": 0.8}, (0, 0, 1, 0)),
    ],
)
def test_it_flips_the_weightiest_concepts_of_a_real_target_until_it_has_gone_far_enough(
    settings, pixels
):
    assert torch.equal(flipped([[0, 1, 1, 1]], **settings), image(*pixels))


def test_it_heads_for_the_nearest_target_that_convinces_the_classifier():
    assert torch.equal(
        flipped([[0, 0, 0, 1], [1, 1, 1, 1], [0, 1, 1, 0]], reach=0.5), image(0, 1, 1, 0)
    )
