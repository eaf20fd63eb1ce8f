"""Cases with a known answer: smooth random images, a planted difference, and a classifier that is a
formula.
"""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate, pad

import cfreg
from cfreg.testing import check_plugin
from cfreg_pinpoint.calming import calmed, grain
from cfreg_pinpoint.edits import Shade, Spectrum, Tone
from cfreg_pinpoint.erasing import Erase, filled
from cfreg_pinpoint.imitating import Imitate
from cfreg_pinpoint.restoring import Restore
from cfreg_pinpoint.texturing import Texture, are_textures


def scenes(count, seed, coarseness=6):
    cells = torch.rand(
        count, 1, coarseness, coarseness, generator=torch.Generator().manual_seed(seed)
    )
    return interpolate(0.2 + 0.4 * cells, 24, mode="bilinear").repeat(1, 3, 1, 1)


def green(images):
    return images + torch.tensor([0, 0.1, 0]).view(3, 1, 1)


def dotted(images):
    images = images.clone()
    for number, image in enumerate(images):
        top, left = 2 + number * 7 % 17, 2 + number * 5 % 17
        image[:, top : top + 3, left : left + 3] = 1
    return images


def barred(images):
    return images.index_fill(2, torch.tensor([22, 23]), 0.9)


def rippled(images):
    phases = torch.arange(len(images)).view(-1, 1, 1, 1)
    return images + 0.05 * torch.sin(torch.arange(24) * 2 * torch.pi / 3 + phases)


def softened(images):
    return avg_pool2d(pad(images, [1] * 4, "replicate"), 3, 1)


def no_dot(images):
    return 10 * (0.85 - images[:, 0].amax((1, 2)))


def no_green(images):
    return 100 * (0.05 - (images[:, 1] - images[:, 0]).mean((1, 2)))


def is_sharp(images):
    return 200 * (images.diff(dim=3).abs().mean((1, 2, 3)) - 0.04)


def share_of_truth(change, true):
    return torch.cosine_similarity(change.flatten(1), true.flatten(1)).relu().square().mean().item()


@pytest.mark.parametrize(
    ("edit", "cue", "coarseness", "least"),
    [
        (Tone(), green, 6, 0.9),
        (Shade(), barred, 6, 0.85),
        (Spectrum(), rippled, 6, 0.85),
        (Erase(80, no_dot), dotted, 6, 0.85),
        (Restore(150, is_sharp), softened, 14, 0.5),
    ],
    ids=["tone", "shade", "spectrum", "erase", "restore"],
)
def test_each_edit_undoes_its_kind_of_difference_from_unpaired_images(edit, cue, coarseness, least):
    torch.manual_seed(0)
    states = edit.measure(cue(scenes(64, 0, coarseness)), scenes(24, 1, coarseness))
    clean = scenes(8, 2, coarseness)
    with torch.no_grad():
        assert (
            max(
                share_of_truth(edit.change(state, cue(clean)), clean - cue(clean))
                for state in states
            )
            > least
        )


@pytest.mark.parametrize("edit", [Tone(), Shade(), Spectrum()], ids=["tone", "shade", "spectrum"])
def test_groups_that_differ_by_chance_give_almost_no_change(edit):
    images = scenes(8, 2)
    assert edit.change(edit.measure(scenes(64, 0), scenes(24, 1))[-1], images).abs().mean() < 0.003


def test_a_texture_gets_the_grain_of_the_other_group_and_keeps_its_layout():
    def ripple(images):
        """How much rougher they are along a row than along a column."""
        return (images.diff(2, dim=3).abs().mean() - images.diff(2, dim=2).abs().mean()).item()

    images, examples = scenes(8, 2), rippled(scenes(64, 1))
    (state,) = Texture().measure(scenes(64, 0), examples)
    found = images + Texture().change(state, images)
    layouts = [avg_pool2d(group - group.mean(), 3).flatten() for group in (images, found)]
    assert abs(ripple(images)) < 0.1 * ripple(examples) and ripple(found) > 0.5 * ripple(examples)
    assert torch.cosine_similarity(*layouts, dim=0) > 0.8


