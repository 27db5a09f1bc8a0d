"""Kernels that give a solver's plain result its derivatives, or withhold them."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from tapec_runtime import faults
from tapec_runtime.dispatch import primitive
from tapec_runtime.kernels.shapes import cast

# The reason for the latest tangent that each thread has withheld.
_withheld: dict[int, int] = {}


class Factors(Protocol):
    """A matrix that has been factorised."""

    def solve(self, b: Any, transposed: bool) -> Any: ...


class Inverse:
    def __init__(self, inverse: np.ndarray) -> None:
        self._inverse = inverse

    def solve(self, b: Any, transposed: bool) -> Any:
        return (self._inverse.mT if transposed else self._inverse) @ b


@primitive
def valued(value: Any, formula: Any) -> Any:
    """Return a copy of `value`, which has the derivatives of a `formula` of the same shape."""
    return value.copy("K") if isinstance(value, np.ndarray) else value


def constant(value: Any) -> Any:
    """Return a copy of a value, through which no derivative flows."""
    return valued(value, 0.0)


def as_double(value: Any) -> Any:
    """Return a number, or the one element of an array, as a float64."""
    return cast(value if np.isscalar(value) else np.sum(value), np.float64)


@primitive
def solved(b: Any, factors: Sequence[Factors], which: int, transposed: bool = False) -> Any:
    """Solve a system whose constant matrix is one of several that have been factorised."""
    return factors[which].solve(b, transposed)


@primitive
def withheld(value: Any, fault: int, leeway: Any, tolerance: float) -> Any:
    """Return a copy of a value whose derivative is not known, so that a result may not need it.

    With a `leeway`, the derivative of each column is off by at most that column of it. That is let
    pass if it stays within the relative `tolerance` of the result.
    """
    return constant(value)


@primitive
def unless_withheld(g: Any, value: Any, fault: int, leeway: Any, tolerance: float) -> Any:
    """Return the cotangent of a value that is `withheld`, or raise if it matters."""
    if leeway is None:
        matters = np.any(g != 0)
    else:
        doubt = np.sum(np.abs(np.real(np.sum(g * leeway, axis=0))))
        matters = doubt > tolerance * np.sum(np.abs(g * value))
    if matters:
        raise faults.error_for(fault)
    return constant(g)


@primitive
def unknown_tangent(t: Any, fault: int, leeway: Any) -> Any:
    """Return the tangent of a value that is `withheld`: NaN, since it may yet go unused."""
    is_unknown = True if leeway is None else leeway != 0
    if np.any(is_unknown):
        _withheld[threading.get_ident()] = fault
    return np.where(is_unknown, np.nan, t)[()]


def raise_withheld(has_nan: bool) -> None:
    """End a call in forward mode. If its result has used an `unknown_tangent`, raise."""
    if (fault := _withheld.pop(threading.get_ident(), None)) and has_nan:
        raise faults.error_for(fault)


def arbitrary_direction(value: Any, phase: float) -> Any:
    """Return an irregular tangent for a value, relative to its elements where they are large."""
    index = np.reshape(np.arange(np.size(value)), np.shape(value)) if np.ndim(value) else 0
    size = np.abs(valued(value, 0.0))
    size = np.where((size > 1) & (size < np.inf), size, 1.0)
    direction = size * (1 + 0.5 * np.sin(2.4 * index * index + 1.7 * phase))
    return cast(direction, np.result_type(value))
