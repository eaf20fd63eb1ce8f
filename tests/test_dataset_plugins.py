"""A stranger's data set, found by its name."""

from pathlib import Path

import numpy as np
import pytest

from cfreg.errors import UsageError
from cfreg.run.trials import resolve_goals
from cfreg.settings import resolve_config
from saved_data import load, opened, stored, write_folder
from support import TOY, bench, cell, toy_arrays

SHAPES = """
from pathlib import Path
import numpy as np
import cfreg

class Plugin(cfreg.Dataset):
    classes = ("lying", "standing", "disc")
    target = "disc"
    sources = {"binary": ["standing"]}

    def files(self):
        return [Path("toy.npz")]

    def load(self):
        print("loading")
        file = np.load("toy.npz")
        images, labels = file["images"][:, None], file["labels"]
        # more
        return {"train_images": images[:120], "train_labels": labels[:120],
                "test_images": images[120:], "test_labels": labels[120:]}
"""


def install(site, more="", spec=None):
    site.install("shapes", SHAPES.replace("# more", more), kind="dataset", spec=spec)


def test_a_run_takes_the_plugins_images_and_its_default_task(site):
    install(site)
    run = bench(
        "nearest", data="Shapes", source=(), target=None, perturbations="none", metrics="validity"
    )
    validity = cell(run, "nearest", "validity")
    assert (validity["task"], validity["mean"], validity["n"]) == ("binary", 1, TOY["factuals"])
    settings = resolve_config(None, {"data": "shapes"}).run
    assert [goal.keep for goal in resolve_goals(settings, opened("shapes"))] == [(1, 2)]


def test_size_channels_and_classes_apply_to_it(site):
    install(site)
    arrays = load("shapes", size=20, channels=3, classes=("disc", "standing", "lying"))
    assert arrays["test_images"].shape == (30, 3, 20, 20) and arrays["test_labels"][
        :3
    ].tolist() == [2, 1, 0]


def test_it_is_loaded_again_only_when_its_files_or_its_code_change(site, capsys):
    def brightest_and_loads():
        site.forget()
        return stored("shapes")[0].arrays()["train_images"].max(), capsys.readouterr().err.count(
            "loading"
        )

    install(site)
    top = int(toy_arrays()[0].max())
    assert [brightest_and_loads(), brightest_and_loads()] == [(top, 1), (top, 0)]
    np.savez("toy.npz", images=toy_arrays()[0] // 2, labels=toy_arrays()[1])
    assert brightest_and_loads() == (top // 2, 1)
    (site.path / "research.py").write_text("DIVISOR = 2")
    install(site, "import research; images = images // research.DIVISOR")
    assert brightest_and_loads() == (top // 4, 1)
    (site.path / "research.py").write_text("DIVISOR = 4")
    assert [brightest_and_loads(), brightest_and_loads()] == [(top // 8, 1), (top // 8, 0)]


@pytest.mark.parametrize(("spec", "tested"), [("public=True", 30), ("", 25)])
def test_only_a_public_set_keeps_test_images_that_are_training_images(site, spec, tested):
    install(site, "images[120:125] = images[:5]", spec)
    assert len(stored("shapes")[0].arrays()["test_labels"]) == tested


@pytest.mark.parametrize(
    ("slip", "cause"),
    [
        ("images = images / 255", r"train_images must be uint8 \[N, C, H, W\], not float64"),
        ("images = images.transpose(0, 2, 3, 1)", r"not uint8 \[120, 16, 16, 1\]"),
        (
            "labels = labels - 1",
            "train_labels must give each image the number of one of the 3 classes",
        ),
        ("return images, labels", "must return a dict"),
        ("raise SystemExit('no licence')", "SystemExit: no licence"),
    ],
)
def test_a_fault_of_the_plugin_is_one_line_that_names_it(site, slip, cause):
    install(site, slip)
    with pytest.raises(UsageError, match=f"^the data set shapes failed: .*{cause}"):
        load("shapes")


def test_a_data_set_takes_no_name_from_an_explainer(site):
    site.install("mnist-5k", distribution="strangers")
    assert opened("mnist-5k").public
    assert (
        cell(bench("mnist-5k", perturbations="none", metrics="validity"), "mnist-5k", "validity")[
            "n"
        ]
        == TOY["factuals"]
    )


def test_a_path_stays_a_path_where_a_data_set_has_its_name():
    write_folder("mnist")
    Path("run.toml").write_text('data = "./mnist"')
    for config in (
        resolve_config(Path("run.toml"), {}),
        resolve_config(None, {"data": Path("mnist")}),
    ):
        assert opened(config.run.data).classes == ("a", "b", "c")
    assert "give --data ./mnist" in opened("mnist").notes[0]


def test_an_unknown_name_gets_the_nearest():
    with pytest.raises(UsageError, match=r"no file or folder 'cifar-10'.*did you mean 'cifar10'"):
        opened("cifar-10")


def test_mnist_5k_has_the_digest_by_which_its_runs_merge_with_those_of_earlier_releases():
    assert (
        stored("mnist-5k")[0].digest
        == "4f52b92c63fdb8e35f73109633e05845d7b9161430621a44d3f5e815b760df7f"
    )
