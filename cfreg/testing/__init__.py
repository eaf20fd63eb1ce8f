"""The check of a plugin that has no rows to answer: it passes if it loads."""

import subprocess
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click
import torch
from torch import Tensor

from cfreg.data import open_data
from cfreg.data.dataset import DataSettings
from cfreg.errors import Skip, UsageError, one_line, unknown
from cfreg.plugin.building import plugin_class, resolve_settings
from cfreg.plugin.registry import Offer, Registry
from cfreg.plugin.settings import GivenSettings
from cfreg.plugin.specs import BUDGETS, Spec
from cfreg.settings import resolve_config
from cfreg.testing.toy import COLOUR, ROWS, ToyRun


def _dataset(offer: Offer) -> None:
    open_data(DataSettings(data=offer.name)).load()


def _command(offer: Offer) -> None:
    offer.load(click.Command)


def _preset(offer: Offer) -> None:
    resolve_config(None, {"preset": offer.name})


LOADERS: dict[str, Callable[[Offer], None]] = {
    "dataset": _dataset,
    "command": _command,
    "preset": _preset,
}


# Kernels round differently at other batch sizes, and a search amplifies that.
ROUNDING = 0.02
Check = Callable[[ToyRun], str | None]


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: Literal["passed", "failed", "skipped"]
    message: str = ""


def _differ(first: Tensor, second: Tensor, tolerance: float = 1e-6) -> bool:
    """Whether any row differs by more than `tolerance`, as a share of the answers' mean size."""
    if first.shape != second.shape or not torch.equal(first.isnan(), second.isnan()):
        return True
    first, second = (torch.atleast_1d(tensor.nan_to_num().double()) for tensor in (first, second))
    gaps = (first - second).abs().reshape(len(first), -1).mean(1)
    return bool(gaps.max() > tolerance * first.abs().mean() + 1e-7)


def _require_rows(toy_run: ToyRun, independent: bool = False) -> None:
    if toy_run.changes_model or toy_run.answer.ndim == 0:
        raise Skip("its answer has no rows")
    if independent and toy_run.site == "none":
        raise Skip("at site none a metric sees all factuals at once")


def light_import(offer: Offer) -> str | None:
    if not offer.entry_module:
        raise Skip("it has no entry point")
    code = (
        f"import sys; sys.path[:] = {sys.path!r}; import {offer.entry_module}; sys.exit(3 * "
        "('torch' in sys.modules))"
    )
    if subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 3:
        return (
            f"{offer.entry_module} imports torch, which slows every command; name the class as a "
            "'module:Class' string"
        )
    return None


def settings(toy_run: ToyRun) -> str | None:
    _ = toy_run.settings
    spec, known = (
        toy_run.spec,
        ["check", *BUDGETS, *(offer.spec.name for offer in Registry().of_kind("preset"))],
    )
    labels = plugin_class(spec).presets
    for label in labels:
        # Any other name may be that of a preset which is not installed here.
        if label not in known and get_close_matches(label, known):
            return f"presets: {unknown('preset', label, known)}"
    for label in (*BUDGETS, *labels):
        resolve_settings(GivenSettings(spec, spec.name, (label,), toy_run.given))
    return None


def uses(toy_run: ToyRun) -> str | None:
    for used in toy_run.used.values():
        _ = used.settings
    return None


def fit(toy_run: ToyRun) -> str | None:
    _ = toy_run.states
    return None


def prior_state(toy_run: ToyRun) -> str | None:
    state = toy_run.states.get("pretrained")
    if not state:
        return "a prior must define pretrain(), and return what it has learnt"
    return (
        None
        if all(tensor.isfinite().all() for tensor in state.values())
        else "pretrain() returned NaN or infinity"
    )


def same_training(toy_run: ToyRun) -> str | None:
    first, second = (one.states["pretrained"] for one in (toy_run, toy_run.again()))
    if first.keys() == second.keys() and all(
        torch.equal(first[name], second[name]) for name in first
    ):
        return None
    return (
        "two trainings gave different weights; draw from torch's global generator, which the core "
        "seeds"
    )


