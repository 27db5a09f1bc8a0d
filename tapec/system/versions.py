"""Fingerprints the software in use, so that nothing cached outlives an upgrade or an edit.

A file counts by its size and its time, as it does for Python's own bytecode.
"""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

import tapec_runtime
from tapec.system import IMPORTED_AT


@functools.cache
def fingerprint() -> str | None:
    """Return a digest of Python, NumPy and all of tapec, or None if tapec has changed since import.

    Then the modules that are loaded may be of both versions.
    """
    roots = os.path.dirname(os.path.dirname(__file__)), *tapec_runtime.__path__
    files = sorted(each for root in roots for each in _files_under(root))
    now = time.time_ns()
    if any(IMPORTED_AT < changed <= now for _, _, changed in files):
        return None
    python = sys.version, getattr(sys, "abiflags", ""), sys.flags.optimize, object.__basicsize__
    parts = python, stamp_of("numpy"), tapec_runtime.__version__, files
    return hashlib.sha256(repr(parts).encode()).hexdigest()


@functools.cache
def stamp_of(module: str) -> tuple[object, ...]:
    """Return the version of an imported module, and the size and the time of its file."""
    names = getattr(sys.modules.get(module), "__dict__", {})
    with suppress(KeyError, TypeError, OSError):
        status = os.stat(names["__file__"])
        return str(names.get("__version__")), status.st_size, status.st_mtime_ns
    return (str(names.get("__version__")),)


def _files_under(folder: str) -> Iterator[tuple[str, int, int]]:
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.endswith(".py"):
                status = entry.stat()
                yield entry.path, status.st_size, status.st_mtime_ns
            elif entry.name.isidentifier() and entry.name != "__pycache__":
                yield from _files_under(entry.path)
