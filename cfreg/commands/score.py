"""`cfreg score`: metrics for counterfactuals that are stored, in run folders or in submissions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cfreg.commands import score_runs, score_submissions
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.pipeline.engines import open_engine
from cfreg.pipeline.stored_runs import open_runs, submission_files
from cfreg.pipeline.withheld import unseal
from cfreg.plugin.registry import Offer
from cfreg.report.report import Report
from cfreg.runfolder.folder import write_run
from cfreg.runfolder.place import check_place
from cfreg.settings.config import resolve
from cfreg.suite.submission import is_submission

SETTINGS = ("metrics", "suite", "out", "data", "classifier", "preset", "device", "workers", "threads", "timeout")
"""Those of the core that a user may give. All others are the stored run's."""


@dataclass(frozen=True)
class Scored:
    report: Report
    path: Path
    metrics: Sequence[str]


def _checked_out(out: str | None, sources: Sequence[Path]) -> Path | None:
    place = user_path(out) if out else None
    for source in sources if place else ():
        assert place is not None
        if source.resolve().is_relative_to(place.resolve()) or place.resolve().is_relative_to(source.resolve()):
            raise UsageError(f"--out {place} overlaps {source}, which must stay as it is; name a folder beside it")
    check_place(place)
    return place


def run_score(
    sources: Sequence[Path],
    settings: Mapping[str, Any],
    *,
    live: Mapping[str, Any] = {},
    unpackaged: Sequence[Offer] = (),
    quiet: bool = False,
) -> Scored:
    """`live` and `unpackaged` are as for `check_request`."""
    config = resolve(None, settings)
    for key in config.asked:
        if key not in SETTINGS and ("." not in key or key.startswith("cnn.")):
            raise UsageError(f"{key} is as the stored run had it; cfreg score takes only the settings of metrics")
    if "metrics" not in config.asked or not set(config.run.metrics) - {"none"}:
        raise UsageError("name the metrics to apply with --metrics")
    if not (sources or config.run.suite):
        raise UsageError("name a run folder, a submission or a --suite")
    out = _checked_out(config.run.out, sources)
    if config.run.suite or any(map(is_submission, sources)):
        submitted = score_submissions.open_submissions(submission_files(sources), config.run.suite)
        request = score_submissions.request_for(submitted, settings, live, unpackaged, quiet)
        measure = partial(score_submissions.score_submissions, submitted)
    else:
        for source in sources if "data" in config.asked else ():
            unseal(source, config.run.data)
        runs = open_runs(sources)
        request = score_runs.request_for(runs.report.log, settings, live, unpackaged, quiet)
        measure = partial(score_runs.score_runs, runs)
    with open_engine(request) as engine:
        path, report = write_run(measure(request, engine), out, engine.resources.display.say)
    return Scored(report, path, [name for name, plugin in request.plugins.items() if plugin.spec.kind == "metric"])
