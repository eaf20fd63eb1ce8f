"""`cfreg.repair`: takes a shortcut out of a classifier, and audits the result."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

import cfreg
from cfreg_audit.asking import Interview, Sample, first_of_each
from cfreg_audit.auditing import File, Progress, compared, loaded_task, names_of
from cfreg_audit.editing import ASPECTS, BACKGROUND, MARKS, SUBJECT, Editor
from cfreg_audit.filters import as_stored
from cfreg_audit.groups import groups_of
from cfreg_audit.last_layer import FOLDS, Examples, LastLayer
from cfreg_audit.parts import with_background
from cfreg_audit.photos import Album
from cfreg_audit.result import Audit
from cfreg_audit.shares import CLEARED
from cfreg_audit.wording import listed, noun

WEIGHTS = "weights.safetensors"
MOST_PLAIN, MOST_EDITED = 2000, 480
"""Training images that are shown to the network as they are, and those that are edited too."""
ROUNDS = 2
"""How often each of those is edited, with other donors each time. A round gives two copies."""


def _names_to_ignore(ignore: str | Sequence[str], groups: str | None) -> list[str]:
    texts = ignore if isinstance(ignore, str) else ",".join(ignore)
    names = [name.strip().lower().replace(" ", "-") for name in texts.split(",") if name.strip()]
    choices = [aspect for aspect in ASPECTS if aspect != SUBJECT]
    for name in names:
        if name not in choices and not name.removeprefix("mark-").isdecimal():
            raise cfreg.UsageError(
                f"--ignore: a model cannot be made to ignore {name!r}; choose from: "
                f"{', '.join(choices)}, or one kind of mark as in mark-1"
            )
    if not (names or groups):
        raise cfreg.UsageError("name the shortcut with --ignore, or give --groups to balance")
    return list(dict.fromkeys(f"mark-{name}" if name.isdecimal() else name for name in names))


def _refuse_own_weights(file: Path, task: Any, given: File) -> None:
    """A config file may name the weights too, so the content is compared as well as the path."""
    is_named = file.resolve() == Path(given).expanduser().resolve()
    if file.is_file() and (is_named or file.read_bytes() == _as_file(task.classifier)):
        raise cfreg.UsageError(f"{file} holds the model that is to be repaired; name another --out")


def _as_file(classifier: cfreg.Classifier) -> bytes:
    state = classifier.network.state_dict()
    return save({name: tensor.cpu().contiguous().clone() for name, tensor in state.items()})


def _cells(task: Any, groups: str | None) -> Tensor:
    """A number for each training image, which is the same within a class and group."""
    labels: Tensor = task.train.labels.cpu()
    if (counts := labels.bincount(minlength=len(task.classes))).min() < FOLDS:
        raise cfreg.UsageError(
            f"a repair fits all outputs again, and needs {FOLDS} training images of each; "
            f"{task.classes[counts.argmin()]!r} has {int(counts.min())}"
        )
    if not groups:
        return labels
    of_images = groups_of(task, groups, "train")
    numbers = {group: number for number, group in enumerate(sorted(set(of_images)))}
    return labels + len(task.classes) * torch.tensor([numbers[group] for group in of_images])


def _cannot_edit(names: Sequence[str], album: Album) -> cfreg.UsageError:
    why = album.why_no_regions or "none was found, or its edit changes no image"
    return cfreg.UsageError(
        f"--ignore: {listed([*map(noun, names)])} cannot be edited, because {why}"
    )


def _on_other_backgrounds(
    album: Album, rows: Tensor, seed: int, show: Progress
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield copies of these images on backgrounds of other classes, and the row behind each.

    The audit gives a background the image's own light and colour, so that it is not blamed for
    them. A model that learnt from such copies would keep reading the background's colour.
    """
    batches = show.track(rows.split(album.batch_size), f"finding {len(rows)} subjects")
    rows = torch.cat([batch[album[batch].has_subject] for batch in batches])
    labels = album.labels[rows]
    if len(labels.unique()) < 2:
        raise _cannot_edit([BACKGROUND], album)

    chance = torch.Generator().manual_seed(seed % 2**63)
    is_other = (labels[:, None] != labels).float()
    donors = rows[torch.multinomial(is_other, 2 * ROUNDS, replacement=True, generator=chance)]
    pairs = torch.stack([rows.repeat(2 * ROUNDS), donors.T.flatten()], 1)
    for batch in show.track(pairs.split(album.batch_size), "swapping their backgrounds"):
        own, given = batch.T
        yield as_stored(with_background(album[own], album[given])), own


