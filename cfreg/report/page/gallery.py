"""Pictures and files as data URIs."""

import base64
import io
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cfreg.data.images import as_image
from cfreg.report.report import Report
from cfreg.results.cells import headline_columns, levels_of, with_role
from cfreg.results.leaderboard import Leaderboard
from cfreg.results.per_image import (
    MOST_EXACT_VALUES,
    Cases,
    chosen_cases,
    first_cases,
    least_steady_first,
    score_parts,
    validity_of,
    values_of,
    worst_to_best,
)
from cfreg.results.statistics import Floats

_SHADES = 15
"""Of each colour in a difference. More would be invisible, and would not compress."""
# An attack's coloured specks must stay visible. With `optimize`, such noise overflows Pillow's
# buffer.
_JPEG = {"quality": 85, "subsampling": "4:4:4"}


def data_uri(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"


def text_uri(text: str) -> str:
    return "data:text/plain;charset=utf-8," + quote(text, safe=",:=", errors="backslashreplace")


def _encoded(image: Image.Image, format: str, **options: Any) -> str:
    file = io.BytesIO()
    image.save(file, format, **options)
    return data_uri(f"image/{format}", file.getvalue())


def chart_uri(png: bytes) -> str:
    """A palette makes a chart a third of the size."""
    return _encoded(
        Image.open(io.BytesIO(png)).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE),
        "png",
    )


class Album:
    """Holds each picture once, however many cases show it."""

    def __init__(self) -> None:
        self.uris: list[str] = []
        self.has_jpeg = False
        self._numbers: dict[bytes, int] = {}

    def _add(self, pixels: NDArray[np.uint8], exact: bool) -> int:
        key = pixels.tobytes()
        if key not in self._numbers:
            image = as_image(pixels)
            self._numbers[key] = len(self.uris)
            self.uris.append(_encoded(image, "png") if exact else _encoded(image, "jpeg", **_JPEG))
            self.has_jpeg |= not exact
        return self._numbers[key]

    def picture(self, pixels: NDArray[np.uint8]) -> int:
        """The place in `uris` of a `[C, H, W]` image."""
        return self._add(pixels, pixels.size <= MOST_EXACT_VALUES)

    def strip(self, images: NDArray[np.uint8]) -> int:
        """That of `[N, C, H, W]` images, one below the other."""
        return self._add(np.concatenate(list(images), 1), images[0].size <= MOST_EXACT_VALUES)

    def difference(self, before: NDArray[np.uint8], after: NDArray[np.uint8]) -> tuple[int, float]:
        """That of the change about mid-grey, in each channel, and the largest change.

        The page colours a grey one.
        """
        change = after.astype(int) - before
        reach = int(np.abs(change).max())
        shades = np.round(change / max(reach, 1) * _SHADES) / _SHADES
        return self.picture((128 + 127 * shades).round().astype(np.uint8)), reach / 255


Json = dict[str, Any]
GROUPS = ("worst", "typical", "best")
"""The thirds of an explainer's factuals."""
_SHEET_BYTES = 5_000_000
"""The share of the page that contact sheets may take."""
_TELLING_ROLES = ("steadiness", "headline", "validity")


def _shown(value: float, digits: int = 2) -> str:
    return f"{value:z.{digits}f}" if np.isfinite(value) else "not counted"


def _prediction(numbers: Floats) -> list[float] | None:
    return [round(number, 3) for number in numbers.tolist()] if np.isfinite(numbers).all() else None


