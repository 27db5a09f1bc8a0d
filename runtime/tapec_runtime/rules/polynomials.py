"""NumPy's polynomials with the highest power first: `np.polyval` and its kin."""

from __future__ import annotations

from typing import Any

import numpy as np

from tapec_runtime.dispatch import primitive
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import adjoint, composite, nondifferentiable
from tapec_runtime.rules.calculus import grid
from tapec_runtime.rules.linalg.eigen import matching
from tapec_runtime.rules.operands import as_array, as_floats, promoted
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via


def _coefficients(p: Any) -> Any:
    if isinstance(p, (np.poly1d, Polynomial)):
        return p._terms if isinstance(p, Polynomial) else p.coeffs
    p = as_array(p)
    return np.reshape(p, (1,)) if np.ndim(p) == 0 else p


def _like(coefficients: Any, *given: Any) -> Any:
    """Return a polynomial as an object if any of those that it came from was one."""
    is_object = any([isinstance(p, (np.poly1d, Polynomial)) for p in given])  # noqa: C419
    return Polynomial(coefficients) if is_object else coefficients


def _untrimmed(p: Any) -> Any:
    """Return the coefficients, for a function that would drop leading zeros."""
    p = _coefficients(p)
    if len(p) == 0:
        return np.zeros(1, np.result_type(p))
    if len(p) > 1 and p[0] == 0:
        raise NoRuleError(
            "NumPy drops a polynomial's leading zero here, and its derivative with it.",
            "Leave that coefficient out, or use np.convolve and np.polyval, which keep it.",
        )
    return p


@composite(
    np.polyval,
    samples=[case(ANY(3), ANY(2, 2)), case([ANY(), 0, 1.5], ANY()), case(ANY(3, 2), ANY(2))],
)
def _polyval(p: Any, x: Any) -> Any:
    if isinstance(x, (np.poly1d, Polynomial)):
        raise NoRuleError("The composition of two polynomials has no derivative.")
    x = as_array(x)
    y = np.zeros_like(x) if np.ndim(x) else np.zeros_like(x)[()]
    for coefficient in _coefficients(p):
        y = y * x + coefficient
    return y


@composite(np.polyder, samples=[ANY(4), case(ANY(4), 2)])
def _polyder(p: Any, m: int = 1) -> Any:
    if m < 0:
        raise ValueError("Order of derivative must be positive (see polyint)")
    c = _coefficients(p)
    for _ in range(int(m)):
        c = c[:-1] * np.arange(len(c) - 1, 0, -1)
    return _like(c, p)


@composite(np.polyint, samples=[ANY(3), case(ANY(2), 2, [ANY(), 1.0]), case(ANY(2), 2, k=ANY())])
def _polyint(p: Any, m: int = 1, k: Any = None) -> Any:
    if m < 0:
        raise ValueError("Order of integral must be positive (see polyder)")
    c, k = _coefficients(p), _coefficients(0.0 if k is None else k)
    if 1 < len(k) < m:
        raise ValueError("k must be a scalar or a rank-1 array of length 1 or >m.")
    for order in range(int(m)):
        constant = k if len(k) == 1 else k[order : order + 1]
        c = np.concatenate([c / np.arange(len(c), 0, -1), constant])
    return _like(c, p)


def _padded(p: Any, other: Any) -> Any:
    if len(p) >= len(other):
        return p
    return np.concatenate([np.zeros(max(len(other) - len(p), 0), np.result_type(p)), p])


@composite(np.polyadd, samples=[case(ANY(2), ANY(4)), case(ANY(2), ANY())])
def _polyadd(a1: Any, a2: Any) -> Any:
    p, q = _coefficients(a1), _coefficients(a2)
    return _like(_padded(p, q) + _padded(q, p), a1, a2)


@composite(np.polysub, samples=[case(ANY(4), ANY(2))])
def _polysub(a1: Any, a2: Any) -> Any:
    p, q = _coefficients(a1), _coefficients(a2)
    return _like(_padded(p, q) - _padded(q, p), a1, a2)


@composite(np.polymul, samples=[case(ANY(2), [1.0, ANY(), ANY()])])
def _polymul(a1: Any, a2: Any) -> Any:
    return _like(np.convolve(_untrimmed(a1), _untrimmed(a2)), a1, a2)


@nondifferentiable
def remainder_length(u: Any, v: Any) -> int:
    """Return how many coefficients `np.polydiv` keeps. It drops negligible leading ones."""
    return len(np.polydiv(u, v)[1])


