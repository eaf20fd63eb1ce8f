"""Opens run folders for `cfreg score`, and plans the steps that score their evidence."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cfreg.engine.job import History, Outcome, Step
from cfreg.engine.store import Entry
from cfreg.errors import UsageError
from cfreg.files import file_digest
from cfreg.log import LOG, Series, StepId, TaskLog, real_key, score_key, trial_name
from cfreg.report.report import Report
from cfreg.results.cells import site_of
from cfreg.run.collect import redacted
from cfreg.run.plan import Plan, applies, plan_judge_tests
from cfreg.run.plugins import ChosenPlugin
from cfreg.run.request import Request
from cfreg.run.trials import Goal, Trial
from cfreg.steps.actions import ClassifierFacts, Score
from cfreg.stored.evidence import EvidenceIndex, evidence_file, open_evidence, read_index
from cfreg.stored.exchange import complete_rows
from cfreg.stored.open import merged_by_data, read_report
from cfreg.stored.write import SUBMISSIONS, submission_file
from cfreg.suites.submission import is_submission, read_submission

_TRAINED = ("pretrained", "state", "used/")
"""The prefixes of the roles under which a score step reads its metric's own states.

All its other inputs serve every metric.
"""


@dataclass(frozen=True)
class StoredRuns:
    """The report, evidence and submissions of one run, or of several merged."""

    report: Report
    index: EvidenceIndex
    files: dict[str, Entry]
    submissions: dict[str, Path]
    """The file of each row's submission."""


def _checked_files(folder: Path, index: EvidenceIndex) -> dict[str, Entry]:
    files = {}
    for name, known in index.files.items():
        entry = open_evidence(folder, name, known)
        if entry is None and known.nonce:
            raise UsageError(
                f"{folder} holds private training images, which only its data opens; add --data "
                "PATH"
            )
        if entry is None or file_digest(entry.path) != known.checksum:
            raise UsageError(
                f"{evidence_file(folder, name)} is missing or was altered, so the run cannot be "
                "scored"
            )
        files[name] = entry
    return files


def open_runs(folders: Sequence[Path]) -> StoredRuns:
    """Open and merge runs on the same data, and check every file of their evidence."""
    reports = [(folder, read_report(folder)) for folder in folders]
    merged, *others = merged_by_data(reports).values()
    if others:
        raise UsageError(
            "these runs are on different data, and one run folder has one data set; score each "
            "alone"
        )

    runs = StoredRuns(merged, EvidenceIndex(files={}, steps={}), {}, {})
    for folder, report in reports:
        index = read_index(folder, report.log.format)
        for name, entry in _checked_files(folder, index).items():
            if runs.files.setdefault(name, entry).checksum != entry.checksum:
                raise UsageError(
                    f"{folder} and another of the runs differ in {name}; score each alone"
                )
        runs.index.steps |= index.steps
        runs.index.withheld |= index.withheld
        for row in complete_rows(report.log) if report.log.suite else ():
            if (file := submission_file(folder, row)).is_file():
                runs.submissions[row] = file
    return runs


def without_metrics(report: Report, names: Collection[str]) -> Report:
    """Return a copy of the report without these metrics. The copy's log may be changed."""
    log = report.log.model_copy(deep=True)
    scores = dict(report.scores)
    log.plugins = {name: plugin for name, plugin in log.plugins.items() if name not in names}
    for task in log.tasks:
        for number, repeat in enumerate(task.repeats):
            repeat.weights = {
                name: digest for name, digest in repeat.weights.items() if name not in names
            }
            for series in task.series:
                if series.metric in names:
                    scores.pop(score_key(task.name, number, series), None)
            for name in names:
                scores.pop(real_key(task.name, number, name), None)
        task.series = [series for series in task.series if series.metric not in names]
    return Report(log, scores, report.samples)


def submission_files(places: Sequence[Path]) -> list[Path]:
    """List the submissions that `places` name, directly or as the run folders that hold them.

    One that several places hold is listed once.
    """
    files: dict[tuple[str, str], Path] = {}
    for place in places:
        found = [place] if is_submission(place) else sorted((place / SUBMISSIONS).glob("*.json"))
        # `cfreg score` may have measured only published rows.
        if not found and not ((place / LOG).is_file() and read_report(place).log.submissions):
            raise UsageError(
                f"{place} holds no submissions; a run has them if it was made with --suite"
            )
        for file in found:
            files.setdefault((read_submission(file).row, file_digest(file)), file)
    return list(files.values())


@dataclass(frozen=True)
class NewSeries:
    """A series that a new metric adds to a run."""

    series: Series
    scores: Sequence[StepId] = ()
    """A step for each repeat, unless the series says why there is none."""


@dataclass(frozen=True)
class TaskPlans:
    """The steps and series that the new metrics add to one task."""

    plans: Sequence[Plan]
    """A plan for each repeat."""
    series: Sequence[NewSeries]
    judge_tests: Sequence[StepId]


