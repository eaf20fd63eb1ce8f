"""`--classifier hub:NAME`, with tiny models in local folders."""

import json
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from timm.models._hub import save_for_hf

import cfreg
from cfreg.errors import UsageError
from cfreg.run.request import with_hub_settings
from cfreg.settings import RunSettings
from saved_data import write_folder
from support import cli, refused
from toy_networks import QUICK_JUDGES

NAMES = ["vertical bar", "unused", "disc, circle", "horizontal bar"]
TASK = {
    "data": "photos",
    "target": "circle",
    "min_accuracy": 0,
    "workers": 0,
    "device": "cpu",
    "quiet": True,
}


@pytest.fixture(autouse=True)
def photos():
    torch.manual_seed(0)
    patches = np.random.RandomState(0).randint(256, size=(12, 5, 7, 3), dtype=np.uint8)
    images = [
        np.asarray(Image.fromarray(patch).resize((67, 48), Image.Resampling.BICUBIC))
        for patch in patches
    ]
    write_folder(
        "photos",
        names=("Horizontal_bar", "vertical-bar", "circle"),
        images=images,
        labels=np.arange(12) % 3,
    )
    return Image.open("photos/circle/002.png")


def probabilities(classifier):
    (found,) = cfreg.explain(
        "photos/circle/002.png", "identity", classifier=classifier, **TASK, **QUICK_JUDGES
    )
    assert list(found.before) == ["vertical-bar", "unused", "circle", "Horizontal_bar"]
    return torch.tensor(list(found.before.values()))


def tiny_timm(**preprocessing):
    own = {
        "input_size": (3, 32, 32),
        "mean": (0.4, 0.5, 0.6),
        "std": (0.02, 0.03, 0.04),
        **preprocessing,
    }
    network = timm.create_model("test_resnet", num_classes=4, pretrained_cfg_overlay=own).eval()
    save_for_hf(network, "model", model_config={"label_names": NAMES}, safe_serialization=True)
    return network


def tiny_transformers(processor, kind=transformers.ResNetForImageClassification):
    sizes = {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]}
    network = kind(transformers.ResNetConfig(**sizes, id2label=dict(enumerate(NAMES)))).eval()
    network.save_pretrained("model")
    processor.save_pretrained("model")
    return network


@pytest.mark.parametrize(
    "preprocessing", [{"crop_pct": 0.9, "interpolation": "bicubic"}, {"crop_mode": "squash"}]
)
def test_a_timm_model_gives_what_its_own_pipeline_gives(photos, preprocessing):
    network = tiny_timm(**preprocessing)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
    torch.testing.assert_close(
        probabilities("hub:model"), network(transform(photos)[None]).softmax(1)[0]
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.875}),
        ("ViT", {"size": {"height": 32, "width": 40}, "do_normalize": False, "do_rescale": False}),
        ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": {"height": 32, "width": 32}}),
        ("Bit", {"size": {"shortest_edge": 39}, "crop_size": {"height": 32, "width": 32}}),
    ],
)
def test_a_transformers_model_gives_what_its_own_pipeline_gives(photos, kind, options):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**options)
    network = tiny_transformers(processor)
    expected = network(
        processor(photos, return_tensors="pt")["pixel_values"].float()
    ).logits.softmax(1)[0]
    torch.testing.assert_close(probabilities("hub:model"), expected, rtol=5e-3, atol=1e-4)


@pytest.mark.parametrize(
    "names",
    [{"labels": NAMES}, {"label_names": {str(number): NAMES[number] for number in (3, 2, 1, 0)}}],
)
def test_timms_other_forms_of_class_names_are_read(names):
    tiny_timm()
    expected = probabilities("hub:model")
    edit_config(**{"label_names": None, **names})
    assert torch.equal(probabilities("hub:model"), expected)


