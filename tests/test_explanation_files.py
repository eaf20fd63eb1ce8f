"""What `cfreg explain` prints, and what it leaves in its folder."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from support import cli, fade, finish, refused, start, toy_arrays, toy_flags
from toy_networks import FACTORY, trained

IMAGES, LABELS = toy_arrays()


@pytest.fixture(autouse=True)
def scans():
    for name, image in zip(("flat", "upright", "disc"), IMAGES, strict=False):
        Image.fromarray(image).save(f"{name}.png")


def explain(*files, **changes):
    flags = toy_flags("metrics", "perturbations", "factuals", **{"source": "all"} | changes)
    return cli("explain", *files, "--explainer=nearest", *flags)


def pictures(folder="explanations"):
    return {file.name: file.read_bytes() for file in Path(folder).glob("*.png")}


def test_an_earlier_picture_is_neither_lost_nor_left_in_place_of_a_new_one():
    assert explain("flat.png", target=2).returncode == 0
    first = pictures()
    assert sorted(first) == ["flat-nearest-comparison.png", "flat-nearest.png"]
    assert "earlier" not in explain("flat.png", target=2).stdout and pictures() == first

    assert (
        f"is now {Path('explanations/earlier/1/flat-nearest.png')}"
        in explain("flat.png", target=1).stdout
    )
    second = pictures()
    assert (
        second.keys() == first.keys()
        and second != first
        and pictures("explanations/earlier/1") == first
    )

    unanswered = explain("flat.png", target=0)
    assert (
        unanswered.returncode == 1
        and "assigns it to 0 already; name another target" in unanswered.stdout
    )
    assert "→" not in unanswered.stdout and not pictures()
    assert [pictures(f"explanations/earlier/{number}") for number in (1, 2)] == [first, second]


def test_several_images_end_with_a_line_that_names_those_without_a_counterfactual():
    result = explain("flat.png", "upright.png", target=0)
    assert result.returncode == 1 and "upright-nearest-comparison.png" in result.stdout
    assert result.stderr.splitlines()[-1] == (
        "1 of 2 images got a valid counterfactual. The lines above say why these did not: flat.png"
    )


def test_files_of_one_name_never_share_a_picture():
    Path("other").mkdir()
    Image.fromarray(IMAGES[3]).save("other/flat.png")
    Image.fromarray(IMAGES[1]).save("flat-1.png")
    result = explain("flat.png", "other/flat.png", "flat-1.png")
    assert result.returncode == 0 and len(pictures()) == 6 and "earlier" not in result.stdout


def test_with_two_classes_all_sources_and_all_targets_send_each_image_to_the_other_class():
    np.savez("two.npz", images=IMAGES[LABELS < 2], labels=LABELS[LABELS < 2])
    result = explain("flat.png", "upright.png", data="two.npz", target="all")
    assert result.returncode == 0, result.stderr
    for name, other in (("flat", 1), ("upright", 0)):
        made = np.asarray(Image.open(f"explanations/{name}-nearest.png"))
        assert any(np.array_equal(made, image) for image in IMAGES[other::3])
    assert refused(explain("flat.png", target="all"), "name one target")


def test_a_warm_command_imports_nothing_slow(monkeypatch):
    explain("flat.png")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    flags = toy_flags("metrics", "perturbations", "factuals", "workers", source="all")
    result = finish(start("explain", "upright.png", "--explainer=nearest", *flags))
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "torch" in imported
    assert not imported & {"matplotlib", "torchvision", "torch._dynamo"}


def test_an_answer_for_another_folder_keeps_the_first_and_no_answer_leaves_no_picture(site):
    Path("other").mkdir()
    Image.fromarray(IMAGES[1]).save("other/flat.jpg")
    # It finds none for upright.
    site.install("fade", fade("result[images[:, 0].mean(2).amax(1) < 0.5] = torch.nan"))
    flags = ["--explainer=fade", *toy_flags("metrics", "perturbations", "factuals")]
    assert cli("explain", "flat.png", *flags).returncode == 0
    first = pictures()
    result = cli("explain", "other", *flags)
    assert result.returncode == 1 and "fade found no counterfactual" in result.stdout
    assert len(first) == 2 and not pictures() and pictures("explanations/earlier/1") == first


def test_a_network_in_a_file_needs_no_data_and_its_named_class_is_not_explained_as_itself():
    Path("model.py").write_text(FACTORY + "\ndef two():\n    return build(2)\n")
    torch.save(trained(2).state_dict(), "two.pt")
    flags = [
        "--explainer=wachter",
        "--classifier=model.py:two",
        "--weights=two.pt",
        "--size=16",
        "--classes=lying,tall",
    ]
    both_ways = cli("explain", "flat.png", "upright.png", *flags, "--source=all", "--target=all")
    assert both_ways.returncode == 0 and both_ways.stdout.count("→") == 2
    one_way = cli("explain", "flat.png", "upright.png", *flags, "--target=Tall")
    assert (
        one_way.returncode == 1
        and "assigns it to tall already; name another target, such as lying" in one_way.stdout
    )
    assert sorted(pictures()) == ["flat-wachter-comparison.png", "flat-wachter.png"]
