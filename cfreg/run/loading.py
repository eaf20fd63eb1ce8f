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

from cfreg.data.dataset import DataSet, DataSettings, Labels
from cfreg.engine.engine import Engine
from cfreg.engine.store import Entry, Store
from cfreg.errors import UsageError
from cfreg.files import digest
from cfreg.log import DATA
from cfreg.plugin.code import core_digest
from cfreg.run.request import Request
from cfreg.run.trials import describe_classes
from cfreg.steps.actions import DataFacts


class ThinnedFacts(DataFacts):
    """Stored only if images were left out: a new field in every entry would change the digest by
    which runs merge.
    """

    repeats: int = 0
    """Test images that were left out, since they are training images too."""


def _save(
    labels: Mapping[str, Labels],
    pixels: Mapping[str, IO[bytes]],
    shape: tuple[int, ...],
    path: Path,
) -> None:
    """The very bytes that safetensors would write, which needs all arrays at once.

    Runs merge by their digest.
    """
    splits, header, start = sorted(labels), {}, 0
    for part, dtype, row_shape, item_bytes in (
        ("labels", "I64", (), 8),
        ("images", "U8", shape, 1),
    ):
        for split in splits:
            sides = [len(labels[split]), *row_shape]
            end = start + item_bytes * math.prod(sides)
            header[f"{split}_{part}"], start = (
                {"dtype": dtype, "shape": sides, "data_offsets": [start, end]},
                end,
            )
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(labels[split].astype("<i8").tobytes() for split in splits)
        for split in splits:
            pixels[split].seek(0)
            shutil.copyfileobj(pixels[split], file)


def store_data(
    data: DataSet, store: Store, key: Callable[[], str], keep_repeats: bool = False
) -> Entry:
    """A test image with the pixels of a training image is left out, since it would flatter
    everyone.

    `key` is asked last, since a download changes the fingerprint.
    """
    splits, trained_on, is_kept = data.read(), set(), []
    with (
        store.writing(),
        TemporaryFile(dir=store.scratch) as train,
        TemporaryFile(dir=store.scratch) as test,
    ):
        for image in splits["train"].images:
            train.write(content := image.tobytes())
            if not keep_repeats:
                trained_on.add(hashlib.sha256(content).digest())
        shape = image.shape
        for image in splits["test"].images:
            is_kept.append(hashlib.sha256(content := image.tobytes()).digest() not in trained_on)
            if is_kept[-1]:
                test.write(content)
        labels = {
            "train": splits["train"].labels,
            "test": splits["test"].labels[np.array(is_kept, bool)],
        }
        counts = {
            split: np.bincount(found, minlength=len(data.classes)).tolist()
            for split, found in labels.items()
        }
        facts = DataFacts(shape=shape, train=counts["train"], test=counts["test"])
        if repeats := is_kept.count(False):
            facts = ThinnedFacts(**facts.model_dump(), repeats=repeats)
        entry = store.put(
            DATA.kind, key(), partial(_save, labels, {"train": train, "test": test}, shape), facts
        )
    if repeats and data.files:
        store.put_arrays(DATA.kind, _key_of_kept(data, entry), {"kept": np.array(is_kept)})
    return entry


def _key_of_kept(data: DataSet, entry: Entry) -> str:
    return digest(entry.checksum, list(map(str, data.files["test"])))


def test_files(data: DataSet, entry: Entry, store: Store) -> list[Path]:
    """Those of the test images in `entry`, which lacks the repeated ones.

    Empty if they are not known.
    """
    if not (data.files and entry.facts(ThinnedFacts).repeats):
        return list(data.files.get("test", ()))
    known = store.get(DATA.kind, _key_of_kept(data, entry))
    return list(compress(data.files["test"], known.arrays()["kept"])) if known else []


MAX_FACTUAL_VALUES = 2**27


def _stored(data: DataSet, store: Store) -> Entry:
    # A public set stays as it was published, so that figures on it compare with everyone's.
    keep_repeats = data.public or data.settings.as_frozen
    reading = data.settings.model_dump(
        include=DataSettings.model_fields.keys() - {"data", "classes"}
    )
    label, code = data.outputs and data.outputs.label, core_digest("data", "run/loading.py")

    def key() -> str:
        return digest(data.fingerprint(), data.classes, label, reading, keep_repeats, code)

    return store.get(DATA.kind, key()) or store_data(data, store, key, keep_repeats)


def load_data(request: Request, engine: Engine) -> DataFacts:
    settings, display = request.config.run, engine.resources.display
    # A suite's publisher has settled its data.
    for note in () if request.frozen else request.data.notes:
        public = note if settings.include_private else note.partition(": ")[0]
        display.say(f"note: {public}", private=note.removeprefix(public))
    entry = _stored(request.data, engine.resources.store)
    engine.history.give(DATA, entry)
    facts, repeats = entry.facts(DataFacts), entry.facts(ThinnedFacts).repeats
    if repeats and not any(facts.test):
        raise UsageError(
            f"all {repeats:,} test images of {settings.data} are also training images; "
            "give it test images that the classifier has not seen"
        )
    if repeats:
        total = repeats + sum(facts.test)
        display.say(
            f"note: left out {repeats:,} of {total:,} test images that are also training images"
        )
    display.say(
        f"data: {sum(facts.train):,} training and {sum(facts.test):,} test images of "
        f"{'×'.join(map(str, facts.shape))}; classes: {describe_classes(request.data)}"
    )
    if settings.factuals > (most := MAX_FACTUAL_VALUES // math.prod(facts.shape)):
        raise UsageError(
            f"at this image size a run takes at most {most:,} factuals; lower --factuals or --size"
        )
    channels = facts.shape[0]
    if any(len(part) not in (1, channels) for part in settings.normalize or ()):
        if channels == 1:
            raise UsageError(
                "--normalize is for colour images, and these are grey; add --channels 3 if the "
                "network wants that"
            )
        raise UsageError(
            f"--normalize must give one mean and deviation, or one for each of the {channels} "
            "channels"
        )
    if not any(facts.test):
        raise UsageError(f"{settings.data} has too few images to hold any out for testing")
    return facts
