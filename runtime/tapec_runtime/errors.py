"""Every refusal: a `TapecError`, and also the builtin exception that a user would catch."""

from __future__ import annotations

import linecache
import os
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple

from tapec_runtime import packages

#: What a `MemoryError` says, on every back end.
OUT_OF_MEMORY = (
    "There is not enough memory for this derivative. If a long loop is saving too much, "
    "`for step in tapec.checkpoint(range(n))` recomputes its states instead."
)
#: The usual advice of a `CompileError`.
USE_AUTO = 'Use backend="auto", which runs such code on the tape.'


class Location(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str
    text: str

    def __str__(self) -> str:
        place = f'  File "{self.file}", line {self.line}, in {self.function}'
        return f"{place}\n    {self.text}" if self.text else place

    @property
    def brief(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"


def user_frames(frame: FrameType | None = None) -> Iterator[FrameType]:
    """Yield the frames that belong to the user, from this one or from the innermost."""
    frame = frame or sys._getframe(1)
    while frame:
        if packages.package_named(frame.f_globals.get("__name__")) not in packages.BLAMELESS:
            yield frame
        frame = frame.f_back


def caller_location() -> Location | None:
    """Return the innermost line on the call stack that belongs to the user."""
    frame = next(user_frames(), None)
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    text = linecache.getline(file, line, frame.f_globals).strip()
    return Location(file, line, frame.f_code.co_name, text)


def warn_at(location: Location | None, text: str, category: type[Warning]) -> None:
    """Give a warning that points at `location`, or else at the user's innermost line."""
    place = location or caller_location() or Location("<tapec>", 1, "", "")
    warnings.warn_explicit(text, category, place.file, place.line)


class PerformanceWarning(UserWarning):
    """A derivative is much slower than it could be. It points at the cause, and gives the cure.

    Examples
    --------
    >>> import tapec
    >>> import warnings
    >>> with warnings.catch_warnings():  # In a test, a slow path is then a failure.
    ...     warnings.simplefilter("error", tapec.PerformanceWarning)
    ...     print(tapec.grad(lambda x: x * x)(3.0))
    6.0
    """


class TapecError(Exception):
    """The base of tapec's errors. Each says what went wrong, quotes the user's line, and advises.

    Parameters
    ----------
    cause : str
        What went wrong.
    advice : str
        What to do about it.
    location : Location, optional
        By default, the user's innermost line on the call stack.

    Examples
    --------
    >>> import tapec
    >>> try:
    ...     tapec.grad(abs, backend="gpu")
    ... except tapec.TapecError as error:
    ...     print(error.cause)
    backend must be one of auto, numpy, native, tape, replay, not 'gpu'.
    """

    def __init__(self, cause: str, advice: str = "", location: Location | None = None) -> None:
        self.cause, self.advice = cause, advice
        self.location = location or caller_location()
        super().__init__(cause, advice, self.location)

    def __str__(self) -> str:
        return "\n".join(str(part) for part in (self.cause, self.location, self.advice) if part)


class CompileError(TapecError, NotImplementedError):
    """The compiler cannot transform this code, though the tape may be able to run it.

    Examples
    --------
    >>> import tapec
    >>> slope = tapec.grad(lambda x: max({x, 2 * x}), backend="numpy")
    >>> slope(1.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.CompileError: The compiler cannot differentiate through this set...
    """

    #: How many statements were traced, and the line of the function's own that leads to the cause.
    effort = blamed = 0
    #: It is only that compiling would take longer than the calls so far have earned.
    is_postponed = False


class InternalError(CompileError):
    """The compiler has a bug."""


class SpeculationError(CompileError):
    """Compiled code has met a number that it was not made for, such as a complex power."""


class Unforeseen(SpeculationError):
    """Compiled code has reached a branch that was left out, since the tape had never taken it."""

    def __init__(self, arm: str) -> None:
        super().__init__("The function takes a branch that was not compiled.")
        self.arm = arm


class NeedsCare(SpeculationError):
    """An inner derivative that absorbs nothing holds a NaN, which may be from a discarded value."""


class Crowded(SpeculationError):
    """A loop, which the cause names, has saved so much that it is to have checkpoints."""


class Diverged(SpeculationError):
    """A call does not take the path of a recording."""

    def __init__(self, cause: str = "", advice: str = "", location: Location | None = None) -> None:
        cause = cause or "A branch, a mask or an index changes from call to call."
        super().__init__(cause, advice, location)


class NoRuleError(TapecError, LookupError):
    """A differentiated value reached a function, or a keyword of one, that has no rule.

    Examples
    --------
    >>> import tapec
    >>> import struct
    >>> tapec.grad(lambda x: x * struct.pack("d", x)[7])(1.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.NoRuleError: An active value is passed to ...
    """


class MissingRuleError(CompileError, NoRuleError):
    """A `NoRuleError` that the compiler found before running anything."""


class EscapeError(TapecError, TypeError):
    """A differentiated value went where its derivative cannot be followed.

    Examples
    --------
    >>> import tapec
    >>> tapec.grad(lambda x: float(str(x)))(1.2345678)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.EscapeError: ...
    """

    #: It is compiled code that cannot, and the call has had no effects, so the tape may redo it.
    needs_tape = False


class ArgumentError(TapecError, TypeError):
    """An argument cannot be differentiated as asked, or a tangent or a batch does not match.

    Examples
    --------
    >>> import tapec
    >>> tapec.grad(len)("text")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.ArgumentError: Argument 0...
    """


class MismatchError(ArgumentError, ValueError):
    """A tangent or a cotangent has not the structure or shapes of what it belongs to."""


class NestError(TapecError, RecursionError):
    """A nest is too deep to walk, or contains itself.

    Examples
    --------
    >>> import tapec
    >>> ring = [1.0]
    >>> ring.append(ring)
    >>> tapec.grad(lambda x: x[0])(ring)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.NestError: ...
    """


class RuleError(TapecError, TypeError):
    """A rule is not written as its kind requires.

    Examples
    --------
    >>> import tapec
    >>> tapec.rules.elementwise(lambda x: x, lambda g: g)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.RuleError: ...
    """


class OptionError(TapecError, ValueError):
    """An option has a value that means nothing.

    Examples
    --------
    >>> import tapec
    >>> tapec.set_num_threads(0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.OptionError: The number of threads must be a positive integer...
    """


class ResultError(TapecError, TypeError):
    """The function's result does not suit the transform.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> tapec.grad(lambda x: 2 * x)(np.ones(3))  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.ResultError: ...
    """


class NonFiniteError(TapecError, FloatingPointError):
    """Under `debug_nans`, a gradient holds a NaN or an inf.

    Examples
    --------
    >>> import numpy as np
    >>> import tapec
    >>> slope = tapec.debug_nans()(tapec.grad(lambda x: np.sqrt(x)))
    >>> slope(0.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.NonFiniteError: The gradient holds an inf...
    """


class ExportError(TapecError, ValueError):
    """A derivative needs something that an exported module cannot hold.

    Examples
    --------
    >>> import tapec
    >>> tapec.jit(lambda x: x).export("same.py")  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.ExportError: Only a derivative can be exported...
    """


class SolutionError(TapecError, ValueError):
    """An implicit solver's residual does not determine the derivative of its solution.

    Examples
    --------
    >>> import tapec
    >>> root = tapec.implicit(lambda x, a: x * x - a)(lambda a: 10 * a)
    >>> tapec.grad(root)(4.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.SolutionError: ...
    """


class GradientCheckError(TapecError, AssertionError):
    """A derivative disagrees with finite differences.

    Examples
    --------
    >>> import tapec
    >>> tapec.check_grad(lambda x: x * tapec.stop_gradient(x), 3.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.GradientCheckError: In reverse mode...
    """


class CheckpointError(TapecError, RuntimeError):
    """Checkpointed code does something that running it again would repeat.

    Examples
    --------
    >>> import tapec
    >>> @tapec.checkpoint
    ... def noisy(x):
    ...     print(x)
    ...     return x * x
    >>> tapec.grad(lambda x: noisy(x))(1.0)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    tapec_runtime.errors.CheckpointError: Checkpointed code runs twice...
    """

    @classmethod
    def for_effect(cls, location: Location | None = None) -> CheckpointError:
        return cls(
            "Checkpointed code runs twice, so it must have no effect but random draws.",
            "Move the printing, the unseeded generator or the change of outside state out of it.",
            location,
        )


def complex_to_sparse() -> ArgumentError:
    return ArgumentError(
        "With sparse=True the differentiated arguments must be real.",
        "Pass the real and the imaginary parts as separate arrays.",
    )


def complex_to_complex() -> ResultError:
    return ResultError(
        "A complex function of complex arguments has no one Jacobian unless it is holomorphic.",
        "Use tapec.jvp or tapec.vjp, or pass the real and imaginary parts as separate arguments.",
    )


def crash(error: Exception, location: Location) -> InternalError:
    cause = f"The compiler failed on this function, which is a bug in tapec: {error!r}"
    advice = 'Please report it. Meanwhile backend="auto" runs the function on the tape.'
    failure = InternalError(cause, advice, location)
    failure.__cause__ = error
    return failure
