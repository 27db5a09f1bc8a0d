"""The oracle is right, the comparison can fail, and the shrinker shrinks."""

import numpy as np
import pytest

import tapec
from tests.random_programs.comparison import judge
from tests.random_programs.oracle import expectations
from tests.random_programs.programs import FEATURE_SETS, generate
from tests.random_programs.shrinking import shrink

TEMPLATE = """
import numpy as np
def f(x, work):
    {}
def make_args(seed):
    return np.array([0.5, -1.0, 2.0]).astype(np.float64), np.zeros(3)
WRT = (0,)
POINTS = [(0,)]
"""
X = np.array([0.5, -1.0, 2.0])
CUBES = TEMPLATE.format("work[:] = x**3; return np.sum(work)")


def test_the_complex_step_has_every_digit():
    [expected] = expectations(CUBES, second_order=True)
    [u], [v], [w] = expected.directions
    np.testing.assert_allclose(expected.slopes, [3 * X**2 @ d for d in (u, v, w)], rtol=1e-14)
    assert expected.curvature == pytest.approx(np.sum(6 * X * u * v))


def test_differences_serve_where_the_function_is_not_analytic():
    [expected] = expectations(TEMPLATE.format("return np.linalg.norm(x)"))
    want = [X @ direction / np.linalg.norm(X) for [direction] in expected.directions]
    np.testing.assert_allclose(expected.slopes, want, atol=1e-10)


@pytest.mark.parametrize(
    "body",
    [
        "return abs(x[0] - 0.5)",
        "return abs(x[0] - 0.50002)",
        "return 1.0 if x[0] > 0.5 else 0.0",
        "return np.sin(1e6 * x[0])",
        "return np.log(x[1])",
        "while True:\n        pass",
    ],
)
def test_points_that_cannot_be_judged_are_left_out(body):
    assert expectations(TEMPLATE.format(body)) == []


def cubes(x, work, *, value=0.0, slope=0.0, writes=True, dtype=float):
    work[:] = x**3 * writes
    return np.sum(x**3) + value, ((3 * x**2 + slope).astype(dtype),)


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        ({}, ""),
        ({"value": 1e-8}, "values differ"),
        ({"slope": 1e-7}, "derivative is wrong"),
        ({"slope": np.nan}, "derivative is not finite"),
        ({"writes": False}, "written arguments differ"),
        ({"dtype": np.float32}, "shapes or dtypes of the gradient differ"),
        ({"unknown": 0}, "TypeError"),
    ],
)
def test_each_fault_is_noticed(monkeypatch, fault, symptom):
    monkeypatch.setattr(tapec, "value_and_grad", lambda f, *_, **__: lambda *a: cubes(*a, **fault))
    verdict = judge(CUBES, expectations(CUBES), "numpy")
    assert (verdict.outcome, verdict.symptom[: len(symptom)]) == (
        "failed" if fault else "agreed",
        symptom,
    )


def test_a_lost_exception_is_noticed(monkeypatch):
    monkeypatch.setattr(tapec, "value_and_grad", lambda f, *_, **__: cubes)
    text = TEMPLATE.format("return x[3]")
    assert judge(text, expectations(text), "numpy")[:2] == ("failed", "no IndexError")


def test_a_seed_always_gives_the_same_program():
    features = sorted(FEATURE_SETS["all"])
    assert generate(1, features) == generate(1, features[::-1]) != generate(2, features)


def test_shrinking_keeps_only_what_matters():
    body = "y = np.cos(x)\n    for i in range(3):\n        if i: y[i] += np.tanh(2 * x[i]) ** 2"
    text = TEMPLATE.format(f"{body}\n    return np.sum(y)")
    needed = ["def f", "np.tanh(", "np.zeros(3)", "WRT", "POINTS"]
    small = shrink(text, lambda text: all(part in text for part in needed))
    assert "np.tanh(" in small and not any(word in small for word in ("for", "if", "cos", "**"))
