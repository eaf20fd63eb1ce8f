"""Test images that are also training images."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from saved_data import IMAGES, LABELS, stored, write_folder
from support import cli, refused, toy_flags


def save_with_test_rows(rows):
    splits = {"train": slice(21), "test": rows}
    parts = {"images": IMAGES, "labels": LABELS}
    np.savez(
        "set.npz",
        **{f"{split}_{name}": parts[name][at] for split, at in splits.items() for name in parts},
    )
    return "set.npz"


def test_they_leave_the_test_split_and_every_run_says_how_many():
    data = save_with_test_rows(slice(17, 30))
    for _ in ("first", "cached"):
        entry, notes = stored(data)
        assert notes == ["note: left out 4 of 13 test images that are also training images"]
        assert (entry.arrays()["test_images"][:, 0] == IMAGES[21:]).all()
        assert (entry.arrays()["test_labels"] == LABELS[21:]).all()


def test_a_copy_under_another_name_format_or_class_is_one_too():
    write_folder("set/train", images=IMAGES[:21], labels=LABELS[:21])
    write_folder("set/test", images=IMAGES[21:], labels=LABELS[21:])
    shutil.copy("set/train/a/000.png", "set/test/b/copy.png")
    Image.open("set/train/c/002.png").save("set/test/c/again.bmp")
    kept = stored("set")[0].arrays()["test_images"]
    assert sorted(image.tobytes() for image in kept) == sorted(
        image.tobytes() for image in IMAGES[21:]
    )


def test_a_split_that_cfreg_makes_has_no_copy_on_both_sides():
    write_folder(
        "set",
        images=np.concatenate([IMAGES, IMAGES[:24]]),
        labels=np.concatenate([LABELS, LABELS[:24]]),
    )
    entry, notes = stored(Path("set"))
    train, test = (
        {image.tobytes() for image in entry.arrays()[f"{split}_images"]}
        for split in ("train", "test")
    )
    assert test and not train & test and "also training images" in notes[-1]


def test_a_test_split_of_nothing_else_stops_the_run():
    flags = toy_flags(data=save_with_test_rows(slice(9)))
    assert refused(
        cli("bench", "--explainers=nearest", *flags), "all 9 test images", "also training images"
    )
