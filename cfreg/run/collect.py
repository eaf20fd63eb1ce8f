"""Takes folders out of what is written for others.

Secret settings are masked earlier, in `plugin/secrets.py`.
"""

import os
import platform
import re
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar

import psutil
from pydantic_core import to_jsonable_python

from cfreg.engine.job import History
from cfreg.engine.store import Arrays
from cfreg.engine.workers import cores
from cfreg.log import (
    CUE_SCORE_NAME,
    FOLDER,
    FORMAT,
    STANDARD_SCORE_NAME,
    ExplainerLog,
    PluginLog,
    RepeatLog,
    RunLog,
    Series,
    StepId,
    StepLog,
    TaskLog,
    weights_digest,
)
from cfreg.plugin.registry import Broken, installed_version
from cfreg.plugin.settings import MASK
from cfreg.run.plan import Plan, PlannedSeries
from cfreg.run.plugins import ChosenPlugin, settings_to_write
from cfreg.settings import Config
from cfreg.steps.actions import ChangeFacts, ClassifierFacts, FactualFacts, PixelFacts

Value = TypeVar("Value")

_SEPARATOR = f"[/{re.escape(os.sep)}]"
_LONGEST_NAME = 255
# A path may begin at any word, unless that is the rest of a URL.
_START = re.compile(r"""(?<![^\s"'`=:,(\[{])(?!//[^/])\S""")
_NAME_AND_SEPARATOR = re.compile(rf".{{0,{_LONGEST_NAME}}}?{_SEPARATOR}+")
_END_OF_WORD = re.compile(r"(?<=\S)(?!\w)")
_FOLDERS_IN_A_WORD = re.compile(rf"""(?:[^\s"']*{_SEPARATOR})?""")
_FOLDERS_IN_QUOTES = re.compile(rf"""(?:[^\n"']*{_SEPARATOR})?""")
_LOGIN_IN_A_URL = re.compile(r"(?<=://)[^/\s@]+(?=@)")


def _folders_at(text: str, start: int) -> tuple[int, str]:
    """Where the folders of a path at `start` end, and what takes their place. It is `start` if
    there is no path.

    A name may hold spaces, and a slash need not be in a path, so the file system is asked.
    """
    end, depth = start, 0
    while (name := _NAME_AND_SEPARATOR.match(text, end)) and _is_folder(text[start : name.end()]):
        end, depth = name.end(), depth + 1
    if not depth:
        return start, ""
    rest = text[end : end + _LONGEST_NAME].partition("\n")[0]
    for last in reversed([word.end() for word in _END_OF_WORD.finditer(rest)]):
        is_whole_name = not re.match(rf"{_SEPARATOR}|[.-]\w", rest[last:])
        if is_whole_name and _is_folder(text[start : end + last]):
            return end + last, FOLDER
    # Further folders may be missing, or on another machine.
    is_quoted = text[start - 1 : start] in ("'", '"') or start == 0
    further = (_FOLDERS_IN_QUOTES if is_quoted and rest[:1].strip() else _FOLDERS_IN_A_WORD).match(
        text, end
    )
    assert further is not None
    has_name = bool(re.match(r"""[^\s"',;:)]""", text[further.end() :]))
    if depth == 1 and further.end() == end and (not has_name or end == start + 1):
        return start, ""  # a mere name such as `train/`, or a slash that divides
    return further.end(), "" if has_name else FOLDER


def _is_folder(path: str) -> bool:
    return os.path.isdir(os.path.expanduser(path))  # noqa: PTH111, PTH112 (pathlib raises for odd text)


def _without_folders(text: str) -> str:
    if not re.search(_SEPARATOR, text):
        return text
    parts, done = [], 0
    for word in _START.finditer(text):
        if word.start() >= done:
            end, replacement = _folders_at(text, word.start())
            parts += [text[done : word.start()], replacement]
            done = end
    return "".join([*parts, text[done:]])


def redacted(value: Value) -> Value:
    """A text, or all the texts in nested lists and dicts, fit to be sent to others.

    A path keeps only the name of its file, or becomes `FOLDER` if it names a folder. A login in a
    URL is masked.
    """
    result: Any = value
    if isinstance(value, str):
        result = _without_folders(_LOGIN_IN_A_URL.sub(MASK, value))
    elif isinstance(value, dict):
        result = {key: redacted(item) for key, item in value.items()}
    elif isinstance(value, list | tuple):
        result = type(value)(redacted(item) for item in value)
    return result  # type: ignore[no-any-return]


_PACKAGES = ("cfreg", "torch", "torchvision", "numpy", "pillow")


