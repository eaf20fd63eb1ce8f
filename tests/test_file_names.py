"""If the owner asks for it, a page names each factual by its file."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cfreg
from support import bench, toy_arrays


@pytest.mark.parametrize(
    "tasks", [{"source": "0,1"}, {"source": "1", "tasks": "binary"}], ids=["all", "some classes"]
)
def test_each_name_is_that_of_the_file_that_holds_the_image(tasks):
    for number, (image, label) in enumerate(zip(*toy_arrays(), strict=True)):
        folder = Path("scans", "test" if number < 45 else "train", str(label))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number // 3}.png")
    # It is left out, which moves all later ones.
    shutil.copy("scans/train/0/20.png", "scans/test/0/0-again.png")
    path = bench(
        "identity",
        data="scans",
        perturbations="none",
        metrics="validity",
        include_private=True,
        **tasks,
    ).path

    run = cfreg.load_run(path)
    (task,) = json.loads(re.search('id="data">(.*?)</script>', run.render("html"))[1])[
        "tasks"
    ].values()
    assert len(task["names"]) == len(task["methods"]["identity"]["sheet"]["entries"]) == 10
    for name, factual in zip(task["names"], run.images("identity")[0], strict=True):
        assert np.array_equal(Image.open(Path("scans/test", name)), (255 * factual[0]).round())
    assert cfreg.verify(path, workers=0) == []
