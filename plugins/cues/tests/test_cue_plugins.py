import pytest
import torch

import cfreg
import cfreg_cues
from cfreg.testing import check_plugin, fitted

CUES = [spec.name for spec in cfreg_cues.cfreg_cues()]
TRUE = [[0.4, 0, 0, 0], [0, 0.2, 0, 0], [0, 0.2, 0.2, 0]]


def record(made, true, used=0, valid=True):
    """One factual of four pixels."""
    factuals = torch.full((1, 1, 2, 2), 0.5)
    counterfactuals, flags = factuals + torch.tensor(made).view(1, 1, 2, 2), torch.tensor([[valid]])
    return cfreg.Record(
        site="none",
        level=None,
        seeds=[0],
        labels=torch.zeros(1),
        factuals=factuals,
        counterfactuals=counterfactuals,
        valid=flags[0],
        factuals_after=factuals[:, None],
        counterfactuals_after=counterfactuals[:, None],
        valid_after=flags,
        classifiers_after=[],
        counted=flags,
        cue_changes=torch.tensor(true).view(1, -1, 1, 2, 2),
        cue_used=torch.arange(len(true))[None] == used,
    )


@pytest.mark.parametrize(
    ("made", "valid", "expected"),
    [
        ([0.01, 0, 0, 0], True, 1),
        ([0.3, 0, 0, 0.4], True, 9 / 25),
        ([0.1, 0.1, 0.1, 0.1], True, 1 / 4),
        ([-0.4, 0, 0, 0], True, 0),
        ([0.0, 0, 0, 0], True, 0),
        ([0.4, 0, 0, 0], False, 0),
    ],
)
def test_faithful_is_the_squared_cosine_with_the_true_change(made, valid, expected):
    assert fitted("faithful").score(record(made, TRUE, valid=valid)).item() == pytest.approx(
        expected, abs=1e-6
    )


@pytest.mark.parametrize(
    ("made", "used", "expected"),
    [
        ([0.4, 0, 0, 0.3], 0, 0),
        ([0.4, 0.4, 0.2, 0], 0, 1),
        # The two overlap, so projections would give 0.75 and 0.5.
        ([0.0, 0.15, 0.05, 0], 0, (0.5 + 0.25) / 2),
        ([0.0, 0.2, -0.2, 0], 0, (1 + 0) / 2),  # weights of 2 and -1
        ([0.1, 0.2, 0, 0], 1, (0.25 + 0) / 2),
    ],
)
def test_false_alarm_is_the_mean_clipped_weight_of_the_unused_cues(made, used, expected):
    assert fitted("false-alarm").score(record(made, TRUE, used)).item() == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize(
    ("made", "valid", "expected"),
    [
        ([0.4, 0.2, 0, 0.3], True, 1),
        ([0.1, 0, 0, 0], True, 1 / 4),
        ([0.8, 0, 0, 0], True, 1 / 2),
        ([-0.4, 0, 0, 0], True, 0),
        ([0.0, 0, 0, 0], True, 0),
        ([0.4, 0, 0, 0], False, 0),
    ],
)
def test_completeness_is_the_share_of_the_true_change_and_too_much_counts_less(
    made, valid, expected
):
    found = fitted("completeness").score(record(made, TRUE, valid=valid))
    assert found.item() == pytest.approx(expected, abs=1e-5)


def test_an_unchanged_image_has_no_completeness_with_one_cue_either():
    assert fitted("completeness").score(record([0.0] * 4, [[-0.4, 0, 0, 0]], valid=False)) == 0


def test_under_the_innocent_classifier_every_cue_can_be_accused():
    found = fitted("false-alarm").score(record([0.4, 0.1, 0, 0], TRUE, used=-1))
    assert found.item() == pytest.approx((1 + 0.5 + 0) / 3, abs=1e-5)


def test_false_alarm_is_undefined_with_one_cue_and_bears_a_cue_that_changes_nothing():
    metric = fitted("false-alarm")
    assert metric.score(record([0.4, 0, 0, 0], TRUE[:1])).isnan().all()
    assert metric.score(record([0.4, 0.1, 0, 0], [*TRUE[:2], [0.0] * 4])).item() == pytest.approx(
        0.25, abs=1e-5
    )


@pytest.mark.parametrize("name", ["faithful", "completeness", "false-alarm", "truth", "blind"])
def test_the_contract(name):
    check_plugin(name)


@pytest.mark.parametrize("name", CUES)
def test_the_contract_of_a_cue(name):
    check_plugin(name, kind="cue")


@pytest.mark.parametrize("name", CUES)
def test_every_cue_shows_at_any_size_on_dark_and_light_images(name):
    cue = fitted(name, kind="cue")
    for shape in [(3, 16, 16), (3, 16, 256), (3, 256, 256), (1, 16, 16), (1, 99, 37)][
        : 3 if name == "tint" else 5
    ]:
        grain = 0.1 * torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
        images = torch.tensor([0.15, 0.9]).view(2, 1, 1, 1) + grain
        assert (cue.plant(images, [1, 2]).clamp(0, 1) - images).abs().amax((1, 2, 3)).min() > 0.02


def test_a_grey_image_has_no_tint():
    with pytest.raises(cfreg.Skip, match="grey"):
        fitted("tint", kind="cue").plant(torch.zeros(1, 1, 16, 16), [0])
