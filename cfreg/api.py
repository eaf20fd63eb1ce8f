"""The commands as Python calls, which take live objects where the command line takes names."""

from collections.abc import Iterator, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from cfreg.commands.bench import check_request, run_bench
from cfreg.commands.export import EXPORT_SETTINGS, run_export
from cfreg.commands.open_run import Run
from cfreg.commands.score import run_score
from cfreg.commands.verify import verify_run
from cfreg.commands.verify_submission import verify_submissions
from cfreg.errors import UsageError
from cfreg.files import File, user_path
from cfreg.plugin.registry import KINDS, SELECTED_KINDS, Offer
from cfreg.plugin.specs import ExplainerSpec, Spec, check_name
from cfreg.run.request import Request
from cfreg.settings import resolve_config
from cfreg.suites.submission import is_submission

if TYPE_CHECKING:
    from cfreg.commands.explain import LoadedExplainer
    from cfreg.commands.explanation import Explanation
    from cfreg.commands.task import LoadedTask


def _unpackaged(kind: str, item: Any, name: str | None) -> Offer:
    if isinstance(item, Spec) and item.kind == kind:
        return Offer(item)
    is_function = callable(item) and not isinstance(item, type)
    if not ((kind == "explainer" and callable(item)) or (kind == "metric" and is_function)):
        raise UsageError(
            f"{kind}s must be names or {KINDS[kind].__name__}s, not a {type(item).__name__}"
        )
    from cfreg.plugin.building import explainer_from_function, metric_from_function

    name = name or str(getattr(item, "__name__", item))
    try:
        check_name(name.lower())
    except ValueError as error:
        raise UsageError(f"{error}; name it with {kind}s={{'name': ...}}") from None
    if kind == "metric":
        return Offer(metric_from_function(name, item))
    return Offer(ExplainerSpec(name, explainer_from_function(item) if is_function else item))


def _split_objects(kind: str, given: Any) -> tuple[Any, list[Offer]]:
    """The names of installed plugins, and the objects given beside them."""
    if isinstance(given, str):
        return given, []
    items = given if isinstance(given, Sequence | set) else [given]
    pairs = [
        pair
        for item in items
        for pair in (item.items() if isinstance(item, Mapping) else [(None, item)])
    ]
    offers = [_unpackaged(kind, item, name) for name, item in pairs if not isinstance(item, str)]
    names = [f"{name}={item}" if name else item for name, item in pairs if isinstance(item, str)]
    return names + [offer.spec.name for offer in offers], offers


def _sorted_out(settings: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The settings with a name in place of each object, and the objects as keywords of
    `check_request`.
    """
    settings = {name: value for name, value in settings.items() if value is not None}
    unpackaged, live = [], {}
    for kind in SELECTED_KINDS:
        if f"{kind}s" in settings:
            settings[f"{kind}s"], offers = _split_objects(kind, settings[f"{kind}s"])
            unpackaged += offers
    for name in ("classifier", "train", "scheduler"):
        if not isinstance(settings.get(name, ""), str | PathLike):
            live[name], settings[name] = settings[name], f"<{type(settings[name]).__name__}>"
    if isinstance(settings.get("imports"), Mapping):
        settings["imports"] = {name: str(file) for name, file in settings["imports"].items()}
    return settings, {"live": live, "unpackaged": unpackaged}


def _request(
    config: File | None,
    quiet: bool,
    settings: dict[str, Any],
    fixed: Mapping[str, Any] = {},
    **options: Any,
) -> Request:
    """`options` are those of `check_request`."""
    settings, objects = _sorted_out(settings)
    resolved = resolve_config(user_path(config) if config else None, settings, fixed)
    return check_request(resolved, quiet=quiet, **objects, **options)


def bench(*, config: File | None = None, quiet: bool = False, **settings: Any) -> Run:
    """Run the benchmark, write its folder and return it. A plugin's failure sets `Run.failed`.

    `settings` are those of `cfreg bench`; a plugin's go in a dict, as in `revise={"steps": 300}`.
    `explainers` may hold functions and classes, `metrics` functions, and both dicts that name them.
    A function's keywords are its settings. All three kinds may hold specs.
    `classifier` may be an `nn.Module`, `train` a function, and `scheduler` a Dask `Client`.
    """
    benched = run_bench(_request(config, quiet, settings))
    return Run(benched.report, benched.path)


def score(*sources: File, metrics: Any, quiet: bool = False, **settings: Any) -> Run:
    """Apply metrics to the counterfactuals of run folders or submissions, write a new run folder
    and return it.

    With `suite`, all its published rows are scored too. `metrics` and `settings` are given as to
    `bench`.
    """
    settings, objects = _sorted_out(settings | {"metrics": metrics})
    scored = run_score(list(map(user_path, sources)), settings, quiet=quiet, **objects)
    return Run(scored.report, scored.path)


def load_explainer(
    explainer: Any, *, config: File | None = None, quiet: bool = False, **settings: Any
) -> "LoadedExplainer":
    """Train one explainer, or take it from the cache, and return it as a function of an image and a
    target.

    `settings` are those of `bench`. With a `classifier` and a `size`, a method that does not train
    needs no `data`.
    """
    # Imported here, since they need torch, and a cached `bench` does not.
    from cfreg.commands.explain import EXPLAIN_SETTINGS, LoadedExplainer
    from cfreg.commands.task import find_single_task

    settings |= EXPLAIN_SETTINGS | {"explainers": explainer}
    return LoadedExplainer(_request(config, quiet, settings, find_task=find_single_task))


def load_task(*, config: File | None = None, quiet: bool = False, **settings: Any) -> "LoadedTask":
    """Test a classifier, and return it with its images.

    `settings` are those of `bench`; no plugin is trained.
    """
    from cfreg.commands.explain import EXPLAIN_SETTINGS
    from cfreg.commands.task import LoadedTask, find_single_task

    settings = {"explainers": "none"} | settings | EXPLAIN_SETTINGS
    return LoadedTask(_request(config, quiet, settings, find_task=find_single_task))


def explain(
    images: Any, explainer: Any, *, config: File | None = None, quiet: bool = False, **settings: Any
) -> list["Explanation"]:
    """Load an explainer and call it once. Even one image gives a list."""
    from cfreg.commands.explanation import checked_files

    given = list(images) if isinstance(images, list | tuple | Iterator) else [images]
    if not given:
        raise UsageError("name at least one image")
    checked_files([user_path(image) for image in given if isinstance(image, str | PathLike)])
    explanations: list[Explanation] = load_explainer(
        explainer, config=config, quiet=quiet, **settings
    )(given)
    return explanations


def export(out: File, *, config: File | None = None, quiet: bool = False, **settings: Any) -> None:
    """Write a task's inputs and classifier into a new or empty folder, for a method that runs
    elsewhere.
    """
    own = {name: value for name, value in settings.items() if name not in EXPORT_SETTINGS}
    run_export(_request(config, quiet, own, EXPORT_SETTINGS), user_path(out))


def verify(
    run: File, *, classifier: Any = None, workers: int | None = None, data: File | None = None
) -> list[str]:
    """Recompute a run from its evidence, or a submission on its suite, and return what disagrees,
    if anything.
    """
    if is_submission(user_path(run)):
        return verify_submissions(
            [user_path(run)], {"workers": workers, "data": data and str(data)}
        ).problems
    classifier = str(user_path(classifier)) if str(classifier).startswith("~") else classifier
    return verify_run(user_path(run), classifier, workers, str(data) if data else None).problems