def _as_the_audit_edits(
    task: Any, album: Album, rows: Tensor, names: Sequence[str], show: Progress
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the audit's edits of these images and their controls, and the row behind each."""
    labels = album.labels
    classes = labels.unique().tolist()
    editor = Editor(album, first_of_each(rows, labels, 32), rows)
    made: set[str] = set()
    for round in range(ROUNDS):
        sample = Sample(labels, classes, classes, task.seed + 1 + round)
        interview = Interview(task.classifier, editor, sample)
        interview.predicted[:] = labels
        tallies = [one for one in interview.tallies if {one.aspect, one.name} & {*names}]
        batches = rows.split(album.batch_size)
        for batch in show.track(batches, f"editing {len(rows)} training images, round {round + 1}"):
            for tally, edit in interview.edits(tallies, batch, rows):
                if edit.is_test.any():
                    made |= {tally.aspect, tally.name}
                    for images in edit.both:
                        yield images[edit.is_test], batch[edit.is_test]
        if missing := [name for name in names if name not in made]:
            raise _cannot_edit(missing, album)


def _edited_copies(
    task: Any, album: Album, rows: Tensor, names: Sequence[str], show: Progress
) -> Iterator[tuple[Tensor, Tensor]]:
    if BACKGROUND in names:
        yield from _on_other_backgrounds(album, rows, task.seed, show)
    if others := [name for name in names if name != BACKGROUND]:
        yield from _as_the_audit_edits(task, album, rows, others, show)


def training_examples(
    task: Any,
    layer: LastLayer,
    names: Sequence[str],
    masks: File | None,
    groups: str | None,
    show: Progress,
) -> Examples:
    """All that the last layer is fitted on. No test image is among it."""
    cells = _cells(task, groups)
    order = torch.randperm(len(cells), generator=torch.Generator().manual_seed(task.seed % 2**63))
    cell_count = len(cells.unique())
    rows = first_of_each(order, cells, max(FOLDS, MOST_PLAIN // cell_count))
    batches = rows.split(16)
    plain = [layer.inputs(task.train[batch]) for batch in show.track(batches, "reading images")]
    # With groups every cell counts alike, and without them each class keeps its share of the data.
    weights = (1 if groups else cells.bincount()[cells[rows]]) / cells[rows].bincount()[cells[rows]]

    edited, origins = [plain[0][:0]], [rows[:0]]
    if names:
        album = Album(task, "train", None if masks is None else Path(masks))
        to_edit = first_of_each(order, cells, max(FOLDS, MOST_EDITED // cell_count))
        for images, behind in _edited_copies(task, album, to_edit, names, show):
            edited.append(layer.inputs(images))
            origins.append(behind)
    places = torch.empty_like(cells).scatter(0, rows, torch.arange(len(rows)))
    labels = task.train.labels.cpu()[rows]
    return Examples(
        torch.cat(plain), labels, weights.float(), torch.cat(edited), places[torch.cat(origins)]
    )


def repair(
    *,
    ignore: str | Sequence[str] = (),
    masks: File | None = None,
    groups: str | None = None,
    out: File = "repaired",
    **settings: Any,
) -> Audit:
    """Fit a classifier's last layer again so that it ignores a shortcut, and audit both models.

    Args:
        ignore: Aspects of the audit, such as `"background"`, or one kind of mark, as `"mark-1"`.
        masks: A folder with a mask for each image, under its name and with the subject in white.
        groups: A column of the table of labels. Each group then counts alike in each class.
        out: The folder for `weights.safetensors`, the page and the tables.
        **settings: The data and the classifier, as for `cfreg.load_task`.

    Returns:
        The audit of both models. Printing it says what the repair did and did not show.

    Example:
        >>> print(cfreg.repair(data="leaves/", classifier=network, ignore="background"))
    """
    names, folder = _names_to_ignore(ignore, groups), cfreg.OutputFolder(out)
    settings = {name: value for name, value in settings.items() if value is not None}
    if not settings.keys() & {"classifier", "config"}:
        raise cfreg.UsageError("a repair is for your own network, so it needs --classifier")
    task, show = loaded_task(settings, "none", groups), Progress(settings.get("quiet", False))
    _refuse_own_weights(folder.path / WEIGHTS, task, settings.get("weights", ""))

    with task.full_precision():
        repaired = copy.deepcopy(task.classifier)
        layer = LastLayer(repaired, task.train[:4])
        test_album = Album(task, "test", None if masks is None else Path(masks))
        layer.refit(training_examples(task, layer, names, masks, groups, show))

        limits = {MARKS if name.startswith("mark-") else name: CLEARED for name in names}
        audit, _ = compared(task, [task.classifier, repaired], test_album, limits, groups, show)
    models = [names_of([settings])[0], f"{folder.path.resolve().name}/{WEIGHTS}"]
    audit = replace(audit, models=models, ignored=names, path=folder.path)
    folder.write(audit.files() | {WEIGHTS: _as_file(repaired)})
    return audit
