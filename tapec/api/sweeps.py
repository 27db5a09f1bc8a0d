"""Forward mode, Jacobians and second order on the tape, all from sweeps over one recording.

A pullback is linear in its cotangent. So a recording of it, swept in turn, pushes tangents forward.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tapec import fallback
from tapec.api import directions
from tapec.api.derivative import Derivative
from tapec.api.gradients import Gradient
from tapec.fallback import Path, Recording
from tapec.system.signatures import Slot
from tapec_runtime import kernels, nests
from tapec_runtime.errors import ResultError, complex_to_complex
from tapec_runtime.tape.graph import plain

# Recording a pullback and sweeping that costs about this many plain sweeps.
_FORWARD_COST = 3


class _InnerGradient(Gradient):
    """The first half of a second derivative, which looks after singular points for both."""

    def _taped(self, *call: Any) -> Any:  # type: ignore[override]
        return self._on_tape(*call)


def recorded_gradient(
    derivative: Derivative, args: Sequence[Any], kwargs: dict[str, Any], slots: Sequence[Slot]
) -> tuple[Recording, Sequence[Path] | None]:
    """Record the gradient of a derivative's primal, a tuple by slot, and say how it ran."""
    has_aux = derivative._has_aux
    gradient = _InnerGradient(derivative.primal, tuple(slots), has_aux, derivative._backend)
    recording = fallback.record(gradient, args, kwargs, slots, has_aux=has_aux, delayed=False)
    derivative._work += gradient._work
    return recording, gradient._paths


def _generic(nest: Any, seed: int) -> Any:
    """Return a nest of like numbers that no sum cancels. Rules may skip work for a zero."""
    rng = np.random.default_rng(seed)

    def like(leaf: Any) -> Any:
        if not directions.is_inexact(leaf):
            return None
        return rng.uniform(1, 2, np.shape(leaf)).astype(directions.dtype_of(leaf))[()]

    return nests.map_leaves(like, nest)


def _inner_product(a: Any, b: Any) -> Any:
    pairs = zip(nests.leaves(a), nests.leaves(b), strict=True)
    return sum(np.sum(np.real(np.conj(x) * y)) for x, y in pairs if x is not None)


def transposed_recording(recording: Recording) -> Recording | None:
    """Record the pullback, as a function of the list of the value's floating-point leaves.

    Returns None if the tape cannot follow a pullback that the user wrote, or that is not linear.
    """
    leaves = list(nests.leaves(_generic(recording.value, 0)))
    cotangents = [leaf for leaf in leaves if leaf is not None]

    def pull(cotangents: list[Any]) -> Any:
        remaining = iter(cotangents)
        given = [None if leaf is None else next(remaining) for leaf in leaves]
        return recording.pullback(nests.unflatten(recording.value, given), keep=True)

    if not recording.has_foreign_steps:
        return fallback.record(pull, [cotangents], {}, [0], delayed=False)
    probe = _generic(recording.arguments, 1)
    try:
        transposed = fallback.record(pull, [cotangents], {}, [0], delayed=False)
        (pushed,) = transposed.pullback(probe, keep=True)
    except Exception:  # If the pullback itself is at fault, the plain sweeps raise that.
        return None
    pulled = nests.map_leaves(plain, transposed.value)
    sides = _inner_product(pulled, probe), _inner_product(plain(pushed), cotangents)
    precision = max(np.finfo(directions.dtype_of(each)).eps for each in [1.0, *cotangents])
    return transposed if np.isclose(*sides, rtol=precision**0.5, atol=0) else None


def _like_value(recording: Recording, found: Sequence[Any], constant: Any) -> Any:
    """Put something at each floating-point leaf of the value, and `constant(leaf)` at integers."""
    remaining = iter(found)

    def at(leaf: Any) -> Any:
        if directions.is_inexact(leaf):
            return next(remaining)
        return constant(leaf) if directions.is_number(leaf) else None

    return nests.map_leaves(at, recording.value)


def check_value(recording: Recording) -> None:
    """Refuse a result that may hide numbers where no derivative would be reported for them."""
    for leaf in nests.leaves(recording.value):
        if not directions.is_number(leaf) and not isinstance(leaf, str | bytes | None):
            raise ResultError(
                f"The function returns a {type(leaf).__name__}, which has no derivative.",
                "Return numbers and arrays, or lists, tuples, dicts and dataclasses of them.",
            )


def pushed_forward(recording: Recording, tangents: tuple[Any, ...]) -> Any:
    """Return the tangent of a recording's value, given one for each slot."""
    check_value(recording)
    transposed = transposed_recording(recording)
    found = transposed.pullback(tangents)[0] if transposed else _by_rows(recording, tangents)
    return _like_value(recording, found, directions.zeros_for)


def _by_rows(recording: Recording, tangents: tuple[Any, ...]) -> list[Any]:
    """Push tangents forward with a sweep for each element of the value."""
    leaves, found = list(nests.leaves(recording.value)), []
    for position, leaf in enumerate(leaves):
        if not directions.is_inexact(leaf):
            continue
        total = directions.zeros_for(leaf)
        for unit in directions.units_for(leaf):
            cotangent = [unit if each == position else None for each in range(len(leaves))]
            row = recording.pullback(nests.unflatten(recording.value, cotangent), keep=True)
            total = total + unit * _inner_product(row, tangents)
        found.append(total)
    return found


def jacobian(recording: Recording, several: bool) -> Any:
    """Return a nest like the value, of nests like the arguments, of the Jacobian's blocks."""
    check_value(recording)
    arguments = recording.arguments if several else recording.arguments[0]
    inputs = [leaf for leaf in nests.leaves(arguments) if leaf is not None]
    outputs = list(filter(directions.is_inexact, nests.leaves(recording.value)))
    from_complex, to_complex = (any(map(np.iscomplexobj, each)) for each in (inputs, outputs))
    if from_complex and to_complex:
        raise complex_to_complex()
    n, m = (sum(map(np.size, each)) for each in (inputs, outputs))
    goes_forward = to_complex or (not from_complex and _FORWARD_COST * n < m)
    transposed = transposed_recording(recording) if goes_forward else None
    if to_complex and not transposed:
        raise ResultError(
            "The Jacobian of a complex result needs pullbacks that the tape can follow.",
            "Return the real and imaginary parts separately.",
        )
    if transposed:
        columns = transposed.rows()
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
