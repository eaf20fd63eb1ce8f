"""Which devices torch sees. It is a step so that a cached run need not import torch."""

import os
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from typing import Any

import torch
from safetensors.torch import save_file

from cfreg.classifier.torch_state import known_state
from cfreg.classifier.user_code import depend_on
from cfreg.engine.job import Action, Job, Outcome
from cfreg.errors import RunError, Skip, UsageError, one_line
from cfreg.plugin.building import checked_state
from cfreg.progress import progress_file, report_progress
from cfreg.sources.recording import recorder
from cfreg.steps import actions
from cfreg.steps.actions import DeviceFacts, FindDevices, LiveObjects
from cfreg.steps.context import Context, Result, without_secrets
from cfreg.steps.cues import choose_cued_factuals, make_classifier_data, plant, render_truths
from cfreg.steps.plugins import change, describe, explain, fit, leave_unanswered, perturb, pretrain
from cfreg.steps.scoring import score, score_real_targets, validate
from cfreg.steps.tasks import (
    choose_factuals,
    choose_real_targets,
    choose_sources,
    load_classifier,
    make_portable,
    train_classifier,
)


def find_devices(action: FindDevices, context: Context) -> Result:
    present, mps = torch.cuda.device_count(), torch.backends.mps.is_available()
    if not torch.cuda.is_available():  # with too old a driver, torch counts GPUs that it cannot use
        return Result(facts=DeviceFacts(cuda=[], mps=mps, unusable=present))
    return Result(
        facts=DeviceFacts(
            cuda=[torch.cuda.get_device_name(index) for index in range(present)], mps=mps
        )
    )


FUNCTIONS: dict[type[Action], Callable[[Any, Context], Result]] = {
    actions.FindDevices: find_devices,
    actions.Describe: describe,
    actions.TrainClassifier: train_classifier,
    actions.LoadClassifier: load_classifier,
    actions.ChooseSources: choose_sources,
    actions.ChooseFactuals: choose_factuals,
    actions.ChooseRealTargets: choose_real_targets,
    actions.MakePortable: make_portable,
    actions.Plant: plant,
    actions.MakeClassifierData: make_classifier_data,
    actions.ChooseCuedFactuals: choose_cued_factuals,
    actions.RenderTruths: render_truths,
    actions.Pretrain: pretrain,
    actions.Fit: fit,
    actions.Change: change,
    actions.Perturb: perturb,
    actions.Explain: explain,
    actions.LeaveUnanswered: leave_unanswered,
    actions.Validate: validate,
    actions.Score: score,
    actions.ScoreRealTargets: score_real_targets,
}

_imported_code: dict[str, str] = {}


def _check_code(live: LiveObjects) -> None:
    """The key holds a digest of the plugin's files, so the code that runs must be that of those
    files.
    """
    for used in live.uses.values():
        _check_code(used)
    offer = live.plugin
    if offer is None or not offer.distribution:
        return
    name = str(offer.spec.implementation)
    if name not in _imported_code or offer.module not in sys.modules:
        _imported_code[name] = offer.code_digest()
    if _imported_code[name] != live.code:
        raise RuntimeError(
            f"this process has another version of {offer.distribution}'s code; start it again"
        )


def _depend_on_plugins(live: LiveObjects) -> None:
    if live.plugin and live.plugin.distribution:
        recorder.runs_module(live.plugin.module, is_plugin=True)
    for used in live.uses.values():
        _depend_on_plugins(used)


def _compute(job: Job, context: Context) -> tuple[Result, dict[str, str]]:
    """The step's result, and the state of each source that it depends on."""
    step = job.step
    _check_code(context.live)
    with recorder.watching(command=job.store.scratch.name):
        _depend_on_plugins(context.live)
        # An earlier step may have built the network.
        depend_on(context.live.user_code.get("classifier"))
        with known_state(step.seed, job.threads), redirect_stdout(sys.stderr):
            result = FUNCTIONS[type(step.action)](step.action, context)
        # An editable one's files may be known only once it is imported.
        _depend_on_plugins(context.live)
        return result, recorder.sources()


def execute(job: Job, slot: int = 0) -> Outcome:
    return without_secrets(_outcome(job, slot), job.step.live)


def _outcome(job: Job, slot: int) -> Outcome:
    step, kind, began = job.step, job.step.action.kind, time.perf_counter()
    device = torch.device(job.devices[slot % len(job.devices)])
    context = Context(job, device)
    token = progress_file.set(job.progress_file)
    try:
        report_progress(0)
        if job.folder.is_dir():
            os.chdir(job.folder)
        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
        result, sources = _compute(job, context)
        save = partial(save_file, checked_state(result.tensors, kind))
        entry = job.store.put(kind, job.key, save, result.facts, result.seconds, sources)
        return Outcome("ok", entry, seconds=time.perf_counter() - began)
    except Skip as skip:
        return Outcome("skipped", reason=str(skip))
    except RunError as error:
        return Outcome("fatal", reason=str(error))
    except (Exception, SystemExit) as error:
        # A plugin answers for its own errors, except where it only checks the user's settings.
        if isinstance(error, UsageError) and not isinstance(step.action, actions.ByPlugin):
            return Outcome("usage", reason=str(error))
        reason = " ".join(str(error).split()) if isinstance(error, UsageError) else one_line(error)
        return Outcome("failed", None, reason, traceback.format_exc(), time.perf_counter() - began)
    finally:
        progress_file.reset(token)
