"""Runs `cfreg freeze`, which trains all that rows are measured with and writes it as a suite."""

import json
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from cfreg.commands.bench import measure
from cfreg.data.images import as_bytes
from cfreg.engine.job import History
from cfreg.errors import UsageError
from cfreg.files import digest, file_digest, filling, require_empty
from cfreg.log import DATA, RunLog
from cfreg.privacy import apply_key, content_digest, key_of, nonce_for
from cfreg.run.collect import redacted
from cfreg.run.plan import Plan, empty_plans, plan_judge_tests
from cfreg.run.plugins import ChosenPlugin, cue_label
from cfreg.run.prepare import open_engine, prepare
from cfreg.run.request import Request
from cfreg.run.trials import Trial
from cfreg.steps.actions import FactualFacts
from cfreg.suites.submission import MOST_VALUES
from cfreg.suites.suite import MANIFEST, FrozenFile, SuiteManifest, suite_of

FREEZE_SETTINGS: dict[str, Any] = {
    "explainers": "none",
    "imports": {},
    "sweep": {},
    "clip": True,
    "repeats": 1,
}
"""The settings that freezing fixes, whatever a config file says.

A suite's images have 8 bits, so they must be clipped.
"""


def run_freeze(request: Request, folder: Path) -> str:
    """Write a suite into an empty folder, and return its checksum."""
    _require_freezable(request, folder)

    with open_engine(request) as engine:
        began = time.perf_counter()
        prepared = prepare(request, engine)
        plans = list(map(_plan_shared_steps, empty_plans(prepared, request, engine)))
        if (values := sum(map(_input_values, plans))) > MOST_VALUES:
            raise UsageError(
                f"its inputs would have {values:,} pixel values, and a submission holds at most "
                f"{MOST_VALUES:,}; lower --factuals or --size, or take fewer levels"
            )

        log, scores = measure(request, plans, engine, began)
        for plan in plans:
            for id in plan.steps:
                engine.history.required(id)  # raises if the step has no output

        data = engine.history.required(DATA).arrays()
        manifest = SuiteManifest(
            format=2,
            log=_suite_log(log, request),
            data=content_digest(data),
            real_scores={name: array.ravel().tolist() for name, array in scores.items()},
        )

        with filling(folder) as draft:
            key = "" if request.data.public else key_of(data)
            writer = _SuiteWriter(manifest, engine.history, draft, key)
            for plan in plans:
                writer.add_task(plan)
            if prepared.planting:
                manifest.truths = {
                    plan.trial.goal.name: writer.add_cues(plan.trial) for plan in plans
                }
            fields = manifest.model_dump(mode="json")
            (draft / MANIFEST).write_text(json.dumps(fields) + "\n")
    return digest(fields)


def _require_freezable(request: Request, folder: Path) -> None:
    settings = request.config.run
    require_empty(folder)
    if suite := suite_of(request):
        raise UsageError(f"{suite.name} is frozen already")
    if any(goal.nearest for goal in request.goals):
        raise UsageError(
            "a suite names its source classes, so it does not go with --source nearest:K"
        )

    functions = [settings.classifier or "", settings.train or ""]
    if any(".py:" in function or redacted(function) != function for function in functions):
        raise UsageError(
            "others lack your files, so give --classifier and --train as module:name of the "
            "suite's package"
        )


def _plan_shared_steps(plan: Plan) -> Plan:
    """Add the steps that all explainers share to an empty plan, and return the plan."""
    for plugin in (*plan.of_kind("cue"), *plan.of_kind("perturbation"), *plan.of_kind("metric")):
        if reason := _why_not_frozen(plugin, plan):
            raise UsageError(
                f"{plugin.name} cannot be frozen: {reason}; leave it out with --{plugin.spec.kind}s"
            )
        plan.trained(plugin)

    for perturbation in plan.of_kind("perturbation"):
        if perturbation.site == "input":
            plan.perturbed(perturbation)
        elif perturbation.site == "model":
            plan.changed_models(perturbation)
    plan.judge_tests = plan_judge_tests(plan)
    return plan


def _why_not_frozen(plugin: ChosenPlugin, plan: Plan) -> str:
    """Return why a plugin cannot be part of a suite, or "" if it can."""
    if problem := plan.problem(plugin):
        return problem.reason
    if plugin.adaptive:
        return "it makes other inputs for each explainer"
    return "it uses files or other plugins, which may change" if plugin.files or plugin.uses else ""


