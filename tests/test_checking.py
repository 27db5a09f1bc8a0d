import math

import numpy as np
import pytest

import tapec
from tapec import check_grad


def overwrites(x, rng):
    x[1:] *= np.sin(x[:-1]) * rng.uniform() * np.random.uniform()
    return x


SMOOTH = {
    "nest": (lambda p, n: {"y": p["w"] ** n * p["b"][0]}, {"w": np.ones(2), "b": (0.5, 3)}, 3),
    "complex": (lambda z: z * np.abs(z), np.array([1 + 2j, -0.5j])),
    "single": (lambda x: np.sum(np.cos(x) ** 2), np.float32([0.3, np.pi, 100])),
    "large": (lambda x: np.tanh(x * x[::-1]), np.linspace(-1, 2, 60)),
    "tiny": (lambda x: math.log(x), 1e-12),
    "huge": (lambda x: np.sin(x[0]) + 1e-9 * x[1] ** 2, np.array([1e6, 1e9])),
    "fast": (lambda x: np.sin(1e6 * x), 0.3),
    "narrow": (lambda x: np.exp(-(((x - 1) * 1e5) ** 2)), 1.00001),
    "offset": (lambda x: 1e12 + np.sin(x), 0.3),
    "cancelling": (lambda x: (1e8 + np.sin(x)) - 1e8, 0.3),
    "stationary": (lambda x: (x - 1) ** 3, 1.0),
    "near a kink": (lambda x: np.maximum(x, 0).sum(), np.array([-1e-6, 1e-6, 2])),
    "integer": (lambda x: x**2, 3),
}


@pytest.mark.parametrize("name", SMOOTH)
def test_right_derivatives_pass(name):
    check_grad(*SMOOTH[name], backend="tape")


def test_the_arguments_are_left_alone():
    x, rng = np.array([0.3, 0.5, 0.9]), np.random.default_rng(0)
    check_grad(overwrites, x, rng)
    assert x.tolist() == [0.3, 0.5, 0.9] and rng.uniform() == np.random.default_rng(0).uniform()


def skewed(factors):
    return tapec.custom_gradient(lambda x: (np.sin(x), lambda g: g * np.cos(x) * factors))


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("size", [4, 200])
def test_the_element_is_named(mode, size):
    factors = np.ones(size)
    factors[3] = 1.001
    sine = skewed(factors)
    message = (
        rf"(?s){mode} mode.*order 1.*argument 1 \(p\).*p\['w'\]\[3\].* 1\.001 .*give (1|0\.9999)"
    )
    with pytest.raises(AssertionError, match=message) as caught:
        check_grad(lambda a, p: a * sine(p["w"]).sum(), 1.0, {"w": np.zeros(size)}, modes=mode)
    assert isinstance(caught.value, tapec.TapecError)


@pytest.mark.parametrize("x", [1e-20, 0.5, 1e5, np.float32(0.5), 0.5 + 1j])
@pytest.mark.parametrize("factor", [0.0, 1.05, np.nan])
def test_a_wrong_gradient_is_caught_at_any_scale(x, factor):
    with pytest.raises(tapec.GradientCheckError):
        check_grad(skewed(factor), x, order=1)


def test_a_rule_that_is_wrong_only_at_second_order():
    def cube(x):
        return x**3

    tapec.rules.elementwise(cube, lambda g, ans, x: g * 3 * x * tapec.stop_gradient(x))
    check_grad(lambda x: cube(x), 2.0, order=1)
    with pytest.raises(tapec.GradientCheckError, match=r"(?s)order 2.*gives 6 .*give 12"):
        check_grad(lambda x: cube(x), 2.0)


@pytest.mark.parametrize("modes", ["forward", "reverse"])
def test_options(modes):
    def f(x, *, scale):
        return np.exp(scale * x), "extra"

    check_grad(f, 0.4, kwargs={"scale": 2.0}, has_aux=True, order=3, modes=modes, backend="numpy")
    check_grad(skewed(1.05), 0.4, rtol=0.1, step=1e-3, modes=modes)


def test_misuse():
    for options in {"modes": "sideways"}, {"order": 0}, {"step": 0}, {"rtol": "tight"}:
        with pytest.raises(tapec.OptionError):
            check_grad(np.sin, 1.0, **options)
    with pytest.raises(tapec.ResultError, match="different results"):
        check_grad(lambda x: x * np.random.default_rng().uniform(), 1.0)
