import pytest
import torch

from cfreg.testing import check_plugin
from cfreg_interpolation.explainer import Interpolation
from known_cases import PixelCodes, after_fit, by_hand, flat, image, seeds


def test_it_keeps_the_contract():
    check_plugin("interpolation")


def walked(odds, **settings):
    unconvincing, near, far = image(0.2, 0, 0, 0), image(1, 0.4, 0, 0), flat(1.0)
    data = {
        "sources": flat(0.0),
        "targets": torch.cat([far, unconvincing, near]),
        "used": {"vae": PixelCodes()},
    }
    return after_fit(by_hand(Interpolation, odds, points=10, **data, **settings)).explain(
        flat(0.0), seeds()
    )


# Along the line the target has 0.62 at the fifth point, 0.82 at the sixth, 0.92 at the seventh, and
# 0.996 at the end.
@pytest.mark.parametrize(("confidence", "share"), [(0, 0.5), (0.9, 0.7), (0.999, 1)])
def test_it_stops_at_the_first_convincing_point_on_the_line_to_the_nearest_convincing_target(
    confidence, share
):
    result = walked(lambda pixels: 10 * pixels[:, 0] - 4.5, confidence=confidence)
    torch.testing.assert_close(result, share * image(1, 0.4, 0, 0))


def test_a_line_with_no_valid_point_gives_nan():
    assert walked(lambda pixels: pixels[:, 0] - 2).isnan().all()
