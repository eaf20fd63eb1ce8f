"""Data as people really save it."""

import resource
import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy
from PIL import ExifTags, Image
from torchvision.datasets import ImageFolder

from cfreg.data import open_data
from cfreg.data.dataset import DataSettings
from cfreg.errors import UsageError
from saved_data import IMAGES, LABELS, load, load_npz, notes, same, write_folder
from support import bench, cli, finish, refused, start, toy_arrays, toy_flags


@pytest.mark.parametrize(
    "images",
    [
        IMAGES[..., None],
        IMAGES[:, None],
        IMAGES / 255,
        (IMAGES / 255).astype(np.float16),
        IMAGES.astype(np.int64),
        IMAGES.astype(np.uint16) * 257,
        np.asfortranarray(IMAGES),
        np.stack([IMAGES, np.full_like(IMAGES, 255)], -1),
    ],
)
@pytest.mark.parametrize(
    "labels",
    [LABELS[:, None], LABELS.astype(float), np.array(list("abc"))[LABELS], np.eye(3)[LABELS]],
)
def test_arrays_in_any_usual_form_give_the_same_set(images, labels):
    assert same(load_npz(images=images, labels=labels), load_npz(images=IMAGES, labels=LABELS))


def test_the_split_is_stratified_and_disjoint():
    data = load_npz(images=IMAGES, labels=LABELS)
    assert np.bincount(data["test_labels"]).tolist() == [2, 2, 2]
    assert (
        len({image.tobytes() for split in ("train", "test") for image in data[f"{split}_images"]})
        == 30
    )


def test_medmnist_layout():
    colour = np.stack([IMAGES, IMAGES // 2, IMAGES // 3], -1)[:, :20]
    parts = {"train": slice(18), "val": slice(18, 21), "test": slice(21, 30)}
    data = load_npz(
        **{f"{s}_images": colour[p] for s, p in parts.items()},
        **{f"{s}_labels": LABELS[p, None] for s, p in parts.items()},
    )
    assert (
        data["train_images"].shape == (18, 3, 20, 28)
        and (data["test_images"][:, 1] == colour[21:, ..., 1]).all()
    )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": np.zeros((30, 3, 3, 3), np.uint8)}, "--layout"),
        ({"images": IMAGES.astype(float)}, "0 to 25.*--pixel-range"),
        ({"images": IMAGES / 128 - 1}, "--pixel-range"),
        ({"images": IMAGES.astype(np.uint16) * 16}, "--pixel-range"),
        ({"images": np.full(IMAGES.shape, np.nan)}, "finite"),
        ({"images": IMAGES.reshape(30, -1)}, r"\[30, 784\]"),
        ({"images": IMAGES[:, :8, :8]}, "--size"),
        ({"labels": LABELS[:-1]}, r"\[29\]"),
        ({"labels": LABELS + 0.5}, "whole numbers"),
        ({"labels": LABELS.astype(object)}, "pickle"),
    ],
)
def test_unclear_arrays_name_what_settles_them(arrays, message):
    with pytest.raises(UsageError, match=message):
        load_npz(**{"images": IMAGES, "labels": LABELS, **arrays})


def test_the_named_options_settle_them():
    assert same(
        load_npz({"pixel_range": "-1,1"}, images=IMAGES / 127.5 - 1, labels=LABELS),
        load_npz(images=IMAGES, labels=LABELS),
    )
    tiny = load_npz(
        {"layout": "nhwc", "size": "16x20"}, images=np.zeros((30, 3, 3, 3), np.uint8), labels=LABELS
    )
    assert tiny["test_images"].shape == (6, 3, 16, 20)


def test_a_file_that_is_no_npz_is_named():
    Path("set.npz").write_text("<html>Sign in</html>")
    with pytest.raises(UsageError, match=r"set\.npz is not a whole \.npz"):
        load("set.npz")


def test_class_folders_follow_torchvisions_order_which_is_printed_and_can_be_overridden():
    images, labels = toy_arrays()
    root = write_folder("digits", names=("1", "2", "10"), images=images, labels=labels)
    assert (
        list(open_data(DataSettings(data=root)).classes)
        == ImageFolder(root).classes
        == ["1", "10", "2"]
    )
    flags = [
        "--explainers=nearest",
        *toy_flags(data=root, source="1,2", target="10", perturbations="none"),
    ]
    result = cli("bench", *flags)
    assert "classes: 0=1, 1=10, 2\n" in result.stderr and result.stdout.startswith(
        "multiclass: 1, 2 → 10"
    )
    assert "classes: 0=1, 1=2, 2=10" in cli("bench", *flags, "--classes=1,2,10").stderr
    assert refused(cli("bench", *flags, "--classes=1,2"), "lacks '10'")


def rotated(image, stem):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save(f"{stem}.png", exif=exif)


