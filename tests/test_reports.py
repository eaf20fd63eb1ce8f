"""Reports, merging and verification."""

import csv
import html
import json
import re
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import cfreg
from cfreg.files import file_digest
from cfreg.report.tables import escape_latex
from support import ROOT, bench, cli, fade, read_csv, refused, toy_arrays, toy_flags

NAMES = ["a|b", "<b>x</b>", "50%_off", "=1+1"]


@pytest.mark.figures
def test_class_names_stay_text_in_every_format():
    images, labels = toy_arrays(200)
    images[1::6], labels[1::6] = 255 - images[1::6], 3
    np.savez("toy.npz", images=images, labels=np.array(NAMES)[labels])
    run = bench("nearest,wachter", source=[NAMES[0], NAMES[1], NAMES[3]], target=NAMES[2])
    assert r"&lt;b&gt;x&lt;/b&gt;, =1+1, a\|b → 50%\_off" in run.render("markdown")
    page = (run.path / "report.html").read_text()
    assert all(html.escape(name) in page for name in NAMES) and "<b>x" not in page
    assert "data:image/png" in page and not re.search(r"(src|<link [^>]*href)=\"(?!data:|#)", page)
    assert (
        r"\textless{}b\textgreater{}x\textless{}/b\textgreater{}, =1+1, "
        r"a\textbar{}b $\rightarrow$ 50\%\textunderscore{}off" in run.render("latex")
    )
    assert json.loads(run.render("json"))["tasks"][0]["classes"] == sorted(NAMES)
    for file in ("results.csv", "ranking.csv"):
        assert not any(
            field.startswith("=")
            for row in csv.reader((run.path / file).read_text().splitlines())
            for field in row
        )


def test_two_hyphens_do_not_become_a_dash_in_latex():
    assert escape_latex("--set a-b – c") == "-{}-set a-b -- c"


def test_report_gives_back_what_the_run_wrote_with_no_plugin_installed(monkeypatch):
    bench("nearest,identity", out="run")
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
    for format, file in (
        ("markdown", "leaderboard.md"),
        ("csv", "results.csv"),
        ("latex", "leaderboard.tex"),
    ):
        assert cli("report", "run", f"--format={format}").stdout == Path("run", file).read_text()
    assert json.loads(cli("report", "run", "--format=JSON").stdout)["ranking"][-1]["rank"] is None
    assert refused(cli("report", "elsewhere"), "not a run folder")


def test_sort_orders_by_one_metric_and_keeps_the_unranked_below():
    run = bench(
        "nearest,wachter,constant",
        min_specificity=0.55,
        factuals=20,
        metrics="all",
        perturbations="gaussian",
    )

    def order(metric):
        return re.findall(
            r"^\| \S+ \| (\w+)<br>",
            run.render("markdown", sort=metric, headline=True),
            re.MULTILINE,
        )

    assert order("proximity-l1") == ["wachter", "nearest", "constant"]
    assert order("lof") == ["nearest", "wachter", "constant"]


def test_merged_runs_equal_one_run_of_all():
    bench("nearest,random", out="first")
    bench("wachter,nearest", out="second")
    together, merged = bench("nearest,random,wachter"), cfreg.load_run("first", "second")
    assert (merged.results, merged.ranking) == (together.results, together.ranking)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed differs: 0 against 1"),
        ({"gaussian": {"levels": 0.2}}, "gaussian.levels differs"),
        ({"source": "0,2", "target": "1"}, "target differs"),
    ],
)
def test_runs_that_differ_name_the_setting(change, words):
    bench("nearest", out="first")
    bench("identity", out="second", **change)
    assert refused(cli("report", "first", "second"), words)


def test_update_rewrites_only_the_marked_block():
    bench("nearest", out="run")
    before, after = (
        "\ufeff# Mine é\r\n<!-- cfreg:start -->".encode(),
        b"<!-- cfreg:end -->\r\nMine too",
    )
    Path("README.md").write_bytes(before + b"\r\nold table\r\n" + after)
    for _ in range(2):
        assert cli("report", "run", "--update=README.md", "--headline").returncode == 0
    page = Path("README.md").read_bytes()
    assert page.startswith(before) and page.endswith(after) and b"old table" not in page
    assert page.count(b"| nearest") == 1 and page.count(b"\n") == page.count(b"\r\n")
    assert refused(
        cli("report", "run", "--update=README.md", "--block=other"), "<!-- cfreg:start other -->"
    )
    assert Path("README.md").read_bytes() == page


@pytest.fixture
def run_of_a_removed_plugin(site):
    record = site.install("gone", fade())
    bench("gone,identity", out="run")
    shutil.rmtree(record)
    shutil.rmtree(site.path / "cfreg_gone")
    shutil.rmtree("cache")
    site.forget()


def verify():
    return cli("verify", "run", "--workers=0")


