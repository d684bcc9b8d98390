"""The cache's folder, under pressure."""

import os
import subprocess
import sys

import numpy as np
import pytest

from tflower_runtime.cache import Cache, _package_digest, key_of, source_digest
from tflower_runtime.errors import InputError

WRITER = """
import itertools, pathlib, sys
import numpy as np
from tflower_runtime.cache import Cache, key_of
cache = Cache(pathlib.Path(sys.argv[1]), 5 << 20)
for number in itertools.count():
    cache.put(key_of(number % 3), np.full(2 << 20, number % 3, np.uint8))
    print(flush=True)
"""


def test_the_environment_sets_it_up(monkeypatch, tmp_path):
    monkeypatch.setenv("TFLOWER_CACHE", "off")
    assert Cache.configured() is None
    monkeypatch.delenv("TFLOWER_CACHE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Cache.configured().folder == tmp_path / "tflower" / "compiled"
    monkeypatch.setenv("TFLOWER_CACHE", str(tmp_path))
    monkeypatch.setenv("TFLOWER_CACHE_MEGABYTES", "3")
    assert Cache.configured() == Cache(tmp_path, 3 << 20)
    monkeypatch.setenv("TFLOWER_CACHE_MEGABYTES", "much")
    with pytest.raises(InputError, match="TFLOWER_CACHE_MEGABYTES must be a whole number"):
        Cache.configured()


def test_what_was_used_longest_ago_goes_and_other_files_stay(tmp_path):
    cache, block = Cache(tmp_path, 2500), np.zeros(900, np.uint8)
    (tmp_path / "notes.entry").write_bytes(bytes(9000))
    cache.put(key_of(0), block)
    cache.put(key_of(1), block)
    for age, pattern in enumerate([f"{key_of(0)}*", f"{key_of(1)}*"]):
        os.utime(next(tmp_path.glob(pattern)), (age, age))
    cache.get(key_of(0))
    cache.put(key_of(2), block)
    cache.put(key_of(3), np.zeros(3000, np.uint8))
    assert {path.stem for path in tmp_path.iterdir()} == {key_of(0), key_of(2), "notes"}


def test_a_damaged_entry_or_a_useless_folder_is_a_miss(tmp_path):
    cache = Cache(tmp_path, 1 << 20)
    cache.put(key_of(), "value")
    assert cache.get(key_of()) == "value"
    [entry] = tmp_path.iterdir()
    assert entry.stat().st_mode & 0o777 == 0o600
    entry.write_bytes(entry.read_bytes().replace(b"value", b"other"))
    assert cache.get(key_of()) is None
    blocked = Cache(entry / "folder", 1 << 20)
    blocked.put(key_of(), "value")
    assert blocked.get(key_of()) is None


def test_an_entry_that_is_still_being_written_is_waited_for(tmp_path):
    cache, key = Cache(tmp_path, 1 << 30), key_of("large")
    cache.put_meanwhile(key, np.arange(1 << 22))
    assert cache.get(key)[-1] == (1 << 22) - 1


def test_a_hit_outlasts_an_entry_that_is_cut_short(tmp_path):
    cache, block = Cache(tmp_path, 5 << 20), np.arange(1 << 18)
    cache.put(key_of(), block)
    hit = cache.get(key_of())
    os.truncate(next(tmp_path.iterdir()), 100)
    np.testing.assert_array_equal(hit, block)
    assert cache.get(key_of()) is None


def test_writers_that_race_and_are_killed_leave_only_whole_entries(tmp_path):
    cache, hits = Cache(tmp_path, 5 << 20), 0
    command = [sys.executable, "-c", WRITER, tmp_path]
    writers = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(2)]
    try:
        for writer in writers * 10:
            assert writer.stdout.readline()
            for number in range(3):
                if (value := cache.get(key_of(number))) is not None:
                    np.testing.assert_array_equal(np.unique(value[::4096]), [number])
                    hits += 1
    finally:
        for writer in writers:
            writer.kill()
            writer.communicate()
    cache.put(key_of("last"), 1)
    assert hits > 0
    assert {path.suffix for path in tmp_path.iterdir()} == {".entry"}
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= cache.capacity


def test_the_digest_follows_the_sources(tmp_path, monkeypatch):
    (tmp_path / "digested" / "inner").mkdir(parents=True)
    (tmp_path / "digested" / "__init__.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for text in ("one", "two", "one"):
        (tmp_path / "digested" / "inner" / "pass.py").write_text(text)
        digests.append(source_digest("digested"))
        _package_digest.cache_clear()
    assert digests[0] == digests[2] != digests[1]