class _Method:
    """One explainer in one task."""

    def __init__(self, report: Report, board: Leaderboard, name: str, album: Album) -> None:
        self._board, self._name, self._album = board, name, album
        # Each run is asked with its own log: which perturbation its first cases show depends on it.
        runs = [
            (run, task)
            for run in report.runs
            for task in run.log.tasks
            if task.name == board.task.name
        ]
        self._first = next(
            filter(None, (first_cases(run.log, task, name, run.samples) for run, task in runs)),
            None,
        )
        self._chosen = chosen_cases(board.task.name, name, report.samples)
        judged = with_role(board.log, board.cells, "confirmed")
        self._confirmed = values_of(board, name, judged[0]) if judged else None

    def _figures(self) -> dict[str, Floats]:
        """For every factual, what the leaderboard shows the mean of."""
        board = self._board
        if board.ranking.parts and (parts := score_parts(board, self._name)):
            return {name: parts[name] for name in ("score", *board.ranking.parts)}
        columns = headline_columns(board.log, board.task, board.cells)
        found = {
            f"{board.metric_label(c.metric)} {board.condition(c)}": values_of(board, self._name, c)
            for c in columns
        }
        return {label.strip(): values for label, values in found.items() if values is not None}

    def _view(self, perturbation: str, place: int, rows: list[int]) -> Json:
        """With the figure that tells best how each of the `rows` fared in it."""
        board, log = self._board, self._board.log
        if perturbation == "none":
            return {"label": "", "site": "none"}
        level, plugin = levels_of(log, perturbation)[place], log.plugins[perturbation]
        columns = [column for column in board.cells if column[:2] == (perturbation, level)]
        column = min(
            columns,
            key=lambda one: [log.plugins[one.metric].role != role for role in _TELLING_ROLES],
        )
        values = values_of(board, self._name, column)
        return {
            "label": board.condition(column),
            "site": plugin.site,
            "about": plugin.summary,
            "metric": board.metric_label(column.metric),
            "figures": ["not counted" if values is None else _shown(values[row]) for row in rows],
        }

    def _scene(self, cases: Cases, case: int, view: int) -> Json:
        """One case in one view."""
        before, after = cases.images[case, view]
        scene: Json = {"input": self._album.picture(before), "kept": bool(cases.kept[case, view])}
        scene["predictions"] = list(map(_prediction, cases.predictions[case, view]))
        if cases.answered[case, view]:
            difference, reach = self._album.difference(before, after)
            scene |= {
                "answer": self._album.picture(after),
                "difference": difference,
                "reach": round(reach, 3),
            }
            scene["valid"] = bool(cases.valid[case, view])
        if (
            view == 0
            and self._confirmed is not None
            and np.isfinite(share := self._confirmed[cases.rows[case]])
        ):
            scene["confirmed"] = round(float(share), 3)
        return scene

    def content(self) -> Json | None:
        if (cases := self._chosen or self._first) is None:
            return None
        order, figures = worst_to_best(self._board, self._name), self._figures()
        ids, numbers = (
            self._board.task.repeats[0].factuals,
            {row: case for case, row in enumerate(cases.rows.tolist())},
        )
        places = {row: place for place, row in enumerate(order) if row in numbers}
        if not places:
            return None
        unsteady = {
            row: place + 1 for place, row in enumerate(least_steady_first(self._board, self._name))
        }
        conditions = zip(cases.perturbations.tolist(), cases.places.tolist(), strict=True)
        views = [self._view(*condition, list(places)) for condition in conditions]
        shown = [
            {
                "group": GROUPS[len(GROUPS) * place // len(order)],
                "place": place + 1,
                "steadyPlace": unsteady.get(row),
                "image": ids[row],
                "figures": [
                    [name, _shown(one[row], 1 if name == "score" else 2)]
                    for name, one in figures.items()
                ],
                "scenes": [self._scene(cases, numbers[row], view) for view in range(len(views))],
            }
            for row, place in places.items()
        ]
        first = self._first
        shared = [self._scene(first, case, 0) for case in range(len(first.rows))] if first else []
        return {
            "views": views,
            "cases": shown,
            "ordered": len(order),
            "steadyOrdered": len(unsteady),
            "chosen": bool(self._chosen),
            "shared": shared,
        }

    def sheet(self, thumbnails: NDArray[np.uint8]) -> Json:
        """For each factual, from the worst: its place, its score or else nothing, and whether it is
        invalid.
        """
        order, valid = worst_to_best(self._board, self._name), validity_of(self._board, self._name)
        rows = [
            row for row in dict.fromkeys([*order, *range(len(thumbnails))]) if row < len(thumbnails)
        ]
        scores = self._figures().get("score") if self._board.ranking.parts else None
        entries = [
            [
                row,
                "" if scores is None else _shown(scores[row], 1),
                valid is not None and bool(valid[row] == 0),
            ]
            for row in rows
        ]
        return _strip(thumbnails, self._album) | {"entries": entries}

    def truth(self, truths: NDArray[np.uint8]) -> Json | None:
        """The true counterfactual of the first factual, as a scene."""
        if self._first is None or (before := self._first.images[0, 0, 0]).shape != truths[0].shape:
            return None
        difference, reach = self._album.difference(before, truths[0])
        return {
            "answer": self._album.picture(truths[0]),
            "difference": difference,
            "reach": round(reach, 3),
        }


def _strip(thumbnails: NDArray[np.uint8], album: Album) -> Json:
    count, _, height, width = thumbnails.shape
    return {"picture": album.strip(thumbnails), "count": count, "aspect": width / height}


def _task(report: Report, board: Leaderboard, album: Album) -> Json | None:
    name, samples = board.task.name, report.samples
    methods = {one.explainer: _Method(report, board, one.explainer, album) for one in board.shown}
    if not (
        contents := {
            row: content for row, method in methods.items() if (content := method.content())
        }
    ):
        return None
    first, ids = next(iter(contents)), board.task.repeats[0].factuals
    # Older runs have them.
    files = samples.get(f"{name}/files") if report.log.settings.get("include_private") else None
    task = {
        "classes": board.task.classes,
        "target": board.task.target,
        "images": ids,
        "names": [f"test image {number}" for number in ids] if files is None else files.tolist(),
        "isGrey": samples[f"{name}/{first}/pairs"].shape[3] == 1,
        "orderedBy": board.ranking.wording.heading
        if board.ranking.parts
        else "validity and robustness",
        "methods": contents,
    }
    if f"{name}/true" in samples:
        task["truth"] = methods[first].truth(samples[f"{name}/true"])
    if f"{name}/thumbnails" in samples:
        task["sheet"], room = (
            _strip(samples[f"{name}/thumbnails"], album),
            _SHEET_BYTES // len(report.boards),
        )
        for row, content in contents.items():
            if room > 0 and (thumbnails := samples.get(f"{name}/{row}/thumbnails")) is not None:
                content["sheet"] = methods[row].sheet(thumbnails)
                room -= len(album.uris[content["sheet"]["picture"]])
    return task


def gallery(report: Report, album: Album) -> dict[str, Json]:
    """By task that has pictures, with the explainers in the order of its leaderboard."""
    return {
        board.task.name: task for board in report.boards if (task := _task(report, board, album))
    }
