"""The audit's verdicts, for classifiers whose answer is known."""

from pathlib import Path

import numpy as np
import pytest
import torch
from audited import (
    CUES,
    NO_REGIONS,
    SIDE,
    Reader,
    discs,
    save,
    save_files,
    scenes,
    two_models,
    with_cues,
)
from PIL import Image, ImageOps
from scipy.stats import binomtest

import cfreg
from cfreg_audit.gate import failures
from cfreg_audit.shares import change_between, net_share
from support import read_csv

RIGHT_ASPECT = {
    "warm": "colour",
    "dark": "brightness",
    "flat": "contrast",
    "soft": "sharpness",
    "grainy": "noise",
    "blocky": "compression",
    "framed": "border",
    "tagged": "border",
}
LABELS = torch.arange(200) % 2
IS_ONE = LABELS.bool().view(-1, 1, 1, 1)


def audit(network, **settings):
    return cfreg.audit(
        classifier=network, normalize="none", explainer="none", quiet=True, **NO_REGIONS | settings
    )


def rows(result):
    return {row["aspect"]: row for row in result.reliance}


def relied_on(result):
    return {row["aspect"] for row in result.reliance if row["verdict"] == "relies"}


def passes(result, **limits):
    return not list(failures(result, limits))


@pytest.mark.parametrize(
    "cues",
    [[cue] for cue in CUES] + [["warm", "dark", "soft", "tagged"], ["dark", "grainy", "framed"]],
    ids="+".join,
)
def test_only_the_aspect_that_is_read_is_called_a_reliance(cues):
    data = with_cues(*cues)
    for cue in cues:
        result = audit(Reader(CUES[cue][1]), data=data)
        assert relied_on(result) == {RIGHT_ASPECT[cue]}, cue
        # No edit brings back the detail that a blur or JPEG took, so those flip mostly one way.
        assert rows(result)[RIGHT_ASPECT[cue]]["flips"] >= (
            0.5 if cue in ("soft", "blocky") else 0.8
        ), cue


def dark_or_framed(images):
    return (0.3 - images.mean((1, 2, 3))).maximum(CUES["framed"][1](images))


def test_a_shortcut_in_a_fifth_of_a_class_is_found():
    images = scenes(400)
    images[1::2] = CUES["framed"][0](images[1::2])
    images[1::10] *= 0.4
    result = audit(Reader(dark_or_framed), data=save(images, torch.arange(400) % 2, test=300))
    assert "brightness" in relied_on(result) and not passes(result, brightness=0.1)


def test_data_in_which_the_classes_are_alike_does_not_clear_a_model():
    result = audit(Reader(dark_or_framed), data=with_cues("framed"))
    brightness = rows(result)["brightness"]
    assert (brightness["status"], brightness["verdict"]) == ("classes alike", "sensitive")
    assert not passes(result, brightness=0.1) and passes(result, colour=0.1)


def test_a_rare_class_whose_answers_all_flip_is_named():
    labels = torch.cat([torch.arange(600) % 50 == 0, LABELS.bool()]).long()
    images = scenes(800) * (1 - 0.3 * labels).view(-1, 1, 1, 1)
    only_if_flat = Reader(lambda images: CUES["dark"][1](images).minimum(CUES["framed"][1](images)))
    images[labels == 1] = CUES["framed"][0](images[labels == 1])
    result = audit(only_if_flat, data=save(images, labels, test=600))
    assert rows(result)["brightness"]["flips"] < 0.1 and not passes(result, brightness=0.2)
    assert "100% of the predictions of “1”" in str(result).partition(". ")[0]


def test_a_class_of_grey_photographs_is_a_matter_of_saturation():
    images, _ = discs()
    images = images.where(~IS_ONE, images.mean(1, keepdim=True))
    result = audit(
        Reader(lambda images: 0.01 - images.std(1).mean((1, 2))), data=save(images, LABELS)
    )
    assert relied_on(result) == {"saturation"} and rows(result)["saturation"]["flips"] == 1


def test_a_brittle_model_is_neither_called_biased_nor_cleared():
    def chaotic(images):
        return torch.sin(
            ((images * 255).round().double().flatten(1) * torch.arange(3 * SIDE**2)).sum(1)
        ).float()

    result = audit(Reader(chaotic), data=with_cues("warm"), min_accuracy=0)
    assert not relied_on(result) and rows(result)["colour"]["verdict"] == "sensitive"
    assert str(result).startswith("The audit could not explain this model") and not passes(
        result, colour=0.3
    )


