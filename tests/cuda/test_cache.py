import hashlib
import os
import tempfile

import pytest

from opwire_kernels.backends.cuda.cache import DiskCache, cache_directory


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("OPWIRE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "cache"


def test_the_stored_format(folder):
    sample = b"opwire-kernel-1\n" + hashlib.sha256(b"binary").digest() + b"binary"
    DiskCache().put("key", b"binary")
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"key.kernel": sample}
    assert DiskCache().get("key") == b"binary"
    for damaged in (b"", sample[:20], sample + b"!", sample.replace(b"-1\n", b"-2\n")):
        (folder / "key.kernel").write_bytes(damaged)
        assert DiskCache().get("key") is None


def test_it_stays_within_its_limit_and_keeps_what_is_used(folder):
    cache = DiskCache(limit=200_000)
    (folder / "not ours").write_bytes(b"kept")
    for number in range(60):
        cache.put(str(number), bytes(10_000))
        os.utime(folder / f"{number}.kernel", (number, number))
        assert cache.get("0") is not None
        assert sum(path.stat().st_size for path in folder.iterdir()) <= 200_000
    assert cache.get("1") is None
    assert cache.get("59") is not None
    assert (folder / "not ours").exists()


def test_an_unusable_home_falls_back_to_a_private_folder(folder, monkeypatch):
    monkeypatch.delenv("OPWIRE_CACHE_DIR")
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    folder.write_text("a file, so nothing can be made below it")
    monkeypatch.setenv("HOME", str(folder))
    spare = cache_directory()
    assert spare.parent == folder.parent
    DiskCache().put("key", b"binary")
    assert DiskCache().get("key") == b"binary"

    spare.chmod(0o777)
    cache = DiskCache()
    cache.put("key", b"binary")
    assert cache.get("key") is None


def test_a_folder_that_vanishes_is_only_a_miss(folder):
    cache = DiskCache()
    folder.rmdir()
    cache.put("key", b"binary")
    assert cache.get("key") is None
