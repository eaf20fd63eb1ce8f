"""What is written for others names no image file and shows no training image, unless the owner
asks.
"""

import base64
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
import toy_suite
from PIL import Image
from safetensors.numpy import load_file

import cfreg
from support import bench, cli, fade, read_csv

suite = toy_suite.suite
FEW = {
    "data": "scans",
    "perturbations": "gaussian,execution-noise",
    "metrics": "validity,proximity-l1,steadiness",
}


@pytest.fixture
def training_images():
    """Scans that are named after patients.

    Each is noise of its own, with the class as a bright line.
    """
    labels = np.arange(120) % 3
    images = np.random.RandomState(0).randint(0, 150, (120, 16, 16), np.uint8)
    images[np.arange(120), 5 * labels] = 255
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        folder = Path("scans", "test" if number < 30 else "train", str(label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"Nakamura-{number}.png")
    Path("scans/train/0/Nakamura-letter.txt").touch()
    return images[30:].reshape(-1, 256) / 255


def copies_in(folder, training_images):
    arrays = [
        array for file in Path(folder).rglob("*.safetensors") for array in load_file(file).values()
    ]
    arrays += np.load(Path(folder, "samples.npz")).values()
    images = [
        a.reshape(-1, 256) / (255 if a.dtype == np.uint8 else 1)
        for a in arrays
        if a.shape[-2:] == (16, 16)
    ]
    return sum(
        np.abs(training_images - image).mean(1).min() < 0.1 for image in np.concatenate(images)
    )


def files_with_names(folder):
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    in_arrays = ["samples.npz"] * ("Nakamura" in str(dict(np.load(Path(folder, "samples.npz")))))
    return sorted([file.name for file in files if b"Nakamura" in file.read_bytes()] + in_arrays)


def test_names_stand_only_in_the_owners_file(training_images):
    run = bench("identity", **FEW)
    assert files_with_names(run.path) == ["private-file-names.csv"]
    assert "ignored files that are no images" in (run.path / "report.html").read_text()
    for row, factual in zip(
        read_csv(run.path / "private-file-names.csv"), run.images("identity")[0], strict=True
    ):
        (file,) = Path("scans/test").rglob(row["file"])
        assert np.array_equal(Image.open(file), (255 * factual[0]).round())


def test_a_row_that_copies_is_sealed_and_the_data_opens_it(training_images):
    run = bench("nearest,wachter", **FEW)
    assert copies_in(run.path, training_images) == 0
    page = (run.path / "report.html").read_text()
    assert "nearest answers with private training images" in page
    assert '"wachter":{"views"' in page and '"nearest":{"views"' not in page
    answers = run.images("nearest")[1]
    assert cfreg.verify(run.path, workers=0) == []

    shutil.rmtree("cache")
    assert "--data PATH" in cfreg.verify(run.path, workers=0)[0]
    with pytest.raises(cfreg.UsageError, match="data=PATH"):
        cfreg.load_run(run.path).images("nearest")
    with pytest.raises(cfreg.UsageError, match="does not give the training images"):
        cfreg.verify(run.path, workers=0, data="toy.npz")
    assert cfreg.load_run(run.path, data="scans").images("nearest")[1].equal(answers)
    shutil.rmtree("cache")
    assert cfreg.verify(run.path, workers=0, data="scans") == []

    shutil.rmtree("cache")
    scored = cfreg.score(run.path, metrics="sparsity", data="scans", workers=0, quiet=True)
    assert (
        copies_in(scored.path, training_images) == 0 and cfreg.verify(scored.path, workers=0) == []
    )


def test_a_strangers_method_that_blends_a_training_image_is_sealed_too(training_images, site):
    site.install("blend", fade().replace("[:].mean(0)", "[3]"))
    run = bench("blend", **FEW)
    assert copies_in(
        run.path, training_images
    ) == 0 and "blend answers with private training images" in str(run)


def test_the_owner_may_ask_for_both(training_images):
    run = bench("nearest", **FEW, include_private=True)
    assert copies_in(run.path, training_images) > 10 and "report.html" in files_with_names(run.path)


def test_a_submission_on_private_data_is_sealed_if_it_copies(suite):
    toy_suite.run_on_suite("--explainers=nearest,fade")
    packed = {
        row: base64.b64decode(toy_suite.submission(row)["answers"]["binary"]["packed"])
        for row in ("nearest", "fade")
    }
    assert len(lzma.decompress(packed["fade"])) == 30 * 256
    with pytest.raises(lzma.LZMAError):
        lzma.decompress(packed["nearest"])
    assert cfreg.verify("run/submissions/nearest.json", workers=0, data="toy.npz") == []
    page = cli("report", "--suite=toy-1", "run", "--data=toy.npz", "--format=html").stdout
    assert '"fade (new)":{"views"' in page and '"nearest (new)":{"views"' not in page