def test_an_imitation_keeps_what_its_teachers_answers_share_and_drops_their_noise():
    def teacher(images):
        return images[:, :1].expand_as(images) + 0.05 * torch.randn_like(images)

    torch.manual_seed(0)
    edit, clean = Imitate(100, teacher), scenes(8, 2)
    (state,) = edit.measure(green(scenes(64, 0)), scenes(64, 1))
    with torch.no_grad():
        found = edit.change(state, green(clean))
    true = clean - green(clean)
    assert (
        share_of_truth(teacher(green(clean)) - green(clean), true) < 0.65
        and share_of_truth(found, true) > 0.95
    )


def test_an_imitation_that_is_less_lifelike_than_its_teacher_is_dropped():
    torch.manual_seed(0)
    # Nothing in an image tells where its dot goes.
    edit = Imitate(30, lambda images: dotted(images))
    assert edit.measure(scenes(64, 0), dotted(scenes(64, 1))) == []


def test_images_that_share_a_layout_are_no_textures():
    assert are_textures(scenes(64, 0)) and not are_textures(barred(scenes(64, 0)))


def test_a_gap_is_filled_from_its_surroundings():
    images, known = torch.full((1, 1, 9, 13), 0.3), torch.ones(1, 1, 9, 13)
    images[..., 2:7, 3:9], known[..., 2:7, 3:9] = 1, 0
    assert torch.allclose(filled(images, known), torch.tensor(0.3), atol=1e-4)


def test_only_an_input_with_added_noise_is_denoised():
    class Halves:
        def denoise(self, noisy, deviation):
            return noisy / 2

    clean = scenes(2, 0)
    images = torch.stack(
        [clean[0], clean[1] + 0.05 * torch.randn(3, 24, 24, generator=torch.manual_seed(0))]
    )
    assert grain(images)[1].item() == pytest.approx(0.05, rel=0.15)
    found = calmed(images, grain(clean).max(), Halves())
    assert torch.equal(found[0], images[0]) and torch.equal(found[1], images[1] / 2)


class Reads(nn.Module):
    def __init__(self, margin):
        super().__init__()
        self.margin, self.scale = margin, nn.Parameter(torch.ones(()))

    def forward(self, images):
        return self.scale * self.margin(images)[:, None]


@pytest.mark.parametrize(
    ("margin", "used", "unused"), [(no_dot, dotted, green), (no_green, green, dotted)]
)
def test_of_two_signs_of_a_class_it_changes_the_one_that_the_classifier_reads(margin, used, unused):
    images, labels = scenes(400, 0), torch.arange(400) % 2
    for cue, rare in ((green, torch.arange(400) % 20 < 2), (dotted, torch.arange(400) % 22 > 19)):
        images = cue(images).where(((labels == 0) != rare).view(-1, 1, 1, 1), images)
    np.savez(
        "data.npz", images=(images.clamp(0, 1) * 255).round().byte().numpy(), labels=labels.numpy()
    )
    brief = {"pinpoint": {"steps": 80, "fallback": "identity"}, "diffusion-prior": {"steps": 1}}
    explainer = cfreg.load_explainer(
        "pinpoint",
        classifier=Reads(margin),
        data="data.npz",
        normalize="none",
        source=0,
        target=1,
        workers=0,
        **brief,
    )
    plain = scenes(6, 5)
    factuals = dotted(green(plain))
    found = (
        torch.stack([torch.tensor(result.counterfactual) for result in explainer(factuals)]) / 255
    )
    assert (margin(found) > 0).all() and share_of_truth(
        found - factuals, unused(plain) - factuals
    ) > 0.8


def test_the_contract():
    check_plugin("pinpoint")
