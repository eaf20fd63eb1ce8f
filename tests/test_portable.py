"""The files from which others load the classifier."""

import ast
import io
import runpy
import zipfile
from pathlib import Path

import pytest
import torch

from cfreg.classifier.built_in import StudyCNN
from cfreg.classifier.classifier import Classifier
from cfreg.classifier.user_code import call_for_network
from cfreg.steps.tasks import exported_program, plain_files

SHAPE = (3, 16, 20)
SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(960, 3)

    def forward(self, images):
        with torch.no_grad():
            scale = self.layer.bias.abs().sum()
        return scale * self.layer(images.float().flatten(1))  # telling remark
"""


def test_the_program_holds_no_path_and_no_line_of_source():
    Path("telling_folder").mkdir()
    Path("telling_folder/telling_file.py").write_text(SOURCE)
    network = call_for_network(f"{Path('telling_folder/telling_file.py').absolute()}:Net")
    with zipfile.ZipFile(
        io.BytesIO(exported_program(Classifier(network, SHAPE), SHAPE))
    ) as archive:
        content = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    for text in ("telling", ".py", "flatten(1)", str(Path.cwd()), "site-packages"):
        assert text.encode() not in content


@pytest.mark.parametrize("shape", [SHAPE, (1, 28, 28)])
def test_the_program_gives_the_scores_and_runs_under_autocast_and_on_another_device(shape):
    classifier, images = Classifier(StudyCNN(shape, 4), shape), torch.rand(5, *shape)
    loaded = torch.export.load(io.BytesIO(exported_program(classifier, shape))).module()
    torch.testing.assert_close(loaded(images), classifier(images))
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(loaded(images), classifier(images), atol=0.01, rtol=0)
    assert loaded.to("meta")(images.to("meta")).shape == (5, 4)


def test_the_plain_module_gives_the_scores_and_is_python_3_7():
    cnn, images = (
        StudyCNN((3, 18, 21), 4).eval().to(memory_format=torch.channels_last),
        torch.rand(5, 3, 18, 21),
    )
    for name, content in plain_files(cnn).items():
        Path(name).write_bytes(content)
    ast.parse(Path("classifier.py").read_text(), feature_version=(3, 7))
    torch.testing.assert_close(runpy.run_path("classifier.py")["load"]()(images), cnn(images))
