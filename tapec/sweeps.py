"""Forward mode, Jacobians and second order on the tape, all from sweeps over one recording.

A pullback is linear in its cotangent. So a recording of it, swept in turn, pushes tangents forward.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec import directions, fallback
from tapec.arguments import Slot
from tapec.derivative import Derivative
from tapec.fallback import Path, Recording
from tapec.gradients import Gradient
from tapec_runtime import kernels, nests
from tapec_runtime.errors import ResultError

# Recording a pullback and sweeping that costs about this many plain sweeps.
_FORWARD_COST = 3


def recorded_gradient(
    derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]
) -> tuple[Recording, Sequence[Path] | None]:
    """Record the gradient of a derivative's primal, a tuple by slot. Also say how the primal ran."""
    has_aux = derivative._has_aux
    gradient = Gradient(derivative.primal, tuple(slots), has_aux, "tape")
    recording = fallback.record(gradient, args, kwargs, slots, has_aux=has_aux, delayed=False)
    return recording, gradient._paths


def _transposed(recording: Recording) -> Recording:
    """Record the pullback, as a function of the list of the value's floating-point leaves."""
    leaves = list(nests.leaves(recording.value))
    # A rule may skip work where its cotangent is zero, which these never cancel to.
    rng = np.random.default_rng(0)
    generic = [
        rng.uniform(1, 2, np.shape(leaf)).astype(directions.dtype_of(leaf))[()]
        for leaf in filter(directions.is_inexact, leaves)
    ]

    def pull(cotangents: list[Any]) -> Any:
        remaining = iter(cotangents)
        given = [next(remaining) if directions.is_inexact(leaf) else None for leaf in leaves]
        return recording.pullback(nests.unflatten(recording.value, given))

    return fallback.record(pull, [generic], {}, [0], delayed=False)


def _like_value(recording: Recording, found: Sequence[Any], constant: Any) -> Any:
    """Put something at each floating-point leaf of the value, and `constant(leaf)` at integers."""
    remaining = iter(found)

    def at(leaf: Any) -> Any:
        if directions.is_inexact(leaf):
            return next(remaining)
        return constant(leaf) if directions.is_number(leaf) else None

    return nests.map_leaves(at, recording.value)


def _check_value(recording: Recording) -> None:
    """Refuse a result that may hide numbers where no derivative would be reported for them."""
    for leaf in nests.leaves(recording.value):
        if not directions.is_number(leaf) and not isinstance(leaf, str | bytes | None):
            raise ResultError(
                f"The function returns a {type(leaf).__name__}, which has no derivative.",
                "Return numbers and arrays, or lists, tuples, dicts and dataclasses of them.",
            )


def pushed_forward(recording: Recording, tangents: tuple[Any, ...]) -> Any:
    """Return the tangent of a recording's value, given one for each slot. Uses it up."""
    _check_value(recording)
    (found,) = _transposed(recording).pullback(tangents)
    return _like_value(recording, found, directions.zeros_for)


def jacobian(recording: Recording, several: bool) -> Any:
    """Return a nest like the value, of nests like the arguments, of the Jacobian's blocks."""
    _check_value(recording)
    arguments = recording.arguments if several else recording.arguments[0]
    inputs = [leaf for leaf in nests.leaves(arguments) if leaf is not None]
    outputs = list(filter(directions.is_inexact, nests.leaves(recording.value)))
    from_complex, to_complex = (any(map(np.iscomplexobj, each)) for each in (inputs, outputs))
    if from_complex and to_complex:
        raise complex_to_complex()
    n, m = (sum(map(np.size, each)) for each in (inputs, outputs))
    if to_complex or (not from_complex and _FORWARD_COST * n < m):
        columns = _transposed(recording).rows()
        blocks = [[np.moveaxis(each[j], 0, -1) for each in columns] for j in range(len(outputs))]
    else:
        blocks = recording.rows()

    def row(output: Any, found: Sequence[Any] | None = None) -> Any:
        remaining = iter(found or ())
        return nests.map_leaves(
            lambda leaf: None if leaf is None else _block(next(remaining, None), output, leaf),
            arguments,
        )

    return _like_value(recording, list(map(row, outputs, blocks)), row)


def _block(found: Any, output: Any, argument: Any) -> Any:
    shape = np.shape(output) + np.shape(argument)
    inexact = filter(directions.is_inexact, (output, argument))
    dtype = functools.reduce(np.promote_types, map(directions.dtype_of, inexact))
    if found is None:
        return np.zeros(shape, dtype)[()]
    block = kernels.cast(np.reshape(found, shape), dtype)
    return block if shape else block[()]


def complex_to_complex() -> ResultError:
    return ResultError(
        "A complex function of complex arguments has no one Jacobian unless it is holomorphic.",
        "Use tapec.jvp or tapec.vjp, or pass the real and imaginary parts as separate arguments.",
    )
