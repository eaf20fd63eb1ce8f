"""A suite's folder: `suite.json`, and the files of tensors that it lists."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import resources
from itertools import product
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, RootModel
from safetensors.numpy import load

from cfreg.data import is_named
from cfreg.engine.engine import Engine
from cfreg.engine.job import History
from cfreg.engine.store import Arrays, Entry, Store
from cfreg.errors import RunError, UsageError, one_line
from cfreg.files import digest, file_digest
from cfreg.log import DATA, PLANTED, RunLog, StepId
from cfreg.plugin.registry import Offer, Registry, installed_version
from cfreg.plugin.settings import MASK, Trait, validate, without_masks
from cfreg.plugin.specs import SuiteSpec
from cfreg.privacy import apply_key, content_digest, key_of
from cfreg.run.request import Request
from cfreg.run.trials import Trial
from cfreg.settings import CnnSettings, Config, RunSettings, settings_with
from cfreg.steps.actions import FactualFacts, TruthFacts

MANIFEST = "suite.json"
SMALL_TIER_DIVISOR = 5


class FrozenFile(BaseModel):
    name: str
    checksum: str
    meta: dict[str, Any] = {}
    nonce: str = ""
    """Set if the file is sealed; see `sealing.py`."""


class SuiteManifest(BaseModel):
    """The content of `suite.json`. Keys are the ids of steps."""

    format: Literal[1, 2]
    """Format 1 seals no file, and its test split may hold copies of training images."""
    log: RunLog
    """That of a run without explainers. It holds the whole protocol."""
    data: str
    """The `content_digest` of the data set."""
    weights: dict[str, FrozenFile] = {}
    """Classifiers, changed models and what metrics have learnt."""
    picks: dict[str, FactualFacts] = {}
    """The factuals, and the real images by which the judges are tested."""
    offsets: dict[str, FrozenFile] = {}
    """For each `trial/perturbation`, the perturbed inputs less their factuals, as bytes that wrap
    around.
    """
    truths: FrozenFile | None = None
    """With cues, the factuals `without_each` cue and `without_any`, less the factuals, as bytes
    that wrap around.
    """
    remade: dict[str, str] = {}
    """The `content_digest` of what holds training images, and is therefore made again: states, and
    data with cues.
    """
    real_scores: dict[str, list[float]]
    """What the judges say of the real images."""


@dataclass(frozen=True)
class Suite:
    name: str
    checksum: str
    folder: Path
    manifest: SuiteManifest
    caveat: str = ""

    def file(self, frozen: FrozenFile) -> Path:
        path = self.folder / frozen.name
        if not path.is_file() or file_digest(path) != frozen.checksum:
            raise UsageError(
                f"{path} is not as the suite {self.name} was released; install its plugin again"
            )
        return path

    def read(self, frozen: FrozenFile, key: str) -> bytes:
        """The content of a safetensors file. `key` is that of the suite's data."""
        content = self.file(frozen).read_bytes()
        return apply_key(content, key, frozen.nonce) if frozen.nonce else content

    @property
    def is_public(self) -> bool:
        """Whether anyone can get its data."""
        return self.has_named_data and not any(
            frozen.nonce for frozen in self.manifest.weights.values()
        )

    @property
    def has_named_data(self) -> bool:
        """Other data lies somewhere else on each machine."""
        return is_named(self.manifest.log.settings["data"])

    def factuals(self, tier: str) -> int:
        """How many a row of this tier answers in each task."""
        count: int = self.manifest.log.settings["factuals"]
        return count if tier == "full" else max(1, count // SMALL_TIER_DIVISOR)

    @property
    def published(self) -> list[Path]:
        """They lie beside the folder, for they grow while the suite stays as it is."""
        return sorted(self.folder.with_name(f"{self.folder.name}-submissions").glob("*.json"))

    def require_same_data(self, history: History) -> None:
        if content_digest(history.required(DATA).arrays()) == self.manifest.data:
            return
        then, now = self.manifest.log.versions["pillow"], installed_version("pillow")
        raise UsageError(
            f"these are not the images and labels from which the suite {self.name} was made. If "
            f"you have the right files, your Pillow {now} decodes or resizes them otherwise; the "
            f"suite was made with Pillow {then}"
        )

    def give_outputs(self, trials: Sequence[Trial], engine: Engine) -> None:
        require_remade_alike(self, engine.history)
        store, data = engine.resources.store, engine.history.required(trials[0].data_id).arrays()
        key = "" if self.is_public else key_of(engine.history.required(DATA).arrays())
        for trial in trials:
            frozen = replace(trial, repeat=0)  # all repeats share what the suite holds
            for id, entry in _frozen_weights(self, frozen, store, key):
                engine.history.give(replace(id, trial=trial.name), entry)
            for id, arrays, facts in _frozen_images(self, frozen, data, key):
                name = digest(self.checksum, str(id), trial.factuals)
                engine.history.give(
                    replace(id, trial=trial.name), store.put_arrays("suite", name, arrays, facts)
                )


def open_suite(name: str, registry: Registry) -> Suite:
    offer = registry.find(name, "suite")
    spec = offer.spec
    assert isinstance(spec, SuiteSpec)
    folder = Path(str(resources.files(offer.module))) / str(spec.implementation).partition(":")[2]
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if digest(fields) != spec.checksum:
            raise UsageError(
                f"{folder / MANIFEST} is not as the suite {spec.name} was released: its checksum "
                "differs"
            )
        return Suite(
            spec.name, spec.checksum, folder, SuiteManifest.model_validate(fields), spec.caveat
        )
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the suite {spec.name}: {one_line(error)}") from None


_ADDITIONS = ("metrics", "repeats")
"""Settings that add to what the suite measures, and take nothing away."""


class _FrozenSettings(RunSettings):
    as_frozen: ClassVar[bool] = True


def _free_settings(suite: Suite) -> set[str]:
    """Data that has no name lies somewhere else on each machine.

    Its content is checked when it is read.
    """
    free = set(settings_with(Trait.FREE))
    return free if suite.has_named_data else free | {"data"}


def _changes_protocol(
    key: str, config: Config, frozen: RunSettings, suite: Suite, registry: Registry
) -> bool:
    owner, _, setting = key.rpartition(".")
    if not owner:
        return key not in {*_free_settings(suite), *_ADDITIONS} and getattr(
            config.run, key
        ) != getattr(frozen, key)
    offer = registry.lookup(owner)
    if plugin := suite.manifest.log.plugins.get(offer.spec.name if offer else owner):
        # The suite holds no secret, so each user gives their own.
        return plugin.settings.get(setting) != MASK
    return owner == "cnn" or (owner in frozen.cues and not offer)


def config_on_suite(config: Config, suite: Suite, registry: Registry) -> Config:
    plugins = suite.manifest.log.plugins
    for name, plugin in plugins.items():
        registry.pin({plugin.plugin or name: plugin.distribution}, plugin.kind)
    settings = dict(suite.manifest.log.settings)
    cnn = validate(CnnSettings, settings.pop("cnn"), "cnn.")
    frozen = validate(_FrozenSettings if suite.manifest.format == 1 else RunSettings, settings)
    for key in config.asked:
        if _changes_protocol(key, config, frozen, suite, registry):
            advice = (
                "--tier small answers fewer factuals"
                if key == "factuals"
                else "leave it out, or run without --suite"
            )
            raise UsageError(
                f"the suite {suite.name} fixes {key}, so that all its rows are measured alike; "
                f"{advice}"
            )
    own = {name: getattr(config.run, name) for name in _free_settings(suite)}
    if "data" in own and "data" not in config.asked:
        raise UsageError(
            f"the suite {suite.name} does not bring its data; say with --data where your copy is"
        )
    if "explainers" not in config.asked:  # the others have run already
        own["explainers"] = ("none",)
    if "metrics" in config.asked:
        own["metrics"] = tuple(sorted({*frozen.metrics, *config.run.metrics} - {"none"}))
    if "repeats" in config.asked:
        own["repeats"] = config.run.repeats
    run = frozen.model_copy(
        update=own | {"suite": suite.name, "factuals": suite.factuals(config.run.tier)}
    )
    # Every setting is given, so that a later change of a default or a preset changes nothing.
    fixed = {
        name: {**config.plugins.get(name, {}), **without_masks(one.settings)}
        for name, one in plugins.items()
    }
    return replace(config, run=run, cnn=cnn, plugins={**config.plugins, **fixed})


def require_own_plugins(suite: Suite | None, unpackaged: Iterable[Offer]) -> None:
    """An object that is given in Python would else take the place of the suite's plugin of that
    name.
    """
    for offer in unpackaged:
        if suite and offer.name in suite.manifest.log.plugins:
            raise UsageError(
                f"the suite {suite.name} has a plugin {offer.name} of its own; give yours another "
                "name"
            )


def _picked(trial: Trial, data: Arrays, ids: list[int]) -> Arrays:
    """`ids` count within the test images of the task's classes."""
    rows = np.flatnonzero(np.isin(data["test_labels"], trial.goal.keep))[ids]
    labels = np.searchsorted(trial.goal.keep, data["test_labels"][rows])
    return {"images": data["test_images"][rows], "labels": labels, "ids": np.array(ids)}


def _truths(offsets: Arrays, factuals: NDArray[Any], cue: int) -> Arrays:
    without_each = factuals[:, None] + offsets["without_each"][: len(factuals)]
    without_any = factuals + offsets["without_any"][: len(factuals)]
    return {
        "images": without_each[:, cue],
        "without_each": without_each,
        "without_any": without_any,
    }


def _frozen_images(
    suite: Suite, trial: Trial, data: Arrays, key: str
) -> Iterator[tuple[StepId, Arrays, BaseModel | None]]:
    picks, real = suite.manifest.picks, StepId("real-targets", trial.name)
    if facts := picks.get(str(real)):
        yield real, _picked(trial, data, facts.ids), facts
    facts = picks[str(trial.factuals_id)]
    facts = facts.model_copy(update={"ids": facts.ids[: trial.factuals]})
    factuals = _picked(trial, data, facts.ids)
    yield trial.factuals_id, factuals, facts
    if suite.manifest.truths and trial.cue is not None:
        truths = _truths(
            load(suite.read(suite.manifest.truths, key)), factuals["images"], trial.cue
        )
        yield trial.truths_id, truths, TruthFacts(cue=trial.cue)
    for perturbation in suite.manifest.log.plugins:
        if frozen := suite.manifest.offsets.get(f"{trial.name}/{perturbation}"):
            offsets = load(suite.read(frozen, key))["offsets"][: len(facts.ids)]
            inputs = (factuals["images"][:, None, None] + offsets).astype(np.float32) / 255
            for number, block in enumerate(replace(trial, factuals=len(facts.ids)).blocks):
                id = StepId("perturb", trial.name, plugin=perturbation, numbers=(number,))
                yield id, {"images": inputs[slice(*block)]}, None


def _training_steps(suite: Suite, trial: Trial) -> Iterator[StepId]:
    """All of which the suite may hold the weights."""
    yield trial.classifier_id
    for name, plugin in suite.manifest.log.plugins.items():
        yield StepId("pretrain", trial.name, plugin=name)
        yield StepId("fit", trial.name, plugin=name)
        for level_and_draw in product(range(len(plugin.levels)), range(plugin.draws)):
            yield StepId("change", trial.name, plugin=name, numbers=level_and_draw)


def _frozen_weights(
    suite: Suite, trial: Trial, store: Store, key: str
) -> Iterator[tuple[StepId, Entry]]:
    """They go through the cache, which is all that a cluster's workers can see."""
    for id in _training_steps(suite, trial):
        if frozen := suite.manifest.weights.get(str(id)):
            write = partial(Path.write_bytes, data=suite.read(frozen, key))
            facts = RootModel[dict[str, Any]](frozen.meta)
            yield id, store.put("suite", digest(suite.checksum, str(id)), write, facts)


def require_remade_alike(suite: Suite, history: History) -> None:
    made = {str(id): outcome.entry for id, outcome in history.outcomes.items()}
    for step, wanted in suite.manifest.remade.items():
        if (entry := made.get(step)) and content_digest(entry.arrays()) != wanted:
            what = "planting the cues" if step == str(PLANTED) else step
            raise RunError(
                f"{what} no longer gives what it gave when the suite {suite.name} was made"
            )


def suite_of(request: Request) -> Suite | None:
    return request.frozen if isinstance(request.frozen, Suite) else None
