"""What a thread is in the middle of, and its repair after an exception.

Each block that changes this state puts it back. But Ctrl-C may land in the very code that does so,
and the thread would then record, or move its arguments, in every later call. So the calls that
users make are wrapped in `restoring`, which a single interrupt cannot defeat as well.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import traceback
from collections.abc import Callable, Generator
from typing import Any, ParamSpec, TypeVar

_P = ParamSpec("_P")
_R = TypeVar("_R")
_states: list[ThreadState] = []


class ThreadState(threading.local):
    """Attributes with a value for each thread. A class attribute gives the value at rest."""

    def __new__(cls) -> Any:
        _states.append(state := super().__new__(cls))
        return state

    def save(self) -> dict[str, Any]:
        return self.__dict__.copy()

    def restore(self, saved: dict[str, Any]) -> None:
        self.__dict__.clear()
        self.__dict__.update(saved)


def restoring(function: Callable[_P, _R]) -> Callable[_P, _R]:
    """Have a function leave the thread as it found it, if it raises."""

    @functools.wraps(function)
    def restored(*args: _P.args, **kwargs: _P.kwargs) -> _R:
        saved = {state: state.save() for state in _states}
        try:
            return function(*args, **kwargs)
        except BaseException as error:
            _finish_blocks(error)
            for state in _states:  # One that was imported meanwhile was at rest.
                state.restore(saved.get(state, {}))
            raise

    return restored


def _finish_blocks(error: BaseException) -> None:
    """Run the clean-up of a `contextmanager` that was interrupted as its block began or ended.

    Otherwise the collector would run it, at any later time.
    """
    for frame, _ in traceback.walk_tb(error.__traceback__):
        manager = frame.f_locals.get("self") if frame.f_globals is vars(contextlib) else None
        if isinstance(block := getattr(manager, "gen", None), Generator):
            block.close()
