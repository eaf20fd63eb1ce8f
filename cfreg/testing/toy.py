"""A task that trains in a moment: horizontal bars and vertical bars are to become discs."""

import copy
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from cfreg.classifier.built_in import Recipe, StudyCNN, train_cnn
from cfreg.classifier.classifier import Classifier
from cfreg.classifier.images import Images
from cfreg.classifier.torch_state import known_state
from cfreg.classifier.weights import load_weights
from cfreg.plugin.building import (
    STATES,
    PluginParts,
    build,
    checked_state,
    instantiate,
    plugin_class,
    resolve_settings,
    uses_of,
)
from cfreg.plugin.contracts import Explainer, Plugin, Record, Task
from cfreg.plugin.registry import Offer, Registry
from cfreg.plugin.settings import STAGES, GivenSettings
from cfreg.plugin.specs import ExplainerSpec, Spec
from cfreg.steps.scoring import select_rows

Shape = tuple[int, int, int]
GREY: Shape = (1, 28, 28)
COLOUR: Shape = (3, 18, 36)
CLASSES, SOURCES, TARGET = ("horizontal", "vertical", "disc"), (0, 1), 2
CPU = torch.device("cpu")


def toy_images(shape: Shape, count: int, seed: int) -> Images:
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(count) % 3
    down, across, size = torch.rand(3, count, 1, 1, generator=generator) - 0.5
    y, x = torch.linspace(-1, 1, shape[1])[:, None] - down, torch.linspace(-1, 1, shape[2]) - across
    distance = torch.stack([y.abs() + 0 * x, x.abs() + 0 * y, (x**2 + y**2).sqrt() / 2.5])[
        labels, torch.arange(count)
    ]
    tint = 0.6 + 0.4 * torch.rand(count, shape[0], 1, 1, generator=generator)
    pixels = tint * torch.sigmoid(30 * (0.2 + 0.1 * size - distance))[:, None]
    return Images((pixels * 255).round().byte(), labels, CPU)


def _train(data: Images, seed: int, steps: int) -> Classifier:
    with known_state(seed):
        return Classifier(
            train_cnn(data, 3, Recipe(1, steps, 1e-2, "one-cycle")),
            data[0].shape,
            channels_last=True,
        )


@cache
def toy_classifier(shape: Shape) -> Classifier:
    return _train(toy_images(shape, 192, 0), 0, 25)


def toy_task(shape: Shape, step: str) -> Task:
    """With just the parts that the core gives to `step`."""

    def load(path: Path) -> Classifier:
        network = StudyCNN(shape, 3)
        load_weights(network, Path(path))
        return Classifier(network, shape)

    parts: dict[str, Any] = {}
    if step in ("pretrain", "fit", "change"):
        parts["train"] = lambda: toy_images(shape, 192, 0)
    if step != "pretrain":
        parts |= {
            "classifier": lambda: copy.deepcopy(toy_classifier(shape)),
            "sources": lambda: SOURCES,
            "target": lambda: TARGET,
        }
    if step == "explain":
        parts["true_changes"] = lambda seeds: (torch.full((len(seeds), *shape), 0.1),) * 2
    if step == "change":
        parts |= {
            "train_classifier": lambda data, seed: _train(data, seed, 3),
            "load_classifier": load,
        }
    return Task(shape, CLASSES, CPU, parts)


ROWS = torch.arange(8)
States = dict[str, dict[str, Tensor]]
_SET_BY_THE_CORE = (*STAGES, *STATES, "task", "used")


def _weights(classifier: Classifier) -> Tensor:
    return torch.cat([tensor.flatten().float() for tensor in classifier.state_dict().values()])


class _Fade(Explainer):
    """Stands in for the explainer that an adaptive perturbation queries."""

    def explain(self, images: Tensor, seeds: Sequence[int]) -> Tensor:
        return (images.square() + images.flip(3)) / 2


