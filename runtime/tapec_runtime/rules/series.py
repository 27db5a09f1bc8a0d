"""`numpy.polynomial`: series in powers, and in the five families of orthogonal polynomials.

A family is given by its three-term recurrence, from which one set of composites serves all.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import polynomial

from tapec_runtime import kernels
from tapec_runtime.errors import NoRuleError
from tapec_runtime.registry import composite, lookup, nondifferentiable
from tapec_runtime.rules.calculus import grid
from tapec_runtime.rules.operands import as_array, as_floats
from tapec_runtime.rules.polynomials import fitted
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import ANY, POSITIVE, REAL, case, via
from tapec_runtime.tape.graph import plain
from tapec_runtime.tape.rebinding import rebound

#: `following(k, x, p[k], p[k - 1])` is `p[k + 1]`, where `p[0]` is 1 and `p[-1]` is 0.
Recurrence = Callable[[int, Any, Any, Any], Any]


class Family(NamedTuple):
    """A class of series, by its name and NumPy's functions on its coefficients."""

    name: str
    kind: Any
    val: Callable[..., Any]
    der: Callable[..., Any]
    integ: Callable[..., Any]
    mul: Callable[..., Any]

    def __deepcopy__(self, memo: Any) -> Family:
        return self


_KINDS = ("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE")
_EXAMPLES = {name: getattr(polynomial, name)([1.0]) for name in _KINDS}
_BASE: Any = polynomial.Polynomial.__base__


class Series(Substitute, of=[polynomial.Polynomial]):
    """Stands for a series, such as a `Chebyshev`, whose coefficients carry a derivative."""

    __array_ufunc__ = None

    def __init__(self, coef: Any, domain: Any, window: Any, symbol: str, family: Family) -> None:
        self._coef, self._family = coef, family
        self.domain, self.window, self.symbol = np.copy(domain), np.copy(window), symbol
        #: NumPy's arithmetic would have dropped its trailing zeros, whose derivatives may matter.
        self._is_trimmed = False

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return self._family.kind  # As a constant, which the compiler can read.

    @property
    def _original(self) -> Any:
        return _EXAMPLES[self._family.name]

    def _left_behind(self) -> Any:
        coef = plain(self._coef)
        coef = polynomial.polyutils.trimseq(coef) if self._is_trimmed else coef
        return self._family.kind(coef, plain(self.domain), plain(self.window), self.symbol)

    @property
    def coef(self) -> Any:
        if self._is_trimmed and len(self._coef) > 1 and self._coef[-1] == 0:
            raise NoRuleError(
                "NumPy drops the last coefficient of this series because it is zero, so the "
                "coefficients have no derivative here.",
                "Evaluate the series, or compute with arrays of coefficients.",
            )
        return self._coef

    @coef.setter
    def coef(self, coef: Any) -> None:
        self._coef, self._is_trimmed = coef, False

    def __len__(self) -> int:
        return len(self.coef)

    def __bool__(self) -> bool:
        return True

    def degree(self) -> int:
        return len(self.coef) - 1

    def mapparms(self) -> tuple[Any, Any]:
        old, new = self.domain, self.window
        width = old[1] - old[0]
        return (old[1] * new[0] - old[0] * new[1]) / width, (new[1] - new[0]) / width

    def __call__(self, arg: Any) -> Any:
        offset, scale = self.mapparms()
        return self._family.val(offset + scale * _points(arg), self._coef)

    def deriv(self, m: int = 1) -> Series:
        return self._with(self._family.der(self._coef, m, self.mapparms()[1]), self._is_trimmed)

    def integ(self, m: int = 1, k: Any = (), lbnd: Any = None) -> Series:
        offset, scale = self.mapparms()
        start = 0 if lbnd is None else offset + scale * lbnd
        return self._with(self._family.integ(self._coef, m, k, start, 1 / scale), self._is_trimmed)

    def __add__(self, other: Any) -> Series:
        a, b = self._coef, self._coefficients_of(other)
        length = max(len(a), len(b))
        return self._with(np.pad(a, (0, length - len(a))) + np.pad(b, (0, length - len(b))))

    def __mul__(self, other: Any) -> Series:
        a, b = self._coef, self._coefficients_of(other)
        return self._with(table_of_products(self._family.mul, a, b) @ b @ a)

    def __pow__(self, other: Any) -> Series:
        if int(other) != other or not 0 <= other <= polynomial.Polynomial.maxpower:
            raise ValueError("Power must be a non-negative integer, and not too large.")
        product = self._with(np.ones(1))
        for _ in range(int(other)):
            product = product * self
        return product

    def __truediv__(self, other: Any) -> Series:
        if isinstance(other, (Series, _BASE)) or np.ndim(other):
            raise TypeError("A series can be divided only by a number.")
        if other == 0:
            raise ZeroDivisionError
        return self._with(self._coef / other)

    def __pos__(self) -> Series:
        return self

    def __neg__(self) -> Series:
        return self._with(-self._coef, self._is_trimmed)

    def __sub__(self, other: Any) -> Series:
        return self + -self._coefficients_of(other)

    def __rsub__(self, other: Any) -> Series:
        return -self + other

    __radd__, __rmul__ = __add__, __mul__

    def _coefficients_of(self, other: Any) -> Any:
        if isinstance(other, Series):
            is_alike, coef = other._family.name == self._family.name, other._coef
        elif hasattr(other, "mapparms"):
            is_alike, coef = isinstance(other, self._family.kind), other.coef
        else:
            coef = np.atleast_1d(as_floats(other))
            if np.ndim(coef) > 1:
                raise TypeError("A series cannot be combined with an array of several axes.")
            return coef
        if not is_alike or np.any((self.domain != other.domain) | (self.window != other.window)):
            raise TypeError("The two series differ in their kind, domain or window.")
        if self.symbol != other.symbol:
            raise ValueError("Polynomial symbols differ")
        return coef

    def _with(self, coef: Any, is_trimmed: bool = True) -> Series:
        series = Series(coef, self.domain, self.window, self.symbol, self._family)
        series._is_trimmed = is_trimmed
        return series