def versions() -> dict[str, str]:
    return {
        "python": platform.python_version(),
        **{name: str(installed_version(name)) for name in _PACKAGES},
    }


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    return next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")),
        platform.processor(),
    )


def hardware(devices: Sequence[str], gpus: Sequence[str], cluster: bool) -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "cores": cores(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "devices": devices,
        "gpus": gpus,
        "cluster": cluster,
    }


def _flat_settings(plugin: ChosenPlugin) -> dict[str, Any]:
    settings = {
        name: value for stage in plugin.facts.settings.values() for name, value in stage.items()
    }
    for role, used in plugin.uses.items():
        settings |= {f"{role}.{name}": value for name, value in _flat_settings(used).items()}
    return settings


def plugin_log(plugin: ChosenPlugin) -> PluginLog:
    spec, offer, facts = plugin.spec, plugin.offer, plugin.facts
    return PluginLog(
        **{name: getattr(spec, name) for name in PluginLog.model_fields if hasattr(spec, name)},
        levels=facts.levels,
        draws=facts.draws,
        distribution=offer.distribution,
        version=offer.version,
        code=plugin.code[:16],
        settings=redacted(_flat_settings(plugin)),
        plugin="" if offer.name == plugin.name else offer.name,
        uses={role: used.offer.name for role, used in plugin.uses.items()},
        sweep=redacted(plugin.sweep),
        also_swept=redacted(plugin.also_swept),
    )


def given_settings(config: Config, plugins: Mapping[str, ChosenPlugin]) -> dict[str, Any]:
    """As the plugin read them where it did, so that a path in a file counts from that file's
    folder.
    """
    given: dict[str, Any] = {}
    for owner, values in settings_to_write(config, plugins).items():
        read = _flat_settings(plugins[owner]) if owner in plugins else {}
        given |= {f"{owner}.{name}": read.get(name, value) for name, value in values.items()}
    return dict(to_jsonable_python(given, fallback=str))


def _series(repeats: Sequence[PlannedSeries], history: History, scores: Arrays) -> Series:
    """One series over all repeats.

    If only some blocks failed, it keeps figures that count them as invalid.
    """
    scored = [one.problem or history.outcomes[one.score] for one in repeats]
    groups = [
        [history.outcomes[id] for id in group] for one in repeats for group in one.explanations
    ]
    partly_explained = all(any(outcome.status == "ok" for outcome in group) for group in groups)
    if partly_explained and all(outcome.entry for outcome in scored):
        scores |= {
            str(one.score): history.required(one.score).arrays()["scores"] for one in repeats
        }
    problems = [
        outcome for group in (scored, *groups) for outcome in group if outcome.status != "ok"
    ]
    if not problems:
        return repeats[0].series
    worst = min(problems, key=lambda outcome: outcome.status != "failed")
    return repeats[0].series.model_copy(
        update={"status": worst.status, "reason": worst.reason, "culprit": worst.culprit}
    )


def _explainer_log(
    explainer: ChosenPlugin, repeats: Sequence[Plan], history: History
) -> ExplainerLog:
    series = [
        one for plan in repeats for one in plan.series if one.series.explainer == explainer.name
    ]
    ids = dict.fromkeys(id for one in series for group in one.explanations for id in group)
    entries = [history.required(id) for id in ids if history.outcomes[id].status == "ok"]
    counts = [entry.facts(PixelFacts) for entry in entries]
    rows, seconds = sum(count.rows for count in counts), sum(entry.seconds for entry in entries)
    return ExplainerLog(
        seconds_per_image=float(f"{seconds / rows:.3g}")
        if rows and not explainer.imported
        else None,
        outside_share=sum(count.outside for count in counts)
        / max(1, sum(count.values for count in counts)),
    )


def _left_out(perturbation: ChosenPlugin, repeats: Sequence[Plan], history: History) -> list[int]:
    """The same for every explainer, so any one's step serves."""
    counts = []
    for plan in repeats:
        ids = (
            StepId("validate", plan.trial.name, one.name, perturbation.name)
            for one in plan.of_kind("explainer")
        )
        if entry := next(filter(None, map(history.output, ids)), None):
            counts.append((~entry.arrays()["kept"]).sum((0, 2)))
    return [int(sum(level)) for level in zip(*counts, strict=True)]


def _accuracies(plan: Plan, history: History) -> dict[str, list[list[float]]]:
    """Of the changed models, for each perturbation that gave them all."""
    found = {}
    for name, facts in (
        (one.name, one.facts) for one in plan.of_kind("perturbation") if one.site == "model"
    ):
        models = [
            history.output(id) for id in plan.steps if (id.kind, id.plugin) == ("change", name)
        ]
        if models and all(models):
            accuracies = [model.facts(ChangeFacts).accuracy or 0.0 for model in models if model]
            found[name] = [
                accuracies[first : first + facts.draws]
                for first in range(0, len(models), facts.draws)
            ]
    return found


