"""Holds the cyclic garbage collector off while compiling.

Compiling makes many small objects that live until it ends, and searching them again and again took
a fifth of a first call. None of the user's code runs in the meantime.
"""

from __future__ import annotations

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_pauses: list[None] = []


@contextmanager
def paused() -> Iterator[None]:
    if not gc.isenabled():
        yield
        return
    _pauses.append(None)
    try:
        gc.disable()
        yield
    finally:
        gc.enable()
        del _pauses[-1:]


def _resume_in_child() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):  # The thread that would have resumed it is not in the child.
    os.register_at_fork(after_in_child=_resume_in_child)