class ToyRun:
    def __init__(self, spec: Spec, settings: Mapping[str, Any], shape: Shape = GREY) -> None:
        self.spec: Any = spec
        self.shape, self.given = shape, settings
        sites = getattr(spec, "sites", [getattr(spec, "site", "input")])
        self.site = next((site for site in sites if site != "none"), "none")
        self.changes_model = spec.kind == "perturbation" and self.site == "model"
        self.changed_inputs = self.changed_classifier = False
        self._kept: dict[str, Any] = {}
        self.factuals = toy_images(shape, 12, 1).of_class(*SOURCES)

    def again(self) -> "ToyRun":
        return ToyRun(self.spec, self.given, self.shape)

    @cached_property
    def settings(self) -> dict[str, Any]:
        return resolve_settings(
            GivenSettings(self.spec, self.spec.name, ("smoke", "check"), self.given)
        )

    @cached_property
    def used(self) -> dict[str, "ToyRun"]:
        uses = uses_of(instantiate(plugin_class(self.spec), **self.settings))
        if not uses:
            return {}
        registry = Registry()
        user = next(
            (offer for offer in registry.offers if offer.spec == self.spec), Offer(self.spec)
        )
        return {
            role: ToyRun(registry.find(registry.name_for(user, name)).spec, given, self.shape)
            for role, (name, given) in uses.items()
        }

    def _blueprint(self, last_stage: str, states: States) -> PluginParts:
        stages = STAGES[: STAGES.index(last_stage) + 1]
        used = {
            role: one._blueprint("settings", one.states)
            for role, one in self.used.items()
            if last_stage != "pretraining" or one.spec.kind == "prior"
        }
        if last_stage == "settings" and getattr(self.spec, "adaptive", False):
            used["explainer"] = PluginParts(ExplainerSpec("fade", _Fade))
        stored = {name: load(save(state)) for name, state in states.items()}
        return PluginParts(
            self.spec, {stage: self.settings[stage] for stage in stages}, stored, used
        )

    @cached_property
    def states(self) -> States:
        """What `pretrain` and `fit` returned, each in an object of its own."""
        states: States = {}
        for method, stage, name in zip(("pretrain", "fit"), STAGES, STATES, strict=False):
            if getattr(plugin_class(self.spec), method) is getattr(Plugin, method):
                continue
            plugin = build(self._blueprint(stage, states), toy_task(self.shape, method))
            with known_state(0):
                states[name] = checked_state(getattr(plugin, method)(), method)
            self._watch_classifier(plugin)
            self._kept |= {
                key: value for key, value in vars(plugin).items() if key not in _SET_BY_THE_CORE
            }
        return states

    def ready(self, reloaded: bool = False, with_train: bool = False) -> Any:
        """Unless `reloaded`, it has what training left on `self`, so that only one check fails for
        that slip.
        """
        task = toy_task(self.shape, "change" if self.changes_model or with_train else "explain")
        plugin = build(self._blueprint("settings", self.states), task)
        if not reloaded:
            vars(plugin).update(self._kept)
        return plugin

    def _watch_classifier(self, plugin: Any) -> None:
        if classifier := vars(plugin.task).get("classifier"):
            same = torch.equal(_weights(classifier), _weights(toy_classifier(self.shape)))
            self.changed_classifier |= not same or any(
                module.training for module in classifier.modules()
            )

    def _record(self) -> Record:
        factuals, counterfactuals = (
            self.factuals[:],
            toy_images(self.shape, 24, 2).of_class(TARGET)[:],
        )
        draws = 1 if self.site == "none" else 2
        noise = 0.05 * torch.randn(
            8, draws, *self.shape, generator=torch.Generator().manual_seed(0)
        )
        valid_after = (
            (ROWS[:, None] + torch.arange(draws)) % 4 != 3
            if draws > 1
            else torch.ones(8, 1, dtype=torch.bool)
        )
        return Record(
            site=self.site,  # type: ignore[arg-type]
            level=None if self.site == "none" else 0.05,
            seeds=(100 + ROWS).tolist(),
            labels=self.factuals.labels,
            factuals=factuals,
            counterfactuals=counterfactuals,
            valid=torch.ones(8, dtype=torch.bool),
            factuals_after=(factuals[:, None] + noise * (self.site == "input")).clamp(0, 1),
            counterfactuals_after=(
                counterfactuals[:, None] + noise * (self.site in ("input", "counterfactual"))
            ).clamp(0, 1),
            valid_after=valid_after,
            classifiers_after=[copy.deepcopy(toy_classifier(self.shape))] * draws,
            counted=valid_after | (self.spec.counts != "valid-pairs"),
            cue_changes=torch.stack([counterfactuals - factuals, factuals.flip(3) - factuals], 1),
            cue_used=torch.tensor([True, False]).expand(8, -1),
        )

    def allowed_shapes(self, rows: int) -> list[tuple[int, ...]]:
        if self.changes_model:
            return [tuple(_weights(toy_classifier(self.shape)).shape)]
        if self.spec.kind == "metric":
            return [(rows,), (rows, 1), ()] if self.site == "none" else [(rows,), (rows, 2)]
        return [(rows, *self.shape)]

    def call(self, rows: Tensor = ROWS, global_seed: int = 0, reloaded: bool = False) -> Any:
        """The plugin's answer for these rows; for a changed model, its weights."""
        plugin, images, seeds = self.ready(reloaded), self.factuals[rows], (100 + rows).tolist()
        record = select_rows(self._record(), rows) if self.spec.kind == "metric" else None
        given = (
            [value for value in vars(record).values() if isinstance(value, Tensor)]
            if record
            else [images]
        )
        originals = [tensor.clone() for tensor in given]
        with known_state(global_seed):
            if record:
                answer = plugin.score(record)
            elif self.spec.kind == "explainer":
                answer = plugin.explain(images, seeds)
            elif self.spec.kind == "cue":
                answer = plugin.plant(images, seeds)
            elif self.changes_model:
                answer = plugin.change(plugin.settings.levels[-1], plugin.draws - 1, 100)
                if not isinstance(answer, Classifier):
                    raise TypeError(
                        f"change() must return a cfreg.Classifier, not a {type(answer).__name__}"
                    )
                answer = _weights(answer)
            else:
                answer = plugin.perturb(images, plugin.settings.levels[-1], seeds)
        self.changed_inputs |= not all(map(torch.equal, given, originals))
        self._watch_classifier(plugin)
        return answer.detach() if isinstance(answer, Tensor) else answer

    @cached_property
    def answer(self) -> Any:
        return self.call()
