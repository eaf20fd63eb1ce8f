from pathlib import Path

import pytest

from cfreg.errors import UsageError
from cfreg.settings import resolve_config

CLEAN = 'explainers = ["c3lt", "revise"]\npreset = "smoke"\ntarget = "8"\nmin_validity = 0.5\n[revise]\nvae_steps = 3\n'  # noqa: E501


def read(content, **given):
    Path("cfreg.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return resolve_config(Path("cfreg.toml"), given)


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace('["c3lt", "revise"]', '"REVISE, c3lt,"'),
        CLEAN.replace('"8"', "8").replace("smoke", "Smoke"),
        CLEAN.replace("_", "-"),
        CLEAN.replace("[revise]\n", "Revise."),
    ],
)
def test_a_file_as_people_save_it_reads_like_the_clean_one(variant):
    assert read(variant) == read(CLEAN)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "save it as UTF-8"),
        ('data = "C:\\Users\\scans"', "single quotes for a path"),
        ("preset = “smoke”", "line 1"),
        ("factual = 3", "did you mean 'factuals'"),
        ("min_validity = 80", "min_validity='80'"),
        ("explainers = 3.5e400\nseed = true\nclip = 'perhaps'", "clip='perhaps'"),
    ],
)
def test_a_bad_file_names_its_fault(content, message):
    with pytest.raises(UsageError, match=message):
        read(content)


def test_flags_beat_the_file_which_beats_the_preset():
    settings = read('preset = "paper"\nfactuals = 7\nseed = 1', seed=2).run
    assert (settings.data, settings.clip, settings.factuals, settings.seed) == (
        "mnist",
        False,
        7,
        2,
    )


def test_paths_count_from_the_file():
    Path("audit").mkdir()
    Path("audit/a.toml").write_text(
        'data = "scans"\nclassifier = "net.py:build"\nweights = "w.pt"\ntrain = "pkg.mod:fit"'
    )
    settings = resolve_config(Path("audit/a.toml"), {}).run
    assert (settings.data, settings.classifier, settings.train) == (
        "audit/scans",
        "audit/net.py:build",
        "pkg.mod:fit",
    )


@pytest.mark.parametrize("value", ["0.5,0.4,0.3/0.2,0.2,0.2", [[0.5, 0.4, 0.3], [0.2, 0.2, 0.2]]])
def test_forms_of_normalisation(value):
    assert resolve_config(None, {"classifier": "m:f", "normalize": value}).run.normalize == (
        (0.5, 0.4, 0.3),
        (0.2, 0.2, 0.2),
    )


def test_both_names_the_two_tasks():
    assert resolve_config(None, {"tasks": "Both"}).run.tasks == ("binary", "multiclass")
