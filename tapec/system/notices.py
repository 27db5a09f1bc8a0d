"""Warnings that are given once in a process, since every derivative would repeat them."""

from __future__ import annotations

import warnings

from tapec_runtime.errors import Location, caller_location

_given: set[str] = set()


def warn_once(text: str, category: type[Warning], location: Location | None = None) -> None:
    """Point at `location`, or else at the user's innermost line."""
    if text not in _given:
        _given.add(text)
        place = location or caller_location() or Location("<tapec>", 1, "", "")
        warnings.warn_explicit(text, category, place.file, place.line)
