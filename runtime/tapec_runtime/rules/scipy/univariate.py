"""The methods of SciPy's distributions of one variable, frozen or not, from their standard forms.

As in SciPy, a point outside the support has density zero, and invalid parameters give NaN.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from tapec_runtime.errors import NoRuleError
from tapec_runtime.introspection import signature_of
from tapec_runtime.registry import composite, nondifferentiable
from tapec_runtime.rules.operands import as_array, as_reals
from tapec_runtime.rules.scipy.families import CONTINUOUS, DISCRETE, MOMENTS, Family
from tapec_runtime.rules.substitutes import Substitute
from tapec_runtime.samples import POSITIVE, REAL, UNIT, Domain, case, via
from tapec_runtime.tape.graph import plain

_FAMILIES = CONTINUOUS | DISCRETE
_SHAPES = {
    name: tuple((getattr(stats, name).shapes or "").replace(",", " ").split()) for name in _FAMILIES
}
_NAN = np.float64("nan")  # Makes the result double, as SciPy's is.


def _parameters(name: str, args: Any, kwds: Any) -> tuple[Any, Any, Any]:
    """Return the shapes, location and scale. The scale is NaN where any of them is invalid."""
    names = (*_SHAPES[name], "loc") if name in DISCRETE else (*_SHAPES[name], "loc", "scale")
    given = {
        "loc": 0,
        "scale": 1,
        **{names[k]: args[k] for k in range(min(len(args), len(names)))},
        **kwds,
    }
    surplus = [key for key in kwds if key not in names[len(args) :]]
    if surplus or len(args) > len(names) or len(given) != len(_SHAPES[name]) + 2:
        raise TypeError(f"scipy.stats.{name} takes the parameters {names}")
    shapes = [as_reals(given[key]) for key in _SHAPES[name]]
    scale, check = as_reals(given["scale"]), _FAMILIES[name].valid
    valid = scale > 0
    for condition in [shape > 0 for shape in shapes] if check is None else [check(*shapes)]:
        valid = valid & condition
    return shapes, as_reals(given["loc"]), np.where(valid, scale, _NAN)


def _scalar(result: Any) -> Any:
    return result[()] if np.ndim(result) == 0 else result


def _logpdf(name: str, x: Any, shapes: Any, loc: Any, scale: Any) -> Any:
    family, z = _FAMILIES[name], (x - loc) / scale
    if family.support is None:
        return family.logpdf(z, *shapes) - np.log(scale)
    low, high, inside = family.support(*shapes)
    outside = (z <= low) | (z >= high) if family.is_open else (z < low) | (z > high)
    if name in DISCRETE:
        outside, z = outside | (np.floor(z) < z), np.floor(z)
    return np.where(
        outside, -np.inf, family.logpdf(np.where(outside, inside, z), *shapes)
    ) - np.log(scale)


def _formula(name: str, method: str) -> Any:
    formula = getattr(_FAMILIES[name], method)
    if formula is None:
        raise NoRuleError(f"scipy.stats.{name}.{method} has no derivative.")
    return formula


def _support(name: str, shapes: Any) -> Any:
    support = _FAMILIES[name].support
    return (-np.inf, np.inf, 0.0) if support is None else support(*shapes)


def _probability(name: str, method: str, z: Any, shapes: Any) -> Any:
    low, high, inside = _support(name, shapes)
    if name in DISCRETE:
        z = np.floor(z)
    below, above = z < low if name in DISCRETE else z <= low, z >= high
    z = np.where(below | above, inside, z)
    if method in ("logcdf", "logsf"):
        never, always = -np.inf, 0.0
        exact = getattr(_FAMILIES[name], method)
        value = _logarithm(name, method[3:], z, shapes) if exact is None else exact(z, *shapes)
    else:
        never, always, value = 0.0, 1.0, _formula(name, method)(z, *shapes)
    at_start, at_end = (never, always) if method in ("cdf", "logcdf") else (always, never)
    return _scalar(np.where(below, at_start, np.where(above, at_end, value)))


def _quantile(name: str, p: Any, shapes: Any) -> Any:
    low, high, _ = _support(name, shapes)
    within = (p > 0) & (p < 1)
    at_ends = np.where(p == 0, low, np.where(p == 1, high, np.nan))
    return np.where(within, _formula(name, "ppf")(np.where(within, p, 0.5), *shapes), at_ends)


def _logarithm(name: str, method: str, z: Any, shapes: Any) -> Any:
    tail = _formula(name, method)(z, *shapes)
    other = _formula(name, "sf" if method == "cdf" else "cdf")(z, *shapes)
    return np.where(other < 0.5, np.log1p(-np.minimum(other, 0.5)), np.log(tail))


def evaluate(name: str, method: str, x: Any, args: Any, kwds: Any) -> Any:
    """Return `getattr(stats, name).method(x, *args, **kwds)`."""
    x = as_reals(x)
    shapes, loc, scale = _parameters(name, args, kwds)
    if method in ("logpdf", "logpmf"):
        return _logpdf(name, x, shapes, loc, scale)
    if method in ("pdf", "pmf"):
        logarithm = _logpdf(name, x, shapes, loc, scale)
        # Discarding it keeps the derivative at zero where `x` is infinite.
        return _scalar(np.where(logarithm == -np.inf, 0.0, np.exp(logarithm)))
    if method == "ppf":
        return loc + scale * _quantile(name, x, shapes)
    return _probability(name, method, (x - loc) / scale, shapes)


class Frozen(Substitute):
    """Stands for a frozen distribution whose parameters carry a derivative.

    Like SciPy's, it reads its parameters at each call.
    """

    def __init__(self, name: str, args: Any, kwds: Any) -> None:
        self._name, self.args, self.kwds = name, args, kwds

    def _left_behind(self) -> Any:
        return getattr(stats, self._name)(*plain(self.args), **plain(self.kwds))

    def cdf(self, x: Any) -> Any:
        return evaluate(self._name, "cdf", x, self.args, self.kwds)

    def logcdf(self, x: Any) -> Any:
        return evaluate(self._name, "logcdf", x, self.args, self.kwds)

    def sf(self, x: Any) -> Any:
        return evaluate(self._name, "sf", x, self.args, self.kwds)

    def logsf(self, x: Any) -> Any:
        return evaluate(self._name, "logsf", x, self.args, self.kwds)

    def ppf(self, q: Any) -> Any:
        return evaluate(self._name, "ppf", q, self.args, self.kwds)

    def median(self) -> Any:
        return self.ppf(0.5)

    def _moments(self) -> tuple[Any, Any]:
        if self._name not in MOMENTS:
            raise NoRuleError(f"The moments of scipy.stats.{self._name} have no derivative.")
        shapes, loc, scale = _parameters(self._name, self.args, self.kwds)
        mean, variance = MOMENTS[self._name](*shapes)
        return loc + scale * mean, scale**2 * variance + np.zeros_like(loc)

    def mean(self) -> Any:
        return self._moments()[0]

    def var(self) -> Any:
        return self._moments()[1]

    def std(self) -> Any:
        return np.sqrt(self.var())


class Continuous(Frozen):
    _original = stats.norm()

    def logpdf(self, x: Any) -> Any:
        return evaluate(self._name, "logpdf", x, self.args, self.kwds)

    def pdf(self, x: Any) -> Any:
        return evaluate(self._name, "pdf", x, self.args, self.kwds)


class Discrete(Frozen):
    _original = stats.poisson(1.0)

    def logpmf(self, k: Any) -> Any:
        return evaluate(self._name, "logpmf", k, self.args, self.kwds)

    def pmf(self, k: Any) -> Any:
        return evaluate(self._name, "pmf", k, self.args, self.kwds)


def _register_method(name: str, method: str) -> None:
    shapes = _FAMILIES[name].examples or (POSITIVE(),) * len(_SHAPES[name])
    if name in DISCRETE:
        sample = case(np.array([1, 2]) if name == "geom" else np.array([0]), *shapes)
        sample = sample if name in ("geom", "bernoulli") else case(np.array([0, 2]), *shapes)
    else:
        inside = UNIT(2) if method == "ppf" else Domain(1.5, 1.9)(2)
        scale = Domain(0.9, 1.1) if name == "pareto" else Domain(2.2, 2.5)
        sample = case(inside, *shapes, Domain(-0.2, 0.2)(), scale=scale())

    @composite(getattr(getattr(stats, name), method), samples=[sample])
    def body(*args: Any, **kwds: Any) -> Any:
        if args:
            return evaluate(name, method, args[0], args[1:], kwds)
        point = "q" if method == "ppf" else "k" if name in DISCRETE else "x"
        return evaluate(
            name, method, kwds[point], (), {k: v for k, v in kwds.items() if k != point}
        )


def _register(name: str, family: Family) -> None:
    methods = ["logpmf", "pmf"] if name in DISCRETE else ["logpdf", "pdf"]
    methods += ["cdf", "logcdf", "sf", "logsf"] if family.cdf else []
    for method in [*methods, "ppf"] if family.ppf else methods:
        _register_method(name, method)
    distribution = getattr(stats, name)
    shapes = family.examples or (POSITIVE(),) * len(_SHAPES[name])
    if name in DISCRETE:
        sample = via(lambda *shapes: distribution(*shapes).pmf(1), *shapes)
    else:
        sample = via(
            lambda *args: distribution(*args).pdf(0.7),
            *shapes,
            Domain(-1.2, -1)(),
            Domain(1.2, 1.6)(),
        )

    @composite(distribution, samples=[sample])
    def freeze(*args: Any, **kwds: Any) -> Any:
        return (Discrete if name in DISCRETE else Continuous)(name, args, kwds)


for _name, _family in _FAMILIES.items():
    _register(_name, _family)


@nondifferentiable
def name_of_frozen(frozen: Any) -> str:
    name = frozen.dist.name
    if name not in _FAMILIES or type(frozen.dist) is not type(getattr(stats, name)):
        raise NoRuleError(
            f"The distribution {name!r} has no derivative.",
            f"Those that have are {', '.join(sorted(_FAMILIES))}.",
        )
    return name


def _register_frozen(method: str, frozen: Any) -> None:
    bound, signature = getattr(frozen, method), signature_of(getattr(type(frozen), method))

    @composite(
        getattr(type(frozen), method), needs_tape=True, samples=[via(lambda x: bound(x), UNIT(2))]
    )
    def body(self: Any, *args: Any, **kwds: Any) -> Any:
        point = signature.bind(self, *args, **kwds).args[1]
        return evaluate(name_of_frozen(self), method, point, self.args, self.kwds)


_PRIOR = stats.gamma(2.0, scale=1.5)
for _method in ("logpdf", "pdf", "cdf", "logcdf", "sf", "logsf", "ppf"):
    _register_frozen(_method, _PRIOR)


@composite(stats.entropy, samples=[POSITIVE(3), case(POSITIVE(2, 3), POSITIVE(2, 3), 2, axis=1)])
def _entropy(pk: Any, qk: Any = None, base: Any = None, axis: int = 0) -> Any:
    pk = as_array(pk)
    if qk is not None:
        pk, qk = np.broadcast_arrays(pk, as_array(qk))
    pk = pk / np.sum(pk, axis=axis, keepdims=True)
    if qk is None:
        total = np.sum(special.entr(pk), axis=axis)
    else:
        total = np.sum(special.rel_entr(pk, qk / np.sum(qk, axis=axis, keepdims=True)), axis=axis)
    return total if base is None else total / math.log(base)


@composite(stats.zscore, samples=[REAL(4), case(REAL(2, 3), axis=1, ddof=1)])
def _zscore(a: Any, axis: Any = 0, ddof: int = 0) -> Any:
    a = as_array(a)
    mean = np.mean(a, axis=axis, keepdims=True)
    spread = np.std(a, axis=axis, ddof=ddof, keepdims=True)
    # SciPy takes a spread that is only rounding error for none.
    is_constant = spread <= np.finfo(np.result_type(spread)).eps * np.abs(mean)
    return (a - mean) / np.where(is_constant, np.nan, spread)
