"""The forms in which an explainer takes an image, and the picture that it gives back."""

import io
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch import nn

import cfreg

PHOTO = np.random.RandomState(0).randint(256, size=(16, 16, 3), dtype=np.uint8)
TENSOR = torch.tensor(PHOTO).permute(2, 0, 1) / 255


def load(explainer="identity", **settings):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(3 * 16 * 16, 2))
    return cfreg.load_explainer(
        explainer, classifier=network, size=16, device="cpu", workers=0, **settings
    )


def test_every_form_of_an_image_gives_the_same_pixels():
    Path("photos").mkdir()
    Image.fromarray(PHOTO).save("photos/a.png")
    explainer, channels_first = load(), PHOTO.transpose(2, 0, 1)
    singles = [
        "photos/a.png",
        Path("photos/a.png"),
        Image.open("photos/a.png"),
        PHOTO,
        PHOTO / 255,
        channels_first,
    ]
    singles += [
        TENSOR,
        TENSOR.half(),
        TENSOR.clone().requires_grad_(),
        torch.tensor(channels_first),
    ]
    assert all(np.array_equal(explainer(image).image, channels_first) for image in singles)
    for several, count in (
        (singles, 10),
        (TENSOR[None], 1),
        (np.stack([PHOTO] * 3), 3),
        ("photos", 1),
        ([], 0),
    ):
        assert [np.array_equal(one.image, channels_first) for one in explainer(several)] == [
            True
        ] * count


def test_a_larger_image_is_framed_as_its_file_is_and_one_of_the_right_size_is_left_alone():
    large = np.random.RandomState(1).randint(256, size=(40, 60, 3), dtype=np.uint8)
    Image.fromarray(large).save("large.png")
    explainer = load(crop="center", crop_share=0.8)
    expected = np.asarray(Image.fromarray(large).resize((30, 20), Image.Resampling.BILINEAR))[
        2:18, 7:23
    ]
    for found in explainer(["large.png", large, torch.tensor(large).permute(2, 0, 1) / 255]):
        assert np.array_equal(found.image.transpose(1, 2, 0), expected)
    assert np.array_equal(explainer(PHOTO).image.transpose(1, 2, 0), PHOTO)


def test_a_wrong_image_is_refused_with_the_cause():
    explainer = load()
    for image, cause in [
        ((TENSOR - 0.45) / 0.22, "If it is normalised"),
        (2 * TENSOR - 1, "If it is normalised"),
        (TENSOR * 255, "divide it by 255"),
        (PHOTO.astype(float), "divide it by 255"),
        (TENSOR.permute(1, 2, 0), r"\[H, W, C\].*permute"),
        (TENSOR[:1], "channels number 1, but the classifier takes 3"),
        (np.zeros((16, 16, 4), np.uint8), "channels number 4, but the classifier takes 3"),
        (TENSOR[None, None], r"a batch is \[N, C, H, W\]"),
        (TENSOR.flatten()[None], r"one image is \[C, H, W\]"),
        (PHOTO.astype(np.int64), "type is int64"),
        (TENSOR > 0.5, "type is bool"),
        (TENSOR * torch.nan, "NaN"),
        ((TENSOR, 1), "not int"),
        (None, "not NoneType"),
        ("absent.png", "absent.png"),
    ]:
        with pytest.raises(cfreg.UsageError, match=cause):
            explainer(image)


def test_a_stated_range_is_followed_and_never_turns_an_image_black():
    explainer = load(pixel_range=(0, 4080))
    assert np.array_equal(explainer(PHOTO.astype(np.uint16) * 16).image, PHOTO.transpose(2, 0, 1))
    with pytest.raises(cfreg.UsageError, match="white at 4080"):
        explainer(TENSOR)


@pytest.mark.parametrize(
    ("step", "shown"),
    [((40, -40, 40), (255, 1, 255)), ((-20, 0, 20), (1, 128, 255)), ((-9, -9, -9), (1, 1, 1))],
)
def test_the_picture_shows_a_change_in_the_colour_that_it_has(step, shown):
    def tint(images):
        images[:, :, :8] += torch.tensor(step).view(3, 1, 1) / 255
        return images

    picture = Image.open(io.BytesIO(load(tint)(np.full((16, 16, 3), 100, np.uint8))._repr_png_()))
    areas = {colour: count for count, colour in picture.getcolors(2**24)}
    half_a_panel = 288 * 288 // 2
    assert areas[shown] // half_a_panel == areas[128, 128, 128] // half_a_panel == 1


def test_a_photograph_that_is_stored_on_its_side_is_the_same_open_or_as_a_path():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(PHOTO).resize((40, 24)).save("turned.jpg", exif=exif)
    opened = Image.open("turned.jpg")
    from_path, from_image = load()(["turned.jpg", opened])
    assert np.array_equal(from_path.image, from_image.image) and opened.size == (40, 24)
