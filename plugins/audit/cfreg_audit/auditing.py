"""`cfreg.audit`: the steps of an audit, in order."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch

import cfreg
from cfreg_audit.asking import Answers, Sample, ask, draw_sample
from cfreg_audit.editing import Editor
from cfreg_audit.findings import findings_of
from cfreg_audit.kinds import MOST_EXPLAINED, Changes, explained
from cfreg_audit.result import Audit

DEFAULT_EXPLAINER = "pinpoint"
File = str | PathLike[str]


def _second_model(against: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Its settings, which differ from the first's only in the network."""
    if isinstance(against, str | PathLike):
        if not Path(against).expanduser().is_file():
            raise cfreg.UsageError(
                f"--against takes other weights for the same network, and there is no file {against}"
            )
        if not settings.keys() & {"classifier", "config"}:
            raise cfreg.UsageError("--against takes other weights for your own network, so it needs --classifier")
        return {**settings, "weights": against}
    if "config" in settings:
        raise cfreg.UsageError("a config file may name weights, so with one, against= must be a file of weights too")
    return {name: value for name, value in settings.items() if not name.startswith("weights")} | {"classifier": against}


def _name_of(settings: Mapping[str, Any]) -> str:
    """Without its folder, since the page is for others."""
    source = settings.get("weights") or settings.get("classifier")
    return Path(source).name if isinstance(source, str | PathLike) else ""


def _load_second(settings: Mapping[str, Any]) -> Any:
    try:
        return cfreg.load_task(**settings)
    except cfreg.UsageError as error:
        raise cfreg.UsageError(f"with the model of --against: {error}") from None


def _sources_and_targets(task: Any, known: Sequence[int]) -> tuple[list[int], list[int]]:
    """Unless the user names some, every class with training images is both."""
    sources = [label for label in known if label in (task.sources or known)]
    targets = [label for label in known if label not in task.sources and task.target in (None, label)] or known
    if len(known) < 2 or task.target not in (None, *known):
        raise cfreg.UsageError("an audit takes each class's values from its training images, and a class has none")
    return sources, list(targets)


def _most_reached(answers: Answers, targets: torch.Tensor) -> int:
    """The class whose values flipped most predictions. One target is explained, since a method trains for each."""
    flips = sum(flips.net for flips in answers.flips.values())
    reached = [int((flips * (answers.other == target)).sum()) for target in targets]
    return int(targets[reached.index(max(reached))])


def _changes(explainer: Any, task: Any, sample: Sample, answers: Answers, settings: Mapping[str, Any]) -> Changes:
    target = _most_reached(answers, sample.targets)
    if len(task.classes) > 2:  # with a target, one source would otherwise mean another, binary classifier
        settings = {**settings, "target": task.classes[target], "tasks": "multiclass"}
    rows = (answers.predicted != target).nonzero()[:MOST_EXPLAINED, 0]
    name = explainer if isinstance(explainer, str) else getattr(explainer, "__name__", "your explainer")
    loaded = cfreg.load_explainer(explainer, **settings)
    return explained(name, loaded, sample.images[rows].cpu(), answers.predicted[rows], target, task)


def audit(
    *,
    against: Any = None,
    explainer: Any = DEFAULT_EXPLAINER,
    out: File | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Audit:
    """Say what a classifier relies on, and how many predictions that touches. With `out`, write a page and tables.

    `settings` are those of `cfreg.bench`. `against` is a second file of weights, or a second network.
    `explainer` shows what must change in a few images, unless it is `"none"`.
    """

    def say(line: str) -> None:
        if not quiet:
            print(line, file=sys.stderr)

    folder = None if out is None else cfreg.OutputFolder(out)
    path = folder.path if folder else None
    explainer = "none" if explainer is None or str(explainer).lower() == "none" else explainer
    settings = {name: value for name, value in settings.items() if value is not None} | {"quiet": quiet}
    models = [settings] if against is None else [settings, _second_model(against, settings)]
    task = cfreg.load_task(**settings | {"explainers": explainer})  # so a slip in its name shows at once
    tasks = [task, *map(_load_second, models[1:])]

    with task.full_precision():
        chance = torch.Generator().manual_seed(task.seed % 2**63)
        editor = Editor(task.train, chance)
        sample = draw_sample(task.test, *_sources_and_targets(task, editor.classes), chance)
        say(f"editing {len(sample.images)} test images, one aspect at a time")
        answers = [ask(one.classifier, one.device, editor, sample) for one in tasks]
        findings = list(findings_of(editor, task.classes, *answers))
    if (answers[0].predicted == answers[0].other).all():
        raise cfreg.UsageError("the classifier assigns every test image to the target already, so none can flip")
    notes = list(dict.fromkeys(note for one in tasks for note in one.notes))
    names = [_name_of(model) for model in models]
    result = Audit(
        findings, task.classes, len(sample.images), [one.accuracy for one in answers], names, notes, path=path
    )
    if folder:  # now, so that the figures outlast an explainer that fails or is stopped
        folder.write(result.files())
    if explainer != "none":
        say("explaining a sample" + (f"; the figures are in {path} already" if path else ""))
        with task.full_precision():
            result = replace(result, changes=_changes(explainer, task, sample, answers[0], settings))
        if folder:
            folder.write(result.files())
    return result
