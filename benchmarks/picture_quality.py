"""Whether each method draws real, valid counterfactuals of its own inputs, over several
trainings.
"""

import click
from tabulate import tabulate

import cfreg
from publishing import RUNS

LEAST = {"validity": 0.9, "specificity": 0.7, "closeness": 0.2, "confirmed": 0.5}
"""The `random` control should miss the middle two, and `wachter` the last."""


def figures_of(explainers, preset, seed):
    """Each row's mean of each metric, which is 0 where it has none."""
    folder = RUNS / f"picture-quality-{seed}"
    options = {"tasks": "binary", "perturbations": "none", "metrics": list(LEAST)}
    run = cfreg.bench(explainers=explainers, preset=preset, seed=seed, out=folder, **options)
    figures = {standing["explainer"]: dict.fromkeys(LEAST, 0.0) for standing in run.ranking}
    for result in run.results:
        figures[result["explainer"]][result["metric"]] = result["mean"] or 0.0
    return figures


@click.command(help=__doc__)
@click.argument("explainers", default="all")
@click.option("--preset", default="quick", show_default=True)
@click.option(
    "--seeds", default=3, show_default=True, type=click.IntRange(1), help="How many trainings."
)
def main(explainers, preset, seeds):
    runs = [figures_of(explainers, preset, seed) for seed in range(seeds)]
    rows = []
    for name in sorted(runs[0]):
        trainings = [run[name] for run in runs]
        values = [[figures[metric] for figures in trainings] for metric in LEAST]
        good = sum(
            all(figures[metric] >= least for metric, least in LEAST.items())
            for figures in trainings
        )
        rows.append(
            [name, *(f"{min(one):.2f} to {max(one):.2f}" for one in values), f"{good} of {seeds}"]
        )
    print(
        tabulate(
            rows,
            [
                "Explainer",
                *(f"{metric} ≥ {least}" for metric, least in LEAST.items()),
                "Seeds that pass",
            ],
        )
    )
    print(f"The pictures are in {RUNS}/picture-quality-*/figures.")


if __name__ == "__main__":
    main()
