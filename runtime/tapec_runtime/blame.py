"""Has a warning that tapec's own code gives on the user's behalf point at the user's line.

NumPy blames the Python frame that called it, which on the tape is one of tapec's. While that may
happen, such a warning passes every filter and is given again from the user's frame. So the user's
filters treat it as they would without tapec.
"""

from __future__ import annotations

import functools
import re
import sys
import traceback
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from tapec_runtime import packages
from tapec_runtime.errors import user_frames
from tapec_runtime.locks import freed_by_fork

#: A global of generated code: a function from its line to the user's file and line, or None.
LOCATE = "__locate__"

_PASS = "always", None, Warning, re.compile(r"tapec(_runtime)?\."), 0
_changing = freed_by_fork()
_Result = TypeVar("_Result")


def _forward(
    show: Any, message: Any, category: Any, filename: str, lineno: int, *rest: Any, **options: Any
) -> None:
    """Stand in for `warnings.showwarning`, which was `show`."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    blamed = next((x for x in frames if x.f_code.co_filename == filename), None)
    is_own = blamed and packages.package_named(blamed.f_globals.get("__name__")) in packages.OWN
    if not (blamed and is_own and (frame := next(user_frames(blamed), None))):
        show(message, category, filename, lineno, *rest, **options)
        return
    names, place = frame.f_globals, (frame.f_code.co_filename, frame.f_lineno)
    if original := blamed.f_globals.get(LOCATE, lambda line: None)(lineno):
        names, place = _module_in(original[0]) or blamed.f_globals, original
    module = str(names.get("__name__")).replace("tapec.", "tapec ")  # It must not pass again.
    registry = names.setdefault("__warningregistry__", {})
    warnings.warn_explicit(message, category, *place, module, registry)


def _module_in(file: str) -> dict[str, Any] | None:
    spaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((names for names in spaces if names.get("__file__") == file), None)


def start() -> Callable[[], Any]:
    """Forward warnings until the result is called. That happens at each call, so must be quick."""
    with _changing:
        show: Any = warnings.showwarning
        if getattr(show, "func", None) is _forward:
            return tuple
        filters: Any = warnings.filters
        forwarder = warnings.showwarning = functools.partial(_forward, show)
        filters.insert(0, _PASS)

    def stop() -> None:
        if _PASS in filters:  # The user may have reset them.
            filters.remove(_PASS)
        if warnings.showwarning is forwarder:
            warnings.showwarning = show

    return stop


def forwarding(function: Callable[..., _Result]) -> Callable[..., _Result]:
    def run(*args: Any) -> _Result:
        stop = start()
        try:
            return function(*args)
        finally:
            stop()

    return run
