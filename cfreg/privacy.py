"""Finds counterfactuals that are copies of training images, which nothing that is written for
others may show.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from cfreg.files import digest

SIDE = 16
"""Images are compared at this size, at which a copy is still found after noise, compression or
slight retouching.
"""
NEARER = 3
NEIGHBOUR = 4
"""A copy is `NEARER` times nearer to one training image than to its input, and than to this
neighbour in line.
"""
READ_AT_ONCE = 256


def _thumbnails(images: NDArray[Any]) -> NDArray[np.float32]:
    """`[N, C, H, W]` as `[N, C * SIDE * SIDE]` means of blocks of pixels."""
    for axis in (2, 3):
        edges = np.linspace(0, images.shape[axis], SIDE + 1).astype(int)
        sizes = np.diff(edges).reshape(-1, *[1] * (3 - axis))
        images = np.add.reduceat(images, edges[:-1], axis, np.float32) / sizes.astype(np.float32)
    return images.reshape(len(images), -1)


class TrainingImages:
    def __init__(self, data: Path) -> None:
        """`data` is a data set's file in the cache."""
        with safe_open(data, "numpy") as file:
            images = file.get_slice("train_images")
            count = images.get_shape()[0]
            parts = (
                images[start : min(count, start + READ_AT_ONCE)]
                for start in range(0, count, READ_AT_ONCE)
            )
            self._known = np.concatenate([_thumbnails(part) / 255 for part in parts])
        self._squares = np.square(self._known).sum(1)

    def are_copied_in(
        self, counterfactuals: NDArray[Any], inputs: NDArray[Any]
    ) -> NDArray[np.bool_]:
        """Whether each counterfactual is a copy.

        Both are `[N, C, H, W]` in [0, 1], and a missing answer is NaN.
        """
        made, given, found = _thumbnails(counterfactuals), _thumbnails(inputs), []
        place = min(NEIGHBOUR, len(self._known)) - 1
        for start in range(0, len(made), 32):
            rows = slice(start, start + 32)
            nearest = np.argpartition(self._squares - 2 * made[rows] @ self._known.T, place)[
                :, : place + 1
            ]
            distances = np.linalg.norm(self._known[nearest] - made[rows, None], axis=2)
            least, to_input = distances.min(1), np.linalg.norm(made[rows] - given[rows], axis=1)
            is_exact = least < 1e-3  # even if the training split holds it many times
            found.append(
                (NEARER * least < to_input) & (is_exact | (NEARER * least < distances.max(1)))
            )
        return np.concatenate(found)


def nonce_for(content: bytes, key: str) -> str:
    """Two files never share a key stream, and freezing the same content again gives the same
    file.
    """
    return digest(key, hashlib.sha256(content).hexdigest())


def apply_key(content: bytes, key: str, nonce: str) -> bytes:
    """Seals plain content, and opens sealed content."""
    stream = hashlib.shake_256(f"{key}{nonce}".encode()).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _parts(arrays: Mapping[str, NDArray[Any]]) -> dict[str, object]:
    return {
        name: (array.shape, hashlib.sha256(array.tobytes()).hexdigest())
        for name, array in arrays.items()
    }


def content_digest(arrays: Mapping[str, NDArray[Any]]) -> str:
    """It does not depend on how a library lays a file out."""
    return digest(_parts(arrays))


def key_of(data: Mapping[str, NDArray[Any]]) -> str:
    """It cannot be worked out from the `content_digest`, which a suite publishes."""
    return digest("the key of a suite", _parts(data))


def key_of_copies(data: Path) -> str:
    """The key of answers that are training images. `data` is the data set's file in the cache."""
    with safe_open(data, "numpy") as file:
        return key_of({"train_images": file.get_tensor("train_images")})
