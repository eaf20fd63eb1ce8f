"""Every command writes in one safe way, and reads paths as a shell does."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from audited import NO_REGIONS
from PIL import Image

import cfreg
from support import TOY, bench, cli, refused, toy_arrays
from toy_networks import FACTORY, trained


def content(folder):
    return {
        str(file.relative_to(folder)): file.read_text()
        for file in Path(folder).rglob("*")
        if file.is_file()
    }


def test_earlier_files_make_way_together_and_others_stay():
    cfreg.OutputFolder("out").write({"page": "first", "table": "same", "extra": "first"})
    Path("out/mine").write_text("mine")
    later = cfreg.OutputFolder("out")
    assert later.write({"page": "draft", "table": "same", "extra": None}) == Path("out/earlier/1")
    assert later.write({"page": "second", "table": "same"}) is None
    earlier = {"earlier/1/page": "first", "earlier/1/table": "same", "earlier/1/extra": "first"}
    assert content("out") == {"page": "second", "table": "same", "mine": "mine", **earlier}


@pytest.mark.parametrize(("owner", "name"), [(Path, "write_bytes"), (shutil, "move")])
def test_a_full_disk_leaves_the_earlier_files_whole(owner, name, monkeypatch):
    cfreg.OutputFolder("out").write({"page": "first", "table": "first"})
    function, calls = getattr(owner, name), []

    def fails_once(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return function(*arguments)

    monkeypatch.setattr(owner, name, fails_once)
    with pytest.raises(Exception, match="No space left"):
        cfreg.OutputFolder("out").write({"page": "second", "table": "second"})
    assert content("out") == {"page": "first", "table": "first"}
    cfreg.OutputFolder("out").write({"page": "second", "table": "second"})
    assert content("out")["page"] == "second"


def test_writers_at_once_lose_nothing():
    def write(text):
        cfreg.OutputFolder("out").write({"page": text, "table": text})

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(write, "abcdef"))
    folders = [Path("out"), *Path("out/earlier").iterdir()]
    assert sorted((one / "page").read_text() + (one / "table").read_text() for one in folders) == [
        2 * text for text in "abcdef"
    ]


@pytest.mark.parametrize(
    "command",
    [["audit"], ["bench"], ["export"], ["freeze"], ["explain", "image.png", "--explainer=nearest"]],
)
def test_a_folder_that_cannot_be_written_is_refused_before_any_work(command):
    Image.fromarray(toy_arrays()[0][0]).save("image.png")
    assert refused(
        cli(*command, "--data=toy.npz", "--target=2", "--out=/proc/results"), "cannot write"
    )
    assert not Path("cache/classifier").exists()


def test_a_tilde_is_the_home_folder_in_every_path(monkeypatch):
    home = Path("home").absolute()
    home.mkdir()
    monkeypatch.setenv("HOME", str(home))
    shutil.move("toy.npz", home)
    (home / "model.py").write_text(FACTORY)
    (home / "task.toml").write_text("workers = 0")
    torch.save(trained().state_dict(), home / "best.pt")
    Image.fromarray(toy_arrays()[0][0]).save(home / "image.png")
    own = {
        "data": "~/toy.npz",
        "classifier": "~/model.py:build",
        "weights": "~/best.pt",
        "config": "~/task.toml",
    }

    bench("identity", **own, perturbations="none", metrics="validity", out="~/run")
    cfreg.score("~/run", metrics="sparsity", out="~/scored", workers=0)
    assert cfreg.verify("~/run", classifier=own["classifier"], data="~/toy.npz", workers=0) == []
    assert cfreg.load_run("~/scored").path == home / "scored"
    cfreg.export("~/task", **own, target=2, perturbations="none")
    cfreg.audit(**own, **NO_REGIONS, against="~/best.pt", explainer="none", out="~/audit")
    assert cfreg.explain("~/image.png", "nearest", **own, target=2)[0].is_valid
    assert cli("report", "~/run").returncode == 0
    assert (
        (home / "task/inputs.npz").exists()
        and (home / "audit/report.html").exists()
        and not Path("~").exists()
    )


def public_calls(seed):
    task = {"data": "toy.npz", "classifier": trained(), "seed": seed, "workers": 0, "quiet": True}
    return lambda: (
        [row["mean"] for row in bench("wachter", **task).results],
        cfreg.load_explainer("wachter", **task)(Image.fromarray(toy_arrays()[0][0]), 2).after,
        cfreg.audit(**task, **NO_REGIONS, explainer="wachter").reliance,
        cfreg.load_task(**task).classes,
        cfreg.export(f"task-{len(list(Path().iterdir()))}", **TOY | task),
    )


@pytest.mark.parametrize("mode", ["autocast", "float64", "inference"])
def test_the_callers_modes_change_no_result(mode, monkeypatch):
    calls = public_calls(seed=2**70)
    expected = calls()
    monkeypatch.setenv("CFREG_CACHE", "another-cache")
    with (
        torch.autocast("cpu", enabled=mode == "autocast"),
        torch.inference_mode(mode == "inference"),
    ):
        torch.set_default_dtype(torch.float64 if mode == "float64" else torch.float32)
        try:
            assert calls() == expected
        finally:
            torch.set_default_dtype(torch.float32)


def test_the_audit_asks_the_network_without_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    network, seen = trained(), set()
    network.register_forward_pre_hook(lambda *_: seen.add(torch.backends.cudnn.allow_tf32))
    cfreg.audit(data="toy.npz", classifier=network, explainer="none", quiet=True, **NO_REGIONS)
    assert seen == {False} and torch.backends.cudnn.allow_tf32