def _input_values(plan: Plan) -> int:
    """Count the pixel values of a trial's factuals and of all their perturbed copies."""
    on_inputs = [one.facts for one in plan.of_kind("perturbation") if one.site == "input"]
    copies = 1 + sum(len(facts.levels) * facts.draws for facts in on_inputs)
    return plan.trial.factuals * copies * math.prod(plan.trial.data.shape)


def _suite_log(log: RunLog, request: Request) -> RunLog:
    """Return the log without what describes only this one run.

    An example is the path of the weights, which the suite holds itself.
    """
    settings = dict(log.settings)
    for kind in ("perturbation", "metric"):
        settings[f"{kind}s"] = [name for name, one in log.plugins.items() if one.kind == kind]
    settings |= dict.fromkeys(["weights", "weights_key", "workers", "timeout"])
    if any(name.endswith(".txt") for name in request.config.run.classes):  # others lack that file
        settings["classes"] = list(request.data.settings.classes)

    plugins = {name: one for name, one in log.plugins.items() if one.kind != "cue"}
    for label, plugin in log.plugins.items():
        if plugin.kind == "cue":
            name = plugin.plugin or label
            plugins[cue_label(name)] = plugin.model_copy(update={"plugin": name})

    of_this_run: dict[str, Any] = {"plugin_settings": {}, "notes": [], "steps": {}}
    return log.model_copy(update={"settings": settings, "plugins": plugins, **of_this_run})


class _SuiteWriter:
    """Writes the outputs of steps into a suite's folder, and lists them in its manifest.

    With a `key`, every file is encrypted.
    """

    def __init__(self, manifest: SuiteManifest, history: History, folder: Path, key: str) -> None:
        self._manifest = manifest
        self._history = history
        self._folder = folder
        self._key = key
        self._names: dict[bytes, str] = {}

    def _file(self, step: str, content: bytes, meta: dict[str, Any]) -> FrozenFile:
        """Write one file. Equal contents, such as judges that tasks share, get the same file."""
        nonce, suffix = "", "safetensors"
        if self._key:
            nonce, suffix = nonce_for(content, self._key), "sealed"
            content = apply_key(content, self._key, nonce)
        name = self._names.setdefault(content, f"{step.replace('/', '-')}.{suffix}")
        (self._folder / name).write_bytes(content)
        return FrozenFile(
            name=name, checksum=file_digest(self._folder / name), meta=meta, nonce=nonce
        )

    def add_task(self, plan: Plan) -> None:
        """Add a task's factuals, networks and perturbed inputs.

        The inputs are stored as differences from the factuals.
        """
        trial, manifest = plan.trial, self._manifest
        for id in (trial.classifier_id, trial.factuals_id, *plan.steps):
            entry = self._history.required(id)
            name = str(id)
            holds_images = any(
                array.shape[1:] == trial.data.shape for array in entry.arrays().values()
            )
            if id.kind in ("factuals", "real-targets"):
                manifest.picks[name] = entry.facts(FactualFacts)
            elif (
                id.kind in ("pretrain", "fit")
                and holds_images
                and plan.steps[id].inputs["data"] == trial.data_id
            ):
                # This state holds training images, so each user of the suite makes it again.
                manifest.remade[name] = content_digest(entry.arrays())
            elif id.kind in ("classifier", "change", "pretrain", "fit"):
                manifest.weights[name] = self._file(name, entry.path.read_bytes(), dict(entry.meta))

        factuals = self._history.required(trial.factuals_id).arrays()["images"]
        for perturbation in plan.of_kind("perturbation"):
            if perturbation.site == "input":
                blocks = [
                    self._history.required(id).arrays()["images"]
                    for id in plan.perturbed(perturbation)
                ]
                offsets = as_bytes(np.concatenate(blocks)) - factuals[:, None, None]
                name = f"{trial.name}/{perturbation.name}"
                manifest.offsets[name] = self._file(name, save({"offsets": offsets}), {})

    def add_cues(self, trial: Trial) -> FrozenFile:
        """Record a trial's planted data, and write its truths: the factuals without their cues."""
        planted = self._history.required(trial.data_id).arrays()
        truths = self._history.required(trial.truths_id).arrays()
        factuals = self._history.required(trial.factuals_id).arrays()["images"]
        offsets = {
            "without_each": truths["without_each"] - factuals[:, None],
            "without_any": truths["without_any"] - factuals,
        }
        self._manifest.remade[str(trial.data_id)] = content_digest(planted)
        return self._file(str(trial.truths_id), save(offsets), {})
