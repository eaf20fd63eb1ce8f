"""Reads run folders back, and merges them.

Every array is measured against the log before it is unpacked. Runs merge if they share a protocol;
otherwise the error names the setting that keeps them apart.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, get_args

import numpy as np
from pydantic import ValidationError
from pydantic_core import from_json

from cfreg.data.dataset import MAX_SIDE
from cfreg.data.npz import NpzFile
from cfreg.engine.store import Arrays
from cfreg.errors import UsageError, first_problem, one_line
from cfreg.log import (
    BOARD_LOG,
    BOARD_SCORES,
    FOLDER,
    FORMAT,
    LOG,
    SAMPLES,
    SCORES,
    RepeatLog,
    RunLog,
    TaskLog,
    _NeededSettings,
    score_key,
)
from cfreg.plugin.settings import Trait
from cfreg.plugin.specs import Role
from cfreg.report.report import Report
from cfreg.results.cells import levels_of, site_of
from cfreg.results.per_image import (
    GROUPS,
    LEAST_STABLE,
    MOST_IN_A_GROUP,
    SHOWN,
    THUMBNAIL_SIDE,
    chosen_cases,
)
from cfreg.results.score import STANDARD
from cfreg.settings import RunSettings, settings_with
from cfreg.stored.old_formats import log_from_format_1

MOST_JSON_BYTES = 2**28
_SPARE_BYTES = 2**24
"""The room for the small arrays of an .npz file, whose size the log does not give."""
_NAME_BYTES = 4096
"""The room for the name of each factual's file."""


def read_json(file: Path) -> Any:
    """Read a JSON file, and raise `ValueError` if it is too large or malformed."""
    if file.stat().st_size > MOST_JSON_BYTES:
        raise ValueError(f"it is larger than {MOST_JSON_BYTES // 2**20} MiB")
    return from_json(file.read_bytes())


def _task_faults(task: TaskLog, log: RunLog) -> Iterator[str]:
    if not all(0 <= label < len(task.classes) for label in (task.target, *task.sources)):
        yield f"its target or a source is not one of its {len(task.classes)} classes"
    if not task.repeats or not all(repeat.factuals for repeat in task.repeats):
        yield "it has no factuals"
    rows = {series.explainer for series in task.series}
    # Perhaps none of the run's metrics applies to the innocent classifier.
    if (rows != task.explainers.keys()) if rows else not task.is_innocent:
        yield "its series are not those of its explainers"
    for name, counts in task.left_out.items():
        if name not in log.plugins or len(counts) not in (0, len(log.plugins[name].levels)):
            yield f"its counts for {name} are not one for each level"
    for repeat in task.repeats:
        for name, accuracies in repeat.changed.items():
            if (
                name not in log.plugins
                or len(accuracies) != len(log.plugins[name].levels)
                or not all(accuracies)
            ):
                yield f"its accuracies for {name} are not some for each level"


def _log_faults(log: RunLog) -> Iterator[str]:
    """Yield what no run would have written into its log, and a report could not make sense of."""
    if not log.tasks:
        yield "it has no tasks"
    for task in log.tasks:
        yield from (f"the task {task.name}: {fault}" for fault in _task_faults(task, log))
    for name, plugin in log.plugins.items():
        if not plugin.levels or plugin.draws < 1 or plugin.role not in get_args(Role):
            yield f"the plugin {name} has no levels, no draws or an unknown role"


def read_log(folder: Path, name: str = LOG) -> RunLog:
    """Read and check a run folder's log, in any format up to the present one."""
    file = folder / name
    try:
        fields = read_json(file)
        if fields["format"] > FORMAT:
            raise UsageError(
                f"{folder} is in run format {fields['format']}, and this cfreg reads up to "
                f"{FORMAT}; upgrade cfreg"
            )
        if fields["format"] == 1:
            index = folder / "evidence" / "manifest.json"
            log_from_format_1(fields, read_json(index)["files"] if index.is_file() else {})
        log = RunLog.model_validate(fields)
        _NeededSettings.model_validate(log.settings)
    except OSError as error:
        raise UsageError(
            f"{folder} is not a run folder: cannot read its {name} ({error.strerror})"
        ) from None
    except ValidationError as error:
        raise UsageError(f"{file} is damaged: {first_problem(error)}") from None
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UsageError(
            f"{file} is damaged: {one_line(error).removeprefix('ValueError: ')}"
        ) from None

    if fault := next(_log_faults(log), None):
        raise UsageError(f"{file} is damaged: {fault}")
    return log


