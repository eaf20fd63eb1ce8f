"""Keeps each row's worst, typical, best and least steady factuals for the page, as many as its size allows."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from cfreg.data.pixels import as_bytes
from cfreg.engine.store import Arrays
from cfreg.report.cases import GROUPS, MOST_EXACT_VALUES, MOST_IN_A_GROUP, Cases
from cfreg.runfolder.images import Source, TrialImages
from cfreg.scoring.board import Board
from cfreg.scoring.cells import levels_of, site_of
from cfreg.scoring.layout import strongest_level
from cfreg.scoring.per_image import least_steady_first, worst_to_best

PICTURE_BYTES = 5_500_000
"""The share of the page that the cases may take."""
View = tuple[str, int]
"""A perturbation, and the place of a level."""


def _view_bytes(image_values: int) -> int:
    """About what an input, its counterfactual and their difference take in the page, as PNG or else as JPEG."""
    return 2 * image_values if image_values <= MOST_EXACT_VALUES else 4000 + image_values // 2


def _room(boards: Sequence[Board], image_values: int) -> tuple[int, int]:
    """How many cases fit in each group, and how many views in each case."""
    groups = GROUPS * sum(len(board.task.explainers) for board in boards)
    room = PICTURE_BYTES // 2 if boards[0].log.is_board else PICTURE_BYTES  # a board's page comes over a network
    views_in_a_group = room // _view_bytes(image_values) // groups
    # A case is given up before the others lose their second perturbed view.
    cases = min(MOST_IN_A_GROUP, max(1, views_in_a_group // 3))
    return cases, max(2, views_in_a_group // cases)


def _views(board: Board) -> list[View]:
    """The most telling first: every strongest level before any other, and scored perturbations before the rest."""
    log = board.log
    ran = {series.perturbation for series in board.task.series if series.status != "skipped"}

    def priority(view: View) -> tuple[object, ...]:
        name, place = view
        plugin = log.plugins[name]
        is_weaker = plugin.levels[place] != strongest_level(log, name)
        return is_weaker, not plugin.scored, plugin.site != "input", not plugin.headline, view

    with_images = [name for name in ran if site_of(log, name) in ("input", "counterfactual")]
    views = [(name, place) for name in with_images for place in range(len(levels_of(log, name)))]
    return [("none", 0), *sorted(views, key=priority)]


def _from_each_group(board: Board, row: str, count: int) -> list[int]:
    order, unsteady = worst_to_best(board, row), least_steady_first(board, row)
    middle = max(0, (len(order) - count) // 2)
    return sorted({*order[:count], *order[middle : middle + count], *order[-count:], *unsteady[:count]})


def in_view(images: TrialImages, row: str, view: View, cases: list[int]) -> Arrays | None:
    """The fields of `Cases` for one view, if the row ran in it."""
    perturbation, place = view
    if (verdicts := images.verdicts(row, perturbation)) is None:
        return None
    inputs, answers = images.inputs(row, perturbation, cases, place), images.answers(row, perturbation, cases, place)
    return {
        "images": as_bytes(np.stack([inputs, answers], 1)),
        "answered": np.asarray(np.isfinite(answers).all((1, 2, 3))),
        "valid": verdicts["valid_after"][cases, place, 0],
        "kept": verdicts["kept"][cases, place, 0],
        "predictions": verdicts["predictions"][cases, place],
    }


def _cases(images: TrialImages, row: str, views: list[View], cases: list[int], most_views: int) -> Cases | None:
    available = ((view, arrays) for view in views if (arrays := in_view(images, row, view, cases)))
    found = dict(islice(available, most_views))
    if views[0] not in found:
        return None
    perturbations, places = map(np.array, zip(*found, strict=True))
    stacked = {name: np.stack([view[name] for view in found.values()], 1) for name in found[views[0]]}
    return Cases(np.array(cases), perturbations, places, **stacked)


def pick_cases(boards: Sequence[Board], source: Source) -> Arrays:
    """From the first repeat."""
    arrays: Arrays = {}
    for board in boards:
        images, views = TrialImages(source, board.log, board.task.name), _views(board)
        count, most_views = _room(boards, images.factuals([0]).size)
        for row in (row for row in board.task.explainers if row not in board.log.sealed_rows):
            chosen = _from_each_group(board, row, count)
            if chosen and (cases := _cases(images, row, views, chosen, most_views)):
                arrays |= cases.arrays(board.task.name, row)
    return arrays
