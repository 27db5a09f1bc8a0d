"""Holds the cyclic garbage collector off while compiling.

Compiling makes many small objects that live until it ends, and searching them again and again took
a fifth of a first call. None of the user's code runs in the meantime.
"""

from __future__ import annotations

import gc
import os
import sys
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


@contextmanager
def importing() -> Iterator[None]:
    """Pause, and count what was imported as old, since each younger generation would search it.

    All else grows old with it. So this is not for use while tracing: the tracer's cycles would keep
    the call's arguments until a full collection.
    """
    modules = len(sys.modules)
    with paused():
        yield
        if len(sys.modules) > modules and not gc.get_freeze_count():
            gc.freeze()
            gc.unfreeze()  # Into the oldest generation, without a search.


def _resume_in_child() -> None:
    if _pauses:
        _pauses.clear()
        gc.enable()


if hasattr(os, "register_at_fork"):  # The thread that would have resumed it is not in the child.
    os.register_at_fork(after_in_child=_resume_in_child)
