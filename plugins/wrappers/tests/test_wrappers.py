from types import SimpleNamespace

import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_wrappers.sns import StableNeighbor
from cfreg_wrappers.trex import TRex
from known_cases import by_hand, flat, image, seeds

GREY = flat(0.5)


@pytest.mark.parametrize("name", ["sns", "trex"])
def test_it_keeps_the_contract(name):
    check_plugin(name, {"inner": "wachter"})


def refined(wrapper, odds, results=GREY, **settings):
    """A radius of 0.05 lets the four pixels move by 0.1 in L2."""
    inner = SimpleNamespace(explain=lambda images, seeds: results)
    explainer = by_hand(wrapper, odds, used={"inner": inner}, radius=0.05, **settings)
    return explainer.explain(torch.zeros_like(results), seeds(len(results)))


def slope_below(edge):
    """Level at the grey image, so that the gradient there is zero, but falling where the first
    pixel is darker.
    """
    return lambda pixels: 2 - 20 * (edge - pixels[:, 0]).relu()


def test_trex_moves_away_from_a_slope_that_only_its_neighbours_feel():
    torch.testing.assert_close(
        refined(TRex, slope_below(0.48), neighbours=100), image(0.6, 0.5, 0.5, 0.5)
    )


def test_trex_gains_nothing_from_neighbours_that_are_surer_than_the_result():
    assert torch.equal(refined(TRex, lambda pixels: 2 + 20 * (pixels[:, 0] - 0.52).relu()), GREY)


def test_trex_leaves_alone_what_is_stable_enough():
    assert torch.equal(refined(TRex, slope_below(0.48), neighbours=100, threshold=0.3), GREY)


def test_sns_moves_away_from_a_slope_on_the_line_from_black():
    torch.testing.assert_close(refined(StableNeighbor, slope_below(0.2)), image(0.6, 0.5, 0.5, 0.5))


def test_a_climb_returns_its_last_valid_point():
    def odds(pixels):
        return slope_below(0.2)(pixels) - 100 * (pixels[:, 0] > 0.55)

    torch.testing.assert_close(refined(StableNeighbor, odds), image(0.5 + 3 * 0.015, 0.5, 0.5, 0.5))


@pytest.mark.parametrize("wrapper", [StableNeighbor, TRex])
def test_a_missing_or_invalid_result_is_passed_on_as_it_is(wrapper):
    given = torch.cat([flat(0.3), flat(torch.nan)])
    torch.testing.assert_close(refined(wrapper, slope_below(0.48), given), given, equal_nan=True)
