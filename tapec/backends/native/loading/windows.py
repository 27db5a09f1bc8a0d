"""Finds C functions on Windows, where a search of a library does not cover those that it uses."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterable, Iterator

# Places in a 64-bit executable: that of its header, and of the import table's address in that.
_HEADER, _IMPORTS = 0x3C, 144
_ENTRY_BYTES, _NAME = 20, 12


def imported_by(library: ctypes.CDLL) -> Iterator[ctypes.CDLL]:
    """Yield the libraries that a loaded one links to."""
    base = library._handle

    def word(offset: int) -> int:
        return ctypes.c_uint32.from_address(base + offset).value

    for entry in itertools.count(word(word(_HEADER) + _IMPORTS), _ENTRY_BYTES):
        if not word(entry + _NAME):
            return
        yield ctypes.CDLL(ctypes.string_at(base + word(entry + _NAME)).decode())


def c_functions(names: Iterable[str]) -> dict[str, int]:
    """Return the addresses of those that Python's own C library has, as `_hypotf` for "hypotf"."""
    library, found = ctypes.CDLL("ucrtbase"), {}
    for name in names:
        if function := getattr(library, name, None) or getattr(library, f"_{name}", None):
            found[name] = ctypes.cast(function, ctypes.c_void_p).value or 0
    return found
