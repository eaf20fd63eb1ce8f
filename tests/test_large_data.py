"""A data set goes into the cache without ever being whole in memory."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save

from saved_data import IMAGES, LABELS, load_npz, stored

SIDE = 128


def noise(count):
    return np.random.RandomState(0).randint(256, size=(count, SIDE, SIDE, 3), dtype=np.uint8)


def as_folder(count):
    for number, pixels in enumerate(noise(count)):
        file = Path(f"set-{count}/{number % 3}/{number}.bmp")
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
    return f"set-{count}"


def as_npz(count):
    np.savez(f"set-{count}.npz", images=noise(count), labels=np.arange(count) % 3)
    return f"set-{count}.npz"


@pytest.mark.parametrize("saved", [as_folder, as_npz])
def test_storing_takes_far_less_memory_than_the_pixels(saved, monkeypatch):
    monkeypatch.setattr("cfreg.data.npz.PART_BYTES", 2**18)
    stored(saved(15))  # so that imports do not count
    data = saved(300)
    tracemalloc.start()
    try:
        entry, _ = stored(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert entry.path.stat().st_size > 300 * 3 * SIDE**2 > 4 * peak


def test_the_file_is_the_one_that_safetensors_writes():
    """Its digest decides which runs merge, also with those of earlier releases."""
    arrays = {"train_images": IMAGES[:21, None], "train_labels": LABELS[:21]}
    arrays |= {"test_images": IMAGES[21:, None], "test_labels": LABELS[21:]}
    np.savez("set.npz", **arrays)
    assert stored("set.npz")[0].path.read_bytes() == save(arrays)


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_array_is_read_in_parts_in_either_order(order, monkeypatch):
    monkeypatch.setattr("cfreg.data.npz.PART_BYTES", 4 * 28 * 28 * 8)
    images = np.asarray(IMAGES / 255, order=order)
    arrays = load_npz(
        train_images=images, train_labels=LABELS, test_images=images[:7], test_labels=LABELS[:7]
    )
    assert (arrays["train_images"][:, 0] == IMAGES).all() and (
        arrays["test_images"][:, 0] == IMAGES[:7]
    ).all()
