"""Explains image files, and writes a counterfactual and a picture for each."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from cfreg.data.dataset import DataSettings, Pixels
from cfreg.data.image_files import read_header, read_image
from cfreg.pipeline.explainer import LoadedExplainer
from cfreg.pipeline.explanation import Explanation, as_png, picture_of
from cfreg.pipeline.given_images import checked_files
from cfreg.pipeline.request import Request
from cfreg.report.comparison import as_image

MOST_PIXELS = 1024
"""The longest side at which an input is shown."""
ENDINGS = (".png", "-comparison.png")
EARLIER = "earlier"
"""The folder, beside the pictures, that takes those which a new answer displaces."""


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


def _put(folder: Path, name: str, contents: Sequence[bytes]) -> Path | None:
    """Leave under this name the new pictures alone, or none. Returns where the earlier ones went."""
    paths = [folder / f"{name}{ending}" for ending in ENDINGS]
    earlier = [path for path in paths if path.exists()]
    if [path.read_bytes() for path in earlier] == list(contents):
        return None
    moved = None
    if earlier:
        numbered = (folder / EARLIER / str(number) for number in count(1))
        free = next(place for place in numbered if not any((place / path.name).exists() for path in paths))
        free.mkdir(parents=True, exist_ok=True)
        for path in earlier:
            path.rename(free / path.name)
        moved = free / earlier[0].name
    for path, content in zip(paths, contents, strict=False):
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    return moved


def explain_files(request: Request, paths: Sequence[Path], folder: Path, ask_judges: bool) -> Iterator[Explained]:
    files = checked_files(paths)
    explanations: list[Explanation] = LoadedExplainer(request)(files)
    (method,) = request.plugins
    for file, stem, explanation in zip(files, _stems(files), explanations, strict=True):
        name, pictures = f"{stem}-{method}", []
        if explanation.counterfactual is not None:
            if ask_judges:
                _ = explanation.confirmed
            original = _original(file, explanation.image.shape, request.config.run)
            pictures = [as_image(explanation.counterfactual), picture_of(explanation, original)]
        moved = _put(folder, name, [as_png(picture) for picture in pictures])
        yield Explained(explanation, folder / f"{name}{ENDINGS[1]}" if pictures else None, moved)
