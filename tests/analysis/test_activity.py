"""What gets adjoint code, what is saved for it, and what a write costs."""

import numpy as np
import pytest

import tapec
from tapec.ir.nodes import Call, Push, Store, walk

X = np.array([0.5, 1.0, 2.0])


def adjoint(f, *args):
    df = tapec.grad(f, backend="numpy")
    df(*args)
    return list(walk(df._latest.function.body))


def calls(statements, function):
    return [each for each in statements if isinstance(each, Call) and each.function is function]


def saved(statements):
    return [value for each in statements if isinstance(each, Push) for value in each.values]


def test_an_inactive_expression_gets_no_adjoint_and_saves_nothing():
    def f(x, data):
        total, level = 0.0, 0.0
        for i in range(len(x)):
            level = np.sin(level + data[i]) * level
            total += 2.0 * x[i] + level
        return total

    statements = adjoint(f, X, X)
    assert not calls(statements, np.cos) and not saved(statements)


def test_a_value_that_only_steers_gets_no_adjoint():
    def f(x):
        return np.sum(x) if np.sin(x[0]) > 0 else 0.0

    assert not calls(adjoint(f, X), np.cos)


def test_a_linear_stencil_saves_nothing():
    def f(x):
        u = x.copy()
        for _ in range(5):
            u[1:-1] += 0.1 * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u)

    assert not saved(adjoint(f, X))


def test_element_writes_save_and_touch_only_elements():
    def f(x):
        y = np.ones(len(x))
        for i in range(1, len(x)):
            y[i] = y[i - 1] * np.sin(x[i])
        return y[-1]

    statements = adjoint(f, X)
    assert all(value.type.ndim == 0 for value in saved(statements))
    assert all(each.value.type.ndim == 0 for each in statements if isinstance(each, Store))


def test_an_update_that_nothing_else_can_see_is_no_write():
    def f(x):
        y = x * 2
        for _ in range(3):
            y *= np.cos(y)
        return np.sum(y)

    assert not any(isinstance(each, Store) for each in adjoint(f, X))


def test_nothing_is_summed_back_that_was_not_broadcast():
    source = tapec.grad(lambda w, a, b: np.sum(np.tanh(a @ w + b) * b)).source(X, np.eye(3), X)
    assert "unbroadcast" not in source


def test_a_function_with_no_rule_is_named_with_the_way_to_add_one():
    with pytest.raises(LookupError, match=r"(?s)np\.frombuffer.*rules\.adjoint") as caught:
        tapec.grad(lambda x: np.sum(np.frombuffer(x)), backend="numpy")(X)
    assert isinstance(caught.value, tapec.CompileError)


def test_an_active_subscript_of_an_unknown_object_is_no_silent_zero():
    class Line(dict):
        def __getitem__(self, at):
            return 3.0 * at

    line = Line()
    with pytest.raises(tapec.CompileError, match="differentiated value"):
        tapec.grad(lambda x: x + line[x], backend="numpy")(1.0)
    assert tapec.grad(lambda x: x + line[x])(1.0) == 4.0
