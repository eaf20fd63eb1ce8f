"""A submission: one row's counterfactuals on a suite and their scores, as one JSON file."""

import base64
import json
import lzma
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    FailFast,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    ValidationError,
)

from cfreg.data.images import as_bytes
from cfreg.errors import UsageError, first_problem
from cfreg.files import digest
from cfreg.log import PluginLog, RunLog, Series, trial_name, weight_id
from cfreg.plugin.specs import SCORE_ROLES, check_name
from cfreg.privacy import apply_key, key_of_copies, nonce_for
from cfreg.results.leaderboard import Results
from cfreg.suites.suite import Suite

MOST_VALUES = 2**25
MOST_BYTES = 2 * MOST_VALUES
"""Room for images that do not compress, in base64, and for their scores."""
MOST_ENTRIES, MOST_KEYS = 4_000_000, 20_000
"""Of all lists, and of all objects. Parsed, each takes many times the room that it has in the
file.
"""
MOST_PLUGIN_LETTERS = 100_000


class _Model(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Answers(_Model):
    """A task's counterfactuals, in the order of its inputs."""

    missing: Annotated[list[NonNegativeInt], FailFast()]
    relative: bool
    """Whether the inputs were subtracted, which packs smaller for a method that keeps most
    pixels.
    """
    packed: str
    """Bytes, compressed with xz, in base64."""
    nonce: str = ""
    """Set if the compressed bytes are sealed, because they hold private training images."""

    @classmethod
    def pack(cls, images: NDArray[Any], inputs: NDArray[Any], key: str = "") -> Self:
        pixels = as_bytes(images)
        plain, relative = (
            lzma.compress(array.tobytes()) for array in (pixels, pixels - as_bytes(inputs))
        )
        content = min(plain, relative, key=len)
        nonce = key and nonce_for(content, key)
        packed = base64.b64encode(apply_key(content, key, nonce) if key else content).decode()
        missing = np.flatnonzero(np.isnan(images).any((1, 2, 3))).tolist()
        return cls(missing=missing, relative=len(relative) < len(plain), packed=packed, nonce=nonce)

    def same_as(self, other: Self) -> bool:
        """Versions of xz pack alike bytes differently.

        Most answers differ early, so their starts are tried first.
        """
        if (self.missing, self.relative, self.nonce) != (
            other.missing,
            other.relative,
            other.nonce,
        ):
            return False
        return all(self._bytes(most) == other._bytes(most) for most in (2**12, MOST_VALUES))

    def _bytes(self, most: int, key: str = "") -> bytes:
        """No more than `most`, and none if they are damaged."""
        try:
            content = base64.b64decode(self.packed[: 4 * most + 1024])
            return lzma.LZMADecompressor().decompress(
                apply_key(content, key, self.nonce) if key else content, most
            )
        except (lzma.LZMAError, ValueError):
            return b""

    def unpack(self, inputs: NDArray[Any], file: Path, data: Path) -> NDArray[Any]:
        """`data` is the file of the suite's data in the cache."""
        key = self.nonce and key_of_copies(data)
        try:
            pixels = np.frombuffer(self._bytes(inputs.size + 1, key), np.uint8).reshape(
                inputs.shape
            )
            images = (pixels + as_bytes(inputs) if self.relative else pixels).astype(
                np.float32
            ) / 255
            images[self.missing] = np.nan
        except (ValueError, IndexError):
            raise UsageError(
                f"{file} is damaged: its images do not answer the {len(inputs)} inputs of a task"
            ) from None
        return images


def _a_name(name: str) -> str:
    check_name(name)
    return name


def _short(plugin: object) -> object:
    if len(str(plugin)) > MOST_PLUGIN_LETTERS:
        raise ValueError(f"it is longer than {MOST_PLUGIN_LETTERS:,} characters")
    return plugin


_OfFactual = Annotated[list[float | None], FailFast()]
_OfLevel = Annotated[list[_OfFactual], FailFast()]
Scores = Annotated[list[_OfLevel], FailFast()]
"""`[levels, factuals, models]`, with None where a factual does not count."""


def score_name(task: str, series: Series) -> str:
    """The key of a series in a submission's `scores`."""
    return f"{task}/{series.perturbation}/{series.metric}"


def weight_keys(log: RunLog, row: str) -> dict[str, str]:
    """With cues, how much of each unused one a row takes away: its key in a submission's `scores`,
    and in a run's.
    """
    is_weighed = any(plugin.role == "false-alarm" for plugin in log.plugins.values())
    cues = log.cues if is_weighed else ()
    return {
        f"{task.name}/{cue}": str(weight_id(trial_name(task.name, 0), row, number))
        for task in log.tasks
        for number, cue in enumerate(cues)
        if cue != task.name
    }


def listed_scores(scores: NDArray[Any]) -> Scores:
    return [
        [[None if math.isnan(v) else float(f"{v:.6g}") for v in row] for row in level]
        for level in scores.tolist()
    ]


class Submission(_Model):
    format: Literal[1]
    suite: str
    checksum: str
    """The suite's."""
    tier: Literal["full", "small"]
    row: Annotated[str, AfterValidator(_a_name)]
    score: dict[str, float | None]
    """For each task, to two decimals."""
    disputed: dict[str, Annotated[float, Field(ge=0, le=1)] | None] = {}
    """For each task, `ExplainerLog.disputed`. Empty if it was not screened."""
    seconds_per_image: dict[str, NonNegativeFloat | None]
    plugin: Annotated[PluginLog, BeforeValidator(_short)]
    scores: dict[str, Scores]
    """For each `task/perturbation/metric`, and with cues for each `task/cue` of `weight_keys`."""
    answers: dict[str, Answers]
    """For each task."""

    def to_json(self) -> str:
        """A line for each field, so that a reviewer sees the short ones at a glance."""
        fields = self.model_dump(mode="json", exclude_defaults=True)
        lines = [
            f' "{name}": {json.dumps(value, separators=(",", ":"))}'
            for name, value in fields.items()
        ]
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @property
    def images_digest(self) -> str:
        answers = {
            task: own.model_dump(exclude_defaults=True) for task, own in self.answers.items()
        }
        return digest(self.checksum, answers)[:16]

    def has_images_of(self, other: Self) -> bool:
        """Both must be of one suite."""
        return self.tier == other.tier and all(
            own.same_as(other.answers[task]) for task, own in self.answers.items()
        )

    def require_suite(self, suite: Suite, file: Path) -> None:
        if (self.suite, self.checksum) != (suite.name, suite.checksum):
            raise UsageError(
                f"{file} was not made on the suite {suite.name} as it is installed here"
            )
        tasks = {task.name for task in suite.manifest.log.tasks}
        parts = (self.score, self.disputed or self.score, self.seconds_per_image, self.answers)
        if any(part.keys() != tasks for part in parts):
            raise UsageError(
                f"{file} is damaged: it must cover the tasks {', '.join(sorted(tasks))}"
            )


def is_submission(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def read_submission(file: Path) -> Submission:
    try:
        if file.stat().st_size > MOST_BYTES:
            raise UsageError(
                f"{file} is no submission: it is larger than {MOST_BYTES // 2**20} MiB"
            )
        content = file.read_bytes()
        if sum(map(content.count, b",[{")) > MOST_ENTRIES or content.count(b":") > MOST_KEYS:
            raise UsageError(
                f"{file} is no submission: it has over {MOST_ENTRIES:,} entries or {MOST_KEYS:,} "
                "keys"
            )
        submission = Submission.model_validate(json.loads(content))
    except OSError as error:
        raise UsageError(f"cannot read {file}: {error.strerror}") from None
    except ValidationError as error:
        raise UsageError(
            f"{file} is no submission that this cfreg can read: {first_problem(error)}"
        ) from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{file} is not JSON: {error}") from None
    if submission.plugin.kind != "explainer":
        raise UsageError(f"{file} is damaged: its plugin must be an explainer")
    return submission


SCORE_ROUNDING = 0.0101
"""A score has two decimals, and processors may round the last one differently."""
FIGURE_ROUNDING = 1e-4


def headline_scores(row: str, standings: Results) -> dict[str, float | None]:
    cards = {board.task.name: board.cards.get(row) for board in standings.boards}
    return {task: round(card.score.mean, 2) if card else None for task, card in cards.items()}


def wrong_scores(
    submission: Submission, row: str, standings: Results
) -> Iterator[tuple[str, float | None]]:
    """Each task in which it claims another score than `row` has, and that score."""
    for task, found in headline_scores(row, standings).items():
        said = submission.score[task]
        if (said is None) != (found is None) or abs((said or 0) - (found or 0)) > SCORE_ROUNDING:
            yield task, found


def impossible_figure(scores: NDArray[Any], metric: PluginLog, perturbed: bool) -> float | None:
    """The first that lies outside the metric's bounds."""
    figures = scores[~np.isnan(scores)]
    # A metric of the whole set spreads its one figure over the factuals, and then only their mean
    # is bounded.
    may_be_spread = not perturbed and metric.role not in (*SCORE_ROLES, "validity", "proximity")
    if may_be_spread and len(figures):
        figures = figures.mean(keepdims=True)
    largest = float(np.finfo(np.float32).max)
    low, high = metric.bounds
    outside = figures < (-largest if low is None else low - FIGURE_ROUNDING)
    outside |= figures > (largest if high is None else high + FIGURE_ROUNDING)
    return float(figures[outside][0]) if outside.any() else None
