"""What a suite's and an export's files give away, and what a failed write leaves."""

import errno
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from safetensors import SafetensorError
from safetensors.numpy import load
from toy_suite import ON_SUITE, freeze_flags, install_suite

from support import cli, toy_flags

QUICK = {"tasks": "binary", "metrics": "validity", "perturbations": "masking"}


def test_masked_pixels_cannot_be_read_from_a_suite_but_come_back_exactly_with_the_data(site):
    everything_masked = [*toy_flags(**QUICK, source="0"), "--set=masking.levels=1"]
    checksum = cli("freeze", "--out=toy-1", *everything_masked).stdout.split()[-1]
    install_suite(site, "toy-1", checksum)
    assert cli("export", *ON_SUITE, "--out=task").returncode == 0
    inputs = (np.load("task/binary/inputs.npz")["images"] * 255).round().astype(np.uint8)
    factuals, masked = inputs[:10], inputs[10:]
    assert factuals.any() and not masked.any()
    sealed = [file.read_bytes() for file in Path("toy-1").glob("*") if file.name != "suite.json"]
    assert len(sealed) == 2
    for content in sealed:
        assert not any(
            pixels.tobytes() in content for image in factuals for pixels in (image, -image)
        )
        with pytest.raises(SafetensorError):
            load(content)


def test_two_suites_of_one_data_set_share_no_key_stream():
    """The difference of their files would else be that of their offsets."""
    for level in ("0", "1"):
        cli(
            "freeze",
            f"--out={level}",
            *toy_flags(**QUICK, source="0"),
            f"--set=masking.levels={level}",
        )
    first, second = (np.fromfile(f"{level}/binary-0-masking.sealed", np.uint8) for level in "01")
    assert (first[:64] == second[:64]).sum() < 8


@pytest.mark.parametrize(
    ("command", "failing", "last_file"),
    [
        (["export", *toy_flags("metrics")], "numpy.savez", "train.npz"),
        (["freeze", *freeze_flags(**QUICK)], "cfreg.commands.freeze.file_digest", "suite.json"),
    ],
)
def test_a_failed_write_leaves_nothing_and_can_be_repeated(command, failing, last_file):
    def disk_is_full(file, **_):
        file.write_bytes(b"cut")
        raise OSError(errno.ENOSPC, "No space left on device")

    with mock.patch(failing, disk_is_full):
        result = cli(*command, "--out=out")
    assert (
        result.returncode == 1
        and "No space left" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert not Path("out").exists()
    Path("out/.cfreg-new-killed").mkdir(parents=True)
    assert cli(*command, "--out=out").returncode == 0
    assert Path("out", last_file).exists() and not list(Path("out").glob(".*"))
