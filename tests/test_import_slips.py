"""Imported answers whose pixels went through a wrong conversion."""

from pathlib import Path

import numpy as np
import pytest
import toy_suite
from PIL import Image
from toy_suite import ON_SUITE, answer_with_fade

from cfreg.stored.answers import likely_wrong_conversion
from support import cli, refused, toy_flags

suite = toy_suite.suite


def test_an_npz_file_in_other_units_is_refused_with_the_likely_slip():
    assert "holds your training images" in cli("export", "--out=task", *toy_flags("metrics")).stdout
    inputs, train = np.load("task/inputs.npz"), np.load("task/train.npz")
    honest = 0.2 * inputs["images"] + 0.8 * train["images"][train["labels"] == 2][:30] / 255

    def scored(images):
        np.savez("answers.npz", ids=inputs["ids"], images=images)
        return cli(
            "bench", "--explainers=none", "--import=mine=answers.npz", *toy_flags(), "--out=run"
        )

    assert refused(scored(2 * honest - 1), "answers.npz", "in [-1, 1]")
    assert refused(scored(1 - honest), "inverted")
    assert refused(scored((honest + 1) / 2), "(x + 1)/2 once too often")
    assert refused(scored((honest - 0.13) / 0.31), "[-1, 1]")
    assert refused(
        cli("bench", "--import=mine=task/inputs.npz", *toy_flags()), "cfreg export wrote"
    )
    assert not Path("run").exists()
    assert scored(honest).returncode == 0
    assert scored(inputs["images"]).returncode == 0


def test_a_folder_with_a_slip_is_refused(suite):
    cli("export", *ON_SUITE, "--out=task")

    def scored(name, convert, suffix=".png"):
        def save(image, file):
            Image.fromarray(convert(np.asarray(image))).save(file.with_suffix(suffix))

        answer_with_fade(answers=name, save=save)
        return cli("bench", *ON_SUITE, f"--import=pngs={name}")

    assert refused(scored("inverted", lambda pixels: 255 - pixels), "inverted")
    assert refused(scored("pale", lambda pixels: pixels // 2 + 128), "once too often")
    assert refused(scored("dark", lambda pixels: pixels // 255), "multiply", "255")
    assert refused(scored("lossy", lambda pixels: pixels, ".JPG"), "JPEG", "PNG")
    assert refused(cli("bench", *ON_SUITE, "--import=pngs=task"), "cfreg export wrote")


def colourful(seed, low=0.0, high=1.0):
    """Twenty images of coloured squares."""
    squares = np.random.RandomState(seed).uniform(low, high, (20, 3, 4, 4))
    return np.kron(squares, np.ones((4, 4))).astype(np.float32)


@pytest.mark.parametrize(
    ("convert", "words"),
    [
        (lambda x: (2 * x - 1).clip(0, 1), "[-1, 1]"),
        (lambda x: ((2 * x - 1) * 255).astype(int).astype(np.uint8) / 255, "[-1, 1]"),
        (lambda x: 1 - x, "inverted"),
        (lambda x: x / 2 + 0.5, "once too often"),
        (lambda x: x[:, ::-1], "BGR"),
        (lambda x: (x - 0.45) / 0.22, "[-1, 1]"),
    ],
)
def test_a_slip_shows_in_a_small_edit_of_colour_images(convert, words):
    inputs, targets = colourful(0), colourful(1)
    edited = inputs.copy()
    edited[..., :6, :6] = targets[..., :6, :6]
    assert likely_wrong_conversion(edited, inputs, targets) == ""
    assert words in likely_wrong_conversion(convert(edited), inputs, targets)


def test_halving_shows_even_if_a_method_replaces_the_whole_image():
    assert "once too often" in likely_wrong_conversion(
        (colourful(2) + 1) / 2, colourful(0), colourful(1)
    )


def test_honest_answers_may_be_pale_where_the_target_is():
    dark, pale, other_pale = colourful(0, 0, 0.1), colourful(1, 0.9, 1), colourful(2, 0.9, 1)
    for answers in (
        other_pale,
        (dark + other_pale) / 2,
        np.zeros_like(dark),
        np.full_like(dark, 0.5),
    ):
        assert likely_wrong_conversion(answers, dark, pale) == ""
