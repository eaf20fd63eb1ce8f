"""A run's scores image by image: as rows for a data frame, and as an order from worst to best."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cfreg.log import RunLog, TaskLog, trial_name, weight_id
from cfreg.results.cells import Column, headline_perturbation, levels_of, site_of, with_role
from cfreg.results.leaderboard import Leaderboard
from cfreg.results.statistics import Floats, mean_of_finite


def score_parts(board: Leaderboard, explainer: str, repeat: int = 0) -> dict[str, Floats]:
    """Each factual's score and its parts, as `[factuals]`. Empty for a row without a score."""
    if board.results.score is None or explainer not in board.cards:
        return {}
    parts = board.results.score.of_factuals(board.cells, explainer, repeat)
    return {name: mean_of_finite(part, 1) for name, part in parts.items()}


def values_of(board: Leaderboard, explainer: str, column: Column) -> Floats | None:
    """`[factuals]`, in the first repeat."""
    cell = board.cells.get(column, {}).get(explainer)
    return mean_of_finite(cell.scores[0].astype(float), 1) if cell and cell.scores else None


def _matrices(
    board: Leaderboard, explainer: str, repeat: int
) -> Iterator[tuple[Column, Floats, bool]]:
    """Each `[factuals, draws]`, and whether its draws are kept apart."""
    for column, cells in board.cells.items():
        if explainer in cells and cells[explainer].scores:
            yield (
                column,
                cells[explainer].scores[repeat],
                site_of(board.log, column.perturbation) == "model",
            )
    if parts := score_parts(board, explainer, repeat):
        yield Column("all", None, "score"), parts["score"][:, None], False


def _sources(task: TaskLog, labels: Sequence[int] | None) -> Iterator[str | None]:
    """The name of each factual's class, and then None for ever.

    One source class needs no labels.
    """
    if len(task.sources) == 1:
        return itertools.repeat(task.classes[task.sources[0]])
    return itertools.chain((task.classes[label] for label in labels or ()), itertools.repeat(None))


def per_image_rows(
    board: Leaderboard, labels: Sequence[Sequence[int] | None]
) -> Iterator[dict[str, Any]]:
    """`labels` has the classes of each repeat's factuals, if they are known."""
    task, target = board.task, board.task.classes[board.task.target]
    for number, own_labels in enumerate(labels):
        factuals = zip(task.repeats[number].factuals, _sources(task, own_labels), strict=False)
        images = [
            {"image": image, "source": source, "target": target} for image, source in factuals
        ]
        for explainer in task.explainers:
            for column, matrix, by_draw in _matrices(board, explainer, number):
                series = {
                    "task": task.name,
                    "repeat": number,
                    "explainer": explainer,
                    **column._asdict(),
                }
                for image, values in zip(images, matrix.tolist(), strict=True):
                    for draw, value in enumerate(values):
                        known = None if np.isnan(value) else value
                        yield series | image | {"draw": draw if by_draw else None, "value": known}


def _robustness(board: Leaderboard, explainer: str) -> Floats:
    """Each factual's mean place among the others over all perturbed figures; -1 for one that has
    none.
    """
    places = [np.full(len(board.task.repeats[0].factuals), np.nan)]
    for column in board.cells:
        if (
            column.perturbation != "none"
            and (values := values_of(board, explainer, column)) is not None
        ):
            values = values if board.log.plugins[column.metric].better == "higher" else -values
            known = np.sort(values[np.isfinite(values)])
            middle = np.searchsorted(known, values, "left") + np.searchsorted(
                known, values, "right"
            )
            places.append(np.where(np.isfinite(values), middle / max(1, 2 * len(known)), np.nan))
    return np.nan_to_num(mean_of_finite(np.stack(places), 0), nan=-1)


def validity_of(board: Leaderboard, explainer: str) -> Floats | None:
    """`[factuals]`, if the run measured it."""
    columns = with_role(board.log, board.cells, "validity")
    return values_of(board, explainer, columns[0]) if columns else None


def _in_order(board: Leaderboard, explainer: str, keys: Sequence[Floats]) -> list[int]:
    """By the last key first.

    A factual for which that is undefined is neither good nor bad, and is left out.
    """
    answered = board.task.explainers[explainer].only_first or len(keys[-1])
    return [
        row for row in np.lexsort(keys).tolist() if row < answered and np.isfinite(keys[-1][row])
    ]


def worst_to_best(board: Leaderboard, explainer: str) -> list[int]:
    """Places among the first repeat's factuals: by score where ranks follow it, then by validity
    and robustness.
    """
    keys = [_robustness(board, explainer)]
    if (valid := validity_of(board, explainer)) is not None:
        keys.append(np.nan_to_num(valid))
    if board.ranking is board.results.score and (parts := score_parts(board, explainer)):
        keys.append(parts["score"])
    return _in_order(board, explainer, keys)


