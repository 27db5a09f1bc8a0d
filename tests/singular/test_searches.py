"""Hand-written searches, iterations that start converged, and caches of the last point."""

import functools
import math

import numpy as np
import pytest

import tapec

BACKENDS = ["auto", "numpy", "tape"]
GOLDEN = (math.sqrt(5) - 1) / 2


def bisection(a, passes=60):
    low, high = 0.0, 10.0
    for _ in range(passes):
        middle = (low + high) / 2
        if middle * middle < a:
            low = middle
        else:
            high = middle
    return middle


def coarse_bisection(a):
    return bisection(a, 16)


def bisection_to_a_tolerance(a):
    low, high = 0.0, a + 1
    while high - low > 1e-10:
        middle = 0.5 * (low + high)
        if (low**3 - a) * (middle**3 - a) <= 0:
            high = middle
        else:
            low = middle
    return low


def bisection_by_signs(a):
    low, high = 0.0, 10.0
    for _ in range(200):
        middle = (low + high) / 2
        if np.sign(middle * middle - a) == np.sign(low * low - a):
            low = middle
        else:
            high = middle
    return middle


def bisection_that_hits_the_root(a):
    low, high = 0.0, 4.0
    for _ in range(100):
        middle = (low + high) / 2
        if abs(middle - a) < 1e-12:
            return middle
        if middle < a:
            low = middle
        else:
            high = middle
    return middle


def bisections_side_by_side(a):
    targets, low, high = a * np.arange(1.0, 4.0), np.zeros(3), np.full(3, 10.0)
    for _ in range(50):
        middle = (low + high) / 2
        is_low = middle**2 < targets
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return np.sum(middle)


def bisection_in_place(a):
    bracket = np.array([0.0, 10.0])
    for _ in range(50):
        middle = bracket.mean()
        bracket[1 if middle**2 > a else 0] = middle
    return bracket[0]


def recursive_bisection(a, low=0.0, high=10.0):
    middle = (low + high) / 2
    if high - low < 1e-9:
        return middle
    if middle * middle < a:
        return recursive_bisection(a, middle, high)
    return recursive_bisection(a, low, middle)


def halving_steps(a):
    y, step = 0.0, 4.0
    for _ in range(45):
        y += step if y * y < a else -step
        step /= 2
    return y


def halving_steps_without_a_branch(a):
    y, step = 0.0, 4.0
    for _ in range(45):
        y += step * (2 * (y * y < a) - 1)
        step /= 2
    return y


BRACKET = {}


def bisection_in_a_global(a):
    BRACKET["low"], BRACKET["high"] = 0.0, 10.0
    for _ in range(50):
        middle = (BRACKET["low"] + BRACKET["high"]) / 2
        BRACKET["high" if middle * middle > a else "low"] = middle
    return BRACKET["low"]


def cost(y, a):
    return np.cosh(y) - a * y


def golden_section(a):
    low, high = -5.0, 5.0
    while high - low > 1e-7:
        left, right = high - GOLDEN * (high - low), low + GOLDEN * (high - low)
        if cost(left, a) < cost(right, a):
            high = right
        else:
            low = left
    return (low + high) / 2


def search_in_a_larger_model(a):
    return 50 * np.sin(a) + 0.1 * bisection(a)


SEARCHES = [
    *(bisection, coarse_bisection, bisection_to_a_tolerance, bisection_by_signs, halving_steps),
    *(bisection_that_hits_the_root, bisections_side_by_side, bisection_in_place),
    *(halving_steps_without_a_branch, bisection_in_a_global),
    *(recursive_bisection, golden_section, search_in_a_larger_model),
]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("f", SEARCHES)
def test_a_search_is_an_error_that_names_its_line_and_the_cure(f, backend):
    with pytest.raises(tapec.EscapeError, match=r"(?s)search.*test_searches.py.*tapec\.implicit"):
        tapec.grad(f, backend=backend)(2.0)


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize(
    "call",
    [
        lambda b: tapec.jvp(bisection, backend=b)(2.0, tangent=1.0),
        lambda b: tapec.vjp(bisection, backend=b)(2.0)[1](1.0),
        lambda b: tapec.jacobian(bisection, backend=b)(2.0),
        lambda b: tapec.hessian(bisection, backend=b)(2.0),
        lambda b: tapec.grad(tapec.grad(bisection), backend=b)(2.0),
        lambda b: tapec.grad(lambda a: a * tapec.grad(bisection)(a), backend=b)(2.0),
        lambda b: tapec.hessian(least_cost, backend=b)(2.0),
    ],
)
def test_a_search_is_an_error_under_every_transform(call, backend):
    with pytest.raises(tapec.EscapeError, match="search"):
        call(backend)


