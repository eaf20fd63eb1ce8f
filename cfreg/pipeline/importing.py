"""Hands the engine counterfactuals that were made elsewhere, as the outputs of explain steps."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfreg.data.answers import AnswersById, answer_files, open_npz_answers, read_answer_files, read_npz_answers
from cfreg.engine.engine import Engine
from cfreg.errors import UsageError
from cfreg.hashing import digest
from cfreg.pipeline.questions import TaskQuestions
from cfreg.pipeline.request import Request
from cfreg.pipeline.slips import likely_slip
from cfreg.planning.selection import Chosen
from cfreg.steps.ids import DATA
from cfreg.steps.pixels import admit
from cfreg.suite.submission import is_submission, read_submission

MOST_COMPARED, MOST_COMPARED_VALUES = 200, 2**23
"""How many answers, and real images of the target, are looked at for a slip."""
LIKE_THE_TRUTH = 0.5
"""With cues, the cosine between a change and the true one above which the change is taken as meant."""


def check_import(path: Path, request: Request) -> None:
    """Refuse, before any work, what cannot hold answers."""
    if is_submission(path):
        submission = read_submission(path)
        if not request.suite or submission.tier != request.config.run.tier:
            raise UsageError(f"{path} goes with --suite {submission.suite} --tier {submission.tier}")
        submission.require_suite(request.suite, path)
    elif path.is_dir():
        answer_files(path)
    else:
        open_npz_answers(path)
    if not request.suite:
        request.require_one_task("--import")


def _check_ids(path: Path, given: Collection[str], tasks: Sequence[TaskQuestions], engine: Engine) -> None:
    tags = tuple(f"{questions.tag}-" for questions in tasks)
    strangers = [id for id in given if not id.startswith(tags)]
    if strangers or not given:
        advice = "give each answer its input's file name" if path.is_dir() else "return the ids of inputs.npz unchanged"
        example = f", such as {min(strangers)}," if strangers else ""
        options = "--suite and --tier" if tasks[0].plan.settings.suite else "options"
        raise UsageError(
            f"'{path}' answers other inputs: its ids{example} are not of this task's classifier, factuals, target and "
            f"seed. Give bench the {options} that export had, and {advice}"
        )
    asked = {id for questions in tasks for id in questions.ids}
    missing, others = asked - set(given), set(given) - asked
    if missing and others:
        advice = (
            "each answer its input's file name"
            if path.is_dir()
            else "bench the perturbations and settings that export had"
        )
        raise UsageError(
            f"'{path}' answers other inputs: it lacks {len(missing)} of this run's, such as {min(missing)}, and has "
            f"{len(others)} that this run lacks, such as {min(others)}. Give {advice}"
        )
    if missing:
        lack = f"lacks {len(missing)} of {len(asked)} ids, such as {min(missing)}"
        engine.resources.display.say(f"note: '{path}' {lack}; they count as invalid")


def _is_exported(file: Path) -> bool:
    return file.name == "inputs.npz" or (file.parent.name == "images" and (file.parent.parent / "inputs.csv").exists())


def _check_not_the_export(
    path: Path, files: Iterable[Path], answers: AnswersById, tasks: Sequence[TaskQuestions]
) -> None:
    """Elsewhere, answers that equal their inputs are what a method that does nothing gives."""
    inputs = (pair for questions in tasks for pair in zip(questions.ids, questions.images, strict=True))
    unchanged = (np.allclose(answers[id], image, atol=1e-3) for id, image in inputs if id in answers)
    if all(map(_is_exported, files)) and all(unchanged):
        raise UsageError(f"'{path}' holds the inputs that cfreg export wrote; import your method's answers to them")


def _point_to(truths: NDArray[Any], answers: NDArray[Any], inputs: NDArray[Any]) -> bool:
    made, true = ((images - inputs).reshape(len(inputs), -1) for images in (answers, truths))
    lengths = np.linalg.norm(made, axis=1) * np.linalg.norm(true, axis=1)
    return bool(np.median((made * true).sum(1) / lengths.clip(1e-9)) > LIKE_THE_TRUTH)


def _check_pixels(path: Path, answers: NDArray[Any], questions: TaskQuestions, engine: Engine) -> None:
    trial = questions.plan.trial
    most = min(MOST_COMPARED, MOST_COMPARED_VALUES // answers[0].size)
    answered = np.flatnonzero(np.isfinite(answers).all((1, 2, 3)))[: min(most, trial.factuals)]
    if not len(answered):
        return
    if trial.cue is not None:  # undoing a cue, such as dimming, can look like a slip
        truths = engine.history.required(trial.truths_id).arrays()["images"][answered] / 255
        if _point_to(truths, answers[answered], questions.images[answered]):
            return
    data = engine.history.required(trial.data_id).arrays()
    of_target = np.flatnonzero(data["train_labels"] == trial.goal.keep[trial.goal.target])
    targets = data["train_images"][of_target[:most]].astype(np.float32) / 255
    if complaint := likely_slip(answers[answered], questions.images[answered], targets):
        raise UsageError(f"the answers in '{path}' {complaint}")


def _read(path: Path, tasks: Sequence[TaskQuestions], engine: Engine) -> list[NDArray[Any]]:
    """For each task, `[inputs, C, H, W]` with NaN where there is no answer."""
    if is_submission(path):
        packed, data = read_submission(path).answers, engine.history.required(DATA).path
        return [packed[questions.plan.trial.goal.name].unpack(questions.images, path, data) for questions in tasks]
    shape = tasks[0].plan.trial.data.shape
    if path.is_dir():
        files = answer_files(path)
        _check_ids(path, files, tasks, engine)
        answers = read_answer_files(files, shape)
        _check_not_the_export(path, files.values(), answers, tasks)
    else:
        answers = read_npz_answers(path, shape)
        _check_ids(path, answers, tasks, engine)
        _check_not_the_export(path, [path], answers, tasks)
    nothing = np.full(shape, np.nan)
    in_order = [np.array([answers.get(id, nothing) for id in questions.ids], np.float32) for questions in tasks]
    for images, questions in zip(in_order, tasks, strict=True):
        _check_pixels(path, images, questions, engine)
    return in_order


def take_answers(explainer: Chosen, tasks: Sequence[TaskQuestions], engine: Engine) -> None:
    assert explainer.imported is not None
    for questions, answers in zip(tasks, _read(explainer.imported, tasks, engine), strict=True):
        settings, start = questions.plan.settings, 0
        for chunk, step in zip(questions.chunks, questions.answering_steps(explainer), strict=True):
            images = answers[start : start + len(chunk.ids)].reshape(chunk.images.shape)
            start += len(chunk.ids)
            counts = admit(images, settings.clip, eight_bit=bool(settings.suite))
            key = digest("import", chunk.ids)
            engine.history.give(step, engine.resources.store.put_arrays("explain", key, {"images": images}, counts))
