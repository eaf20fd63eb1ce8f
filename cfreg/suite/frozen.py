"""A suite's folder: `suite.json`, and the files of tensors that it lists."""

import json
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from cfreg.data.named import is_named
from cfreg.errors import UsageError, one_line
from cfreg.hashing import digest, file_digest
from cfreg.plugin.registry import Registry
from cfreg.plugin.specs import SuiteSpec
from cfreg.runlog import RunLog
from cfreg.sealing import apply_key
from cfreg.steps.facts import FactualFacts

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
    """For each `trial/perturbation`, the perturbed inputs less their factuals, as bytes that wrap around."""
    truths: FrozenFile | None = None
    """With cues, the factuals `without_each` cue and `without_any`, less the factuals, as bytes that wrap around."""
    remade: dict[str, str] = {}
    """The `content_digest` of what holds training images, and is therefore made again: states, and data with cues."""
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
            raise UsageError(f"{path} is not as the suite {self.name} was released; install its plugin again")
        return path

    def read(self, frozen: FrozenFile, key: str) -> bytes:
        """The content of a safetensors file. `key` is that of the suite's data."""
        content = self.file(frozen).read_bytes()
        return apply_key(content, key, frozen.nonce) if frozen.nonce else content

    @property
    def is_public(self) -> bool:
        """Whether anyone can get its data."""
        return self.has_named_data and not any(frozen.nonce for frozen in self.manifest.weights.values())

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


def open_suite(name: str, registry: Registry) -> Suite:
    offer = registry.find(name, "suite")
    spec = offer.spec
    assert isinstance(spec, SuiteSpec)
    folder = Path(str(resources.files(offer.module))) / str(spec.implementation).partition(":")[2]
    try:
        fields = json.loads((folder / MANIFEST).read_bytes())
        if digest(fields) != spec.checksum:
            raise UsageError(f"{folder / MANIFEST} is not as the suite {spec.name} was released: its checksum differs")
        return Suite(spec.name, spec.checksum, folder, SuiteManifest.model_validate(fields), spec.caveat)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot read the suite {spec.name}: {one_line(error)}") from None
