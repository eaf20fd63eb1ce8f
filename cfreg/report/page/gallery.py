"""Gathers what the page's scripts show of single factuals, and embeds files as data URIs.

A *case* is a factual that the page shows, a *view* is one level of one perturbation (or none), and
a *scene* is one case in one view. A *contact sheet* shows an explainer's counterfactuals as
thumbnails. The keys of the dicts made here are read by the scripts in this folder.
"""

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

Json = dict[str, Any]

_THIRDS = ("worst", "typical", "best")
"""The names of the thirds into which an explainer's factuals are sorted."""
_SHEET_BYTES = 5_000_000
"""The number of bytes of the page that contact sheets may take."""
_TELLING_ROLES = ("steadiness", "headline", "validity")
"""The roles of the metrics that tell best how a factual fared under a perturbation, best first."""
_SHADES = 15
"""The shades of each colour in a difference. More would be invisible, and would not compress."""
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
    """Return a chart as a data URI, with a palette that makes it a third of the size."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    return _encoded(image.quantize(method=Image.Quantize.MAXCOVERAGE), "png")


class Album:
    """The pictures of a page as data URIs. Each is held once, however many cases show it."""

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
        """Add a `[C, H, W]` image, and return its index in `uris`."""
        return self._add(pixels, pixels.size <= MOST_EXACT_VALUES)

    def strip(self, images: NDArray[np.uint8]) -> int:
        """Add `[N, C, H, W]` images as one picture, one below the other, and return its index."""
        return self._add(np.concatenate(list(images), 1), images[0].size <= MOST_EXACT_VALUES)

    def difference(self, before: NDArray[np.uint8], after: NDArray[np.uint8]) -> tuple[int, float]:
        """Add a picture of the change between two images; return its index and the largest change.

        In each channel, mid-grey is no change. The page colours the picture if it is grey.
        """
        change = after.astype(int) - before
        reach = int(np.abs(change).max())
        shades = np.round(change / max(reach, 1) * _SHADES) / _SHADES
        return self.picture((128 + 127 * shades).round().astype(np.uint8)), reach / 255


def _value_text(value: float, digits: int = 2) -> str:
    return f"{value:z.{digits}f}" if np.isfinite(value) else "not counted"


def _prediction(numbers: Floats) -> list[float] | None:
    return [round(number, 3) for number in numbers.tolist()] if np.isfinite(numbers).all() else None


class _MethodGallery:
    """The cases and the contact sheet of one explainer in one task.

    In its methods, a `row` is the index of a factual, and not a row of a leaderboard.
    """

    def __init__(self, report: Report, board: Leaderboard, name: str, album: Album) -> None:
        self._board = board
        self._name = name
        self._album = album

        # Each run is asked with its own log: which perturbation its first cases show depends on it.
        of_each_run = (
            first_cases(run.log, task, name, run.samples)
            for run in report.runs
            for task in run.log.tasks
            if task.name == board.task.name
        )
        self._first = next(filter(None, of_each_run), None)
        self._chosen = chosen_cases(board.task.name, name, report.samples)
        judged = with_role(board.log, board.cells, "confirmed")
        self._confirmed = values_of(board, name, judged[0]) if judged else None

    def _values_by_factual(self) -> dict[str, Floats]:
        """Return each factual's values of what the leaderboard shows the mean of, by heading."""
        board = self._board
        if board.ranking.parts and (parts := score_parts(board, self._name)):
            return {name: parts[name] for name in ("score", *board.ranking.parts)}

        return {
            f"{board.metric_label(column.metric)} {board.condition(column)}".strip(): values
            for column in headline_columns(board.log, board.task, board.cells)
            if (values := values_of(board, self._name, column)) is not None
        }

    def _view(self, perturbation: str, place: int, rows: list[int]) -> Json:
        """Describe a view, with the value that tells best how each of the `rows` fared in it."""
        if perturbation == "none":
            return {"label": "", "site": "none"}

        board = self._board
        log = board.log
        level = levels_of(log, perturbation)[place]
        plugin = log.plugins[perturbation]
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
            "figures": [
                "not counted" if values is None else _value_text(values[row]) for row in rows
            ],
        }

    def _answer(self, before: NDArray[np.uint8], after: NDArray[np.uint8]) -> Json:
        """Describe a counterfactual: its picture, that of its change, and the largest change."""
        difference, reach = self._album.difference(before, after)
        return {
            "answer": self._album.picture(after),
            "difference": difference,
            "reach": round(reach, 3),
        }

    def _scene(self, cases: Cases, case: int, view: int) -> Json:
        """Describe one case in one view."""
        before, after = cases.images[case, view]
        scene: Json = {"input": self._album.picture(before), "kept": bool(cases.kept[case, view])}
        scene["predictions"] = list(map(_prediction, cases.predictions[case, view]))
        if cases.answered[case, view]:
            scene |= self._answer(before, after)
            scene["valid"] = bool(cases.valid[case, view])
        if (
            view == 0
            and self._confirmed is not None
            and np.isfinite(share := self._confirmed[cases.rows[case]])
        ):
            scene["confirmed"] = round(float(share), 3)
        return scene

    def content(self) -> Json | None:
        """Describe the explainer's views and cases, or return None if it has no pictures."""
        if (cases := self._chosen or self._first) is None:
            return None

        order = worst_to_best(self._board, self._name)
        values = self._values_by_factual()
        ids = self._board.task.repeats[0].factuals
        numbers = {row: case for case, row in enumerate(cases.rows.tolist())}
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
                "group": _THIRDS[len(_THIRDS) * place // len(order)],
                "place": place + 1,
                "steadyPlace": unsteady.get(row),
                "image": ids[row],
                "figures": [
                    [name, _value_text(of_all[row], 1 if name == "score" else 2)]
                    for name, of_all in values.items()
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
        """Describe the contact sheet, with an entry for each factual, the worst first.

        An entry holds the factual's index, its score or else nothing, and whether its
        counterfactual is invalid.
        """
        order = worst_to_best(self._board, self._name)
        valid = validity_of(self._board, self._name)
        rows = [
            row for row in dict.fromkeys([*order, *range(len(thumbnails))]) if row < len(thumbnails)
        ]
        scores = self._values_by_factual().get("score") if self._board.ranking.parts else None
        entries = [
            [
                row,
                "" if scores is None else _value_text(scores[row], 1),
                valid is not None and bool(valid[row] == 0),
            ]
            for row in rows
        ]
        return _strip(thumbnails, self._album) | {"entries": entries}

    def truth(self, truths: NDArray[np.uint8]) -> Json | None:
        """Describe the true counterfactual of the first factual, as a scene."""
        if self._first is None or (before := self._first.images[0, 0, 0]).shape != truths[0].shape:
            return None
        return self._answer(before, truths[0])


def _strip(thumbnails: NDArray[np.uint8], album: Album) -> Json:
    count, _, height, width = thumbnails.shape
    return {"picture": album.strip(thumbnails), "count": count, "aspect": width / height}


def _task_gallery(report: Report, board: Leaderboard, album: Album) -> Json | None:
    name = board.task.name
    samples = report.samples
    methods = {row: _MethodGallery(report, board, row, album) for row in board.rows}
    contents = {row: content for row, method in methods.items() if (content := method.content())}
    if not contents:
        return None

    first = next(iter(contents))
    ids = board.task.repeats[0].factuals
    # Older runs hold the names of their files even without `include_private`.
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

    if f"{name}/true" in samples and not board.task.is_innocent:
        task["truth"] = methods[first].truth(samples[f"{name}/true"])
    if f"{name}/thumbnails" in samples:
        task["sheet"] = _strip(samples[f"{name}/thumbnails"], album)
        room = _SHEET_BYTES // len(report.boards)
        for row, content in contents.items():
            if room > 0 and (thumbnails := samples.get(f"{name}/{row}/thumbnails")) is not None:
                content["sheet"] = methods[row].sheet(thumbnails)
                room -= len(album.uris[content["sheet"]["picture"]])
    return task


def galleries(report: Report, album: Album) -> dict[str, Json]:
    """Describe the cases of each task that has pictures, and add the pictures to `album`.

    A task's explainers are in the order of its leaderboard.
    """
    return {
        board.task.name: task
        for board in report.boards
        if (task := _task_gallery(report, board, album))
    }
