"""`numpy.polynomial`: series in powers, and in the five families of orthogonal polynomials.

A family is given by its three-term recurrence, from which one set of composites serves all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import polynomial

from tapec_runtime import kernels
from tapec_runtime.registry import composite, lookup, nondifferentiable
from tapec_runtime.rules.calculus import grid
from tapec_runtime.rules.operands import as_array, as_floats
from tapec_runtime.rules.polynomials import fitted
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via
from tapec_runtime.tape.rebinding import rebound

#: `following(k, x, p[k], p[k - 1])` is `p[k + 1]`, where `p[0]` is 1 and `p[-1]` is 0.
Recurrence = Callable[[int, Any, Any, Any], Any]


class Family(NamedTuple):
    """A class of series, by its name and NumPy's functions on its coefficients."""

    name: str
    val: Callable[..., Any]
    der: Callable[..., Any]
    integ: Callable[..., Any]
    mul: Callable[..., Any]


class Series(Substitute):
    """Stands for a series, such as a `Chebyshev`, whose coefficients carry a derivative."""

    __array_ufunc__ = None

    def __init__(self, coef: Any, offset: Any, scale: Any, family: Family) -> None:
        self.coef = coef
        self._offset, self._scale, self._family = offset, scale, family

    def __call__(self, x: Any) -> Any:
        return self._family.val(self._offset + self._scale * as_array(x), self.coef)

    def deriv(self, m: int = 1) -> Series:
        return self._with(self._family.der(self.coef, m, self._scale))

    def integ(self, m: int = 1, k: Any = (), lbnd: Any = None) -> Series:
        start = 0 if lbnd is None else self._offset + self._scale * lbnd
        return self._with(self._family.integ(self.coef, m, k, start, 1 / self._scale))

    def __add__(self, other: Any) -> Series:
        a, b = self.coef, self._coefficients_of(other)
        length = max(len(a), len(b))
        return self._with(np.pad(a, (0, length - len(a))) + np.pad(b, (0, length - len(b))))

    def __mul__(self, other: Any) -> Series:
        a, b = self.coef, self._coefficients_of(other)
        return self._with(table_of_products(self._family.mul, a, b) @ b @ a)

    def __pow__(self, power: int) -> Series:
        if power < 0:
            raise ValueError("Power must be a non-negative integer.")
        product = self._with(np.ones(1))
        for _ in range(power):
            product = product * self
        return product

    def __truediv__(self, divisor: Any) -> Series:
        return self._with(self.coef / np.reshape(divisor, ()))

    def __neg__(self) -> Series:
        return self._with(-self.coef)

    def __sub__(self, other: Any) -> Series:
        return -(-self + other)

    def __rsub__(self, other: Any) -> Series:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def _coefficients_of(self, other: Any) -> Any:
        if isinstance(other, Series):
            basis: Any = other._family.name, other._offset, other._scale
        elif hasattr(other, "mapparms"):
            basis = type(other).__name__, *other.mapparms()
        else:
            return np.atleast_1d(as_array(other))
        if basis[0] != self._family.name or basis[1] != self._offset or basis[2] != self._scale:
            raise TypeError("The two series differ in their kind, domain or window.")
        return other.coef

    def _with(self, coef: Any) -> Series:
        return Series(coef, self._offset, self._scale, self._family)


