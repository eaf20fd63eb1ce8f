import math

import pytest
import torch
from torch import nn

from cfreg.testing import check_plugin
from cfreg_progressive.dissect import Dissect
from cfreg_progressive.networks import OrdinalDiscriminator
from cfreg_progressive.progressive import Progressive, Trip
from known_cases import Fixed, PixelCodes, after_fit, by_hand, flat, image, seeds

SOURCE, TARGET = image(0.8, 0.2, 0.4, 0.4), image(0.2, 0.8, 0.4, 0.4)


def on_two_images(method, steepness=50, **settings):
    """The source has the log-odds `-0.6 * steepness`, and the target their opposite."""

    def odds(pixels):
        return steepness * (pixels[:, 1] - pixels[:, 0])

    images = {"sources": SOURCE.repeat(24, 1, 1, 1), "targets": TARGET}
    return by_hand(method, odds, used={"vae": PixelCodes()}, **images, **settings)


@pytest.mark.parametrize("name", ["progressive", "dissect"])
def test_it_keeps_the_contract(name):
    check_plugin(name)


@pytest.mark.parametrize("steepness", [10, 50])
def test_each_bin_gets_its_probability_and_the_last_is_as_sure_as_real_targets(steepness):
    explainer = after_fit(
        on_two_images(
            Progressive, steepness, steps=150, bins=4, adversarial_weight=0, code_weight=0
        )
    )
    odds = torch.cat([explainer.task.classifier(one)[:, 1] for one in explainer.series(SOURCE)])
    # The bins' middles are 1/8, 3/8, 5/8 and 7/8, so their odds are 1/7, 3/5, 5/3 and 7.
    shares = torch.tensor([1 / 7, 3 / 5, 5 / 3, 7]).log() / math.log(7)
    torch.testing.assert_close(odds / (0.6 * steepness), shares, atol=0.2, rtol=0)


@pytest.mark.parametrize(
    ("settings", "brightness"), [({}, 0.6), ({"reach": 2}, 0.8), ({"confidence": 0.99}, 0.2)]
)
def test_the_answer_is_the_first_bin_that_goes_far_enough_or_else_the_best(settings, brightness):
    explainer = by_hand(Progressive, lambda pixels: 50 * pixels[:, 0] - 1, **settings)
    explainer.state = {"usual": torch.tensor(50.0)}
    explainer.series = lambda images: torch.stack(
        [flat(level) for level in (0.0, 0.2, 0.4, 0.6, 0.8)]
    )
    assert torch.equal(explainer.explain(flat(0.0), seeds()), flat(brightness))


def test_the_discriminator_adds_a_score_for_each_threshold_that_a_bin_has_reached():
    discriminator = OrdinalDiscriminator((1, 2, 2), 3)
    discriminator.scores = Fixed(lambda images: torch.tensor([[1.0, 10, 100]]).expand(3, -1))
    assert discriminator(flat(0.0), torch.arange(3)).tolist() == [1, 11, 111]


def test_dissect_must_name_the_concept_of_each_way_and_none_for_the_round_trip():
    dissect = on_two_images(Dissect, naming_weight=1)
    first_changes = Fixed(lambda shown: 40 * ((shown - 0.5).abs().flatten(1)[:, :2] - 0.5))
    trip = Trip(flat(0.0), image(1 / 3, 0, 0, 0), flat(0.0), torch.tensor([0]))
    assert dissect._helper_loss(first_changes, trip) < 1e-6
    # Two of the three pairs then have both logits wrong by 20.
    assert dissect._helper_loss(
        first_changes, trip._replace(concepts=torch.tensor([1]))
    ) == pytest.approx(20 * 4 / 6)


def test_the_generator_of_dissect_learns_from_the_naming():
    def moved(naming_weight):
        torch.manual_seed(0)
        dissect = on_two_images(Dissect, steps=3, naming_weight=naming_weight)
        dissect._new_helper = lambda: nn.Sequential(nn.Flatten(), nn.Linear(4, 2))
        return dissect.fit()["concept.weight"]

    assert not torch.equal(moved(1), moved(0))
