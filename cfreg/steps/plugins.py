"""What the planner must know and only a plugin's own code can tell.

It is a step so that its answer is cached, and so that an import which crashes takes down only a
worker.
"""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset

from cfreg.classifier.classifier import Classifier, agree
from cfreg.classifier.images import Images, batch_rows, on_cpu
from cfreg.classifier.probe import accuracies, predictions
from cfreg.classifier.torch_state import seed_everything
from cfreg.classifier.user_code import call_for_network, with_weights
from cfreg.classifier.weights import load_weights
from cfreg.engine.job import SHIPPED
from cfreg.errors import Skip
from cfreg.files import derive_seed, digest
from cfreg.plugin.building import (
    FunctionExplainer,
    checked_state,
    instantiate,
    plugin_class,
    resolve_settings,
    secrets_of,
    uses_of,
)
from cfreg.plugin.contracts import Explainer, Perturbation, Plugin
from cfreg.plugin.settings import masks, scrubbed
from cfreg.progress import report_progress
from cfreg.steps.actions import (
    Change,
    ChangeFacts,
    Describe,
    Explain,
    Fit,
    LeaveUnanswered,
    OnBlock,
    Perturb,
    PluginFacts,
    Pretrain,
    Use,
    admit,
)
from cfreg.steps.context import Context, Result, checked_images, plugin_of
from cfreg.steps.tasks import accuracy_images, examples, train_built_in


def describe(action: Describe, context: Context) -> Result:
    given = context.live.given
    assert given is not None
    found, settings, secrets = plugin_class(given.spec), resolve_settings(given), secrets_of(given)
    plugin = instantiate(found, **settings)
    values = [value for model in settings.values() for _, value in model]
    flat = [
        item for value in values for item in (value if isinstance(value, tuple | list) else [value])
    ]
    facts = PluginFacts(
        settings={
            stage: model.model_dump(mode="json") | masks(dict(model), secrets)
            for stage, model in settings.items()
        },
        files=[str(item) for item in flat if isinstance(item, Path)],
        pretrains=found.pretrain is not Plugin.pretrain,
        fits=found.fit is not Plugin.fit,
        needs_gradients=bool(plugin.needs_gradients),
        needs_all_classes=plugin.needs_all_classes,
        explains_with_data=isinstance(plugin, FunctionExplainer),
        uses={
            role: Use(name=name, settings=its | masks(its, secrets))
            for role, (name, its) in uses_of(plugin).items()
        },
    )
    if isinstance(plugin, Perturbation):
        facts.levels, facts.needs_recipe = list(plugin.settings.levels), plugin.needs_recipe
        try:
            facts.draws = int(plugin.draws)
        except Skip as skip:
            facts.skip = scrubbed(str(skip), secrets)
    return Result(facts=facts)


def _learnt(context: Context, method: str) -> Mapping[str, Tensor]:
    if context.has(SHIPPED):
        return context.load(SHIPPED)
    return checked_state(getattr(plugin_of(context), method)(), method)


def pretrain(action: Pretrain, context: Context) -> Result:
    return Result(_learnt(context, "pretrain"))


def fit(action: Fit, context: Context) -> Result:
    return Result(_learnt(context, "fit"))


def _given(action: OnBlock, context: Context) -> tuple[Tensor, list[int]]:
    """The images to work on, and each factual's seed."""
    factuals = context.factuals(*action.block)
    images = (
        context.load("images")["images"]
        if context.has("images")
        else factuals.images[:, None, None]
    )
    return images, factuals.seeds


class _UnderTest:
    """What an adaptive perturbation queries.

    It answers a draw's seed as the explainer will answer its factual's.
    """

    def __init__(self, explainer: Explainer, clip: bool) -> None:
        self._explainer, self._clip = explainer, clip
        self.factual_seeds: dict[int, int] = {}

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        answers = self._explainer.explain(
            images.detach().clone(), [self.factual_seeds.get(s, s) for s in seeds]
        )
        answers = checked_images(answers, images, "explain").to(images.device)
        return answers.clamp(0, 1) if self._clip else answers


def perturb(action: Perturb, context: Context) -> Result:
    plugin = plugin_of(context)
    given, seeds = _given(action, context)
    images = given[:, 0, 0]
    if action.adaptive:
        plugin.used["explainer"] = _UnderTest(plugin.used["explainer"], action.clip)
    answered = images.isfinite().flatten(1).all(1).cpu()
    results = torch.empty(len(images), len(action.levels), action.draws, *action.data.shape)
    for place, level in enumerate(action.levels):
        for draw in range(action.draws):
            draw_seeds = [derive_seed(seed, action.name, level, draw) for seed in seeds]
            if action.adaptive:
                plugin.used["explainer"].factual_seeds = dict(zip(draw_seeds, seeds, strict=True))
            perturbed = plugin.perturb(images.nan_to_num(), level, draw_seeds)
            results[:, place, draw] = checked_images(perturbed, images, "perturb")
    if not results.isfinite().all():
        raise ValueError("perturb() returned values that are not finite")
    results[~answered] = torch.nan
    return Result({"images": results.clamp(0, 1) if action.clip else results})


