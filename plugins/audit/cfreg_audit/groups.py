"""Accuracy by group, such as a hospital, and how far the groups go with the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product, zip_longest
from typing import Any

import torch
from torch import Tensor

import cfreg
from cfreg_audit.asking import Interview, first_of_each
from cfreg_audit.findings import Row

MOST_GROUPS = 50
MOST_IMAGES, FEWEST_OF_A_CELL = 4000, 20
"""Bounds on the test images that are classified: in all, and for each group and label."""


def groups_of(task: Any, column: str, split: str) -> list[str]:
    groups = [cell or "(empty)" for cell in task.column(column, split)]
    if len(set(groups)) > MOST_GROUPS:
        raise cfreg.UsageError(
            f"--groups: {column} has {len(set(groups))} values, and a column of groups at most "
            f"{MOST_GROUPS}"
        )
    return groups


@dataclass(frozen=True)
class Cell:
    group: str
    label: str
    images: int
    accuracies: Sequence[float]
    """One for each model, or none if the cell has no test image."""


@dataclass(frozen=True)
class Groups:
    column: str
    of_images: Sequence[str]
    """The group of each test image."""
    cells: Sequence[Cell]
    guessed: float
    guessed_blindly: float
    """The share of the training images that have the commonest label of their group, and the
    commonest of all.
    """

    @property
    def missing(self) -> list[Cell]:
        return [cell for cell in self.cells if not cell.images]

    def worst(self, model: int) -> Cell:
        return min(
            (cell for cell in self.cells if cell.images), key=lambda cell: cell.accuracies[model]
        )

    def rows(self) -> list[Row]:
        names = ("accuracy", "against_accuracy")[: len(self.worst(0).accuracies)]
        return [
            {"group": cell.group, "label": cell.label, "images": cell.images}
            | dict(zip_longest(names, cell.accuracies))
            for cell in self.cells
        ]


def by_group(task: Any, column: str, interviews: Sequence[Interview]) -> Groups:
    in_training = Counter(
        zip(groups_of(task, column, "train"), task.train.labels.tolist(), strict=True)
    )
    of_images, labels = groups_of(task, column, "test"), task.test.labels.cpu()
    groups = sorted({*of_images, *(group for group, _ in in_training)})
    classes = sorted({*labels.tolist(), *(label for _, label in in_training)})
    numbers: Tensor = torch.tensor([groups.index(group) for group in of_images])
    keys, order = (
        numbers * len(task.classes) + labels,
        torch.randperm(len(labels), generator=torch.Generator().manual_seed(0)),
    )
    rows = first_of_each(order, keys, max(FEWEST_OF_A_CELL, MOST_IMAGES // len(keys.unique())))
    for interview in interviews:
        interview.classify(rows)
    cells = []
    for (number, group), label in product(enumerate(groups), classes):
        own = rows[(numbers[rows] == number) & (labels[rows] == label)]
        accuracies = [
            float((one.predicted[own] == label).float().mean()) for one in interviews if len(own)
        ]
        cells.append(Cell(group, task.classes[label], len(own), accuracies))
    guessed = sum(max(in_training[group, label] for label in classes) for group in groups)
    blindly = max(sum(in_training[group, label] for group in groups) for label in classes)
    return Groups(
        column, of_images, cells, guessed / in_training.total(), blindly / in_training.total()
    )