def least_steady_first(board: Leaderboard, explainer: str) -> list[int]:
    """Likewise, by the score's `input` where there is one.

    An invalid counterfactual has no steadiness to lose.
    """
    robustness, valid = _robustness(board, explainer), validity_of(board, explainer)
    keys = [robustness, *([parts["input"]] if (parts := score_parts(board, explainer)) else [])]
    order = _in_order(board, explainer, keys)
    return [row for row in order if robustness[row] >= 0 and (valid is None or valid[row] == 1)]


NOTICED = 0.2
"""A cue is accused if this share of it is taken away, and missed if a smaller share of the change
is its own.
"""


@dataclass(frozen=True)
class Accusation:
    cue: str
    under: str
    """The cue that the classifier read."""
    weight: float


def cue_boards(boards: Sequence[Leaderboard]) -> list[Leaderboard]:
    """In the order in which the cues were planted."""
    return sorted((board for board in boards if board.has_cues), key=lambda board: board.task.name)


def missed(boards: Sequence[Leaderboard], row: str) -> dict[str, float]:
    """Each such cue, with the row's `faithful` under its classifier."""
    shares = {board.task.name: board.mean_of_role(row, "faithful") for board in boards}
    return {cue: share for cue, share in shares.items() if share is not None and share < NOTICED}


def accusations(boards: Sequence[Leaderboard], row: str) -> list[Accusation]:
    found = []
    for board in boards:
        trials = [trial_name(board.task.name, repeat) for repeat in range(len(board.task.repeats))]
        for cue, name in enumerate(board.log.settings["cues"]):
            keys = [
                key
                for trial in trials
                if (key := str(weight_id(trial, row, cue))) in board.results.scores
            ]
            means = np.array([mean_of_finite(board.results.scores[key].ravel(), 0) for key in keys])
            if (weight := float(mean_of_finite(means, 0))) >= NOTICED:
                found.append(Accusation(name, board.task.name, weight))
    return found


MOST_EXACT_VALUES = 4096
"""The page shows larger images as JPEG."""
SHOWN = 5
"""The first factuals, of which a run keeps `pairs` for every row."""
LEAST_STABLE = 3
GROUPS, MOST_IN_A_GROUP = 4, 3
"""The worst, the typical, the best and the least steady cases."""
MOST_THUMBNAILS, THUMBNAIL_SIDE = 1000, 64
"""Of a contact sheet."""


@dataclass(frozen=True)
class Cases:
    """A view is one level of one perturbation, in its first draw.

    The first view is the unperturbed one.
    """

    rows: NDArray[np.int64]
    """`[cases]`: places among the first repeat's factuals."""
    perturbations: NDArray[np.str_]
    """`[views]`."""
    places: NDArray[np.int64]
    """`[views]`: the place of each level among its perturbation's."""
    images: NDArray[np.uint8]
    """`[cases, views, 2, C, H, W]`: the input and the counterfactual."""
    answered: NDArray[np.bool_]
    """`[cases, views]`, as are the next two."""
    valid: NDArray[np.bool_]
    kept: NDArray[np.bool_]
    """Whether the input kept its class."""
    predictions: NDArray[np.float32]
    """`[cases, views, 2, 3]`: the classifier's class, its probability, and the target's. NaN if not
    known.
    """

    def arrays(self, task: str, explainer: str) -> dict[str, NDArray[Any]]:
        return {f"{task}/{explainer}/cases/{name}": array for name, array in vars(self).items()}


def chosen_cases(task: str, explainer: str, samples: Mapping[str, NDArray[Any]]) -> Cases | None:
    keys = {field.name: f"{task}/{explainer}/cases/{field.name}" for field in fields(Cases)}
    return (
        Cases(**{name: samples[key] for name, key in keys.items()})
        if samples.keys() >= {*keys.values()}
        else None
    )


def first_cases(
    log: RunLog, task: TaskLog, explainer: str, samples: Mapping[str, NDArray[Any]]
) -> Cases | None:
    """The first few factuals under one perturbation, which is all that an older run has.

    It did not record missing answers, which are black, or inputs that left their class.
    """
    if (pairs := samples.get(f"{task.name}/{explainer}/pairs")) is None:
        return None
    perturbation, shape = headline_perturbation(log, task, "input") or "none", pairs.shape[:2]
    places = range(min(shape[1] - 1, len(levels_of(log, perturbation))))
    return Cases(
        rows=np.arange(len(pairs)),
        perturbations=np.array(["none", *(perturbation for _ in places)]),
        places=np.array([0, *places]),
        images=pairs,
        answered=np.ones(shape, bool),
        valid=samples[f"{task.name}/{explainer}/valid"],
        kept=np.ones(shape, bool),
        predictions=np.full((*shape, 2, 3), np.nan, np.float32),
    )