def _points(x: Any) -> Any:
    if isinstance(x, (Series, _BASE)):
        raise NoRuleError(
            "A series of a series has no derivative.", "Evaluate one, and then the other."
        )
    return as_array(x)


def _register(kind: Any, module: Any, prefix: str, following: Recurrence) -> None:
    names = "val", "val2d", "vander", "der", "int", "mul", "fit"
    val, val2d, vander, der, integ, mul, fit = (getattr(module, prefix + name) for name in names)

    @composite(
        val, samples=[case(ANY(), ANY(4)), case(ANY(2), ANY(3, 2)), case(ANY(2), [1, ANY()])]
    )
    def value(x: Any, c: Any, tensor: bool = True) -> Any:
        x, c = _points(x), as_array(c)
        if np.ndim(c) == 0:
            c = np.reshape(c, (1,))
        if _is_narrow(x) and wraps_around(val, x, len(c)):
            raise NoRuleError(
                "NumPy's arithmetic wraps around at these narrow integers.",
                "Convert them to float.",
            )
        x = as_floats(x)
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
        x = as_floats(x)
        x = np.reshape(x, (1,)) if np.ndim(x) == 0 else x
        columns = [np.zeros_like(x), np.ones_like(x)]
        for k in range(deg):
            columns.append(following(k, x, columns[-1], columns[-2]))
        return np.stack(columns[1:], axis=-1)

    @composite(der, samples=[ANY(4), case(ANY(2, 4), 2, POSITIVE(), axis=1)])
    def derivative(c: Any, m: int = 1, scl: Any = 1, axis: int = 0) -> Any:
        c = np.moveaxis(np.atleast_1d(as_array(c)), axis, 0)
        return np.copy(np.moveaxis(_applied(der, c, m) * as_floats(scl) ** m, 0, axis), "C")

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
    def least_squares(x: Any, y: Any, deg: Any, rcond: Any = None, *, w: Any = None) -> Any:
        if np.ndim(deg) == 0:
            return fitted(design(x, deg), y, rcond, w)[0]
        terms = np.sort(deg)
        found = fitted(design(x, terms[-1])[:, terms], y, rcond, w)[0]
        return kernels.scatter(found, (terms[-1] + 1, *np.shape(found)[1:]), terms)

    @composite(
        kind,
        samples=[
            via(lambda c, x: kind(c, [0, 3]).deriv().integ(lbnd=1)(x), ANY(4), ANY(2)),
            via(lambda a, b: (1 - kind(a) ** 2 * kind(b) / 3 - kind(b))(0.3), ANY(2), ANY(3)),
        ],
    )
    def series(coef: Any, domain: Any = None, window: Any = None, symbol: str = "x") -> Any:
        domain = as_floats(kind.domain if domain is None else domain)
        window = as_floats(kind.window if window is None else window)
        family = Family(kind.__name__, kind, val, der, integ, mul)
        return Series(np.copy(np.atleast_1d(as_floats(coef))), domain, window, symbol, family)


def _is_narrow(x: Any) -> bool:
    dtype = np.result_type(x)
    return np.issubdtype(dtype, np.integer) and dtype != np.int64


@nondifferentiable
def wraps_around(evaluate: Callable[..., Any], x: Any, length: int) -> bool:
    """Tell whether a series has other values at some integers than at the same floats."""
    with np.errstate(all="ignore"):
        c = np.sqrt(np.arange(2.0, length + 2))
        return not np.allclose(evaluate(x, c), evaluate(np.asarray(x, float), c), equal_nan=True)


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
    return self._val(offset + scale * _points(arg), self.coef)


def _arithmetic(name: str) -> None:
    """NumPy's own operator would take an active operand for a coefficient of class `object`."""

    @composite(
        getattr(polynomial.Polynomial, name),
        needs_tape=True,
        samples=[via(lambda x: getattr(_FIXED, name)(x)(0.3), POSITIVE())],
    )
    def operate(self: Any, other: Any) -> Any:
        rule: Any = lookup(next(filter(lookup, type(self).__mro__)))
        series = rebound(rule.body)(self.coef, self.domain, self.window, self.symbol)
        return getattr(series, name)(other)


for _name in ("__add__", "__sub__", "__mul__", "__radd__", "__rsub__", "__rmul__", "__truediv__"):
    _arithmetic(_name)