@composite(np.polydiv, samples=[case(ANY(4), POSITIVE(3)), case(ANY(2), POSITIVE(3))])
def _polydiv(u: Any, v: Any) -> Any:
    quotient, remainder = _divided(_coefficients(u), _coefficients(v))
    return _like(quotient, u, v), _like(remainder, u, v)


def _divided(u: Any, v: Any) -> Any:
    if np.ndim(u) != 1 or np.ndim(v) != 1:
        raise NoRuleError("np.polydiv has a derivative for coefficients in one dimension only.")
    length = remainder_length(u, v)
    u, v = promoted(as_floats(u), as_floats(v)), promoted(as_floats(v), as_floats(u))
    count = len(u) - len(v) + 1
    if count < 1:
        count, quotient, remainder = 0, np.zeros_like(u[:1] + v[:1]), np.copy(u)
    else:
        lag = np.arange(count)[:, None] - np.arange(count)
        system = np.where((lag >= 0) & (lag < len(v)), v[lag % len(v)], 0.0)
        quotient = np.linalg.solve(system, u[:count])
        remainder = u - np.convolve(quotient, v)
    if length < len(u) - count:
        raise NoRuleError(
            "np.polydiv drops a vanishing coefficient of the remainder, and its derivative with it."
        )
    return quotient, remainder[len(u) - length :]


@composite(np.vander, samples=[ANY(3), case(ANY(2), 4, increasing=True)])
def _vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = as_array(x)
    if np.ndim(x) != 1:
        raise ValueError("x must be a one-dimensional array or sequence.")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


@nondifferentiable
def column_sizes(design: Any) -> Any:
    sizes = np.linalg.norm(design, axis=0)
    return sizes + (sizes == 0)


def fitted(design: Any, y: Any, rcond: Any, w: Any) -> tuple[Any, Any, Any]:
    """Return a weighted fit's coefficients, its sum of squares, and its weighted design matrix."""
    y = as_array(y)
    if len(y) != len(design):
        raise TypeError("expected x and y to have same length")
    if w is not None:
        w = as_array(w)
        if len(w) != len(y):
            raise TypeError("expected w and y to have the same length")
        design, y = design * w[:, None], y * (w if np.ndim(y) == 1 else w[:, None])
    # Scaling the columns changes only the conditioning, so it needs no derivative.
    sizes = column_sizes(design)
    solution, squares, rank, _ = np.linalg.lstsq(design / sizes, y, rcond)
    if rank < len(sizes):
        raise NoRuleError(
            "The fit is rank-deficient, so its coefficients have no derivative.",
            "Lower the degree, or centre and scale x.",
        )
    return solution / (sizes if np.ndim(y) == 1 else sizes[:, None]), squares, design


@composite(
    np.polyfit,
    samples=[
        case(grid(5), ANY(5), 2),
        case(grid(4), REAL(4, 2), 1, w=POSITIVE(4), cov=True),
        case(grid(4), REAL(4), 1, cov="unscaled"),
        via(lambda x, y: np.polyfit(x, y, 1, full=True)[1:4:2], grid(4), REAL(4)),
    ],
)
def _polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    deg = int(deg)
    coefficients, squares, design = fitted(np.vander(as_floats(x), deg + 1), y, rcond, w)
    if full:
        singular = np.linalg.svdvals(design / np.linalg.norm(design, axis=0))
        cutoff = len(design) * np.finfo(np.result_type(design)).eps if rcond is None else rcond
        return coefficients, squares, deg + 1, singular, cutoff
    if not cov:
        return coefficients
    sizes = column_sizes(design)
    scaled = design / sizes
    covariance = np.linalg.inv(scaled.T @ scaled) / np.outer(sizes, sizes)
    if np.ndim(coefficients) == 2:
        covariance = covariance[:, :, None]
    if cov == "unscaled":
        return coefficients, covariance
    if len(design) <= deg + 1:
        raise ValueError("the number of data points must exceed order to scale the covariance")
    return coefficients, covariance * (squares / (len(design) - deg - 1))


@composite(np.roots, unstable_type=True, samples=[ANY(4), case([1.0, REAL(), POSITIVE()])])
def _roots(p: Any) -> Any:
    p = _untrimmed(p)
    if len(p) < 2:
        return np.zeros(0)
    shifts = np.eye(len(p) - 2, len(p) - 1, dtype=np.result_type(p, 0.0))
    roots = np.linalg.eigvals(np.concatenate([-p[None, 1:] / p[0], shifts]))
    if np.isrealobj(p) and np.all(np.imag(roots) == 0):  # From NumPy 2.5, `eigvals` is complex.
        roots = np.real(roots)
    return roots[numpys_order(roots, p)] if p[-1] == 0 else roots


