"""Explains single images, for `cfreg.load_explainer` and `cfreg explain`.

A `LoadedExplainer` is trained once, through the cache, and then answers in the caller's process.
Its `Judges` are trained only when their verdict is asked for. `explain_files` calls it on image
files, and writes a counterfactual and a picture for each.
"""

import hashlib
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch

from cfreg.classifier.torch_state import known_state
from cfreg.commands.explanation import (
    DeferredJudgement,
    Explanation,
    GivenImage,
    as_png,
    checked_files,
    given_images,
    is_one_image,
    likeliest,
    picture_of,
)
from cfreg.commands.task import (
    PreparedTask,
    apart_from_caller,
    default_goal,
    names_a_target,
    without_input,
)
from cfreg.data.dataset import Arrays, DataSettings, Pixels, listed
from cfreg.data.images import as_bytes, as_image, read_header, read_image
from cfreg.engine.engine import Engine
from cfreg.engine.job import Outcome, Step
from cfreg.errors import RunError, Skip, UsageError, one_line
from cfreg.files import OutputFolder, derive_seed, digest
from cfreg.log import StepId
from cfreg.results.score import WEAK_JUDGES
from cfreg.run.plan import Plan, plan_judge_test, plan_judging
from cfreg.run.plugins import installed
from cfreg.run.request import Request
from cfreg.run.trials import class_index
from cfreg.sources.recording import recorder
from cfreg.steps.actions import FactualFacts, Pretrain
from cfreg.steps.context import checked_images, plugin_of

COUNTERFACTUAL = StepId("counterfactual")
"""The id under which the engine is handed a counterfactual for the judges."""

EXPLAIN_SETTINGS: dict[str, Any] = {
    "perturbations": "none",
    "metrics": "none",
    "imports": {},
    "sweep": {},
    "repeats": 1,
}
"""The settings that explaining single images fixes, whatever a config file says."""
TARGETS_KEPT = 4
"""The number of targets whose trained plugins stay in memory.

Each holds a copy of the classifier. One that is dropped comes back from the cache.
"""

MOST_PIXELS = 1024
"""The longest side at which an input is shown."""
ENDINGS = (".png", "-comparison.png")
"""The ends of the names of an image's two files: its counterfactual, and its picture."""


class Judges:
    """The judges of one target, who say whether a single counterfactual shows that target."""

    def __init__(self, task: PreparedTask, plan: Plan) -> None:
        self._task = task
        self._plan = plan
        self._metric = next(iter(plan.of_kind("metric")), None) if task.has_data else None
        self._outcomes: dict[StepId, Outcome] = {}
        self._are_sound: bool | None = None  # None until they are tested

    @cached_property
    def _are_cached(self) -> bool:
        """Whether the cache holds their weights."""
        if self._metric is None or self._plan.problem(self._metric):
            return False
        training = self._plan.trained(self._metric).values()
        with self._task.engine() as engine:
            engine.run(self._plan.needed_for(training), cached_only=True)
        return all(engine.history.output(id) for id in training)

    def are_trained(self) -> bool:
        """Return whether they can give a verdict without being trained first."""
        return self._are_sound is not None or self._are_cached

    def _doubt(self, engine: Engine) -> str:
        """Train and test the judges, and return why they cannot be trusted, or "" if they can."""
        if self._metric is None:
            if self._task.has_data:
                return "none are installed"
            return "they learn from data, and none was given"
        if problem := self._plan.problem(self._metric):
            return problem.message

        test = plan_judge_test(self._plan, self._metric)
        engine.run(self._task.steps(self._plan, [test]))
        self._outcomes = {
            id: engine.history.outcomes[id] for id in self._plan.trained(self._metric).values()
        }

        real = engine.history.output(test)
        if real is None:
            return engine.history.outcomes[test].message
        is_sound = real.arrays()["scores"].mean() >= WEAK_JUDGES
        return "" if is_sound else "they doubt even real images of the target"

    def verdict(self, counterfactual: Pixels) -> float | None:
        """Return the share of the judges that see the target, or None if they are not sound."""
        if self._are_sound is None:
            with self._task.engine(workers=not self._are_cached) as engine:
                if doubt := self._doubt(engine):
                    engine.say(f"note: there is no verdict of the judges: {doubt}")
            self._are_sound = not doubt
        if not self._are_sound or self._metric is None:
            return None

        zero = np.zeros(1, np.int64)
        arrays: Arrays = {"images": counterfactual[None], "labels": zero, "ids": zero}
        facts = FactualFacts(ids=[0], seed=self._plan.trial.seed_for("rows"))
        step = plan_judging(self._plan, self._metric, COUNTERFACTUAL)

        # The caller's images stay out of the cache, unless a cluster's workers must read them
        # there.
        with self._task.engine(read_only=not self._task.request.scheduler) as engine:
            engine.history.outcomes.update(self._outcomes.items())
            stored = engine.resources.store.put_arrays(
                "factuals", digest(COUNTERFACTUAL.kind), arrays, facts
            )
            engine.history.give(COUNTERFACTUAL, stored)
            engine.run([self._plan.steps[step]])
            return float(engine.history.required(step).arrays()["scores"].item())


