"""A tested classifier and its images, for code that asks the classifier itself."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import torch

from cfreg.classifier.classifier import Classifier
from cfreg.classifier.images import Images
from cfreg.data.copies import TrainingImages
from cfreg.errors import UsageError
from cfreg.pipeline.prepared_task import PreparedTask, apart_from_caller
from cfreg.pipeline.request import Request
from cfreg.pipeline.single_task import names_a_target, takes_default_data
from cfreg.runfolder.redaction import redacted


@dataclass(frozen=True)
class LoadedTask:
    classifier: Classifier
    train: Images
    test: Images
    """Both splits stay in the cache's file, and only the images that are indexed are read."""
    classes: tuple[str, ...]
    """The names of the classifier's outputs, in order."""
    sources: tuple[int, ...]
    """Empty unless the settings name a source or a target."""
    target: int | None
    """None unless the settings name one."""
    seed: int
    device: torch.device
    notes: tuple[str, ...]
    """What the terminal said of the data and the classifier, without private names. Show it with your results."""
    _private_data: Path | None
    """The cache's file of the data, unless its training images may be shown."""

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
        if self._private_data is None:
            return torch.zeros(len(inputs), dtype=torch.bool)
        pixels = (images.numpy(force=True) for images in (counterfactuals, inputs))
        return torch.tensor(TrainingImages(self._private_data).are_copied_in(*pixels))


def loaded_task(request: Request) -> LoadedTask:
    """`request` is checked with `find_single_task`."""
    settings = request.config.run
    if request.suite:
        raise UsageError("a suite keeps its test images to itself; name the images with --data")
    if takes_default_data(settings):
        raise UsageError("name the classifier's images with --data, or data= in Python")
    with apart_from_caller(settings.threads):
        task = PreparedTask(request)
        context, goal = task.classifier_context(), task.trial.goal
        return LoadedTask(
            context.classifier(),
            context.split("train"),
            context.split("test"),
            task.classes,
            sources=goal.sources if settings.source or names_a_target(settings) else (),
            target=goal.target if names_a_target(settings) else None,
            seed=settings.seed,
            device=task.device,
            notes=tuple(redacted(note.removeprefix("note:").strip()) for note in task.notes),
            _private_data=None if request.data.public or settings.include_private else task.data_file,
        )
