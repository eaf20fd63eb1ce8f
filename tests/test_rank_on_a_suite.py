"""A run on a suite gives the rank that the suite's board gives, in every file."""

import json
from pathlib import Path

import numpy as np
import pytest
import toy_suite
from toy_suite import publish, run_on_suite

import cfreg
from support import cli, fade, read_csv

suite = toy_suite.suite
pytestmark = pytest.mark.usefixtures("suite")
FAR = "result = 0.6 * result + 0.4 * self.state['mean'].round()"


@pytest.fixture
def published(suite):
    """`nearest` and `fade` are on the board."""
    run_on_suite("--explainers=nearest,fade", out="first")
    for row in ("nearest", "fade"):
        publish(suite, f"first/submissions/{row}.json")
    return suite


def test_every_file_has_the_boards_rank_and_verifies_after_the_board_has_grown(
    published, site, monkeypatch
):
    # Whether the screen disputes this artificial row depends on how the judges' training rounds.
    monkeypatch.setattr("cfreg.results.task.MOST_DISPUTED", 1)
    site.install("far", fade(FAR))
    run = cfreg.bench(
        suite="toy-1", data="toy.npz", explainers="far", workers=0, quiet=True, out="run"
    )
    board = json.loads(cli("report", "--suite=toy-1", "run", "--format=json").stdout)["ranking"]
    ranks = {row["task"]: row["rank"] for row in board if row["explainer"] == "far (new)"}
    assert max(rank or 0 for rank in ranks.values()) > 1
    for ranking in (run.ranking, cfreg.load_run("run").ranking):
        assert {(row["task"], row["explainer"], row["rank"]) for row in ranking} == {
            (t, "far", ranks[t]) for t in ranks
        }
    assert {
        row["task"]: int(row["rank"] or 0) or None for row in read_csv("run/ranking.csv")
    } == ranks
    for format, file in (("markdown", "leaderboard.md"), ("latex", "leaderboard.tex")):
        written = Path("run", file).read_text()
        assert written == cli("report", "run", f"--format={format}").stdout
        assert written == cli("report", "--suite=toy-1", "run", f"--format={format}").stdout
    page = Path("run/report.html").read_text()
    assert (
        "only ranked" not in page
        and '"far (new)":{"views"' in page
        and "--explainers far --suite toy-1" in page
    )

    run_on_suite("--explainers=wachter", out="run")
    publish(published, "run/submissions/wachter.json")
    (earlier,) = Path("run/earlier").iterdir()
    assert cfreg.verify(earlier, workers=0) == [] and Path("run/submissions/far.json").exists()


def test_a_run_that_flatters_itself_on_its_board_does_not_verify():
    run_on_suite("--explainers=fade")
    with np.load("run/board.npz") as stored:
        np.savez("run/board.npz", **{name: np.ones_like(stored[name]) for name in stored})
    assert any("none/closeness differs" in problem for problem in cfreg.verify("run", workers=0))


def test_a_row_that_failed_is_on_the_board_with_its_reason(published, site):
    site.install("faulty", fade("1 / 0"))
    run = cfreg.bench(
        suite="toy-1", data="toy.npz", explainers="faulty,fade", workers=0, quiet=True
    )
    faulty = [row for row in run.ranking if row["explainer"] == "faulty"]
    assert len(faulty) == 2 and all(
        not row["rank"] and "ZeroDivisionError" in row["reason"] for row in faulty
    )
    assert "faulty (new)" in str(run) and cfreg.verify(run.path, workers=0) == []