def test_names_with_gaps_stay_at_their_outputs():
    tiny_timm()
    edit_config(label_names={"0": NAMES[0], "2": NAMES[2], "3": NAMES[3]})
    _, names = with_hub_settings(RunSettings(classifier="hub:model"), Path("model"))
    assert names == [NAMES[0], "output 1", *NAMES[2:]]


def test_the_commit_is_recorded_and_can_be_pinned(monkeypatch):
    network, asked = tiny_timm(), []
    network.fc.bias.data[0] = 100  # so that the images of one source are classified correctly
    save_for_hf(network, "abc123", model_config={"label_names": NAMES}, safe_serialization=True)

    def download(name, revision, allow_patterns):
        asked.append((name, revision))
        return str(Path("abc123").absolute())

    def logged(classifier):
        run = cfreg.bench(
            explainers="identity",
            classifier=classifier,
            perturbations="none",
            metrics="validity",
            **TASK,
        )
        return json.loads((run.path / "run.json").read_text())["settings"]["classifier"]

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    assert (
        logged("hub:someone/tiny") == logged("hub:someone/tiny@abc123") == "hub:someone/tiny@abc123"
    )
    assert asked == [("someone/tiny", None), ("someone/tiny", "abc123")]


def test_a_run_of_a_hub_model_verifies():
    network = tiny_timm()
    network.fc.bias.data[0] = 100  # so that the images of one source are classified correctly
    save_for_hf(network, "model", model_config={"label_names": NAMES}, safe_serialization=True)
    run = cfreg.bench(
        explainers="identity",
        classifier="hub:model",
        perturbations="none",
        metrics="validity",
        **TASK,
    )
    assert cfreg.verify(run.path, classifier="hub:model", workers=0) == []


def edit_config(**changes):
    file = Path("model/config.json")
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (
            lambda: edit_config(auto_map={"AutoModel": "code.Model"}),
            "code of its own, which cfreg never runs",
        ),
        (
            lambda: edit_config(attn_implementation="someone/kernel"),
            "code of its own, which cfreg never runs",
        ),
        (
            lambda: edit_config(vision_config={"_attn_implementation": {"": "someone/kernel"}}),
            "code of its own",
        ),
        (
            lambda: Path("model/model.safetensors").rename("model/pytorch_model.bin"),
            "has no model.safetensors",
        ),
        (
            lambda: edit_config(problem_type="multi_label_classification"),
            "--outputs multilabel --label NAME",
        ),
        (lambda: Path("photos/vertical-bar").rename("photos/square"), "lacks 'square'.*--classes"),
        (
            lambda: transformers.MobileViTImageProcessor().save_pretrained("model"),
            "cannot follow the preprocessing",
        ),
        (
            lambda: transformers.ViTImageProcessor(size=518).save_pretrained("model"),
            "518×518.*--size",
        ),
        (
            lambda: tiny_transformers(
                transformers.ViTImageProcessor(size=32), transformers.ResNetModel
            ),
            "no trained",
        ),
    ],
)
def test_a_model_that_cannot_be_used_as_it_is_says_why(spoil, message):
    tiny_transformers(transformers.ViTImageProcessor(size=32))
    spoil()
    with pytest.raises(UsageError, match=message):
        probabilities("hub:model")


def test_a_failed_download_and_a_missing_extra_are_one_line_each(monkeypatch):
    def offline(*_, **__):
        raise OSError("no route")

    monkeypatch.setattr("huggingface_hub.snapshot_download", offline)
    assert refused(
        cli("bench", "--classifier=hub:someone/model"), "hf download someone/model", "hub:FOLDER"
    )
    tiny_timm()
    monkeypatch.setattr("cfreg.classifier.hub.find_spec", lambda name: None)
    assert refused(cli("bench", "--classifier=hub:model"), "needs timm", "'.[hub]'")


def test_a_model_has_its_class_names_without_data():
    tiny_timm()
    explainer = cfreg.load_explainer("identity", classifier="hub:model", quiet=True)
    assert explainer.classes == ("vertical bar", "unused", "disc", "horizontal bar")
