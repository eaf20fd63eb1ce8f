"""What a paper takes from a run: scores by image, references, a table, and the command that repeats
it.
"""

import html
import json
import re
import shlex
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

import cfreg
from cfreg.plugin.registry import Registry
from support import ROOT, SCORED, bench, cli, standing

SERIES = ("task", "explainer", "perturbation", "level", "metric")


def test_the_scores_by_image_average_to_every_figure_and_to_the_score():
    run = bench("nearest,identity", repeats=2, **SCORED, **{"weight-noise": {"draws": 3}})
    rows, values = run.per_image(), defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in rows:
        if row["value"] is not None:
            values[tuple(row[name] for name in SERIES)][row["repeat"]][row["image"]].append(
                row["value"]
            )
    means = {
        key: np.mean(
            [np.mean([np.mean(draws) for draws in images.values()]) for images in repeats.values()]
        )
        for key, repeats in values.items()
    }
    expected = {
        tuple(row[name] for name in SERIES): row["mean"]
        for row in run.results
        if row["mean"] is not None
    }
    for name in ("nearest", "identity"):
        expected["multiclass", name, "all", None, "score"] = standing(run, name)["score"]
    assert means == pytest.approx(expected)
    assert {row["draw"] for row in rows if row["perturbation"] == "weight-noise"} == {0, 1, 2}
    assert {row["draw"] for row in rows if row["perturbation"] != "weight-noise"} == {None}
    factuals = json.loads(run.render("json"))["tasks"][0]["repeats"][1]["factuals"]
    assert list(values["multiclass", "nearest", "none", None, "validity"][1]) == factuals


def keys(bibliography):
    return re.findall(r"^@\w+\{(.*),$", bibliography, re.MULTILINE)


def test_the_bib_file_has_each_paper_that_the_run_used_once():
    def metric(name, citation):
        validity = Registry().find("validity").spec.implementation
        return cfreg.MetricSpec(name, validity, sites=("none",), better="higher", citation=citation)

    own = [
        metric("short", "Müller et al. 2020; Li and Wu (2019)"),
        metric("odd", "100% ours, see {here"),
    ]
    run = bench("wachter,nearest", metrics=["invalidation-rate", *own])
    written = (run.path / "cfreg.bib").read_text()
    assert keys(written) == [
        *("cfreg", "pawelczyk2023probabilistically", "black2022consistent", "100oursseehere"),
        *("muller2020", "liandwu2019", "wachter2017counterfactual"),
    ]
    assert "% execution-noise, invalidation-rate\n@inproceedings{pawelczyk" in written
    assert (
        'author = {M\\"uller and others},\n  year = {2020}' in written and r"100\% ours" in written
    )
    assert written.count("{") == written.count("}")
    assert cli("report", run.path, "--format=bibtex").stdout == written


def test_every_entry_of_a_bundled_plugin_agrees_with_its_citation():
    specs = [offer.spec for offer in Registry().offers if offer.spec.bibtex]
    assert len(specs) > 15
    for spec in specs:
        assert re.findall(r"year = \{(\d+)", spec.bibtex) == re.findall(r"\d{4}", spec.citation), (
            spec.name
        )
        initials = [citation.strip()[:2] for citation in spec.citation.split(";")]
        assert re.findall(r"author = \{(..)", spec.bibtex) == initials, spec.name


def test_the_citation_file_names_the_present_version():
    version = re.search(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[
        1
    ]
    assert f"\nversion: {version}\n" in (ROOT / "CITATION.cff").read_text()


def test_the_latex_tables_are_plain_booktabs_with_a_label_each():
    tables = cfreg.load_run(ROOT / "docs/runs/study").render("latex")
    assert re.findall(r"\\label\{(.*)\}", tables) == ["tab:cfreg-binary", "tab:cfreg-multiclass"]
    assert tables.count(r"\begin{tabular}") == tables.count(r"\toprule") == 2
    # The only box shrinks a table that is too wide, and does nothing without graphicx.
    assert r"\providecommand{\resizebox}" in tables and "box" not in tables.replace(
        r"\resizebox", ""
    )
    rows = [line for line in tables.splitlines() if line.endswith(r"\\")]
    assert len({row.count(" & ") for row in rows}) == 1


def repeating(run):
    return shlex.split(
        html.unescape(re.search('class="command">(.*?)</code>', run.render("html"), re.DOTALL)[1])
    )


def test_the_command_on_the_page_repeats_the_run():
    data = dict(np.load("toy.npz"))
    np.savez(
        "-it's $toy.npz",
        images=data["images"],
        labels=np.array(["a, b", "-c", "$(d)"])[data["labels"]],
    )
    Path("run.toml").write_text(
        "clip = false\n[gaussian]\nlevels = [0.2, 0.05]\n[near]\nrate = 0.2\n"
    )
    settings = {
        "data": "-it's $toy.npz",
        "source": ["a, b", "$(d)"],
        "target": "-c",
        "size": "16x20",
        "seed": 3,
    }
    run = bench(
        "near=wachter,nearest",
        config="run.toml",
        sweep="near.steps=3,5",
        wachter={"steps": 9},
        **settings,
    )
    assert cli(*repeating(run)[1:], "--workers=0", "--out=again").returncode == 0
    first, again = (
        json.loads(Path(folder, "run.json").read_text()) for folder in (run.path, "again")
    )
    assert cfreg.load_run("again").results == run.results
    assert again["plugins"] == first["plugins"]
    # The same classes, as typed.
    assert again["settings"] == first["settings"] | {"source": ["a", "b", "$(d)"]}


def test_the_page_says_what_the_command_cannot_repeat():
    page = bench({"mine": lambda images: images}).render("html")
    assert "Python objects for mine" in page and "did not record" not in page
    assert "did not record which settings" in cfreg.load_run(ROOT / "tests/runs/format-1").render(
        "html"
    )
