"""Between a nest of parameters and the one float64 vector that an optimiser works on.

Floating-point leaves go into the vector in the nest's order, a complex number as its real and then
its imaginary part. Every other leaf is a setting, and stays as it is.
"""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from tapec.api.directions import outline
from tapec_runtime import nests, vectors
from tapec_runtime.errors import ArgumentError, MismatchError, OptionError

#: With more parameters than this, a Jacobian or a Hessian is looked for as a sparse matrix.
_MOST_DENSE = 200


class _Mismatch(Exception):
    pass


class Packing:
    def __init__(self, nest: Any) -> None:
        self._nest = nest
        self._leaves = list(nests.leaves(nest))
        self.size = sum(map(_width, self._leaves))
        self.is_large = self.size > _MOST_DENSE

    @classmethod
    def for_fitting(cls, x0: Any) -> Packing:
        """Return the packing of a starting point, once that has been checked."""
        packing = cls(x0)
        if not packing.size:
            raise ArgumentError(
                "`x0` has no floating-point number to optimise.", "Write 1.0 for 1."
            )
        if fixed := packing.fixed_integers():
            names = ", ".join(f"x0{path}" for path in fixed)
            warnings.warn(
                f"Integers are held fixed: {names}. Use floats to fit them.", stacklevel=3
            )
        return packing

    def bounds(self, lower: Any, upper: Any, others: Any) -> tuple[np.ndarray, np.ndarray] | None:
        """Return the vectors of `lower` and `upper`, if either is given. `others` are SciPy's."""
        if lower is None and upper is None:
            return None
        if others is not None:
            raise OptionError("Give either `bounds`, or `lower` and `upper`, but not both.")
        return self.limits(lower, -np.inf, "lower"), self.limits(upper, np.inf, "upper")

    def pack(self, given: Any, role: str = "The nest") -> np.ndarray:
        """Return the vector of a nest like the original, such as its gradient.

        Any container may be given flat instead, as SciPy's users write it.
        """
        try:
            return _packed(self._nest, given)
        except _Mismatch:
            raise self._mismatch(role, "in the form of `x0`, or flat", given) from None

    def matrix(self, given: Any, role: str) -> Any:
        """Return a Jacobian or a Hessian, given as rows that `pack` takes, or as one such row."""
        is_whole = len(getattr(given, "shape", ())) == 2 and given.shape[1] == self.size
        if is_whole and not np.iscomplexobj(given):  # It may be sparse, or an operator.
            return given
        # `tapec.jacobian` gives a tuple of columns, which a square shape cannot tell from rows.
        may_be_columns = type(given) is type(self._nest) and isinstance(given, list | tuple)
        may_be_columns = may_be_columns and len(given) == len(self._nest)
        try:
            rows = np.array(list(_rows(self._nest, given))).reshape(-1, self.size)
            if len(rows) > 1 and may_be_columns and isinstance(given[0], np.ndarray):
                raise _Mismatch
        except _Mismatch:
            raise self._mismatch(role, "in each row of a 2-D array", given) from None
        return rows

    def _mismatch(self, role: str, form: str, given: Any) -> MismatchError:
        return MismatchError(
            f"{role} must give {self.size} numbers {form}.\n"
            f"  x0:    {outline(self._nest)}\n  given: {outline(given)}"
        )

    def unpack(self, vector: np.ndarray, *, settings: bool = True) -> Any:
        """Return a nest of fresh leaves. Without `settings` it has None for each, as a gradient."""
        free = [leaf for leaf in self._leaves if vectors.is_floating(leaf)]
        found = iter(vectors.unflattened(np.asarray(vector, np.float64), free))
        leaves = [
            next(found) if vectors.is_floating(leaf) else leaf if settings else None
            for leaf in self._leaves
        ]
        return nests.unflatten(self._nest, leaves)

    def limits(self, limit: Any, default: float, name: str) -> np.ndarray:
        """Return the vector of a partial nest, in which one entry serves for all beneath it."""
        return np.concatenate(list(_spread(self._nest, limit, default, name)))

    def fixed_integers(self) -> list[str]:
        """Return the subscripts that lead to each integer leaf."""
        return [path for path, leaf in nests.with_paths(self._nest) if _is_integer(leaf)]


