import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_discover.explainer import Autoencoder, Discover, whitening_loss
from known_cases import Fixed, by_hand, flat, image, seeds


def traversed(**settings):
    """Each latent is a pixel.

    The second and third follow the score, and real targets have the log-odds 6.
    """
    discover = by_hand(
        Discover,
        lambda pixels: 20 * pixels[:, 1] - 4,
        latent=4,
        neighbours=1,
        stride=0.05,
        **settings,
    )
    discover.model = Autoencoder(discover.task, discover.training)
    discover.model.encoder = Fixed(lambda images: images.flatten(1))
    discover.model.decoder = Fixed(lambda codes: codes.view(-1, 1, 2, 2).logit())
    discover.model.correlations = torch.tensor([0.1, 0.9, -0.5, 0.0])
    discover.state = {
        "usual": torch.tensor(6.0),
        "examples": torch.tensor([[0.3, 0.5, 0.4, 0.3], [0.9, 0.9, 0.9, 0.9]]),
    }
    return discover.explain(flat(0.1), seeds())


def test_it_keeps_the_contract():
    check_plugin("discover")


def test_only_the_latents_that_follow_the_score_move_and_they_head_for_the_nearest_target():
    # A stride is (0.04, 0.03). Six give the log-odds 2.8, and seven 3.6.
    torch.testing.assert_close(traversed(moved=2, reach=0.5), image(0.1, 0.38, 0.31, 0.1))


def test_a_stated_confidence_is_where_it_stops():
    # The log-odds of 0.6 are 0.41, which the third stride passes.
    torch.testing.assert_close(traversed(moved=1, confidence=0.6), image(0.1, 0.25, 0.1, 0.1))


def test_the_head_reads_only_the_driving_latents():
    discover = by_hand(Discover, None, latent=4, driving=2)
    codes = torch.ones(1, 4, requires_grad=True)
    (slopes,) = torch.autograd.grad(
        Autoencoder(discover.task, discover.training).log_odds(codes), codes
    )
    assert (slopes[0] != 0).tolist() == [True, True, False, False]


def test_whitening_is_zero_for_white_codes_and_not_for_tied_ones():
    white = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    assert whitening_loss(white) == 0
    assert float(whitening_loss(white[:, [0, 0]])) == pytest.approx(0.5)
