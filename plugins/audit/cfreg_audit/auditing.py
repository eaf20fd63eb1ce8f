"""`cfreg.audit`: the steps of an audit, in order."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import track
from torch import Tensor

import cfreg
from cfreg_audit.asking import EXAMPLES, Interview, Sample
from cfreg_audit.editing import Editor
from cfreg_audit.findings import Finding, Row, findings_of, kinds_of_mark
from cfreg_audit.groups import Groups, by_group, groups_of
from cfreg_audit.kinds import MOST_EXPLAINED, Changes, explained
from cfreg_audit.photos import Album
from cfreg_audit.result import Audit, MarkKind

DEFAULT_EXPLAINER = "pinpoint"
File = str | PathLike[str]


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._console = Console(
            stderr=True, quiet=quiet, markup=False, highlight=False, soft_wrap=True
        )

    def say(self, line: str) -> None:
        self._console.print(line)

    def track(self, batches: Sequence[Tensor], what: str) -> Iterator[Tensor]:
        self.say(what)
        yield from track(
            batches,
            "",
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        )


def _second_model(against: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Its settings, which differ from the first's only in the network."""
    if isinstance(against, str | PathLike):
        if not Path(against).expanduser().is_file():
            raise cfreg.UsageError(
                "--against takes other weights for the same network, and there is no file "
                f"{against}"
            )
        if not settings.keys() & {"classifier", "config"}:
            raise cfreg.UsageError(
                "--against takes other weights for your own network, so it needs --classifier"
            )
        return {**settings, "weights": against}
    if "config" in settings:
        raise cfreg.UsageError(
            "a config file may name weights, so with one, against= must be a file of weights too"
        )
    return {name: value for name, value in settings.items() if not name.startswith("weights")} | {
        "classifier": against
    }


def names_of(models: Sequence[Mapping[str, Any]]) -> list[str]:
    """The page is for others, so a file has one of its folders only if that is needed to tell two
    apart.
    """
    sources = (settings.get("weights") or settings.get("classifier") for settings in models)
    paths = [Path(source if isinstance(source, str | PathLike) else "") for source in sources]
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    pairs = zip(*(reversed(("", *path.parent.parts)) for path in paths), strict=False)
    folders = next((pair for pair in pairs if pair[0] != pair[1]), ("", ""))
    return [
        str(Path(folder, path.name)) if path.name else ""
        for folder, path in zip(folders, paths, strict=True)
    ]


def _load_second(settings: Mapping[str, Any], explainer: Any) -> Any:
    try:
        return loaded_task(settings, explainer, None)
    except cfreg.UsageError as error:
        raise cfreg.UsageError(f"with the model of --against: {error}") from None


def sample_of(task: Any, images: cfreg.Images) -> Sample:
    """Unless the user names some, every class is both a source and a target."""
    known = images.labels.unique().tolist()
    sources = [label for label in known if label in (task.sources or known)]
    targets = [
        label for label in known if label not in task.sources and task.target in (None, label)
    ] or known
    if len(known) < 2 or not sources or task.target not in (None, *known):
        raise cfreg.UsageError(
            "an audit takes each aspect from a test image of another class, and a class has none"
        )
    return Sample(images.labels.cpu(), sources, targets, task.seed)


