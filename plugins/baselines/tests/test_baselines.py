import math

import pytest
import torch

from cfreg.testing import check_plugin, fitted
from cfreg_baselines.nearest import Nearest
from cfreg_baselines.sedc import Sedc
from cfreg_baselines.wachter import Wachter
from known_cases import after_fit, by_hand, flat, image, seeds


@pytest.mark.parametrize("name", ["wachter", "sedc", "nearest", "identity", "constant", "random"])
def test_it_keeps_the_contract(name):
    check_plugin(name)


def test_wachter_moves_only_the_pixel_that_helps_most_as_far_as_its_loss_says():
    def odds(pixels):
        return 10 * (pixels[:, 0] - 0.7) + 4 * (pixels[:, 1] - 0.2) + math.log(9)

    # Each pixel's distance weighs 1, so the slopes cancel where the target has 0.9: 10 * (1 - 0.9)
    # = 1.
    result = by_hand(Wachter, odds, distance_weight=4 / 784, steps=60).explain(flat(0.2), seeds())
    torch.testing.assert_close(result, image(0.7, 0.2, 0.2, 0.2), atol=2e-3, rtol=0)


def test_nearest_goes_by_the_classifier_and_not_the_label_and_by_l1_and_not_l2():
    taken_for_source, nearest_in_l2, nearest_in_l1 = (
        image(0.2, 0, 0, 0),
        flat(0.4),
        image(1, 0, 0, 0),
    )
    targets = torch.cat([taken_for_source, nearest_in_l2])
    nearest = after_fit(
        by_hand(Nearest, lambda pixels: pixels[:, 0] - 0.3, sources=nearest_in_l1, targets=targets)
    )
    assert torch.equal(nearest.explain(flat(0.0), seeds()), nearest_in_l1)


def explained(name):
    explainer = fitted(name)
    task = explainer.task
    images = task.train.of_class(*task.sources)[:6]
    results = explainer.explain(images, range(6))
    assert (task.classifier(results).argmax(1) == task.target).all()
    return results


def test_constant_gives_one_image_and_random_one_for_each_seed():
    assert len(explained("constant").unique(dim=0)) == 1
    assert len(explained("random").unique(dim=0)) == 6


def with_spots(*corners):
    image = torch.full((1, 1, 56, 56), 127 / 255)
    for top, left in corners:
        image[..., top : top + 6, left : left + 6] = 1
    return image


@pytest.mark.parametrize("limit", [0.55, 0.4])
def test_sedc_removes_what_is_read_and_no_more_within_its_passes(limit):
    passes = []

    def odds(pixels):  # the target leads once the upper half has no spot
        passes.append(len(pixels))
        upper = pixels[:, : 28 * 56]
        return limit - 0.5 - (upper - 0.5).relu().sum(1)

    result = by_hand(Sedc, odds).explain(with_spots((9, 9), (17, 41), (41, 25)), seeds())
    assert sum(passes) < 200
    if limit < 0.5:
        assert result.isnan().all()
    else:
        torch.testing.assert_close(result, with_spots((41, 25)), atol=0.01, rtol=0)
