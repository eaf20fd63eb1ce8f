import torch

from cfreg.testing import check_plugin, fitted
from cfreg_counterrgan.explainer import painted, smoothed


def test_it_keeps_the_contract():
    check_plugin("countergan")


def test_trained_on_real_digits_it_gives_valid_counterfactuals_of_its_own_inputs(on_real_digits):
    figures = on_real_digits("countergan")
    assert figures["explains"], figures


def test_a_closed_mask_changes_nothing_and_an_open_one_shows_the_paint():
    images, paint = torch.rand(2, 3, 4, 4), torch.randn(2, 3, 4, 4)
    for opening, expected in ((-99, images), (99, paint.sigmoid())):
        torch.testing.assert_close(painted(images, torch.cat([torch.full((2, 1, 4, 4), opening), paint], 1)), expected)


def test_the_black_box_variant_keeps_the_contract_and_draws_real_images_by_their_score():
    check_plugin("counterrgan", {"black_box": True})
    explainer = fitted("countergan", {"black_box": True})
    task, drawn = explainer.task, explainer._real_images()(200)
    assert not explainer.needs_gradients
    assert (task.classifier(drawn).argmax(1) == task.target).float().mean() > 0.8


def test_smoothing_spreads_a_pixel_by_one_two_one_and_keeps_the_edges_bright():
    spot = torch.zeros(1, 1, 5, 4)
    spot[0, 0, 2, 1] = 16
    assert smoothed(spot)[0, 0, 1:4, :3].tolist() == [[1, 2, 1], [2, 4, 2], [1, 2, 1]]
    assert torch.equal(smoothed(torch.ones(2, 3, 5, 4)), torch.ones(2, 3, 5, 4))
