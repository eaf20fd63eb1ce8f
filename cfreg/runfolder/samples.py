"""Picks the few images that the figures show, so that drawing them needs no evidence files."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cfreg.data.pixels import as_bytes
from cfreg.engine.store import Arrays, Entry
from cfreg.report.cases import LEAST_STABLE, MOST_THUMBNAILS, SHOWN, THUMBNAIL_SIDE
from cfreg.runfolder.cases import View
from cfreg.runfolder.images import Pixels, Source, TrialImages
from cfreg.runlog import RunLog, TaskLog, trial_name
from cfreg.scoring.cells import levels_of
from cfreg.scoring.layout import headline_perturbation, strongest_level
from cfreg.steps.ids import StepId

UNPERTURBED: View = ("none", 0)
READ_AT_ONCE = 50


def _pairs(images: TrialImages, row: str, views: list[View], cases: list[int]) -> NDArray[Any]:
    """`[cases, views, 2, C, H, W]`: inputs and their counterfactuals."""
    pairs = [
        np.stack([images.inputs(row, perturbation, cases, place), images.answers(row, perturbation, cases, place)], 1)
        for perturbation, place in views
    ]
    return as_bytes(np.stack(pairs, 1))


def _least_stable(images: TrialImages, row: str, view: View, verdicts: Arrays) -> list[int]:
    """The factuals whose counterfactual moved most, of those where it was valid before and after."""
    perturbation, place = view
    stayed_valid = verdicts["valid"] & (verdicts["valid_after"] & verdicts["kept"])[:, place, 0]
    counted = np.flatnonzero(stayed_valid).tolist()
    moved: list[float] = []
    for first in range(0, len(counted), READ_AT_ONCE):
        cases = counted[first : first + READ_AT_ONCE]
        change = images.answers(row, perturbation, cases, place) - images.answers(row, "none", cases)
        moved += np.abs(change).sum((1, 2, 3), float).tolist()
    return [counted[at] for at in np.argsort(np.negative(moved), kind="stable")[:LEAST_STABLE]]


def _thumbnails(read: Callable[[Sequence[int]], Pixels], count: int) -> NDArray[Any]:
    """`[factuals, C, h, w]`, for a contact sheet. Each pixel is the mean of a square of the image."""
    side, cases, blocks = THUMBNAIL_SIDE // (1 if count <= 200 else 2), range(min(count, MOST_THUMBNAILS)), []
    for first in cases[::READ_AT_ONCE]:
        images = as_bytes(read(cases[first : first + READ_AT_ONCE]))
        step = math.ceil(max(images.shape[2:]) / side)
        squares = sliding_window_view(images, np.minimum(step, images.shape[2:]).tolist(), (2, 3))[:, :, ::step, ::step]
        blocks.append(squares.mean((4, 5)).round().astype(np.uint8))
    return np.concatenate(blocks)


def _samples(images: TrialImages, log: RunLog, task: TaskLog, row: str) -> Arrays:
    perturbation = headline_perturbation(log, task, "input")
    perturbed = images.verdicts(row, perturbation) if perturbation else None
    if (verdicts := perturbed or images.verdicts(row, "none")) is None:
        return {}
    samples, views = {}, [UNPERTURBED]
    if perturbation and perturbed:
        levels = levels_of(log, perturbation)
        views += [(perturbation, place) for place in range(len(levels))]
        strongest = (perturbation, levels.index(strongest_level(log, perturbation)))
        if cases := _least_stable(images, row, strongest, verdicts):
            samples["least_stable"] = _pairs(images, row, [UNPERTURBED, strongest], cases)
    valid = np.column_stack([verdicts["valid"], verdicts["valid_after"][:, :, 0]])[:SHOWN, : len(views)]
    samples["thumbnails"] = _thumbnails(partial(images.answers, row, "none"), len(verdicts["valid"]))
    return samples | {"pairs": _pairs(images, row, views, list(range(len(valid)))), "valid": valid}


def pick_samples(log: RunLog, source: Source) -> Arrays:
    """Arrays named `task/row/part` or `task/part`, from the first repeat."""
    samples: Arrays = {}
    for task in log.tasks:
        images = TrialImages(source, log, task.name)
        if truths := source(StepId("truths", trial_name(task.name, 0))):
            samples[f"{task.name}/true"] = (truths.arrays() if isinstance(truths, Entry) else truths)["images"][:SHOWN]
        for row in (row for row in task.explainers if row not in log.sealed_rows):
            samples |= {f"{task.name}/{row}/{part}": array for part, array in _samples(images, log, task, row).items()}
        if any(f"{task.name}/{row}/thumbnails" in samples for row in task.explainers):
            count = max(one.only_first or len(task.repeats[0].factuals) for one in task.explainers.values())
            samples[f"{task.name}/thumbnails"] = _thumbnails(images.factuals, count)
    return samples
