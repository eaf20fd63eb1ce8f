"""Writes a data set into the cache an image at a time, so that none is ever whole in memory."""

import hashlib
import json
import math
import shutil
from collections.abc import Callable, Mapping
from functools import partial
from itertools import compress
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from cfreg.data.dataset import DataSet, Labels
from cfreg.engine.store import Entry, Store
from cfreg.hashing import digest
from cfreg.steps.facts import DataFacts
from cfreg.steps.ids import DATA


class ThinnedFacts(DataFacts):
    """Stored only if images were left out: a new field in every entry would change the digest by which runs merge."""

    repeats: int = 0
    """Test images that were left out, since they are training images too."""


def _save(labels: Mapping[str, Labels], pixels: Mapping[str, IO[bytes]], shape: tuple[int, ...], path: Path) -> None:
    """The very bytes that safetensors would write, which needs all arrays at once. Runs merge by their digest."""
    splits, header, start = sorted(labels), {}, 0
    for part, dtype, row_shape, item_bytes in (("labels", "I64", (), 8), ("images", "U8", shape, 1)):
        for split in splits:
            sides = [len(labels[split]), *row_shape]
            end = start + item_bytes * math.prod(sides)
            header[f"{split}_{part}"], start = {"dtype": dtype, "shape": sides, "data_offsets": [start, end]}, end
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(labels[split].astype("<i8").tobytes() for split in splits)
        for split in splits:
            pixels[split].seek(0)
            shutil.copyfileobj(pixels[split], file)


def store_data(data: DataSet, store: Store, key: Callable[[], str], keep_repeats: bool = False) -> Entry:
    """A test image with the pixels of a training image is left out, since it would flatter everyone.

    `key` is asked last, since a download changes the fingerprint.
    """
    splits, trained_on, is_kept = data.read(), set(), []
    with store.writing(), TemporaryFile(dir=store.scratch) as train, TemporaryFile(dir=store.scratch) as test:
        for image in splits["train"].images:
            train.write(content := image.tobytes())
            if not keep_repeats:
                trained_on.add(hashlib.sha256(content).digest())
        shape = image.shape
        for image in splits["test"].images:
            is_kept.append(hashlib.sha256(content := image.tobytes()).digest() not in trained_on)
            if is_kept[-1]:
                test.write(content)
        labels = {"train": splits["train"].labels, "test": splits["test"].labels[np.array(is_kept, bool)]}
        counts = {split: np.bincount(found, minlength=len(data.classes)).tolist() for split, found in labels.items()}
        facts = DataFacts(shape=shape, train=counts["train"], test=counts["test"])
        if repeats := is_kept.count(False):
            facts = ThinnedFacts(**facts.model_dump(), repeats=repeats)
        entry = store.put(DATA.kind, key(), partial(_save, labels, {"train": train, "test": test}, shape), facts)
    if repeats and data.files:
        store.put_arrays(DATA.kind, _key_of_kept(data, entry), {"kept": np.array(is_kept)})
    return entry


def _key_of_kept(data: DataSet, entry: Entry) -> str:
    return digest(entry.checksum, list(map(str, data.files["test"])))


def test_files(data: DataSet, entry: Entry, store: Store) -> list[Path]:
    """Those of the test images in `entry`, which lacks the repeated ones. Empty if they are not known."""
    if not (data.files and entry.facts(ThinnedFacts).repeats):
        return list(data.files.get("test", ()))
    known = store.get(DATA.kind, _key_of_kept(data, entry))
    return list(compress(data.files["test"], known.arrays()["kept"])) if known else []