def explain(action: Explain, context: Context) -> Result:
    plugin = plugin_of(context)
    given, factual_seeds = _given(action, context)
    images = given.flatten(0, 2)
    seeds = [seed for seed in factual_seeds for _ in range(len(images) // len(given))]
    results, size, seconds = torch.empty(images.shape), batch_rows(images), 0.0
    for start in range(0, len(images), size):
        report_progress(start / len(images))
        rows, began = slice(start, start + size), time.perf_counter()
        results[rows] = checked_images(
            plugin.explain(images[rows].clone(), seeds[rows]), images[rows], "explain"
        )
        seconds += time.perf_counter() - began
    counts = admit(results.numpy(), action.clip, action.eight_bit)
    return Result({"images": results.view(given.shape)}, counts, seconds)


def leave_unanswered(action: LeaveUnanswered, context: Context) -> Result:
    """Stands in for an explain step that failed: its rows are invalid, not dropped."""
    results = torch.full(_given(action, context)[0].shape, torch.nan)
    return Result({"images": results}, admit(results.numpy(), clip=False))


_REGISTER = (
    "weights in a plain list or attribute are not reached, so use nn.ModuleList and nn.Parameter"
)


class _AsTheNetworkSeesThem(Dataset[tuple[Tensor, int]]):
    """It never touches a GPU, which the forked workers of a `DataLoader` could not."""

    def __init__(self, data: Images, wrapping: dict[str, Any]) -> None:
        self._data, self._labels = on_cpu(data), data.labels.tolist()
        self._bgr, normalize = wrapping.get("bgr"), wrapping["normalize"]
        self._mean, self._std = (
            torch.tensor(values).view(-1, 1, 1) for values in normalize or ([0.0], [1.0])
        )

    def __len__(self) -> int:
        return len(self._data)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        image = self._data[index]
        return ((image.flip(0) if self._bgr else image) - self._mean) / self._std, self._labels[
            index
        ]


def _load(action: Change, context: Context, path: Path) -> Classifier:
    network = context.new_network()
    load_weights(network, Path(path), action.weights_key)
    return context.wrap(network)


def _train(action: Change, context: Context, data: Images, seed: int) -> Classifier:
    if context.classifier_facts.built_in:
        seed_everything(seed)
        return context.wrap(train_built_in(data, len(action.data.keep), action.recipe or {}))
    dataset = _AsTheNetworkSeesThem(data, context.classifier_facts.wrapping)
    # The seed is set after the import, since many training files set one of their own at the top.
    network = call_for_network(
        context.live.user_code["train"], dataset, seed, after_import=partial(seed_everything, seed)
    )
    return context.wrap(network)


@torch.no_grad()
def _checked_behaviour(
    action: Change, context: Context, changed: Classifier, rebuilt: Classifier, images: Tensor
) -> str:
    """`rebuilt` is what later steps will make of the weights of `changed`."""
    scores = rebuilt(images)
    if not agree(changed(images), scores):
        raise Skip(
            "a changed model gives other scores once it is rebuilt from its state_dict; "
            f"{_REGISTER}"
        )
    if action.level == 0 and not action.recipe:  # no change was asked for
        return ""
    if torch.equal(scores, context.classifier()(images)):
        raise Skip(
            f"its model {action.draw + 1} answers exactly as the original, so it would test "
            "nothing. Either it has the original's weights, or the network hides some: "
            f"{_REGISTER}"
        )
    return digest(scores.tolist())


def change(action: Change, context: Context) -> Result:
    parts: dict[str, Callable[..., Any]] = {"load_classifier": partial(_load, action, context)}
    if action.recipe:
        parts["train_classifier"] = partial(_train, action, context)
    if context.has(SHIPPED):
        changed = context.classifier(SHIPPED)
    else:
        changed = plugin_of(context, **parts).change(
            action.level, action.draw, context.job.step.seed
        )
    if not isinstance(changed, Classifier):
        raise TypeError(f"change() returned a {type(changed).__name__}, not a cfreg.Classifier")
    weights = checked_state(changed.network.state_dict(), "change")
    # If the architecture differs, that fails here and not in every row.
    rebuilt = context.wrap(with_weights(context.new_network(), weights))
    test = accuracy_images(context, context.classifier_facts.built_in)
    behaviour = _checked_behaviour(action, context, changed, rebuilt, examples(test))
    accuracy, _ = accuracies(predictions(rebuilt, test), test)
    return Result(weights, ChangeFacts(accuracy=accuracy, behaviour=behaviour))
