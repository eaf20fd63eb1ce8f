"""The main job, from settings to a run folder."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cfreg.engine.cores import cores
from cfreg.engine.engine import Engine
from cfreg.errors import UsageError
from cfreg.files import user_path
from cfreg.pipeline.engines import open_engine
from cfreg.pipeline.measure import Planned, measure, plan_run, steps_of
from cfreg.pipeline.privacy import file_names
from cfreg.pipeline.request import Request
from cfreg.pipeline.reseeding import reseed_only_explainers, spreads
from cfreg.pipeline.submit import remarks, submissions
from cfreg.report.documents import own_results
from cfreg.report.report import Report
from cfreg.runfolder.folder import Finished, submission_file, write_run
from cfreg.runfolder.place import check_place
from cfreg.runfolder.suite_board import with_every_row
from cfreg.suite.board import board_of
from cfreg.suite.frozen import Suite
from cfreg.suite.further import mark_further, with_further
from cfreg.suite.submission import Submission
from cfreg.terminal import plain_table


@dataclass(frozen=True)
class Benched:
    report: Report
    path: Path
    remarks: Sequence[str] = ()


def _estimate(engine: Engine) -> str:
    to_run = [step for id, step in engine.history.steps.items() if id not in engine.history.outcomes]
    if not to_run:
        return "Everything is cached."
    return engine.forecast.sentence(to_run, min(engine.resources.pool.capacity, cores()))


def _on_board(suite: Suite, planned: Planned, report: Report, engine: Engine) -> tuple[Report, list[Submission]]:
    """The report with the ranks of the suite's board, and the submissions that stand on it."""
    rows = submissions(suite, planned, report, engine)
    try:
        board = board_of(suite, suite.published, rows)
    except UsageError as error:  # the figures are still worth a run folder
        board, rows = board_of(suite, suite.published), []
        engine.resources.display.say(f"warning: no row is submitted or ranked, because {error}")
    report.log.submissions = {row.images_digest: row.row for row in rows}
    report.log.notes += spreads(report)
    return report.on_board(with_every_row(with_further(board, report), report.log)), rows


def _plan(request: Request, engine: Engine, dry_run: bool = False) -> Planned:
    planned = plan_run(request, engine, dry_run)
    if request.suite:
        reseed_only_explainers([joined.plan for joined in planned.plans])
    return planned


def run_bench(request: Request) -> Benched:
    began, settings, suite = time.perf_counter(), request.config.run, request.suite
    out = user_path(settings.out) if settings.out else None
    check_place(out)
    with open_engine(request) as engine:
        say = engine.resources.display.say
        planned = _plan(request, engine)
        log, scores = measure(request, planned, engine, began)
        if suite:
            mark_further(log, suite.manifest.log)
        report = Report(log, scores, file_names(request.data, [one.plan.trial for one in planned.plans], engine))
        report, rows = _on_board(suite, planned, report, engine) if suite else (report, [])
        texts = {submission.row: submission.to_json() for submission in rows}
        path, report = write_run(Finished(report, engine.history, texts, request.data.public), out, say)
    computed = sum(step.status == "ok" and not step.cached for step in log.steps.values())
    cached = sum(step.cached for step in log.steps.values())
    say(f"{computed} steps computed and {cached} taken from the cache in {time.perf_counter() - began:.1f} s")
    advice = list(own_results(report.suite_board)) if report.suite_board else []
    advice += [text for row in rows for text in remarks(row, submission_file(path, row.row), suite)] if suite else []
    if (further := [name for name, plugin in log.plugins.items() if plugin.further]) and suite and suite.published:
        command = f"cfreg score --suite {suite.name} {path} --metrics {','.join(further)}"
        advice.append(f"To measure the published rows too, run {command}")
    return Benched(report, path, advice)


def preview(request: Request) -> str:
    """What a run would do."""
    with open_engine(request, dry_run=True) as engine:
        planned = _plan(request, engine, dry_run=True)
        engine.run(steps_of(planned), cached_only=True)
    counts: Counter[tuple[str, str, str, bool]] = Counter()
    problems = set()
    for joined in planned.plans:
        trial = joined.plan.trial
        for id in (trial.classifier_id, trial.factuals_id, *joined.plan.steps):
            outcome = engine.history.outcomes.get(id)
            owner = "" if id.kind == "score" else engine.history.steps[id].owner
            counts[trial.goal.name, id.kind, owner, bool(outcome and outcome.cached)] += 1
        problems |= {f"{one.problem.status}: {one.problem.message}" for one in joined.series if one.problem}
    groups = dict.fromkeys(key[:3] for key in counts)
    rows = [[*group, str(counts[*group, False]), str(counts[*group, True])] for group in groups]
    return "\n".join(
        [plain_table(["task", "step", "plugin", "to run", "cached"], rows), _estimate(engine), *sorted(problems)]
    )
