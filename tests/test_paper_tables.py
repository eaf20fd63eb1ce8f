"""Tables for a paper: chosen rows and columns, bold, marks, and runs on different data side by
side.
"""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from scipy.stats import ttest_rel
from statsmodels.stats.multitest import multipletests

import cfreg
from cfreg.report.formats import render
from cfreg.stored.open import read_report
from support import ROOT, cli, refused

LEAVES, SWEEP, WRAPPERS = (ROOT / "docs/runs" / name for name in ("leaves", "sweep", "wrappers"))


def report(*arguments):
    result = cli("report", *arguments)
    assert result.returncode == 0, result.stderr
    return result.stdout


def on_leaves(row):
    (score,) = (one["score"] for one in cfreg.load_run(LEAVES).ranking if one["explainer"] == row)
    return f"{score:.1f}"


def first_table(markdown):
    """Its lines of cells, without their small print."""
    header, _, *lines = re.search(r"(^\|.*\n)+", markdown, re.MULTILINE)[0].splitlines()
    return [
        [cell.partition("<br>")[0].strip() for cell in line.split("|")[1:-1]]
        for line in (header, *lines)
    ]


def records(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_chosen_rows_keep_their_ranks_and_the_best_ranked_figure_is_bold():
    chosen = ["--rows=Nearest,random,revise,c3lt", "--columns=proximity-l1,input,score,validity"]
    rank = {line[1]: line[0] for line in first_table(report("--suite=mnist-1"))}
    assert int(rank["nearest"].split("–")[-1]) > 4  # so it is not a rank among the chosen rows
    assert first_table(report("--suite=mnist-1", *chosen)) == [
        ["rank", "explainer", "proximity-l1 ↓", "input ↑", "score ↑", "validity ↑"],
        [rank["nearest"], "nearest", "40.2", "0.90", "44.3", "1.00"],
        ["–", "random", "114.3", "1.00", "8.6", "1.00"],
        [rank["revise"], "revise", "**32.4**", "0.56", "45.0", "1.00"],
        [rank["c3lt"], "c3lt", "34.2", "**0.91**", "**58.1**", "1.00"],
    ]


def test_figures_that_look_the_same_are_bold_together():
    table = first_table(report("--suite=mnist-1", "--rows=retouch,sns,revise", "--columns=model"))
    assert [line[2] for line in table[1:]] == ["**1.00**", "**1.00**", "0.95"]


def test_the_choice_holds_in_every_format():
    chosen = [LEAVES, "--rows=wachter,nearest", "--columns=steadiness:jpeg,score"]
    for format in ("text", "markdown", "latex", "csv"):
        text = report(*chosen, f"--format={format}")
        assert "retouch" not in text and text.index("wachter") < text.index("nearest")
    page = report(*chosen, "--format=html")
    assert (
        re.findall(r'<tr data-name="(\w+)"', page)[:2] == ["wachter", "nearest"]
        and '-name="retouch"' not in page
    )
    content, run = json.loads(report(*chosen, "--format=json")), cfreg.load_run(LEAVES)
    whole = {row["explainer"]: row for row in run.ranking}
    assert content["ranking"] == [whole["wachter"], whole["nearest"]]
    jpeg, score = content["results"][2:]
    assert (score["mean"], score["low"]) == (whole["nearest"]["score"], whole["nearest"]["low"])
    assert jpeg | {"reason": ""} in run.results and jpeg["perturbation"] == "jpeg"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--rows=neerest"], ["--rows", "did you mean 'nearest'"]),
        (["--columns=score,beauty"], ["--columns", "'beauty'", "closeness"]),
        (["--columns=steadiness:jpg"], ["did you mean 'steadiness:jpeg'"]),
        (["--against=mine"], ["--against", "retouch"]),
        (["--rows=nearest", "--against=wachter"], ["add it to --rows"]),
        (["--format=differences"], ["--against"]),
        ([SWEEP, "--sort=validity"], ["--rows"]),
    ],
)
def test_a_choice_that_cannot_be_met_is_one_line(options, words):
    assert refused(cli("report", LEAVES, *options), *words)


