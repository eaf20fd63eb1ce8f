import math

import pytest
import torch

import cfreg
from cfreg.testing import check_plugin
from cfreg_steex.explainer import Steex
from cfreg_steex.networks import RegionAutoencoder
from cfreg_steex.regions import find_centres, region_maps
from known_cases import by_hand, image, seeds

TWO_TONES = image(0.1, 0.1, 0.5, 0.5)


class PlainRegions:
    """A region's code is its brightness."""

    def encode(self, images, maps):
        return ((maps * images).sum((2, 3)) / maps.sum((2, 3)))[..., None]

    def layout(self, maps):
        return None

    def draw(self, layout, maps, codes):
        return (maps * codes[..., None]).sum(1, keepdim=True)


def restyled(odds, **settings):
    steex = by_hand(Steex, odds, regions=2, steps=60, rate=0.03, **settings)
    steex.pretrained, steex.autoencoder = (
        {"centres": torch.tensor([[-1.0, 0, 0], [1, 0, 0]])},
        PlainRegions(),
    )
    return steex.explain(TWO_TONES, seeds())


def test_it_keeps_the_contract():
    check_plugin("steex")


def test_it_restyles_the_whole_region_of_the_pixel_that_counts_as_far_as_its_loss_says():
    # At a move of 0.2 the target has 0.8, and the slopes cancel: 10 * (1 - 0.8) = 2 * 5 * 0.2.
    result = restyled(lambda pixels: 10 * (pixels[:, 3] - 0.7) + math.log(4), distance_weight=5)
    torch.testing.assert_close(result, image(0.1, 0.1, 0.7, 0.7), atol=2e-3, rtol=0)


def test_only_the_chosen_regions_change():
    change = restyled(lambda pixels: 10 * (pixels[:, 0] + pixels[:, 3] - 1), only=(0,)) - TWO_TONES
    assert (change[..., 0, :] > 0.4).all() and (change[..., 1, :] == 0).all()


def test_a_region_that_does_not_exist_is_refused():
    with pytest.raises(cfreg.UsageError, match="names region 2, but the regions are 0 to 1"):
        restyled(lambda pixels: pixels[:, 0], only=(2,))


def test_the_regions_are_a_spot_and_its_ground_whatever_the_tint():
    spot = torch.zeros(1, 1, 12, 12)
    spot[..., 4:8, 4:8] = 1
    images = (0.2 + 0.5 * spot).expand(1, 3, 12, 12)
    centres = find_centres(images, 6)
    tinted = 0.7 * images + torch.tensor([0.0, 0.1, 0.2]).view(3, 1, 1)
    for shown in (images, tinted):
        assert torch.equal(
            region_maps(shown, centres)[:, centres[:, 0] > 0].sum(1, keepdim=True), spot
        )
    assert centres[-1, 0] > 0


def test_a_code_reaches_no_further_than_a_pixel_past_its_region():
    autoencoder, maps = RegionAutoencoder(3, 2, 4, 8), torch.zeros(1, 2, 8, 8)
    maps[:, 0, :, :3], maps[:, 1, :, 3:] = 1, 1
    codes = autoencoder.encode(torch.rand(1, 3, 8, 8), maps)
    before, after = (
        autoencoder.draw(autoencoder.layout(maps), maps, codes + torch.tensor([[move], [0]]))
        for move in (0, 1)
    )
    assert ((after - before).abs().amax((0, 1, 2)) > 0).tolist() == [True] * 4 + [False] * 4
