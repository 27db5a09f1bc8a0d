"""Has a warning that tapec's own code gives on the user's behalf point at the user's line.

NumPy blames the Python frame that called it, which on the tape is one of tapec's. While that may
happen, such a warning passes every filter and is given again from the user's frame. So the user's
filters treat it as they would without tapec.
"""

from __future__ import annotations

import contextlib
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


class _Forwarder:
    """Stands in for `warnings.showwarning`."""

    def __init__(self) -> None:
        self._show, self._filters = warnings.showwarning, warnings.filters
        warnings.showwarning = self  # type: ignore[assignment]
        self._filters.insert(0, _PASS)  # type: ignore[attr-defined]

    def remove(self) -> None:
        with _changing:
            with contextlib.suppress(ValueError):  # The user has reset the filters.
                self._filters.remove(_PASS)  # type: ignore[attr-defined]
            if warnings.showwarning is self:
                warnings.showwarning = self._show

    def __call__(
        self, message: Any, category: Any, file: str, line: int, *rest: Any, **options: Any
    ) -> None:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
        blamed = next((x for x in frames if x.f_code.co_filename == file), None)
        is_own = blamed and packages.package_named(blamed.f_globals.get("__name__")) in packages.OWN
        if not (blamed and is_own and (frame := next(user_frames(blamed), None))):
            self._show(message, category, file, line, *rest, **options)
            return
        names, place = frame.f_globals, (frame.f_code.co_filename, frame.f_lineno)
        if original := blamed.f_globals.get(LOCATE, lambda line: None)(line):
            names, place = _module_in(original[0]) or blamed.f_globals, original
        module = str(names.get("__name__")).replace("tapec.", "tapec ")  # It must not pass again.
        registry = names.setdefault("__warningregistry__", {})
        warnings.warn_explicit(message, category, *place, module, registry)


def _module_in(file: str) -> dict[str, Any] | None:
    spaces = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
    return next((names for names in spaces if names.get("__file__") == file), None)


def start() -> Callable[[], None]:
    """Forward warnings until the result is called."""
    with _changing:
        return tuple if type(warnings.showwarning) is _Forwarder else _Forwarder().remove  # type: ignore[return-value]


def forwarding(function: Callable[..., _Result]) -> Callable[..., _Result]:
    @functools.wraps(function)
    def run(*args: Any) -> _Result:
        stop = start()
        try:
            return function(*args)
        finally:
            stop()

    return run