def test_marks_and_the_file_of_differences_agree_with_scipy_and_statsmodels():
    options = [
        LEAVES,
        "--rows=retouch,nearest,wachter",
        "--columns=closeness,confirmed,specificity",
        "--against=nearest",
    ]
    found, values = records(report(*options, "--format=differences")), {}
    for one in cfreg.load_run(LEAVES).per_image():
        value = float("nan") if one["value"] is None else one["value"]
        values.setdefault((one["explainer"], one["metric"]), []).append(value)
    tests = [
        ttest_rel(
            values[row["explainer"], row["metric"]],
            values["nearest", row["metric"]],
            nan_policy="omit",
        )
        for row in found
    ]
    p_values = [float(test.pvalue) for test in tests]
    is_sure, corrected, *_ = multipletests(p_values, method="holm")
    assert [float(row["p"]) for row in found] == pytest.approx(p_values, rel=1e-5, abs=0)
    assert [float(row["p_holm"]) for row in found] == pytest.approx(
        corrected.tolist(), rel=1e-5, abs=0
    )

    markdown = report(*options)
    header, *lines = first_table(markdown)
    assert "Holm's correction for the 6 comparisons" in markdown and is_sure.any()
    for row, test, sure in zip(found, tests, is_sure, strict=True):
        cell = next(line for line in lines if line[1] == row["explainer"])[
            header.index(f"{row['metric']} ↑")
        ]
        assert cell.strip("*.0123456789") == (
            "" if not sure else "◦" if test.statistic > 0 else "•"
        )


def test_a_lower_distance_is_marked_as_better():
    table = first_table(
        report(
            "--suite=mnist-1",
            "--rows=nearest,revise",
            "--columns=proximity-l1",
            "--against=nearest",
        )
    )
    assert [line[2] for line in table[1:]] == ["40.2", "**32.4**◦"]


def test_a_new_row_of_a_board_goes_by_its_plain_name():
    board = read_report(LEAVES)
    text = board.log.model_dump_json().replace('"retouch"', '"mine (new)"')
    log = type(board.log).model_validate_json(text)
    renamed = type(board)(
        log, {key.replace("retouch", "mine (new)"): one for key, one in board.scores.items()}, {}
    )
    table = first_table(
        render(renamed, "markdown", rows=["nearest", "mine"], columns="score", against="mine")
    )
    assert [line[1:] for line in table[1:]] == [
        ["nearest", f"{on_leaves('nearest')}•"],
        ["mine (new)", f"**{on_leaves('retouch')}**"],
    ]


def test_runs_on_different_data_stand_side_by_side_and_are_not_pooled():
    assert first_table(report(SWEEP, LEAVES, "--rows=nearest,revise-0_01,retouch")) == [
        ["explainer", "mnist binary: score ↑", "mnist multiclass: score ↑", "leaves: score ↑"],
        ["nearest", "–", "–", on_leaves("nearest")],
        [r"revise-0\_01", "39.5", "49.0", "–"],
        ["retouch", "–", "–", f"**{on_leaves('retouch')}**"],
    ]
    alone = {"mnist": SWEEP, "leaves": LEAVES}
    expected = [
        {"data": data, **row}
        for data, run in alone.items()
        for row in records(report(run, "--format=csv"))
    ]
    assert records(report(SWEEP, LEAVES, "--format=csv")) == expected
    assert "leaves: score" in report(SWEEP, LEAVES, "--format=html")


@pytest.mark.figures
def test_figures_show_the_choice(monkeypatch):
    written = []
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, *_, **__: written.extend(texts(figure))
    )

    def texts(figure):
        return [
            one.get_text() for one in figure.findobj(lambda artist: hasattr(artist, "get_text"))
        ]

    report(LEAVES, "--rows=wachter,nearest", "--columns=input", "--figures=paper")
    assert Path("paper/columns.pdf").exists() and {"input ↑", "wachter"} <= set(written)
    assert not [text for text in written if "retouch" in text or "steadiness" in text]


def test_a_runs_own_figures_are_not_replaced():
    shutil.copytree(LEAVES, "run")
    assert refused(cli("report", "run", "--figures=run/figures"), "own figures")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdfLaTeX")
@pytest.mark.parametrize(
    ("packages", "options"),
    [
        (
            "booktabs",
            [
                "--suite=mnist-1",
                "--rows=revise,countergan,c3lt,interpolation,ace",
                "--columns=score,confirmed,closeness,input,model,execution",
                "--against=revise",
            ],
        ),
        (
            "booktabs,graphicx",
            [WRAPPERS, LEAVES, "--columns=score,input,proximity-l1", "--against=nearest"],
        ),
        ("booktabs,graphicx", [SWEEP]),
    ],
)
def test_tables_compile_and_fit_a_column_of_a_two_column_paper(packages, options):
    tables = report(*options, "--format=latex")
    preamble = rf"\documentclass[twocolumn]{{article}}\usepackage{{{packages}}}"
    Path("paper.tex").write_text(
        "\n".join([preamble, r"\begin{document}", tables, r"\end{document}"])
    )
    result = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "paper"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "Overfull" not in result.stdout, result.stdout
