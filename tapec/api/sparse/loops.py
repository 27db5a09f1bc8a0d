"""Runs the graph algorithms, which are plain loops, as machine code if their input is large."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from tapec.api.programs import jit

T = TypeVar("T")

# Python gets through this many edges in about the time that it takes to load compiled code.
_FEW_EDGES = 20_000

_compiled = functools.cache(jit)


def run(loop: Callable[..., T], edges: int, *args: Any) -> T:
    return (_compiled(loop) if edges > _FEW_EDGES else loop)(*args)
