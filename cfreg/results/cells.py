"""A task's figures: one for each explainer, perturbation, level and metric."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from cfreg.log import RunLog, TaskLog, score_key
from cfreg.plugin.specs import SITES, Site
from cfreg.results.statistics import Bootstrap, Estimate, Floats


class Column(NamedTuple):
    """What is measured, for every explainer alike."""

    perturbation: str
    level: float | None
    metric: str


@dataclass(frozen=True)
class Cell:
    status: str
    reason: str = ""
    estimate: Estimate | None = None
    scores: tuple[Floats, ...] = ()
    """`[factuals, models]`, for each repeat."""
    culprit: str = ""


Cells = dict[Column, dict[str, Cell]]


def levels_of(log: RunLog, perturbation: str) -> list[float | None]:
    return [None] if perturbation == "none" else log.plugins[perturbation].levels


def site_of(log: RunLog, perturbation: str) -> Site:
    return "none" if perturbation == "none" else log.plugins[perturbation].site


def summarise(
    log: RunLog, task: TaskLog, scores: Mapping[str, Floats], bootstrap: Bootstrap
) -> Cells:
    cells: Cells = {}
    for series in task.series:
        keys = [score_key(task.name, repeat, series) for repeat in range(len(task.repeats))]
        for place, level in enumerate(levels_of(log, series.perturbation)):
            matrices = tuple(scores[key][place] for key in keys) if keys[0] in scores else ()
            bounds = log.plugins[series.metric].bounds
            estimate = (
                bootstrap.estimate(matrices, f"{series.perturbation} {level}", bounds)
                if matrices
                else None
            )
            status = "undefined" if series.status == "ok" and estimate is None else series.status
            column = Column(series.perturbation, level, series.metric)
            cells.setdefault(column, {})[series.explainer] = Cell(
                status, series.reason, estimate, matrices, series.culprit
            )
    return cells


_ROLES = (
    "validity",
    "specificity",
    "proximity",
    "headline",
    "faithful",
    "false-alarm",
    "confirmed",
    "closeness",
    "steadiness",
    "screen",
    "other",
)


def _by_perturbation(log: RunLog, name: str) -> tuple[int, bool, str]:
    return SITES.index(site_of(log, name)), name != "none" and not log.plugins[name].headline, name


def in_order(log: RunLog, columns: Iterable[Column]) -> list[Column]:
    def key(column: Column) -> tuple[object, ...]:
        role = log.plugins[column.metric].role
        return (
            *_by_perturbation(log, column.perturbation),
            _ROLES.index(role),
            column.metric,
            column.level,
        )

    return sorted(columns, key=key)


def headline_perturbation(log: RunLog, task: TaskLog, site: str) -> str | None:
    names = {
        s.perturbation
        for s in task.series
        if s.status == "ok" and site_of(log, s.perturbation) == site
    }
    return min(names, key=lambda name: _by_perturbation(log, name), default=None)


def strongest_level(log: RunLog, perturbation: str) -> float | None:
    lower_is_stronger = perturbation != "none" and log.plugins[perturbation].stronger == "lower"
    return levels_of(log, perturbation)[0 if lower_is_stronger else -1]


def at_strongest_level(log: RunLog, column: Column) -> Column:
    return column._replace(level=strongest_level(log, column.perturbation))


def with_role(log: RunLog, cells: Cells, role: str) -> list[Column]:
    """The unperturbed columns of the metrics that have this role."""
    return [
        c
        for c in in_order(log, cells)
        if c.perturbation == "none" and log.plugins[c.metric].role == role
    ]


def main_column(log: RunLog, cells: Cells, metric: str) -> Column | None:
    """A metric's first perturbation that has figures, at its strongest level."""
    columns = [
        c
        for c in in_order(log, cells)
        if c.metric == metric and any(cell.estimate for cell in cells[c].values())
    ]
    return at_strongest_level(log, columns[0]) if columns else None


def headline_columns(log: RunLog, task: TaskLog, cells: Cells) -> list[Column]:
    columns = [column for role in _ROLES[:3] for column in with_role(log, cells, role)[:1]]
    for site in SITES[1:]:
        perturbation = headline_perturbation(log, task, site)
        own = [
            c for c in cells if c.perturbation == perturbation and not log.plugins[c.metric].further
        ]
        candidates = in_order(log, own)
        preferred = [
            column for column in candidates if log.plugins[column.metric].role == "headline"
        ] or candidates
        columns += [at_strongest_level(log, column) for column in preferred[:1]]
    return columns


def missing_result(cells: Cells, columns: Iterable[Column], explainer: str) -> str:
    for column in columns:
        if explainer not in cells[column] or cells[column][explainer].status != "ok":
            return f"missing results: {column.metric} under {column.perturbation}"
    return ""
