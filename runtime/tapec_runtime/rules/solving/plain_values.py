"""Takes values off the tape, for a library that needs plain ones."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.tape.access import copied, peeked, read
from tapec_runtime.tape.results import refused


def bare(value: Any) -> Any:
    """Return a copy of a value's data, through which no derivative flows."""
    return np.array(peeked(value))


def unfollowed(data: Any, inputs: Any, error: Exception) -> Any:
    """Return `data` as a function of the inputs that raises `error` if it is differentiated.

    It is copied, since memory that has been given active values would speak for itself.
    """
    return refused(copied(data), [read(each)[1] for each in inputs], error)
