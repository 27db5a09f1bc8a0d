"""What a decomposition leaves open: the basis at a tie, a column's phase, a complement's basis.

Where the function depends on the choice, its derivative is NaN. Where it does not, these rules
leave out what turning the tied vectors adds. That is right while the tie lasts. If the arguments
can break it, the rule's singularity has the derivative taken from the points around.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.registry import declare, nondifferentiable
from tapec_runtime.rules.linalg.parts import dagger
from tapec_runtime.rules.products import conjugate
from tapec_runtime.traits import Trait


def _resolution(values: Any) -> Any:
    """Return the relative size below which a computed number may be rounding error alone."""
    return 8 * np.shape(values)[-1] * np.finfo(np.result_type(values)).eps


@nondifferentiable
def ties(values: Any) -> Any:
    """Mark the pairs of values that are equal up to rounding, each with itself included."""
    scale = np.max(np.abs(values), axis=-1, initial=0)[..., None, None]
    return np.abs(values[..., None, :] - values[..., :, None]) <= scale * _resolution(values)


@nondifferentiable
def near_ties(values: Any) -> Any:
    """Mark the neighbours among sorted values whose gap is too small to divide by."""
    sizes = np.abs(values)
    floor = np.max(sizes, axis=-1, keepdims=True, initial=0) * _resolution(values)
    gaps = np.abs(values[..., 1:] - values[..., :-1])
    return gaps <= floor + sizes[..., 1:] * np.finfo(sizes.dtype).eps ** 0.45


@nondifferentiable
def near_ties_or_zero(singular_values: Any) -> Any:
    return near_ties(np.concatenate([singular_values, 0 * singular_values[..., :1]], axis=-1))


@nondifferentiable
def gaps_at_ties(change: Any, coupling: Any) -> Any:
    """Return inf where `change`, which the gap divides, vanishes at a tie, and else NaN."""
    size = np.max(np.abs(coupling), axis=-2, initial=0)
    noise = np.maximum(size[..., None, :], size[..., :, None]) * np.sqrt(_resolution(coupling))
    unknown = (np.abs(change) > noise) & ~np.eye(change.shape[-1], dtype=bool)
    return np.where(unknown, np.nan, np.inf).astype(size.dtype)


def over_gaps(change: Any, values: Any, coupling: Any) -> Any:
    """Return `change[i, j] / (values[j] - values[i])`, with zeros on the diagonal."""
    gaps = values[..., None, :] - values[..., :, None]
    return change / np.where(ties(values), gaps_at_ties(change, coupling), gaps)


def _close_pairs(values: Any, a: Any, tolerance: float) -> Any:
    """Mark the eigenvalues that have another within a share of their size, or far less of `a`'s."""
    gaps = np.abs(values[..., None, :] - values[..., :, None])
    floor = np.max(np.abs(a), axis=(-2, -1), keepdims=True, initial=0) / 8
    return np.sum(gaps <= tolerance * (np.abs(values[..., None]) + floor), axis=-1) > 1


def _condition(values: Any, a: Any) -> Any:
    """Return how nearly dependent each matrix's eigenvectors are, if some eigenvalues are close."""
    condition = np.ones(np.shape(a)[:-2])
    is_close = np.any(_close_pairs(values, a, np.finfo(values.dtype).eps ** 0.15), axis=-1)
    if np.any(is_close):
        vectors = np.linalg.eig(a[is_close])[1]
        # Rows are scaled too, since the units of the unknowns do not matter.
        rows = np.max(np.abs(vectors), axis=-1, keepdims=True)
        is_graded = np.all(np.isfinite(rows) & (rows > np.finfo(rows.dtype).eps ** 0.75), axis=-2)
        condition[is_close] = np.linalg.cond(vectors / np.where(is_graded[..., None], rows, 1))
    return condition


@nondifferentiable
def coalescing(values: Any, a: Any) -> Any:
    """Mark the eigenvalues of a general matrix that are tied, or whose vectors nearly are."""
    eps = np.finfo(values.dtype).eps
    is_defective = _condition(values, a)[..., None] > eps**-0.3
    return is_defective | (np.sum(ties(values), axis=-1) > 1) | _close_pairs(values, a, eps**0.6)


@nondifferentiable
def completion(values: Any, a: Any) -> Any:
    """Return zeros to add to the eigenvectors, or NaN where a matrix has too few of them.

    A triangular matrix is spared, since its eigenvalues are exact.
    """
    eps = np.finfo(values.dtype).eps
    is_full = np.any(np.tril(a, -1), axis=(-2, -1)) & np.any(np.triu(a, 1), axis=(-2, -1))
    condition = _condition(values, a)
    is_lost = (condition > eps**-0.6) & (is_full | np.isinf(condition))
    return np.where(is_lost, np.nan, 0).astype(values.real.dtype)[..., None, None]


@nondifferentiable
def small_pivots(r: Any, power: float) -> Any:
    """Mark the columns of a triangular factor that are nearly sums of those before."""
    rank = np.minimum(*r.shape[-2:])
    sizes = np.max(np.abs(r[..., :rank]), axis=-2, initial=0)
    return np.abs(np.diagonal(r, 0, -2, -1)) <= sizes * _resolution(r) ** power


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


declare(
    Trait.ARRAY_CODE,
    ties,
    near_ties,
    near_ties_or_zero,
    gaps_at_ties,
    small_pivots,
    held,
    invariance,
)