def polished(a):
    y = bisection(a, 20)
    for _ in range(2):
        y = (y + a / y) / 2
    return y


def polished_once(a):
    y = bisection(a, 24)
    return (y + a / y) / 2


def least_cost(a):
    return cost(golden_section(a), a)


def held_constant(a):
    return a * tapec.stop_gradient(bisection(a))


def newton(a):
    y = 1.0
    while abs(y * y - a) > 1e-14:
        y = (y + a / y) / 2
    return y


def thermostat(setting):
    temperature = 0.0
    for _ in range(2000):
        temperature += 0.0013 if temperature < setting else -0.0007
    return temperature + setting


def position_in_a_table(a):
    table, low, high = np.arange(4096.0) / 1000, 0, 4095
    while high - low > 1:
        middle = (low + high) // 2
        if table[middle] <= a:
            low = middle
        else:
            high = middle
    return table[low] ** 2 + (a - table[low]) * (table[low] + table[high])


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (polished, 0.5 / math.sqrt(2)),
        (polished_once, 0.5 / math.sqrt(2)),
        (least_cost, -math.asinh(2)),
        (held_constant, math.sqrt(2)),
        (newton, 0.5 / math.sqrt(2)),
        (thermostat, 1),
        (position_in_a_table, 4.001),
    ],
)
def test_a_search_that_hides_nothing_is_differentiated(f, expected, backend):
    assert tapec.grad(f, backend=backend)(2.0) == pytest.approx(expected, rel=1e-6)


class Solver:
    """Each method finds the square root, from where the last call ended."""

    def __init__(self):
        self.y, self.solves = 1.0, 0

    def tests_first(self, a):
        self.solves += 1
        while abs(self.y**2 - a) > 1e-12:
            self.y = (self.y + a / self.y) / 2
        return self.y

    def relaxes(self, a):
        y, change = self.y, np.inf
        self.solves += 1
        while change > 1e-13:
            better = y + 0.2 * (a - y * y)
            y, change = better, abs(better - y)
        self.y = y
        return y

    def until_close(self, a):
        y = self.y
        self.solves += 1
        for _ in range(500):
            better = y + 0.2 * (a - y * y)
            if np.isclose(better, y, rtol=1e-13, atol=0):
                break
            y = better
        self.y = y
        return y

    def loosely(self, a):
        y = self.y
        self.solves += 1
        for _ in range(50):
            if abs(y * y - a) < 1e-5:
                break
            y = (y + a / y) / 2
            y = (y + a / y) / 2
        self.y = y
        return y


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("method", ["tests_first", "relaxes", "until_close", "loosely"])
def test_an_iteration_that_starts_converged_has_the_slope_of_its_solution(method, backend):
    solver = Solver()
    df = tapec.grad(getattr(solver, method), backend=backend)
    for calls in (1, 2, 3):
        assert df(2.0) == pytest.approx(0.5 / math.sqrt(2), rel=1e-6)
        assert (solver.y, solver.solves) == (pytest.approx(math.sqrt(2), rel=1e-9), calls)


