"""What is written for others names no folder and holds no secret."""

from pathlib import Path

import pytest

from cfreg.run.collect import redacted


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{here}/Acme trial/nets/best.pt", "best.pt"),
        ("Acme trial/nets/net.py:build", "net.py:build"),
        ("{here}/Acme trial/nets", "FOLDER"),
        ("hub:{here}/Acme trial/", "hub:FOLDER"),
        ("cannot read {here}/Acme trial/gone/a.png: denied", "cannot read a.png: denied"),
        (
            "nothing in {here}/Acme trial, or in {here}/Acme trial/nets.",
            "nothing in FOLDER, or in FOLDER.",
        ),
        ("{here}/Acme trial/nets.npz", "nets.npz"),
        ('  File "/on another/machine/of acme/net.py", line 3', '  File "net.py", line 3'),
        ("PosixPath('../{name}/Acme trial/a b.pt')", "PosixPath('a b.pt')"),
        ("file://{here}/Acme trial/a.pt", "file:a.pt"),
        ("https://me:hunter2@example.org/a/b", "https://**********@example.org/a/b"),
    ],
)
def test_a_path_keeps_only_the_name_of_its_file(text, expected):
    Path("Acme trial/nets").mkdir(parents=True)
    assert redacted(text.format(here=Path.cwd(), name=Path.cwd().name)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "hub:google/vit@0a1b",
        "multiclass/0/explain/a/none/0",
        "x / 255 / 2",
        "x /255",
        "0.5/0.2",
        "<b>a</b>",
        "leaves",
        "leaves/",
        "in leaves/, twice",
        "https://example.org/usr/lib/a",
    ],
)
def test_other_text_stays(text):
    Path("leaves").mkdir()
    assert redacted(text) == text


def test_paths_are_found_at_any_depth():
    assert redacted({"a": [1, ("/no/such/a.pt", None)], "b": "b"}) == {
        "a": [1, ("a.pt", None)],
        "b": "b",
    }
