"""`cfreg audit` as a user runs it, its folder, and its page in a browser."""

from pathlib import Path

import numpy as np
import pytest
from audited import two_models
from browsing import chromium, cut_off, opened

import cfreg
from support import cli, read_csv, refused

LOOK = ["colour", "saturation", "brightness", "contrast", "sharpness", "noise", "compression"]
NAMES = ["</td><script>alert(1)</script>", "=1+1 & {{ 2 }}"]


def flags(**changes):
    settings = two_models() | {"explainer": "none"} | changes
    return [
        *(f"--{name}={value}" for name, value in settings.items() if name != "regions"),
        "--set=regions.model=none",
    ]


def test_it_writes_a_row_for_each_aspect_and_fails_above_a_limit():
    passed = cli("audit", *flags(), "--fail-above=brightness=0.1")
    assert passed.returncode == 0, passed.stderr
    assert passed.stdout.startswith(
        "The model relies on colour: the colour of an image of another class flips 100%"
    )
    assert passed.stdout.endswith(
        "passed: every limit of --fail-above is surely kept (brightness)\n"
    )
    assert "asking about 60 images: colour" in passed.stderr
    flips = {row["aspect"]: row["flips"] for row in read_csv("audit/reliance.csv")}
    assert list(flips) == [*LOOK, "border", "background", "subject", "marks"]
    assert (flips["colour"], flips["brightness"], flips["border"], flips["marks"]) == (
        "1.0000",
        "0.0000",
        "0.0000",
        "",
    )
    failed = cli("audit", *flags(), "--fail-above=noise=0.1,colour=0.1")
    assert (
        failed.returncode == 1
        and "failed: colour flips 100%" in failed.stderr
        and "passed" not in failed.stdout
    )


@pytest.mark.parametrize(
    ("more", "said"),
    [
        (
            ["--fail-above=brightness=0.1", "--against=dark.pt"],
            "for the second model, brightness flips 100%",
        ),
        (["--fail-above=brightness=0.02"], "not sure to be under 2.0%"),
        (
            ["--fail-above=background=0.5"],
            "background was not tested, because the model that finds",
        ),
    ],
)
def test_the_gate_passes_only_what_is_sure_for_both_models(more, said):
    result = cli("audit", *flags(), *more)
    assert result.returncode == 1 and said in result.stderr


def test_two_files_of_one_name_are_told_apart():
    settings = two_models()
    for folder, file in (("v1", "warm.pt"), ("v2", "dark.pt")):
        Path(folder, "weights").mkdir(parents=True)
        Path(file).rename(f"{folder}/weights/best.pt")
    audit = cfreg.audit(
        **settings | {"weights": "v1/weights/best.pt"},
        against="v2/weights/best.pt",
        explainer="none",
    )
    assert "(v2/best.pt) was compared with the first model (v1/best.pt)" in str(audit)


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--fail-above=color=0.1", "no aspect"),
        ("--fail-above=colour=10", "share"),
        ("--against=absent.pt", "absent.pt"),
        ("--explainer=nearst", "did you mean 'nearest'"),
        ("--groups=site", "needs a table"),
        ("--masks=.", "no image files"),
        ("--out=model.py/audit", "is a file"),
    ],
)
def test_a_slip_is_refused_before_anything_is_written(flag, said):
    assert refused(cli("audit", *flags(), flag), said) and not Path("audit").exists()


def test_it_replaces_only_its_own_files():
    settings = two_models() | {"explainer": "none", "out": "audit", "quiet": True}
    cfreg.audit(**settings)
    Path("audit/notes.txt").write_text("mine")
    cfreg.audit(**settings | {"weights": "dark.pt"})
    assert "relies on brightness" in Path("audit/report.html").read_text()
    assert "relies on colour" in Path("audit/earlier/1/report.html").read_text()
    assert Path("audit/notes.txt").read_text() == "mine"


def test_the_page_has_the_notes_of_the_terminal_and_no_training_image():
    given = flags(explainer="nearest", data="held-out.npz")
    with np.load("data.npz") as split:
        np.savez("held-out.npz", images=split["train_images"], labels=split["train_labels"])
    result = cli("audit", *given)
    page = Path("audit/report.html").read_text()
    assert (
        "a fifth of each class is held out" in result.stderr
        and "a fifth of each class is held out" in page
    )
    assert (
        "answered with private training images" in page
        and "<img" not in page.partition('id="kinds"')[2]
    )


def test_the_figures_outlast_an_explainer_that_fails():
    def broken(images):
        raise RuntimeError("no luck")

    with pytest.raises(Exception, match="no luck"):
        cfreg.audit(**two_models(), explainer=broken, out="audit", quiet=True)
    assert read_csv("audit/reliance.csv")[0]["flips"] == "1.0000"


def test_the_page_answers_the_three_questions_and_keeps_names_as_text(tmp_path):
    settings = two_models(NAMES) | {"weights": tmp_path / "warm.pt", "data": tmp_path / "data.npz"}
    cfreg.audit(
        **settings, against=tmp_path / "dark.pt", explainer="nearest", out="audit", quiet=True
    )
    assert all(str(tmp_path) not in file.read_text() for file in Path("audit").iterdir())
    assert {row["class"] for row in read_csv("audit/classes.csv")} == {NAMES[0], f"'{NAMES[1]}"}
    with chromium() as browser:
        for width in (390, 1280):
            with opened(browser, tmp_path / "audit/report.html", width) as page:
                assert page.inner_text("h1").startswith("The model relies on colour")
                assert "Only a person" in page.inner_text("#summary")
                assert "--against" in page.inner_text("#next")
                assert "(dark.pt) was compared with the first model (warm.pt)" in page.inner_text(
                    "#comparison"
                )
                assert (
                    page.locator("#chart figcaption").bounding_box()["y"]
                    < page.locator(".bar").first.bounding_box()["y"]
                )
                assert page.locator("a[href='classes.csv']").count() == 1
                assert page.locator(".examples img").first.bounding_box()["width"] > 150
                assert "relies less on colour, which flips 0%" in page.inner_text("#comparison")
                assert all(name in page.inner_text("#classes") for name in NAMES)
                assert "of the changes" in page.inner_text(
                    "#kinds"
                ) and "holds example test" in page.inner_text("body")
                assert page.evaluate(
                    "[...document.images].every((image) => image.naturalWidth === 40)"
                )
                assert page.locator("script").count() == 0 and cut_off(page) == []
