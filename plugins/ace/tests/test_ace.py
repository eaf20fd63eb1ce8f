import pytest
import torch

from cfreg.testing import check_plugin, fitted
from cfreg_ace.explainer import ACE, Search
from known_cases import by_hand, flat, seeds


class Unchanged:
    def denoise(self, noisy, deviation):
        return noisy


def test_it_keeps_the_contract():
    check_plugin("ace")


@pytest.mark.parametrize("steepness", [20, 200])
def test_however_sure_the_classifier_is_the_attack_goes_as_far_as_real_targets_lie(steepness):
    images = {"sources": flat(0.2), "targets": flat(0.8)}
    ace = by_hand(
        ACE,
        lambda pixels: steepness * (pixels.mean(1) - 0.5),
        used={"denoiser": Unchanged()},
        **images,
    )
    ace.settings = Search(noise=1e-6, stride=0.02, attack_steps=50, distance_weight=0.0003)
    ace.state = ace.fit() | {"spread": torch.tensor(1.0)}
    # The class loss falls by 4 / 0.3 × sigmoid(-4) = 0.24 for a unit of brightness at 0.8, and the
    # distance adds 0.24.
    torch.testing.assert_close(ace.attack(flat(0.2), seeds()), flat(0.8), atol=0.03, rtol=0)


def test_pixels_outside_the_mask_are_untouched_and_those_inside_are_inpainted():
    ace = fitted("ace")
    images = ace.task.train.of_class(0)[:2]
    attacked = images + 0.01
    attacked[..., 4, 4] += 0.9
    ace.attack = lambda images, seeds: attacked
    changed = (ace.explain(images, [0, 1]) != images)[:, 0]
    assert changed[:, 3:6, 3:6].any() and changed.sum() == changed[:, 3:6, 3:6].sum()


def test_the_attack_reaches_the_classifier_only_through_the_denoiser():
    ace = fitted("ace", {"distance_weight": 0})
    images, left = ace.task.train.of_class(0)[:2], torch.arange(28) < 14
    ace.used["denoiser"].denoise = lambda noisy, deviation: noisy * left
    changed = ace.attack(images, [0, 1]) != images
    assert changed[..., :14].any() and not changed[..., 14:].any()
