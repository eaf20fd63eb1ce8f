"""The runs on MNIST behind the findings.

Name some to run only those; `docs/generate.py` makes their tables.
"""

from publishing import DOCS, RUNS, bench, chosen, keep_run, publish_file

SUITE = "mnist-1"
OBJECTIVES = "--config examples/study-objectives.toml"
METHODS = ("revise", "countergan", "c3lt")
WRAPPED = [
    f"--explainers {method}-{wrapper}={wrapper} --set {method}-{wrapper}.inner={method}"
    for method in METHODS
    for wrapper in ("sns", "trex")
]
FINDINGS = {
    "objectives": f"--suite {SUITE} {OBJECTIVES}",
    "sweep": f"--suite {SUITE} --sweep revise.distance_weight=0.03,0.01,0.003,0.001",
    "wrappers": f"--suite {SUITE} --explainers {','.join(METHODS)} {' '.join(WRAPPED)}",
    "directions": f"--preset paper --explainers {','.join(METHODS)},nearest "
    "--perturbations ball,gradient,worst-case --metrics instability-l1",
    "study": (
        f"--preset paper --repeats 3 --set retrain.draws=4 {OBJECTIVES} --perturbations "
        "gaussian,ball,retrain --metrics "
        "validity,instability-l1,instability-ssim,lipschitz,invalidation-rate,relaxed-stability"
    ),
}


def findings(name):
    bench(name, FINDINGS[name])
    keep_run(name)
    if name == "sweep":
        publish_file(RUNS / name / "figures/multiclass-sweep.png", DOCS / "figures/sweep.png")


if __name__ == "__main__":
    for name in chosen(FINDINGS):
        findings(name)