def _mark_kinds(album: Album, rows: Tensor, classes: Sequence[str]) -> Iterator[MarkKind]:
    for kind, label in enumerate(album.mark_classes):
        photos = (
            album[rows[album.labels[rows] == label][:32]]
            if (album.labels[rows] == label).any()
            else album[rows[:32]]
        )
        areas = photos.marks[:, kind].sum((1, 2))
        shown = areas.argsort(descending=True, stable=True)[: int((areas > 0).sum()) // 2 + 1]
        shown = shown[areas[shown] > 0][-EXAMPLES:]  # typical ones, not the largest
        pairs = [
            (photos.pixels[row], photos.pixels[row] * (0.3 + 0.7 * photos.marks[row, kind]))
            for row in shown
        ]
        yield MarkKind(classes[label], pairs)


def _by_image(
    task: Any, interviews: Sequence[Interview], findings: Sequence[Finding], groups: Groups | None
) -> list[Row]:
    files, rows = [None] * len(task.test), []
    with suppress(cfreg.UsageError):  # the data may be arrays
        files = task.files("test")
    for image in (interviews[0].predicted >= 0).nonzero()[:, 0].tolist():
        row = {
            "image": image,
            "file": files[image] and str(files[image]),
            "label": task.classes[task.test.labels[image]],
        }
        row |= {"group": groups.of_images[image]} if groups else {}
        for column, interview in zip(("predicted", "against_predicted"), interviews, strict=False):
            row[column] = (
                task.classes[interview.predicted[image]]
                if interview.predicted[image] >= 0
                else None
            )
        for finding in findings:
            tally = finding.first.tally
            flipped = tally and (
                tally.flipped[image] or (tally.are_probes and tally.control_flipped[image])
            )
            row[finding.name] = int(bool(flipped)) if tally and tally.tested[image] else None
        rows.append(row)
    return rows


def _changes(
    explainer: Any,
    task: Any,
    sample: Sample,
    interview: Interview,
    settings: Mapping[str, Any],
    has_regions: bool,
) -> Changes:
    """One target is explained, since a method trains for each: the class to which most predictions
    flipped.
    """
    target = max(sample.targets, key=interview.reached.__getitem__)
    # With a target, one source would otherwise mean another, binary classifier.
    if len(task.classes) > 2:
        settings = {**settings, "target": task.classes[target], "tasks": "multiclass"}
    if explainer == "pinpoint" and not has_regions:
        settings = {"pinpoint.regions": "none", **settings}
    rows = sample.drawn()[interview.predicted[sample.drawn()] != target][:MOST_EXPLAINED]
    name = (
        explainer
        if isinstance(explainer, str)
        else getattr(explainer, "__name__", "your explainer")
    )
    loaded = cfreg.load_explainer(explainer, **settings)
    return explained(name, loaded, task.test[rows].cpu(), interview.predicted[rows], target, task)


def loaded_task(settings: Mapping[str, Any], explainer: Any, groups: str | None) -> Any:
    """The task, after a check of the explainer's name and of the column of groups."""
    if explainer == "none" and "classifier" in settings:  # no step then runs beside another
        settings = {"threads": torch.get_num_threads(), **settings}
    task = cfreg.load_task(**{**settings, "explainers": explainer})
    for split in ("train", "test") if groups else ():
        groups_of(task, str(groups), split)
    return task


def compared(
    task: Any,
    classifiers: Sequence[cfreg.Classifier],
    album: Album,
    limits: Mapping[str, float],
    groups: str | None,
    progress: Progress,
) -> tuple[Audit, Interview]:
    """The audit of one or two classifiers on the same edits, and the first one's answers."""
    sample = sample_of(task, task.test)
    editor = Editor(album, sample.donors(0), sample.surveyed())
    interviews = [Interview(classifier, editor, sample) for classifier in classifiers]
    for interview in interviews:
        interview.run(limits, progress.track)
    if not interviews[0].tallies[0].asked.any():
        raise cfreg.UsageError(
            "the classifier assigns every test image to the target already, so none can flip"
        )

    findings = list(findings_of(editor, interviews, task.classes))
    marks = kinds_of_mark(interviews, task.classes)
    grouped = by_group(task, groups, interviews) if groups else None
    for note in album.notes():
        progress.say(f"note: {note}")
    audit = Audit(
        findings=findings,
        marks=marks,
        mark_kinds=list(_mark_kinds(album, sample.donors(0), task.classes)),
        classes=task.classes,
        images=len(sample.drawn()),
        accuracies=[one.accuracy for one in interviews],
        notes=[*task.notes, *album.notes()],
        by_image=_by_image(task, interviews, [*findings, *marks], grouped),
        groups=grouped,
    )
    return audit, interviews[0]


def run_audit(
    settings: Mapping[str, Any],
    limits: Mapping[str, float],
    against: Any = None,
    explainer: Any = DEFAULT_EXPLAINER,
    masks: File | None = None,
    groups: str | None = None,
    out: File | None = None,
) -> Audit:
    folder = None if out is None else cfreg.OutputFolder(out)
    explainer = "none" if explainer is None or str(explainer).lower() == "none" else explainer
    settings = {name: value for name, value in settings.items() if value is not None}
    models = [settings] if against is None else [settings, _second_model(against, settings)]
    task = loaded_task(settings, explainer, groups)
    tasks = [task, *(_load_second(second, explainer) for second in models[1:])]
    progress = Progress(settings.get("quiet", False))

    with task.full_precision():
        sample = sample_of(task, task.test)
        progress.say("finding the subjects and marks of the images")
        album = Album(task, "test", None if masks is None else Path(masks))
        classifiers = [one.classifier for one in tasks]
        result, answers = compared(task, classifiers, album, limits, groups, progress)
        notes = list(dict.fromkeys([*result.notes, *tasks[-1].notes]))
        path = folder.path if folder else None
        result = replace(result, models=names_of(models), notes=notes, path=path)
        if folder:  # now, so that the figures outlast an explainer that fails or is stopped
            folder.write(result.files())
        if explainer != "none":
            are_written = "; the figures are written already" if folder else ""
            progress.say(f"explaining a sample{are_written}")
            changes = _changes(explainer, task, sample, answers, settings, bool(album.regions))
            result = replace(result, changes=changes)
            if folder:
                folder.write(result.files())
    return result


def audit(
    *,
    against: Any = None,
    explainer: Any = DEFAULT_EXPLAINER,
    masks: File | None = None,
    groups: str | None = None,
    out: File | None = None,
    **settings: Any,
) -> Audit:
    """Say what a classifier relies on, and how many predictions that touches.

    Args:
        against: A second file of weights, or a second network, to compare on the same images.
        explainer: The method that shows what must change in a few images, or `"none"`.
        masks: A folder with a mask for each test image, under the image's name and with the subject
            in white.
        groups: A column of the table of labels, such as a hospital.
        out: The folder for the page and the tables. Without it nothing is written.
        **settings: The data and the classifier, as for `cfreg.load_task`.

    Returns:
        The audit. Printing it gives the verdict, and `reliance`, `by_class`, `by_mark`, `by_group`
        and `by_image` hold the rows of its tables.

    Example:
        >>> print(cfreg.audit(data="scans/", classifier=network, explainer="none"))
    """
    return run_audit(settings, {}, against, explainer, masks, groups, out)
