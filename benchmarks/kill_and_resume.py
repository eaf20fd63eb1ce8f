"""Kills a run with SIGKILL at 20 seeded moments. Each resumed run must match one that was never
stopped, and must find in the cache every step that had finished.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOMENTS = 20
JOB = (
    "bench --preset smoke --device cpu --workers 2 --explainers revise,nearest --perturbations "
    "gaussian,weight-noise --metrics validity,instability-l1,invalidation-rate --set "
    "revise.vae_steps=40 --set revise.steps=10 --set cnn.min_steps=30"
)


def start(folder):
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "cfreg", *JOB.split(), "--out", folder / "run"]
    quiet = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    return subprocess.Popen(
        command, env={**os.environ, "CFREG_CACHE": str(folder / "cache")}, **quiet
    )


def finished(folder):
    """When each step's entry was written. A hit leaves the file in place, so its inode tells."""
    entries = folder.glob("cache/*/*.json")
    return {
        path.name: path.stat().st_ino
        for path in entries
        if path.parent.name not in ("data", "figures")
    }


def main(scratch):
    assert start(scratch / "whole").wait() == 0
    expected, total = (
        (scratch / "whole/run/results.csv").read_text(),
        len(finished(scratch / "whole")),
    )
    moments = random.Random(0)
    for number in range(MOMENTS):
        folder, after, delay = (
            scratch / str(number),
            moments.randrange(total),
            moments.uniform(0, 0.05),
        )
        process = start(folder)
        while len(finished(folder)) < after and process.poll() is None:
            time.sleep(0.002)
        time.sleep(delay)
        process.kill()
        assert process.wait() < 0, "the run ended before it was killed"
        kept = finished(folder)
        assert start(folder).wait() == 0
        assert (folder / "run/results.csv").read_text() == expected, "the resumed run differs"
        assert kept.items() <= finished(folder).items(), "a finished step was computed again"
        steps = json.loads((folder / "run/run.json").read_text())["steps"].values()
        computed = sum(not step.get("cached") for step in steps)
        print(
            f"killed with {len(kept)} of {total} steps done; resuming computed {computed}; same "
            "results",
            flush=True,
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
