"""A tested classifier and its images, for code that asks the classifier itself."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch

from cfreg.data.copies import TrainingImages
from cfreg.data.image_files import read_image
from cfreg.engine.store import Store
from cfreg.errors import RunError, Skip, UsageError
from cfreg.files import File, user_path
from cfreg.hashing import cache_folder
from cfreg.pipeline.describe import describe_plugins
from cfreg.pipeline.prepared_task import PreparedTask, apart_from_caller
from cfreg.pipeline.request import Request
from cfreg.pipeline.single_task import names_a_target, takes_default_data
from cfreg.pipeline.stored_data import test_files
from cfreg.planning.selection import installed
from cfreg.runfolder.redaction import redacted
from cfreg.steps.actions import Pretrain
from cfreg.steps.ids import StepId
from cfreg.steps.plugins import plugin_of


class LoadedTask:
    """What `cfreg.load_task` returns.

    Attributes:
        classifier: The tested classifier.
        train, test: The images. They stay in the cache's file, and only those that are indexed are read.
        classes: The names of the classifier's outputs, in order.
        sources, target: Empty and None, unless the settings name them.
        seed, device: Those of the settings.
        notes: What the terminal said of the data and the classifier, without private names.
    """

    def __init__(self, request: Request) -> None:
        settings = self._settings = request.config.run
        if request.suite:
            raise UsageError("a suite keeps its test images to itself; name the images with --data")
        if takes_default_data(settings):
            raise UsageError("name the classifier's images with --data, or data= in Python")
        with apart_from_caller(settings.threads):
            task = self._task = PreparedTask(request)
            context, goal = task.classifier_context(), task.trial.goal
            self.classifier, self.train, self.test = context.classifier(), context.split("train"), context.split("test")
        self.classes, self.seed, self.device = task.classes, settings.seed, task.device
        self.sources = goal.sources if settings.source or names_a_target(settings) else ()
        self.target = goal.target if names_a_target(settings) else None
        self.notes = tuple(redacted(note.removeprefix("note:").strip()) for note in task.notes)

    def full_precision(self) -> AbstractContextManager[None]:
        """A `with` block in which torch computes as in cfreg's steps: in float32, without autocast or TF32.

        Example:
            >>> with task.full_precision():
            ...     probabilities = task.classifier.probabilities(task.test[:8])
        """
        return apart_from_caller(torch.get_num_threads())

    def shows_private_image(self, counterfactuals: torch.Tensor, inputs: torch.Tensor) -> torch.Tensor:
        """Which counterfactuals are copies of private training images, and so belong on no page.

        Args:
            counterfactuals: `[N, C, H, W]` pixels in [0, 1].
            inputs: The images from which they were made.

        Returns:
            `[N]` truth values. All are false for public data, and with the setting `include_private`.

        Example:
            >>> shown = counterfactuals[~task.shows_private_image(counterfactuals, inputs)]
        """
        if self._task.request.data.public or self._settings.include_private:
            return torch.zeros(len(inputs), dtype=torch.bool)
        pixels = (images.numpy(force=True) for images in (counterfactuals, inputs))
        return torch.tensor(TrainingImages(self._task.data_entry.path).are_copied_in(*pixels))

    def files(self, split: str) -> list[Path]:
        """The file of each image of `"train"` or `"test"`. Data that is not image files raises `UsageError`.

        Example:
            >>> task.files("test")[0].name
        """
        data, images = self._task.request.data, {"train": self.train, "test": self.test}[split]
        files = (
            test_files(data, self._task.data_entry, Store(cache_folder())) if split == "test" else data.files.get(split)
        )
        if not files:
            raise UsageError(f"{self._settings.data} holds no image files, so its images have no names")
        return [files[row] for row in images._rows.tolist()]

    def column(self, heading: str, split: str) -> list[str]:
        """For each image of `"train"` or `"test"`, its cell under a heading of the table of labels.

        Example:
            >>> hospitals = task.column("hospital", "test")
        """
        if (column := self._task.request.data.column) is None:
            raise UsageError(f"the column {heading!r} needs a table; give --data a CSV file of images and labels")
        cells = column(heading)
        return [cells[file] for file in self.files(split)]

    def read_image(self, file: File) -> torch.Tensor:
        """A further image file, such as a mask, resized and cropped as the data is: `[C, H, W]` in [0, 1].

        Example:
            >>> mask = task.read_image("masks/001.png")[0] > 0.5
        """
        channels, *size = self._task.trial.data.shape
        settings = self._settings.model_copy(update={"background": self._settings.background or "black"})
        return torch.tensor(read_image(user_path(file), channels, size, settings)) / 255

    def prior(self, name: str) -> Any:
        """An installed prior, trained on this data or taken from the cache. One that does not apply raises `Skip`.

        Example:
            >>> subjects, marks = task.prior("regions").find(task.test[:8])
        """
        task, request = self._task, self._task.request
        with apart_from_caller(self._settings.threads), task.engine() as engine:
            chosen = {name: installed(request.registry.find(name, "prior"))}
            prior = describe_plugins(chosen, request.config, request.registry, engine)[name]
            plan = task.plan(task.trial.goal.target)
            states = plan.trained(prior)
            engine.run(plan.needed_for(states.values()))
            for outcome in filter(None, [prior.problem, *(engine.history.outcomes[id] for id in states.values())]):
                if outcome.status != "ok":
                    raise (Skip if outcome.status == "skipped" else RunError)(outcome.reason)
            action = Pretrain(data=task.trial.data, **prior.configuration())
            return plugin_of(task.context(plan.steps[plan.add(StepId("use"), action, states, prior)], engine))
