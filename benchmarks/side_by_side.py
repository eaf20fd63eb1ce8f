"""Times this checkout against another, each job from an empty cache. Run it while nothing else
runs.

python benchmarks/side_by_side.py ../older bench tests paper

Each checkout needs its own .venv, and `paper` needs MNIST in CFREG_DATA.
"""

import argparse
import os
import subprocess
import tempfile
import time
from pathlib import Path

from jobs import JOBS, PAPER

from publishing import ROOT

COMMANDS = {
    "bench": f"cfreg bench {JOBS['make bench']} --device cpu --out {{scratch}}/run",
    "paper": f"cfreg bench {PAPER} --device cpu --out {{scratch}}/run",
    "tests": "pytest -q -n 2 --dist loadfile",
}


def seconds(checkout, command):
    with tempfile.TemporaryDirectory() as scratch:
        words = [
            checkout / ".venv/bin/python",
            "-m",
            *(word.format(scratch=scratch) for word in command.split()),
        ]
        began = time.perf_counter()
        environment = os.environ | {"CFREG_CACHE": f"{scratch}/cache"}
        subprocess.run(words, cwd=checkout, env=environment, stdout=subprocess.DEVNULL, check=True)
        return time.perf_counter() - began


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("other", type=lambda text: Path(text).absolute())
    parser.add_argument("jobs", nargs="+", choices=COMMANDS)
    arguments = parser.parse_args()
    for job in arguments.jobs:
        there, here = (
            seconds(checkout, COMMANDS[job]) for checkout in (arguments.other, ROOT.absolute())
        )
        print(
            f"{job}: {here:.0f} s here against {there:.0f} s there, which is {here / there:.2f}",
            flush=True,
        )