def _misfit(file: NpzFile, name: str) -> UsageError:
    return UsageError(f"{file.path} does not go with {LOG}: {name} is missing or misshapen")


def _read_scores(log: RunLog, file: NpzFile) -> Arrays:
    expected_bytes = _SPARE_BYTES
    for task in log.tasks:
        for series in task.series:
            is_on_models = site_of(log, series.perturbation) == "model"
            models = log.plugins[series.perturbation].draws if is_on_models else 1
            keys = [score_key(task.name, number, series) for number in range(len(task.repeats))]
            if series.status != "ok" and not any(key in file.shapes for key in keys):
                continue
            for key, repeat in zip(keys, task.repeats, strict=True):
                levels = levels_of(log, series.perturbation)
                if file.shapes.get(key) != (len(levels), len(repeat.factuals), models):
                    raise _misfit(file, key)
                expected_bytes += 8 * math.prod(file.shapes[key])

    for name, shape in file.shapes.items():
        if len(shape) != 3 or file.dtypes[name].kind != "f":
            raise _misfit(file, name)
    return file.read_all(expected_bytes)


def _shapes_of_samples(
    log: RunLog, file: NpzFile, prefix: str
) -> Iterator[tuple[str, tuple[int, ...], str]]:
    """Yield the name, shape and `dtype.kind` that each array of one row must have.

    Counts are the file's own, up to what a run keeps.
    """
    most_views = 1 + sum(
        len(plugin.levels) for plugin in log.plugins.values() if plugin.kind == "perturbation"
    )

    def at_most(part: str, *limits: int) -> tuple[int, ...]:
        """Return the first sizes of an array, each clamped between 1 and its limit."""
        sizes = file.shapes.get(prefix + part, ())
        return tuple(
            min(max(size, 1), limit) for size, limit in zip((*sizes, *limits), limits, strict=False)
        )

    shown = at_most("pairs", SHOWN, most_views, 2, 3, MAX_SIDE, MAX_SIDE)
    pair = (2, 1 if shown[3] == 1 else 3, *shown[4:])
    cases = at_most("cases/images", GROUPS * MOST_IN_A_GROUP, most_views)

    yield "pairs", (*shown[:2], *pair), "u"
    yield "valid", shown[:2], "b"
    if f"{prefix}least_stable" in file.shapes:
        yield "least_stable", (*at_most("least_stable", LEAST_STABLE), 2, *pair), "u"
    if f"{prefix}cases/images" in file.shapes:
        yield "cases/images", (*cases, *pair), "u"
        yield "cases/rows", cases[:1], "i"
        yield "cases/perturbations", cases[1:], "U"
        yield "cases/places", cases[1:], "i"
        yield "cases/predictions", (*cases, 2, 3), "f"
        yield from ((f"cases/{part}", cases, "b") for part in ("answered", "valid", "kept"))


def _cases_exist(log: RunLog, task: TaskLog, row: str, samples: Arrays) -> bool:
    """Say whether a row's cases name only factuals, perturbations and levels that the run had."""
    if (cases := chosen_cases(task.name, row, samples)) is None:
        return True
    ran = {"none", *(series.perturbation for series in task.series)}
    views = zip(cases.perturbations.tolist(), cases.places.tolist(), strict=True)
    has_views = all(name in ran and 0 <= place < len(levels_of(log, name)) for name, place in views)
    return has_views and all(
        0 <= case < len(task.repeats[0].factuals) for case in cases.rows.tolist()
    )


def _stacks_of_images(task: TaskLog) -> Iterator[tuple[str, int, int]]:
    """Yield the name, most images and longest side of each `[N, C, H, W]` that a task may have."""
    yield f"{task.name}/true", SHOWN, MAX_SIDE
    for owner in (task.name, *(f"{task.name}/{row}" for row in task.explainers)):
        yield f"{owner}/thumbnails", len(task.repeats[0].factuals), THUMBNAIL_SIDE


