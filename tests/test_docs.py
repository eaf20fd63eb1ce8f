"""The docs' code runs, and their generated parts are current."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cfreg
from cfreg.report.tables import update_block
from cfreg.results.statistics import REPLICATES, Bootstrap, Estimate
from cfreg.settings import resolve_config
from cfreg.testing import check_plugin
from support import ROOT, bench, cell, cli, read_csv, toy_flags


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_generated_pages_agree_with_the_code_and_the_run_records():
    for page, name, content in runpy.run_path(str(ROOT / "docs/generate.py"))["blocks"]():
        copy = Path(shutil.copy(page, "page.md"))
        update_block(copy, content, name)
        assert copy.read_text() == page.read_text(), f"{page} is out of date: run `make docs`"


@pytest.mark.parametrize(
    ("limit", "expected"), [(0.05, "holds"), (0.01, "undecided"), (0, "does not hold")]
)
def test_no_failure_in_100_does_not_prove_a_claim_of_under_one_in_100(limit, expected):
    verdict = runpy.run_path(ROOT / "docs/claims.py")["verdict"]
    failures = Bootstrap(0, [range(100)]).estimate([np.zeros((100, 1))], bounds=(0, 1))
    assert verdict(Estimate(limit, 1, np.full(REPLICATES, limit)), failures) == expected


def test_the_tutorial_works_as_written(site):
    (start, finish, *_), source = (
        code_blocks("plugins.md", "sh"),
        code_blocks("plugins.md", "python")[0],
    )
    assert len(source.splitlines()) <= 30
    for line in (start + finish).splitlines():
        program, *arguments = shlex.split(line)
        if program == "pip":
            Path("cfreg-shift/cfreg_shift/explainer.py").write_text(source)
            options = ["--no-deps", "--no-build-isolation", "--no-index", "--target", site.path]
            subprocess.run(
                [sys.executable, "-m", "pip", "install", *options, arguments[-1]], check=True
            )
            site.forget()
        else:
            faster = (
                ["--workers=0", "--perturbations=gaussian", "--metrics=validity"]
                if "bench" in arguments
                else []
            )
            assert cli(*arguments, *faster).returncode == 0
    rows = read_csv(next(Path("runs").iterdir()) / "results.csv")
    assert next(row["mean"] for row in rows if row["explainer"] == "shift") == "1"


def test_the_other_plugin_examples_pass_their_checks():
    names = {}
    for block in code_blocks("plugins.md", "python")[1:-1]:
        exec(block, names)
    check_plugin(cfreg.ExplainerSpec("painter", names["Painter"]))
    check_plugin(cfreg.ExplainerSpec("overshoot", names["Overshoot"]))
    check_plugin(cfreg.PerturbationSpec("prune", names["Prune"], site="model"))
    check_plugin(cfreg.MetricSpec("worst", names["WorstPixel"], sites=("input",), better="lower"))


def test_the_wrapper_example_is_short_and_goes_further_than_what_it_wraps():
    source, names = (
        next(block for block in code_blocks("plugins.md", "python") if "Overshoot" in block),
        {},
    )
    exec(source, names)
    run = bench(["wachter", {"far": names["Overshoot"]}], far={"inner": "wachter"})
    near, far = (cell(run, row, "proximity-l1")["mean"] for row in ("wachter", "far"))
    assert len(source.splitlines()) <= 30 and near < far <= 1.1 * near


def test_the_script_for_an_outside_method_gives_a_file_that_imports():
    assert cli("export", "--out=task", *toy_flags("metrics")).returncode == 0
    exec(
        code_blocks("plugins.md", "python")[-1],
        {"my_method": lambda classifier, images, targets, seeds: images},
    )
    result = cli("bench", "--explainers=none", "--import=mine=answers.npz", *toy_flags())
    assert result.returncode == 0 and "mine is unranked: validity 0.00" in result.stdout


def test_the_python_and_toml_examples_run():
    names = {}
    exec(code_blocks("python.md", "python")[0], names)
    assert not names["run"].failed and {row["explainer"] for row in names["run"].ranking} == {
        "brighten",
        "wachter",
    }
    Path("example.toml").write_text(code_blocks("cli.md", "toml")[0])
    assert resolve_config(Path("example.toml"), {}).plugins == {"revise": {"steps": 80}}


def test_the_studys_objectives_are_settings_that_the_methods_take():
    result = cli(
        "bench", f"--config={ROOT}/examples/study-objectives.toml", *toy_flags(), "--dry-run"
    )
    assert result.returncode == 0 and all(
        f"{name}-study" in result.stdout for name in ("revise", "countergan", "c3lt")
    )


PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("plugins/*/README.md")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub("[.,]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