def test_verify_needs_no_explainer_and_names_an_altered_number(run_of_a_removed_plugin):
    assert verify().returncode == 0
    table = Path("run/results.csv")
    table.write_text(
        table.read_text().replace("identity,none,,validity,0,", "identity,none,,validity,0.5,")
    )
    result = verify()
    assert result.returncode == 1
    assert (
        result.stdout
        == "results.csv: multiclass,identity,none,,validity: mean is 0.5, but the evidence gives 0\n"  # noqa: E501
    )


def test_verify_names_the_cell_of_an_altered_image_even_if_its_checksum_is_forged(
    run_of_a_removed_plugin,
):
    name = "multiclass/0/explain/gone/none/0"
    file, manifest_file = (
        Path(f"run/evidence/{name}.safetensors"),
        Path("run/evidence/manifest.json"),
    )
    images = load_file(file)["images"].copy()
    images[3] *= 0.9
    save_file({"images": images}, file)
    assert f"{name}.safetensors was altered" in verify().stdout
    manifest = json.loads(manifest_file.read_text())
    manifest["files"][name]["checksum"] = file_digest(file)
    manifest_file.write_text(json.dumps(manifest))
    result = verify()
    assert result.returncode == 1 and "multiclass,gone,none,,proximity-l1: mean is" in result.stdout
    assert "identity" not in result.stdout


def test_verify_notices_an_altered_rank_or_page(run_of_a_removed_plugin):
    ranking = Path("run/ranking.csv")
    ranking.write_text(ranking.read_text().replace("identity,,", "identity,1,"))
    Path("run/leaderboard.md").write_text("We won.")
    assert (
        "identity: rank is 1" in verify().stdout
        and "leaderboard.md is not as the run wrote it" in verify().stdout
    )


def test_a_run_from_a_newer_format_is_neither_read_nor_replaced():
    bench("nearest", out="run")
    Path("run/run.json").write_text('{"format": 99}')
    for command in (["report", "run"], ["verify", "run"], ["bench", "--out=run"]):
        assert refused(cli(*command), "format 99", "upgrade cfreg")


def test_a_column_keeps_one_number_of_decimals():
    page = cli("report", "--suite=mnist-1", "--headline").stdout.replace("**", "")
    rows = [
        re.findall(r"\| (?:&lt;)?\d+\.(\d+)", line)
        for line in page.partition("### multiclass")[0].splitlines()
    ]
    decimals = [tuple(map(len, row)) for row in rows if len(row) == 8]
    assert len(decimals) > 5 and len(set(decimals)) == 1


def test_a_perturbation_that_was_not_set_up_is_no_note_under_the_leaderboard():
    run = bench("nearest", perturbations="gaussian,checkpoints")
    assert "checkpoints" not in str(run) and "--set checkpoints.files" in run.render()


@pytest.mark.parametrize(
    "what", ["--suite=mnist-1", ROOT / "tests/runs/format-2"], ids=["suite", "run"]
)
def test_tables_fit_a_narrow_terminal_and_lose_no_figure(what, monkeypatch):
    def printed(columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        return cli("report", what, "--format=text").stdout

    narrow, wide = printed(60), printed(120)
    assert max(map(len, narrow.splitlines())) <= 60 < max(map(len, wide.splitlines()))
    assert not Counter(re.findall(r"\d+\.\d+[],]", wide)) - Counter(
        re.findall(r"\d+\.\d+[],]", narrow)
    )
    monkeypatch.setenv("COLUMNS", "60")
    assert max(map(len, cli("list").stdout.splitlines())) <= 60


def test_out_may_be_the_folder_that_the_shell_is_in(monkeypatch):
    Path("here").mkdir()
    monkeypatch.chdir("here")
    bench("nearest", data="../toy.npz", out=".")
    Path("notes.txt").write_text("mine")
    bench("identity", data="../toy.npz", out=".")
    assert [row["explainer"] for row in read_csv("ranking.csv")] == ["identity"]
    assert Path("notes.txt").read_text() == "mine" and not list(Path("..").glob(".here*"))
    monkeypatch.chdir("evidence")
    assert refused(cli("bench", "--out=.."), "the folder that you are in")


def test_an_earlier_run_stays_whole_if_the_new_one_cannot_be_moved_in(monkeypatch):
    def files():
        return {file: file.read_bytes() for file in Path("run").rglob("*") if file.is_file()}

    def move(source, destination, move=shutil.move):
        if ".cfreg-new-" in str(source) and source.name == "results.csv":
            raise OSError(28, "No space left on device")
        return move(source, destination)

    bench("nearest", out="run")
    before = files()
    monkeypatch.setattr(shutil, "move", move)
    assert (
        "No space left" in cli("bench", "--explainers=identity", "--out=run", *toy_flags()).stderr
    )
    assert files() == before and not {"earlier"} & {path.name for path in Path("run").iterdir()}


@pytest.mark.parametrize(("part", "key"), [("settings", "seed"), ("plugins", "nearest")])
def test_a_key_missing_from_the_log_is_one_line(part, key):
    bench("nearest", out="run")
    log = json.loads(Path("run/run.json").read_text())
    del log[part][key]
    Path("run/run.json").write_text(json.dumps(log))
    assert refused(cli("report", "run"), "run.json", f"lacks '{key}'")