def _read_samples(log: RunLog, file: NpzFile) -> Arrays:
    rows = [
        (task, row)
        for task in log.tasks
        for row in task.explainers
        if f"{task.name}/{row}/pairs" in file.shapes
    ]

    expected = {}  # the bytes that each array may take
    for task, row in rows:
        for part, shape, kind in _shapes_of_samples(log, file, f"{task.name}/{row}/"):
            name = f"{task.name}/{row}/{part}"
            if file.shapes.get(name) != shape or file.dtypes[name].kind != kind:
                raise _misfit(file, name)
            expected[name] = math.prod(shape)

    for task in log.tasks:
        for name, count, side in _stacks_of_images(task):
            if shape := file.shapes.get(name, ()):
                if (
                    len(shape) != 4
                    or min(shape) <= 0
                    or shape[0] > count
                    or shape[1] not in (1, 3)
                    or max(shape[2:]) > side
                    or file.dtypes[name] != np.uint8
                ):
                    raise _misfit(file, name)
                expected[name] = math.prod(shape)
        if (name := f"{task.name}/files") in file.shapes:
            if (
                file.shapes[name] != (len(task.repeats[0].factuals),)
                or file.dtypes[name].kind != "U"
            ):
                raise _misfit(file, name)
            expected[name] = _NAME_BYTES * file.shapes[name][0]

    if unknown := file.shapes.keys() - expected.keys():
        raise UsageError(
            f"{file.path} does not go with {LOG}, which has no use for {min(unknown)[:80]}"
        )
    samples = file.read_all(sum(expected.values()) + _SPARE_BYTES)
    for task, row in rows:
        if not _cases_exist(log, task, row, samples):
            raise _misfit(file, f"{task.name}/{row}/cases")
    return samples


def read_report(folder: Path) -> Report:
    """Read a run folder's log, scores and samples, and its suite's board if it has one."""
    log = read_log(folder)
    scores = _read_scores(log, NpzFile(folder / SCORES))
    samples = _read_samples(log, NpzFile(folder / SAMPLES)) if (folder / SAMPLES).exists() else {}
    report = Report(log, scores, samples)
    if not (folder / BOARD_LOG).exists():
        return report
    board = read_log(folder, BOARD_LOG)
    return report.on_board(Report(board, _read_scores(board, NpzFile(folder / BOARD_SCORES)), {}))


def _require_same(first: Mapping[str, Any], second: Mapping[str, Any], prefix: str = "") -> None:
    for name in first:
        if first[name] != second.get(name):
            raise UsageError(f"{prefix}{name} differs: {first[name]} against {second.get(name)}")


def _identity(task: TaskLog) -> dict[str, Any]:
    """Return what must agree for two runs of a task to merge, named as the error names it."""
    return {
        "data": task.data,
        "score": task.score or STANDARD.name,
        "target": task.classes[task.target],
        "source": [task.classes[source] for source in task.sources],
        "classifier (a digest of its weights)": [repeat.classifier for repeat in task.repeats],
        "choice of factuals": [repeat.factuals for repeat in task.repeats],
    }


def _merge_repeat(first: RepeatLog, second: RepeatLog, task: str) -> RepeatLog:
    for name in sorted(first.weights.keys() & second.weights.keys()):
        if first.weights[name] != second.weights[name]:
            what = (
                "changed models"
                if name in first.changed | second.changed
                else "judges or other trained helpers"
            )
            raise UsageError(
                f"in the {task} task, the {what} of {name} differ, so the rows were not measured "
                "alike. Training differs between processors and between versions; run all rows in "
                "one place"
            )
    return first.model_copy(
        update={
            "changed": second.changed | first.changed,
            "weights": second.weights | first.weights,
        }
    )


def _merge_task(first: TaskLog, second: TaskLog) -> TaskLog:
    _require_same(_identity(first), _identity(second), f"the {first.name} task's ")
    repeats = [
        _merge_repeat(*pair, first.name) for pair in zip(first.repeats, second.repeats, strict=True)
    ]
    # Where both runs have a series, one that has values wins.
    everything = sorted(second.series + first.series, key=lambda series: series.status == "ok")
    series = {
        (one.explainer, one.perturbation != "none", one.perturbation, one.metric): one
        for one in everything
    }
    return first.model_copy(
        update={
            "explainers": dict(sorted((second.explainers | first.explainers).items())),
            "repeats": repeats,
            "left_out": second.left_out | first.left_out,
            "series": [series[key] for key in sorted(series)],
        }
    )


