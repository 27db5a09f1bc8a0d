"""Functions of a vector of six that call implicit solvers, and are smooth in it."""

import dataclasses
import math

import numpy as np
from scipy import optimize

import tapec
from tapec import implicit

_MATRIX = np.eye(6) * 3 + np.sin(np.arange(36.0)).reshape(6, 6) / 3


@implicit(lambda z, a, b: z**3 + b * z - a)
def _cubic(a, b=2.0, *, tol=1e-14):
    return optimize.brentq(lambda z: z**3 + b * z - a, -10, 10, xtol=tol)


def brentq_with_defaults_and_keywords(x):
    return _cubic(x[0]) * _cubic(x[1], b=x[3], tol=1e-15) + _cubic(1.0)


def _backward_euler(u, old, rate):
    return u + rate * (_MATRIX @ u + u**3) - old


@implicit(_backward_euler)
def _newton(guess, old, rate):
    for _ in range(40):
        slope = np.eye(6) + rate * (_MATRIX + np.diag(3 * guess**2))
        guess -= np.linalg.solve(slope, _backward_euler(guess, old, rate))
    return guess


def newton_in_a_loop_overwrites_its_guess(x):
    u = x * 1.0
    for _ in range(3):
        u = _newton(u, u, 0.1 * x[0])
        u[0] += x[1]
    return np.sum(u * x)


def _pair(z, p):
    return [z[0] + math.sin(z[1]) / 2 - p["a"], z[1] ** 3 + z[1] - z[0] * p["b"][1]]


@implicit(_pair)
def _fsolve(p):
    return optimize.fsolve(_pair, [0.0, 0.0], args=(p,), xtol=1e-13)


def fsolve_with_a_nest_of_parameters(x):
    first, second = _fsolve({"a": x[0], "b": x[1:3], "label": "pair"})
    return first * second


@implicit(lambda z, x: {"s": z["s"] ** 2 - x @ x, "v": z["v"] * z["s"] - x})
def _polar(x):
    return {"s": np.linalg.norm(x), "v": x / np.linalg.norm(x)}


def nest_as_solution(x):
    found = _polar(x)
    return np.sum(np.exp(found["v"])) * found["s"]


def _energy(z, c):
    return np.sum(np.cosh(z) - c * z)


@implicit(tapec.grad(_energy))
def _minimum(c):
    return optimize.root(lambda z: np.sinh(z) - c, c, tol=1e-14).x


def gradient_as_residual(x):
    return np.prod(_minimum(x)[:3])


@dataclasses.dataclass
class _Orbit:
    e: float

    def residual(self, anomaly, mean):
        return anomaly - self.e * np.sin(anomaly) - mean

    @implicit(residual)
    def anomaly(self, mean):
        return optimize.brentq(self.residual, -9, 9, args=(mean,), xtol=1e-15)


def method(x):
    return _Orbit(x[2]).anomaly(x[0]) ** 2
