"""Words the warning for a slow call on the tape: the user's line, the cause and the cure."""

from __future__ import annotations

import inspect
import traceback
import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tapec.frontend.effort import installed_package
from tapec_runtime.errors import CompileError, Location, PerformanceWarning

if TYPE_CHECKING:
    from tapec.fallback import Path

_MOVE = "Move that out of the loop or the function, or spell it with NumPy."
_REPLAY = 'If the function has no effects and reads nothing that changes, try backend="replay".'


def warn_of_tape(primal: Any, error: Exception | None, paths: Sequence[Path]) -> None:
    """`error` is the compiler's refusal, or an exception that the function has caught."""
    opening = "This derivative runs on the tape, which is slow."
    if error is not None and not isinstance(error, CompileError):
        _warn_of_handler(primal, error, opening)
        return
    # A loop that was refused is where the time goes, whatever stopped the whole function first.
    refusal = next((path.error for path in paths if path.error and path.lines), error)
    if refusal and refusal.location:
        is_own = not installed_package(refusal.location.file)
        cure = refusal.advice if refusal.is_postponed else _MOVE if is_own else ""
        _warn(
            primal, refusal if is_own or not error else error, opening, f"{cure}\n{_REPLAY}".strip()
        )


def warn_of_python(primal: Any, error: Exception) -> None:
    opening = "This function is not compiled, and runs as plain Python."
    if not isinstance(error, CompileError):
        _warn_of_handler(primal, error, opening)
    elif error.location:
        _warn(primal, error, opening, _MOVE)


def _warn_of_handler(primal: Any, error: Exception, opening: str) -> None:
    cause = f"Compiled code cannot catch the {type(error).__name__} that is raised here."
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = Location(frame.filename, frame.lineno or 0, frame.name, "")
    _warn(primal, CompileError(cause, "", place), opening, "Test for that case with `if`.")


def warn_of_replay(primal: Any, error: CompileError | None) -> None:
    if error and error.location:
        opening = 'This function cannot be replayed, so it runs as under backend="auto".'
        _warn(primal, error, opening, "")


def _warn(primal: Any, error: CompileError, opening: str, cure: str) -> None:
    """Point at the cause or, if that is in an installed package, at the line that leads there."""
    assert error.location
    file, line, within = error.location.file, error.location.line, ""
    code = getattr(inspect.unwrap(primal), "__code__", None)
    if code and installed_package(file) not in ("", installed_package(code.co_filename)):
        file, line = code.co_filename, error.blamed or code.co_firstlineno
        within = f" That is in {installed_package(error.location.file)}, at {error.location.brief}."
    text = f"{opening} {error.cause}{within}\n{cure}".strip()
    warnings.warn_explicit(text, PerformanceWarning, file, line)