class LoadedExplainer:
    """A trained explainer that is called with images. `cfreg.load_explainer` returns one.

    It explains a copy of the network as that was at loading. A method that trains for its target
    does so at the first call that names it.

    Attributes:
        classes: The names of the classifier's outputs, in order.

    Example:
        >>> explainer = cfreg.load_explainer("retouch", data="leaves/", size=64)
        >>> explainer("leaf.jpg", target="healthy").is_valid
    """

    def __init__(self, request: Request) -> None:
        """Train the explainer of a request that was checked with `find_single_task`."""
        if request.frozen:
            raise UsageError("a suite has its own images, so it does not go with cfreg explain")
        if len(request.plugins) != 1:
            raise UsageError("name one explainer")

        (self._name,) = request.plugins
        self._settings = request.config.run
        self._trained_for = lru_cache(TARGETS_KEPT)(self._train_for)
        with apart_from_caller(self._settings.threads):
            self._task = PreparedTask(_with_judges(request))
            self._explainer = self._task.plugins[self._name]
            self.classes = self._task.classes
            self._default_target = self._find_default_target()

            plan = self._task.plan(self._task.trial.goal.target)
            if problem := plan.problem(self._explainer):
                raise _error_of(problem)

            # The plugin gets a copy of its own, so nothing that it does can sway what is called
            # valid.
            self._classifier = self._task.classifier_context().classifier()

            if self._default_target is not None:
                self._trained_for(self._default_target)
            elif self._task.has_data:
                self._pretrain(plan)
            else:  # any target shows whether the method can do without data
                self._trained_for(plan.trial.goal.target)

    def __repr__(self) -> str:
        shape = "×".join(map(str, self._task.trial.data.shape))
        return f"<{self._name} for images of {shape}; classes: {listed(self.classes)}>"

    def _find_default_target(self) -> int | None:
        """Return the target that the settings name, or else the data set's own, or else None."""
        task = self._task
        is_named = names_a_target(self._settings)
        if not task.has_data:
            return self._index(self._settings.target) if is_named else None
        has_its_own = len(self.classes) > 2 and default_goal(self._settings, task.request.data)
        if is_named or (has_its_own and self._settings.target is None):
            return task.trial.goal.target
        return None

    def _index(self, target: object) -> int:
        """Return the index of the class that a caller gives as the target."""
        if isinstance(target, torch.Tensor | np.ndarray) and math.prod(target.shape) == 1:
            target = target.item()
        if isinstance(target, bool) or not isinstance(target, str | int | np.integer):
            raise UsageError(
                f"the target is the name or the index of one class, and not {type(target).__name__}"
            )
        try:
            return class_index(str(target), self.classes, "the target")
        except UsageError:
            raise UsageError(
                f"the target {str(target)!r} is none of the classes: {listed(self.classes)}"
            ) from None

    def _refuse_without_data(self) -> NoReturn:
        raise UsageError(
            f"{self._name} learns from data, and none was given; name it with --data, or data= in "
            "Python"
        )

    def _train(self, steps: Sequence[Step], engine: Engine) -> None:
        """Run steps that train, and raise the error of the first that does not succeed."""
        engine.run(steps)
        for step in steps:
            outcome = engine.history.outcomes[step.id]
            # Only running tells whether a plugin reads the data: one that loads a pretrained model
            # does not.
            if not self._task.has_data and "task.train is not available" in outcome.reason:
                self._refuse_without_data()
            if outcome.status != "ok":
                raise _error_of(outcome)

    def _pretrain(self, plan: Plan) -> None:
        """Train what is the same for all targets."""
        ids = [
            id
            for id in plan.trained(self._explainer).values()
            if isinstance(plan.steps[id].action, Pretrain)
        ]
        with self._task.engine(workers=True) as engine:
            self._train(self._task.steps(plan, ids), engine)

    def _train_for(self, target: int) -> tuple[Any, Judges]:
        """Train the plugin for a target, and return it with that target's judges.

        The plugin is built in this process, as a worker would build it.
        """
        task = self._task
        plan = task.plan(target)
        *training, explaining = task.steps(plan, plan.explained(self._explainer))
        with task.engine(workers=True, quiet=not task.has_data) as engine:
            self._train(training, engine)
            context = task.context(without_input(explaining, "factuals"), engine)

        with self._blaming_the_plugin(), recorder.watching():
            # An edit to a plugin's module since this process imported it must count.
            for one in self._explainer.with_all_used():
                if one.offer.distribution:
                    recorder.runs_module(one.offer.module, is_plugin=True)
            if task.has_data:
                plugin = plugin_of(context)
            else:
                plugin = plugin_of(context, train=self._refuse_without_data)
        _ = plugin.task.classifier  # built now, while the user's files are where they were
        return plugin, Judges(task, plan)

    @contextmanager
    def _blaming_the_plugin(self) -> Iterator[None]:
        """Turn what the plugin raises into an error of cfreg that names it."""
        try:
            yield
        except UsageError:
            raise
        except Skip as skip:
            raise UsageError(f"{self._name}: {skip}") from skip
        except (Exception, SystemExit) as error:
            raise RunError(f"{self._name} failed: {one_line(error)}") from error

    def _batch_of(self, pixels: Pixels) -> torch.Tensor:
        return (torch.tensor(pixels[None]).contiguous() / 255).to(self._task.device)

    def _probabilities(self, pixels: Pixels) -> dict[str, float]:
        (row,) = self._classifier.probabilities(self._batch_of(pixels)).tolist()
        return dict(zip(self.classes, row, strict=True))

    def _counterfactual(self, plugin: Any, pixels: Pixels) -> Pixels | None:
        """Return the plugin's answer to one image, or None if it has none.

        The image is alone in its batch, and its seed comes from its pixels, so it has one answer
        whatever came with it.
        """
        identity = int(hashlib.sha256(pixels.tobytes()).hexdigest()[:15], 16)
        seed = derive_seed(self._task.trial.seed_for("rows"), identity)
        batch = self._batch_of(pixels)
        with known_state(seed, self._settings.threads), self._blaming_the_plugin():
            answer = plugin.explain(batch.clone(), [seed])
            (made,) = checked_images(answer, batch, "explain").numpy()
        return as_bytes(made) if np.isfinite(made).all() else None

    def _verdict(self, judges: Judges, counterfactual: Pixels) -> float | None:
        with apart_from_caller(self._settings.threads):
            return judges.verdict(counterfactual)

    def _explain(self, image: GivenImage, target: int | None) -> Explanation:
        before = self._probabilities(image.pixels)
        own = self.classes.index(likeliest(before))
        if target is None:  # there are two classes
            target = 1 - own
        name = self.classes[target]
        unanswered = Explanation(
            image.pixels, None, before, dict.fromkeys(before, math.nan), name, image.file
        )

        if own == target:
            runner_up = likeliest(
                {other: chance for other, chance in before.items() if other != name}
            )
            reason = (
                f"The classifier assigns it to {name} already; name another target, such as "
                f"{runner_up}."
            )
            return replace(unanswered, reason=reason)

        plugin, judges = self._trained_for(target)
        made = self._counterfactual(plugin, image.pixels)
        if made is None:
            reason = f"{self._name} found no counterfactual for the target {name}."
            return replace(unanswered, reason=reason)

        verdict = DeferredJudgement(partial(self._verdict, judges, made), judges.are_trained)
        # The probabilities are those of the bytes that are handed back, after rounding.
        return replace(
            unanswered, counterfactual=made, after=self._probabilities(made), _verdict=verdict
        )

    def __call__(self, images: Any, target: str | int | None = None) -> Any:
        """Explain one image or several, each by itself.

        Args:
            images: A tensor, an array, a PIL image or a file; or a batch, a list or a folder of
                those. Pixels are `uint8` or floats from 0 to 1, and are not normalised.
            target: A class's name or index. By default it is the one given at loading, or, of
                two classes, the one to which the image is not assigned.

        Returns:
            An `Explanation` for one image, and a list of them for a batch, a list or a folder.

        Example:
            >>> results = explainer("photos/", target="healthy")
            >>> sum(result.is_valid for result in results)
        """
        index = self._default_target if target is None else self._index(target)
        if index is None and len(self.classes) > 2:
            raise UsageError(
                "name one target, the class that the counterfactual should reach: "
                f"{listed(self.classes)}"
            )

        with apart_from_caller(self._settings.threads):
            given = list(given_images(images, self._task.trial.data.shape, self._settings))
            explanations = [self._explain(image, index) for image in given]
        return explanations[0] if is_one_image(images) else explanations


