"""Encrypts files that give private images away, under a key that only a copy of the data yields.

They could be left out and made again from the data, but that would round differently on each processor.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from cfreg.hashing import digest


def nonce_for(content: bytes, key: str) -> str:
    """Two files never share a key stream, and freezing the same content again gives the same file."""
    return digest(key, hashlib.sha256(content).hexdigest())


def apply_key(content: bytes, key: str, nonce: str) -> bytes:
    """Seals plain content, and opens sealed content."""
    stream = hashlib.shake_256(f"{key}{nonce}".encode()).digest(len(content))
    return (np.frombuffer(content, np.uint8) ^ np.frombuffer(stream, np.uint8)).tobytes()


def _parts(arrays: Mapping[str, NDArray[Any]]) -> dict[str, object]:
    return {name: (array.shape, hashlib.sha256(array.tobytes()).hexdigest()) for name, array in arrays.items()}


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
