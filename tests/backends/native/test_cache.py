import contextlib
import ctypes
import errno
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import tapec
from tapec.artifacts import disk
from tapec.backends.native.loading import cache
from tapec.system import versions

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")

OTHER_CPU = "cortex-a53" if cache.jit.host().cpu == "generic" else "generic"


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TAPEC_CACHE_DIR", str(tmp_path))
    return tmp_path


def compiles(number):
    """Fetch a function that returns the number, check it, and tell whether it was a miss."""
    calls = []

    def make():
        calls.append(number)
        return f"define i32 @f() {{ ret i32 {number} }}", {"number": (number,)}

    code, metadata = cache.cached_code(f"constant {number}", make)
    assert ctypes.CFUNCTYPE(ctypes.c_int32)(code.address("f"))() == number
    assert metadata == {"number": (number,)}
    return bool(calls)


@contextlib.contextmanager
def says_once(why):
    with pytest.warns(tapec.PerformanceWarning, match=why) as heard:
        yield
    assert [each.filename for each in heard] == [__file__]


def test_text_is_made_only_on_a_miss():
    assert [compiles(n) for n in (1, 2, 1, 2)] == [True, True, False, False]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:10],
        lambda data: data[:-1],
        lambda data: data + b"\0",
        lambda data: data[:200] + bytes([data[200] ^ 1]) + data[201:],
    ],
)
def test_a_damaged_entry_is_replaced(damage):
    compiles(1)
    [entry] = disk.entries()
    entry.path.write_bytes(damage(entry.path.read_bytes()))
    assert [compiles(1), compiles(1)] == [True, False]


def test_an_entry_under_another_name_is_refused():
    compiles(1), compiles(2)
    two, one = disk.entries()
    os.replace(two.path, one.path)
    assert compiles(1)


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (np, "__version__", "0.0"),
        (versions.tapec_runtime, "__version__", "0.0"),
        (sys, "version", "0.0"),
        (cache.jit, "versions", lambda: "0.0"),
        (cache.jit, "host", lambda host=cache.jit.host: host()._replace(cpu=OTHER_CPU)),
        (cache.jit, "host", lambda host=cache.jit.host: host()._replace(features="")),
        (versions, "_files_under", lambda folder: []),
    ],
)
def test_another_environment_misses(monkeypatch, owner, name, value):
    compiles(1)
    for cached in "fingerprint", "stamp_of":
        monkeypatch.setattr(versions, cached, getattr(versions, cached).__wrapped__)
    assert not compiles(1)
    monkeypatch.setattr(owner, name, value)
    assert compiles(1)


def test_a_folder_that_cannot_be_made_costs_a_recompile(root, monkeypatch):
    (root / "file").touch()
    monkeypatch.setenv("TAPEC_CACHE_DIR", str(root / "file"))
    with says_once("file.* cannot be made"):
        assert [compiles(1), compiles(1)] == [True, True]
    assert (disk.entries(), disk.clear()) == ([], 0)


@pytest.mark.filterwarnings("error")
def test_the_null_device_turns_it_off_without_a_word(monkeypatch):
    monkeypatch.setenv("TAPEC_CACHE_DIR", os.devnull)
    assert [compiles(1), compiles(1)] == [True, True]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_full_or_read_only_disk_still_serves_what_it_has(monkeypatch, number):
    def fail(*args, **kwargs):
        raise OSError(number, os.strerror(number))

    compiles(1)
    monkeypatch.setattr(os, "utime", fail)
    monkeypatch.setattr(os, "replace", fail)
    with says_once(re.escape(f"cannot be written ({os.strerror(number)})")):
        assert [compiles(n) for n in (1, 2, 2)] == [False, True, True]
    assert len(os.listdir(disk.directory())) == 1


@posix
def test_entries_are_private():
    compiles(1)
    assert disk.directory().stat().st_mode & 0o777 == 0o700
    assert disk.entries()[0].path.stat().st_mode & 0o777 == 0o600


@posix
def test_what_others_could_have_written_is_not_run():
    compiles(1)
    disk.entries()[0].path.chmod(0o666)
    assert [compiles(1), compiles(1)] == [True, False]
    disk.directory().chmod(0o770)
    with says_once("can be written by other users.*chmod go-w"):
        assert [compiles(1), compiles(1)] == [True, True]


@posix
def test_another_user_s_folder_is_not_used(monkeypatch):
    compiles(1)
    monkeypatch.setattr(disk, "directory", disk.directory().resolve)
    monkeypatch.setattr(disk, "_USER", os.geteuid() + 1)
    with says_once("belongs to another user"):
        assert compiles(1)


@pytest.mark.parametrize("bound", ["MAX_ENTRIES", "MAX_BYTES"])
def test_the_least_recently_used_entry_goes_first(monkeypatch, bound):
    compiles(1), compiles(2), compiles(1)
    room = {"MAX_ENTRIES": 2, "MAX_BYTES": 2.5 * disk.entries()[0].size}
    monkeypatch.setattr(disk, bound, room[bound])
    assert [compiles(n) for n in (3, 1, 3, 2)] == [True, False, False, True]


def test_a_full_cache_makes_room_for_several_entries(monkeypatch):
    monkeypatch.setattr(disk, "MAX_ENTRIES", 8)
    counts = [compiles(n) and len(disk.entries()) for n in range(11)]
    assert counts == [1, 2, 3, 4, 5, 6, 7, 8, 7, 8, 7]


def test_clear_deletes_entries_alone():
    compiles(1), compiles(2)
    (disk.directory() / "notes.txt").touch()
    assert disk.clear() == 2
    assert os.listdir(disk.directory()) == ["notes.txt"]


def test_racing_processes_share_entries():
    script = """
import ctypes
from tapec.backends.native.loading import cache
for n in range(10):
    make = lambda: (f"define i32 @f() {{ ret i32 {n} }}", {"number": (n,)})
    code, _ = cache.cached_code(f"constant {n}", make)
    assert ctypes.CFUNCTYPE(ctypes.c_int32)(code.address("f"))() == n
"""
    racers = [subprocess.Popen([sys.executable, "-c", script]) for _ in range(3)]
    assert [racer.wait() for racer in racers] == [0, 0, 0]
    assert not any(compiles(n) for n in range(10))
    assert len(disk.entries()) == 10
