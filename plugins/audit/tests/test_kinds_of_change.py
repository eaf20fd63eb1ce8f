"""Changes are sorted by their pixels, whichever method made them."""

import pytest
import torch
from audited import CUES, NO_REGIONS, Reader, scenes, with_cues

import cfreg
from cfreg_audit.kinds import kind_of, place_of


def spotted(images):
    changed = images.clone()
    changed[..., 18:22, 15:19] = 0
    return changed


CHANGES = [
    *(
        (CUES[cue][0], kind)
        for cue, kind in [("warm", "colour"), ("dark", "brightness"), ("flat", "contrast")]
    ),
    *(
        (CUES[cue][0], kind)
        for cue, kind in [("soft", "sharpness"), ("grainy", "speckle"), ("framed", "border")]
    ),
    (CUES["tagged"][0], "border"),
    (spotted, "details"),
]


@pytest.mark.parametrize(("change", "kind"), CHANGES)
def test_a_known_change_gets_its_kind_both_ways(change, kind):
    images = scenes(4)
    for image, changed in zip(images, change(images), strict=True):
        assert kind_of(image, changed) == kind == kind_of(changed, image)


def test_a_place_is_named():
    heat = torch.zeros(30, 30)
    heat[:4, -4:] = 1
    assert (place_of(heat), place_of(torch.ones(30, 30))) == (
        "at the top right",
        "all over the image",
    )


def test_an_explainer_is_shown_test_images_and_its_valid_changes_are_grouped():
    def warmer(images):
        return CUES["warm"][0](images).clamp(0, 1)

    settings = {"classifier": Reader(CUES["warm"][1]), "target": "1", "workers": 0, "quiet": True}
    changes = cfreg.audit(
        data=with_cues("warm"), explainer=warmer, **NO_REGIONS, **settings
    ).changes
    assert [(kind.name, kind.count, kind.place) for kind in changes.kinds] == [
        ("colour", 24, "all over the image")
    ]
