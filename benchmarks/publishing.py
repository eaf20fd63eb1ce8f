"""What the scripts of `make study` share.

They print their tables, and with --publish also write them into the docs.
"""

import argparse
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil

from cfreg.report.tables import update_block

ROOT = Path(__file__).parent.parent
DOCS, RUNS = ROOT / "docs", ROOT / "runs/study"
PUBLISH = "--publish" in sys.argv


def chosen(parts):
    """Those of a script's parts that its command line names, or all of them."""
    parser = argparse.ArgumentParser(
        description=sys.modules["__main__"].__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(parts)}")
    parser.add_argument("--publish", action="store_true", help="write the results into the docs")
    names = parser.parse_args().parts
    if unknown := set(names) - set(parts):
        parser.error(f"there is no part {min(unknown)}; there are {', '.join(parts)}")
    return names or list(parts)


def show(page, block, header, rows):
    """The first column is text, and the others are figures."""
    rule = ["---", *["--:"] * (len(header) - 1)]
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    print(table, flush=True)
    if PUBLISH:
        update_block(DOCS / page, table, block)


def publish_file(file, place):
    if PUBLISH:
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, place)


def keep_run(name):
    """All that `cfreg report` needs for its tables."""
    for file in ("run.json", "scores.npz"):
        publish_file(RUNS / name / file, DOCS / "runs" / name / file)


def _largest_process(process):
    try:
        return max(one.memory_info().rss for one in (process, *process.children(recursive=True)))
    except psutil.Error:  # one has just ended
        return 0


def cfreg_command(arguments, **options):
    """Runs it, and returns its wall time and the peak memory of its largest process, as cells of a
    table.
    """
    began, peak = time.perf_counter(), 0
    process = subprocess.Popen(
        [sys.executable, "-m", "cfreg", *shlex.split(arguments)], **{"cwd": ROOT, **options}
    )
    watched = psutil.Process(process.pid)
    while process.poll() is None:
        peak = max(peak, _largest_process(watched))
        time.sleep(0.3)
    if process.returncode:
        sys.exit(f"failed: cfreg {arguments}")
    return [f"{time.perf_counter() - began:.0f} s", f"{peak / 1e9:.1f} GB"]


def bench(name, arguments, **options):
    return cfreg_command(
        f"bench {arguments} --include-private --device cpu --out {shlex.quote(str(RUNS / name))}",
        **options,
    )
