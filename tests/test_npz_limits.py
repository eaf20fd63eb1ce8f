"""An .npz file is measured before it is unpacked."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from numpy.lib import format as npy

from cfreg.data.npz import NpzFile
from cfreg.errors import UsageError


def header_only(shape, descr="<f4"):
    with zipfile.ZipFile("file.npz", "w") as archive, archive.open("scores.npy", "w") as file:
        npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return Path("file.npz")


@pytest.mark.parametrize(
    ("shape", "descr", "cause"),
    [
        ((2**30,), "<f4", "would unpack to 4,096 MiB"),
        ((64,), "<U100000000", "would unpack to 24,414 MiB"),
        ((1000,), "<f4", r"shorter than its shape \[1000\]"),
        ((-1, 2**40), "<f4", "has the shape"),
    ],
)
def test_a_header_that_claims_what_is_not_there_is_refused(shape, descr, cause):
    with pytest.raises(UsageError, match=f"file.npz.*{cause}"):
        NpzFile(header_only(shape, descr)).read_all()


def test_the_limit_counts_all_arrays_together():
    np.savez_compressed(
        "file.npz", first=np.zeros(2**20, np.uint8), second=np.ones(2**18, np.float32)
    )
    file = NpzFile(Path("file.npz"))
    assert file.read_all(2**21)["second"].sum() == 2**18
    with pytest.raises(UsageError, match="would unpack to 2 MiB, and the limit for it is 1 MiB"):
        file.read_all(2**20)
