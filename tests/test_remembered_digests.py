"""A file that has not changed is hashed once."""

import hashlib
import os
import time
from pathlib import Path

import pytest

from cfreg.engine.display import Display
from cfreg.files import _remembered, cache_folder, file_digest, known_file_digest


@pytest.fixture
def hashed(monkeypatch):
    """The files that were read."""
    (cache_folder() / "digests").mkdir(parents=True)
    files, original = [], file_digest
    monkeypatch.setattr(
        "cfreg.files.file_digest", lambda path: files.append(path) or original(path)
    )
    return files


def test_a_later_command_reads_only_a_file_that_changed_even_with_its_size_and_time_kept(
    hashed, monkeypatch
):
    monkeypatch.setattr("cfreg.files.SETTLED_SECONDS", 0)
    file = Path("image")
    file.write_bytes(b"one")
    for _ in range(2):
        _remembered.cache_clear()
        assert known_file_digest(file) == hashlib.sha256(b"one").hexdigest()
    assert hashed == [file]
    before = file.stat()
    time.sleep(0.02)  # a tick of the kernel's clock
    file.write_bytes(b"two")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert known_file_digest(file) == hashlib.sha256(b"two").hexdigest()


def test_a_file_that_has_just_changed_is_read_each_time(hashed, monkeypatch):
    monkeypatch.setattr("cfreg.files.SETTLED_SECONDS", 3600)
    Path("image").write_bytes(b"one")
    assert known_file_digest(Path("image")) == known_file_digest(Path("image"))
    assert len(hashed) == 2


def test_a_quiet_display_keeps_its_notes():
    display = Display(quiet=True)
    for message in ("note: one", "data: two", "note: one"):
        display.say(message)
    assert display.notes == ["note: one"]