@nondifferentiable
def numpys_order(roots: Any, p: Any) -> Any:
    """Return the order of `np.roots`, which takes the roots at zero out and puts them last."""
    return matching(roots, np.roots(p))


@nondifferentiable
def conjugate_closed(roots: Any) -> bool:
    return bool(np.all(np.sort(roots) == np.sort(np.conj(roots))))


@composite(np.poly, unstable_type=True, samples=[ANY(3), ANY(3, 3)])
def _poly(seq_of_zeros: Any) -> Any:
    roots = _coefficients(seq_of_zeros)
    if np.ndim(roots) == 2:
        return characteristic(roots)
    if len(roots) == 0:
        return np.float64(1)
    p = np.ones(1, np.result_type(roots))
    for root in roots:
        p = np.concatenate([p[:1], p[1:] - root * p[:-1], -root * p[-1:]])
    return np.copy(np.real(p)) if np.iscomplexobj(p) and conjugate_closed(roots) else p


@primitive
def characteristic(a: Any) -> Any:
    return np.poly(a)


@adjoint(characteristic, unstable_type=True, samples=[ANY(3, 3)])
def _characteristic(g: Any, ans: Any, a: Any) -> Any:
    # The slopes are the coefficients of the adjugate of `z - a`, which repeated roots do not upset.
    identity = np.eye(len(a), dtype=np.result_type(a))
    term, total = identity, -g[1] * identity
    for k in range(1, len(a)):
        term = a.T @ term + ans[k] * identity
        total = total - g[k + 1] * term
    return total


class Polynomial(Substitute, of=[np.poly1d]):
    """Stands for an `np.poly1d` whose coefficients carry a derivative."""

    _original = np.poly1d([1.0])

    def __init__(self, coeffs: Any) -> None:
        coeffs = coeffs if len(coeffs) else np.zeros(1, np.result_type(coeffs))
        self._terms = coeffs  # Leading zeros stay, since they may carry a derivative.

    @property
    def coeffs(self) -> Any:
        return _untrimmed(self._terms)

    c = coef = coefficients = coeffs

    def __call__(self, x: Any) -> Any:
        return np.polyval(self._terms, x)

    def deriv(self, m: int = 1) -> Polynomial:
        return Polynomial(np.polyder(self._terms, m))

    def integ(self, m: int = 1, k: Any = 0) -> Polynomial:
        return Polynomial(np.polyint(self._terms, m, k))

    def __add__(self, other: Any) -> Any:
        return _polyadd(self, other)

    def __sub__(self, other: Any) -> Any:
        return _polysub(self, other)

    def __rsub__(self, other: Any) -> Any:
        return _polysub(other, self)

    def __mul__(self, other: Any) -> Polynomial:
        return Polynomial(np.convolve(self._terms, _coefficients(other)))

    def __truediv__(self, other: Any) -> Any:
        is_scalar = not isinstance(other, (np.poly1d, Polynomial)) and np.ndim(other) == 0
        return Polynomial(self._terms / other) if is_scalar else _polydiv(self, other)

    def __neg__(self) -> Polynomial:
        return Polynomial(-self._terms)

    __radd__, __rmul__ = __add__, __mul__

    @property
    def roots(self) -> Any:
        return np.roots(self._terms)


@composite(
    np.poly1d,
    samples=[via(lambda p, x: (1 - np.poly1d(p).deriv() * np.poly1d(x))(x), ANY(4), ANY(2))],
)
def _poly1d(c_or_r: Any, r: bool = False) -> Any:
    return Polynomial(np.poly(c_or_r) if r else _coefficients(c_or_r))


_CUBIC = np.poly1d([1.0, -2.0, 0.0, 3.0])


@composite(np.poly1d.__call__, samples=[via(lambda x: _CUBIC(x), ANY(2))])
def _poly1d_call(self: Any, val: Any) -> Any:
    return np.polyval(self.coeffs, val)


def _arithmetic(name: str) -> None:
    """Beside an active value, NumPy's own object would pass for an array of its coefficients."""

    @composite(
        getattr(np.poly1d, name),
        needs_tape=True,
        samples=[via(lambda x: getattr(_CUBIC, name)(x)(0.3), POSITIVE())],
    )
    def operate(self: Any, other: Any) -> Any:
        return getattr(Polynomial(self.coeffs), name)(other)


for _name in ("add", "sub", "mul", "radd", "rsub", "rmul", "truediv"):
    _arithmetic(f"__{_name}__")