def trained_weights(plan: Plan, history: History) -> dict[str, str]:
    """What all explainers are measured with: runs that differ in it cannot share a table."""
    kinds = {metric.name: ("pretrain", "fit") for metric in plan.of_kind("metric")}
    digests = {}
    for name in (*kinds, *(perturbation.name for perturbation in plan.of_kind("perturbation"))):
        trained = [
            history.output(id)
            for id in plan.steps
            if id.plugin == name and id.kind in kinds.get(name, ("change",))
        ]
        if trained and all(trained):
            digests[name] = weights_digest([entry.checksum for entry in trained if entry])
    return digests


def _repeat_log(plan: Plan, history: History) -> RepeatLog:
    classifier = history.required(plan.trial.classifier_id).facts(ClassifierFacts)
    return RepeatLog(
        classifier=classifier.identity,
        accuracy=classifier.accuracy,
        balanced_accuracy=classifier.balanced_accuracy,
        factuals=history.required(plan.trial.factuals_id).facts(FactualFacts).ids,
        changed=_accuracies(plan, history),
        weights=trained_weights(plan, history),
    )


def _task_log(repeats: Sequence[Plan], history: History, scores: Arrays) -> TaskLog:
    plan = repeats[0]
    tests = {str(id): history.output(id) for plan in repeats for id in plan.judge_tests}
    if all(tests.values()):
        scores |= {name: entry.arrays()["scores"] for name, entry in tests.items() if entry}
    weighings = {str(id): history.output(id) for plan in repeats for id in plan.cue_weights}
    scores |= {name: entry.arrays()["scores"] for name, entry in weighings.items() if entry}
    on_inputs = [
        perturbation
        for perturbation in plan.of_kind("perturbation")
        if perturbation.site == "input"
    ]
    return TaskLog(
        name=plan.trial.goal.name,
        pool=plan.trial.goal.pool,
        data=history.required(plan.trial.data_id).digest[:16],
        score=STANDARD_SCORE_NAME if plan.trial.cue is None else CUE_SCORE_NAME,
        classes=list(plan.trial.data.classes),
        sources=list(plan.trial.goal.sources),
        target=plan.trial.goal.target,
        repeats=[_repeat_log(plan, history) for plan in repeats],
        explainers={
            one.name: _explainer_log(one, repeats, history) for one in plan.of_kind("explainer")
        },
        left_out={
            one.name: _left_out(one, repeats, history) for one in on_inputs if not one.adaptive
        },
        series=[
            _series(same, history, scores)
            for same in zip(*(plan.series for plan in repeats), strict=True)
        ],
    )


def step_logs(history: History) -> dict[str, StepLog]:
    outcomes = {str(id): outcome for id, outcome in history.outcomes.items() if id in history.steps}
    return {
        name: StepLog(
            status=o.status,
            seconds=round(o.seconds, 2),
            cached=o.cached,
            reason=redacted(o.message),
        )
        for name, o in sorted(outcomes.items())
    }


def collect(
    config: Config,
    plugins: Mapping[str, ChosenPlugin],
    plans: Sequence[Plan],
    history: History,
    *,
    seconds: float,
    hardware: dict[str, Any],
    broken: Sequence[Broken],
    notes: Sequence[str],
) -> tuple[RunLog, Arrays]:
    """Submissions and suites are made from the log too, so it names no folder and holds no
    secret.
    """
    scores: Arrays = {}
    settings = config.run.model_dump(mode="json", exclude={"out", "scheduler"}) | {
        "cnn": config.cnn.model_dump()
    }
    tasks: dict[str, list[Plan]] = {}
    for plan in plans:
        tasks.setdefault(plan.trial.goal.name, []).append(plan)
    log = RunLog(
        format=FORMAT,
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        seconds=round(seconds, 1),
        settings=redacted(settings),
        plugin_settings=redacted(given_settings(config, plugins)),
        versions=versions(),
        hardware=hardware,
        plugins={name: plugin_log(plugin) for name, plugin in plugins.items()},
        tasks=[_task_log(tasks[name], history, scores) for name in sorted(tasks)],
        broken=redacted(list(map(str, broken))),
        notes=redacted([note.removeprefix("note:").strip() for note in notes]),
        steps=step_logs(history),
    )
    for series in log.series:
        series.reason = redacted(series.reason)
    return log, scores
