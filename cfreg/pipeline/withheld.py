"""Gets back what a run folder leaves out or seals because it holds private training images."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from cfreg.data import open_data
from cfreg.data.dataset import DataSettings
from cfreg.engine.engine import Engine
from cfreg.engine.job import Step
from cfreg.engine.store import Entry, Store
from cfreg.errors import UsageError
from cfreg.hashing import cache_folder, digest
from cfreg.pipeline.stored_data import store_data
from cfreg.plugin.settings import validate
from cfreg.runfolder.evidence import EvidenceIndex, evidence_file, from_cache, read_index
from cfreg.runlog import RunLog, read_log
from cfreg.sealing import apply_key, key_of_copies
from cfreg.steps.actions import OnData
from cfreg.steps.ids import DATA


def _stored_data(log: RunLog, data: str, classes: Sequence[str], store: Store) -> Entry:
    """Read the user's copy of the data with the run's settings."""
    reading = {name: value for name, value in log.settings.items() if name in DataSettings.model_fields}
    reading["data"] = data
    if not reading.get("label"):  # the run may have had its classes from a file, or from a model
        reading["classes"] = classes
    return store_data(open_data(validate(DataSettings, reading)), store, lambda: digest("given"))


def unseal(folder: Path, data: str) -> None:
    """Put the content of a run's sealed files into the cache, from which every command reads it."""
    log = read_log(folder)
    files = read_index(folder, log.format).files if log.sealed_rows else {}
    sealed = {name: known for name, known in files.items() if known.nonce and not from_cache(known)}
    if not sealed:
        return
    with Store(cache_folder()) as store:
        key = key_of_copies(_stored_data(log, data, (), store).path)
        for name, known in sealed.items():
            file = evidence_file(folder, name, known.nonce)
            content = apply_key(file.read_bytes(), key, known.nonce) if file.is_file() else b""
            if hashlib.sha256(content).hexdigest() != known.checksum:
                raise UsageError(f"--data {data} does not give the training images that open {file}, or it was altered")
            store.put("explain", known.checksum, partial(Path.write_bytes, data=content), None)


def _remake(index: EvidenceIndex, steps: Sequence[Step], log: RunLog, data: str, engine: Engine) -> None:
    action = steps[0].action
    assert isinstance(action, OnData)
    engine.history.give(str(DATA), _stored_data(log, data, action.data.all_classes, engine.resources.store))
    engine.run(steps)
    for name, known in index.withheld.items():
        made = engine.history.output(name)
        if made is None or made.checksum != known.checksum:
            raise UsageError(f"--data {data} does not give the training images that this run had for {name}")


def restore_withheld(
    index: EvidenceIndex, steps: Sequence[Step], log: RunLog, data: str | None, engine: Engine, problems: list[str]
) -> set[str]:
    """Returns the steps that cannot run for want of the data, and adds a problem that names them."""
    if data and index.withheld:
        _remake(index, [step for step in steps if step.id in index.withheld], log, data, engine)
    else:
        for name, known in index.withheld.items():
            if path := from_cache(known):
                engine.history.give(name, Entry(path, known.checksum, known.meta))
    private = [*index.withheld, *(name for name, known in index.files.items() if known.nonce)]
    lacking = {name for name in private if engine.history.output(name) is None}
    left_out = {
        name: step.metric or ""
        for name, step in index.steps.items()
        if name not in index.withheld and lacking.intersection(step.inputs.values())
    }
    if scores := list(filter(None, left_out.values())):
        metrics = ", ".join(sorted(set(scores)))
        problems.append(
            f"Not recomputed: the {len(scores)} series of {metrics}, and any score or rank that rests on them. "
            "They need training images, which a run holds only if they are public; "
            "give your copy with --data PATH"
        )
    return set(left_out)
