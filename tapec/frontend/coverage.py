"""Which arms of which branches the tape has taken, so that the compiler can leave out the others.

This decides only what is compiled. Code that reaches an arm which was left out gives the call back.
"""

from __future__ import annotations

from typing import Any

taken: set[str] = set()


def arm(file: str, branch: Any, holds: bool) -> str:
    """Return the name of one arm of an `if` statement."""
    return f"{file}:{branch.lineno}:{branch.col_offset}:{holds}"


def is_passed_by(file: str, branch: Any, holds: bool) -> bool:
    return arm(file, branch, not holds) in taken and arm(file, branch, holds) not in taken