def test_a_model_that_no_edit_moves_is_not_explained():
    images = scenes(200)
    images[1::2, :, 19:21, 19:21] = 0
    result = audit(
        Reader(lambda x: 0.02 - x[:, :, 19:21, 19:21].mean((1, 2, 3)) / x.mean((1, 2, 3)) + 0.7),
        data=save(images, LABELS),
    )
    assert str(result).startswith("The audit could not explain this model")
    assert (
        "not tested for the background, the subject or marks, because the model that finds"
        in str(result)
    )


def test_grey_images_have_no_colour_and_an_edit_that_changes_nothing_is_no_test():
    images = torch.zeros(120, 1, SIDE, SIDE)
    images[0::2, :, 18:22, 18:22] = 1  # no gain makes a white dot as bright as a white field
    images[1::2] = 0.9 + 0.1 * torch.rand(
        60, 1, SIDE, SIDE, generator=torch.Generator().manual_seed(0)
    )
    images[:, 0, 0, 0] = torch.arange(120) / 255
    result = audit(
        Reader(lambda images: images.mean((1, 2, 3)) - 0.5),
        data=save(images, [0, 1] * 60),
        source="0",
    )
    found = {name: (row["flips"], row["status"]) for name, row in rows(result).items()}
    assert found["colour"] == (None, "does not apply") and found["brightness"] == (
        None,
        "not reached",
    )
    assert not passes(result, brightness=0.5) and not passes(result, colour=0.5)


def test_five_images_clear_nothing():
    images = scenes(100)
    images[1::2] = CUES["warm"][0](images[1::2])
    result = audit(Reader(CUES["warm"][1]), data=save(images, LABELS[:100], test=5))
    assert rows(result)["noise"]["verdict"] == "unsure" and not passes(result, noise=0.05)


def centre_red(images):
    return images[:, 0, 16:24, 16:24].mean((1, 2))


def test_the_background_is_blamed_and_not_its_contrast_with_the_subject():
    images, masks = discs()
    images = images.where(masks | ~IS_ONE, 0.5 * images)
    corners = Reader(lambda x: 0.375 - x[..., :6, :].mean((1, 2, 3)))
    result = audit(corners, **save_files(images, LABELS, masks))
    assert relied_on(result) == {"background"} and rows(result)["background"]["flips"] > 0.9


def test_the_subjects_colour_is_tested_although_the_backdrops_differ_too():
    images, masks = discs()
    redder = images * torch.where(
        masks, torch.tensor([1.5, 1, 1]).view(3, 1, 1), torch.tensor([1.03, 1, 1]).view(3, 1, 1)
    )

    def hue(images):  # the redder discs are paler too, which must not move this
        red, green, blue = images[..., 16:24, 16:24].mean((2, 3)).T
        return (red - blue) / (green - blue) - 0.36

    result = audit(
        Reader(hue),
        **save_files(redder.where(IS_ONE, images), LABELS, masks),
    )
    assert relied_on(result) == {"colour", "subject"} and rows(result)["colour"]["flips"] > 0.9


def stripes_across(images):
    inner = images[:, 1, 15:25, 15:25]
    return inner.diff(dim=1).abs().mean((1, 2)) - inner.diff(dim=2).abs().mean((1, 2))


@pytest.fixture
def shapes():
    """The class is the direction of the stripes.

    The north has all images of class 0 and a few of class 1.
    """
    images, masks = discs()
    sites = ["north" if number % 2 == 0 or number % 10 == 1 else "south" for number in range(200)]
    return save_files(
        images.where(~IS_ONE, images.mT), LABELS, masks.where(~IS_ONE, masks.mT), sites
    )


def test_a_clean_verdict_says_what_the_model_reads_and_what_went_untested(shapes):
    result = audit(Reader(stripes_across), **shapes)
    assert relied_on(result) == {"subject"} and passes(
        result, background=0.1, border=0.1, brightness=0.1
    )
    assert str(result).startswith(
        "The model reads the subject, but is not cleared: the audit has no sure answer on marks."
    )


