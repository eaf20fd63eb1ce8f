"""How time and peak memory grow with ten times the images, and with ten times the factuals."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from publishing import show

LOAD = """
import sys, tempfile, pathlib
from cfreg.data import open_data
from cfreg.data.dataset import DataSettings
from cfreg.engine.store import Store
from cfreg.pipeline.stored_data import store_data
source = open_data(DataSettings(data=sys.argv[1]))
source.fingerprint()
with tempfile.TemporaryDirectory() as cache, Store(pathlib.Path(cache)) as store:
    store_data(source, store, lambda: "key")
"""
JOB = (
    "bench --tasks multiclass --device cpu --workers 0 --explainers wachter --perturbations "
    "gaussian,weight-noise --metrics "
    "validity,specificity,instability-l1,instability-ssim,invalidation-rate,relaxed-stability"
)


def measured(*arguments, **environment):
    """Seconds and peak megabytes of a Python process."""
    began = time.perf_counter()
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    process = subprocess.Popen([sys.executable, *arguments], env=os.environ | environment, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return {"time": time.perf_counter() - began, "peak memory": usage.ru_maxrss / 1024}


def loading(scratch, count):
    random = np.random.RandomState(0)
    for number in range(count):
        file = scratch / f"{count}/{number % 2}/{number}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.randint(256, size=(64, 64, 3), dtype=np.uint8)).save(file)
    return measured("-c", LOAD, scratch / str(count))


def explaining(scratch, count):
    out = scratch / f"run-{count}"
    whole = measured(
        "-m",
        "cfreg",
        *JOB.split(),
        f"--factuals={count}",
        f"--out={out}",
        CFREG_CACHE=str(scratch / "cache"),
    )
    record = json.loads((out / "run.json").read_text())
    assert len(record["tasks"][0]["repeats"][0]["factuals"]) == count
    steps = record["steps"].items()
    seconds = {
        f"time to {kind}": sum(
            step.get("seconds", 0) for name, step in steps if f"/{kind}/" in name
        )
        for kind in ("explain", "score")
    }
    return {**seconds, "peak memory": whole["peak memory"]}


def main(scratch):
    rows = []
    for measure, what, count in (
        (loading, "images of 64×64, loaded from folders", 2000),
        (explaining, "factuals", 45),
    ):
        few, many = measure(scratch, count), measure(scratch, 10 * count)
        rows += [
            [f"{count:,} → {10 * count:,} {what}: {name}", f"{many[name] / few[name]:.1f}×"]
            for name in few
        ]
    show("findings.md", "growth", ["Ten times the input", "Growth"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
