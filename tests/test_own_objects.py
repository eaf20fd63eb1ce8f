"""A classifier that is any function, and data that is any torch Dataset."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import numpy as np
import pydicom
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import IterableDataset, Subset, TensorDataset
from torchvision.datasets import ImageFolder

import cfreg
from cfreg.data import open_data
from cfreg.data.dataset import DataSettings
from saved_data import opened, same, write_folder
from support import ROOT, bench, cell, cli, computed, refused, rows_of, toy_arrays, toy_flags

PIXELS, LABELS = map(torch.tensor, toy_arrays())
IMAGES = PIXELS[:, None] / 255
QUICK = {"explainer": "none", "regions": {"model": "none"}, "quiet": True}


def example(page, word):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)


@pytest.fixture(scope="module")
def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = nn.Sequential(nn.Flatten(), nn.Linear(256, 32), nn.ReLU(), nn.Linear(32, 3))
        optimizer = torch.optim.Adam(network.parameters(), 0.01)
        for _ in range(150):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(IMAGES), LABELS).backward()
            optimizer.step()
    return network.eval().requires_grad_(False)


def read(given, **settings):
    return open_data(DataSettings(**settings), given=given)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_audit_of_an_onnx_session_equals_that_of_its_network(network):
    axes = {"input_names": ["input"], "dynamic_axes": {"input": {0: "images"}}}
    torch.onnx.export(network, (IMAGES[:2],), "model.onnx", dynamo=False, **axes)
    Path("served.py").write_text(example("your-model.md", "onnxruntime"))
    audits = [
        cfreg.audit(data="toy.npz", classifier=one, **QUICK)
        for one in (network, "served.py:predict")
    ]
    assert audits[0].reliance == audits[1].reliance
    assert audits[0].by_class == audits[1].by_class
    assert any(row["flips"] for row in audits[1].reliance)


def test_a_service_is_explained_by_what_needs_no_gradient(network):
    class Service(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200)
            self.end_headers()
            scores = network(torch.tensor(asked["images"])).tolist()
            self.wfile.write(json.dumps({"scores": scores}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        names = {}
        exec(example("your-model.md", "urlopen").replace("8000", str(server.server_port)), names)
        run = bench("nearest,wachter", classifier=names["predict"], workers=None)
        server.shutdown()

    own = bench("nearest", classifier=network, out="own")
    assert not run.failed
    assert cell(run, "nearest", "proximity-l1") == cell(own, "nearest", "proximity-l1")
    assert "needs a gradient" in rows_of(run, "wachter")[0]["reason"]
    assert "needs weights" in cell(run, "nearest", "invalidation-rate", "weight-noise")["reason"]


def test_the_default_audit_explains_a_function(network):
    settings = QUICK | {"explainer": "pinpoint", "preset": "smoke"}
    audit = cfreg.audit(data="toy.npz", classifier=lambda images: network(images), **settings)
    assert audit.changes is not None


def test_a_named_builder_may_return_a_function_and_its_run_verifies(network):
    torch.save(network.state_dict(), "w.pt")
    Path("own.py").write_text(
        "import torch\n"
        "def build():\n"
        "    a, b, c, d = (one.numpy() for one in torch.load('w.pt').values())\n"
        "    return lambda x: (x.flatten(1).numpy() @ a.T + b).clip(0) @ c.T + d\n"
    )
    run = bench("nearest", classifier="own.py:build")
    assert cell(run, "nearest", "validity")["mean"] == 1
    assert cfreg.verify(run.path, classifier="own.py:build", workers=0) == []


def test_the_cache_never_answers_for_a_function(network):
    calls = []

    def predict(images):
        calls.append(len(images))
        return network(images)

    first, second = (bench("nearest", classifier=predict, out=out) for out in ("a", "b"))
    asked = {step for step in computed("a") if re.search("explain|validate|factuals", step)}
    assert asked and asked <= computed("b")
    assert first.results == second.results


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (
            lambda images: 1 / 0,
            r"a function, raised ZeroDivisionError.*tensor of \[\d+, 1, 16, 16\]",
        ),
        (lambda images: np.zeros((3, len(images))), "not a row for each"),
        (lambda images: np.zeros((len(images), 5)), "the data has 3 classes"),
        (lambda images: {"scores": 1}, "returns a dict that is no array"),
        (lambda images: np.random.default_rng().normal(size=(len(images), 3)), "differently"),
        (lambda classes: nn.Linear(256, 3), "must need no arguments"),
        (object(), "Any other model"),
    ],
)
def test_a_bad_function_is_named_and_costs_no_earlier_run(function, message):
    bench("nearest", out="run")
    before = Path("run/results.csv").read_bytes()
    with pytest.raises(cfreg.UsageError, match=message):
        bench("nearest", classifier=function, out="run")
    assert Path("run/results.csv").read_bytes() == before


@pytest.mark.parametrize(
    ("flag", "section"),
    [
        ("--classifier=model.onnx", "Any other model"),
        ("--classifier=model.keras", "Any other model"),
        ("--data=scans/0/scan.dcm", "Your own loader"),
        ("--data=scans", "Your own loader"),
    ],
)
def test_a_foreign_file_points_to_its_lines_in_the_manual(flag, section):
    for file in map(Path, ("model.onnx", "model.keras", "scans/0/scan.dcm", "scans/1/scan.dcm")):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"content")
    result = cli("bench", *toy_flags(), flag)
    assert refused(result, section)
    assert f"# {section}\n" in (ROOT / re.search(r"docs/\S+\.md", result.stderr)[0]).read_text()


def test_dicom_files_are_read_through_the_manuals_loader():
    for number, (pixels, label) in enumerate(zip(PIXELS[:30], LABELS, strict=False)):
        scan = pydicom.Dataset()
        scan.SOPClassUID = pydicom.uid.CTImageStorage
        scan.RescaleSlope, scan.RescaleIntercept = 400 / 256, -1024
        scan.set_pixel_data(pixels.numpy().astype(np.uint16) + 553, "MONOCHROME2", 16)
        Path(f"scans/{label}").mkdir(parents=True, exist_ok=True)
        scan.save_as(f"scans/{label}/{number:02}.dcm", enforce_file_format=True)
    Path("scans.py").write_text(example("your-model.md", "pydicom"))

    found = opened("scans.py:scans").load()
    assert same(found, opened(write_folder("set", images=PIXELS[:30].numpy())).load(), 1)


class Stream(IterableDataset):
    def __iter__(self):
        return zip(IMAGES, LABELS, strict=True)


class Rows(list):
    features = {"label": type("ClassLabel", (), {"names": ["0", "1", "2"]})}


@pytest.mark.parametrize(
    "dataset",
    [
        TensorDataset(IMAGES, LABELS),
        TensorDataset(PIXELS, LABELS[:, None].float()),
        [
            (image.numpy()[..., None], str(int(label)))
            for image, label in TensorDataset(PIXELS, LABELS)
        ],
        Rows(
            {"image": Image.fromarray(one.numpy()), "label": int(label)}
            for one, label in TensorDataset(PIXELS, LABELS)
        ),
        Stream(),
    ],
)
def test_a_dataset_gives_what_its_file_gives(dataset):
    assert same(read(dataset).load(), opened("toy.npz").load())


def test_a_run_on_a_dataset_follows_its_changes_and_stores_no_pickle():
    dataset = TensorDataset(IMAGES.clone(), LABELS)
    splits = {"train": Subset(dataset, range(120)), "test": Subset(dataset, range(120, 150))}
    before = bench("nearest", data=splits)
    assert "Python objects for --data" in (before.path / "report.html").read_text()
    assert cfreg.verify(before.path, workers=0) == []
    dataset.tensors[0].mul_(0.5)
    after = bench("nearest", data=splits)
    assert cell(after, "nearest", "proximity-l1") != cell(before, "nearest", "proximity-l1")
    assert not list(Path("cache").rglob("*.p*kl*"))


def test_the_loader_decides_the_order_of_the_classes():
    folder = ImageFolder(write_folder("set"))
    folder.classes = ["c", "b", "a", "unseen"]
    data = read(Subset(folder, range(30)))
    assert data.classes == ("c", "b", "a", "unseen") and data.without_images == {3}
    with pytest.raises(cfreg.UsageError, match="number their classes differently"):
        read({"train": folder, "test": ImageFolder("set")})


class FailsOnce(TensorDataset):
    def __getitem__(self, index):
        if index == 41:
            raise OSError("the file is cut short")
        return super().__getitem__(index)


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (
            {"train": TensorDataset(IMAGES, LABELS), "val": FailsOnce(IMAGES, LABELS)},
            "item 41 of the val data.*cut short",
        ),
        (TensorDataset((IMAGES - 0.1) / 0.3, LABELS), "If it is normalised.*normalize="),
        (TensorDataset(IMAGES, torch.eye(3)[LABELS]), "one class's name or number"),
        (TensorDataset(IMAGES), "not a pair"),
        ([(IMAGES[0], 0), (torch.zeros(1, 20, 20), 1)], "give --size"),
        ({"first": [], "second": []}, "keys train and test"),
        ([], "is empty"),
        (3.5, "must be a torch Dataset"),
    ],
)
def test_a_bad_dataset_is_named(dataset, message):
    with pytest.raises(cfreg.UsageError, match=message):
        bench("nearest", data=dataset)


@pytest.fixture
def small_limits(monkeypatch):
    for name, images in (("MAX_BYTES", 100), ("SAMPLE_BYTES", 45)):
        monkeypatch.setattr(f"cfreg.data.dataset.{name}", images * 16 * 16)
    monkeypatch.setattr("cfreg.data.dataset.LEAST_SAMPLED", 10)


class Counting(TensorDataset):
    targets = LABELS

    def __getitem__(self, index):
        self.asked = getattr(self, "asked", 0) + 1
        return super().__getitem__(index)


@pytest.mark.parametrize("form", ["npz", "folder", "dataset"])
def test_a_large_set_is_sampled_by_class_and_seed_within_its_splits(form, request):
    given = Counting(IMAGES, LABELS) if form == "dataset" else None
    data = "toy.npz"
    if form == "folder":
        data = write_folder("set", images=PIXELS.numpy(), labels=LABELS.numpy())
    whole = read(given, data=data).load()
    request.getfixturevalue("small_limits")

    first, again, other = (read(given, data=data, seed=seed).load() for seed in (0, 0, 1))
    assert same(first, again) and not np.array_equal(first["train_images"], other["train_images"])
    for split, each in (("train", 12), ("test", 3)):
        assert np.bincount(other[f"{split}_labels"]).tolist() == 3 * [each]
        pairs = [
            {
                (image.tobytes(), label)
                for image, label in zip(one[f"{split}_images"], one[f"{split}_labels"], strict=True)
            }
            for one in (other, whole)
        ]
        assert pairs[0] <= pairs[1]
    assert given is None or given.asked == 151 + 3 * 46


def test_the_run_and_the_page_say_that_the_set_was_sampled(small_limits):
    result = cli("bench", *toy_flags(), "--explainers=nearest", "--out=run")
    note = "45 of its 150 images are a sample by class"
    assert note in result.stderr and note in Path("run/report.html").read_text()
