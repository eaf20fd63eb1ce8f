"""The download is tested against a server on this machine, with three made-up photographs."""

import hashlib
import io
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from PIL import Image

import cfreg
from cfreg_datasets import hand_signs
from cfreg_datasets.hand_signs import HandSigns


def photograph(colour, side=100):
    file = io.BytesIO()
    # No loss, so that the pixels are known.
    Image.new("RGB", (side, side), colour).save(file, "PNG")
    return file.getvalue()


FILES = {
    "0/IMG_5582.JPG": photograph((10, 20, 30)),
    "7/IMG_1125.JPG": photograph((40, 50, 60), side=300),
    "9/IMG_5581.JPG": photograph((70, 80, 90)),
}


def serve(files):
    with zipfile.ZipFile("served/hands.zip", "w") as archive:
        archive.writestr("repository/README.md", "no photograph")
        for name, content in files.items():
            archive.writestr(f"repository/Dataset/{name}", content)


@pytest.fixture(autouse=True)
def server(scratch_folders, monkeypatch):
    Path("served").mkdir()
    listing = "".join(
        f"{hashlib.sha256(content).hexdigest()}  {name}\n" for name, content in FILES.items()
    )
    with HTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory="served")
    ) as server:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(
            hand_signs, "ARCHIVE", f"http://127.0.0.1:{server.server_port}/hands.zip"
        )
        monkeypatch.setattr(hand_signs, "CHECKSUM", hashlib.sha256(listing.encode()).hexdigest())
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield
        server.shutdown()


def test_it_is_downloaded_once_and_split_by_file_number():
    serve(FILES)
    HandSigns().load()
    Path("served/hands.zip").unlink()
    arrays = HandSigns().load()
    assert (arrays["train_labels"].tolist(), arrays["test_labels"].tolist()) == ([7, 9], [0])
    assert arrays["train_images"].shape == (2, 3, 100, 100)
    assert arrays["train_images"][:, :, 50, 50].tolist() == [[40, 50, 60], [70, 80, 90]]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda: None, "404"),
        (lambda: Path("served/hands.zip").write_text("Please log in"), "not a zip file"),
        (lambda: serve(FILES | {"0/IMG_5582.JPG": photograph("red")}), "other photographs"),
    ],
)
def test_a_failed_download_leaves_nothing_and_says_where_the_files_go(spoil, cause):
    spoil()
    with pytest.raises(
        cfreg.UsageError, match=rf"put the folder Dataset of .* in .*hand-signs.*{cause}"
    ):
        HandSigns().load()
    assert not list(Path("data/hand-signs").iterdir())


def test_a_copy_that_lacks_a_file_is_refused_and_left_alone():
    serve(FILES)
    HandSigns().load()
    Path("data/hand-signs/Dataset/7/IMG_1125.JPG").unlink()
    with pytest.raises(cfreg.UsageError, match="does not hold the published photographs"):
        HandSigns().load()
    assert len(list(Path("data").rglob("*.JPG"))) == 2