def unanswered_rows(toy_run: ToyRun) -> str | None:
    """A wrapper must bear an inner explainer that has no answer for some rows."""
    plugin, images, seeds = toy_run.ready(), toy_run.factuals[ROWS], (100 + ROWS).tolist()
    inner = [
        plugin.used[role] for role, used in toy_run.used.items() if used.spec.kind == "explainer"
    ]
    if toy_run.spec.kind != "explainer" or not inner:
        raise Skip("it wraps no explainer")

    def without_first(
        explain: Callable[..., Tensor], images: Tensor, asked: Sequence[int]
    ) -> Tensor:
        return explain(images, asked).index_fill(
            0, (torch.tensor(asked) == seeds[0]).nonzero()[:, 0], torch.nan
        )

    for explainer in inner:
        explainer.explain = partial(without_first, explainer.explain)
    if _differ(toy_run.answer[1:], plugin.explain(images, seeds).detach()[1:], ROUNDING):
        return (
            "a row of NaN from the explainer that it wraps spoils other rows; keep such a row to "
            "itself"
        )
    return None


def shape(toy_run: ToyRun, rows: Tensor = ROWS) -> str | None:
    answer, allowed = (
        toy_run.answer if rows is ROWS else toy_run.call(rows),
        toy_run.allowed_shapes(len(rows)),
    )
    if not isinstance(answer, Tensor):
        return f"return a torch.Tensor, not a {type(answer).__name__}"
    if answer.shape not in allowed:
        return (
            f"return shape {' or '.join(str(list(one)) for one in allowed)}, not "
            f"{list(answer.shape)}"
        )
    return None


def dtype(toy_run: ToyRun) -> str | None:
    fine = (
        toy_run.answer.is_floating_point()
        if toy_run.spec.kind == "metric"
        else toy_run.answer.dtype == torch.float32
    )
    return (
        None
        if fine
        else f"return float32, not {toy_run.answer.dtype}: call .float(), with pixels in [0, 1]"
    )


def same_seed(toy_run: ToyRun) -> str | None:
    if toy_run.answer.isnan().all():
        raise Skip("every answer on the toy task is NaN, so there is nothing to compare")
    if _differ(toy_run.answer, toy_run.call(global_seed=1)):
        return (
            "two calls gave different answers; draw all randomness from the seeds, as "
            "cfreg.nn.randn(seeds, images) does"
        )
    return None


def row_order(toy_run: ToyRun) -> str | None:
    _require_rows(toy_run)
    order = torch.tensor([3, 0, 6, 1, 7, 5, 2, 4])
    if _differ(toy_run.answer[order], toy_run.call(order), ROUNDING):
        return (
            "row i must answer row i, using seeds[i]; do not shuffle, sort or group rows without "
            "undoing it"
        )
    return None


def batch_independence(toy_run: ToyRun) -> str | None:
    _require_rows(toy_run, independent=True)
    if _differ(toy_run.answer[:3], toy_run.call(ROWS[:3]), ROUNDING):
        return (
            "a row's answer changes with the rest of its batch; use eval mode, sum losses over "
            "rows, and stop each row by itself"
        )
    return None


def batch_of_one(toy_run: ToyRun) -> str | None:
    _require_rows(toy_run)
    problem = shape(toy_run, ROWS[:1])
    return problem and f"for one image, {problem}; does squeeze() drop the batch axis?"


def inputs_unchanged(toy_run: ToyRun) -> str | None:
    return (
        "it writes to the tensors that it is given; clone() them first"
        if toy_run.changed_inputs
        else None
    )


def classifier_unchanged(toy_run: ToyRun) -> str | None:
    return (
        "it changes the classifier's weights or mode; work on a copy.deepcopy()"
        if toy_run.changed_classifier
        else None
    )


