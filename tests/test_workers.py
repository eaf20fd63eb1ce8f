"""What a worker may start, and that none of it outlives its step or its run."""

from pathlib import Path

import psutil

from support import bench, fade, standing, start, toy_flags, wait_until

PLAIN = {"perturbations": "none", "metrics": "validity"}
STARTS_PROCESSES = """
import os, subprocess
child = subprocess.Popen(["sleep", "300"], start_new_session=True)
orphan = subprocess.check_output("sleep 300 >/dev/null & echo $!", shell=True, text=True)
with open("partial", "w") as file:
    print(os.getpid(), child.pid, orphan, file=file)
os.rename("partial", "pids")
import ctypes
ctypes.PyDLL(None).sleep(300)  # holds the GIL
"""


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def all_end():
    pids = Path("pids").read_text().split()
    wait_until(lambda: not any(map(is_running, pids)), 30)
    return len(pids) == 3


def test_a_timeout_ends_what_the_plugin_started(site):
    site.install("stuck", fade(STARTS_PROCESSES))
    run = bench("stuck,nearest", workers=1, timeout=4, **PLAIN)
    assert "--timeout 4" in standing(run, "stuck")["reason"] and all_end()


def test_a_killed_run_leaves_no_process_though_its_worker_is_in_c_code(site):
    site.install("stuck", fade(STARTS_PROCESSES))
    with start("bench", "--explainers=stuck", *toy_flags(workers=1, **PLAIN)) as process:
        wait_until(Path("pids").exists)
        process.kill()
        assert all_end()


TRAINING = """
import torch

def build():
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(256, 3))

def train(data, seed):
    network = build()
    seen = sum(len(labels) for _, labels in torch.utils.data.DataLoader(data, 16, num_workers=2))
    print(seen == len(data) > 0, file=open("seen", "w"))
    return network
"""


def test_the_users_training_may_load_its_data_with_workers_of_its_own():
    Path("own.py").write_text(TRAINING)
    own = {
        "classifier": "own.py:build",
        "train": "own.py:train",
        "min_accuracy": 0,
        "retrain": {"draws": 1},
    }
    run = bench("nearest", workers=1, perturbations="retrain", metrics="invalidation-rate", **own)
    assert not run.failed and Path("seen").read_text() == "True\n"