VARIANTS = {
    "larger": (
        lambda image, stem: image.resize((84, 60), Image.Resampling.BICUBIC).save(f"{stem}.png"),
        40,
    ),
    "rgb": (lambda image, stem: image.convert("RGB").save(f"{stem}.png"), 0),
    "opaque alpha": (lambda image, stem: image.convert("RGBA").save(f"{stem}.png"), 0),
    "palette": (lambda image, stem: image.convert("P").save(f"{stem}.png"), 0),
    "upper case": (lambda image, stem: image.save(f"{stem}.JPG", quality=100), 3),
    "cmyk": (lambda image, stem: image.convert("CMYK").save(f"{stem}.tif"), 0),
    "misnamed": (lambda image, stem: image.save(f"{stem}.jpg", "PNG"), 0),
    "exif": (rotated, 0),
    "16 bits": (
        lambda image, stem: Image.fromarray(np.asarray(image).astype(np.uint16) * 257).save(
            f"{stem}.png"
        ),
        0,
    ),
    "float": (
        lambda image, stem: Image.fromarray(np.asarray(image, np.float32) / 255).save(
            f"{stem}.tiff"
        ),
        0,
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_image_files_in_any_usual_form_give_the_same_set(variant):
    save, tolerance = VARIANTS[variant]
    oblong = IMAGES[:, 4:24]
    assert same(
        load(write_folder("saved", save, images=oblong)),
        load(write_folder("clean", images=oblong)),
        tolerance,
    )


def test_grey_files_beside_colour_ones_are_read_as_colour():
    colour = np.stack([IMAGES, IMAGES, np.where(np.arange(30)[:, None, None] % 4, 0, IMAGES)], -1)
    mixed = write_folder(
        "mixed", lambda image, stem: image.convert("L").save(f"{stem}.png"), images=colour
    )
    assert same(load(mixed), load(write_folder("clean", images=colour)))


def test_clutter_changes_nothing():
    root = write_folder("outer/scans")
    for name in (
        "Thumbs.db",
        "a/Thumbs.db",
        "a/._000.png",
        ".DS_Store",
        "__MACOSX/a/._000.png",
        "b/desktop.ini",
        ".ipynb_checkpoints/x.png",
        "c/notes.txt",
        "README.md",
    ):
        (Path(root) / name).parent.mkdir(parents=True, exist_ok=True)
        (Path(root) / name).write_bytes(b"\0clutter")
    assert same(load(root), load(write_folder("clean"))) and same(load("outer"), load("clean"))
    assert "notes.txt" in open_data(DataSettings(data=root)).notes[0]


@pytest.mark.parametrize("test", ["test", "Val"])
def test_given_splits_are_kept(test):
    write_folder("set/train", images=IMAGES[:21], labels=LABELS[:21])
    write_folder(f"set/{test}", images=IMAGES[21:], labels=LABELS[21:])
    assert {image.tobytes() for image in load("set")["test_images"]} == {
        image.tobytes() for image in IMAGES[21:]
    }


def test_a_class_may_be_called_train():
    assert open_data(
        DataSettings(data=write_folder("set", names=("bus", "test", "train")))
    ).classes == (
        "bus",
        "test",
        "train",
    )


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"<html>404", "not an image"),
        (lambda data: b"", "not an image"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(spoil, cause):
    file = Path(write_folder("set")) / "b/004.png"
    file.write_bytes(spoil(file.read_bytes()))
    assert refused(
        cli("bench", "--explainers=nearest", *toy_flags(data="set", source="a", target="c")),
        str(file),
        cause,
    )


def test_real_transparency_and_twelve_bits_are_asked_about():
    def on_nothing(image, stem):
        Image.merge("LA", [Image.new("L", image.size, 255), image]).save(f"{stem}.png")

    def twelve_bits(image, stem):
        Image.fromarray(np.asarray(image).astype(np.uint16) * 16).save(f"{stem}.png")

    clean = load(write_folder("clean"))
    for save, option, value in (
        (on_nothing, "background", "black"),
        (twelve_bits, "pixel_range", "0,4080"),
    ):
        with pytest.raises(UsageError, match=f"000.png.*--{option.replace('_', '-')}"):
            load(write_folder(option, save))
        assert same(load(option, **{option: value}), clean)


def test_an_edited_image_is_read_again():
    images, labels = toy_arrays()
    settings = {
        "data": write_folder("set", images=images, labels=labels),
        "source": "A,b",
        "target": "2",
    }
    before = bench("nearest", **settings).results
    write_folder("set", images=images // 2, labels=labels)
    assert bench("nearest", **settings).results != before


def test_a_set_past_the_limit_is_refused_under_a_memory_cap():
    # Headers alone: reading any further would fail.
    with zipfile.ZipFile("huge.npz", "w") as archive:
        for name, shape in (("images", (200_000, 256, 256, 3)), ("labels", (200_000,))):
            with archive.open(f"{name}.npy", "w") as file:
                npy.write_array_header_1_0(
                    file, {"descr": "|u1", "fortran_order": False, "shape": shape}
                )
    cap = lambda: resource.setrlimit(resource.RLIMIT_AS, (2**32, 2**32))  # noqa: E731
    assert refused(
        finish(start("bench", "--data=huge.npz", "--target=1", preexec_fn=cap)), "GiB", "a folder"
    )


def test_large_images_need_a_size():
    root = write_folder("set", images=np.zeros((30, 300, 600), np.uint8))
    with pytest.raises(UsageError, match=r"300×600.*--size"):
        open_data(DataSettings(data=root))
    assert load(root, size=32)["test_images"].shape == (6, 1, 32, 32)


def test_arrays_without_splits_get_the_note_that_files_get():
    np.savez("whole.npz", images=IMAGES, labels=LABELS)
    np.savez(
        "split.npz",
        train_images=IMAGES,
        train_labels=LABELS,
        test_images=IMAGES,
        test_labels=LABELS,
    )
    assert "a fifth of each class is held out" in notes("whole.npz") == notes(write_folder("set"))
    assert not notes("split.npz")