class Model:
    x = value = None

    def __init__(self):
        self.table = {}

    def by_equality(self, x):
        if self.x is None or not np.array_equal(x, self.x):
            self.x, self.value = x.copy(), np.sum(np.sin(x))
        return self.value + np.sum(x**2)

    def by_closeness(self, x):
        if self.x is None or not np.allclose(x, self.x):
            self.x, self.value = x.copy(), np.sum(np.sin(x))
        return self.value + np.sum(x**2)

    def by_any_difference(self, x):
        if self.x is None or (x != self.x).any():
            self.x, self.value = x.copy(), np.sum(np.sin(x))
        return self.value + np.sum(x**2)

    def by_distance(self, x):
        if self.x is None or np.linalg.norm(x - self.x) > 1e-14:
            self.x, self.value = x.copy(), np.sum(np.sin(x))
        return self.value + np.sum(x**2)

    def by_identity(self, x):
        if x is not self.x:
            self.x, self.value = x, np.sum(np.sin(x))
        return self.value + np.sum(x**2)

    def by_tuple(self, x):
        if tuple(x) != self.x:
            self.x, self.value = tuple(x), np.sum(np.sin(x))
        return self.value + np.sum(x**2)

    def by_table(self, x):
        if tuple(x) not in self.table:
            self.table[tuple(x)] = np.sum(np.sin(x))
        return self.table[tuple(x)] + np.sum(x**2)

    def by_rounded_key(self, x):
        key = tuple(np.round(x, 12))
        if key not in self.table:
            self.table[key] = np.sum(np.sin(x))
        return self.table[key] + np.sum(x**2)

    def by_decorator(self, x):
        return _sine(x[0]) + _sine(x[1]) + np.sum(x**2)


@functools.cache
def _sine(x):
    return np.sin(x)


@pytest.mark.parametrize("backend", ["auto", "tape"])
@pytest.mark.parametrize("method", [name for name in vars(Model) if name.startswith("by_")])
def test_a_cache_of_the_last_point_keeps_its_term(method, backend):
    loss, x = getattr(Model(), method), np.array([0.3, 1.2])
    df = tapec.grad(loss, backend=backend)
    for point in (x, x, x + 1):
        value = loss(point)  # As an optimiser does, before it asks for the gradient.
        np.testing.assert_allclose(df(point), np.cos(point) + 2 * point, rtol=1e-9)
        assert loss(point) == value


@pytest.mark.parametrize("backend", ["auto", "tape"])
def test_a_warm_start_that_is_held_constant(backend):
    last = {"root": 1.0}

    def root(a):
        y = last["root"]
        while abs(y * y - a) > 1e-13:
            y -= (y * y - a) / (2 * y)
        last["root"] = tapec.stop_gradient(y)
        return y

    root(4.0)
    assert tapec.grad(root, backend=backend)(4.0) == pytest.approx(1 / 4)
    assert tapec.hessian(root, backend=backend)(4.0) == pytest.approx(-1 / 32)


@pytest.mark.parametrize("spell", [repr, lambda a: f"{a:.12g}", lambda a: ("sine", str(a))])
def test_a_cache_whose_key_is_text_keeps_its_term(spell):
    cache = {}

    def f(a):
        key = spell(a)
        if key not in cache:
            cache[key] = np.sin(a)
        return cache[key]

    assert tapec.grad(f)(0.25) == pytest.approx(math.cos(0.25))
    f(0.75)
    assert tapec.grad(f)(0.75) == pytest.approx(math.cos(0.75))
    assert len(cache) == 2


def relaxed(a, guess, tolerance):
    """Approach `sin(a)`, by 40% in each pass."""
    while True:
        change = 0.4 * (np.sin(a) - guess)
        guess = guess + change
        if abs(change) < tolerance:
            return guess


def relaxed_at_most(a, guess, tolerance):
    passes = 0
    while passes < 200 and abs(0.4 * (np.sin(a) - guess)) > tolerance:
        guess, passes = guess + 0.4 * (np.sin(a) - guess), passes + 1
    return guess


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("error", [1e-11, 1e-9, 1e-7])
@pytest.mark.parametrize("f", [relaxed, relaxed_at_most])
def test_an_iteration_that_starts_near_its_solution(f, error, backend):
    slope = tapec.grad(f, backend=backend)(0.5, math.sin(0.5) + error, 1e-12)
    assert slope == pytest.approx(math.cos(0.5), rel=1e-8)


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_warm_start_with_a_loose_tolerance_is_an_error(backend):
    with pytest.raises(tapec.EscapeError, match=r"(?s)too near.*abs\(change\).*implicit"):
        tapec.grad(relaxed, backend=backend)(0.5, math.sin(0.5), 1e-5)
