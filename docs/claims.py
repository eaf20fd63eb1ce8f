"""The tables of findings.md: the study's claims as inequalities, and how a run's figures answer
them.
"""

from typing import NamedTuple

import numpy as np

from cfreg.report.tables import value_cell
from cfreg.results.cells import Column
from cfreg.results.statistics import REPLICATES, Estimate, central_95

TASKS = ("binary", "multiclass")
WAYS = ("ball", "gradient", "worst-case")
PARTS = ("confirmed", "input", "model", "execution")
LOW, HIGH = 0.0316, 0.1


class Figure(NamedTuple):
    explainer: str
    task: str
    column: Column
    times: float = 1


def validity(level=None):
    return Column("gaussian" if level else "none", level, "validity")


def l1(level):
    return Column("gaussian", level, "instability-l1")


def ssim(level):
    return Column("gaussian", level, "instability-ssim")


DISTANCE, LIPSCHITZ = Column("none", None, "proximity-l1"), Column("ball", LOW, "lipschitz")
INVALIDATION, STABILITY = (
    Column("retrain", 0, metric) for metric in ("invalidation-rate", "relaxed-stability")
)


def exceeds(explainer, greater, lesser):
    """In both tasks. Each side is a column or a number."""
    sides = (greater, lesser)
    return [
        [Figure(explainer, task, s) if isinstance(s, Column) else s for s in sides]
        for task in TASKS
    ]


def above(greater, lesser, column, tasks=TASKS):
    return [[Figure(greater, task, column), Figure(lesser, task, column)] for task in tasks]


def higher_in(task, explainer, column):
    return [[Figure(explainer, name, column) for name in sorted(TASKS, key=task.__ne__)]]


# The claim, its published figures, and pairs of which the first must be the greater.
CLAIMS = [
    (
        "REVISE stays valid under noise (over 0.95 at 0.1)",
        "steady",
        exceeds("revise", validity(HIGH), 0.95),
    ),
    (
        "CounteRGAN is mostly invalid (under 0.5)",
        "0.15; 0.47",
        exceeds("countergan", 0.5, validity()),
    ),
    (
        "CounteRGAN loses validity as noise grows",
        "0.15 > 0.09; 0.43 > 0.36",
        exceeds("countergan", validity(LOW), validity(HIGH)),
    ),
    (
        "C3LT is more often valid in multiclass",
        "1.00 > 0.65",
        higher_in("multiclass", "c3lt", validity()),
    ),
    (
        "REVISE's L1 instability is flat (from 0.0316 to 0.1 it grows by under a quarter)",
        "flat",
        [
            [Figure("revise", task, l1(LOW), 1.25), Figure("revise", task, l1(HIGH))]
            for task in TASKS
        ],
    ),
    (
        "REVISE's L1 instability is larger in multiclass (at 0.1)",
        "",
        higher_in("multiclass", "revise", l1(HIGH)),
    ),
    ("REVISE's SSIM is low (under 0.5 at 0.0316)", "rather low", exceeds("revise", 0.5, ssim(LOW))),
    (
        "CounteRGAN's L1 instability grows with noise",
        "binary 73.4 > 20.2†",
        exceeds("countergan", l1(HIGH), l1(LOW)),
    ),
    (
        "CounteRGAN's SSIM falls with noise",
        "binary 0.91 > 0.54†",
        exceeds("countergan", ssim(LOW), ssim(HIGH)),
    ),
    (
        "In multiclass, REVISE's L1 instability exceeds CounteRGAN's (at 0.0316, and at 0.1)",
        "",
        [
            pair
            for level in (LOW, HIGH)
            for pair in above("revise", "countergan", l1(level), TASKS[1:])
        ],
    ),
    (
        "C3LT's L1 instability is low (under REVISE's at 0.1)",
        "relatively low",
        above("revise", "c3lt", l1(HIGH)),
    ),
    (
        "REVISE's Lipschitz estimate exceeds CounteRGAN's",
        "CounteRGAN, binary: 1.10†",
        above("revise", "countergan", LIPSCHITZ),
    ),
    ("REVISE's Lipschitz estimate exceeds C3LT's", "", above("revise", "c3lt", LIPSCHITZ)),
    (
        "Retraining invalidates REVISE more in binary",
        "0.195 > 0.046",
        higher_in("binary", "revise", INVALIDATION),
    ),
    (
        "REVISE's relaxed stability is higher in multiclass",
        "0.92 > 0.79",
        higher_in("multiclass", "revise", STABILITY),
    ),
    (
        "Retraining invalidates CounteRGAN more in multiclass",
        "binary 0.015†",
        higher_in("multiclass", "countergan", INVALIDATION),
    ),
    (
        "CounteRGAN's relaxed stability is higher in binary",
        "binary 0.75†",
        higher_in("binary", "countergan", STABILITY),
    ),
    (
        "Retraining almost never invalidates C3LT (under 0.01)",
        "0.001; 0",
        exceeds("c3lt", 0.01, INVALIDATION),
    ),
    (
        "C3LT's relaxed stability is higher in multiclass",
        "",
        higher_in("multiclass", "c3lt", STABILITY),
    ),
]


