"""Counts the passes of a loop that was left to Python, and says so once they have cost much."""

from __future__ import annotations

from tapec_runtime.errors import Location, PerformanceWarning, warn_at

#: Python takes about a second over this many statements of both sweeps.
STATEMENTS_BEFORE_WARNING = 1_000_000


class Meter:
    def __init__(self, size: int, cause: str, location: Location) -> None:
        """Each pass runs about `size` statements."""
        self._settings = size, cause, location
        self._left: float = STATEMENTS_BEFORE_WARNING // size

    def __reduce__(self) -> tuple[type, tuple[int, str, Location]]:
        return type(self), self._settings

    def count(self) -> None:
        self._left -= 1
        if self._left < 0:
            _, cause, location = self._settings
            text = (
                f"The loop around this line runs in Python, which is slow, since {cause}.\n"
                "Give the loop plain NumPy arrays and numbers, and do the rest before it."
            )
            warn_at(location, text, PerformanceWarning)
            self._left = float("inf")
