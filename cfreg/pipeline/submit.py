"""Makes a submission of each row of a run on a suite."""

from collections.abc import Iterator
from pathlib import Path

from cfreg.engine.engine import Engine
from cfreg.engine.store import Arrays
from cfreg.pipeline.measure import Planned
from cfreg.pipeline.questions import make_questions
from cfreg.report.report import Report
from cfreg.runlog import RunLog, score_key
from cfreg.sealing import key_of_copies
from cfreg.steps.ids import DATA
from cfreg.suite.claims import headline_scores
from cfreg.suite.frozen import Suite
from cfreg.suite.screen import disputed_shares
from cfreg.suite.submission import Answers, Submission, listed_scores, score_name, weight_keys


def scores_of(row: str, log: RunLog, scores: Arrays) -> Arrays:
    """Under the names that a submission gives them."""
    weights = {name: scores[key] for name, key in weight_keys(log, row).items()}
    return weights | {
        score_name(task.name, series): scores[score_key(task.name, 0, series)]
        for task in log.tasks
        for series in task.series
        if series.explainer == row and not log.plugins[series.metric].further
    }


def complete_rows(log: RunLog) -> list[str]:
    """Those that have every figure of the suite's own."""
    series = [one for task in log.tasks for one in task.series if not log.plugins[one.metric].further]
    return sorted(log.tasks[0].explainers.keys() - {one.explainer for one in series if one.status != "ok"})


def _first_repeat(report: Report) -> Report:
    if len(report.log.tasks[0].repeats) == 1:
        return report
    tasks = [task.model_copy(update={"repeats": task.repeats[:1]}) for task in report.log.tasks]
    return Report(report.log.model_copy(update={"tasks": tasks}), report.scores, {})


def submissions(suite: Suite, planned: Planned, report: Report, engine: Engine) -> list[Submission]:
    """Of the first repeat. A row with a failed or skipped figure has none."""
    report, made = _first_repeat(report), []
    log, plans = report.log, [joined.plan for joined in planned.plans if joined.plan.trial.repeat == 0]
    tasks = {plan.trial.goal.name: make_questions(plan, engine) for plan in plans}
    for row in complete_rows(log):
        answers, key = {}, key_of_copies(engine.history.required(DATA).path) if row in log.sealed_rows else ""
        for name, questions in tasks.items():
            steps = questions.answering_steps(planned.prepared.plugins[row])
            images = questions.as_rows([engine.history.required(step).arrays()["images"] for step in steps])
            answers[name] = Answers.pack(images, questions.images, key)
        submission = Submission(
            format=1,
            suite=suite.name,
            checksum=suite.checksum,
            tier=log.settings["tier"],
            row=row,
            score=headline_scores(row, report),
            disputed=disputed_shares(row, log, suite),
            seconds_per_image={task.name: task.explainers[row].seconds_per_image for task in log.tasks},
            plugin=log.plugins[row],
            scores={name: listed_scores(array) for name, array in scores_of(row, log, report.scores).items()},
            answers=answers,
        )
        made.append(submission)
    return made


def remarks(submission: Submission, file: Path, suite: Suite) -> Iterator[str]:
    """What its author should know before publishing it."""
    for task, answers in submission.answers.items():
        if answers.missing:
            yield f"{submission.row} leaves {len(answers.missing)} of the inputs in {task} unanswered, and so invalid."
    if not suite.is_public:
        yield (
            f"The submission {submission.row} holds counterfactuals, which show the suite's test images. "
            "Share it only with those who may see that data."
        )
    if submission.row in (published.stem for published in suite.published):
        yield f"The board has a row {submission.row} already, so yours can be published only under another name."
    else:
        yield f"To publish a row, submit {file}"
