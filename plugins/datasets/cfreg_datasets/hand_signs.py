"""The Sign Language Digits Dataset of Mavi (2020), under Apache-2.0.

README.md gives its full credit.
"""

import hashlib
import io
import re
import tempfile
import zipfile
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.request import urlopen

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

import cfreg
from cfreg_datasets.files import data_folder

COMMIT = "4b09433ef9d5c60602e8805bb54b8aa2428527f8"
ARCHIVE = f"https://github.com/ardamavi/Sign-Language-Digits-Dataset/archive/{COMMIT}.zip"
CHECKSUM = "30d0ee3c8599928f6f98281a33826ca56fa9382069785bea8716221a344b606f"
"""What `sha256sum */*.JPG | sha256sum` prints in `Dataset`. The archive has none, for its host may
pack it anew.
"""
SIDE = 100
FIRST_TEST_NUMBER = 5582
"""Neighbouring file numbers show one hand. From this one on, they are the last fifth of every
sign's.
"""


def _photographs(folder: Path) -> list[Path]:
    return sorted(folder.glob("*/IMG_*.JPG"))


def _is_complete(folder: Path) -> bool:
    lines = (
        f"{hashlib.sha256(file.read_bytes()).hexdigest()}  {file.parent.name}/{file.name}\n"
        for file in _photographs(folder)
    )
    return hashlib.sha256("".join(lines).encode()).hexdigest() == CHECKSUM


def _download(folder: Path) -> None:
    """The folder appears whole or not at all."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with urlopen(ARCHIVE, timeout=60) as response:
        archive = zipfile.ZipFile(io.BytesIO(response.read()))
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        draft = Path(scratch, folder.name)
        for member in archive.namelist():
            if found := re.fullmatch(r"[^/]+/Dataset/(\d)/(IMG_\d+\.JPG)", member):
                (draft / found[1]).mkdir(parents=True, exist_ok=True)
                (draft / found[1] / found[2]).write_bytes(archive.read(member))
        if not _is_complete(draft):
            raise ValueError("the archive holds other photographs than the published ones")
        draft.rename(folder)


def _pixels(file: Path) -> NDArray[Any]:
    """Three of the photographs are large, and lie on their side."""
    with Image.open(file) as image:
        upright = ImageOps.exif_transpose(image)
    return np.asarray(upright.resize((SIDE, SIDE), Image.Resampling.BILINEAR)).transpose(2, 0, 1)


class HandSigns(cfreg.Dataset):
    classes = tuple("0123456789")
    target = "3"
    sources = {"multiclass": ["0", "1", "2"]}

    def files(self) -> list[Path]:
        return [data_folder() / "hand-signs/Dataset"]

    def load(self) -> dict[str, NDArray[Any]]:
        (folder,) = self.files()
        if not folder.exists():
            try:
                _download(folder)
            except (OSError, HTTPException, ValueError, zipfile.BadZipFile) as error:
                raise cfreg.UsageError(
                    f"cannot download hand-signs; put the folder Dataset of {ARCHIVE} in "
                    f"{folder.parent}, or set CFREG_DATA to the folder that holds "
                    f"hand-signs/Dataset ({error})"
                ) from None
        if not _is_complete(folder):
            raise cfreg.UsageError(
                f"{folder} does not hold the published photographs of hand-signs; move it away, "
                "and they are downloaded"
            )
        files = _photographs(folder)
        images, labels = (
            np.stack(list(map(_pixels, files))),
            np.array([int(file.parent.name) for file in files]),
        )
        is_test = np.array(
            [int(file.stem.removeprefix("IMG_")) >= FIRST_TEST_NUMBER for file in files]
        )
        return {
            "train_images": images[~is_test],
            "train_labels": labels[~is_test],
            "test_images": images[is_test],
            "test_labels": labels[is_test],
        }
