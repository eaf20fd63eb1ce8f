"""A real Dask scheduler and two worker processes, on loopback."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster

from cfreg.engine.cluster import _mismatch
from cfreg.errors import UsageError
from support import ROOT, bench, cli, fade, refused, toy_flags, wait_until

# The first to explain names its Dask worker, and then waits to be killed with it.
VICTIM = """
import os, time
if os.path.exists('hunting'):
    try:
        with open('victim', 'x') as file: file.write(str(os.getppid()))
        time.sleep(600)
    except FileExistsError: pass
"""


@pytest.fixture
def cluster(site):
    processes = []

    def launch(program, *arguments, **options):
        words = [
            sys.executable,
            "-m",
            f"distributed.cli.dask_{program}",
            "--scheduler-file=scheduler.json",
        ]
        local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
        processes.append(
            subprocess.Popen([*words, *local, *arguments], stderr=subprocess.DEVNULL, **options)
        )

    launch("scheduler", "--port=0")
    wait_until(Path("scheduler.json").exists)
    with Client(scheduler_file="scheduler.json", set_as_default=False) as client:

        def add_worker(**options):
            launch("worker", "--nthreads=1", "--no-nanny", **options)
            client.wait_for_workers(len(processes) - 1, timeout=120)

        yield client, add_worker
    for process in processes:
        process.kill()
        process.wait()


def test_a_worker_killed_mid_run_changes_no_number(site, cluster, monkeypatch):
    site.install("fade", fade(VICTIM))
    _, add_worker = cluster
    add_worker()
    add_worker()
    Path("hunting").touch()

    def hunt():
        wait_until(lambda: Path("victim").exists() and Path("victim").read_text())
        os.kill(int(Path("victim").read_text()), 9)

    with ThreadPoolExecutor() as threads:
        hunted = threads.submit(hunt)
        result = cli(
            "bench",
            "--explainers=fade,wachter",
            *toy_flags("workers"),
            "--scheduler=scheduler.json",
            "--out=run",
        )
        hunted.result()
    assert result.returncode == 0, result.stderr
    monkeypatch.setenv("CFREG_CACHE", "another-cache")
    assert (bench("fade,wachter").path / "results.csv").read_text() == Path(
        "run/results.csv"
    ).read_text()


def test_a_worker_that_lacks_a_plugin_or_the_cache_is_named_before_any_work(site, cluster):
    site.install("fade", fade())
    client, add_worker = cluster
    add_worker(env={**os.environ, "PYTHONPATH": ""})
    (address,) = client.nthreads()
    with pytest.raises(UsageError, match=f"worker {address} lacks the plugin fade"):
        bench("fade", scheduler=client, workers=None)
    assert (
        "does not see the cache"
        in client.run(_mismatch, dict, {}, Path("elsewhere/scratch/run"))[address]
    )
    assert not Path("cache/classifier").exists()


def test_a_missing_scheduler_file_is_one_line():
    assert refused(cli("bench", *toy_flags("workers"), "--scheduler=absent.json"), "absent.json")


def test_the_manuals_cluster_admits_only_its_own_client(monkeypatch):
    def on_this_machine(security=None, **_):
        local = {
            "host": "127.0.0.1",
            "dashboard_address": None,
            "processes": False,
            "protocol": "tls",
        }
        cluster = LocalCluster(n_workers=1, threads_per_worker=1, security=security, **local)
        cluster.scale = lambda jobs: None
        return cluster

    def small_bench(scheduler, preset):
        assert (
            scheduler.scheduler.address.startswith("tls://")
            and scheduler.security.require_encryption
        )
        with scheduler:
            runs.append(bench("identity", scheduler=scheduler, workers=None, perturbations="none"))

    runs, example = (
        [],
        re.search(
            r"```python\n(from dask_jobqueue.*?)```", (ROOT / "docs/runs.md").read_text(), re.S
        )[1],
    )
    monkeypatch.setitem(sys.modules, "dask_jobqueue", SimpleNamespace(SLURMCluster=on_this_machine))
    exec(example.replace("cfreg.bench", "small_bench"), {"small_bench": small_bench})
    assert not runs[0].failed
