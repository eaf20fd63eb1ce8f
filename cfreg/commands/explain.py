"""Explains image files, and writes a counterfactual and a picture for each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from cfreg.data.dataset import DataSettings, Pixels
from cfreg.data.image_files import read_header, read_image
from cfreg.files import OutputFolder
from cfreg.pipeline.explainer import LoadedExplainer
from cfreg.pipeline.explanation import Explanation, as_png, picture_of
from cfreg.pipeline.given_images import checked_files
from cfreg.pipeline.request import Request
from cfreg.report.comparison import as_image

MOST_PIXELS = 1024
"""The longest side at which an input is shown."""
ENDINGS = (".png", "-comparison.png")


@dataclass(frozen=True)
class Explained:
    explanation: Explanation
    written: Path | None
    """The picture that compares the counterfactual with its input."""
    moved: Path | None
    """Where an earlier picture of this name now lies."""


def _stems(files: Sequence[Path]) -> Iterator[str]:
    """The files' own, with a number where two are alike."""
    uses = Counter(file.stem.lower() for file in files)
    for place, file in enumerate(files, 1):
        stem = file.stem
        if uses[stem.lower()] > 1:
            stem = next(name for n in count(place) if (name := f"{stem}-{n}").lower() not in uses)
            uses[stem.lower()] = 1
        yield stem


def _original(file: Path, shape: Sequence[int], settings: DataSettings) -> Pixels:
    """The input as cfreg framed it, at about its file's resolution."""
    channels, *size = shape
    zooms = [whole / side for whole, side in zip(read_header(file).size, size, strict=True)]
    zoom = max(1, min(*zooms, MOST_PIXELS / max(size)))
    return read_image(file, channels, [round(side * zoom) for side in size], settings)


def explain_files(request: Request, paths: Sequence[Path], folder: Path, ask_judges: bool) -> Iterator[Explained]:
    files, out = checked_files(paths), OutputFolder(folder)
    explanations: list[Explanation] = LoadedExplainer(request)(files)
    (method,) = request.plugins
    for file, stem, explanation in zip(files, _stems(files), explanations, strict=True):
        name, pictures = f"{stem}-{method}", []
        if explanation.counterfactual is not None:
            if ask_judges:
                _ = explanation.confirmed
            original = _original(file, explanation.image.shape, request.config.run)
            pictures = [as_image(explanation.counterfactual), picture_of(explanation, original)]
        names = [f"{name}{ending}" for ending in ENDINGS]
        aside = out.write(dict.fromkeys(names) | dict(zip(names, map(as_png, pictures), strict=False)))
        moved = aside and next(aside / name for name in names if (aside / name).exists())
        yield Explained(explanation, folder / f"{name}{ENDINGS[1]}" if pictures else None, moved)
