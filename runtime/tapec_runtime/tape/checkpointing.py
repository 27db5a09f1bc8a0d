"""Divides what `tapec.checkpoint` marks into segments, on every trace that is recording."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from tapec_runtime.tape import checkpoint_segments
from tapec_runtime.tape.access import exposed
from tapec_runtime.tape.graph import Value, context

#: Prepare a function to be called and a sequence to be looped over. The fallback puts its own here.
HOOKS = SimpleNamespace(function=lambda function: function, iterable=lambda source: source)


def call(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    ends = _begin()
    result = HOOKS.function(function)(*args, **kwargs)
    for end in ends:
        end()
    return exposed(result)


def loop(source: Any) -> Any:
    """Return what to iterate over. An iterable of the user's own class is left as it is."""
    if not context.traces:
        return source
    if isinstance(source, Iterator):
        return _passes(source)
    is_sequence = isinstance(source, range | list | tuple | np.ndarray | Value)
    return _Sequence(source) if is_sequence else source


class _Sequence:
    def __init__(self, source: Any) -> None:
        self._source = source

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        return _passes(HOOKS.iterable(self._source))

    def __reversed__(self) -> Iterator[Any]:
        return iter(_Sequence(exposed(self._source)[::-1]))


def _passes(source: Any) -> Iterator[Any]:
    """End a segment at each square number of passes, which needs no knowledge of their count."""
    ends = _begin()
    for count, element in enumerate(source, 1):
        yield element
        if math.isqrt(count) ** 2 == count:
            for end in ends:
                end()
            ends = _begin()


def _begin() -> list[Callable[[], None]]:
    return [checkpoint_segments.begin(trace) for trace in context.traces]
