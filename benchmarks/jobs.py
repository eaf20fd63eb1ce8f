"""Times whole commands from an empty cache. Run it while nothing else runs."""

import os
import tempfile
from collections import Counter

from cfreg.stored.open import read_log
from publishing import RUNS, bench, show

PAPER = "--preset paper --explainers revise,countergan,c3lt"
JOBS = {
    "make bench": "--explainers revise,countergan,c3lt,wachter,nearest,identity,constant,random",
    "cfreg bench --suite mnist-1 --explainers nearest": "--suite mnist-1 --explainers nearest",
    f"cfreg bench {PAPER}": PAPER,
}


def kind_of_work(step, log):
    kind, *names = step.split("/")[2:] or [""]
    if kind in ("classifier", "change"):
        return "training and testing classifiers"
    if kind in ("pretrain", "fit"):
        is_metric = names[0] in log.plugins and log.plugins[names[0]].kind == "metric"
        return (
            "training "
            f"{'the judges and the networks of other metrics' if is_metric else 'methods and priors'}"  # noqa: E501
        )
    if kind == "explain" or (kind == "perturb" and "worst-case" in names):
        return "explaining, the search of `worst-case` included"
    return "`relaxed-stability`" if "relaxed-stability" in names else "all else"


def work(name):
    log, seconds = read_log(RUNS / name), Counter()
    for step, outcome in log.steps.items():
        seconds[kind_of_work(step, log)] += outcome.seconds
    return seconds


def main():
    rows = []
    for number, (command, arguments) in enumerate(JOBS.items()):
        with tempfile.TemporaryDirectory() as cache:
            rows.append(
                [
                    f"`{command}`",
                    *bench(f"job-{number}", arguments, env=os.environ | {"CFREG_CACHE": cache}),
                ]
            )
    show("findings.md", "jobs", ["Command", "Time", "Memory"], rows)
    quick, paper = work("job-0"), work("job-2")
    rows = [[kind, f"{quick[kind]:.0f}", f"{seconds:.0f}"] for kind, seconds in paper.most_common()]
    show(
        "findings.md",
        "work",
        ["Seconds of work, over both workers", "`make bench`", "`paper`"],
        rows,
    )


if __name__ == "__main__":
    main()
