"""The time that a run will take is told from measured timings alone."""

from pathlib import Path

from cfreg.engine.display import Forecast
from cfreg.engine.job import Cost, Step
from support import bench, cli, toy_flags


def test_work_is_shared_among_workers_but_one_step_is_not():
    forecast = Forecast(Path("absent.json"))
    short, long = (
        [Step((name, number), None, cost=Cost(name, 10)) for number in range(4)] for name in "ab"
    )
    assert (
        forecast.sentence(short, 2)
        == "cfreg cannot tell how long this would take: 4 of 4 steps are new to this cache."
    )
    forecast.learn(short[0], 10)
    assert (
        forecast.sentence(short, 2)
        == "This would take about 20 s on 2 workers: going by earlier runs."
    )
    assert forecast.sentence([*short, long[0]], 1).endswith(
        "The others need about 40 s on 1 worker."
    )
    forecast.learn(long[0], 90)
    assert forecast.total([*short, long[0]], 2) == 90


def test_a_dry_run_cannot_tell_at_first_and_then_goes_by_earlier_runs():
    def estimate(seed):
        flags = toy_flags(seed=seed, perturbations="none", metrics="validity")
        return cli("bench", "--explainers=nearest", *flags, "--dry-run").stdout.splitlines()[-1]

    assert "cannot tell" in estimate(0)
    bench("nearest", perturbations="none", metrics="validity")
    assert estimate(0) == "Everything is cached." and "going by earlier runs" in estimate(1)