def stored_fit(toy_run: ToyRun) -> str | None:
    advice = (
        "each step gets a new object, so return all that fit() learns, and read it from self.state"
    )
    try:
        return advice if _differ(toy_run.answer, toy_run.call(reloaded=True)) else None
    except (AttributeError, KeyError, TypeError) as error:
        return f"{advice} ({one_line(error)})"


def _place_in_plugin(error: BaseException) -> str:
    libraries = (Path(torch.__file__).parent, Path(__file__).parents[1])
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.parent != Path(traceback.__file__).parent and not any(
            map(file.is_relative_to, libraries)
        ):
            return f" ({file.name}, line {frame.lineno})"
    return ""


def _result(name: str, check: Callable[[], str | None]) -> CheckResult:
    try:
        problem = check()
    except Skip as skip:
        return CheckResult(name, "skipped", str(skip))
    except UsageError as error:
        problem = str(error)
    except (Exception, SystemExit) as error:
        problem = one_line(error) + _place_in_plugin(error)
    return CheckResult(name, "failed" if problem else "passed", problem or "")


def run_checks(offer: Offer, given: Mapping[str, Any]) -> Iterator[CheckResult]:
    """A check is skipped if the one that it builds on did not pass, so one fault gives one
    failure.
    """
    yield _result("light-import", lambda: light_import(offer))
    if load := LOADERS.get(offer.spec.kind):
        yield _result("loads", lambda: load(offer))
        return
    toy_run, is_prior = ToyRun(offer.spec, given), offer.spec.kind == "prior"

    def colour(_: ToyRun) -> str | None:
        advice = "on 3×18×36 images: {}; size networks from self.task.shape, or raise cfreg.Skip"
        result = _result(
            "", lambda: (prior_state if is_prior else shape)(ToyRun(offer.spec, given, COLOUR))
        )
        if result.status == "skipped":
            raise Skip(result.message)
        return advice.format(result.message) if result.message else None

    checks: dict[Check, Check | None] = {settings: None, uses: settings, fit: uses}
    of_priors: dict[Check, Check | None] = {
        prior_state: fit,
        same_training: prior_state,
        colour: prior_state,
    }
    of_others: dict[Check, Check | None] = {
        shape: fit,
        dtype: shape,
        same_seed: shape,
        row_order: same_seed,
        batch_independence: row_order,
        batch_of_one: shape,
        inputs_unchanged: shape,
        classifier_unchanged: shape,
        stored_fit: same_seed,
        unanswered_rows: batch_independence,
        colour: shape,
    }
    checks |= of_priors if is_prior else of_others
    results: dict[object, CheckResult] = {}
    for check, needs in checks.items():
        name = check.__name__.replace("_", "-")
        if needs and results[needs].status != "passed":
            results[check] = CheckResult(name, "skipped", f"it builds on {results[needs].name}")
        else:
            results[check] = _result(name, partial(check, toy_run))
        yield results[check]


__all__ = ["check_plugin", "fitted"]


def _offer(plugin: str | Spec, kind: str = "plugin") -> Offer:
    return Registry().find(plugin, kind) if isinstance(plugin, str) else Offer(plugin)


def check_plugin(
    plugin: str | Spec, settings: Mapping[str, Any] = {}, *, kind: str = "plugin"
) -> None:
    """Run every check on an installed plugin, or on a spec. An AssertionError says what to change.

    A cue, a data set, a command or a preset needs its `kind`, for each of those has names of its
    own.
    """
    results = run_checks(_offer(plugin, kind), settings)
    failures = [
        f"{result.name}: {result.message}" for result in results if result.status == "failed"
    ]
    if failures:
        raise AssertionError("\n".join(failures))


def fitted(plugin: str | Spec, settings: Mapping[str, Any] = {}, *, kind: str = "plugin") -> Any:
    """The plugin, trained at its `check` budget on a toy task of 1×28×28 images.

    Its `task` has `train`.
    """
    return ToyRun(_offer(plugin, kind).spec, settings).ready(with_train=True)
