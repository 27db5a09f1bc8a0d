"""Warnings that are given once in a process, since every derivative would repeat them."""

from __future__ import annotations

from tapec_runtime.errors import Location, warn_at

_given: set[str] = set()


def warn_once(text: str, category: type[Warning], location: Location | None = None) -> None:
    """Point at `location`, or else at the user's innermost line."""
    if text not in _given:
        _given.add(text)
        warn_at(location, text, category)
