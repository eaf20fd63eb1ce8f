"""A run removes only what cfreg wrote and now replaces."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

import cfreg
from cfreg.report.page.gallery import Album
from support import ROOT, bench, cli, fade, read_csv, toy_arrays, toy_flags

SMALL = {"perturbations": "gaussian", "metrics": "validity,instability-l1"}


def rows_in(folder):
    return {row["explainer"] for row in read_csv(Path(folder) / "results.csv")}


def hidden():
    return [path for path in Path().rglob(".*") if "cache" not in path.parts]


def test_a_run_with_other_results_is_moved_aside_whole_and_the_users_files_stay():
    bench("nearest", out="run", **SMALL)
    mine = [
        Path("run", name)
        for name in ("figures/mine.png", "evidence/notes.txt", "submissions/other.json")
    ]
    for file in mine:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    result = cli("bench", "--explainers=identity", *toy_flags(**SMALL), "--out=run")
    (earlier,) = Path("run/earlier").iterdir()
    assert f"moved to {earlier}" in result.stderr and all(
        file.read_text() == "mine" for file in mine
    )
    assert (rows_in("run"), rows_in(earlier)) == ({"identity"}, {"nearest"})
    assert cfreg.verify("run", workers=0) == cfreg.verify(earlier, workers=0) == []
    assert not list(Path("run/evidence").rglob("nearest")) and not hidden()


def test_a_run_that_holds_all_of_the_earlier_one_just_replaces_it():
    for explainers in ("nearest", "nearest", "nearest,identity"):
        bench(explainers, out="run", **SMALL)
    assert rows_in("run") == {"nearest", "identity"} and not Path("run/earlier").exists()


def test_a_table_that_the_user_edited_is_kept():
    bench("nearest", out="run", **SMALL)
    Path("run/leaderboard.tex").write_text("an hour of typesetting")
    bench("nearest", out="run", **SMALL)
    assert [file.read_text() for file in Path("run/earlier").glob("*/leaderboard.tex")] == [
        "an hour of typesetting"
    ]


def test_a_run_of_an_older_format_moves_aside_with_its_figures():
    shutil.copytree(ROOT / "tests/runs/format-1", "run")
    before = {file.relative_to("run") for file in Path("run").rglob("*") if file.is_file()}
    bench("identity", out="run", **SMALL)
    (earlier,) = Path("run/earlier").iterdir()
    assert {file.relative_to(earlier) for file in earlier.rglob("*") if file.is_file()} == before


def test_out_may_be_a_mount_point(site, monkeypatch):
    def within_the_volume(source, destination, rename=os.rename):
        if ("volume" in Path(source).absolute().parts) != (
            "volume" in Path(destination).absolute().parts
        ):
            pytest.fail("a rename crossed the edge of the volume")
        return rename(source, destination)

    Path("volume/lost+found").mkdir(parents=True)
    monkeypatch.setattr(os, "rename", within_the_volume)
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path).name == "volume")
    bench("nearest", out="volume", **SMALL)
    site.install("faulty", fade("1 / 0"))
    # Beside it, a container would lose the run.
    assert bench("faulty", out="volume", **SMALL).path == Path("volume")
    assert [rows_in(folder) for folder in Path("volume/earlier").iterdir()] == [{"nearest"}]


@pytest.mark.parametrize("out", [["--out=run"], []], ids=["named", "default"])
def test_the_next_run_removes_what_a_killed_one_left(out):
    flags = ["bench", "--explainers=nearest", *toy_flags(**SMALL), *out]
    assert cli(*flags[: len(flags) - len(out)], "--out=warm").returncode == 0
    dying = (
        "import os, shutil, cfreg.cli; shutil.copyfile = lambda *_: os.kill(os.getpid(), 9); "
        "cfreg.cli.main()"
    )
    assert (
        subprocess.run([sys.executable, "-c", dying, *flags], check=False).returncode
        == -signal.SIGKILL
    )
    assert hidden()
    assert cli(*flags).returncode == 0 and not hidden()
    assert len(list(Path("runs").glob("*"))) == (0 if out else 1)


def test_a_run_that_is_still_being_written_is_left_alone():
    Path("runs/other/.cfreg-new-0123abcd").mkdir(parents=True)
    with FileLock("runs/other/.cfreg-new-lock"):
        bench("nearest", **SMALL)
        assert Path("runs/other/.cfreg-new-0123abcd").exists()


def test_colour_noise_at_224_pixels_fits_in_the_page():
    album = Album()
    album.picture(np.random.RandomState(0).randint(0, 2, (3, 224, 224)).astype(np.uint8) * 255)
    assert album.uris[0].startswith("data:image/jpeg")


def test_a_whole_run_at_224_pixels_with_execution_noise_is_written_with_its_pictures():
    images, labels = toy_arrays(30)
    np.savez(
        "toy.npz",
        images=images[:, None] * np.eye(3, dtype=np.uint8)[labels, :, None, None],
        labels=labels,
    )
    Path("model.py").write_text(
        "from torch import nn\n"
        "def build():\n"
        "    return nn.Sequential(nn.AvgPool2d(224), nn.Flatten())  # the class is the colour\n"
    )
    flags = toy_flags(
        size=224, factuals=2, perturbations="execution-noise", metrics="validity,invalidation-rate"
    )
    own = ["--classifier=model.py:build", "--outputs=logits", "--include-private"]
    result = cli(
        "bench",
        "--explainers=nearest",
        *flags,
        *own,
        "--set=execution-noise.levels=0.5",
        "--out=run",
    )
    assert result.returncode == 0 and "could not be made" not in result.stderr, result.stderr
    assert (
        "data:image/jpeg" in Path("run/report.html").read_text() and not Path("run/errors").exists()
    )


@pytest.mark.parametrize(
    "failing", ["cfreg.report.page.gallery.Album._add", "cfreg.report.pictures.draw"]
)
def test_a_picture_that_fails_costs_no_figure(monkeypatch, failing):
    def overflow(*_):
        raise OSError("broken data stream")

    monkeypatch.setattr(failing, overflow)
    result = cli(
        "bench", "--explainers=nearest", *toy_flags(**SMALL), "--include-private", "--out=run"
    )
    assert (
        result.returncode == 0
        and "broken data stream" in result.stderr
        and "space" not in result.stderr
    )
    assert "nearest" in Path("run/report.html").read_text() and cfreg.verify("run", workers=0) == []


def test_only_a_full_disk_is_called_one(monkeypatch):
    def denied(*_):
        raise OSError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("shutil.copyfile", denied)
    result = cli("bench", "--explainers=nearest", *toy_flags(**SMALL), "--out=run")
    assert (
        "Permission denied" in result.stderr
        and "space" not in result.stderr
        and not Path("run").exists()
    )


def test_unchanged_figures_are_not_drawn_again(monkeypatch):
    drawn = []
    monkeypatch.setattr(
        "cfreg.report.pictures.draw", lambda *_: drawn.append(1) or {"a.pdf": b"%PDF"}
    )
    bench("nearest", out="run", **SMALL)
    bench("nearest", out="again", **SMALL)
    assert cli("report", "run", "--format=html").returncode == 0
    assert len(drawn) == 1 and Path("again/figures/a.pdf").read_bytes() == b"%PDF"
