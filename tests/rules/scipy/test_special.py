"""Special functions where their formulas are delicate, against integrals and known values."""

import math

import numpy as np
import pytest
from scipy import integrate, special

import tapec
from tapec_runtime.errors import NoRuleError
from tests.rules.checks import BACKENDS, assert_gradient


def integral(function, low, high):
    return integrate.quad(function, low, high, epsabs=0, epsrel=1e-12, limit=200)[0]


@pytest.mark.parametrize(
    ("a", "x"), [(0.01, 0.5), (0.5, 1e-3), (3.0, 2.0), (2.0, 80.0), (50.0, 5.0), (900.0, 930.0)]
)
def test_the_incomplete_gamma_function_in_its_shape(a, x):
    def integrand(t):
        return (math.log(t) - special.psi(a)) * math.exp((a - 1) * math.log(t) - t - math.lgamma(a))

    wanted = integral(integrand, 0, x) if x < a else -integral(integrand, x, 2 * x + 60)
    assert tapec.grad(lambda a: special.gammainc(a, x))(a) == pytest.approx(wanted, rel=1e-9, abs=0)


@pytest.mark.parametrize(("a", "b", "x"), [(2.0, 3.0, 0.3), (1.0, 0.05, 0.5), (200.0, 90.0, 0.2)])
def test_the_incomplete_beta_function_in_its_shape(a, b, x):
    def integrand(t):
        density = math.exp((a - 1) * math.log(t) + (b - 1) * math.log1p(-t) - special.betaln(a, b))
        return (math.log(t) - special.psi(a) + special.psi(a + b)) * density

    found = tapec.grad(lambda a: special.betainc(a, b, x))(a)
    assert found == pytest.approx(integral(integrand, 0, x), rel=1e-9, abs=0)


@pytest.mark.parametrize(("v", "x"), [(0.5, 0.01), (1.5, 2.0), (8.0, 30.0)])
def test_a_bessel_function_in_its_order(v, x):
    wanted = integral(lambda t: t * math.sinh(v * t) * math.exp(-x * math.cosh(t)), 0, 12)
    assert tapec.grad(lambda v: special.kv(v, x))(v) == pytest.approx(wanted, rel=1e-9, abs=0)


KNOWN = {
    "j1 at zero": (lambda x: special.j1(x), 0.0, 0.5),
    "i1e at zero": (lambda x: special.i1e(x), 0.0, 0.5),
    "spherical j1 at zero": (lambda x: special.spherical_jn(1, x), 0.0, 1 / 3),
    "exprel at zero": (lambda x: special.exprel(x), 0.0, 0.5),
    "boxcox at the logarithm": (lambda power: special.boxcox(math.e, power), 0.0, 0.5),
    "rgamma at a pole of gamma": (lambda x: special.rgamma(x), -3.0, -6.0),
    "ellipk at zero": (lambda m: special.ellipk(m), 0.0, math.pi / 8),
    "lambertw at zero": (lambda z: special.lambertw(z).real, 0.0, 1.0),
    "log_ndtr in the left tail": (lambda x: special.log_ndtr(x), -1e6, 1e6 + 1e-6),
    "expit in the right tail": (lambda x: special.expit(x), 50.0, math.exp(-50)),
    "xlogy at the origin": (lambda y: special.xlogy(0.0, y), 0.0, 0.0),
    "logsumexp of huge terms": (lambda x: special.logsumexp([x, 1e3, -np.inf]), 1e3, 0.5),
    "logsumexp in a zero weight": (lambda b: special.logsumexp([2.0, 1.0], b=[b, 1]), 0.0, math.e),
    "logsumexp of nothing": (
        lambda x: np.logaddexp(special.logsumexp(x * np.ones(0)), x),
        2.0,
        1.0,
    ),
    "an impossible state": (
        lambda x: special.logsumexp(special.logsumexp(x + np.array([[0], [-np.inf]]), axis=1)),
        1.0,
        1.0,
    ),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", KNOWN)
def test_known_derivative(name, backend):
    function, x, wanted = KNOWN[name]
    assert tapec.grad(function, backend=backend)(x) == pytest.approx(wanted, rel=1e-12, abs=0)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "function", [lambda a: special.hyp1f1(a, 2.0, 0.5), lambda s: special.zeta(s)]
)
def test_a_parameter_with_no_derivative_is_refused(function, backend):
    with pytest.raises(NoRuleError):
        tapec.grad(function, backend=backend)(1.5)


@pytest.mark.parametrize("backend", ["tape", "numpy"])
@pytest.mark.parametrize("x", [49.0, 51.0, 1e4, 1e9])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: special.erfcx(x),
        lambda x: special.dawsn(-x),
        lambda x: special.wofz(x * (0.6 + 0.8j)).real,
    ],
)
def test_slopes_keep_their_digits_far_out(f, x, backend):
    step = 1e-5 * x
    wanted = (f(x + step) - f(x - step)) / (2 * step)
    assert tapec.grad(f, backend=backend)(x) == pytest.approx(wanted, rel=1e-8, abs=0)


@pytest.mark.parametrize("backend", ["tape", "numpy"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_boxcox_of_data_with_a_zero(backend):
    data = np.array([0.0, 0.5, 2.0])

    def f(power):
        return np.sum(special.boxcox(data, power) + special.boxcox1p(data - 1, power) ** 2)

    assert_gradient(f, 0.7, backend=backend)
    assert not np.isfinite(tapec.grad(f, backend=backend)(-0.7))
