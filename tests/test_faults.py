"""Crashes, interruptions, full disks and damaged files lose no work and change no number."""

import errno
import os
import resource
import signal
from pathlib import Path

import psutil
import pytest

from support import (
    bench,
    cli,
    computed,
    fade,
    finish,
    read_csv,
    refused,
    standing,
    start,
    toy_flags,
    wait_until,
)

CRASHES = {
    "raises": ("raise ValueError('out of ideas')", "ValueError: out of ideas"),
    "exits": ("import sys; sys.exit(0)", "SystemExit"),
    "vanishes": ("import os; os._exit(0)", "its process died"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "Segmentation fault"),
    "allocates": ("bytearray(2**60)", "MemoryError"),
    "is-killed": ("import os; os.kill(os.getpid(), 9)", "running out of memory"),
    "hangs": ("import time; time.sleep(600)", "--timeout 10"),
}
# Waits in its `explain` for as long as a file named after it exists.
GATED = """
import os, pathlib, time
name = type(self).__module__.partition('.')[0]
pathlib.Path(f'{name}.reached').touch()
while os.path.exists(f'{name}.gate'): time.sleep(0.05)
"""


def entries():
    return {path.name for path in Path("cache").glob("*/*.json")}


def all_gone(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    wait_until(lambda: not any(map(running, processes)), 20)
    return True


def test_each_kind_of_crash_fails_only_its_own_rows(site):
    for name, (code, _) in CRASHES.items():
        site.install(name, fade(code))
    run = bench(["nearest", *CRASHES], perturbations="none", workers=2, timeout=10)
    assert {row["status"] for row in run.results if row["explainer"] == "nearest"} == {"ok"}
    for name, (_, reason) in CRASHES.items():
        assert reason in standing(run, name)["reason"]
        log = (run.path / f"errors/multiclass/0/explain/{name}/none/0.txt").read_text()
        assert "code.py" in log or name in ("vanishes", "is-killed")


def test_ctrl_c_leaves_no_process_and_no_damage_and_no_port_was_open(site):
    site.install("slow", fade(GATED))
    bench("nearest", out="run")
    earlier = Path("run/results.csv").read_text()
    Path("cfreg_slow.gate").touch()
    # A shell's background jobs inherit an ignored SIGINT, and the tests may be one.
    foreground = {
        "start_new_session": True,
        "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    }
    process = start("bench", "--explainers=slow", *toy_flags(workers=2), "--out=run", **foreground)
    wait_until(Path("cfreg_slow.reached").exists)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    assert len(family) > 1 and not any(member.net_connections("inet") for member in family)
    os.killpg(process.pid, signal.SIGINT)
    result = finish(process)
    assert result.returncode == 130 and "run the same command again to resume" in result.stderr
    assert all_gone(family) and Path("run/results.csv").read_text() == earlier


@pytest.mark.parametrize("finished_steps", [12, 24])
def test_a_killed_run_resumes_where_it_was(site, monkeypatch, finished_steps):
    site.install("slow", fade("import time; time.sleep(0.2)"))
    process = start("bench", "--explainers=slow,wachter", *toy_flags(workers=1), "--out=run")
    wait_until(lambda: len(entries()) >= finished_steps)
    workers = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    finish(process)
    assert all_gone(workers) and not Path("run").exists()
    kept = {name for name in entries() if not Path("cache/data", name).exists()}
    resumed = bench("slow,wachter", out="run")
    monkeypatch.setenv("CFREG_CACHE", "another-cache")
    whole = bench("slow,wachter")
    assert resumed.results == whole.results
    assert len(computed("run")) <= len(computed(whole.path)) - len(kept)


def test_two_runs_share_one_cache_at_once():
    processes = [start("bench", "--explainers=wachter,random", *toy_flags()) for _ in range(2)]
    assert [finish(process).returncode for process in processes] == [0, 0]
    first, second = Path("runs").iterdir()
    assert (first / "results.csv").read_text() == (second / "results.csv").read_text()
    assert computed(bench("wachter,random").path) == set()


def test_a_full_disk_is_a_clear_error_that_leaves_no_half_entry(site):
    site.install(
        "large", fade().replace('return {"mean"', 'return {"bulk": torch.zeros(10**6), "mean"')
    )
    small_disk = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6))  # noqa: E731
    result = finish(start("bench", "--explainers=large", *toy_flags(), preexec_fn=small_disk))
    assert (
        result.returncode == 1
        and "error: cannot write to the cache" in result.stderr
        and "Traceback" not in result.stderr
    )
    assert not [*Path("cache/fit").iterdir(), *Path("cache/scratch").iterdir()]
    assert not bench("large").failed


def test_a_full_disk_under_the_run_folder_keeps_the_earlier_run(monkeypatch):
    bench("nearest", out="results/run")
    earlier = Path("results/run/results.csv").read_text()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("shutil.copyfile", full)
    result = cli("bench", "--explainers=wachter", *toy_flags(), "--out=results/run")
    assert result.returncode == 1 and "No space left on device. The work is cached" in result.stderr
    assert (
        Path("results/run/results.csv").read_text() == earlier
        and len(list(Path("results").iterdir())) == 1
    )


@pytest.mark.parametrize("pattern", ["*.safetensors", "*.json"])
def test_a_truncated_entry_is_a_miss(pattern):
    before = bench("wachter", perturbations="none")
    (file,) = Path("cache/explain").glob(pattern)
    os.truncate(file, file.stat().st_size // 2)
    after = bench("wachter", perturbations="none")
    assert after.results == before.results and computed(after.path) == {
        "multiclass/0/explain/wachter/none/0"
    }


def test_out_replaces_only_a_run_and_keeps_what_the_user_put_there(site):
    Path("thesis").mkdir()
    Path("thesis/chapter.tex").write_text("mine")
    for place in ("thesis", "thesis/chapter.tex"):
        assert refused(cli("bench", *toy_flags(), f"--out={place}"), "only an earlier run")
    bench("nearest", out="run")
    Path("run/notes.txt").write_text("mine")
    bench("identity", out="run")
    assert {row["explainer"] for row in read_csv("run/results.csv")} == {"identity"}
    assert Path("run/notes.txt").read_text() == Path("thesis/chapter.tex").read_text() == "mine"


def test_a_failed_run_does_not_replace_a_good_one(site):
    site.install("faulty", fade("1 / 0"))
    bench("nearest", out="run")
    assert bench("faulty", out="run").path.name == "run-failed"
    assert {row["explainer"] for row in read_csv("run/results.csv")} == {"nearest"}