def _register(kind: Any, module: Any, prefix: str, following: Recurrence) -> None:
    names = "val", "val2d", "vander", "der", "int", "mul", "fit"
    val, val2d, vander, der, integ, mul, fit = (getattr(module, prefix + name) for name in names)

    @composite(
        val, samples=[case(ANY(), ANY(4)), case(ANY(2), ANY(3, 2)), case(ANY(2), [1, ANY()])]
    )
    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        x, c = as_floats(x), as_array(c)
        if np.ndim(c) == 0:
            c = np.reshape(c, (1,))
        if tensor and np.ndim(c) > 1:
            c = np.reshape(c, np.shape(c) + (1,) * np.ndim(x))
        previous = 0.0 * x
        current = previous + 1
        total = c[0] * current
        for k in range(len(c) - 1):
            previous, current = current, following(k, x, current, previous)
            total = total + c[k + 1] * current
        return total

    @composite(val2d, samples=[case(ANY(2), ANY(2), ANY(2, 3))])
    def surface(x: Any, y: Any, c: Any) -> Any:
        return value(y, value(x, c), False)

    @composite(vander, samples=[case(ANY(2), 3)])
    def design(x: Any, deg: int) -> Any:
        x = as_array(x)
        x = np.reshape(x, (1,)) if np.ndim(x) == 0 else x
        columns = [np.zeros_like(x), np.ones_like(x)]
        for k in range(deg):
            columns.append(following(k, x, columns[-1], columns[-2]))
        return np.stack(columns[1:], axis=-1)

    @composite(der, samples=[ANY(4), case(ANY(2, 4), 2, POSITIVE(), axis=1)])
    def derivative(c: Any, m: int = 1, scl: Any = 1, axis: int = 0) -> Any:
        c = np.moveaxis(np.atleast_1d(as_array(c)), axis, 0)
        return np.copy(np.moveaxis(_applied(der, c, m) * scl**m, 0, axis), "C")

    @composite(integ, samples=[ANY(3), case(ANY(2, 2), 2, [REAL()], REAL(), POSITIVE(), axis=1)])
    def integral(
        c: Any, m: int = 1, k: Any = (), lbnd: Any = 0, scl: Any = 1, axis: int = 0
    ) -> Any:
        c, k = np.moveaxis(np.atleast_1d(as_array(c)), axis, 0), np.atleast_1d(as_array(k))
        if not len(k) <= m:
            raise ValueError("The order must be at least the number of integration constants.")
        for order in range(m):
            c = _applied(integ, c * scl, 1)
            constant = c[:1] + (k[order] if order < len(k) else 0) - value(lbnd, c)
            c = np.concatenate([kernels.cast(constant, np.result_type(c)), c[1:]])
        return np.copy(np.moveaxis(c, 0, axis), "C")

    @composite(fit, samples=[case(grid(5), REAL(5), 2, w=POSITIVE(5))])
    def least_squares(x: Any, y: Any, deg: int, rcond: Any = None, *, w: Any = None) -> Any:
        return fitted(design(x, deg), y, rcond, w)[0]

    @composite(
        kind,
        samples=[
            via(lambda c, x: kind(c, [0, 3]).deriv().integ(lbnd=1)(x), ANY(4), ANY(2)),
            via(lambda a, b: (1 - kind(a) ** 2 * kind(b) / 3 - kind(b))(0.3), ANY(2), ANY(3)),
        ],
    )
    def series(coef: Any, domain: Any = None, window: Any = None) -> Any:
        old = kind.domain if domain is None else domain
        new = kind.window if window is None else window
        scale = (new[1] - new[0]) / (old[1] - old[0])
        family = Family(kind.__name__, val, der, integ, mul)
        return Series(np.atleast_1d(as_array(coef)), new[0] - scale * old[0], scale, family)


@nondifferentiable
def matrix_of(operation: Callable[..., Any], c: Any, m: int) -> Any:
    """Return the matrix of differentiating or integrating a series `m` times."""
    return operation(np.eye(len(c), dtype=np.result_type(c, 0.0)), m)


@nondifferentiable
def table_of_products(multiply: Callable[..., Any], a: Any, b: Any) -> Any:
    """Return, at `[k, i, j]`, coefficient `k` of the product of terms `i` and `j`."""
    table = np.zeros((len(a) + len(b) - 1, len(a), len(b)))
    for i, j in np.ndindex(len(a), len(b)):
        table[: i + j + 1, i, j] = multiply(np.eye(i + 1)[i], np.eye(j + 1)[j])
    return table


def _applied(operation: Callable[..., Any], c: Any, m: int) -> Any:
    return np.tensordot(matrix_of(operation, c, m), c, 1)


_register(polynomial.Polynomial, polynomial.polynomial, "poly", lambda k, x, p, q: x * p)
_register(
    polynomial.Chebyshev, polynomial.chebyshev, "cheb", lambda k, x, p, q: min(k + 1, 2) * x * p - q
)
_register(
    polynomial.Legendre,
    polynomial.legendre,
    "leg",
    lambda k, x, p, q: ((2 * k + 1) * x * p - k * q) / (k + 1),
)
_register(
    polynomial.Laguerre,
    polynomial.laguerre,
    "lag",
    lambda k, x, p, q: ((2 * k + 1 - x) * p - k * q) / (k + 1),
)
_register(polynomial.Hermite, polynomial.hermite, "herm", lambda k, x, p, q: 2 * (x * p - k * q))
_register(polynomial.HermiteE, polynomial.hermite_e, "herme", lambda k, x, p, q: x * p - k * q)

_FIXED = polynomial.Legendre([1.0, -2.0, 3.0], [0, 2])


@composite(polynomial.Polynomial.__call__, samples=[via(lambda x: _FIXED(x), ANY(2))])
def _call(self: Any, arg: Any) -> Any:
    offset, scale = self.mapparms()
    return self._val(offset + scale * as_array(arg), self.coef)


def _arithmetic(name: str) -> None:
    """NumPy's own operator would take an active operand for a coefficient of class `object`."""

    @composite(
        getattr(polynomial.Polynomial, name),
        needs_tape=True,
        samples=[via(lambda x: getattr(_FIXED, name)(x)(0.3), REAL())],
    )
    def operate(self: Any, other: Any) -> Any:
        rule: Any = lookup(next(filter(lookup, type(self).__mro__)))
        series = rebound(rule.body)(self.coef, self.domain, self.window)
        return getattr(series, name)(other)


for _name in ("__add__", "__sub__", "__mul__", "__radd__", "__rsub__", "__rmul__"):
    _arithmetic(_name)
