"""Large and deep functions compile, or are refused and run on the tape."""

import runpy
import types

import numpy as np
import pytest
import scipy.optimize

import tapec
from tapec.frontend import effort
from tests.agreement import POINT, assert_agrees
from tests.frontend import survey


@pytest.fixture
def define(tmp_path):
    def define(*lines):
        path = tmp_path / "generated.py"
        path.write_text("\n".join(["import numpy as np", *lines, ""]))
        return runpy.run_path(str(path))["f"]

    return define


def test_a_sum_of_500_terms(define):
    f = define("def f(x): return " + " + ".join(f"{k} * x[{k % 6}]" for k in range(500)))
    expected = [sum(range(k, 500, 6)) for k in range(6)]
    np.testing.assert_allclose(tapec.grad(f, backend="numpy")(POINT), expected)


def test_more_early_returns_than_python_can_nest(define):
    steps = (f"    if s > {9 + k}: return s\n    s = s * 0.99 + x[1] / 99" for k in range(110))
    assert_agrees(define("def f(x):", "    s = x[0]", *steps, "    return s"), "numpy")


def test_loops_nested_twelve_deep(define):
    loops = ("    " * k + f"for i{k} in range({1 + (k < 3)}):" for k in range(1, 13))
    body = "    " * 13 + "s = np.sin(s * x[i1]) + x[i2]"
    assert_agrees(define("def f(x):", "    s = 0.5", *loops, body, "    return s"), "numpy")


def test_a_tree_of_callees_is_not_inlined_whole(define):
    levels = (f"def g{k + 1}(v): return (g{k}(v) + g{k}(v * 0.9)) / 2" for k in range(12))
    f = define("def g0(v): return np.sin(v)", *levels, "def f(x): return g12(x[0])")
    assert len(tapec.grad(f, backend="numpy").source(POINT).splitlines()) < 400
    assert_agrees(f, "numpy")


def test_past_the_limit_auto_takes_the_tape(define, monkeypatch):
    monkeypatch.setattr("tapec.ir.builder.MOST_STATEMENTS", 20)
    f = define("def f(x):", *["    x = np.sin(x)"] * 30, "    return np.sum(x)")
    with pytest.raises(tapec.CompileError, match="more than 20 operations"):
        tapec.grad(f, backend="numpy")(POINT)
    assert_agrees(f, "auto")


def test_other_peoples_functions_compile_or_are_refused():
    functions = list(survey.functions_of(np.polynomial.polynomial))
    assert {survey.outcome(each, np.ones(3)) for each in functions} == {"compiled", "refused"}


def test_scipys_own_rosenbrock():
    np.testing.assert_allclose(
        tapec.grad(scipy.optimize.rosen)(POINT), scipy.optimize.rosen_der(POINT)
    )


def test_loops_over_a_long_list_of_parameters_stay_loops():
    def f(p):
        return sum(v * v for v in p) + sum(p[i] * p[i - 1] for i in range(len(p)))

    p = np.linspace(1, 2, 300)
    df = tapec.grad(f, backend="numpy")
    np.testing.assert_allclose(df(p.tolist()), 2 * p + np.roll(p, 1) + np.roll(p, -1))
    assert df.source().count("\n    for ") == 4


@pytest.fixture
def vast(tmp_path, monkeypatch):
    """An installed package in which a call of `g9` leads to 3 ** 9 others."""
    levels = [f"def g{k + 1}(v): return g{k}(v) + g{k}(v / 2) + g{k}(v / 4)" for k in range(9)]
    folder = tmp_path / "site-packages"
    folder.mkdir()
    (folder / "vast.py").write_text("\n".join(["def g0(v): return v", *levels]))
    monkeypatch.setattr(effort, "CHEAP_VISITS", 20)
    monkeypatch.setattr(effort, "MOST_VISITS", 100)
    return types.SimpleNamespace(**runpy.run_path(str(folder / "vast.py")))


def test_an_installed_package_is_opened_only_where_an_active_value_goes(vast):
    df = tapec.grad(lambda x, c: vast.g9(c) * vast.g1(x), backend="numpy")
    assert df(1.0, 2.0) == pytest.approx(2 * 1.75**10)
    assert "g9(c)" in df.source()


def test_too_much_of_an_installed_package_goes_to_the_tape(vast):
    with pytest.raises(tapec.CompileError, match="installed package"):
        tapec.grad(lambda x: vast.g6(x), backend="numpy")(1.0)
    assert tapec.grad(lambda x: vast.g6(x))(1.0) == pytest.approx(1.75**6)
    assert tapec.grad(vast.g5, backend="numpy")(1.0) == pytest.approx(1.75**5)
