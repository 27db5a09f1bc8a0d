"""What a decomposition leaves open: the basis at a tie, a column's phase, a complement's basis.

Where the function does not depend on the choice, its derivative is exact. Where it does, or where
the cotangents cannot show that it does not, the derivative is NaN and never a plausible number.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive
from tapec_runtime.registry import elementwise, nondifferentiable
from tapec_runtime.rules.linalg.parts import dagger
from tapec_runtime.rules.products import conjugate
from tapec_runtime.samples import REAL, case


def _resolution(values: Any) -> Any:
    """Return the relative size below which a computed number may be rounding error alone."""
    return 8 * np.shape(values)[-1] * np.finfo(np.result_type(values)).eps


@nondifferentiable
def ties(values: Any) -> Any:
    """Mark the pairs of values that are equal up to rounding, each with itself included."""
    scale = np.max(np.abs(values), axis=-1, initial=0)[..., None, None]
    return np.abs(values[..., None, :] - values[..., :, None]) <= scale * _resolution(values)


@nondifferentiable
def gaps_at_ties(change: Any, coupling: Any, weights: Any) -> Any:
    """Return inf where a tie contributes nothing, and NaN where its contribution is unknown.

    `change` is what the gap divides. If it vanishes, the contribution is still 0 / 0 when the
    vectors are coupled and the values count too, as in `v @ f(w) @ v.T`.
    """
    size = np.max(np.abs(coupling), axis=-2, initial=0)
    noise = np.maximum(size[..., None, :], size[..., :, None]) * np.sqrt(_resolution(coupling))
    unknown = np.abs(change) > noise
    if weights is not None:
        counted = (weights[..., None, :] != 0) | (weights[..., :, None] != 0)
        unknown |= counted & (np.abs(coupling) > noise)
    unknown &= ~np.eye(unknown.shape[-1], dtype=bool)
    return np.where(unknown, np.nan, np.inf).astype(size.dtype)


def over_gaps(change: Any, values: Any, coupling: Any, weights: Any = None) -> Any:
    """Return `change[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    return change / np.where(ties(values), gaps_at_ties(change, coupling, weights), gaps)


def weights_of_values(g: Any, values: Any) -> Any:
    """Return `g`, for a pullback that finds the vectors anew, with a NaN derivative at a tie.

    The second derivative there is 0 / 0, which the vectors' rule cannot tell from `g` alone.
    """
    return g * kinked_one(values, (np.sum(ties(values), axis=-1) > 1) & (g != 0))


@primitive
def kinked_one(values: Any, kinks: Any) -> Any:
    return np.ones_like(values)


elementwise(
    kinked_one,
    lambda g, ans, values, kinks: np.where(kinks, np.nan, 0.0) * g,
    None,
    samples=[case(REAL(2), np.zeros(2, bool))],
)


def ratio(dividend: Any, divisor: Any) -> Any:
    """Divide, taking 0 / 0 to be 0: the share of a singular vector that nothing uses."""
    return dividend / (divisor + ((divisor == 0) & (dividend == 0)))


@nondifferentiable
def real_entries(vectors: Any, row: int | None) -> Any:
    """Mark the entry of each column that LAPACK made real: in `row`, or else the largest.

    An entry that is nearly zero fixes no phase, and is not marked.
    """
    size = np.abs(vectors)
    largest = np.argmax(size * (vectors.imag == 0), axis=-2, keepdims=True)
    rows = np.arange(size.shape[-2])[:, None]
    chosen = rows == (largest if row is None else row % len(rows))
    return chosen & (size > np.sqrt(np.finfo(size.dtype).eps))


def _anchors(vectors: Any, row: int | None) -> Any:
    marked = real_entries(vectors, row)
    return marked / np.where(marked, np.real(vectors), 1)


def turning(g: Any, vectors: Any) -> Any:
    """Return how fast the function falls as the phase of each column advances."""
    return np.imag(np.sum(conjugate(g) * vectors, axis=-2, keepdims=True))


def anchored_cotangent(g: Any, vectors: Any, row: int | None, turn: Any) -> Any:
    """Add to `g` the effect of turning each column so that its real entry stays real."""
    return g + 1j * _anchors(vectors, row) * turn


def anchoring_turn(t: Any, vectors: Any, row: int | None) -> Any:
    """Return the factor of each column that, added to the tangent, keeps its real entry real."""
    return -1j * np.sum(_anchors(vectors, row) * np.imag(t), axis=-2, keepdims=True)


def without_complement(g: Any, basis: Any, rank: int) -> Any:
    """Return the cotangent of the first `rank` columns of a basis that the others only complete."""
    first, rest, g_rest = basis[..., :rank], basis[..., rank:], g[..., rank:]
    # An unused column has no effect here, and its tangent may be NaN.
    rest = np.where(np.any(g_rest != 0, axis=-2, keepdims=True), rest, held(rest))
    inward = g[..., :rank] - rest @ (dagger(g_rest) @ first)
    return inward * invariance(dagger(rest) @ g_rest, g_rest)


@nondifferentiable
def held(a: Any) -> Any:
    """Return a copy that counts as a constant."""
    return np.copy(a)


@nondifferentiable
def invariance(coupling: Any, g: Any) -> Any:
    """Return 1 for each matrix whose complement may be turned with no effect, and else NaN."""
    twist = np.max(np.abs(coupling - dagger(coupling)), axis=(-2, -1), initial=0, keepdims=True)
    size = np.max(np.abs(g), axis=(-2, -1), initial=0, keepdims=True)
    noise = size * np.sqrt(np.finfo(size.dtype).eps)
    return np.where(twist > noise, np.nan, 1).astype(size.dtype)


def with_complement(t: Any, basis: Any) -> Any:
    """Extend the tangent of a basis's first columns to the rest, which one real column defines."""
    rank = np.shape(t)[-1]
    first, rest = basis[..., :rank], basis[..., rank:]
    defined = np.shape(rest)[-1] <= 1 and not np.iscomplexobj(basis)
    return np.concatenate([t, -first @ (dagger(t) @ rest) + (0.0 if defined else np.nan)], axis=-1)
