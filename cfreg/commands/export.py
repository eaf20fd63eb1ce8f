"""Hands the inputs of a task, or of all the tasks of a suite, to a method that runs elsewhere."""

import csv
from pathlib import Path
from typing import Any

import numpy as np

from cfreg.data.images import as_bytes, as_image
from cfreg.engine.engine import Engine
from cfreg.engine.job import Step
from cfreg.errors import RunError
from cfreg.files import filling, require_empty
from cfreg.log import StepId
from cfreg.run.plan import empty_plans
from cfreg.run.prepare import open_engine, prepare
from cfreg.run.request import Request
from cfreg.run.trials import Trial
from cfreg.steps.actions import MakePortable, PortableFacts
from cfreg.stored.exchange import TaskQuestions, make_questions

EXPORT_SETTINGS: dict[str, Any] = {
    "explainers": "none",
    "metrics": "none",
    "imports": {},
    "sweep": {},
}
"""What an export fixes, whatever a config file says."""


def _write_arrays(questions: TaskQuestions, engine: Engine, folder: Path) -> None:
    trial, ids = questions.plan.trial, np.array(questions.ids)
    targets, seeds = np.full(len(ids), trial.goal.target), np.array(questions.seeds)
    np.savez(folder / "inputs.npz", ids=ids, images=questions.images, targets=targets, seeds=seeds)
    data = engine.history.required(trial.data_id).arrays()
    kept = np.isin(data["train_labels"], trial.goal.keep)
    labels = np.searchsorted(trial.goal.keep, data["train_labels"][kept])
    np.savez(
        folder / "train.npz",
        images=data["train_images"][kept],
        labels=labels,
        classes=trial.data.classes,
    )


def _write_image_files(questions: TaskQuestions, folder: Path) -> None:
    """Only a suite's inputs have 8 bits, so only they lose nothing in a PNG."""
    (folder / "images").mkdir()
    for id, pixels in zip(questions.ids, as_bytes(questions.images), strict=True):
        image = as_image(pixels)
        image.save(folder / "images" / f"{id}.png")
    target = questions.plan.trial.goal.target
    with (folder / "inputs.csv").open("w", newline="") as file:
        rows = [
            (f"images/{id}.png", target, seed)
            for id, seed in zip(questions.ids, questions.seeds, strict=True)
        ]
        csv.writer(file).writerows([("file", "target", "seed"), *rows])


def _write_classifier(trial: Trial, engine: Engine, folder: Path) -> None:
    action, inputs = MakePortable(data=trial.data), {"classifier": trial.classifier_id}
    step = Step(StepId("portable", trial.name), action, inputs, live=trial.live)
    engine.run([step])
    program = engine.history.required(step.id)
    if problem := program.facts(PortableFacts).problem:
        note = (
            "note: no classifier.pt2 is written, for torch.export cannot trace the network: "
            f"{problem}"
        )
        engine.say(note)
    for name, content in program.arrays().items():
        (folder / name).write_bytes(content.tobytes())


def _task_folder(request: Request, questions: TaskQuestions) -> str:
    # Neither a folder's name nor its place among the others tells its cue.
    if request.config.run.cues:
        return f"task-{questions.tag}"
    return questions.plan.trial.goal.name if request.frozen else ""


def run_export(request: Request, folder: Path) -> int:
    """Write what an outside method needs, and return the number of inputs."""
    if not request.frozen:
        request.require_one_task("cfreg export")
    require_empty(folder)
    with open_engine(request) as engine:
        plans = empty_plans(prepare(request, engine), request, engine)
        tasks = [make_questions(plan, engine) for plan in plans]
        for outcome in engine.history.outcomes.values():
            if outcome.status == "failed":
                raise RunError(
                    f"{outcome.message}; leave that perturbation out with --perturbations"
                )
        with filling(folder) as draft:
            for questions in sorted(tasks, key=lambda questions: questions.tag):
                trial = questions.plan.trial
                place = draft / _task_folder(request, questions)
                place.mkdir(exist_ok=True)
                _write_arrays(questions, engine, place)
                _write_classifier(trial, engine, place)
                if request.frozen:
                    _write_image_files(questions, place)
    return sum(len(questions.ids) for questions in tasks)