def _cell(run, wanted):
    board = next(board for board in run.boards if board.task.name == wanted.task)
    return board.cells[wanted.column][wanted.explainer]


def _shown(run, side):
    text = value_cell(_cell(run, side))
    factor = "" if side.times == 1 else f"{side.times:g}&nbsp;×&nbsp;"
    return f"{factor}{text.main}&nbsp;<sub>{text.detail.replace(' ', '&nbsp;')}</sub>"


def _estimate(run, side):
    if not isinstance(side, Figure):
        return Estimate(side, 1, np.full(REPLICATES, side))
    estimate = _cell(run, side).estimate
    # Both tasks use the same random draws. Reversing one task's makes them independent.
    replicates = estimate.replicates[:: 1 if side.task == TASKS[0] else -1]
    at_least = tuple(side.times * end for end in estimate.at_least)
    return Estimate(side.times * estimate.mean, estimate.n, side.times * replicates, at_least)


def _room(estimate):
    """How far its interval reaches below and above its replicates', for outcomes that no factual
    had.
    """
    return np.abs(np.subtract(estimate.interval, central_95(estimate.replicates)))


def verdict(greater, lesser):
    low, high = greater.minus(lesser).interval
    below, above = _room(greater) + _room(lesser)[::-1]
    return "holds" if low - below > 0 else "does not hold" if high + above <= 0 else "undecided"


def _table(header, rows):
    return "\n".join(
        "| " + " | ".join(row) + " |" for row in (header, ["---"] * len(header), *rows)
    )


def _answer(run, pairs, suffix):
    """`suffix` turns a method's name into that of one of its rows."""

    def of_row(side):
        return (
            side._replace(explainer=side.explainer + suffix) if isinstance(side, Figure) else side
        )

    def line(sides):
        shown = " against ".join(_shown(run, side) for side in sides if isinstance(side, Figure))
        return f"**{verdict(*(_estimate(run, side) for side in sides))}**: {shown}"

    return "<br>".join(line(list(map(of_row, pair))) for pair in pairs)


def claims(run):
    rows = [
        [claim, published, _answer(run, pairs, ""), _answer(run, pairs, "-study")]
        for claim, published, pairs in CLAIMS
    ]
    return _table(["Claim", "Published", "With our defaults", "With the study's settings"], rows)


def directions(run):
    """A mean over draws: Lipschitz's maximum would set the worst of many random steps against one
    gradient step.
    """
    columns = [(task, Column(way, LOW, "instability-l1")) for task in TASKS for way in WAYS]
    rows = [
        [name, *(_shown(run, Figure(name, task, column)) for task, column in columns)]
        for name in run.boards[0].task.explainers
    ]
    return _table(
        ["Explainer", *(f"{task}, `{column.perturbation}`" for task, column in columns)], rows
    )


def price(run):
    """Spearman's correlation, over the ranked rows, of L1 distance with parts of the score."""

    def correlation(board, part):
        names = [standing.explainer for standing in board.shown if standing.rank]
        distances = [board.cells[DISTANCE][name].estimate.mean for name in names]
        parts = [board.cards[name].parts[part] for name in names]
        places = [
            np.sign(np.subtract.outer(values, values)).sum(1) for values in (distances, parts)
        ]
        return f"{np.corrcoef(*places)[0, 1]:.2f}"

    rows = [[part, *(correlation(board, part) for board in run.boards)] for part in PARTS]
    return _table(
        ["Rank correlation of L1 distance with", *(board.task.name for board in run.boards)], rows
    )


def _score(board, name):
    card = board.cards[name]
    low, high = card.score.interval
    return f"{card.score.mean:.1f}&nbsp;<sub>[{low:.1f},&nbsp;{high:.1f}]</sub>"


def rows(run):
    """Each row's score and what lies behind it, binary above multiclass."""

    def cells(board, name):
        valid, distance = (
            board.cells[column][name].estimate.mean for column in (validity(), DISTANCE)
        )
        parts = [f"{board.cards[name].parts[part]:.2f}" for part in PARTS]
        return [_score(board, name), f"{valid:.2f}", f"{distance:.1f}", *parts]

    lines = [
        [
            f"`{name}`",
            *map("<br>".join, zip(*(cells(board, name) for board in run.boards), strict=True)),
        ]
        for name in run.boards[0].task.explainers
    ]
    return _table(["Row", "Score", "Validity", "L1 distance", *map(str.capitalize, PARTS)], lines)
