"""What a board and `cfreg verify` make of the submissions that strangers send."""

import base64
import json
import lzma
import tracemalloc
from importlib.resources import files
from pathlib import Path

import pytest
import toy_suite
from toy_suite import publish, run_on_suite, submission

from cfreg.log import PluginLog
from cfreg.plugin.registry import Registry
from cfreg.report.provenance import unused_citation
from support import cli, refused

suite, verify = toy_suite.suite, toy_suite.verify
PUBLISHED = Path(files("cfreg_suites")) / "mnist-1-submissions"


def altered(row, change):
    fields = json.loads((PUBLISHED / f"{row}.json").read_text())
    change(fields)
    Path("altered.json").write_text(json.dumps(fields))
    return "altered.json"


def board(*more):
    rows = json.loads(cli("report", "--suite=mnist-1", "--format=json", *more).stdout)["ranking"]
    return [(row["task"], row["explainer"], row["rank"], row["score"]) for row in rows]


def test_the_same_images_are_one_row_however_they_were_packed():
    def packed_again(fields):
        fields["row"] = "theirs"
        for answers in fields["answers"].values():
            pixels = lzma.decompress(base64.b64decode(answers["packed"]))
            answers["packed"] = base64.b64encode(lzma.compress(pixels, preset=0)).decode()

    expected = [
        (task, "revise (also theirs)" if row == "revise" else row, *rest)
        for task, row, *rest in board()
    ]
    assert board(altered("revise", packed_again)) == expected


@pytest.mark.parametrize(
    ("name", "figure", "words"),
    [
        ("binary/none/closeness", 50, "binary/none/closeness holds 50"),
        ("multiclass/jpeg/steadiness", -0.5, "holds -0.5"),
        ("binary/none/proximity-l1", -3, "holds -3"),
        ("binary/none/specificity", 500, "specificity cannot be"),
        ("binary/none/proximity-l1", 1e300, "holds 1e+300"),
        ("binary/none/closeness", 1, "claims a score"),
    ],
)
def test_an_impossible_figure_is_refused(name, figure, words):
    def change(fields):
        fields["scores"][name][0][3][0] = figure

    assert refused(
        cli("report", "--suite=mnist-1", altered("nearest", change)), "altered.json", words
    )


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda fields: fields["scores"].update(x=[0] * 10**6), "scores.x.0"),
        (lambda fields: fields["scores"].update(x=[[["a"] * 10**6]]), "scores.x.0.0.0"),
        (lambda fields: fields["answers"]["binary"].update(missing=[-1] * 10**6), "missing.0"),
        (lambda fields: fields["plugin"].update(levels=["a"] * 10**6), "plugin"),
        (lambda fields: fields.update(dict.fromkeys(range(10**5))), "keys"),
        (lambda fields: fields["scores"].update(x=[[]] * 3 * 10**6), "entries"),
    ],
)
def test_a_million_wrong_entries_are_refused_in_little_memory(change, words):
    file = altered("identity", change)
    tracemalloc.start()
    result = cli("verify", file)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused(result, "no submission", words) and peak < 60e6


def test_a_published_name_is_refused_and_an_edited_citation_is_said(suite, verify):
    said = run_on_suite("--explainers=fade,nearest").stderr
    assert "nearest holds counterfactuals" in said and "test images" in said
    publish(suite, "run/submissions/nearest.json")
    assert verify(suite.with_name("toy-1-submissions") / "nearest.json").returncode == 0
    fields = submission("fade")
    Path("mine.json").write_text(json.dumps(fields | {"row": "nearest"}))
    assert refused(verify("mine.json"), "published row of that name")
    fields["plugin"] |= {
        "citation": "Ours 2027",
        "bibtex": "@misc{x, author = {Theirs, A.}, year = {2019}}",
    }
    Path("mine.json").write_text(json.dumps(fields))
    result = verify("mine.json")
    assert result.returncode == 0 and "'Ours 2027' does not match the bibtex" in result.stderr
    shown = run_on_suite("--import=again=run/submissions/nearest.json", out="again").stdout
    assert "also again" in " ".join(shown.split()) and "(new)" not in shown


def test_a_citation_that_goes_with_its_bibtex_is_not_doubted():
    accented = PluginLog(
        kind="explainer", citation="Müller et al. (2020)", bibtex=r"@misc{m, M{\"u}ller, 2020}"
    )
    assert not any(map(unused_citation, [accented, *(offer.spec for offer in Registry().offers)]))
