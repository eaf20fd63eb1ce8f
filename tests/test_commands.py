"""The command line, and mistakes made on it."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest
import torch
from PIL import Image

from cfreg.engine.display import Display
from cfreg.errors import UsageError
from cfreg.run.prepare import choose_devices
from support import cli, computed, finish, read_csv, refused, start, toy_arrays, toy_flags


def test_list_does_not_import_torch():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cfreg", "list"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "pluggy" in imported and not {"torch", "numpy"} & imported
    assert "countergan" in result.stdout and "diffusion" in result.stdout
    assert max(map(len, result.stdout.splitlines())) <= 120


def test_list_as_json():
    listing = json.loads(cli("list", "--json").stdout)
    revise = next(entry for entry in listing["explainers"] if entry["name"] == "revise")
    assert (revise["family"], revise["distribution"], listing["broken"]) == (
        "latent optimisation",
        "cfreg-revise",
        [],
    )


@pytest.mark.figures
def test_the_main_job_on_real_digits():
    result = finish(
        start("bench", "--preset=smoke", "--explainers=wachter,nearest,constant", "--workers=2")
    )
    assert result.returncode == 0, result.stderr
    assert (
        result.stdout.startswith("binary: 1 → 8")
        and max(map(len, result.stdout.splitlines())) <= 120
    )
    (run,) = Path("runs").iterdir()
    rows = read_csv(run / "results.csv")
    assert ",".join(rows[0]) == "task,explainer,perturbation,level,metric,mean,low,high,n,status"
    assert ",".join(read_csv(run / "ranking.csv")[0]) == "task,explainer,rank,reason,score,low,high"
    assert (
        len({row["metric"] for row in rows}) == 20
        and len({row["perturbation"] for row in rows}) == 13
    )
    assert all(
        row["status"] == ("skipped" if row["perturbation"] == "checkpoints" else "ok")
        for row in rows
    )
    assert all(
        float(row["low"]) <= float(row["mean"]) <= float(row["high"]) for row in rows if row["mean"]
    )
    assert Image.open(run / "figures/binary-counterfactuals.png").width > 400
    assert (run / "figures/binary-levels.pdf").read_bytes().startswith(b"%PDF")
    assert finish(start("verify", run)).returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--explainers=revize"], ["'revize'", "did you mean 'revise'"]),
        (["--explainers=gaussian"], ["among the perturbations"]),
        (["--explainers=revise", "--set=revise.stepz=3"], ["did you mean 'revise.steps'"]),
        (["--explainers=nearest", "--set=revise.stepz=3"], ["did you mean 'revise.steps'"]),
        (["--set=revize.steps=3"], ["did you mean 'revise'"]),
        (["--set=counterrgan.steps=-1"], ["countergan.steps", "greater than 0"]),
        (["--set=gaussian.levels=0.1,loud"], ["gaussian.levels", "'loud'"]),
        (["--set=sead=3"], ["did you mean 'seed'"]),
        (["--set=seed"], ["KEY=VALUE"]),
        (["--preset=quik"], ["did you mean 'quick'"]),
        (["--seed=one"], ["seed='one'"]),
        (["--tasks=ternary"], ["'binary' or 'multiclass'"]),
        (["--data=minst"], ["no file or folder", "'mnist"]),
        (["--source=8"], ["among the sources", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9"]),
        (["--target=11"], ["no class of the data", "0, 1, 2, 3, 4, 5, 6, 7, 8, 9"]),
        (["--tasks=binary", "--source=1,2"], ["one class"]),
        (["--factuals=20000"], ["factuals", "10000"]),
        (["--size=513"], ["size", "16 to 512"]),
        (["--weights=best.pt"], ["needs --classifier"]),
        (["--classifier=model.py"], ["FILE.py:name"]),
        (["--sort=validty"], ["did you mean 'validity'"]),
        (["--explainers=none"], ["no explainer is selected"]),
        (["--config=absent.toml"], ["absent.toml"]),
        (["--colour"], ["--colour"]),
    ],
)
def test_a_mistake_is_one_line_before_any_work(arguments, words, monkeypatch):
    # On a busy machine, these add lines on slow steps and the time left.
    for about_time in ("update", "finished"):
        monkeypatch.setattr(Display, about_time, lambda *_: None)
    result = cli("bench", "--workers=0", *arguments)
    assert refused(result, *words) and len(result.stderr.splitlines()) == 1 and not result.stdout
    assert not Path("cache/classifier").exists() and not Path("runs").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_cuda_without_a_gpu_is_one_line():
    assert refused(
        cli("bench", "--explainers=nearest", *toy_flags(device="cuda")),
        "--device cuda",
        "no CUDA devices",
    )


def test_choice_of_devices():
    assert (
        choose_devices("auto", 2, False) == choose_devices("cuda", 2, False) == ("cuda:0", "cuda:1")
    )
    assert choose_devices("cuda:1", 2, False) == ("cuda:1",)
    assert [choose_devices("auto", 0, mps) for mps in (True, False)] == [("cpu",), ("cpu",)]
    assert choose_devices("mps", 0, True) == ("mps",)
    assert choose_devices("cpu", 2, True) == ("cpu",)
    with pytest.raises(UsageError, match="sees 2 CUDA"):
        choose_devices("cuda:2", 2, False)


def test_with_fewer_factuals_than_asked_the_run_goes_on_and_says_so():
    result = cli("bench", "--explainers=nearest", *toy_flags(factuals=500))
    assert (
        result.returncode == 0
        and "has 20 correctly classified factuals of the 500" in result.stderr
    )
    assert "20 factuals" in result.stdout


def test_a_dry_run_tells_what_is_to_run_cached_and_skipped_and_does_none_of_it():
    def dry_run():
        result = cli(
            "bench",
            "--explainers=nearest,wachter",
            *toy_flags(perturbations="gaussian,checkpoints"),
            "--dry-run",
        )
        return [" ".join(line.split()) for line in result.stdout.splitlines()]

    assert "multiclass explain nearest 2 0" in dry_run()
    assert not Path("cache").exists() and not Path("runs").exists()
    cli("bench", "--explainers=nearest", *toy_flags())
    lines = dry_run()
    assert {"multiclass explain nearest 0 2", "multiclass explain wachter 2 0"} <= set(lines)
    assert lines[-1].startswith("skipped: checkpoints: no other weight files")


def test_a_set_that_cannot_be_downloaded_says_where_its_files_go(monkeypatch):
    def offline(self):
        raise RuntimeError("Error downloading train-images-idx3-ubyte.gz")

    monkeypatch.setattr("torchvision.datasets.MNIST.download", offline)
    result = cli(
        "bench", "--data=fashion-mnist", "--explainers=nearest", "--workers=0", "--metrics=validity"
    )
    assert refused(result, str(Path("data/FashionMNIST/raw")), "CFREG_DATA")


def test_with_no_plugins_bench_says_how_to_get_some(monkeypatch):
    monkeypatch.setattr(metadata, "entry_points", lambda **_: metadata.EntryPoints())
    assert refused(cli("bench"), "no data set is installed", "pip install", "cfreg new")
    assert refused(
        cli("bench", "--data=toy.npz", "--target=2"),
        "no explainer is installed",
        "pip install",
        "cfreg new",
    )
    assert "No plugins are installed" in cli("list").stdout


def test_sources_by_the_nearest_rule():
    result = cli("bench", "--explainers=nearest", *toy_flags(source="nearest:1"), "--out=run")
    (task,) = json.loads(Path("run/run.json").read_text())["tasks"]
    assert result.returncode == 0 and (task["name"], len(task["sources"])) == ("multiclass", 1)


def test_explain_writes_a_counterfactual_and_a_picture_for_each_image():
    images, _ = toy_arrays(2, size=40)
    for folder, image in zip("ab", images, strict=True):
        Path(folder).mkdir()
        Image.fromarray(image).convert("RGB").save(f"{folder}/scan.jpg")
    flags = toy_flags("factuals", "perturbations", "metrics")
    result = cli("explain", "a/scan.jpg", "b/scan.jpg", "--explainer=Nearest", *flags)
    assert result.returncode == 0, result.stderr
    assert (
        result.stdout.startswith("a/scan.jpg: p(0) = ") and "b/scan.jpg: p(1) = " in result.stdout
    )
    assert Image.open("explanations/scan-2-nearest.png").size == (16, 16)
    assert Path("explanations/scan-1-nearest-comparison.png").exists()
    invalid = cli("explain", "a/scan.jpg", "--explainer=identity", *flags)
    assert invalid.returncode == 1 and "not valid" in invalid.stdout
    assert refused(cli("explain", "absent.png", "--explainer=nearest", *flags), "absent.png")


def test_the_cache_shows_its_size_and_prunes_only_its_own_files():
    cli("bench", "--explainers=nearest", *toy_flags())
    Path("cache/fit/notes.json").write_text("mine")
    shown = cli("cache").stdout
    assert (
        shown.startswith(str(Path("cache").absolute())) and "explain " in shown and "total" in shown
    )
    assert "0.0 MB" in cli("cache", "prune").stdout and "explain " in cli("cache").stdout
    cli("cache", "prune", "--all", "--kind=explain")
    cli("bench", "--explainers=nearest", *toy_flags(), "--out=run")
    assert {name.split("/")[2] for name in computed("run")} == {"explain"}
    cli("cache", "prune", "--all")
    assert [path.name for path in Path("cache").rglob("*") if path.is_file()] == ["notes.json"]


def test_freeze_offers_only_what_it_takes():
    text = cli("freeze", "--help").stdout
    assert "MODULE:NAME" in text and "FILE.py" not in text
