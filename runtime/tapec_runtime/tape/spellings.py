"""Notices an active number that is written out as text and parsed again.

Text carries no derivative, and is passed around unseen. So each trace remembers how its numbers
were spelled, and a parser that meets the same digits raises.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from tapec_runtime.errors import EscapeError
from tapec_runtime.tape.graph import Value, context, escaped, recorders

_NUMBER = re.compile(r"\d+\.\d+(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+")
# A format with fewer than 15 digits. Like `round`, it has no derivative to lose.
_ROUNDING = re.compile(r"\.(\d|1[0-4])\D?$|^[^.]*[efgEFG%]$")
_FULL_LENGTH = 16


def spelled(text: str, value: Value, spec: str = "") -> str:
    """Remember the text that `format(value, spec)` gave, and return it."""
    if np.ndim(value._data) == 0 and not _ROUNDING.search(spec):
        for trace in recorders((value._node,)):
            trace.spellings.update(_NUMBER.findall(text))
    return text


def interpolated(text: str, values: Any) -> str:
    """Remember the values that `%` wrote in full into this text, and return it."""
    for value in values:
        if isinstance(value, Value) and isinstance(value._data, float):
            number = abs(float(value._data))
            for digits in _NUMBER.findall(text):
                if float(digits) == number and (
                    digits == repr(number) or len(digits) >= _FULL_LENGTH
                ):
                    spelled(digits, value)
    return text


def require_not_spelled(text: Any) -> None:
    """Raise if a parser is about to read an active number from `text`."""
    if type(text) is not str:
        return
    for trace in context.traces:
        if trace.spellings and not trace.spellings.isdisjoint(_NUMBER.findall(text)):
            error = EscapeError(
                "An active value is turned into text and parsed again, which loses its derivative.",
                "Use the value itself. If it should count as a constant, or another number is "
                "spelled alike,\napply tapec.stop_gradient where it is turned into text.",
            )
            raise escaped(error)