def _merge_logs(first: RunLog, second: RunLog) -> RunLog:
    # The data and the classifier are compared by content instead, so their paths may differ.
    # A setting that is newer than a run had its default there.
    defaults = RunSettings().model_dump(mode="json", include=set(settings_with(Trait.PROTOCOL)))
    protocol = {name: first.settings.get(name, default) for name, default in defaults.items()}
    _require_same(protocol, defaults | second.settings)
    _require_same(first.settings["cnn"], second.settings["cnn"], "cnn.")
    if first.tasks[0].data != second.tasks[0].data:
        raise UsageError(
            f"data differs: {first.settings['data']} and {second.settings['data']} are not the "
            "same images"
        )

    plugins = second.plugins | first.plugins
    for name in sorted(first.plugins.keys() & second.plugins.keys()):
        ours = first.plugins[name]
        theirs = second.plugins[name]
        _require_same(
            {"plugin": ours.plugin or name}, {"plugin": theirs.plugin or name}, f"the row {name}'s "
        )
        if ours.settings and theirs.settings:
            _require_same(ours.settings, theirs.settings, f"{name}.")
        if ours.kind != "explainer" and ours.code and theirs.code:
            _require_same({"version": ours.version}, {"version": theirs.version}, f"{name}'s ")
        plugins[name] = ours if ours.settings else theirs

    tasks = {task.name: task for task in first.tasks}
    for task in second.tasks:
        tasks[task.name] = _merge_task(tasks[task.name], task) if task.name in tasks else task

    # The score wins where the runs disagree, so that their order does not matter.
    settings = first.settings | (
        {"ranking": "score"} if second.settings["ranking"] == "score" else {}
    )
    update = {
        "format": max(first.format, second.format),
        "notes": list(dict.fromkeys(first.notes + second.notes)),
        "settings": settings,
        "plugins": dict(sorted(plugins.items())),
        "tasks": [tasks[name] for name in sorted(tasks)],
        "steps": {},
        "broken": sorted({*first.broken, *second.broken}),
    }
    return first.model_copy(update=update)


def _merge_scores(first: Arrays, second: Arrays) -> Arrays:
    for key in sorted(first.keys() & second.keys()):
        if first[key].shape != second[key].shape or not np.allclose(
            first[key], second[key], 1e-4, 1e-5, equal_nan=True
        ):
            raise UsageError(
                f"both hold {key}, with different scores; a plugin's code or the machine differs"
            )
    return second | first


def _merge_runs(runs: Sequence[tuple[Path, Report]]) -> Report:
    (first, merged), *others = runs
    for folder, other in others:
        try:
            log = _merge_logs(merged.log, other.log)
            scores = _merge_scores(merged.scores, other.scores)
        except UsageError as error:
            raise UsageError(f"cannot merge {first} and {folder}: {error}") from None
        merged = Report(log, scores, other.samples | merged.samples, [*merged.runs, other])
    return merged


def merged_by_data(runs: Sequence[tuple[Path, Report]]) -> dict[str, Report]:
    """Merge the runs that are on the same data, keeping runs with cues apart from those without.

    The reports are named after their data. Where that does not tell them apart, they are named
    after their run folders, or else numbered.
    """
    groups: dict[tuple[str, bool], list[tuple[Path, Report]]] = {}
    for folder, report in runs:
        task = report.log.tasks[0]
        groups.setdefault((task.data, task.cues is not None), []).append((folder, report))

    firsts = [group[0] for group in groups.values()]
    options = (
        [str(report.log.settings["data"]) for _, report in firsts],
        [folder.resolve().name for folder, _ in firsts],
        [f"data {number + 1}" for number in range(len(firsts))],
    )
    names = next(names for names in options if len({*names} - {FOLDER}) == len(firsts))
    return dict(zip(names, map(_merge_runs, groups.values()), strict=True))
