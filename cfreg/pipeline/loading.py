"""Reads the data set into the cache, from which steps take it."""

import math

from cfreg.data.dataset import DataSet, DataSettings
from cfreg.engine.engine import Engine
from cfreg.engine.store import Entry, Store
from cfreg.errors import UsageError
from cfreg.hashing import digest
from cfreg.pipeline.request import Request
from cfreg.pipeline.stored_data import ThinnedFacts, store_data
from cfreg.plugin.code import core_digest
from cfreg.settings.goals import mapping
from cfreg.steps.facts import DataFacts
from cfreg.steps.ids import DATA

MAX_FACTUAL_VALUES = 2**27


def _stored(data: DataSet, store: Store) -> Entry:
    # A public set stays as it was published, so that figures on it compare with everyone's.
    keep_repeats = data.public or data.settings.as_frozen
    reading = data.settings.model_dump(include=DataSettings.model_fields.keys() - {"data", "classes"})
    label, code = data.outputs and data.outputs.label, core_digest("data", "pipeline/stored_data.py")

    def key() -> str:
        return digest(data.fingerprint(), data.classes, label, reading, keep_repeats, code)

    return store.get(DATA.kind, key()) or store_data(data, store, key, keep_repeats)


def load_data(request: Request, engine: Engine) -> DataFacts:
    settings, display = request.config.run, engine.resources.display
    for note in () if request.suite else request.data.notes:  # a suite's publisher has settled its data
        public = note if settings.include_private else note.partition(": ")[0]
        display.say(f"note: {public}", private=note.removeprefix(public))
    entry = _stored(request.data, engine.resources.store)
    engine.history.give(DATA, entry)
    facts, repeats = entry.facts(DataFacts), entry.facts(ThinnedFacts).repeats
    if repeats and not any(facts.test):
        raise UsageError(
            f"all {repeats:,} test images of {settings.data} are also training images; "
            "give it test images that the classifier has not seen"
        )
    if repeats:
        total = repeats + sum(facts.test)
        display.say(f"note: left out {repeats:,} of {total:,} test images that are also training images")
    display.say(
        f"data: {sum(facts.train):,} training and {sum(facts.test):,} test images of "
        f"{'×'.join(map(str, facts.shape))}; classes: {mapping(request.data)}"
    )
    if settings.factuals > (most := MAX_FACTUAL_VALUES // math.prod(facts.shape)):
        raise UsageError(f"at this image size a run takes at most {most:,} factuals; lower --factuals or --size")
    channels = facts.shape[0]
    if any(len(part) not in (1, channels) for part in settings.normalize or ()):
        if channels == 1:
            raise UsageError(
                "--normalize is for colour images, and these are grey; add --channels 3 if the network wants that"
            )
        raise UsageError(f"--normalize must give one mean and deviation, or one for each of the {channels} channels")
    if not any(facts.test):
        raise UsageError(f"{settings.data} has too few images to hold any out for testing")
    return facts
