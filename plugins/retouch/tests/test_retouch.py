import torch

from cfreg.testing import check_plugin
from cfreg_retouch.explainer import Retouch
from known_cases import TwoImages, by_hand, flat, seeds

SOURCE, TARGET = flat(0.2, side=16), flat(0.8, side=16)


def test_it_keeps_the_contract():
    check_plugin("retouch")


class KnownClasses:
    """The exact denoiser of data with one image in each class, when it is told the class."""

    knows_classes = True

    def denoise(self, noisy, deviation, labels):
        return torch.cat([SOURCE, TARGET])[labels] + 0 * noisy


def retouched(images, denoiser, **settings):
    """The classes differ everywhere, but the classifier reads only one corner."""

    def odds(pixels):
        return 20 * (pixels.view(-1, 16, 16)[:, :4, :4].mean((1, 2)) - 0.5)

    return by_hand(Retouch, odds, side=16, used={"denoiser": denoiser}, **settings).explain(
        images, seeds(len(images))
    )


def test_it_repaints_what_the_classifier_reads_as_the_target_and_keeps_the_other_pixels_exactly():
    result = retouched(SOURCE, KnownClasses(), emphasis=0, guidance=0)
    # The mask may give up 5% of the gain.
    assert 0.2 + 0.95 * 0.6 <= result[..., :4, :4].mean() <= 0.8
    assert torch.equal(result[..., 8:, :], SOURCE[..., 8:, :]) and torch.equal(
        result[..., 8:], SOURCE[..., 8:]
    )


def test_with_a_denoiser_that_knows_no_class_only_the_gradient_leads_to_the_target():
    class Blind(TwoImages):
        def denoise(self, noisy, deviation, labels):
            return (noisy + super().denoise(noisy, deviation)) / 2

    guided, unguided = (
        retouched(SOURCE, Blind(SOURCE, TARGET), guidance=guidance) for guidance in (0.4, 0)
    )
    assert guided[..., :4, :4].mean() > 0.5 > unguided[..., :4, :4].mean()


def test_an_image_that_is_well_in_the_target_is_left_alone():
    assert torch.equal(retouched(flat(0.9, side=16), KnownClasses()), flat(0.9, side=16))
