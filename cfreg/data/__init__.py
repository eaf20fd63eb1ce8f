"""Reads data sets into bytes. Nothing here imports torch, so a set past the limits is refused at once."""

from dataclasses import replace

from cfreg.data.arrays import open_npz
from cfreg.data.classes import with_outputs
from cfreg.data.dataset import DataSet, DataSettings
from cfreg.data.folder import open_folder
from cfreg.data.foreign import foreign_kind
from cfreg.data.labels_table import open_table
from cfreg.data.named import could_be_a_name, open_named
from cfreg.errors import UsageError, unknown
from cfreg.files import user_path
from cfreg.plugin.registry import HOW_TO_GET_PLUGINS, Registry


def _not_found(data: str, registry: Registry) -> UsageError:
    names = [offer.name for offer in registry.of_kind("dataset")]
    if broken := [entry for entry in registry.broken if entry.name.lower() == data.lower()]:
        as_a_name = f"the {broken[0]}"
    elif names:
        as_a_name = f"it is an {unknown('data set', data, names)}"
    else:
        as_a_name = f"no data set is installed; {HOW_TO_GET_PLUGINS}"
    return UsageError(f"there is no file or folder {data!r}, and {as_a_name}")


def _as_stored(settings: DataSettings, registry: Registry | None) -> DataSet:
    path = user_path(settings.data)
    if could_be_a_name(settings.data) or not path.exists():
        registry = registry or Registry()
        if registry.lookup(settings.data, "dataset"):
            return open_named(registry.find(settings.data, "dataset"), settings)
        if not path.exists():
            raise _not_found(settings.data, registry)
    if path.is_dir():
        return open_folder(path, settings)
    if kind := foreign_kind(path):
        raise UsageError(f"{path} is {kind}")
    return open_table(path, settings) if path.suffix.lower() in (".csv", ".tsv", ".txt") else open_npz(path, settings)


def open_data(settings: DataSettings, registry: Registry | None = None) -> DataSet:
    """Look at a data set, without decoding its images."""
    if settings.crop != "none" and not settings.size:
        raise UsageError("--crop needs the size to crop to, as in --size 224")
    data = with_outputs(_as_stored(settings, registry), settings)
    return replace(data, settings=settings)
