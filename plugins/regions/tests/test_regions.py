"""The prior, on discs with known masks, and its arithmetic on features that are written by hand."""

import pytest
import torch
from audited import discs, save
from torch.nn.functional import normalize

import cfreg
from cfreg.nn import inpainted
from cfreg_regions.marks import learn_marks, plain_edges


def test_it_finds_the_discs():
    images, masks = discs(60)
    task = cfreg.load_task(
        data=save(images, [0, 1] * 30, test=12), preset="smoke", workers=0, quiet=True
    )
    try:
        subjects, marks = task.prior("regions").find(task.test[:])
    except cfreg.Skip as skip:
        pytest.skip(str(skip))
    assert (subjects & masks[:12]).sum() / (subjects | masks[:12]).sum() > 0.85 and marks.shape == (
        12,
        0,
        40,
        40,
    )


def test_a_model_that_cannot_be_had_skips_the_prior(tmp_path):
    task = cfreg.load_task(
        data=save(discs(20)[0], [0, 1] * 10, test=4),
        preset="smoke",
        workers=0,
        regions={"model": str(tmp_path / "absent")},
    )
    with pytest.raises(cfreg.Skip, match="could not be downloaded or read"):
        task.prior("regions")


def test_only_what_is_small_and_belongs_to_one_class_is_a_mark():
    features, labels = torch.zeros(40, 64, 8), torch.arange(40) % 2
    features[0::2, :, 0] = features[1::2, :, 1] = 1  # each class has a backdrop of its own
    features[:, 5] = torch.eye(8)[2]  # both have a logo
    features[1:20:2, 30:33] = torch.eye(8)[3]  # and half of class 1 a ruler
    features = normalize(features + 0.05 * torch.randn(features.shape), dim=2)
    (kind,) = learn_marks(features, labels, *torch.zeros(2, 40, 64, dtype=torch.bool))
    assert kind.label == 1 and kind.found.sum() == kind.found[1:20:2, 30:33].sum() == 30


def test_the_outline_of_the_subject_is_plain_unless_a_foreign_thing_lies_on_it():
    subjects = (torch.arange(32) < 16).expand(1, 32, 32)
    images = 0.2 + 0.3 * subjects[:, None]
    images[..., :4, 16:20] = 1
    expected = torch.zeros(8, 8, dtype=torch.bool)
    expected[:, 3] = expected[1:, 4] = True
    assert torch.equal(plain_edges(images, subjects, (8, 8)).view(8, 8), expected)


def test_a_hole_is_filled_from_its_own_side_of_the_subject():
    subject = (torch.arange(32) < 16).expand(1, 1, 32, 32)
    images, holes = 0.2 + 0.6 * subject, torch.zeros(1, 1, 32, 32)
    holes[..., 10:20, 10:20] = 1
    torch.testing.assert_close(inpainted(images + holes, holes, subject), images, atol=0.02, rtol=0)