def _with_judges(request: Request) -> Request:
    """Add the first installed metric that has judges to a request's plugins."""
    offers = [
        offer
        for offer in request.registry.of_kind("metric")
        if getattr(offer.spec, "role", "") == "confirmed"
    ]
    judges = {offer.name: installed(offer) for offer in offers[:1]}
    return replace(request, plugins={**judges, **request.plugins})


def _error_of(outcome: Outcome) -> Exception:
    """Return the exception for a step that was skipped or has failed."""
    return (UsageError if outcome.status == "skipped" else RunError)(outcome.message)


@dataclass(frozen=True)
class Explained:
    """The explanation of one file, and where its picture went."""

    explanation: Explanation
    written: Path | None
    """The picture that compares the counterfactual with its input."""
    moved: Path | None
    """Where an earlier picture of this name was moved to."""


def explain_files(
    request: Request, paths: Sequence[Path], folder: Path, ask_judges: bool
) -> Iterator[Explained]:
    """Explain image files, and write a counterfactual and a picture for each into `folder`."""
    files = checked_files(paths)
    out = OutputFolder(folder)
    explanations: list[Explanation] = LoadedExplainer(request)(files)
    (method,) = request.plugins

    for file, stem, explanation in zip(files, _stems(files), explanations, strict=True):
        pictures = []
        if explanation.counterfactual is not None:
            if ask_judges:
                _ = explanation.confirmed  # reading it asks them, and the picture then tells it
            original = _original(file, explanation.image.shape, request.config.run)
            pictures = [as_image(explanation.counterfactual), picture_of(explanation, original)]

        names = [f"{stem}-{method}{ending}" for ending in ENDINGS]
        contents = dict(zip(names, map(as_png, pictures), strict=False))
        # A name without content is cleared, so that no earlier answer passes for this one.
        aside = out.write(dict.fromkeys(names) | contents)
        moved = aside and next(aside / name for name in names if (aside / name).exists())
        yield Explained(explanation, folder / names[1] if pictures else None, moved)


def _stems(files: Sequence[Path]) -> Iterator[str]:
    """Yield the stem of each file's name, with a number where two are alike."""
    uses = Counter(file.stem.lower() for file in files)
    for place, file in enumerate(files, 1):
        stem = file.stem
        if uses[stem.lower()] > 1:
            stem = next(name for n in count(place) if (name := f"{stem}-{n}").lower() not in uses)
            uses[stem.lower()] = 1
        yield stem


def _original(file: Path, shape: Sequence[int], settings: DataSettings) -> Pixels:
    """Read an input with the crop that cfreg gave it, but at about its file's resolution."""
    channels, *size = shape
    zooms = [whole / side for whole, side in zip(read_header(file).size, size, strict=True)]
    zoom = max(1, min(*zooms, MOST_PIXELS / max(size)))
    return read_image(file, channels, [round(side * zoom) for side in size], settings)