def _wide(leaf: Any) -> type:
    return np.complex128 if np.iscomplexobj(leaf) else np.float64


def _width(leaf: Any) -> int:
    return vectors.width(leaf) if vectors.is_floating(leaf) else 0


def _packed(node: Any, given: Any) -> np.ndarray:
    parts, others = nests.children(node), nests.children(given)
    if parts is None:
        return _flat(given, _wide(node), _width(node)) if vectors.is_floating(node) else np.empty(0)
    if isinstance(given, dict) and hasattr(node, "_fields"):
        parts = node._asdict()
    is_sequence = isinstance(given, list | tuple)
    if others is None or (is_sequence and others.keys() != parts.keys()):
        return _flat(given, np.float64, sum(map(_width, nests.leaves(node))))
    if not others.keys() <= parts.keys():
        raise _Mismatch
    return np.concatenate([np.empty(0), *(_packed(parts[key], others.get(key)) for key in parts)])


def _flat(given: Any, dtype: type, width: int) -> np.ndarray:
    if not width:
        return np.empty(0)
    pieces = [np.asarray(leaf).ravel() for leaf in nests.leaves(given)]
    if not all(np.can_cast(piece.dtype, dtype, "same_kind") for piece in pieces):
        raise _Mismatch
    vector = np.concatenate([np.empty(0), *pieces], dtype=dtype).view(np.float64)
    if vector.size != width:
        raise _Mismatch
    return vector


def _rows(node: Any, given: Any) -> Iterator[np.ndarray]:
    try:
        yield _packed(node, given)
    except _Mismatch:
        if not (isinstance(given, list | tuple) or np.ndim(given)):
            raise
        for row in given if isinstance(given, list | tuple) else np.asarray(given):
            yield from _rows(node, row)


def _is_integer(leaf: Any) -> bool:
    return isinstance(leaf, int | np.ndarray | np.generic) and np.asarray(leaf).dtype.kind in "iu"


def _spread(node: Any, limit: Any, default: float, path: str) -> Iterator[np.ndarray]:
    parts, given = nests.children(node), nests.children(limit)
    if parts is not None:
        if given is not None and isinstance(limit, dict) and hasattr(node, "_fields"):
            parts = node._asdict()
        if unknown := [key for key in given or () if key not in parts]:
            raise OptionError(f"`{path}` has an entry {unknown[0]!r} that `x0` does not have.")
        if isinstance(limit, list | tuple) and len(limit) < len(parts):
            raise OptionError(f"`{path}` has {len(limit)} entries where `x0` has {len(parts)}.")
        for key, part in parts.items():
            inner = limit if given is None else given.get(key)
            yield from _spread(part, inner, default, path + nests.subscript(node, key))
    elif vectors.is_floating(node):
        if np.iscomplexobj(node) and limit is not None:
            raise OptionError(f"`{path}` bounds a complex parameter, which has no order.")
        try:
            spread = np.broadcast_to(np.array(limit, float), np.shape(node))
        except (TypeError, ValueError):
            cause = f"`{path}` must be numbers that broadcast to the shape {np.shape(node)}."
            raise OptionError(cause) from None
        # NumPy has turned each None into NaN.
        yield np.where(np.isnan(spread), default, spread).repeat(1 + np.iscomplexobj(node))


def as_floats(x0: Any) -> Any:
    """Read as SciPy would what is no nest of parameters: integers, a flat list, an array-like."""
    is_whole = isinstance(x0, tuple | range) and all(isinstance(i, numbers.Integral) for i in x0)
    is_flat = isinstance(x0, list) or (is_whole and not hasattr(x0, "_fields"))
    if is_flat and all(map(is_real, x0)):
        return np.array(x0, float)
    if is_real(x0):
        return x0 if isinstance(x0, float | np.floating) else float(x0)
    if nests.children(x0) is None and hasattr(x0, "__len__") and not isinstance(x0, np.ndarray):
        x0 = np.asarray(x0)
    return x0.astype(float) if isinstance(x0, np.ndarray) and x0.dtype.kind in "iu" else x0


def is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)