def test_groups_and_single_images_get_their_rows(shapes):
    never_one = Reader(lambda images: 0 * stripes_across(images) - 1)
    result = audit(
        Reader(stripes_across),
        **shapes,
        groups="Site",
        against=never_one,
        min_accuracy=0,
        out="audit",
    )
    assert [list(row.values()) for row in read_csv("audit/groups.csv")] == [
        ["north", "0", "60", "1.0000", "1.0000"],
        ["north", "1", "12", "1.0000", "0.0000"],
        ["south", "0", "0", "", ""],
        ["south", "1", "48", "1.0000", "0.0000"],
    ]
    for words in (
        "label of 90% of the training images, against 50%",
        "No test image shows “0” in “south”",
        "with 0% of 12",
    ):
        assert words in str(result)
    by_file = {Path(row["file"]).name: row for row in read_csv("audit/private-images.csv")}
    assert len(by_file) == 120 and [
        by_file["Okafor-11.png"][name] for name in ("label", "group", "predicted")
    ] == [
        "1",
        "north",
        "1",
    ]
    assert [file.name for file in Path("audit").iterdir() if "Okafor" in file.read_text()] == [
        "private-images.csv"
    ]


def test_masks_may_be_saved_in_other_ways(shapes):
    expected = audit(Reader(stripes_across), **shapes).reliance
    ways = [
        lambda mask: mask.convert("1"),
        lambda mask: mask.point(lambda value: value // 255),
        lambda mask: mask.convert("RGB"),
    ]
    for number, file in enumerate(sorted(Path("masks").iterdir())):
        ways[number % 3](Image.open(file)).save(file)
    assert audit(Reader(stripes_across), **shapes).reliance == expected


def test_masks_that_are_missing_or_inverted_are_refused(shapes):
    for file in Path("masks").iterdir():
        ImageOps.invert(Image.open(file)).save(file)
    with pytest.raises(cfreg.UsageError, match="make the subject white"):
        audit(Reader(stripes_across), **shapes)
    Path("masks/Okafor-7.png").unlink()
    with pytest.raises(cfreg.UsageError, match="no image named Okafor-7"):
        audit(Reader(stripes_across), **shapes)


def test_a_mark_in_the_middle_is_found_without_any_help():
    images, _ = discs(120)
    images[1::2, :, 18:23, 17:24] = torch.tensor([1.0, 0, 1]).view(3, 1, 1)
    reader = Reader(lambda x: ((x[:, 0].minimum(x[:, 2]) - x[:, 1]) > 0.3).sum((1, 2)) - 10.5)
    result = audit(reader, data=save(images, LABELS[:120]), regions={"images": 48}, out="audit")
    if rows(result)["marks"]["status"] == "no model of regions":
        pytest.skip("the pretrained network cannot be downloaded")
    assert relied_on(result) == {"marks", "subject"} and not passes(result, marks=0.5)
    assert (result.by_mark[0]["class"], result.by_mark[0]["flips"] > 0.9) == ("1", True)
    assert "Mark 1, found in “1”" in Path("audit/report.html").read_text()


def test_against_finds_what_changed_and_nothing_between_equals():
    settings = two_models() | {"explainer": "none", "quiet": True}
    changed, same = (rows(cfreg.audit(**settings, against=file)) for file in ("dark.pt", "warm.pt"))
    assert (changed["colour"]["change_verdict"], changed["brightness"]["change_verdict"]) == (
        "less",
        "more",
    )
    assert (
        changed["colour"]["flips"],
        changed["colour"]["against_flips"],
        changed["colour"]["change"],
    ) == (1, 0, -1)
    assert {(row["change"], row["change_verdict"]) for row in same.values() if row["tested"]} == {
        (0, "same")
    }


@pytest.mark.parametrize(
    ("first", "second", "verdict"),
    [(70, 25, "less"), (300, 350, "slightly more"), (2, 20, "same"), (500, 350, "less")],
)
def test_a_change_counts_if_it_is_sure_and_large(first, second, verdict):
    assert (
        change_between(*((torch.arange(500) < count).int() for count in (first, second)), 6).verdict
        == verdict
    )


@pytest.mark.parametrize("count", [0, 3, 83, 100])
@pytest.mark.parametrize("intervals", [1, 4])
def test_without_flips_of_the_control_the_interval_is_wilsons_above(count, intervals):
    share = net_share((torch.arange(100) < count).int(), intervals)
    expected = binomtest(count, 100).proportion_ci(1 - 0.05 / intervals, method="wilson")
    assert (
        share.high == pytest.approx(expected.high)
        and expected.low - 0.035 < share.low <= expected.low + 1e-9
    )


def test_asking_stops_once_an_answer_is_clear():
    images = scenes(1000)
    images[1::2] = CUES["warm"][0](images[1::2])
    found = rows(audit(Reader(CUES["warm"][1]), data=save(images, np.arange(1000) % 2, test=900)))
    assert found["colour"]["images"] == found["noise"]["images"] == 64
