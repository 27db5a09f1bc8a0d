"""The cache on disk: bytes under a key, for a later process to load.

An entry is one file, named for a digest of its key and of the software in use, and written whole by
a rename. Its checksum covers that name too. Whatever is wrong with an entry or with the folder, the
cost is a recompile, and a folder that cannot be used is worth one warning. Since entries are
executed, none is read that another user could have written.
"""

from __future__ import annotations

import functools
import hashlib
import os
import re
import stat
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tapec.system import notices, versions
from tapec_runtime.errors import PerformanceWarning

MAX_BYTES = 256 * 2**20
MAX_ENTRIES = 4096

_CHECKSUM_BYTES = hashlib.sha256().digest_size
# Nothing else in the folder is ever deleted. A killed writer may leave a partial file behind.
_FILE_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]+\.partial)?")
_USER = os.geteuid() if hasattr(os, "geteuid") else None
_SHARED = "can be written by other users, whose code would then be run (`chmod go-w` mends that)"
# By name, which fixes the contents. Asking for thousands of sizes takes as long as a small compile.
_sizes: dict[str, int] = {}


class Entry(NamedTuple):
    """A file in the cache, with its size in bytes and the time of its last use."""

    path: Path
    size: int
    used: float


def read(key: object) -> bytes | None:
    """Return what was last written under a key, whose `repr` is what counts, if it is intact."""
    if (path := _path_for(key)) is None:
        return None
    try:
        with open(path, "rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, payload = file.read(_CHECKSUM_BYTES), file.read()
    except OSError:
        return None
    if checksum != _checksum(path, payload):
        return None
    with suppress(OSError):
        _mark_used(path)
    return payload


def write(key: object, payload: bytes) -> None:
    if (path := _path_for(key)) is None:
        return
    partial = path.with_name(f"{path.name}.{os.urandom(8).hex()}.partial")
    try:
        with open(partial, "xb", opener=functools.partial(os.open, mode=0o600)) as file:
            file.write(_checksum(path, payload) + payload)
        _mark_used(partial)
        os.replace(partial, path)
    except OSError as error:
        _delete(partial)
        if not path.exists():  # Windows does not replace a file that another process is reading.
            _warn(f"{path.parent} cannot be written ({error.strerror})")
    if _may_be_full(path.parent):
        _evict()


def directory() -> Path:
    """Return the folder of this user's entries, which need not exist."""
    if chosen := os.environ.get("TAPEC_CACHE_DIR"):
        root = chosen
    elif sys.platform == "win32":
        root = os.path.join(os.environ.get("LOCALAPPDATA") or "~/AppData/Local", "tapec")
    elif sys.platform == "darwin":
        root = "~/Library/Caches/tapec"
    else:
        root = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tapec")
    return Path(os.path.expanduser(root), "code" if _USER is None else f"code-{_USER}")


def entries() -> list[Entry]:
    """List the cache, most recently used first."""
    found = []
    with suppress(OSError), os.scandir(directory()) as files:
        for file in files:
            if _FILE_NAME.fullmatch(file.name):
                with suppress(OSError):  # Another process may have just evicted it.
                    status = file.stat(follow_symlinks=False)
                    found.append(Entry(Path(file.path), status.st_size, status.st_mtime))
    return sorted(found, key=lambda entry: entry.used, reverse=True)


def clear() -> int:
    """Delete every entry, and return how many went. Code that is loaded keeps working."""
    return sum(_delete(entry.path) for entry in entries())


def is_turned_off() -> bool:
    return os.environ.get("TAPEC_CACHE_DIR") == os.devnull


def obstacle(folder: Path) -> str:
    """Say why a folder cannot be the cache, or nothing if it can. It is made if need be."""
    if folder.parts[0].startswith("~"):
        return "there is no home folder"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        return f"{folder} cannot be made ({error.strerror})"
    if not stat.S_ISDIR(status.st_mode):
        return f"{folder} is a link"
    if not _is_private(status):
        is_owned = status.st_uid == _USER
        return f"{folder} " + (_SHARED if is_owned else "belongs to another user")
    return ""


def _path_for(key: object) -> Path | None:
    if is_turned_off():
        return None
    if not (software := versions.fingerprint()):
        _warn("tapec's own files have changed since it was imported", "Start Python again.")
    elif why := obstacle(folder := directory()):
        _warn(why)
    else:
        return folder / hashlib.sha256(repr((software, key)).encode()).hexdigest()
    return None


def _warn(why: str, advice: str = "Set TAPEC_CACHE_DIR to a folder of your own.") -> None:
    text = f"tapec cannot keep compiled code, so each process compiles again: {why}.\n{advice}"
    notices.warn_once(text, PerformanceWarning)


def _is_private(status: os.stat_result) -> bool:
    if _USER is None:  # Windows has no such bits: there the profile's access list protects it.
        return True
    return status.st_uid == _USER and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _mark_used(path: Path) -> None:
    now = time.time_ns()  # The file system's own clock may be too coarse to order entries.
    os.utime(path, ns=(now, now))


def _may_be_full(folder: Path) -> bool:
    try:
        names = set(filter(_FILE_NAME.fullmatch, os.listdir(folder)))
        sizes = {name: _sizes.get(name) or os.lstat(f"{folder}/{name}").st_size for name in names}
    except OSError:
        return True
    _sizes.clear()
    _sizes.update(sizes)
    return len(sizes) > MAX_ENTRIES or sum(sizes.values()) > MAX_BYTES


def _evict() -> None:
    """Delete the least recently used, and an eighth more so that this is seldom needed."""
    total = 0
    for count, entry in enumerate(entries(), 1):
        total += entry.size
        if total > MAX_BYTES - MAX_BYTES // 8 or count > MAX_ENTRIES - MAX_ENTRIES // 8:
            _delete(entry.path)


def _delete(path: Path) -> bool:
    try:
        path.unlink()
    except OSError:
        return False
    return True
