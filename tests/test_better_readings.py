"""A run stops if another order of classes, output or orientation is clearly better, and its advice
works.
"""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import cfreg
from saved_data import write_folder


def lines(classes, count=240):
    """Noise with a bright line in the left half. The class is the line's row."""
    labels = np.arange(count) % classes
    images = np.random.RandomState(0).randint(0, 64, (count, 16, 16), np.uint8)
    images[np.arange(count), labels, :8] = 255
    return images, labels


class Rows(nn.Module):
    """Output k is the brightness of the left half of row `rows[k]`."""

    def __init__(self, rows):
        super().__init__()
        self.rows = list(rows)

    def forward(self, images):
        return 20 * (images[:, 0, self.rows, :8].mean(2) - 0.5)


def loaded(network, data="lines.npz", **settings):
    return cfreg.load_task(data=data, classifier=network, normalize="none", quiet=True, **settings)


def accuracy(task):
    return float(
        (task.classifier.probabilities(task.test[:]).argmax(1) == task.test.labels).float().mean()
    )


def refusal(network, **settings):
    with pytest.raises(cfreg.UsageError) as error:
        loaded(network, **settings)
    return str(error.value)


def advised_classes(message):
    return shlex.split(message.partition("With --classes ")[2].partition(" its balanced")[0])[
        0
    ].rstrip(",")


def test_timms_order_of_classes_is_named():
    images, labels = lines(4)
    write_folder(
        "grades", names=("grade0", "grade1", "grade2", "grade10"), images=images, labels=labels
    )
    order = advised_classes(refusal(Rows(range(4)), data="grades"))
    assert order == "grade0,grade1,grade2,grade10"
    assert accuracy(loaded(Rows(range(4)), data="grades", classes=order)) == 1


def test_three_of_many_classes_that_have_each_others_outputs_are_named():
    images, labels = lines(16, 480)
    np.savez("lines.npz", images=images, labels=labels)
    network = Rows([*range(13), 14, 15, 13])
    order = advised_classes(refusal(network))
    assert order.endswith(",12,14,15,13") and accuracy(loaded(network, classes=order)) == 1


def test_a_model_that_confuses_two_classes_is_not_told_to_exchange_them():
    images, labels = lines(4)
    np.savez("lines.npz", images=images, labels=labels)
    assert accuracy(loaded(Rows([0, 1, 2, 2]))) == 0.75


def with_two_findings():
    """`mass` and `edema` agree in four images of five. The table has them in that order."""
    random = np.random.RandomState(0)
    mass = random.rand(400) < 0.5
    edema = mass ^ (random.rand(400) < 0.2)
    images = random.randint(0, 64, (400, 16, 16), np.uint8)
    images[mass, 0], images[edema, 1] = 255, 255
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"{number}.png")
    rows = (f"{number}.png,{mass[number]:d},{edema[number]:d}" for number in range(400))
    Path("findings.csv").write_text("\n".join(["file,mass,edema", *rows]))
    return {"data": "findings.csv", "outputs": "multilabel", "label": "edema"}


def test_an_output_that_fits_the_label_better_is_named():
    settings = with_two_findings()
    numbered = advised_classes(refusal(Rows([1, 0]), **settings))
    assert (
        numbered == "0=edema" and accuracy(loaded(Rows([1, 0]), **settings, classes=numbered)) == 1
    )


def test_the_right_output_is_kept_even_if_its_threshold_is_poor():
    network = Rows([0, 1])
    network.register_forward_hook(lambda _, __, scores: scores - torch.tensor([0, 100]))
    assert accuracy(loaded(network, **with_two_findings(), min_accuracy=0.4)) < 0.6


@pytest.mark.parametrize(
    ("turn", "name"),
    [
        (lambda images: images.swapaxes(1, 2), "transposed"),
        (lambda images: images[:, ::-1], "upside down"),
    ],
)
def test_the_orientation_in_which_the_network_was_trained_is_named(turn, name):
    images, labels = lines(3)
    np.savez("lines.npz", images=turn(images), labels=labels)
    network = Rows(range(3))
    message = refusal(network, min_accuracy=0.01)
    assert f"With the images {name} its" in message and "--normalize" not in message
    exec(re.search("network.register.*", message)[0], {"network": network})
    assert accuracy(loaded(network)) == 1


def test_whoever_takes_any_accuracy_gets_a_note():
    images, labels = lines(4)
    np.savez("lines.npz", images=images, labels=labels)
    task = cfreg.load_task(
        data="lines.npz", classifier=Rows([0, 1, 3, 2]), min_accuracy=0, quiet=True
    )
    assert any("With --classes 0,1,3,2" in note for note in task.notes)


def test_chance_is_that_of_the_outputs():
    images, labels = lines(2)
    images[::4, 5, :8] = images[1::4, 5, :8] = 255
    images[::4, 0, 0] = images[1::4, 1, 0] = 200  # half of the images go to a third output
    np.savez("lines.npz", images=images, labels=labels)
    task = loaded(Rows([0, 1, 5, *[15] * 997]), classes="0=0,1=1")
    assert len(task.classes) == 1000 and 0.3 < accuracy(task) < 0.6


def test_a_map_of_scores_is_refused_without_data():
    with pytest.raises(cfreg.UsageError, match=r"\[8, 2, 8, 8\], which is a map of scores"):
        cfreg.load_explainer("wachter", classifier=nn.Conv2d(3, 2, 2, 2), size=16)


def test_a_hook_of_a_cam_tool_is_named():
    network = Rows(range(3))
    network.register_forward_hook(lambda _, __, output: output.retain_grad())
    message = refusal(network, data="toy.npz")
    assert "a forward hook of the classifier fails" in message and "--size" not in message


def test_a_tensor_that_stays_on_another_device_is_named():
    network = Rows(range(3))
    network.offset = torch.zeros(16, device="meta")
    network.register_forward_pre_hook(lambda module, given: given[0] + module.offset)
    message = refusal(network, data="toy.npz")
    assert "tensor offset is a plain attribute" in message and "--size" not in message


def test_cues_are_refused_where_one_classifier_is_loaded():
    for load in (cfreg.load_task, cfreg.audit):
        with pytest.raises(cfreg.UsageError, match="--cues makes a classifier for each cue"):
            load(data="toy.npz", cues="tag", quiet=True)