class _Planner:
    """Plans the score steps of one stored task, after the pattern of those in its evidence."""

    def __init__(
        self, runs: StoredRuns, task: TaskLog, metrics: Mapping[str, ChosenPlugin], request: Request
    ) -> None:
        self._runs = runs
        self._log = runs.report.log
        self._task = task
        self._request = request

        # The stored series, by row and perturbation.
        self._stored: dict[tuple[str, str], list[Series]] = {}
        for series in task.series:
            self._stored.setdefault((series.explainer, series.perturbation), []).append(series)

        scored = [one for one in task.series if self._has_evidence(one)]
        repeats = range(len(task.repeats)) if scored else ()
        self.plans = [
            Plan(self._trial(scored[0], repeat), metrics, request.config.run) for repeat in repeats
        ]

    def _has_evidence(self, series: Series) -> bool:
        return score_key(self._task.name, 0, series) in self._runs.index.steps

    def _action(self, series: Series, repeat: int) -> Score:
        action = self._runs.index.steps[score_key(self._task.name, repeat, series)].as_action()
        assert isinstance(action, Score)
        return action

    def _trial(self, series: Series, repeat: int) -> Trial:
        """Rebuild a repeat's trial from the stored score step of any of its series."""
        task = self._task
        action = self._action(series, repeat)
        classifier = self._runs.files[str(StepId("classifier", trial_name(task.name, repeat)))]
        return Trial(
            goal=Goal(task.name, action.data.keep, action.goal.sources, action.goal.target),
            repeat=repeat,
            seed=self._log.settings["seed"],
            view=action.data,
            user_code=self._request.user_code,
            recipe=None,
            factuals=len(task.repeats[repeat].factuals),
            classifier=classifier.facts(ClassifierFacts),
        )

    def _plan_score(self, plan: Plan, stored: Sequence[Series], metric: ChosenPlugin) -> StepId:
        """Add a step in which the metric scores the same images as the `stored` series.

        It reads them under the names that the evidence gives them.
        """
        trial = plan.trial
        first = stored[0]
        shared = {}
        for series in stored:
            step = self._runs.index.steps[score_key(self._task.name, trial.repeat, series)]
            for role, name in step.inputs.items():
                if not role.startswith(_TRAINED):
                    shared[role] = name

        layout = self._action(first, trial.repeat).model_dump(
            include={"site", "levels", "draws", "blocks"}
        )
        action = Score(
            **plan.parameters(metric), **layout, counts=metric.as_metric.counts, stream=metric.name
        )
        id = StepId("score", trial.name, first.explainer, first.perturbation, metric.name)
        plan.add(id, action, plan.task_inputs | plan.trained(metric), metric)
        plan.steps[id] = replace(plan.steps[id], inputs={**plan.steps[id].inputs, **shared})
        return id

    def series(self, metric: ChosenPlugin) -> Iterator[NewSeries]:
        """Plan the metric for each stored row and perturbation at one of its sites."""
        for (_, perturbation), stored in self._stored.items():
            if site_of(self._log, perturbation) not in metric.as_metric.sites:
                continue
            with_evidence = list(filter(self._has_evidence, stored))
            # A row that failed on some inputs has values, which count those as invalid, and keeps
            # its status.
            series = (with_evidence or stored)[0].model_copy(update={"metric": metric.name})
            if not with_evidence:
                is_explained = series.culprit in (series.explainer, perturbation)
                lack = Outcome(
                    "skipped",
                    reason=f"the run kept no images of {series.explainer} under {perturbation}",
                )
                yield NewSeries(series if is_explained else with_outcome(series, lack))
            elif problem := self.plans[0].problem(metric):
                yield NewSeries(with_outcome(series, problem))
            else:
                steps = [self._plan_score(plan, with_evidence, metric) for plan in self.plans]
                yield NewSeries(series, steps)


def with_outcome(series: Series, outcome: Outcome) -> Series:
    """Return a copy of the series with the outcome's status, reason and culprit."""
    reason = redacted(outcome.reason)
    return series.model_copy(
        update={"status": outcome.status, "reason": reason, "culprit": outcome.culprit}
    )


def plan_task(
    runs: StoredRuns, task: TaskLog, metrics: Mapping[str, ChosenPlugin], request: Request
) -> TaskPlans:
    """Plan the steps in which the metrics score one stored task."""
    metrics = {name: metric for name, metric in metrics.items() if applies(metric, task.cues)}
    planner = _Planner(runs, task, metrics, request)
    series = [one for metric in metrics.values() for one in planner.series(metric)]
    is_on_a_suite = runs.report.log.suite  # where no further metric is a judge
    tests = [] if is_on_a_suite else [id for plan in planner.plans for id in plan_judge_tests(plan)]
    return TaskPlans(planner.plans, series, tests)


def give_evidence(runs: StoredRuns, plans: Sequence[Plan], history: History) -> None:
    """Hand the engine the runs' evidence, as the outputs of steps that need not run.

    It goes under its names as text, so that it cannot pass for what a metric is about to train.
    """
    for name, entry in runs.files.items():
        history.give(name, entry)
    for plan in plans:
        for id in plan.task_inputs.values():
            history.give(id, runs.files[str(id)])


def missing_verdicts(runs: StoredRuns, steps: Sequence[Step]) -> list[Step]:
    """Return the steps that decide again what is valid, for a run too old to have kept that."""
    found = {}
    for step in steps:
        if (name := step.inputs.get("validity")) and name not in runs.files:
            kept = runs.index.steps[str(name)]
            live = replace(step.live, plugin=None, uses={}, given=None, code="")
            found[name] = Step(name, kept.as_action(), kept.inputs, kept.seed, live=live)
    return list(found.values())
