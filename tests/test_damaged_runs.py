"""A damaged run folder gets one line that names the file, and altered pictures do not verify."""

import io
import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest

import cfreg
from cfreg.files import file_digest
from support import ROOT, bench, cli, refused


@pytest.fixture
def run():
    return Path(shutil.copytree(ROOT / "tests/runs/format-2", "run"))


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("tasks", 0, "target"), 99),
        (("tasks", 0, "sources"), [-7]),
        (("tasks",), []),
        (("tasks", 0, "repeats"), []),
        (("tasks", 0, "explainers"), {}),
        (("settings", "min_validity"), "high"),
        (("settings", "threads"), "many"),
        (("format",), "two"),
        (("plugins", "validity", "role"), "king"),
    ],
    ids=str,
)
def test_a_log_that_no_run_wrote(run, place, value):
    log = inner = json.loads((run / "run.json").read_text())
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    (run / "run.json").write_text(json.dumps(log))
    assert refused(cli("report", run), "run.json is damaged") and refused(
        cli("verify", run), "run.json is damaged"
    )


@pytest.mark.parametrize("name", ["run.json", "evidence/manifest.json"])
def test_json_that_is_too_deep_or_too_large(run, name):
    (run / name).write_text("[" * 100_000 + "]" * 100_000)
    assert refused(cli("verify", run), name, "recursion")
    with (run / name).open("wb") as file:
        file.truncate(5 * 2**30)  # it is sparse
    assert refused(cli("verify", run), name, "larger than 256 MiB")


def replace_arrays(file, changes):
    with np.load(file) as stored:
        np.savez_compressed(file, **{**stored, **changes(stored)})


@pytest.mark.parametrize("name", ["scores.npz", "samples.npz"])
@pytest.mark.parametrize("is_extra", [False, True])
def test_an_array_that_claims_gigabytes(run, name, is_extra):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f4", "fortran_order": False, "shape": (1, 2**15, 2**14)}
    )
    with zipfile.ZipFile(run / name) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    members["extra.npy" if is_extra else next(iter(members))] = header.getvalue()
    with zipfile.ZipFile(run / name, "w") as archive:
        for member, content in members.items():
            archive.writestr(member, content)
    assert refused(cli("report", run), name)


def test_cases_of_a_factual_that_the_run_lacks():
    run = bench("nearest", perturbations="gaussian", include_private=True).path
    name = "multiclass/nearest/cases/rows"
    replace_arrays(run / "samples.npz", lambda stored: {name: stored[name] + 99})
    assert refused(cli("report", run, "--format=html"), "samples.npz", "misshapen")


def test_an_altered_figure_does_not_verify(monkeypatch):
    monkeypatch.setattr("cfreg.report.pictures.draw", lambda *_: {"a.pdf": b"%PDF"})
    run = bench("nearest", perturbations="none").path
    (run / "figures/mine.pdf").write_text("no part of the run")
    assert cfreg.verify(run, workers=0) == []
    (run / "figures/a.pdf").write_text("prettier")
    assert cfreg.verify(run, workers=0) == ["figures/a.pdf is not as the run wrote it"]


@pytest.mark.parametrize("part", ["pairs", "cases/images"])
def test_altered_samples_do_not_verify_even_if_their_checksum_is_forged(part):
    run, name = (
        bench("nearest", perturbations="gaussian", include_private=True).path,
        f"multiclass/nearest/{part}",
    )
    replace_arrays(run / "samples.npz", lambda stored: {name: 255 - stored[name]})
    index = json.loads((run / "evidence/manifest.json").read_text())
    index["written"]["samples.npz"] = file_digest(run / "samples.npz")
    (run / "evidence/manifest.json").write_text(json.dumps(index))
    (problem,) = cfreg.verify(run, workers=0)
    assert problem.startswith(f"samples.npz: {name.removesuffix('/images')} is not")


@pytest.mark.parametrize("format", [1, 2])
def test_the_samples_of_older_runs_are_checked_too(format):
    run = Path(shutil.copytree(ROOT / f"tests/runs/format-{format}", "run"))
    assert cfreg.verify(run, workers=0) == []
    replace_arrays(
        run / "samples.npz",
        lambda stored: {n: 255 - stored[n] for n in stored if n.endswith("/pairs")},
    )
    problems = cfreg.verify(run, workers=0)
    assert problems and all(problem.startswith("samples.npz: ") for problem in problems)
