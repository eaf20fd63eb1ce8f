"""Who may read the cache, and what pruning keeps."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

from cfreg.engine.store import Store

VALUES = {"values": np.arange(3)}


def modes_after_a_run(root):
    with Store(root) as store:
        entry = store.put_arrays("data", "a" * 64, VALUES)
    paths = (root, entry.path.parent, entry.path, entry.path.with_name("a" * 64 + ".json"))
    return [stat.S_IMODE(path.stat().st_mode) for path in paths]


def test_a_new_cache_is_its_owners_alone():
    assert modes_after_a_run(Path("cache")) == [0o700, 0o700, 0o600, 0o600]


@pytest.mark.parametrize("mode", [0o755, 0o2775, 0o2770, 0o1777])
def test_a_folder_that_was_there_keeps_its_mode_and_the_entries_are_closed(mode):
    root = Path("cache")
    root.mkdir()
    root.chmod(mode)
    assert modes_after_a_run(root) == [mode, 0o700, 0o600, 0o600]


def test_entries_that_an_earlier_release_left_open_are_closed_and_other_files_are_not():
    files = [Path("cache/data", name) for name in ("b" * 64 + ".safetensors", "theirs.csv")]
    files[0].parent.mkdir(parents=True)
    files[0].parent.chmod(0o2775)
    for file in files:
        file.touch()
        file.chmod(0o664)
    assert modes_after_a_run(Path("cache"))[1:] == [0o2775, 0o600, 0o600]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [0o600, 0o664]


def test_a_marked_cache_is_open_to_its_group_and_to_nobody_else():
    root = Path("cache")
    root.mkdir()
    root.chmod(0o2775)
    (root / "shared-with-group").touch()
    assert modes_after_a_run(root) == [0o2775, 0o2770, 0o660, 0o660]


def test_pruning_keeps_an_old_entry_that_was_used_lately():
    with Store(Path("cache")) as store:
        used = store.put_arrays("data", "a" * 64, VALUES)
        store.put_arrays("data", "b" * 64, {"values": np.arange(4)})
        for file in store.files():
            os.utime(file, (0, 0))
        store.get("data", "a" * 64)
        store.prune(30)
        assert store.get("data", "a" * 64) == used and len(list(store.files())) == 2
