"""Functions that use lists: the native value against Python's, its gradient against differences."""

import numpy as np
import pytest

import tapec
from tapec.backends import native
from tapec.backends.native import report
from tapec.ir import nodes as ir


def appended(x):
    out, s = [], 0.0
    for v in x:
        s = np.sin(s + v)
        out.append(s)
        out.append(s * v)
    return np.sum(np.array(out) ** 2 * np.arange(len(out)))


def filtered(x):
    out = [1.0]
    for v in x:
        if v > 0:
            out.append(v * out[-1] + out[0])
    return np.sum(np.cos(np.array(out)))


def until_large(x):
    out, i = [x[0]], 0
    while len(out) < 3 * len(x):
        out.append(np.tanh(out[i] + x[i % len(x)]))
        i += 1
    return out[-1] + out[len(x)]


def nested(x):
    out = []
    for i in range(len(x)):
        for j in range(i):
            out.append(x[i] * x[j])
    return np.sum(np.sin(np.array(out)))


def ring(x):
    delay, total = [0.0] * 3, 0.0
    for i in range(len(x)):
        total += delay[i % 3] ** 2
        delay[i % 3] = x[i] + 0.5 * delay[(i + 1) % 3]
    return total + delay[0]


def popped(x):
    pending, total = [v * v for v in x], 0.0
    while len(pending) > 1:
        total = 0.5 * total + pending.pop()
    return total


def trajectory(x):
    states, state = [], x
    for _ in range(4):
        states.append(state)
        state = np.sin(state) + states[0]
    return np.sum(np.array(states) ** 2 * np.arange(4)[:, None]) + np.sum(states[-2])


def joined(x):
    parts, weights = [], []
    for i in range(len(x)):
        parts.append(np.outer(x[:2], x) * x[i])
        weights.append(np.arange(6).reshape(2, 3) + 0.5 * i)
    stacked, flat = np.stack(parts, axis=-2), np.concatenate(weights, 1)
    return np.sum(np.sin(stacked[1, 0]) * flat[1, : len(x)])


def filled_then_appended(x):
    rows = []
    for i in range(len(x)):
        row = np.zeros(2)
        row[i % 2] = x[i]
        rows.append(row)
    return np.sum(np.cumsum(np.array(rows), 0) ** 2)


def changed_after_appending(x):
    states, state = [], x.copy()
    for _ in range(len(x)):
        states.append(state)
        state *= 0.9
    return np.sum(np.array(states) ** 2)


def changed_through_the_list(x):
    rows = []
    for i in range(len(x)):
        rows.append(x * i)
    for i in range(len(x)):
        rows[i][i] = 2.0
    return np.sum(np.array(rows) ** 2)


def ragged(x):
    parts = []
    for i in range(len(x)):
        parts.append(x[: i + 1] ** 2)
    return np.sum(np.sin(np.concatenate(parts)))


def observed(x, times, picks):
    total = 0.0
    for before, now in zip(times[:-1], times[1:], strict=True):  # noqa: RUF007
        total = total * np.exp(before - now) + x[0]
    for i in picks[::-2]:
        total += x[i] * total
    return total


@pytest.fixture
def compiled(monkeypatch):
    """Collect what the native back end makes."""
    made, original = [], native.compile_function

    def collect(*args, **kwargs):
        made.append(original(*args, **kwargs))
        return made[-1]

    monkeypatch.setattr(native, "compile_function", collect)
    return made


def in_python(compiled):
    placed = (pair for each in compiled for pair in report.placements(each).items())
    return [why for at, why in placed if why and isinstance(at, ir.Call | ir.Store | ir.Loop)]


def check(both, f, x, *rest):
    value, gradient = both(x, *rest)
    steps = 1e-6 * np.eye(len(x))
    assert value == pytest.approx(f(x, *rest), rel=1e-12)
    slopes = [(f(x + h, *rest) - f(x - h, *rest)) / 2e-6 for h in steps]
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5, atol=1e-6)


def joined_rows(x):
    rows = [np.array([x[0], 1.0])]
    for v in x:
        rows.append(np.sin(rows[-1] * v))
    return np.sum(np.concatenate(rows) ** 3) + np.sum(np.vstack(rows)[:, 0] ** 2)


def preallocated(x):
    out = [0.0] * len(x)
    for i in range(len(x)):
        out[i] = 0.5 * out[i - 1] + np.sin(x[i])
    return np.sum(np.array(out) ** 2)


def extended(x):
    doubled = [2 * v for v in x]
    out = [1.0] + doubled  # noqa: RUF005
    out.extend(doubled)
    out += [x[0], x[1]]
    out += out
    return np.sum(np.array(out) ** 3 * np.arange(len(out)))


KEPT = [
    extended,
    preallocated,
    joined_rows,
    appended,
    filtered,
    until_large,
    nested,
    ring,
    popped,
    trajectory,
    joined,
]


@pytest.mark.parametrize(
    "f", [*KEPT, filled_then_appended, changed_after_appending, changed_through_the_list, ragged]
)
def test_lists_at_a_fixed_size_and_at_any(f, compiled):
    both, rng = tapec.value_and_grad(f, backend="native"), np.random.default_rng(0)
    for n in 5, 19, 3:
        check(both, f, rng.normal(size=n))
    assert compiled and (f not in KEPT or in_python(compiled) == [])


def copied_rows(x):
    rows = [np.exp(v * np.array([0.1, 0.3])) for v in x]
    again = list(rows)
    for i in range(len(x)):
        again[i] = again[i - 1] * rows[i]
    return np.sum(np.array(again))


@pytest.mark.parametrize("f", [*KEPT, copied_rows])
def test_lists_of_cotangents_with_many_directions(f):
    hessian, gradient = tapec.hessian(f, backend="native"), tapec.grad(f, backend="tape")
    for n in 5, 2:
        x, steps = np.random.default_rng(0).normal(size=n), 1e-6 * np.eye(n)
        slopes = [(gradient(x + h) - gradient(x - h)) / 2e-6 for h in steps]
        np.testing.assert_allclose(hessian(x), slopes, rtol=1e-5, atol=1e-6)


def test_lists_of_data_are_read_afresh(compiled):
    both, x = tapec.value_and_grad(observed, backend="native"), np.array([0.1, 0.2, -0.3])
    times, picks = [0.1 * i**2 for i in range(40)], [0, 2, -1, 1] * 10
    check(both, observed, x, times, picks)
    times[-2] += 1.0
    check(both, observed, x, times, picks)
    assert in_python(compiled) == []
    check(both, observed, x, [*times, 200], picks[:-1])
    check(both, observed, x, list(np.array(times)), [])


def test_a_python_float_widens_a_list_of_single_floats():
    def f(x):
        out = [0.1]
        for v in x:
            out.append(out[-1] * v)
        return np.sum(np.array(out))

    x = np.float32([1.5, 2, 3])
    value, _ = tapec.value_and_grad(f, backend="native")(x)
    assert (value, value.dtype) == (f(x), np.float64)


def test_errors_are_those_of_a_list():
    def beyond(x, k):
        out = []
        for v in x:
            out.append(v * v)
        return out[k]

    def exhausted(x, k):
        out = [v * v for v in x]
        for _ in range(k):
            last = out.pop()
        return last

    for f in beyond, exhausted:
        with pytest.raises(IndexError, match="list"):
            tapec.grad(f, backend="native")(np.ones(4), 5)
